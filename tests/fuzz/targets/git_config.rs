#![no_main]

#[path = "../git.rs"]
#[allow(dead_code, reason = "each target uses its own part")]
mod git;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| git::config(bytes));
