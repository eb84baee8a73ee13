//! Follows one sequence through its grammar. While the model thinks, the grammar waits.

use std::sync::Arc;

use anyhow::Result;
use inflight_kernels::TokenMask;
use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokEnv};

use super::Next;
use crate::parsers::{THINK, THINK_END, Thinking};

pub struct Vocabulary {
    tokens: TokEnv,
    /// Any token but those that would end the reply before its answer.
    in_thought: SimpleVob,
    /// Those with text after a `>`, which could carry a tag's end and the start of what follows.
    straddling: Vec<u32>,
}

impl Vocabulary {
    pub fn new(tokens: TokEnv) -> Self {
        let trie = tokens.tok_trie();
        let mut in_thought = SimpleVob::alloc_ones(trie.vocab_size());
        trie.eos_tokens().iter().for_each(|&token| in_thought.disallow_token(token));
        let straddles = |token: &u32| trie.token(*token).split_last().is_some_and(|(_, rest)| rest.contains(&b'>'));
        Self { straddling: (0..trie.vocab_size() as u32).filter(straddles).collect(), in_thought, tokens }
    }

    /// As the reply shows it.
    fn text(&self, token: u32) -> &[u8] {
        let trie = self.tokens.tok_trie();
        if trie.is_special_token(token) { &[] } else { trie.token(token) }
    }
}

/// Clones share what the lexer has learned.
#[derive(Clone)]
pub struct Guide {
    matcher: Matcher,
    vocabulary: Arc<Vocabulary>,
    thinking: Thinking,
    /// The end of the text, where it could be the start of the tag that comes next.
    tail: Vec<u8>,
}

impl Guide {
    pub fn new(matcher: Matcher, vocabulary: Arc<Vocabulary>, thinking: Thinking) -> Self {
        Self { matcher, vocabulary, thinking, tail: Vec::new() }
    }

    /// At least one token is allowed.
    pub(super) fn next(&mut self) -> Result<Next> {
        let (mut mask, tag) = match self.thinking {
            Thinking::Begun => (self.vocabulary.in_thought.clone(), THINK_END),
            _ => (self.matcher.compute_mask_or_eos()?, THINK),
        };
        if !self.tail.is_empty() {
            let rest = &tag.as_bytes()[self.tail.len()..];
            let overruns =
                |token: &&u32| self.vocabulary.text(**token).strip_prefix(rest).is_some_and(|it| !it.is_empty());
            self.vocabulary.straddling.iter().filter(overruns).for_each(|&token| mask.disallow_token(token));
        }
        let first = mask.first_bit_set().filter(|&token| token < self.vocabulary.in_thought.len());
        anyhow::ensure!(first.is_some(), "no token can follow");
        Ok(Next { allowed: TokenMask(mask.as_slice().to_vec()), is_end: self.matcher.is_stopped() })
    }

    pub(super) fn advance(&mut self, token: u32) -> Result<()> {
        let was_thinking = self.thinking == Thinking::Begun;
        if self.thinking != Thinking::Off {
            self.tail.extend(self.vocabulary.text(token));
            self.follow_tags();
        }
        if was_thinking { Ok(()) } else { self.matcher.consume_token(token) }
    }

    fn follow_tags(&mut self) {
        let (tag, next) = match self.thinking {
            Thinking::Possible => (THINK.as_bytes(), Thinking::Begun),
            _ => (THINK_END.as_bytes(), Thinking::Off),
        };
        if self.thinking == Thinking::Begun {
            let start = self.tail.iter().rposition(|&byte| byte == tag[0]).unwrap_or(self.tail.len());
            self.tail.drain(..start);
        }
        if self.tail.starts_with(tag) {
            self.thinking = next;
        } else if tag.starts_with(&self.tail) {
            return;
        } else if self.thinking == Thinking::Possible {
            self.thinking = Thinking::Off;
        }
        self.tail.clear();
    }
}
