//! Low-rank adapters.

use inflight_kernels::Precision::{Half, Single};
use inflight_kernels::{AdapterShape, Backend, Batch, CacheSlots, Dtype, HostMatrix, LowRank, Precision, Reference};

use crate::inputs::{assert_close, encode, values};

const INPUTS: usize = 296;
const PART_OUTPUTS: [usize; 3] = [300, 5, 43];
const OUTPUTS: usize = 348;
const MAX_ROWS: usize = 64;

/// The rank of each part, or 0 for one that is left alone.
type Ranks = [usize; 3];
/// Each sequence's slot, and a seed for each of its rows.
pub type Step<'a> = &'a [(Option<usize>, &'a [u32])];

pub struct Layer<B: Backend> {
    adapters: B::Adapters,
    input: B::Buffer,
    shrunk: B::Buffer,
    out: B::Buffer,
}

impl<B: Backend> Layer<B> {
    /// The last of its four slots stays empty.
    pub fn new(backend: &B, precision: Precision) -> Self {
        let shape = AdapterShape { inputs: INPUTS, part_outputs: PART_OUTPUTS.to_vec(), max_rank: 40, num_slots: 4 };
        let mut layer = Self {
            adapters: backend.adapters(&shape).unwrap(),
            input: backend.buffer(MAX_ROWS, INPUTS, Half).unwrap(),
            shrunk: backend.buffer(MAX_ROWS, shape.shrunk_width(), Single).unwrap(),
            out: backend.buffer(MAX_ROWS, OUTPUTS, precision).unwrap(),
        };
        for (slot, ranks) in [[16, 16, 16], [40, 0, 3], [0, 1, 0]].into_iter().enumerate() {
            layer.write(backend, slot, ranks);
        }
        layer
    }

    fn write(&mut self, backend: &B, slot: usize, ranks: Ranks) {
        let dtype = [Dtype::F32, Dtype::Bf16, Dtype::F16][slot];
        let random = |part: usize, len: usize| encode(&values(ranks[part] * len, 3 * slot + part), dtype);
        let stored = [0, 1, 2].map(|part| (random(part, INPUTS), random(part, PART_OUTPUTS[part])));
        let low_rank = |part: usize| LowRank {
            a: HostMatrix { dtype, columns: INPUTS, bytes: &stored[part].0 },
            b: HostMatrix { dtype, columns: ranks[part], bytes: &stored[part].1 },
            scale: 0.1 + part as f32 / 20.0,
        };
        let parts = [0, 1, 2].map(|part| (ranks[part] > 0).then(|| low_rank(part)));
        backend.write_adapter(slot, &parts, &mut self.adapters).unwrap();
    }

    pub fn run(&mut self, backend: &mut B, step: Step) -> Vec<f32> {
        let mut batch = Batch::default();
        for (block, &(slot, seeds)) in (0..).zip(step) {
            let rows = batch.push(seeds, 0, CacheSlots::of_blocks(&[block]));
            batch.set_adapter_slot(slot);
            batch.scored_rows.push(rows.end - 1);
        }
        for (width, buffer) in [(INPUTS, &mut self.input), (OUTPUTS, &mut self.out)] {
            let rows = Vec::from_iter(batch.tokens.iter().flat_map(|&seed| values(width, seed as usize)));
            backend.write(&rows, buffer).unwrap();
        }
        let add = |device: &B| device.add_adapters(&self.input, &self.adapters, &mut self.shrunk, &mut self.out);
        backend.forward(&batch, add).unwrap();
        backend.read(&self.out).unwrap()
    }
}

pub fn each_row_gets_its_own_adapter_or_none<B: Backend>(backend: &mut B, tolerance: f32) {
    let long = Vec::from_iter(10..47);
    let step: Step =
        &[(Some(1), &long), (None, &[1, 2]), (Some(0), &[3]), (Some(3), &[4]), (Some(2), &[5, 6, 7]), (Some(1), &[8])];
    for precision in [Half, Single] {
        let mut reference = Reference::default();
        let expected = Layer::new(&reference, precision).run(&mut reference, step);
        assert_close(&Layer::new(backend, precision).run(backend, step), &expected, tolerance / 4.0, precision);
    }
}

/// A GPU replays these steps, and pads them.
pub fn decode_steps_follow_their_adapters_and_a_slot_that_is_written_again(backend: &mut impl Backend, tolerance: f32) {
    fn run<B: Backend>(backend: &mut B) -> Vec<f32> {
        let mut layer = Layer::new(backend, Half);
        let mut rows = Vec::new();
        for slots in [[Some(0), Some(1), Some(2)], [None; 3], [Some(1), None, Some(1)]] {
            rows.extend(layer.run(backend, &slots.map(|slot| (slot, &[1][..]))));
        }
        layer.write(backend, 1, [7, 17, 0]);
        rows.extend(layer.run(backend, &[(Some(1), &[2]), (Some(0), &[3]), (Some(2), &[4])]));
        rows.extend(layer.run(backend, &Vec::from_iter((0..40).map(|index| (Some(index % 19 % 4), &[5][..])))));
        rows
    }
    assert_close(&run(backend), &run(&mut Reference::default()), tolerance / 4.0, "five steps");
}
