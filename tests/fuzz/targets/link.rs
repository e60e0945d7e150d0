#![no_main]

#[path = "../link.rs"]
mod property;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| property::link(bytes));
