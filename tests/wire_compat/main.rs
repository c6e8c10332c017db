//! The protocol, held against frames of a real IoTDB, and the relay between scripted peers.

#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod apache_bindings;
mod client;
mod decoding;
mod discovery;
mod fixtures;
mod peers;
mod recapture;
mod recorded;
mod recorder;
mod relay_calls;
mod relay_faults;
mod relay_limits;
mod release_2_0_12;
mod sql_port;
mod whole_shim;
