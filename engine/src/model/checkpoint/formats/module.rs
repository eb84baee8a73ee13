//! One module's tensors, each checked against the type and shape that its format gives it.

use anyhow::{Result, bail, ensure};
use inflight_kernels::minifloat::is_e4m3_nan;
use inflight_kernels::{QUANTIZED_COLUMNS, QuantizedFormat, QuantizedMatrix};
use rayon::prelude::*;
use safetensors::Dtype;

use crate::model::checkpoint::float;
use crate::model::checkpoint::tensors::Tensors;
use crate::model::unsupported::unsupported;

pub struct Module<'a> {
    pub tensors: &'a Tensors,
    pub name: String,
    pub outputs: usize,
    pub inputs: usize,
}

impl<'a> Module<'a> {
    /// Of the tensor whose last part is `part`.
    pub fn name_of(&self, part: &str) -> String {
        format!("{}.{part}", self.name)
    }

    pub fn has(&self, part: &str) -> bool {
        self.tensors.is_stored(&self.name_of(part))
    }

    pub fn has_as(&self, part: &str, dtype: Dtype) -> bool {
        self.has(part) && self.tensors.dtype(&self.name_of(part)).is_ok_and(|stored| stored == dtype)
    }

    pub fn bytes(&self, part: &str, dtype: Dtype, shape: &[usize]) -> Result<&'a [u8]> {
        self.tensors.bytes_as(&self.name_of(part), dtype, shape)
    }

    /// A matrix of I32, each as its four bytes.
    pub fn words(&self, part: &str, shape: &[usize]) -> Result<&'a [[u8; 4]]> {
        Ok(self.bytes(part, Dtype::I32, shape)?.as_chunks().0)
    }

    /// The kernels would read a NaN as a number.
    pub fn e4m3(&self, part: &str, shape: &[usize]) -> Result<&'a [u8]> {
        let codes = self.bytes(part, Dtype::F8_E4M3, shape)?;
        let has_nan = |codes: &[u8]| codes.iter().fold(false, |found, &code| found | is_e4m3_nan(code));
        ensure!(!codes.par_chunks(1 << 20).any(has_nan), "tensor {} has a NaN", self.name_of(part));
        Ok(codes)
    }

    /// They may be of any float type. Checkpoints differ in the dimensions of 1 that they give a shape.
    pub fn scales(&self, part: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let name = self.name_of(part);
        let stored = self.tensors.shape(&name)?;
        let is_alike = stored.iter().filter(|&&side| side != 1).eq(shape.iter().filter(|&&side| side != 1));
        let scales = float::values(self.tensors, &name, if is_alike { stored } else { shape })?;
        ensure!(scales.iter().all(|scale| scale.is_finite()), "tensor {name} has a scale that is not finite");
        Ok(scales)
    }

    /// Call it before reading packed tensors, whose shapes are otherwise not whole numbers.
    pub fn ensure_can_be_packed(&self) -> Result<()> {
        if self.inputs.is_multiple_of(QUANTIZED_COLUMNS) {
            return Ok(());
        }
        let Self { name, inputs, .. } = self;
        Err(unsupported(format!(
            "{name} is quantized and has {inputs} inputs, which is no multiple of {QUANTIZED_COLUMNS}"
        )))
    }

    /// For a module that is not quantized. Its weights may be codes that were widened, and never multiplied.
    pub fn ensure_has_no_scale(&self) -> Result<()> {
        let is_float = [Dtype::BF16, Dtype::F16, Dtype::F32].into_iter().any(|dtype| self.has_as("weight", dtype));
        match ["weight_scale", "weight_scale_inv"].into_iter().find(|part| is_float && self.has(part)) {
            Some(part) => bail!("there is a tensor {}, but the weight beside it is not quantized", self.name_of(part)),
            None => Ok(()),
        }
    }

    /// With row scales of 1, and nothing else yet.
    pub fn matrix(&self, format: QuantizedFormat, codes: impl Into<std::borrow::Cow<'a, [u8]>>) -> QuantizedMatrix<'a> {
        QuantizedMatrix {
            format,
            columns: self.inputs,
            codes: codes.into(),
            row_scales: vec![1.0; self.outputs],
            group_scales: Vec::new(),
            zeros: Vec::new(),
            input_order: None,
        }
    }
}
