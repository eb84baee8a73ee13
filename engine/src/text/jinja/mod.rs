//! The Jinja environment that transformers gives a chat template.
//!
//! minijinja and its Python compatibility do most of it. Each file here adds what they lack or do otherwise, since a
//! model was trained on the very bytes that Python's Jinja2 writes.

mod arguments;
mod filters;
mod floats;
mod methods;
mod tojson;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// The variable with the time that `strftime_now` gives, in RFC 3339. Without it that is the clock's.
pub const NOW_VARIABLE: &str = "inflight_now";

pub fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_formatter(|out, state, value| minijinja::escape_formatter(out, state, &floats::printable(value)));
    environment.set_unknown_method_callback(methods::call);
    minijinja_contrib::add_to_environment(&mut environment);
    filters::add_to(&mut environment);
    environment.add_filter("tojson", tojson::tojson);
    environment.add_test("iterable", is_iterable);
    environment.add_test("sequence", is_sequence);
    environment.add_test("callable", is_callable);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_function("strftime_now", strftime_now);
    Ok(environment)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// Not none, which is what `tools` is in a request without them.
fn is_iterable(value: &Value) -> bool {
    !value.is_none() && minijinja::tests::is_iterable(value)
}

/// Whatever has a length and can be indexed.
fn is_sequence(value: &Value) -> bool {
    match value.kind() {
        ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map => !is_macro(value),
        // A slice or a sum of lists is lazy here, and a list in Python.
        ValueKind::Iterable => value.len().is_some(),
        _ => false,
    }
}

fn is_callable(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Undefined | ValueKind::Plain) || is_macro(value)
}

fn is_macro(value: &Value) -> bool {
    value.as_object().is_some_and(|object| object.type_name().ends_with("::Macro"))
}

fn strftime_now(state: &State, format: &str) -> Result<String, Error> {
    let given = state.lookup(NOW_VARIABLE).and_then(|now| now.as_str()?.parse().ok());
    let now = given.unwrap_or_else(Timestamp::now).to_zoned(TimeZone::system());
    jiff::fmt::strtime::format(format, &now).map_err(|error| invalid(error.to_string()))
}
