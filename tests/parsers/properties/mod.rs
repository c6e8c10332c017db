//! What holds for any bytes, one function to a parser. Each tells whether its input was accepted.

mod command;
mod definition;
mod frame;
mod query;
mod request;
mod snapshot;
mod statement;
mod table;
mod wrapper;
mod zone;

pub use command::command;
pub use frame::frame;
pub use request::request;
pub use snapshot::snapshot;
pub use statement::statement;
pub use wrapper::wrapper;
pub use zone::zone;

use iotdb_cq_shim::calendar::{Precision, Timestamp};

const PRECISIONS: [Precision; 3] = [Precision::Ms, Precision::Us, Precision::Ns];

/// A setting goes by the input's length, so that fixtures can be inputs as they are.
fn pick<T: Copy>(choices: &[T], input: &[u8]) -> T {
    choices[input.len() % choices.len()]
}

fn now(precision: Precision) -> Timestamp {
    Timestamp(1_707_955_200 * precision.ticks_per_second())
}

/// However long the input, a refusal is a few lines.
fn assert_brief(refusal: &impl ToString) {
    let text = refusal.to_string();
    assert!((1..1_000).contains(&text.chars().count()), "{text}");
}
