//! The HTTP API, and the client by which the operating commands reach it.

mod access;
mod client;
mod contact;
mod doctor;
mod doctor_sql;
mod listener;
mod metrics;
mod monitoring;
mod page;
mod routes;

pub use client::{Client, ClientError};
pub use contact::{Contact, load_token};
pub use doctor::{Verdict, examine};
use metrics::RegisterMetrics;
pub use routes::serve;
