//! The HTTP API, and the client by which the operating commands reach it.

mod access;
pub mod apply;
mod backfill;
mod client;
mod contact;
mod doctor;
mod listener;
mod login;
mod metrics;
mod monitoring;
mod origin;
mod page;
mod problem;
mod routes;
pub(crate) mod words;

pub use backfill::Undo;
pub use client::{Client, ClientError};
pub use contact::{Contact, load_token};
pub use doctor::{Verdict, examine};
pub use routes::serve;
