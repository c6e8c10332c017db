//! Everything that reads SQL: statements, query bodies, and the checks at creation.

mod body;
mod boundary;
mod characters;
mod clash;
mod command;
mod comments;
mod compare;
mod define;
mod error;
mod explanation;
mod expression;
mod file;
mod flaws;
mod footprint;
mod functions;
mod id;
mod into;
mod lexer;
mod line_up;
mod load;
mod one_grid;
mod options;
mod path;
mod position;
mod query;
mod runnable;
mod select;
mod shape;
mod spelling;
mod statement;
mod stock;
#[cfg(test)]
mod tests;
mod tokens;
mod validate;
mod warnings;
pub mod wrapper;

pub use body::groups_by_calendar;
pub use clash::Clash;
pub use command::{Command, Periods};
pub use compare::is_same_query;
pub use define::Creation;
pub use error::{Error, ReadError};
pub use explanation::{Explanation, runs_from};
pub use file::{Placed, read_each, read_statements};
#[cfg(feature = "testing")]
pub use footprint::PATTERNS_MAX;
pub use footprint::footprint;
pub use id::quote_id;
pub use load::{Flaw, Loaded};
pub use options::Options;
pub use path::pattern;
pub use select::{Mapping, MappingError, select_from_points, select_of};
pub use spelling::full_statement;
pub use statement::{IfExists, STATEMENT_BYTES_MAX, Statement};
pub use stock::{Obstacle, flattened_months};
