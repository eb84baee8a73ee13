//! Token choice on the device. One word a sequence comes back, unless log-probabilities are asked for.

use super::device::{Allocation, Device};
use super::launch::Argument::{Int, Pointer};
use super::launch::{Kernel, Module};
use super::tensors::Buffer;
use crate::{Choice, Error, Logprobs, Pick, Precision, Result};

const NONE: u32 = u32::MAX;
/// Enough that only penalties on very long sequences make a step allocate.
const INITIAL_BYTES: usize = 8 << 20;

pub struct Picker {
    kernel: Kernel,
    /// The choices, then their edits, then their masks.
    requests: Allocation,
    results: Allocation,
}

impl Picker {
    pub fn new(device: &Device) -> Result<Self> {
        let kernel = Module::load(device, include_str!("ptx/pick.ptx"))?.kernel("pick", 1024, 0)?;
        Ok(Self { kernel, requests: device.allocate(INITIAL_BYTES)?, results: device.allocate(INITIAL_BYTES)? })
    }

    pub fn pick(&mut self, device: &Device, logits: &mut Buffer, choices: &[Choice]) -> Result<Vec<Pick>> {
        let vocab = logits.width;
        let num_logprobs = |choice: &Choice| choice.num_logprobs.map(|count| count.min(vocab));
        let (mut words, mut edits, mut masks) = (Vec::new(), Vec::new(), Vec::new());
        for choice in choices {
            let tokens = choice.edits.iter().map(|edit| edit.token).chain(choice.forced);
            assert!(tokens.max().is_none_or(|token| (token as usize) < vocab));
            let count = |count: Option<usize>| count.map_or(NONE, |count| count.min(vocab) as u32);
            words.extend([choice.temperature, choice.top_p, choice.min_p, choice.random].map(f32::to_bits));
            words.extend([count(choice.top_k), count(choice.num_logprobs), choice.forced.unwrap_or(NONE)]);
            words.extend([edits.len() as u32, choice.edits.len() as u32]);
            words.push(choice.allowed.as_ref().map_or(NONE, |_| masks.len() as u32));
            choice.allowed.iter().for_each(|mask| masks.extend_from_slice(&mask.0[..vocab.div_ceil(32)]));
            edits.extend(
                choice.edits.iter().map(|edit| {
                    [edit.token, edit.bias.to_bits(), edit.repetition.to_bits(), edit.penalty.to_bits(), 0]
                }),
            );
        }
        let choices_bytes = size_of_val(&words[..]);
        words.extend(edits.as_flattened());
        let masks_at = size_of_val(&words[..]);
        words.extend(masks);
        let result_words = 1 + choices.iter().filter_map(num_logprobs).max().map_or(0, |count| 2 * (1 + count));

        if !choices.is_empty() {
            device.reserve(&mut self.requests, size_of_val(&words[..]))?;
            device.reserve(&mut self.results, choices.len() * result_words * size_of::<u32>())?;
            device.copy_in(&words, &mut self.requests, 0)?;
            let arguments = [
                Pointer(logits.holding(choices.len(), vocab, Precision::Single)),
                Int(vocab),
                Pointer(self.requests.address),
                Pointer(self.requests.address + choices_bytes as u64),
                Pointer(self.requests.address + masks_at as u64),
                Pointer(self.results.address),
                Int(result_words),
            ];
            self.kernel.launch([choices.len(), 1, 1], &arguments)?;
        }
        // A step that picks nothing waits too: the next one is then scheduled on what is true when it starts.
        let results: Vec<u32> = device.copy_out(&self.results, 0..choices.len() * result_words)?;
        let read = |(result, choice): (&[u32], &Choice)| {
            let scored = |index: usize| (result[1 + 2 * index], f32::from_bits(result[2 + 2 * index]));
            let logprobs = num_logprobs(choice).map(|count| Logprobs {
                rank: scored(0).0,
                picked: scored(0).1,
                top: (1..=count).map(scored).collect(),
            });
            if result[0] == NONE { Err(Error::NotFinite) } else { Ok(Pick { token: result[0], logprobs }) }
        };
        results.chunks_exact(result_words).zip(choices).map(read).collect()
    }
}
