use std::sync::Arc;

/// Finds stop strings in a text that arrives in pieces, and never lets part of one through.
pub struct StopScanner {
    stops: Arc<[String]>,
    include_stop: bool,
    /// The end of the text, where it could be the start of a stop string.
    held: String,
}

impl StopScanner {
    /// No stop string may be empty.
    pub fn new(stops: Arc<[String]>, include_stop: bool) -> Self {
        Self { stops, include_stop, held: String::new() }
    }

    /// The text that is safe to send, and the stop string if one ended it.
    pub fn push(&mut self, piece: &str) -> (String, Option<String>) {
        self.held.push_str(piece);
        // The first to be complete wins, so the outcome does not depend on where the pieces were cut.
        let found = self.stops.iter().filter_map(|stop| Some((self.held.find(stop)?, stop)));
        if let Some((start, stop)) = found.min_by_key(|&(start, stop)| (start + stop.len(), start)) {
            self.held.truncate(if self.include_stop { start + stop.len() } else { start });
            return (std::mem::take(&mut self.held), Some(stop.clone()));
        }
        let could_stop = |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let safe = self.held.char_indices().map(|(start, _)| start).find(could_stop).unwrap_or(self.held.len());
        (self.held.drain(..safe).collect(), None)
    }

    pub fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(stops: &[&str], pieces: &[&str]) -> (String, Option<String>) {
        let mut scanner = StopScanner::new(stops.iter().map(|&stop| stop.to_owned()).collect(), false);
        let mut sent = String::new();
        for piece in pieces {
            let (text, stop) = scanner.push(piece);
            sent += &text;
            if stop.is_some() {
                return (sent, stop);
            }
        }
        (sent + &scanner.flush(), None)
    }

    #[test]
    fn the_outcome_is_the_same_wherever_the_text_is_cut() {
        let text = "héé END? ENDING now";
        for (cut, _) in text.char_indices() {
            let pieces = [&text[..cut], &text[cut..]];
            assert_eq!(scan(&["ENDING now", "DIN"], &pieces), ("héé END? EN".into(), Some("DIN".into())));
            assert_eq!(scan(&["é E"], &pieces), ("hé".into(), Some("é E".into())));
            assert_eq!(scan(&["now!"], &pieces), (text.into(), None));
        }
    }
}
