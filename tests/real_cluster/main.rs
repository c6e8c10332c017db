//! The shim in front of a real, unmodified IoTDB. These tests need Java and Maven.

#[path = "../support/mod.rs"]
mod support;

mod apply;
mod bodies;
mod by_name;
mod calendar_cases;
mod catalog;
mod chains;
mod change_log;
mod clients;
mod closing;
mod crashes;
mod cut_periods;
mod days;
mod deleting;
mod demo;
mod differential;
mod doubting;
mod effective;
mod errors;
mod expiry;
mod fixture;
mod fleet;
mod footprints;
mod health;
mod iotdb;
mod java_clients;
mod keeping;
mod late_data;
mod merging;
mod month_end;
mod noticing;
mod one_meter;
mod operator;
mod owners;
mod page;
mod readings;
mod recipe_billing;
mod recipe_counters;
mod recipe_page;
mod recipe_readings;
mod recipes;
mod replacing;
mod revision_crashes;
mod schedules;
mod second_pass;
mod session;
mod settings;
mod site;
mod sql_privileges;
mod sql_statements;
mod steering;
mod table_calendar;
mod table_changes;
mod table_fleet;
mod table_rows;
mod table_statements;
mod tables;
mod trust;
mod ttl;
mod verify;
mod way;
mod wrong_rows;
mod zones;

#[track_caller]
fn assert_says(said: &str, part: &str) {
    assert!(said.contains(part), "{said}");
}
