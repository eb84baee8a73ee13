//! Times whole steps of a model with random weights, in the order in which the server launches them.

use std::time::Instant;

use anyhow::{Context, Result};
use inflight_engine::model::{CacheSize, Decoder, DecoderLimits, Executor, ModelConfig, Weights};
use inflight_kernels::{Batch, Cuda};

use crate::Sizes;
use crate::block_tables::BlockTables;
use crate::operation::{BF16_BYTES, Group, Sampling, Work, choices};
use crate::report::Report;
use crate::step_cases::{Step, StepCase};

pub struct StepTiming {
    pub seconds: f64,
    pub work: Work,
    pub steps: usize,
    pub tokens: usize,
}

pub fn time_all(config: &ModelConfig, sizes: &Sizes, cases: &[StepCase], report: &mut Report) -> Result<()> {
    let tables: Vec<BlockTables> = cases.iter().map(|case| BlockTables::new(&case.final_lengths())).collect();
    let Some(wanted_blocks) = tables.iter().map(|tables| tables.num_blocks).max() else { return Ok(()) };
    // The mixed case adds a prompt to the largest batch.
    let max_sequences = sizes.largest_batch + 1;
    let limits = DecoderLimits {
        lora: None,
        max_rows: sizes.step_rows,
        max_scored_rows: max_sequences,
        max_sequences,
        max_positions: config.max_positions,
    };
    let layout = config.kv_layout();
    let num_states = if config.state_bytes() > 0 { max_sequences } else { 0 };
    let room = |cuda: &Cuda| {
        let bytes = (cuda.memory()?.free / 10 * 9).saturating_sub(num_states * config.state_bytes());
        Ok(CacheSize {
            num_blocks: wanted_blocks.min(bytes / layout.page_bytes() / layout.pages_per_block()),
            num_states,
        })
    };
    let mut decoder = Decoder::load(Cuda::new()?, config, &Weights::random(config), limits, room)?;

    for (case, tables) in cases.iter().zip(&tables) {
        if tables.num_blocks > decoder.cache_size.num_blocks {
            println!("SKIPPED: {}, because its KV cache does not fit", case.name);
            continue;
        }
        let timing = time(&mut decoder, config, case, tables).with_context(|| format!("cannot time {}", case.name))?;
        report.steps(&case.name, &timing)?;
    }
    Ok(())
}

fn time(
    decoder: &mut Decoder<Cuda>,
    config: &ModelConfig,
    case: &StepCase,
    tables: &BlockTables,
) -> Result<StepTiming> {
    let preparation = batches(decoder, &case.preparation, tables, config.vocab_size);
    run(decoder, &preparation, case.sampling)?;
    let batches = batches(decoder, &case.timed, tables, config.vocab_size);
    let start = Instant::now();
    run(decoder, &batches, case.sampling)?;
    let seconds = start.elapsed().as_secs_f64();

    let mut work = Work::default();
    for step in &case.timed {
        work += step_work(config, step);
    }
    let tokens = case.timed.iter().flatten().map(|chunk| chunk.positions.len()).sum();
    Ok(StepTiming { seconds, work, steps: case.timed.len(), tokens })
}

/// Each forward pass is launched before the last step's pick is waited for.
fn run(decoder: &mut Decoder<Cuda>, batches: &[Batch], sampling: Option<Sampling>) -> Result<()> {
    for (index, batch) in batches.iter().enumerate() {
        decoder.start_forward(batch)?;
        if index > 0 {
            decoder.finish_pick()?;
        }
        decoder.start_pick(&choices(batch.scored_rows.len(), sampling))?;
    }
    decoder.finish_pick()?;
    Ok(())
}

fn batches(decoder: &Decoder<Cuda>, steps: &[Step], tables: &BlockTables, vocab_size: usize) -> Vec<Batch> {
    let mut batches = Vec::new();
    // The sequence and position of each token that the last step picks.
    let mut picked: Vec<(usize, usize)> = Vec::new();
    for step in steps {
        let mut batch = Batch::default();
        let last_picked = std::mem::take(&mut picked);
        for chunk in step {
            let (sequence, positions) = (chunk.sequence, chunk.positions.clone());
            let cache = decoder.cache_slots(tables.of(sequence, positions.end), sequence as u32, positions.start);
            if let Some(pick_index) = last_picked.iter().position(|&token| token == (sequence, positions.start)) {
                batch.push_picked(pick_index, positions.start, cache);
            } else {
                let token = |position: usize| ((sequence * 7919 + position * 31) % vocab_size) as u32;
                batch.push(&positions.clone().map(token).collect::<Vec<_>>(), positions.start, cache);
            }
            if chunk.is_scored {
                batch.scored_rows.push(batch.tokens.len() - 1);
                picked.push((sequence, positions.end));
            }
        }
        batches.push(batch);
    }
    batches
}

/// The linear layers, attention and the recurrent states. The other activations are left out, since they can stay in the L2 cache.
fn step_work(config: &ModelConfig, step: &Step) -> Work {
    let rows: usize = step.iter().map(|chunk| chunk.positions.len()).sum();
    let scored_rows = step.iter().filter(|chunk| chunk.is_scored).count();
    let output_weights = if scored_rows > 0 { config.vocab_size * config.hidden_size } else { 0 };
    let weights_for_each_row = config.layer_weights(|experts| experts.top_k);
    // As many experts as random routes would reach.
    let weights_read = config.layer_weights(|experts| {
        let num_experts = experts.matrices.num_experts as f64;
        (num_experts * (1.0 - (1.0 - experts.top_k as f64 / num_experts).powi(rows as i32))).round() as usize
    });
    let mut work = Work {
        flops: 2 * (rows * weights_for_each_row + scored_rows * output_weights),
        bytes: (weights_read + output_weights) * BF16_BYTES + step.len() * 2 * config.state_bytes(),
    };
    for chunk in step {
        let group = Group { sequences: 1, rows: chunk.positions.len(), context: chunk.positions.end };
        for layer in config.attention_layers() {
            work += group.attention_work(layer.shape.heads, layer.shape.window);
        }
    }
    work
}
