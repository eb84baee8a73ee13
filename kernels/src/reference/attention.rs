//! Rotary embedding, the KV cache and attention.

use std::collections::HashMap;

use super::{Rows, dot, normalise, softmax};
use crate::batch::visible;
use crate::kv_layout::LayerPlace;
use crate::minifloat::{from_e4m3, to_e4m3};
use crate::{AttentionParams, BLOCK_TOKENS, Batch, KvDtype, KvLayout, Rope, Span};

/// A page, and a token within it.
type Slot = (u32, usize);

pub struct KvCache {
    dtype: KvDtype,
    /// Each slot that was written has a token's keys and then its values.
    layers: Vec<(LayerPlace, HashMap<Slot, Vec<f32>>)>,
}

impl KvCache {
    pub fn new(layout: &KvLayout) -> Self {
        Self { dtype: layout.dtype, layers: layout.layers.iter().map(|&place| (place, HashMap::new())).collect() }
    }
}

fn slot(place: &LayerPlace, span: &Span, position: usize) -> Slot {
    (place.page(span, position / BLOCK_TOKENS), position % BLOCK_TOKENS)
}

pub fn rope_and_store(batch: &Batch, qkv: &mut Rows, params: &AttentionParams<Vec<f32>>, cache: &mut KvCache) {
    let (place, stored) = &mut cache.layers[params.cache_layer];
    let heads = place.shape.heads;
    for (row, (span, position)) in qkv.iter_mut().zip(batch.positions()) {
        for (index, head) in row.chunks_mut(heads.dim).enumerate() {
            let is_value = index >= heads.query + heads.kv;
            let norm = match index {
                _ if index < heads.query => &params.query_norm,
                _ if is_value => &params.value_norm,
                _ => &params.key_norm,
            };
            if let Some(norm) = norm {
                normalise(head, norm);
            }
            if !is_value {
                rotate(head, position, &params.rope);
            }
            if index >= heads.query && cache.dtype == KvDtype::Fp8 {
                round_to_fp8(head, if is_value { params.cache_scales.value } else { params.cache_scales.key });
            }
        }
        if row.len() > heads.query_width() {
            stored.insert(slot(place, span, position), row[heads.query_width()..].to_vec());
        }
    }
}

fn round_to_fp8(head: &mut [f32], scale: f32) {
    for number in head {
        *number = from_e4m3(to_e4m3(*number * scale.recip())) * scale;
    }
}

fn rotate(head: &mut [f32], position: usize, rope: &Rope<Vec<f32>>) {
    let (first, second) = head.split_at_mut(rope.frequencies.len());
    for ((x, y), frequency) in first.iter_mut().zip(second).zip(&rope.frequencies) {
        let (sin, cos) = (position as f32 * frequency).sin_cos();
        (*x, *y) = ((*x * cos - *y * sin) * rope.magnitude, (*y * cos + *x * sin) * rope.magnitude);
    }
}

pub fn attention(batch: &Batch, qkv: &Rows, params: &AttentionParams<Vec<f32>>, cache: &KvCache) -> Rows {
    let (place, stored) = &cache.layers[params.cache_layer];
    let heads = place.shape.heads;
    let mut out = Rows::new();
    for (row, (span, position)) in qkv.iter().zip(batch.positions()) {
        let seen: Vec<_> = visible(position, place.shape.window).map(|at| &stored[&slot(place, span, at)]).collect();
        let mut attended = Vec::new();
        for (head, query) in row.chunks(heads.dim).take(heads.query).enumerate() {
            let first_key = head / heads.group() * heads.dim;
            let mut scores: Vec<f32> =
                seen.iter().map(|token| dot(query, &token[first_key..]) * params.scale).collect();
            if let Some(sinks) = &params.sinks {
                scores.push(sinks[head]);
            }
            let weights = softmax(&scores);
            let first_value = heads.kv_width() + first_key;
            for column in first_value..first_value + heads.dim {
                attended.push(seen.iter().zip(&weights).map(|(token, weight)| weight * token[column]).sum());
            }
        }
        out.push(attended);
    }
    out
}
