//! Text to tokens and back: the chat template and the tokenizer on the way in, and on the way out a decoder that
//! emits whole characters, followed by the search for stop strings.

mod cut;
mod decode;
mod jinja;
mod stop;
mod template;
mod token_bytes;
mod tokenizer;
mod tokenizer_config;
mod tokenizer_setup;

pub use cut::{Cut, TruncationSide};
pub use decode::IncrementalDecoder;
pub use jinja::NOW_VARIABLE;
pub use stop::StopScanner;
pub use template::ChatTemplate;
pub use token_bytes::token_text_and_bytes;
pub use tokenizer::Tokenizer;
pub use tokenizer_config::{TokenizerConfig, TokenizerFiles};
