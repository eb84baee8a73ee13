//! Tensors by name, from safetensors files or made up.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use inflight_kernels::{Dtype, HostMatrix};
use memmap2::Mmap;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use safetensors::SafeTensors;
use safetensors::tensor::TensorInfo;

use super::{ModelConfig, ModelFolder};

/// The length of a safetensors header stands before it, as a u64.
const HEADER_LENGTH_BYTES: usize = 8;

/// Random weights repeat after this many. It is prime, so that rows differ.
const RANDOM_PERIOD: usize = 1_000_003;

pub struct Weights(Source);

enum Source {
    Files(Files),
    /// Enough bf16 for the largest tensor. Every tensor is the start of it.
    Random(Vec<u8>),
}

impl Weights {
    pub fn open(folder: &ModelFolder) -> Result<Self> {
        let mut files = Files::default();
        for name in folder.weight_files()? {
            let path = folder.0.join(name);
            files.add(&path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Self(Source::Files(files)))
    }

    pub fn random(config: &ModelConfig) -> Self {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut next = || ((generator.random_range(-0.05..0.05f32).to_bits() >> 16) as u16).to_le_bytes();
        let count =
            config.hidden_size * config.vocab_size.max(config.intermediate_size).max(config.heads.query_width());
        let period: Vec<u8> = (0..RANDOM_PERIOD.min(count)).flat_map(|_| next()).collect();
        Self(Source::Random(period.repeat(count.div_ceil(RANDOM_PERIOD))))
    }

    /// The tensor `name`, which must have this shape. A vector is a matrix of one row.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<HostMatrix<'_>> {
        let (dtype, bytes) = match &self.0 {
            Source::Files(files) => files.tensor(name, shape)?,
            Source::Random(bytes) => (Dtype::Bf16, &bytes[..shape.iter().product::<usize>() * Dtype::Bf16.size()]),
        };
        Ok(HostMatrix { dtype, columns: shape[shape.len() - 1], bytes })
    }
}

#[derive(Default)]
struct Files {
    files: Vec<Mmap>,
    /// Each tensor's file, and its offsets from the start of that file.
    tensors: HashMap<String, (usize, TensorInfo)>,
}

impl Files {
    fn add(&mut self, path: &Path) -> Result<()> {
        // SAFETY: the mapping is only read, and only while the model loads. The hub cache never rewrites a file.
        #[expect(unsafe_code)]
        let file = unsafe { Mmap::map(&File::open(path)?) }?;
        let (header_bytes, header) = SafeTensors::read_metadata(&file)
            .context("it is cut short or is not a safetensors file; delete it and fetch it again")?;
        let data_start = HEADER_LENGTH_BYTES + header_bytes;
        for (name, info) in header.tensors() {
            let data_offsets = (data_start + info.data_offsets.0, data_start + info.data_offsets.1);
            self.tensors.insert(name, (self.files.len(), TensorInfo { data_offsets, ..info.clone() }));
        }
        self.files.push(file);
        Ok(())
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<(Dtype, &[u8])> {
        let (file, info) = self.tensors.get(name).with_context(|| format!("the weights have no tensor {name}"))?;
        let dtype = match info.dtype {
            safetensors::Dtype::BF16 => Dtype::Bf16,
            safetensors::Dtype::F16 => Dtype::F16,
            safetensors::Dtype::F32 => Dtype::F32,
            other => bail!("tensor {name} is {other:?}; only bf16, f16 and f32 are supported"),
        };
        ensure!(info.shape == shape, "tensor {name} has shape {:?}, but config.json makes it {shape:?}", info.shape);
        Ok((dtype, &self.files[*file][info.data_offsets.0..info.data_offsets.1]))
    }
}
