//! The cases of RoPE and attention.

use super::inputs::{batch, filled, norm, numbers};
use crate::Precision::Half;
use crate::{AttentionParams, BLOCK_TOKENS, Backend, CacheScales, Heads, KvLayout, Result, Rope};

pub fn rope<B: Backend>(backend: &mut B, heads: Heads) -> Result<Vec<f32>> {
    let (params, mut cache) = (params(backend, heads)?, backend.kv_cache(&KvLayout::of_one_layer(heads, None), 2)?);
    let mut qkv = filled(backend, 3, heads.qkv_width(), Half)?;
    backend.forward(&batch(20, 3), |device| device.rope_and_store(&mut qkv, &params, &mut cache))?;
    Ok(backend.read(&qkv)?.chunks(heads.qkv_width()).flat_map(|row| &row[..heads.query_width()]).copied().collect())
}

pub fn attend<B: Backend>(backend: &mut B, layout: &KvLayout, cached: usize, rows: usize) -> Result<Vec<f32>> {
    let heads = layout.layers[0].shape.heads;
    let params = params(backend, heads)?;
    let mut cache = backend.kv_cache(layout, (cached + rows).div_ceil(BLOCK_TOKENS))?;
    let mut earlier = filled(backend, cached, heads.qkv_width(), Half)?;
    backend.forward(&batch(0, cached), |device| device.rope_and_store(&mut earlier, &params, &mut cache))?;

    let mut qkv = filled(backend, rows, heads.qkv_width(), Half)?;
    let mut out = backend.buffer(rows, heads.query_width(), Half)?;
    backend.forward(&batch(cached, rows), |device| {
        device.rope_and_store(&mut qkv, &params, &mut cache)?;
        device.attention(&qkv, &params, &cache, &mut out)
    })?;
    backend.read(&out)
}

fn params<B: Backend>(backend: &B, heads: Heads) -> Result<AttentionParams<B::Vector>> {
    let rope = Rope { frequencies: backend.vector(&numbers(heads.dim / 2 - 4))?, magnitude: 1.2 };
    Ok(AttentionParams {
        cache_scales: CacheScales { key: 0.5, value: 0.25 },
        query_norm: Some(norm(backend, heads.dim)?),
        key_norm: Some(norm(backend, heads.dim)?),
        sinks: Some(backend.vector(&numbers(heads.query))?),
        ..AttentionParams::plain(heads, rope)
    })
}
