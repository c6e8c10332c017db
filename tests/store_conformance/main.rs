//! Holds both stores to one contract, and each to what is its own.
//!
//! The etcd half runs with `cargo test --features etcd --test store_conformance -- --ignored`.

#[path = "../support/mod.rs"]
mod support;

mod child;
#[macro_use]
mod contract;
mod current_format;
#[cfg(feature = "etcd")]
mod etcd;
mod log;
mod log_samples;
mod parts;
mod requests;
mod samples;
mod sqlite;
