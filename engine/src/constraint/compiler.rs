//! From a grammar to a guide, for one model's vocabulary.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use llguidance::api::{GrammarInit, GrammarWithLexer, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Logger, Matcher, ParserFactory, TokenParser};

use super::guide::Vocabulary;
use super::problem::for_users;
use super::{Grammar, Guide, Refusal, schema};
use crate::parsers::{MARKERS, Thinking};
use crate::text::Tokenizer;

/// llguidance recurses along a chain of references, and the largest grammar that is taken can be one long chain.
/// Only what is touched becomes resident.
const STACK_BYTES: usize = 512 << 20;
/// What llguidance may spend on building a user's regular expressions. At its default of a million, a run of optional
/// letters fits whose first step takes many minutes and gigabytes.
const FREE_FORM_FUEL: u64 = 30_000;
/// For finding the part at fault, once a grammar has failed.
const SEARCH_TIME: Duration = Duration::from_secs(1);

pub struct Compiler {
    factory: ParserFactory,
    vocabulary: Arc<Vocabulary>,
}

impl Compiler {
    pub fn new(tokenizer: &Tokenizer, vocab_size: usize, end_tokens: &Arc<[u32]>) -> Result<Self> {
        let mut words = llguidance::token_bytes_from_tokenizer_json(&tokenizer.description()?)?;
        words.resize(vocab_size, Vec::new());
        // A marker is written out even if it is a special token, so it is text to the grammar too.
        for (marker, token) in MARKERS.iter().filter_map(|marker| Some((marker, tokenizer.token_id(marker)?))) {
            words.get_mut(token as usize).into_iter().for_each(|word| *word = marker.as_bytes().to_vec());
        }
        for &token in end_tokens.iter() {
            if words[token as usize].first() != Some(&TokTrie::SPECIAL_TOKEN_MARKER) {
                words[token as usize].insert(0, TokTrie::SPECIAL_TOKEN_MARKER);
            }
        }
        let info = TokRxInfo::new(vocab_size as u32, *end_tokens.first().context("it has no end token")?);
        let trie = TokTrie::from(&info, &words).with_eos_tokens(end_tokens);
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&tokens)?;
        let limits = factory.limits_mut();
        // An optional property takes four items.
        (limits.verbose_errors, limits.max_items_in_row) = (false, 5 * schema::MAX_PROPERTIES);
        Ok(Self { factory, vocabulary: Arc::new(Vocabulary::new(tokens)) })
    }

    pub fn compile(&self, grammar: &Grammar, thinking: Thinking) -> Result<Guide, Refusal> {
        let compile = || match self.matcher(grammar, thinking) {
            Ok(matcher) => Ok(Guide::new(matcher, Arc::clone(&self.vocabulary), thinking)),
            Err(error) => Err(self.blame(grammar, &error)),
        };
        let outcome = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("grammar".into()).stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, compile).ok()?.join().ok()
        });
        outcome.unwrap_or_else(|| Err(refusal(&grammar.parts[0].0, "it could not be compiled")))
    }

    fn parser(&self, grammar: TopLevelGrammar, is_free_form: bool) -> Result<TokenParser> {
        let mut limits = self.factory.limits().clone();
        if is_free_form {
            (limits.initial_lexer_fuel, limits.precompute_large_lexemes) = (FREE_FORM_FUEL, false);
        }
        let (grammar, silent) = (GrammarInit::Serialized(grammar), Logger::new(0, 0));
        self.factory.create_parser_from_init_ext(grammar, silent, Default::default(), limits)
    }

    fn matcher(&self, grammar: &Grammar, thinking: Thinking) -> Result<Matcher> {
        let mut matcher = Matcher::new(Ok(self.parser(grammar.assemble(thinking), grammar.is_free_form)?));
        // What nothing can match shows only now.
        ensure!(!matcher.compute_mask_or_eos()?.is_zero(), "no text matches it");
        Ok(matcher)
    }

    /// llguidance says what is wrong and not where, so the parts are tried alone.
    fn blame(&self, grammar: &Grammar, error: &anyhow::Error) -> Refusal {
        let deadline = Instant::now() + SEARCH_TIME;
        let fault = |part: GrammarWithLexer| {
            (Instant::now() < deadline)
                .then(|| self.parser(TopLevelGrammar::from_grammar(part), grammar.is_free_form).err())?
        };
        let mut parts = grammar.parts.iter();
        let found = parts.find(|(_, part)| grammar.parts.len() > 1 && fault(part.clone()).is_some());
        let (param, part) = found.unwrap_or(&grammar.parts[0]);
        let problem = error.root_cause().to_string();
        let place = part.json_schema.clone().map(schema::parts_alone).into_iter().flatten().find(|(_, alone)| {
            let fault = fault(GrammarWithLexer::from_json_schema(alone.clone()));
            fault.is_some_and(|fault| problem.contains(&fault.root_cause().to_string()))
        });
        refusal(param, &place.map_or(problem.clone(), |(pointer, _)| format!("at {pointer}: {problem}")))
    }
}

fn refusal(param: &str, problem: &str) -> Refusal {
    Refusal { param: param.to_owned(), problem: for_users(problem) }
}
