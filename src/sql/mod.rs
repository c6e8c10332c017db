//! Everything that reads SQL: statements, query bodies, and the checks at creation.

mod body;
mod boundary;
mod by_name;
mod characters;
mod clash;
mod columns;
mod command;
mod comments;
mod compare;
mod define;
mod dialect;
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
mod only;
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
pub mod table;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;
mod validate;
mod warnings;
pub mod wrapper;

pub use body::{filters, groups_by_calendar, may_use_zone, with_durations};
pub use by_name::{NO_TAG, groups_by_tags, parts_by_name};
pub use clash::Clash;
pub use columns::only_adds_columns;
pub use command::{Command, Periods, may_change_model};
pub use define::Creation;
pub use dialect::{
    NARROWED_MAX, Side, devices_of, footprint, grouping, is_same_query, narrowed, restricted,
};
pub use error::{Error, ReadError};
pub use explanation::{Explanation, runs_from};
pub use file::{Placed, read_each, read_statements};
#[cfg(feature = "testing")]
pub use footprint::PATTERNS_MAX;
pub use footprint::optional_sources;
pub use functions::Aggregation;
pub use id::quote_id;
pub use load::{Flaw, Loaded};
pub use only::{OnlyError, devices_behind, is_by_device, read_only};
pub use options::Options;
pub use path::pattern;
pub use select::{Mapping, MappingError, select_from_points, select_into, select_of};
pub use spelling::full_statement;
pub use statement::{IfExists, STATEMENT_BYTES_MAX, Statement};
pub use stock::{Obstacle, flattened_months};
