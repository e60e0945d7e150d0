//! The parser of the box's requests.

use agentbox::approvals::Question;
use agentbox::control::messages::{BoxRequest, MAX_REQUEST, encode, parse_box_request};
use agentbox::policy::plan::Action;
use agentbox::policy::why::Query;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

fn valid_requests() -> Vec<Vec<u8>> {
    let requests = [
        BoxRequest::Promote,
        BoxRequest::Why(Query::Path(Action::Exec, "/a/é".into())),
        BoxRequest::Why(Query::Net { method: "GET".into(), url: "https://a.test/\n".into() }),
        BoxRequest::Host { name: "pane".into(), args: vec!["%1".into(), "\u{1b}".into()] },
    ];
    requests.iter().map(|request| encode(request).unwrap()).collect()
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_request_is_understood_or_refused_in_one_short_printable_line(
        mut json in select(valid_requests()),
        edits in prop::collection::vec((any::<Index>(), 0..3usize, prop::collection::vec(any::<u8>(), 0..3)), 1..4),
    ) {
        for (at, removed, inserted) in edits {
            let start = at.index(json.len());
            json.splice(start..json.len().min(start + removed), inserted);
        }
        match parse_box_request(&json) {
            Ok(request) => {
                let again = encode(request).unwrap();
                prop_assert_eq!(&encode(parse_box_request(&again).unwrap()).unwrap(), &again);
            }
            Err(error) => prop_assert!(error.to_string().len() < 1000 && !error.to_string().contains(char::is_control)),
        }
    }
}

#[test]
fn deep_long_and_foreign_requests_are_refused() {
    assert!(valid_requests().iter().all(|json| parse_box_request(json).is_ok()));
    let refusal = |json: &[u8]| parse_box_request(json).unwrap_err().to_string();
    let deep = format!(r#"{{"version":1,"body":{}{}}}"#, "[".repeat(30_000), "]".repeat(30_000));
    assert!(refusal(deep.as_bytes()).contains("malformed"));
    let long = BoxRequest::Host { name: "x".repeat(MAX_REQUEST), args: vec![] };
    assert!(refusal(&encode(long).unwrap()).contains("too long"));
    assert!(refusal(br#"{"version":2,"body":"Promote"}"#).contains("protocol 2"));
}

/// Under `--vm` the guest chooses every field.
#[test]
fn a_question_about_a_promotion_is_printable_whatever_its_hash() {
    let shown = |sha256: &str| Question::Promote { path: "/a".into(), sha256: sha256.into() }.to_string();
    assert_eq!(shown("0123456789abcdef"), "promote /a [sha256 0123456789ab]");
    assert!(!shown("\r\x1b[2K").contains(char::is_control));
}
