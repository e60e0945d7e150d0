//! What both ways of enforcing limits find, and read.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub enum Breach {
    Time(Duration),
    Memory(u64),
    Processes(u64),
}

/// The number after `key` in a kernel file of `key value` lines.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        words.next().filter(|word| *word == key).and_then(|_| words.next()?.parse().ok())
    })
}
