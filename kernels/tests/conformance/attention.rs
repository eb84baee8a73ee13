//! RoPE, the cache write and attention together, since only attention can read the cache.

use inflight_kernels::Precision::Half;
use inflight_kernels::minifloat::{from_e4m3, is_e4m3_nan};
use inflight_kernels::{
    AttentionParams, AttentionShape, BLOCK_TOKENS, Backend, Batch, BlockTable, CacheScales, CacheSlots, Heads, KvDtype,
    KvLayout, Reference, Rope,
};
use rand::seq::SliceRandom;

use crate::inputs::{assert_close, batch_of, buffer, generator, norm, values};

#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub heads: Heads,
    pub window: Option<usize>,
    pub qk_norm: bool,
    /// Also sinks, a norm on the values, a scale of its own, and a quarter of each head that is not rotated.
    pub has_extras: bool,
    pub dtype: KvDtype,
}

impl Layer {
    pub fn plain(query: usize, kv: usize, dim: usize) -> Self {
        Self { heads: Heads { query, kv, dim }, window: None, qk_norm: false, has_extras: false, dtype: KvDtype::Half }
    }

    fn params<B: Backend>(self, backend: &B) -> AttentionParams<B::Vector> {
        let dim = self.heads.dim;
        let num_pairs = if self.has_extras { dim * 3 / 8 } else { dim / 2 };
        let frequencies: Vec<f32> = (0..num_pairs).map(|pair| 0.8f32.powi(pair as i32)).collect();
        let rope = Rope { frequencies: backend.vector(&frequencies).unwrap(), magnitude: 1.2 };
        let mut params = AttentionParams::plain(self.heads, rope);
        if self.dtype == KvDtype::Fp8 {
            params.cache_scales = CacheScales { key: 0.007, value: 3.0 };
        }
        if self.qk_norm {
            params.query_norm = Some(norm(backend, dim, 1));
            params.key_norm = Some(norm(backend, dim, 2));
        }
        if self.has_extras {
            // High enough to take a good share of the weight from a thousand keys.
            let sinks: Vec<f32> = values(self.heads.query, 4).iter().map(|value| 4.0 + 4.0 * value).collect();
            params.sinks = Some(backend.vector(&sinks).unwrap());
            params.value_norm = Some(norm(backend, dim, 3));
            params.scale *= 0.7;
        }
        params
    }
}

/// How many tokens each of three sequences computes in each step: prefills, chunks, and decoding beside them.
const STEPS: [[usize; 3]; 6] = [[1, 16, 37], [1, 1, 100], [5, 0, 160], [1, 1, 1], [0, 15, 1], [0, 0, 1]];

/// A longer step only fills the cache, since the reference would take minutes to attend over it.
const MAX_ATTENDED_ROWS: usize = 200;

/// Runs the steps, and returns each sequence's output rows.
pub fn attend(backend: &mut impl Backend, layer: Layer, steps: &[[usize; 3]]) -> [Vec<f32>; 3] {
    const BLOCKS_EACH: usize = 260;
    let heads = layer.heads;
    let mut blocks: Vec<u32> = (0..3 * BLOCKS_EACH as u32).collect();
    blocks.shuffle(&mut generator(steps.len()));
    let mut cache =
        backend.kv_cache(&KvLayout::of_one_layer(heads, layer.window).with_dtype(layer.dtype), blocks.len()).unwrap();
    let params = layer.params(backend);

    let (mut lengths, mut outputs) = ([0; 3], [const { Vec::new() }; 3]);
    for step in steps {
        let (mut batch, mut rows) = (Batch::default(), Vec::new());
        for (sequence, &count) in step.iter().enumerate().filter(|(_, count)| **count > 0) {
            let positions = lengths[sequence]..lengths[sequence] + count;
            let table = &blocks[sequence * BLOCKS_EACH..][..positions.end.div_ceil(BLOCK_TOKENS)];
            batch.push(&vec![0; count], positions.start, CacheSlots::of_blocks(table));
            lengths[sequence] = positions.end;
            // Doubled, so that the softmax is far from flat and a wrong key shows.
            rows.extend(
                positions.flat_map(|at| values(heads.qkv_width(), sequence * 1000 + at)).map(|value| value * 2.0),
            );
        }
        let mut qkv = buffer(backend, &rows, heads.qkv_width(), Half);
        let mut out = backend.buffer(batch.tokens.len(), heads.query_width(), Half).unwrap();
        let attends = batch.tokens.len() <= MAX_ATTENDED_ROWS;
        let operations = |device: &_| {
            Backend::rope_and_store(device, &mut qkv, &params, &mut cache)?;
            if attends { Backend::attention(device, &qkv, &params, &cache, &mut out) } else { Ok(()) }
        };
        backend.forward(&batch, operations).unwrap();
        let mut result = backend.read(&out).unwrap().into_iter();
        for (output, count) in outputs.iter_mut().zip(step) {
            output.extend(result.by_ref().take(count * heads.query_width()));
        }
    }
    outputs
}

fn compare(backend: &mut impl Backend, layer: Layer, steps: &[[usize; 3]], tolerance: f32) {
    let expected = attend(&mut Reference::default(), layer, steps).concat();
    assert_close(&attend(backend, layer, steps).concat(), &expected, tolerance, layer);
}

pub fn attention_matches_over_scattered_blocks(backend: &mut impl Backend, tolerance: f32) {
    for (query, kv, dim) in [(2, 2, 64), (6, 2, 64), (7, 1, 64), (4, 1, 128)] {
        compare(backend, Layer::plain(query, kv, dim), &STEPS, tolerance);
    }
}

pub fn attention_matches_with_a_window_and_normalised_heads(backend: &mut impl Backend, tolerance: f32) {
    for (window, dim) in [(1, 64), (16, 128), (75, 64)] {
        compare(backend, Layer { window: Some(window), qk_norm: true, ..Layer::plain(4, 2, dim) }, &STEPS, tolerance);
    }
}

pub fn attention_matches_far_into_a_sequence_with_the_largest_group(backend: &mut impl Backend, tolerance: f32) {
    let layer = Layer::plain(16, 1, 64);
    compare(backend, layer, &[[4100, 0, 0], [1, 1, 0], [9, 1, 0]], tolerance);
}

pub fn attention_matches_for_a_long_sequence_among_short_ones(backend: &mut impl Backend, tolerance: f32) {
    // With the window, the first piece of a split tile can hold no key that its last rows see.
    for window in [None, Some(500)] {
        let layer = Layer { window, ..Layer::plain(8, 2, 128) };
        compare(backend, layer, &[[1500, 3, 40], [1, 1, 1], [16, 1, 3], [3, 30, 1]], tolerance);
    }
}

pub fn attention_matches_for_every_size_of_head_with_sinks_and_part_of_it_rotated(
    backend: &mut impl Backend,
    tolerance: f32,
) {
    for (query, kv, dim, window) in [(2, 2, 96, Some(40)), (6, 1, 256, None), (4, 2, 256, Some(21)), (8, 1, 512, None)]
    {
        let layer = Layer { window, qk_norm: true, has_extras: true, ..Layer::plain(query, kv, dim) };
        compare(backend, layer, &[[1, 9, 17], [1, 1, 40], [1, 1, 1]], tolerance);
        // So few keys are split on no card.
        compare(backend, layer, &[[6, 0, 0]], tolerance);
    }
}

pub fn a_sink_counts_once_however_the_keys_are_split(backend: &mut impl Backend, tolerance: f32) {
    for dim in [64, 96, 256, 512] {
        let layer = Layer { has_extras: true, ..Layer::plain(4, 1, dim) };
        compare(backend, layer, &[[700, 0, 0], [1, 0, 0], [5, 0, 0]], tolerance);
    }
}

pub fn attention_matches_over_an_fp8_cache_with_scales(backend: &mut impl Backend, tolerance: f32) {
    for (dim, window) in [(64, None), (96, Some(40)), (128, None), (256, Some(21)), (512, None)] {
        let layer = Layer { window, has_extras: dim != 64, dtype: KvDtype::Fp8, ..Layer::plain(4, 2, dim) };
        // A number that is rounded otherwise on its way can land on the next code.
        compare(backend, layer, &[[300, 0, 0], [1, 9, 17], [5, 1, 70], [1, 1, 1]], tolerance.max(1e-2));
    }
}

/// A sequence's first token attends only to itself, and so gets its value back.
pub fn an_fp8_cache_keeps_every_code_and_saturates_beyond_them<B: Backend>(backend: &mut B, _tolerance: f32) {
    let heads = Heads { query: 4, kv: 4, dim: 128 };
    let codes: Vec<f32> = (0..=255).map(|code| if is_e4m3_nan(code) { 0.0 } else { from_e4m3(code) }).collect();
    // These are exact in bf16: ties, their neighbours, and what is too large.
    let between = [
        (17.0, 16.0),
        (19.0, 20.0),
        (17.125, 18.0),
        (3.0 / 1024.0, 1.0 / 256.0),
        (1.0 / 1024.0, 0.0),
        (-4096.0, -448.0),
        (480.0, 448.0),
        (-1.0625, -1.0),
    ];
    let (given, expected): (Vec<f32>, Vec<f32>) =
        between.repeat(32).into_iter().chain(codes.iter().map(|&code| (code, code))).unzip();

    let mut cache = backend.kv_cache(&KvLayout::of_one_layer(heads, None).with_dtype(KvDtype::Fp8), 1).unwrap();
    let params = Layer::plain(4, 4, 128).params(backend);
    let mut qkv = buffer(backend, &[vec![0.0; 2 * heads.kv_width()], given].concat(), heads.qkv_width(), Half);
    let mut out = backend.buffer(1, heads.query_width(), Half).unwrap();
    let operations = |device: &B| {
        device.rope_and_store(&mut qkv, &params, &mut cache)?;
        device.attention(&qkv, &params, &cache, &mut out)
    };
    backend.forward(&batch_of(&[0]), operations).unwrap();
    assert_eq!(backend.read(&out).unwrap(), expected);
}

pub fn layers_share_pages_and_go_on_without_the_blocks_that_left_their_window(
    backend: &mut impl Backend,
    tolerance: f32,
) {
    assert_close(&through_layers(backend), &through_layers(&mut Reference::default()), tolerance, "five layers");
}

/// Four layers with a window, of which two fit a row and four take two pages, and a full one. A last reads the first's.
fn through_layers<B: Backend>(backend: &mut B) -> Vec<f32> {
    const WINDOW: usize = 20;
    let windowed = Layer { window: Some(WINDOW), ..Layer::plain(2, 1, 64) };
    let layers = [windowed, windowed, Layer::plain(2, 1, 128), windowed, windowed];
    let layout = KvLayout::new(&layers.map(|Layer { heads, window, .. }| AttentionShape { heads, window }));
    assert_eq!(Vec::from_iter(layout.groups.iter().map(|group| group.pages_per_block)), [2, 1]);
    let mut cache = backend.kv_cache(&layout, 14).unwrap();

    let mut results = Vec::new();
    for positions in [0..30usize, 30..50, 50..51, 51..80, 80..90] {
        // The window's blocks go round four pairs of pages.
        let blocks = (positions.start + 1).saturating_sub(WINDOW) / BLOCK_TOKENS..positions.end.div_ceil(BLOCK_TOKENS);
        let pages = blocks.clone().flat_map(|block| [7 - block as u32 % 4, block as u32 % 4]).collect();
        let in_window = BlockTable { num_freed_pages: 2 * blocks.start, pages };
        let in_full = BlockTable { num_freed_pages: 0, pages: (8..14).collect() };
        let mut batch = Batch::default();
        batch.push(
            &vec![0; positions.len()],
            positions.start,
            CacheSlots { tables: vec![in_window, in_full], state: None },
        );

        for (index, layer) in layers.iter().chain([&windowed]).enumerate() {
            let params = AttentionParams { cache_layer: index % layers.len(), ..layer.params(backend) };
            let width = if index < layers.len() { layer.heads.qkv_width() } else { layer.heads.query_width() };
            let mut qkv = buffer(backend, &values(positions.len() * width, positions.start + index), width, Half);
            let mut out = backend.buffer(positions.len(), layer.heads.query_width(), Half).unwrap();
            let operations = |device: &B| {
                device.rope_and_store(&mut qkv, &params, &mut cache)?;
                device.attention(&qkv, &params, &cache, &mut out)
            };
            backend.forward(&batch, operations).unwrap();
            results.extend(backend.read(&out).unwrap());
        }
    }
    results
}

/// The engine relies on this, and never clears a block.
pub fn a_nan_left_in_a_block_does_not_reach_its_next_holder<B: Backend>(backend: &mut B, _tolerance: f32) {
    let heads = Heads { query: 4, kv: 2, dim: 64 };
    let mut cache = backend.kv_cache(&KvLayout::of_one_layer(heads, None), 8).unwrap();
    let rope = Rope { frequencies: backend.vector(&values(heads.dim / 2, 1)).unwrap(), magnitude: 1.0 };
    let params = AttentionParams::plain(heads, rope);
    let mut step = |first_position: usize, rows: Vec<f32>| {
        let num_tokens = rows.len() / heads.qkv_width();
        let blocks: Vec<u32> = (0..(first_position + num_tokens).div_ceil(BLOCK_TOKENS) as u32).collect();
        let mut batch = Batch::default();
        batch.push(&vec![0; num_tokens], first_position, CacheSlots::of_blocks(&blocks));
        let mut qkv = buffer(backend, &rows, heads.qkv_width(), Half);
        let mut out = backend.buffer(num_tokens, heads.query_width(), Half).unwrap();
        let operations = |device: &B| {
            device.rope_and_store(&mut qkv, &params, &mut cache)?;
            device.attention(&qkv, &params, &cache, &mut out)
        };
        backend.forward(&batch, operations).unwrap();
        backend.read(&out).unwrap()
    };
    assert!(step(0, vec![f32::NAN; 8 * BLOCK_TOKENS * heads.qkv_width()]).iter().any(|value| value.is_nan()));
    for (first_position, num_tokens) in [(0, 3), (3, 1), (4, 37), (41, 1)] {
        let out = step(first_position, values(num_tokens * heads.qkv_width(), first_position));
        assert!(out.iter().all(|value| value.is_finite()), "from position {first_position}");
    }
}
