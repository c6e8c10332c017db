//! A node's side of a call, for tests.

use super::message::UNKNOWN_METHOD;
use super::{Fields, Message, Value, WireError};

/// The frame with which a stock node answers a method that it lacks.
pub fn unknown_method(call: &Message) -> Result<Vec<u8>, WireError> {
    let text = format!("Invalid method name: '{}'", call.method);
    call.raise(UNKNOWN_METHOD, &text)
}

/// A struct value with these fields.
pub fn record(fields: impl IntoIterator<Item = (i16, Value)>) -> Value {
    Value::Struct(Fields(fields.into_iter().collect()))
}
