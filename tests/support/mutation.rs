//! Seeded edits of a well-formed sample.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Checks the property on `cases` copies, each with under `edits` edits. An edit puts an `insertion` in the
/// place of up to two bytes.
pub fn check(
    sample: &[u8],
    insertion: impl Strategy<Value = Vec<u8>>,
    edits: usize,
    cases: u32,
    property: fn(&[u8]),
) {
    let edits = prop::collection::vec((any::<Index>(), 0..3_usize, insertion), 0..edits);
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&edits, |edits| {
        let mut bytes = sample.to_vec();
        for (place, removed, inserted) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + removed), inserted);
        }
        property(&bytes);
        Ok(())
    });
    result.unwrap();
}
