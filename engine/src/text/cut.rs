//! Shortens a text or its tokens from either end.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TruncationSide {
    /// The start is dropped.
    Left,
    Right,
}

#[derive(Clone, Copy)]
pub struct Cut {
    pub max_tokens: usize,
    pub side: TruncationSide,
}

impl Cut {
    pub fn apply(self, tokens: &mut Vec<u32>) {
        match self.side {
            TruncationSide::Left => _ = tokens.drain(..tokens.len().saturating_sub(self.max_tokens)),
            TruncationSide::Right => tokens.truncate(self.max_tokens),
        }
    }

    /// Up to `max_bytes` from the end that is kept. It saves tokenizing what would be dropped anyway.
    pub fn kept_end(self, text: &str, max_bytes: usize) -> &str {
        match self.side {
            TruncationSide::Left => &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..],
            TruncationSide::Right => &text[..text.floor_char_boundary(max_bytes)],
        }
    }
}
