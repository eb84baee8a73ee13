//! What `--quantization` means for a checkpoint and a device.

use anyhow::{Result, bail};
use clap::ValueEnum;
use inflight_flags::Quantization;
use inflight_kernels::Encoding;
use tracing::warn;

/// `stored` is the checkpoint's `quant_method`, if it is quantized.
pub fn ensure_flag_suits(flag: Quantization, stored: Option<&str>) -> Result<()> {
    match (flag, stored) {
        (Quantization::None | Quantization::Int8, _) | (Quantization::Fp8 | Quantization::Int4, None) => Ok(()),
        (_, Some(method)) if flag.stored_methods().contains(&method) => Ok(()),
        _ => {
            let flag = flag.to_possible_value().expect("no variant is skipped");
            let stored = stored.map_or("not quantized".to_owned(), |method| format!("quantized with {method}"));
            bail!("--quantization is {}, but the checkpoint is {stored}; leave the flag out", flag.get_name())
        }
    }
}

/// What the projections are rounded to before they reach the device.
///
/// What a quantized checkpoint leaves in 16 bits, it leaves so on purpose. A CPU rounds to int8 by itself, and then
/// every 16-bit matrix.
pub fn rounding(flag: Quantization, is_quantized: bool, is_on_gpu: bool) -> Option<Encoding> {
    if flag == Quantization::Int8 && is_on_gpu && is_quantized {
        warn!("--quantization int8 has no effect on a GPU when the checkpoint is quantized");
    }
    match flag {
        _ if is_quantized => None,
        Quantization::Fp8 => Some(Encoding::Fp8),
        Quantization::Int4 => Some(Encoding::Int4),
        Quantization::Int8 if is_on_gpu => Some(Encoding::Int8),
        _ => None,
    }
}
