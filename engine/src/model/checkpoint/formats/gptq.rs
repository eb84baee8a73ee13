//! `gptq`: integers with a zero for each group. `qweight` packs inputs and has a column for each output.

use anyhow::{Result, ensure};
use inflight_kernels::{Encoding, QuantizedFormat, QuantizedMatrix};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::packing::{WORD_BITS, by_output, code_at, sort_by_group};
use super::scales::GroupSize;
use super::{Format, Module, integer_encoding, refuse_other_words, word};
use crate::model::checkpoint::transpose::transpose;
use crate::model::config_json::read_keys;
use crate::model::unsupported::{refuse_unless, unsupported};

const FORMAT_KEYS: [&str; 2] = ["checkpoint_format", "format"];

#[derive(Deserialize)]
struct Keys {
    bits: usize,
    group_size: Option<i64>,
    desc_act: Option<bool>,
    /// Settings for the modules that each key matches. One that starts with `-:` leaves them unquantized.
    dynamic: Option<Map<String, Value>>,
}

struct Gptq {
    encoding: Encoding,
    group_size: GroupSize,
    needs_group_index: bool,
    /// The first version stores each zero less 1.
    is_first_version: bool,
}

pub fn read_config(json: &Value) -> Result<Box<dyn Format>> {
    for key in FORMAT_KEYS {
        refuse_other_words(json, key, &["gptq", "gptq_v2"])?;
    }
    refuse_other_words(json, "pack_dtype", &["int32"])?;
    refuse_unless(json, "is_marlin_format", &[json!(false)])?;
    for key in ["adapter", "rotation"] {
        refuse_unless(json, key, &[])?;
    }
    let keys: Keys = read_keys(json)?;
    let has_settings = |(pattern, settings): &(&String, &Value)| !pattern.starts_with("-:") && **settings != json!({});
    if let Some((pattern, _)) = keys.dynamic.iter().flatten().find(has_settings) {
        return Err(unsupported(format!("dynamic has settings for {pattern:.80}; it may only leave modules out")));
    }
    Ok(Box::new(Gptq {
        encoding: integer_encoding("bits", keys.bits)?,
        group_size: GroupSize::new(keys.group_size)?,
        needs_group_index: keys.desc_act == Some(true),
        is_first_version: !FORMAT_KEYS.iter().any(|key| word(json, key) == "gptq_v2"),
    }))
}

impl Format for Gptq {
    fn encodings(&self) -> Vec<Encoding> {
        vec![self.encoding]
    }

    fn decode<'a>(&self, module: &Module<'a>) -> Result<Option<QuantizedMatrix<'a>>> {
        if !module.has("qweight") {
            return Ok(None);
        }
        module.ensure_can_be_packed()?;
        let &Module { outputs, inputs, .. } = module;
        let (bits, per_word) = (self.encoding.bits(), WORD_BITS / self.encoding.bits());
        ensure!(outputs.is_multiple_of(per_word), "{} has {outputs} outputs, which GPTQ cannot pack", module.name);
        let format =
            QuantizedFormat { encoding: self.encoding, group_size: Some(self.group_size.of(inputs)), has_zeros: true };
        let num_groups = format.num_groups(inputs);

        let codes = transpose(module.words("qweight", &[inputs / per_word, outputs])?, outputs);
        let mut matrix = module.matrix(format, codes.into_flattened());
        let scales = module.scales("scales", &[num_groups, outputs])?;
        matrix.group_scales = by_output(outputs, num_groups, |output, group| scales[group * outputs + output]);
        let mut zeros = module.words("qzeros", &[num_groups, outputs / per_word])?.to_vec();
        if self.is_first_version {
            add_one_to_each(&mut zeros, bits);
        }
        let zero = |output, group| code_at(zeros.as_flattened(), group * outputs + output, bits);
        matrix.zeros = by_output(outputs, num_groups, zero);
        if self.needs_group_index || module.has("g_idx") {
            sort_by_group(&mut matrix, module, "g_idx")?;
        }
        Ok(Some(matrix))
    }
}

/// A word at a time, as GPTQModel subtracts: a zero of 0 has borrowed from its neighbour.
fn add_one_to_each(words: &mut [[u8; 4]], bits: usize) {
    let ones = if bits == 4 { 0x1111_1111 } else { 0x0101_0101 };
    for word in words {
        *word = u32::from_le_bytes(*word).wrapping_add(ones).to_le_bytes();
    }
}
