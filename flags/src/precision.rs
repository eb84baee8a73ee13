//! The flags for the number formats of the weights, of the arithmetic and of the KV cache.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Quantization {
    /// As the checkpoint has them
    None,
    /// Round 16-bit weights to integers at load. A CPU rounds activations too
    Int8,
    /// Round the 16-bit weights of projections to 4 bits at load. A CPU treats all else as in int8
    Int4,
    /// Round 16-bit weights to E4M3 at load, unless the checkpoint has them so
    Fp8,
    // vLLM's names for stored formats, which may only repeat what the checkpoint says.
    #[value(hide = true, alias = "awq_marlin")]
    Awq,
    #[value(hide = true, alias = "gptq_marlin")]
    Gptq,
    #[value(hide = true, name = "moe_wna16")]
    MoeWna16,
    #[value(hide = true, alias = "compressed_tensors")]
    CompressedTensors,
    #[value(hide = true, aliases = ["modelopt_fp4", "modelopt_mixed"])]
    Modelopt,
    #[value(hide = true)]
    Mxfp4,
}

impl Quantization {
    /// Whether a CPU rounds its 16-bit matrices to 8 bits. Under `Int4` the loader says which get 4 instead.
    pub fn uses_int8_on_cpu(self) -> bool {
        matches!(self, Self::Int8 | Self::Int4)
    }

    /// The `quant_method`s of the checkpoints that it describes.
    pub fn stored_methods(self) -> &'static [&'static str] {
        match self {
            Self::None | Self::Int8 | Self::Int4 => &[],
            Self::Fp8 => &["fp8"],
            Self::Awq => &["awq"],
            Self::Gptq => &["gptq"],
            Self::MoeWna16 => &["awq", "gptq"],
            Self::CompressedTensors => &["compressed-tensors"],
            Self::Modelopt => &["modelopt"],
            Self::Mxfp4 => &["mxfp4"],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum KvCacheDtype {
    /// 16 bits
    #[value(aliases = ["bfloat16", "float16"])]
    Auto,
    /// E4M3, which holds twice the tokens
    #[value(alias = "fp8_e4m3")]
    Fp8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtype {
    /// A CPU computes in `f32`.
    Auto,
    Bfloat16,
}

pub fn dtype(text: &str) -> Result<Dtype, &'static str> {
    match text.to_lowercase().as_str() {
        "auto" | "float16" | "half" => Ok(Dtype::Auto),
        "bfloat16" | "bf16" => Ok(Dtype::Bfloat16),
        _ => Err("weights are kept in 16 bits, unless --quantization rounds them: use auto, float16 or bfloat16"),
    }
}
