//! `awq`: 4-bit integers with a zero for each group. Its tensors have a row for each input or group, and pack outputs.

use anyhow::{Result, ensure};
use inflight_kernels::{Encoding, QuantizedFormat, QuantizedMatrix};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::packing::{by_output, code_at};
use super::scales::GroupSize;
use super::{Format, Module, refuse_other_words};
use crate::model::config_json::read_keys;
use crate::model::unsupported::refuse_unless;

/// Where in a word each of its eight outputs lies.
const PLACES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];
/// A task takes a cache line of words from each input's row.
const WORDS_PER_TASK: usize = 16;

#[derive(Deserialize)]
struct Keys {
    #[serde(alias = "q_group_size")]
    group_size: Option<i64>,
}

struct Awq(GroupSize);

pub fn read_config(json: &Value) -> Result<Box<dyn Format>> {
    for key in ["version", "format"] {
        refuse_other_words(json, key, &["gemm"])?;
    }
    for key in ["bits", "w_bit"] {
        refuse_unless(json, key, &[json!(4)])?;
    }
    refuse_unless(json, "zero_point", &[json!(true)])?;
    let keys: Keys = read_keys(json)?;
    Ok(Box::new(Awq(GroupSize::new(keys.group_size)?)))
}

impl Format for Awq {
    fn encodings(&self) -> Vec<Encoding> {
        vec![Encoding::Int4]
    }

    fn decode<'a>(&self, module: &Module<'a>) -> Result<Option<QuantizedMatrix<'a>>> {
        if !module.has("qweight") {
            return Ok(None);
        }
        module.ensure_can_be_packed()?;
        let &Module { outputs, inputs, .. } = module;
        ensure!(outputs.is_multiple_of(8), "{} has {outputs} outputs, which AWQ cannot pack", module.name);
        let format = QuantizedFormat { encoding: Encoding::Int4, group_size: Some(self.0.of(inputs)), has_zeros: true };
        let (num_groups, row_words) = (format.num_groups(inputs), outputs / 8);

        let mut matrix = module.matrix(format, transpose(module.words("qweight", &[inputs, row_words])?, inputs));
        let scales = module.scales("scales", &[num_groups, outputs])?;
        matrix.group_scales = by_output(outputs, num_groups, |output, group| scales[group * outputs + output]);
        let zeros = module.words("qzeros", &[num_groups, row_words])?;
        let zero = |output: usize, group: usize| code_at(&zeros[group * row_words + output / 8], PLACES[output % 8], 4);
        matrix.zeros = by_output(outputs, num_groups, zero);
        Ok(Some(matrix))
    }
}

/// Gives a row for each output.
fn transpose(words: &[[u8; 4]], inputs: usize) -> Vec<u8> {
    let (row_words, row_bytes) = (words.len() / inputs, inputs / 2);
    let mut codes = vec![0; words.len() * 4];
    codes.par_chunks_mut(WORDS_PER_TASK * 8 * row_bytes).enumerate().for_each(|(task, rows)| {
        // Eight inputs at a time make one word of each output.
        for (step, of_inputs) in words.chunks(8 * row_words).enumerate() {
            for (word, eight_rows) in (task * WORDS_PER_TASK..).zip(rows.chunks_mut(8 * row_bytes)) {
                let square: [u32; 8] =
                    std::array::from_fn(|input| u32::from_le_bytes(of_inputs[input * row_words + word]));
                for (row, place) in eight_rows.chunks_mut(row_bytes).zip(PLACES) {
                    let packed: u32 = (0..8).map(|input| (square[input] >> (4 * place) & 0xf) << (4 * input)).sum();
                    row[4 * step..][..4].copy_from_slice(&packed.to_le_bytes());
                }
            }
        }
    });
    codes
}
