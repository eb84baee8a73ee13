//! A completion's `prompt` or an embedding's `input`: a string, a list of token ids, or a list of either.

use inflight_protocol::lenient::unwrap_all;
use inflight_protocol::limits::MAX_CHOICES_PER_CALL;
use inflight_serving::ApiError;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::frontend::checks::in_one_call;
use crate::http::parse_part;

pub enum Prompts {
    Texts(Vec<String>),
    Tokens(Vec<Vec<u32>>),
}

/// The first two characters tell the four forms apart, so an error can name the element at fault.
pub fn read_prompts(param: &str, given: &RawValue) -> Result<Prompts, ApiError> {
    let json = given.get();
    let mut characters = json.chars().filter(|character| !character.is_whitespace());
    let opening = (characters.next(), characters.next());
    if let (Some('['), Some('"' | '[')) = opening {
        // Counted first, since each takes many times the room of an empty one's text.
        let count = parse_part::<Vec<IgnoredAny>>(param, json)?.len();
        in_one_call(param, count, MAX_CHOICES_PER_CALL, &format!("{param}s"))?;
    }
    Ok(match opening {
        (Some('['), Some('"')) => Prompts::Texts(parse_part(param, json)?),
        (Some('['), Some('[')) => {
            Prompts::Tokens(parse_part::<Vec<_>>(param, json)?.into_iter().map(unwrap_all).collect())
        }
        (Some('['), _) => Prompts::Tokens(vec![unwrap_all(parse_part(param, json)?)]),
        (Some('{'), _) => return Err(ApiError::schema(param, "expected a string, token ids, or a list of either")),
        _ => Prompts::Texts(vec![parse_part(param, json)?]),
    })
}
