//! Hashes that come out the same in every process, by which engines tell whether they have the same model.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use inflight_protocol::Fingerprint;
use rayon::prelude::*;
use serde::Serialize;

/// A file is hashed in pieces of this size, so that all cores can work on one.
const PIECE_BYTES: u64 = 32 << 20;

pub fn of_value(value: impl Serialize) -> Fingerprint {
    let json = serde_json::to_vec(&value).expect("its maps have string keys");
    shortened(blake3::hash(&json))
}

pub fn of_file(path: &Path) -> io::Result<Fingerprint> {
    // In the cache a file's name stands for its content already, which saves reading the weights a second time.
    let target = path.canonicalize()?;
    if path.is_symlink() && target.parent().is_some_and(|folder| folder.ends_with("blobs")) {
        return Ok(of_value(target.file_name()));
    }
    let hash_piece = |index: u64| {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(index * PIECE_BYTES))?;
        Ok(shortened(blake3::Hasher::new().update_reader(file.take(PIECE_BYTES))?.finalize()))
    };
    let num_pieces = target.metadata()?.len().div_ceil(PIECE_BYTES);
    let pieces: Vec<Fingerprint> = (0..num_pieces).into_par_iter().map(hash_piece).collect::<io::Result<_>>()?;
    Ok(of_value(pieces))
}

fn shortened(hash: blake3::Hash) -> Fingerprint {
    Fingerprint(u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn one_changed_byte_changes_a_files_fingerprint_and_its_name_does_not() {
        let of_zeros_but = |position: Option<u64>| {
            let file = tempfile::NamedTempFile::new().unwrap();
            file.as_file().set_len(PIECE_BYTES + 10).unwrap();
            if let Some(position) = position {
                file.as_file().write_all_at(&[1], position).unwrap();
            }
            of_file(file.path()).unwrap()
        };
        let of_zeros = of_zeros_but(None);
        assert_eq!(of_zeros_but(None), of_zeros);
        assert_ne!(of_zeros_but(Some(PIECE_BYTES - 1)), of_zeros);
        assert_ne!(of_zeros_but(Some(PIECE_BYTES + 9)), of_zeros);
    }
}
