//! The body of every refusal.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Problem {
    pub error: String,
}
