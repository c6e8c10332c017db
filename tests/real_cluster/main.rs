//! The shim in front of a real, unmodified IoTDB. These tests need Java and Maven.

#[path = "../support/mod.rs"]
mod support;

mod bodies;
mod catalog;
mod clients;
mod demo;
mod errors;
mod fixture;
mod footprints;
mod iotdb;
mod java_clients;
mod meters;
mod operator;
mod readings;
mod recipe_page;
mod recipes;
mod schedules;
mod session;
mod settings;
mod steering;
mod ttl;
mod zones;
