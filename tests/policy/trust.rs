//! A project's own files take effect only as the user last accepted them.

use std::fs;

use agentbox::policy::trust::TrustProposal;
use agentbox::policy::{self, Request, profiles};

use crate::support::{Sandbox, binary};
use crate::{command, host, load, request};

fn is_accepted(sandbox: &Sandbox) -> bool {
    policy::load_on(&host(sandbox), &Request::default()).is_ok()
}

#[test]
fn a_found_policy_runs_nothing_until_it_is_trusted() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "env.set.GREETING = 'hello'");
    sandbox.sh("echo $GREETING").exits(125).fails_with("agentbox trust");
    assert_eq!(
        sandbox.agentbox(&["run", "--policy", "agentbox.toml", "--", "printenv", "GREETING"]).ok(),
        "hello"
    );
    sandbox.agentbox(&["trust"]).ok();
    assert_eq!(sandbox.sh("echo $GREETING").ok(), "hello");
}

#[test]
fn a_change_to_any_extended_file_needs_trust_again_and_is_shown() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "extends = ['conf/a.toml']");
    sandbox.write("conf/a.toml", "extends = ['./b.toml']");
    sandbox.write("conf/b.toml", "network.allow = ['a.test']\n");
    assert!(sandbox.agentbox(&["trust"]).ok().contains("+network.allow = ['a.test']"));
    assert!(is_accepted(&sandbox));
    assert_eq!(sandbox.agentbox(&["trust"]).ok(), "");

    sandbox.write("conf/b.toml", "network.allow = ['b.test'] # \u{202e}\n");
    assert!(!is_accepted(&sandbox));
    let shown = sandbox.agentbox(&["trust"]).ok();
    assert!(
        shown.contains("-network.allow = ['a.test']\n+network.allow = ['b.test'] # \\u{202e}"),
        "{shown}"
    );
    assert!(!shown.contains("a.toml") && is_accepted(&sandbox));
}

#[test]
fn trust_belongs_to_one_workspace() {
    let mut sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "");
    sandbox.agentbox(&["trust"]).ok();
    assert!(is_accepted(&sandbox));
    sandbox.workspace = sandbox.write("../copy/project/agentbox.toml", "").parent().unwrap().into();
    assert!(!is_accepted(&sandbox));
}

#[test]
fn what_is_trusted_is_what_was_shown() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "detect = false");
    let review = TrustProposal::prepare(&host(&sandbox), &Request::default()).unwrap();
    sandbox.write("agentbox.toml", "network.allow = ['*']");
    review.accept().unwrap();
    assert!(!is_accepted(&sandbox));
    sandbox.write("agentbox.toml", "detect = false");
    assert!(is_accepted(&sandbox));
}

#[test]
fn on_a_terminal_trust_asks_first() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "detect = false");
    for (answer, accepted) in [("", false), ("y", true)] {
        let session = format!("echo {answer} | script -qec '{} trust' /dev/null", binary().display());
        assert!(sandbox.unboxed(&session).stdout.contains("[y/N]"));
        assert_eq!(is_accepted(&sandbox), accepted);
    }
}

#[test]
fn a_bad_policy_is_not_trusted_and_an_unknown_record_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "detcet = false");
    sandbox.agentbox(&["trust"]).exits(1).fails_with("agentbox.toml:1");

    sandbox.write("agentbox.toml", "");
    sandbox.agentbox(&["trust"]).ok();
    let record = fs::read_dir(sandbox.path("~/.local/state/agentbox/trust")).unwrap().next().unwrap();
    fs::write(record.unwrap().path(), r#"{"version":2}"#).unwrap();
    sandbox.agentbox(&["check"]).exits(1).fails_with("version 2");
}

#[test]
fn trust_has_no_effect_in_a_box() {
    let mut sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "network.allow = ['*']");
    sandbox.policy("").sh("agentbox trust").fails_with("only outside the box");
    assert!(!is_accepted(&sandbox));
}

#[test]
fn no_file_that_the_policy_came_from_can_be_changed_in_the_box() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "extends = ['link/base.toml']");
    sandbox.write("conf/base.toml", "");
    sandbox.unboxed("ln -s conf link").ok();
    sandbox.agentbox(&["trust"]).ok();
    sandbox.sh("echo >> conf/other.toml").ok();
    for attempt in ["echo >> agentbox.toml", "echo >> conf/base.toml", "mv conf moved", "rm link"] {
        sandbox.sh(attempt).fails_with(if attempt.starts_with("echo") { "Read-only" } else { "busy" });
    }
    assert!(is_accepted(&sandbox));
}

const PLUGINS: &str = "harness.plugins = ['plugins', 'tools']";

fn plugins_are_trusted(sandbox: &Sandbox) -> bool {
    load(sandbox, &request(sandbox, PLUGINS)).harness.unwrap().plugins_trusted
}

#[test]
fn any_change_to_a_plugin_withdraws_its_trust() {
    let sandbox = Sandbox::new();
    sandbox.write("plugins/lib/a.js", "one");
    for change in [
        "true",
        "echo two > plugins/lib/a.js",
        "touch plugins/b.js",
        "mv plugins/b.js plugins/c.js",
        "ln -s ../c.js plugins/lib/link.js",
        "rm plugins/lib/link.js && printf ../c.js > plugins/lib/link.js",
        "rm plugins/c.js",
        "mkdir tools && touch tools/t.js",
    ] {
        sandbox.unboxed(change).ok();
        assert!(!plugins_are_trusted(&sandbox), "{change}");
        assert_ne!(sandbox.agentbox(&["trust", "--policy", "../policy.toml"]).ok(), "");
        assert!(plugins_are_trusted(&sandbox), "{change}");
    }
}

#[test]
fn a_plugin_whose_content_could_change_unseen_cannot_be_trusted() {
    for (make, cause) in [
        ("ln -s ../elsewhere.js plugins/a.js", "leads out"),
        ("ln -s /etc/passwd plugins/a.js", "leads out"),
        ("ln -s . plugins/here && ln -s here/../x plugins/a.js", "leads out"),
        ("mv plugins real && ln -s real plugins", "leads out"),
        ("mkfifo plugins/a.js", "not a regular file"),
        ("truncate -s 1T plugins/a.js", "too large"),
        ("cd plugins && seq 5000 | xargs touch", "more than 4096 files"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.unboxed(&format!("mkdir plugins && {make}")).ok();
        request(&sandbox, PLUGINS);
        sandbox.agentbox(&["trust", "--policy", "../policy.toml"]).exits(1).fails_with(cause);
        assert!(!plugins_are_trusted(&sandbox));
    }
}

#[test]
fn trust_covers_the_plugins_of_built_in_harnesses_with_no_policy_file() {
    let mut covered = 0;
    for profile in profiles::ALL.iter().filter(|profile| profile.is_harness()) {
        let sandbox = Sandbox::new();
        let request = Request { command: command(profile.commands[0]), ..Request::default() };
        let harness = || load(&sandbox, &request).harness.unwrap();
        let Some(plugin) = harness().plugins.pop() else { continue };
        sandbox.write(plugin.value.join("a.js").to_str().unwrap(), "");
        assert!(!harness().plugins_trusted);
        sandbox.agentbox(&["trust"]).ok();
        assert!(harness().plugins_trusted);
        covered += 1;
    }
    assert!(covered > 0);
}
