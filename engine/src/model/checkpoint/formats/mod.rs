//! The stored formats of quantized weights. Each file reads one `quantization_config`, and decodes one module at a time.
//!
//! A checkpoint leaves some modules in 16 bits. Formats list those in many ways, so the tensors decide.

mod awq;
mod compressed_tensors;
mod fp8;
mod gptq;
mod modelopt;
mod module;
mod mxfp4;
mod packing;
mod scales;

use anyhow::{Context, Result};
use inflight_kernels::{Encoding, QuantizedMatrix};
use serde_json::Value;

pub use self::module::Module;
use crate::model::unsupported::unsupported;

pub trait Format: Send + Sync {
    /// Every one that [`Format::decode`] may give.
    fn encodings(&self) -> Vec<Encoding>;

    /// `None` if the module is not quantized.
    fn decode<'a>(&self, module: &Module<'a>) -> Result<Option<QuantizedMatrix<'a>>>;

    /// For tensors that hold all of a layer's experts. `stem` begins their names, and has the shape of one expert.
    fn decode_fused_experts<'a>(
        &self,
        stem: &Module<'a>,
        _num_experts: usize,
    ) -> Result<Option<Vec<QuantizedMatrix<'a>>>> {
        let name = &stem.name;
        if stem.tensors.quantized_names().any(|stored| stored.starts_with(name)) {
            return Err(unsupported(format!("{name} holds all experts in one quantized tensor, which only mxfp4 may")));
        }
        Ok(None)
    }
}

/// How a checkpoint is quantized.
pub struct Quantization {
    pub method: &'static str,
    pub format: Box<dyn Format>,
}

type ReadConfig = fn(&Value) -> Result<Box<dyn Format>>;

const METHODS: [(&str, ReadConfig); 6] = [
    ("awq", awq::read_config),
    ("compressed-tensors", compressed_tensors::read_config),
    ("fp8", fp8::read_config),
    ("gptq", gptq::read_config),
    ("modelopt", modelopt::read_config),
    ("mxfp4", mxfp4::read_config),
];

impl Quantization {
    /// Needs only `config.json`, so that a format is refused before its weights are downloaded.
    pub fn from_json(config: &Value) -> Result<Option<Self>> {
        // compressed-tensors once had a key of its own, which it also wrote for weights that are only sparse.
        let older = Some(&config["compression_config"]).filter(|keys| word(keys, "format").ends_with("-quantized"));
        let usual = Some(&config["quantization_config"]).filter(|keys| !keys.is_null());
        let Some(keys) = usual.or(older) else { return Ok(None) };
        let name = word(keys, "quant_method").replace('_', "-");
        let Some(&(method, read_config)) = METHODS.iter().find(|(method, _)| *method == name) else {
            let (stated, known) = (&keys["quant_method"], METHODS.map(|(method, _)| method).join(", "));
            return Err(unsupported(format!(
                "its quantization_config has quant_method {stated}, which is not one of {known}"
            )));
        };
        let format = read_config(keys).with_context(|| format!("its quantization_config ({method})"))?;
        Ok(Some(Self { method, format }))
    }
}

/// A key's text in lower case. It is empty if there is none.
fn word(keys: &Value, key: &str) -> String {
    keys[key].as_str().unwrap_or_default().trim().to_lowercase()
}

/// The key may be left out.
fn refuse_other_words(keys: &Value, key: &str, implemented: &[&str]) -> Result<()> {
    if keys[key].is_null() || implemented.contains(&word(keys, key).as_str()) {
        return Ok(());
    }
    Err(unsupported(format!(
        "{key}: {:.80} is not supported, only {}",
        keys[key].to_string(),
        implemented.join(" and ")
    )))
}

fn integer_encoding(key: &str, bits: usize) -> Result<Encoding> {
    match bits {
        4 => Ok(Encoding::Int4),
        8 => Ok(Encoding::Int8),
        _ => Err(unsupported(format!("{key}: {bits} is not supported, only 4 and 8"))),
    }
}
