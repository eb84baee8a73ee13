//! Text to tokens and back: the chat template and the tokenizer on the way in, and on the way out a decoder that
//! emits whole characters, followed by the search for stop strings.

mod decode;
mod stop;
mod template;
mod tojson;
mod tokenizer;

pub use decode::IncrementalDecoder;
pub use stop::StopScanner;
pub use template::ChatTemplate;
pub use tokenizer::{Tokenizer, TokenizerConfig};
