//! The encoders: BERT, and RoBERTa and XLM-RoBERTa, which count positions differently and have another classifier.

use anyhow::{Result, ensure};
use inflight_kernels::Heads;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::config_json::{MAX_LAYERS, Positive, Size, read_keys};
use crate::model::encoder::{EncoderConfig, EncoderHead, EncoderLayerSpec, LayerNormSpec};
use crate::model::tensor_spec::LinearSpec;
use crate::model::unsupported::{refuse_unless, unsupported};

pub const ARCHITECTURES: [&str; 3] = ["BertModel", "RobertaModel", "XLMRobertaModel"];

/// A checkpoint with a head has a prefix, and the oldest have TensorFlow's names for a norm's tensors.
const RENAMES: &[(&str, &str)] =
    &[("roberta.", ""), ("bert.", ""), ("LayerNorm.gamma", "LayerNorm.weight"), ("LayerNorm.beta", "LayerNorm.bias")];

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Bert,
    Roberta,
}

#[derive(Deserialize)]
struct BertKeys {
    vocab_size: Size,
    hidden_size: Size,
    intermediate_size: Size,
    num_hidden_layers: Size,
    num_attention_heads: Size,
    max_position_embeddings: Option<Size>,
    type_vocab_size: Option<Size>,
    layer_norm_eps: Option<Positive>,
    pad_token_id: Option<u32>,
    num_labels: Option<usize>,
    id2label: Option<Map<String, Value>>,
}

fn variant(json: &Value) -> Option<Variant> {
    let name = json["architectures"][0].as_str().or(json["model_type"].as_str())?.to_lowercase();
    let heads = ["model", "formaskedlm", "forpretraining", "forsequenceclassification"];
    match heads.iter().find_map(|head| name.strip_suffix(head)).unwrap_or(&name) {
        "bert" => Some(Variant::Bert),
        "roberta" | "xlmroberta" | "xlm-roberta" => Some(Variant::Roberta),
        _ => None,
    }
}

pub fn has_architecture_of(json: &Value) -> bool {
    variant(json).is_some()
}

/// Without a `head` it has the checkpoint's own classifier.
pub fn describe(json: &Value, head: Option<EncoderHead>) -> Result<EncoderConfig> {
    refuse_unless(json, "hidden_act", &["gelu".into()])?;
    refuse_unless(json, "position_embedding_type", &["absolute".into()])?;
    refuse_unless(json, "is_decoder", &[false.into()])?;
    refuse_unless(json, "quantization_config", &[])?;
    let keys: BertKeys = read_keys(json)?;
    let (hidden_size, num_heads) = (keys.hidden_size.0, keys.num_attention_heads.0);
    ensure!(hidden_size.is_multiple_of(num_heads), "{num_heads} attention heads cannot share {hidden_size} dimensions");
    ensure!(keys.num_hidden_layers.0 <= MAX_LAYERS, "num_hidden_layers is larger than any model's");

    let is_roberta = variant(json) == Some(Variant::Roberta);
    let config = EncoderConfig {
        vocab_size: keys.vocab_size.0,
        hidden_size,
        intermediate_size: keys.intermediate_size.0,
        heads: Heads { query: num_heads, kv: num_heads, dim: hidden_size / num_heads },
        words: LinearSpec::new("embeddings.word_embeddings".into(), hidden_size, keys.vocab_size.0),
        positions: "embeddings.position_embeddings.weight",
        num_positions: keys.max_position_embeddings.map_or(512, |size| size.0),
        padding_token: is_roberta.then_some(keys.pad_token_id.unwrap_or(1)),
        token_types: "embeddings.token_type_embeddings.weight",
        num_token_types: keys.type_vocab_size.map_or(2, |size| size.0),
        embedding_norm: keys.norm("embeddings.LayerNorm".into()),
        layers: (0..keys.num_hidden_layers.0).map(|index| keys.layer(index)).collect(),
        head: head.map_or_else(|| keys.classifier(is_roberta), Ok)?,
        renames: RENAMES,
    };
    ensure!(config.max_tokens() > 0, "max_position_embeddings leaves no position after pad_token_id");
    Ok(config)
}

fn with_bias(inputs: usize, modules: impl IntoIterator<Item = (String, usize)>) -> LinearSpec {
    LinearSpec { has_bias: true, ..LinearSpec::stacked(inputs, modules) }
}

impl BertKeys {
    fn norm(&self, module: String) -> LayerNormSpec {
        LayerNormSpec { module, epsilon: self.layer_norm_eps.map_or(1e-12, |epsilon| epsilon.0) }
    }

    fn layer(&self, index: usize) -> EncoderLayerSpec {
        let name = |module: &str| format!("encoder.layer.{index}.{module}");
        let (hidden, intermediate) = (self.hidden_size.0, self.intermediate_size.0);
        let projections = ["query", "key", "value"].map(|part| (name(&format!("attention.self.{part}")), hidden));
        EncoderLayerSpec {
            qkv: with_bias(hidden, projections),
            attention_output: with_bias(hidden, [(name("attention.output.dense"), hidden)]),
            attention_norm: self.norm(name("attention.output.LayerNorm")),
            up: with_bias(hidden, [(name("intermediate.dense"), intermediate)]),
            down: with_bias(intermediate, [(name("output.dense"), hidden)]),
            output_norm: self.norm(name("output.LayerNorm")),
        }
    }

    fn classifier(&self, is_roberta: bool) -> Result<EncoderHead> {
        let num_labels = self.id2label.as_ref().map(Map::len).or(self.num_labels).unwrap_or(2);
        if num_labels != 1 {
            return Err(unsupported(format!(
                "its classifier has {num_labels} labels, and only one score is supported"
            )));
        }
        let [dense, output] =
            if is_roberta { ["classifier.dense", "classifier.out_proj"] } else { ["pooler.dense", "classifier"] };
        let hidden = self.hidden_size.0;
        Ok(EncoderHead::Classifier {
            dense: with_bias(hidden, [(dense.to_owned(), hidden)]),
            output: with_bias(hidden, [(output.to_owned(), 1)]),
        })
    }
}
