/// Follows the strings and the nesting of JSON, and judges nothing else.
#[derive(Clone, Copy, Default)]
pub struct Scanner {
    pub depth: usize,
    pub is_in_string: bool,
    is_escaped: bool,
    /// Those that have ended.
    pub num_strings: usize,
}

impl Scanner {
    pub fn push(&mut self, letter: char) {
        match (self.is_in_string, letter) {
            _ if std::mem::take(&mut self.is_escaped) => {}
            (true, '\\') => self.is_escaped = true,
            (true, '"') => (self.is_in_string, self.num_strings) = (false, self.num_strings + 1),
            (false, '"') => self.is_in_string = true,
            (false, '{' | '[') => self.depth += 1,
            (false, '}' | ']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}
