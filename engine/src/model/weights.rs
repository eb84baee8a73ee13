//! Tensors by name, from safetensors files.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use inflight_kernels::{Dtype, HostMatrix};
use memmap2::Mmap;
use safetensors::SafeTensors;
use safetensors::tensor::TensorInfo;

use super::ModelFolder;

/// The length of a safetensors header stands before it, as a u64.
const HEADER_LENGTH_BYTES: usize = 8;

#[derive(Default)]
pub struct Weights {
    files: Vec<Mmap>,
    /// Each tensor's file, and its offsets from the start of that file.
    tensors: HashMap<String, (usize, TensorInfo)>,
}

impl Weights {
    pub fn open(folder: &ModelFolder) -> Result<Self> {
        let mut weights = Self::default();
        for name in folder.weight_files()? {
            let path = folder.0.join(name);
            weights.add_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(weights)
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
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

    /// The tensor `name`, which must have this shape. A vector is a matrix of one row.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<HostMatrix<'_>> {
        let (file, info) = self.tensors.get(name).with_context(|| format!("the weights have no tensor {name}"))?;
        let dtype = match info.dtype {
            safetensors::Dtype::BF16 => Dtype::Bf16,
            safetensors::Dtype::F16 => Dtype::F16,
            safetensors::Dtype::F32 => Dtype::F32,
            other => bail!("tensor {name} is {other:?}; only bf16, f16 and f32 are supported"),
        };
        ensure!(info.shape == shape, "tensor {name} has shape {:?}, but config.json makes it {shape:?}", info.shape);
        let bytes = &self.files[*file][info.data_offsets.0..info.data_offsets.1];
        Ok(HostMatrix { dtype, columns: shape[shape.len() - 1], bytes })
    }
}
