/// How to pick a token from one row of logits.
///
/// The likeliest `top_k` tokens are kept, then the fewest of those that hold `top_p` of their probability. Tokens
/// that tie at either edge are all kept. `random` then falls on the kept tokens laid out in id order, so no
/// backend has to sort the vocabulary.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    /// 0 takes the likeliest token, the lowest id among equals.
    pub temperature: f32,
    pub top_k: Option<usize>,
    pub top_p: f32,
    /// Uniform in `[0, 1)`.
    pub random: f32,
    /// Asks for the picked token's log-probability and for that many of the likeliest.
    pub num_logprobs: Option<usize>,
}

impl Choice {
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: None, top_p: 1.0, random: 0.0, num_logprobs: None };
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pick {
    pub token: u32,
    pub logprobs: Option<Logprobs>,
}

/// The model's own log-probabilities, before temperature and truncation.
#[derive(Clone, Debug, PartialEq)]
pub struct Logprobs {
    pub picked: f32,
    /// Likeliest first.
    pub top: Vec<(u32, f32)>,
}
