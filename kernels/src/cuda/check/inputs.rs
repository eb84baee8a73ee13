//! The small inputs of the start-up check.

use half::bf16;

use crate::minifloat::to_e4m3;
use crate::{BLOCK_TOKENS, Backend, Batch, CacheSlots, Dtype, HostMatrix, Norm, Precision, Result};
use crate::{Encoding, QuantizedFormat, QuantizedMatrix};

/// Scattered multiples of 1/128 between -1 and 1, which bf16 holds exactly. `count` is also the seed.
pub fn numbers(count: usize) -> Vec<f32> {
    let mut state = count as u32;
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        f32::from((state >> 24) as i8) / 128.0
    };
    (0..count).map(next).collect()
}

pub fn batch(first_position: usize, rows: usize) -> Batch {
    let num_blocks = (first_position + rows).div_ceil(BLOCK_TOKENS) as u32;
    let tokens: Vec<u32> = (0..rows as u32).map(|row| row * 4 % 9).collect();
    let mut batch = Batch::default();
    batch.push(&tokens, first_position, CacheSlots::of_blocks(&Vec::from_iter(0..num_blocks)));
    batch
}

pub fn filled<B: Backend>(backend: &B, rows: usize, width: usize, precision: Precision) -> Result<B::Buffer> {
    let mut buffer = backend.buffer(rows, width, precision)?;
    backend.write(&numbers(rows * width), &mut buffer)?;
    Ok(buffer)
}

pub fn bf16_bytes(count: usize) -> Vec<u8> {
    numbers(count).into_iter().flat_map(|number| bf16::from_f32(number).to_le_bytes()).collect()
}

/// Each expert has this shape. Without an encoding the weights are bf16.
pub fn matrices<B: Backend>(
    backend: &B,
    num_experts: usize,
    [outputs, inputs]: [usize; 2],
    encoding: Option<Encoding>,
) -> Result<B::Matrix> {
    let bias = numbers(num_experts * outputs);
    match encoding {
        Some(encoding) => {
            let parts: Vec<_> = (0..num_experts).map(|expert| quantized(encoding, [outputs, inputs], expert)).collect();
            backend.quantized_matrices(num_experts, &parts, Some(&bias))
        }
        None => {
            let bytes = bf16_bytes(num_experts * outputs * inputs);
            backend.expert_matrices(
                num_experts,
                &[HostMatrix { dtype: Dtype::Bf16, columns: inputs, bytes: &bytes }],
                Some(&bias),
            )
        }
    }
}

/// With all that the encoding can have: groups, zeros and an order of inputs.
fn quantized(encoding: Encoding, [rows, columns]: [usize; 2], seed: usize) -> QuantizedMatrix<'static> {
    let is_integer = matches!(encoding, Encoding::Int4 | Encoding::Int8);
    let format = match encoding {
        Encoding::Nvfp4 => QuantizedFormat::NVFP4,
        _ => QuantizedFormat { encoding, group_size: Some(32), has_zeros: is_integer },
    };
    let scattered = |count: usize| numbers(count + seed).into_iter().take(count);
    let byte = |number: f32| if encoding == Encoding::Fp8 { to_e4m3(number) } else { (number * 128.0) as i8 as u8 };
    let num_groups = rows * format.num_groups(columns);
    QuantizedMatrix {
        format,
        columns,
        codes: scattered(rows * format.row_bytes(columns)).map(byte).collect(),
        row_scales: scattered(rows).collect(),
        group_scales: scattered(num_groups).map(|number| if number < 0.0 { 0.5 } else { 1.0 }).collect(),
        zeros: scattered(if is_integer { num_groups } else { 0 })
            .map(|number| byte(number) >> (8 - encoding.bits()))
            .collect(),
        input_order: is_integer.then(|| (0..columns).rev().map(|input| ((input + seed) % columns) as u16).collect()),
    }
}

pub fn norm<B: Backend>(backend: &B, width: usize) -> Result<Norm<B::Vector>> {
    let weight: Vec<f32> = numbers(width).iter().map(|number| 1.0 + number / 2.0).collect();
    Ok(Norm { weight: backend.vector(&weight)?, epsilon: 0.01 })
}
