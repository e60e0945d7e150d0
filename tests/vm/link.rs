//! The channel's reader, on the property that its fuzz target checks.

#[path = "../fuzz/link.rs"]
mod property;

use agentbox::vm::frame::{Frame, MAX_PAYLOAD};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn frame() -> impl Strategy<Value = Vec<u8>> {
    let frame = prop_oneof![
        3 => Just(Frame::Open),
        6 => prop_oneof![1..40_usize, Just(MAX_PAYLOAD)].prop_map(|length| Frame::Data(vec![b'7'; length])),
        1 => any::<u32>().prop_map(Frame::Credit),
        1 => prop_oneof![Just(Frame::End), Just(Frame::Close), Just(Frame::Beat)],
    ];
    let number = prop_oneof![9 => (0..4_u32).prop_map(|number| 2 * number + 1), 1 => any::<u32>()];
    prop_oneof![30 => (frame, number).prop_map(|(frame, number)| frame.encode(number)), 1 => any::<Vec<u8>>()]
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_bytes_make_the_reader_panic_or_keep_more_than_a_window(frames in prop::collection::vec(frame(), 0..40)) {
        property::link(&frames.concat());
    }
}
