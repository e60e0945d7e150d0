#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| agentbox_fuzz::dns(bytes));
