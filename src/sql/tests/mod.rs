mod reader;
mod sources;
mod validation;
mod wrapper;

use crate::cq::tests::{assert_refused, body, define, sql};
