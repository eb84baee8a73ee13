//! Token ids of OpenAI's embedding models.
//!
//! By default LangChain does not send its texts, but their ids in OpenAI's vocabulary, whatever the model. Taken as the
//! served model's ids, they would give embeddings that look right and mean nothing.

use tiktoken_rs::cl100k_base_singleton;

/// As much as LangChain puts in one call. An id can stand for 128 bytes.
const MAX_TOKENS: usize = 300_000;
/// Enough to tell. Encoding a long word takes time by the square of its length.
const CHECKED_TOKENS: usize = 64;

/// The texts, if the ids are what OpenAI's tokenizer makes of them. Another tokenizer's ids read as word pieces that
/// this one would have joined differently.
pub fn decode(lists: &[Vec<u32>]) -> Option<Vec<String>> {
    if lists.iter().map(Vec::len).sum::<usize>() > MAX_TOKENS {
        return None;
    }
    let tokenizer = cl100k_base_singleton();
    // LangChain cuts a long text between tokens, which may be within a character.
    let text_of = |tokens: &[u32]| Some(String::from_utf8_lossy(&tokenizer.decode_bytes(tokens).ok()?).into_owned());

    let start = &lists[0][..lists[0].len().min(2 * CHECKED_TOKENS)];
    let encoded_again = tokenizer.encode_ordinary(&text_of(start)?);
    if !encoded_again.iter().take(CHECKED_TOKENS).eq(start.iter().take(CHECKED_TOKENS)) {
        return None;
    }
    lists.iter().map(|tokens| text_of(tokens)).collect()
}
