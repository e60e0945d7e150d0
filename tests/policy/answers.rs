//! Saved answers.

use std::fs;

use agentbox::policy::Request;
use agentbox::policy::answers::{self, Answer};
use agentbox::tier::Tier;

use crate::support::Sandbox;
use crate::{load, values};

fn host_answer(host: &str) -> Answer {
    Answer::Host { tier: Tier::Tools, host: host.into(), port: 443 }
}

#[test]
fn an_answer_is_saved_once_and_comments_stay() {
    let sandbox = Sandbox::new();
    let policy = load(&sandbox, &Request::default());
    let path = answers::append(&policy, &host_answer("a.test")).unwrap();
    assert!(fs::read_to_string(&path).unwrap().starts_with("# Your saved answers"));

    fs::write(&path, "# Mine\n[network]\nallow = [\n    'a.test:443'  # docs\n]  # end\n").unwrap();
    for host in ["b.test", "a.test", "b.test"] {
        answers::append(&policy, &host_answer(host)).unwrap();
    }
    let expected = "# Mine\n[network]\nallow = [\n    'a.test:443',  # docs\n    \"b.test:443\",\n]  # end\n";
    assert_eq!(fs::read_to_string(&path).unwrap(), expected);
}

#[test]
fn answers_given_at_once_are_all_kept() {
    let sandbox = Sandbox::new();
    let policy = &load(&sandbox, &Request::default());
    std::thread::scope(|scope| {
        for n in 0..16 {
            scope.spawn(move || answers::append(policy, &host_answer(&format!("h{n}.test"))).unwrap());
        }
    });
    assert_eq!(load(&sandbox, &Request::default()).network.allow.len(), 16);
}

#[test]
fn text_from_the_box_allows_nothing_but_itself() {
    let sandbox = Sandbox::new();
    let policy = load(&sandbox, &Request::default());
    for host in ["*", "*.test", "a.test\", \"*", "a.test/x", ""] {
        assert!(answers::append(&policy, &host_answer(host)).is_err(), "{host}");
    }

    let argv = vec!["sh".to_owned(), "\"]\n[network]\nallow = ['*'] # \\ \u{1b}\u{202e}'''".to_owned()];
    let path = answers::append(&policy, &Answer::Command(argv.clone())).unwrap();
    assert!(!fs::read_to_string(path).unwrap().contains(['\u{1b}', '\u{202e}']));
    let saved = load(&sandbox, &Request::default());
    assert_eq!(values(&saved.gate.approved), [argv]);
    assert!(saved.network.allow.is_empty());

    for name in ["**", "a/*", "{a,b}", "[a]", "?", "~/a", "$a", "!a", "\\a", "a\nb", " "] {
        answers::append(&policy, &Answer::Promote(sandbox.workspace.join(name))).unwrap();
        let glob = load(&sandbox, &Request::default()).exec.promote.pop().unwrap().value;
        let matcher =
            globset::GlobBuilder::new(&glob).literal_separator(true).build().unwrap().compile_matcher();
        assert!(matcher.is_match(name) && !glob.starts_with('~'), "{name}: {glob}");
        assert!(!matcher.is_match("a") && !matcher.is_match("a/b"), "{name}: {glob}");
    }
}
