//! Drafts one sequence's next tokens from what followed its latest ones before, in the prompt or in the reply.
//!
//! It scores its prediction at every token, whether or not that went into a draft. So it learns at no cost when the
//! sequence begins or ceases to copy.

use super::Speculation;

/// A hit rate follows about the last ten predictions.
const HIT_RATE_WEIGHT: f32 = 0.1;

pub struct PromptLookup {
    min_match: usize,
    max_match: usize,
    found: Option<Match>,
    /// By the length of the match.
    hit_rates: Vec<f32>,
}

/// An earlier place with the sequence's last tokens.
#[derive(Clone, Copy)]
struct Match {
    len: usize,
    /// The index of the token that followed there.
    next: usize,
}

impl PromptLookup {
    pub fn new(&Speculation { min_match, max_match, .. }: &Speculation) -> Self {
        // Until the sequence shows otherwise, a longer match is likelier to go on.
        let hit_rates = (0..=max_match).map(|len| len as f32 / (len + 4) as f32).collect();
        Self { min_match, max_match, found: None, hit_rates }
    }

    /// Must be called for each new token. `tokens` are the whole sequence, and end with that one.
    pub fn record(&mut self, tokens: &[u32]) {
        if let Some(Match { len, next }) = self.found {
            let is_hit = tokens.last() == Some(&tokens[next]);
            self.hit_rates[len] += HIT_RATE_WEIGHT * (f32::from(is_hit) - self.hit_rates[len]);
            // A copy stays with its source, though a later place may match as well.
            if is_hit && len == self.max_match {
                self.found = Some(Match { len, next: next + 1 });
                return;
            }
        }
        self.found = self.longest_match(tokens);
    }

    /// The latest, among equals.
    fn longest_match(&self, tokens: &[u32]) -> Option<Match> {
        let last = tokens.last()?;
        let mut best = Match { len: 0, next: 0 };
        for next in (1..tokens.len()).rev().filter(|&next| tokens[next - 1] == *last) {
            let pairs = tokens[..next].iter().rev().zip(tokens.iter().rev());
            let len = pairs.take(self.max_match).take_while(|(earlier, latest)| earlier == latest).count();
            if len > best.len {
                best = Match { len, next };
            }
            if len == self.max_match {
                break;
            }
        }
        (best.len >= self.min_match).then_some(best)
    }

    /// Up to `max_tokens`, for as long as all of them together are likely enough.
    pub fn draft(&self, tokens: &[u32], max_tokens: usize, min_chance: f32) -> Vec<u32> {
        let Some(Match { len, next }) = self.found else { return Vec::new() };
        let mut draft = Vec::new();
        let mut chance = 1.0;
        // A source that reaches the end of the sequence is a pattern that repeats.
        for &token in tokens[next..].iter().cycle().take(max_tokens) {
            chance *= self.hit_rates[(len + draft.len()).min(self.max_match)];
            if chance < min_chance {
                break;
            }
            draft.push(token);
        }
        draft
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a token for each byte.
    fn draft_after(prompt: &str, reply: &str, min_chance: f32) -> String {
        let settings = Speculation { max_draft_tokens: 4, min_match: 2, max_match: 4, fixed_cost_in_rows: 4 };
        let mut lookup = PromptLookup::new(&settings);
        let mut tokens = Vec::from_iter(prompt.bytes().map(u32::from));
        for byte in reply.bytes() {
            tokens.push(byte.into());
            lookup.record(&tokens);
        }
        lookup.draft(&tokens, 4, min_chance).into_iter().filter_map(char::from_u32).collect()
    }

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        assert_eq!(draft_after("xab1234 ab5678 ", "xab", 0.0), "1234");
        assert_eq!(draft_after("xab1234 ab5678 ", "yab", 0.0), "5678");
        assert_eq!(draft_after("xab1234 ab5678 ", "yb", 0.0), "");
    }

    #[test]
    fn a_copy_stays_with_its_source_and_a_pattern_repeats() {
        assert_eq!(draft_after("12345abcdef abcdXYZ ", "12345abcd", 0.0), "ef a");
        assert_eq!(draft_after("", "abab", 0.0), "abab");
    }

    #[test]
    fn drafts_grow_while_predictions_hold_and_cease_where_they_fail() {
        let text = "the quick brown fox jumps over a lazy dog and runs far away";
        assert_eq!(draft_after(text, &text[..5], 0.5), "u");
        assert_eq!(draft_after(text, &text[..44], 0.5), "d ru");
        assert_eq!(draft_after("", "ab1ab2ab", 0.2), "2");
        assert_eq!(draft_after("", "ab1ab2ab3ab4ab5ab6ab7ab8ab", 0.2), "");
    }
}
