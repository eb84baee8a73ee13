//! Tensors by name, as they are stored: in safetensors files, or made up.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use memmap2::{Mmap, MmapMut};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use safetensors::{Dtype, SafeTensors};

use crate::model::ModelFolder;

/// The length of a safetensors header stands before it, as a u64.
const HEADER_LENGTH_BYTES: usize = 8;
const BF16_BYTES: usize = 2;

/// A model that also sees or hears keeps its decoder under one of these prefixes, each with what a text model has.
const DECODER_PREFIXES: [(&str, &str); 4] = [
    ("model.language_model.", "model."),
    ("language_model.model.", "model."),
    ("language_model.lm_head.", "lm_head."),
    ("language_model.", "model."),
];

/// Random weights repeat after this many. It is prime, so that rows differ.
const RANDOM_PERIOD: usize = 1_000_003;

pub enum Tensors {
    Files(SafetensorsFiles),
    /// Enough bf16 for the largest tensor. Every tensor is the start of it.
    Random(Vec<u8>),
}

impl Tensors {
    /// `renames` are [`crate::model::ModelConfig::renames`].
    pub fn open(folder: &ModelFolder, renames: &[(&str, &str)]) -> Result<Self> {
        let mut files = SafetensorsFiles::default();
        for name in folder.weight_files()? {
            let path = folder.0.join(name);
            map(&path)
                .and_then(|file| files.add(file, renames))
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Self::Files(files))
    }

    /// For a file that is read while the engine serves. If it were mapped and then cut short, that would end the process.
    pub fn copied_from(path: &Path) -> Result<Self> {
        let mut files = SafetensorsFiles::default();
        copy(path).and_then(|file| files.add(file, &[])).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self::Files(files))
    }

    /// Any tensor of up to `max_numbers`.
    pub fn random(max_numbers: usize) -> Self {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut period = Vec::new();
        for _ in 0..RANDOM_PERIOD.min(max_numbers) {
            let value: f32 = generator.random_range(-0.05..0.05);
            let bf16_bits = (value.to_bits() >> 16) as u16;
            period.extend_from_slice(&bf16_bits.to_le_bytes());
        }
        Self::Random(period.repeat(max_numbers.div_ceil(RANDOM_PERIOD)))
    }

    pub fn is_stored(&self, name: &str) -> bool {
        matches!(self, Self::Files(files) if files.find(name).is_ok())
    }

    pub fn dtype(&self, name: &str) -> Result<Dtype> {
        match self {
            Self::Files(files) => Ok(files.find(name)?.dtype),
            Self::Random(_) => Ok(Dtype::BF16),
        }
    }

    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        match self {
            Self::Files(files) => Ok(&files.find(name)?.shape),
            Self::Random(_) => bail!("random weights have no tensor {name}"),
        }
    }

    /// Each stored tensor's name, and its size in bytes.
    pub fn sizes(&self) -> Vec<(&str, usize)> {
        let Self::Files(files) = self else { return Vec::new() };
        files.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.byte_range.len())).collect()
    }

    /// Of the tensors whose types only a quantized checkpoint has.
    pub fn quantized_names(&self) -> impl Iterator<Item = &str> {
        let is_quantized =
            |name: &&str| matches!(self.dtype(name), Ok(Dtype::F8_E4M3 | Dtype::U8 | Dtype::I8 | Dtype::I32));
        self.sizes().into_iter().map(|(name, _)| name).filter(is_quantized)
    }

    /// [`Tensors::bytes`], of a tensor that must also have this type.
    pub fn bytes_as(&self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<&[u8]> {
        let stored = self.dtype(name)?;
        ensure!(stored == dtype, "tensor {name} is {stored:?}, but its quantization_config makes it {dtype:?}");
        self.bytes(name, shape)
    }

    /// The tensor `name`, which must have this shape.
    pub fn bytes(&self, name: &str, shape: &[usize]) -> Result<&[u8]> {
        match self {
            Self::Files(files) => files.bytes(name, shape),
            Self::Random(bytes) => bytes
                .get(..shape.iter().product::<usize>() * BF16_BYTES)
                .with_context(|| format!("{name} is too large")),
        }
    }
}

#[derive(Default)]
pub struct SafetensorsFiles {
    files: Vec<Mmap>,
    tensors: HashMap<String, StoredTensor>,
}

struct StoredTensor {
    /// As it is in the file.
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    file_index: usize,
    /// From the start of the file.
    byte_range: Range<usize>,
}

fn map(path: &Path) -> Result<Mmap> {
    // SAFETY: the mapping is only read, and only while the model loads. The hub cache never rewrites a file.
    #[expect(unsafe_code)]
    Ok(unsafe { Mmap::map(&File::open(path)?) }?)
}

fn copy(path: &Path) -> Result<Mmap> {
    let mut file = File::open(path)?;
    let mut memory = MmapMut::map_anon(file.metadata()?.len().try_into()?)?;
    file.read_exact(&mut memory)?;
    Ok(memory.make_read_only()?)
}

impl SafetensorsFiles {
    fn add(&mut self, file: Mmap, renames: &[(&str, &str)]) -> Result<()> {
        let (header_bytes, header) = SafeTensors::read_metadata(&file)
            .context("it is cut short or is not a safetensors file; delete it and fetch it again")?;
        let data_start = HEADER_LENGTH_BYTES + header_bytes;
        for (name, info) in header.tensors() {
            let (start, end) = info.data_offsets;
            let tensor = StoredTensor {
                name: name.clone(),
                dtype: info.dtype,
                shape: info.shape.clone(),
                file_index: self.files.len(),
                byte_range: data_start + start..data_start + end,
            };
            self.tensors.insert(described_name(&name, renames), tensor);
        }
        self.files.push(file);
        Ok(())
    }

    fn find(&self, name: &str) -> Result<&StoredTensor> {
        // A checkpoint that was saved from a model without its head has no prefix.
        let without_prefix = || self.tensors.get(name.strip_prefix("model.")?);
        self.tensors.get(name).or_else(without_prefix).with_context(|| format!("the weights have no tensor {name}"))
    }

    fn bytes(&self, name: &str, shape: &[usize]) -> Result<&[u8]> {
        let tensor = self.find(name)?;
        ensure!(
            tensor.shape == shape,
            "tensor {} has shape {:?}, but config.json makes it {shape:?}",
            tensor.name,
            tensor.shape
        );
        Ok(&self.files[tensor.file_index][tensor.byte_range.clone()])
    }
}

/// The name by which the descriptions of layers know a stored tensor.
pub fn described_name(stored: &str, renames: &[(&str, &str)]) -> String {
    let mut name = stored.to_owned();
    for (prefix, replacement) in DECODER_PREFIXES {
        if let Some(rest) = stored.strip_prefix(prefix) {
            name = format!("{replacement}{rest}");
            break;
        }
    }
    for (published, described) in renames {
        name = name.replace(published, described);
    }
    name
}
