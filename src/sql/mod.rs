//! Everything that reads SQL: statements, query bodies, and the checks at creation.

mod body;
mod boundary;
mod define;
mod error;
mod explanation;
mod id;
mod lexer;
mod sources;
mod statement;
mod stock;
#[cfg(test)]
mod tests;
mod validate;
mod warnings;
pub mod wrapper;

pub use body::groups_by_months;
pub use define::Creation;
pub use error::{Error, ReadError};
pub use explanation::{Explanation, runs_from};
pub use id::quote_id;
pub use sources::shortest_ttl;
pub use statement::{STATEMENT_BYTES_MAX, Statement};
pub use stock::{Obstacle, flattened_months};
