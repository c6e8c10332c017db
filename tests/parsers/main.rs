//! The fuzz targets' properties, on their seeds and on what fuzzing has found. `tests/fuzz` gives
//! the same functions to libFuzzer.

mod findings;
mod properties;
mod seeds;

use std::path::Path;

fn fixtures() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/compat-fixtures"))
}

/// Seeds that were all refused would leave most of a property unchecked.
fn holds_for(seeds: Vec<Vec<u8>>, property: fn(&[u8]) -> bool) {
    let accepted = seeds.iter().filter(|seed| property(seed)).count();
    assert!(accepted * 4 > seeds.len(), "{accepted} of {}", seeds.len());
}

#[test]
fn the_frame_properties_hold_for_their_seeds() {
    holds_for(seeds::frame(), properties::frame);
}

#[test]
fn the_request_properties_hold_for_their_seeds() {
    holds_for(seeds::request(), properties::request);
}

#[test]
fn the_statement_properties_hold_for_their_seeds() {
    holds_for(seeds::statement(), properties::statement);
}

#[test]
fn the_statement_properties_hold_for_damaged_bodies() {
    let statement = |body| format!("CREATE CQ q RESAMPLE EVERY 1y BEGIN {body} END").into_bytes();
    let seeds = seeds::damaged_bodies().map(statement);
    holds_for(seeds.collect(), properties::statement);
}

#[test]
fn the_command_properties_hold_for_their_seeds() {
    holds_for(seeds::command(), properties::command);
}

#[test]
fn the_wrapper_properties_hold_for_their_seeds() {
    holds_for(seeds::wrapper(), properties::wrapper);
}

#[test]
fn the_zone_properties_hold_for_their_seeds() {
    holds_for(seeds::zone(), properties::zone);
}

#[test]
fn the_snapshot_properties_hold_for_their_seeds() {
    holds_for(seeds::snapshot(), properties::snapshot);
}
