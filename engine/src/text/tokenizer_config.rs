//! What the files beside `tokenizer.json` say of a tokenizer, merged as transformers 5 merges them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::AddedToken;

use super::TruncationSide;

/// In the order in which transformers gives new ids to those that the vocabulary lacks.
const STANDARD_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// Each is empty if its file is missing, or not needed.
#[derive(Default)]
pub struct TokenizerFiles {
    pub tokenizer_config: Map<String, Value>,
    pub special_tokens_map: Map<String, Value>,
    pub added_tokens: BTreeMap<String, u32>,
    pub model_config: Map<String, Value>,
}

impl TokenizerFiles {
    /// `added_tokens_decoder` has replaced `special_tokens_map.json` and `added_tokens.json`, which count only without it.
    pub fn needs_older_files(&self) -> bool {
        self.tokenizer_config.get("added_tokens_decoder").is_none_or(Value::is_null)
    }
}

/// The classes of transformers that do more than run `tokenizer.json`, among those of the families that are served.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TokenizerClass {
    Bert,
    Llama,
    Qwen2,
    XlmRoberta,
    Generic,
}

pub struct TokenizerConfig {
    fields: Map<String, Value>,
    pub(super) class: TokenizerClass,
    /// In the order of their ids.
    pub(super) added_tokens: Vec<AddedToken>,
    /// Whether their flags were saved, and so replace those in `tokenizer.json`.
    pub(super) has_token_flags: bool,
}

#[derive(Deserialize)]
struct SavedTokens {
    added_tokens_decoder: Option<BTreeMap<u32, SavedToken>>,
}

#[derive(Deserialize)]
struct SavedToken {
    content: String,
    special: Option<bool>,
    normalized: Option<bool>,
    single_word: Option<bool>,
    lstrip: Option<bool>,
    rstrip: Option<bool>,
}

impl TokenizerConfig {
    pub fn new(files: TokenizerFiles) -> Result<Self> {
        let TokenizerFiles { tokenizer_config: mut fields, special_tokens_map, added_tokens, model_config } = files;
        let saved: SavedTokens = serde_path_to_error::deserialize(&fields)?;
        let has_token_flags = saved.added_tokens_decoder.is_some();
        fields.extend(special_tokens_map);
        let class = TokenizerClass::of(&fields, &model_config);
        for (name, token) in class.default_tokens() {
            fields.entry(*name).or_insert((*token).into());
        }
        let mut config = Self { fields, class, added_tokens: Vec::new(), has_token_flags };
        config.added_tokens = match saved.added_tokens_decoder {
            Some(tokens) => tokens.into_values().map(Into::into).collect(),
            None => config.older_added_tokens(added_tokens),
        };
        Ok(config)
    }

    /// `added_tokens.json` has no flags.
    fn older_added_tokens(&self, ids: BTreeMap<String, u32>) -> Vec<AddedToken> {
        let special = self.all_special_tokens();
        let by_id: BTreeMap<_, _> = ids.into_iter().map(|(content, id)| (id, content)).collect();
        let is_special = |content: &str| special.iter().any(|token| token.content == content);
        by_id.values().map(|content| AddedToken::from(content, is_special(content))).collect()
    }

    /// `bos_token`, `eos_token` and their kin, which a chat template may read.
    pub fn special_tokens(&self) -> BTreeMap<String, String> {
        self.named_tokens().into_iter().map(|(name, token)| (name.to_owned(), token.content)).collect()
    }

    /// Those that have a name, and then the rest.
    pub(super) fn all_special_tokens(&self) -> Vec<AddedToken> {
        let named = self.named_tokens().into_iter().map(|(_, token)| token);
        let lists = ["extra_special_tokens", "additional_special_tokens"].map(|name| self.fields.get(name)?.as_array());
        let unnamed = lists.into_iter().flatten().find(|list| !list.is_empty());
        named.chain(unnamed.into_iter().flatten().filter_map(special_token)).collect()
    }

    fn named_tokens(&self) -> Vec<(&str, AddedToken)> {
        let mut saved: Vec<_> =
            STANDARD_TOKENS.into_iter().filter_map(|name| self.fields.get_key_value(name)).collect();
        let is_the_models_own = |name: &str| name.ends_with("_token") && !STANDARD_TOKENS.contains(&name);
        saved.extend(self.fields.iter().filter(|(name, _)| is_the_models_own(name)));
        if let Some(Value::Object(extra)) = self.fields.get("extra_special_tokens") {
            saved.extend(extra);
        }
        saved.into_iter().filter_map(|(name, token)| Some((name.as_str(), special_token(token)?))).collect()
    }

    /// Saved as a string, which is the `default`, or as a list or a map of named templates.
    pub fn chat_template(&self, name: &str) -> Option<&str> {
        match self.fields.get("chat_template")? {
            Value::Array(named) => named.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
            Value::Object(named) => named.get(name)?.as_str(),
            single => single.as_str().filter(|_| name == "default"),
        }
    }

    /// The length that it cuts to when it is asked to cut. Most files have a huge float for none.
    pub fn model_max_length(&self) -> Option<usize> {
        self.fields.get("model_max_length")?.as_u64()?.try_into().ok()
    }

    pub fn truncation_side(&self) -> TruncationSide {
        let is_left = self.fields.get("truncation_side").is_some_and(|side| side == "left");
        if is_left { TruncationSide::Left } else { TruncationSide::Right }
    }

    /// Whether transformers passes the tokens' types on to the model.
    pub fn gives_token_types(&self) -> bool {
        match self.fields.get("model_input_names").and_then(Value::as_array) {
            Some(names) => names.contains(&"token_type_ids".into()),
            None => self.class == TokenizerClass::Bert,
        }
    }

    /// Its fields as they were saved, but for the paths of files.
    pub fn public_fields(&self) -> Map<String, Value> {
        let mut fields = self.fields.clone();
        fields.retain(|name, _| !name.ends_with("_file") && !name.ends_with("_path"));
        fields.entry("tokenizer_class").or_insert("PreTrainedTokenizerFast".into());
        fields
    }

    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.fields.get(name)?.as_bool()
    }
}

impl TokenizerClass {
    /// For two types of model, transformers passes over the class that the files name.
    fn of(tokenizer_config: &Map<String, Value>, model_config: &Map<String, Value>) -> Self {
        let named = [tokenizer_config, model_config].into_iter().find_map(|file| file.get("tokenizer_class")?.as_str());
        let model_type = model_config.get("model_type").and_then(Value::as_str);
        match (model_type, named.map(|class| class.trim_end_matches("Fast"))) {
            (Some("mistral"), _) => Self::Generic,
            (Some("qwen2"), _) | (Some("qwen3"), None) | (_, Some("Qwen2Tokenizer")) => Self::Qwen2,
            (_, Some("LlamaTokenizer")) => Self::Llama,
            (Some("bert"), None) | (_, Some("BertTokenizer")) => Self::Bert,
            (Some("xlm-roberta"), None) | (_, Some("XLMRobertaTokenizer")) => Self::XlmRoberta,
            _ => Self::Generic,
        }
    }

    fn default_tokens(self) -> &'static [(&'static str, &'static str)] {
        const END_OF_TEXT: &str = "<|endoftext|>";
        match self {
            Self::Llama => &[("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")],
            Self::Qwen2 => &[("eos_token", END_OF_TEXT), ("unk_token", END_OF_TEXT), ("pad_token", END_OF_TEXT)],
            Self::Bert | Self::XlmRoberta | Self::Generic => &[],
        }
    }
}

/// Saved as a string, or as an object with its flags.
fn special_token(saved: &Value) -> Option<AddedToken> {
    let token = match saved.as_str() {
        Some(content) => AddedToken::from(content, true),
        None => SavedToken { special: Some(true), ..SavedToken::deserialize(saved).ok()? }.into(),
    };
    Some(token)
}

impl From<SavedToken> for AddedToken {
    fn from(saved: SavedToken) -> Self {
        let special = saved.special.unwrap_or(false);
        AddedToken::from(saved.content, special)
            .normalized(saved.normalized.unwrap_or(!special))
            .single_word(saved.single_word.unwrap_or(false))
            .lstrip(saved.lstrip.unwrap_or(false))
            .rstrip(saved.rstrip.unwrap_or(false))
    }
}
