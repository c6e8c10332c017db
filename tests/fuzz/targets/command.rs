#![no_main]

use cq_shim_fuzz::{plant, properties, seeds};

libfuzzer_sys::fuzz_target!(init: plant("command", seeds::command()), |input| {
    properties::command(input);
});
