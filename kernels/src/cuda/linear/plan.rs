//! Chooses a GEMM kernel for a layer, and divides the layer among blocks so that they fill the card.
//!
//! Tiles of the output run in waves of one for each multiprocessor. Two blocks on one share its tensor cores, and so
//! count as running in turn. Where the final wave would leave much of the card idle, the depth of its tiles is split
//! among more blocks (split-K), whose parts a second kernel adds.

/// Splitting costs a launch and the traffic of the parts, so a layer that fills this share of the card is left whole.
const MIN_FILL: f64 = 0.8;
/// A part this deep reads as many bytes of operands as it writes of sums, in the largest tile, or more.
const MIN_PART_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct LayerSize {
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
}

/// A kernel and its tile, as gemm.cu and gemm_few_rows.cu have them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub kernel: &'static str,
    pub rows: usize,
    pub outputs: usize,
    pub iteration_depth: usize,
}

pub const TILE_32X128: Tile = Tile { kernel: "gemm_32x128", rows: 32, outputs: 128, iteration_depth: 128 };
pub const TILE_64X128: Tile = Tile { kernel: "gemm_64x128", rows: 64, outputs: 128, iteration_depth: 128 };
pub const TILE_128X128: Tile = Tile { kernel: "gemm_128x128", rows: 128, outputs: 128, iteration_depth: 32 };
pub const TILE_128X256: Tile = Tile { kernel: "gemm_128x256", rows: 128, outputs: 256, iteration_depth: 32 };

impl Tile {
    fn count_in(self, layer: LayerSize) -> usize {
        layer.rows.div_ceil(self.rows) * layer.outputs.div_ceil(self.outputs)
    }
}

/// The `f32`s to keep for parts: four waves of 128 x 128.
pub fn max_part_numbers(multiprocessors: usize) -> usize {
    4 * multiprocessors * 128 * 128
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GemmPlan {
    pub tile: Tile,
    /// These come first, and each is one block's.
    pub whole_tiles: usize,
    /// Each of these is shared by `num_parts` blocks.
    pub split_tiles: usize,
    pub num_parts: usize,
}

impl GemmPlan {
    pub fn new(layer: LayerSize, multiprocessors: usize) -> Self {
        Self::with_tile(choose_tile(layer, multiprocessors), layer, multiprocessors)
    }

    pub fn with_tile(tile: Tile, layer: LayerSize, multiprocessors: usize) -> Self {
        let num_tiles = tile.count_in(layer);
        let split_tiles = num_tiles % multiprocessors;
        let fill = |plan: Self| plan.fill(layer, multiprocessors);

        let mut best = Self { tile, whole_tiles: num_tiles, split_tiles: 0, num_parts: 1 };
        if split_tiles == 0 {
            return best;
        }
        let parts_with_room = max_part_numbers(multiprocessors) / (split_tiles * tile.rows * tile.outputs);
        let most_parts = parts_with_room.min(layer.inputs / MIN_PART_DEPTH);
        // Fewer parts than fit the card at once would only leave some of it idle.
        let fewest_parts = (multiprocessors / split_tiles).min(most_parts).max(2);
        for num_parts in fewest_parts..=most_parts {
            if fill(best) >= MIN_FILL {
                break;
            }
            let split = Self { tile, whole_tiles: num_tiles - split_tiles, split_tiles, num_parts };
            if fill(split) > fill(best) {
                best = split;
            }
        }
        best
    }

    pub fn num_blocks(self) -> usize {
        self.whole_tiles + self.split_tiles * self.num_parts
    }

    /// The share of the multiprocessors' time that goes to work, until the last is done.
    fn fill(self, layer: LayerSize, multiprocessors: usize) -> f64 {
        let iterations = layer.inputs.div_ceil(self.tile.iteration_depth);
        let whole_waves = self.whole_tiles.div_ceil(multiprocessors);
        let split_waves = (self.split_tiles * self.num_parts).div_ceil(multiprocessors);
        let duration = whole_waves * iterations + split_waves * iterations.div_ceil(self.num_parts);
        ((self.whole_tiles + self.split_tiles) * iterations) as f64 / (multiprocessors * duration) as f64
    }
}

fn choose_tile(layer: LayerSize, multiprocessors: usize) -> Tile {
    if layer.rows <= TILE_32X128.rows {
        TILE_32X128
    } else if layer.rows <= TILE_64X128.rows {
        TILE_64X128
    } else if TILE_128X256.count_in(layer) as f64 >= MIN_FILL * multiprocessors as f64 {
        // The largest tile reads the least from L2, but too few of them would all have to be split.
        TILE_128X256
    } else {
        TILE_128X128
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inputs and outputs of QKV, attention's output, gate and up, down, and the logits.
    const LLAMA_3_8B: [(usize, usize); 5] =
        [(4096, 6144), (4096, 4096), (4096, 28_672), (14_336, 4096), (4096, 128_256)];
    const H100: usize = 132;

    /// Hands out the blocks in order, each to the multiprocessor that is free first, as a GPU does.
    fn simulated_fill(plan: GemmPlan, inputs: usize) -> f64 {
        let iterations = inputs.div_ceil(plan.tile.iteration_depth);
        let mut blocks = vec![iterations; plan.whole_tiles];
        for part in 0..plan.num_parts {
            let part_iterations = (part + 1) * iterations / plan.num_parts - part * iterations / plan.num_parts;
            blocks.extend(vec![part_iterations; plan.split_tiles]);
        }
        let mut busy = [0; H100];
        for block in blocks {
            *busy.iter_mut().min().unwrap() += block;
        }
        busy.iter().sum::<usize>() as f64 / (H100 * busy.iter().max().unwrap()) as f64
    }

    #[test]
    fn every_layer_fills_four_fifths_of_the_card_from_17_to_2048_rows() {
        let (mut least_by_time, mut least_by_count) = (1.0f64, 1.0f64);
        for (inputs, outputs) in LLAMA_3_8B {
            for rows in 17..=2048 {
                let plan = GemmPlan::new(LayerSize { rows, inputs, outputs }, H100);
                let by_time = simulated_fill(plan, inputs);
                let by_count = plan.num_blocks() as f64 / plan.num_blocks().next_multiple_of(H100) as f64;
                assert!(by_time.min(by_count) >= 0.8, "{rows} x {inputs} x {outputs}: {by_time}, {by_count}, {plan:?}");
                least_by_time = least_by_time.min(by_time);
                least_by_count = least_by_count.min(by_count);
            }
        }
        println!("the least fill is {least_by_time:.3} by time, and {least_by_count:.3} by the count of blocks");
    }

    #[test]
    fn a_full_step_of_prompts_takes_the_largest_tile_whole() {
        for (inputs, outputs) in LLAMA_3_8B {
            let plan = GemmPlan::new(LayerSize { rows: 2048, inputs, outputs }, H100);
            assert_eq!((plan.tile, plan.split_tiles), (TILE_128X256, 0));
        }
    }

    #[test]
    fn on_any_card_the_tiles_cover_the_layer_and_the_parts_have_a_step_and_room() {
        for multiprocessors in [1, 2, 4, 58, 108, 132, 148] {
            for rows in (17..700).step_by(23) {
                for (inputs, outputs) in [(8, 5), (520, 130), (576, 960), (1536, 576), (4096, 4096), (28_672, 8192)] {
                    let plan = GemmPlan::new(LayerSize { rows, inputs, outputs }, multiprocessors);
                    let GemmPlan { tile, whole_tiles, split_tiles, num_parts } = plan;
                    assert_eq!(whole_tiles + split_tiles, rows.div_ceil(tile.rows) * outputs.div_ceil(tile.outputs));
                    assert!(num_parts <= inputs.div_ceil(tile.iteration_depth), "{plan:?}");
                    assert!(split_tiles * num_parts * tile.rows * tile.outputs <= max_part_numbers(multiprocessors));
                }
            }
        }
    }
}
