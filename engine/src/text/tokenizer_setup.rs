//! What transformers changes in the tokenizer of `tokenizer.json`, because of the files beside it.

use std::collections::{BTreeMap, HashSet};

use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::fuse::Fuse;
use tokenizers::decoders::sequence::Sequence;
use tokenizers::decoders::strip::Strip;
use tokenizers::normalizers::{BertNormalizer, Replace};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence as PreTokenizers;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{AddedToken, DecoderWrapper, Model, NormalizerWrapper, Result, Tokenizer};

use super::tokenizer_config::{TokenizerClass, TokenizerConfig};

/// How SentencePiece writes a space.
const METASPACE: &str = "▁";

pub fn apply(config: &TokenizerConfig, tokenizer: &mut Tokenizer) -> Result<()> {
    // Many tokenizers name a class by mistake, as byte-level ones do Llama's.
    let has_metaspace = tokenizer.get_model().token_to_id(METASPACE).is_some();
    match config.class {
        TokenizerClass::Llama if has_metaspace => set_llama_spaces(config, tokenizer)?,
        TokenizerClass::XlmRoberta if has_metaspace => set_xlm_roberta_spaces(config, tokenizer),
        TokenizerClass::Bert if !has_metaspace => set_bert_normalizer(config, tokenizer)?,
        _ => {}
    }
    add_tokens(config, tokenizer)?;
    tokenizer.set_encode_special_tokens(config.flag("split_special_tokens").unwrap_or(false));
    Ok(())
}

/// A text begins with a space, and with `legacy` so does what follows a special token. The file may say otherwise: it
/// was often written before the flags were set.
fn set_llama_spaces(config: &TokenizerConfig, tokenizer: &mut Tokenizer) -> Result<()> {
    let adds_space = config.flag("add_prefix_space").unwrap_or(true);
    let scheme = match (adds_space, config.flag("legacy").unwrap_or(false)) {
        (false, _) => PrependScheme::Never,
        (true, false) => PrependScheme::First,
        (true, true) => PrependScheme::Always,
    };
    let mut decoders: Vec<DecoderWrapper> =
        vec![Replace::new(METASPACE, " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
    if adds_space {
        decoders.push(Strip::new(' ', 1, 0).into());
    }
    tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
    tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
    tokenizer.with_decoder(Some(Sequence::new(decoders)));
    Ok(())
}

/// Runs of whitespace count as one space, and none is left at the end.
fn set_xlm_roberta_spaces(config: &TokenizerConfig, tokenizer: &mut Tokenizer) {
    let scheme =
        if config.flag("add_prefix_space").unwrap_or(true) { PrependScheme::Always } else { PrependScheme::Never };
    let steps = vec![WhitespaceSplit.into(), Metaspace::new('▁', scheme, true).into()];
    tokenizer.with_pre_tokenizer(Some(PreTokenizers::new(steps)));
}

fn set_bert_normalizer(config: &TokenizerConfig, tokenizer: &mut Tokenizer) -> Result<()> {
    let splits_chinese = config.flag("tokenize_chinese_chars").unwrap_or(true);
    let lowers_case = config.flag("do_lower_case").unwrap_or(true);
    tokenizer.with_normalizer(Some(BertNormalizer::new(
        true,
        splits_chinese,
        config.flag("strip_accents"),
        lowers_case,
    )))?;
    Ok(())
}

/// A token that is there already keeps its id and takes the config's flags. A new one takes the next id.
fn add_tokens(config: &TokenizerConfig, tokenizer: &mut Tokenizer) -> Result<()> {
    let own: BTreeMap<u32, AddedToken> = tokenizer.get_added_tokens_decoder().into_iter().collect();
    let mut tokens: Vec<AddedToken> = own.into_values().collect();
    let own_contents: HashSet<String> = tokens.iter().map(|token| token.content.clone()).collect();
    let is_new = |token: &&AddedToken| config.has_token_flags || !own_contents.contains(&token.content);
    tokens.extend(config.added_tokens.iter().filter(is_new).cloned());

    let named: HashSet<String> = config.special_tokens().into_values().collect();
    for token in &mut tokens {
        token.special |= named.contains(&token.content);
    }
    let added: HashSet<String> = tokens.iter().map(|token| token.content.clone()).collect();
    for token in config.all_special_tokens() {
        if config.class == TokenizerClass::Qwen2 {
            tokens.push(AddedToken::from(token.content, true));
        } else if !added.contains(&token.content) {
            tokens.push(token);
        }
    }
    tokenizer.add_tokens(tokens)?;
    Ok(())
}
