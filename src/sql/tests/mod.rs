mod by_name;
mod commands;
mod comments;
mod files;
mod flaws;
mod footprint;
mod nesting;
mod one_grid;
mod only;
mod patterns;
mod reader;
mod select;
mod shape;
mod ttl;
mod validation;
mod warnings;
mod wrapper;

use crate::cq::tests::{assert_refused, body, define, sql};
