//! `agentbox init`

use agentbox::audit::Event;
use agentbox::policy::init::Proposal;
use agentbox::policy::{Request, profiles};
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::{host, load};

#[test]
fn init_writes_a_trusted_policy_for_the_projects_toolchains() {
    let sandbox = Sandbox::new();
    sandbox.write("Cargo.toml", "");
    sandbox.write("package.json", "");
    sandbox.agentbox(&["init"]).ok();
    assert!(sandbox.read("agentbox.toml").contains("extends = [\"node\", \"rust\"]"));
    let policy = load(&sandbox, &Request::default());
    assert!(profiles::named("rust").is_ok_and(|rust| policy.profiles.contains(&rust.name)));
}

#[test]
fn the_examples_in_a_new_policy_work_once_uncommented() {
    let sandbox = Sandbox::new();
    sandbox.agentbox(&["init"]).ok();
    sandbox.unboxed(r"sed -i -E 's/^# ([a-z_]+ = )/\1/' agentbox.toml").ok();
    sandbox.agentbox(&["trust"]).ok();
    assert_eq!(load(&sandbox, &Request::default()).git.identity.unwrap().name, "Agent");
}

#[test]
fn init_neither_overwrites_nor_trusts_a_policy_that_is_there() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "# mine");
    sandbox.agentbox(&["init"]).exits(1).fails_with("already exists");
    assert_eq!(sandbox.read("agentbox.toml"), "# mine");
    assert!(Proposal::prepare(&host(&sandbox), &Request::default(), [].into_iter()).is_err());
}

#[test]
fn what_a_run_was_denied_works_after_the_proposal_is_accepted() {
    let mut sandbox = Sandbox::new();
    sandbox.agentbox(&["init", "--from-log"]).exits(1).fails_with("no run");
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = std::io::Read::read(&mut client, &mut [0; 4096]);
            let _ = std::io::Write::write_all(&mut client, b"HTTP/1.1 204 No Content\r\n\r\n");
        }
    });
    sandbox.write("~/.config/agentbox/config.toml", "network.hosts = { 'api.test' = '127.0.0.1' }");
    sandbox.unboxed("cp /usr/bin/true probe").ok();
    sandbox.flags(&["--quiet"]);
    let script = format!("./probe && echo ran; curl -fsS http://api.test:{port}/ && echo fetched; true");
    assert_eq!(sandbox.sh(&script).ok(), "");

    let diff = sandbox.agentbox(&["init", "--from-log"]).ok();
    assert!(diff.contains(&format!("\"api.test:{port}\"")) && diff.contains("\"probe\""), "{diff}");
    assert!(!sandbox.path("agentbox.toml").exists());
    sandbox.agentbox(&["init", "--from-log", "--yes"]).ok();
    assert_eq!(sandbox.sh(&script).ok(), "ran\nfetched");
}

fn denied(host: &str, more: Value) -> Event {
    let mut event = json!({ "kind": "net", "decision": "deny", "tier": "tools", "host": host, "port": 443, "unlisted": true });
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::from_value(event).unwrap()
}

fn accept(sandbox: &Sandbox, toml: &str, events: Vec<Event>) -> String {
    sandbox.write("agentbox.toml", toml);
    sandbox.agentbox(&["trust"]).ok();
    let proposal =
        Proposal::prepare(&host(sandbox), &Request::default(), events.into_iter().map(Ok)).unwrap();
    proposal.accept().unwrap();
    sandbox.read("agentbox.toml")
}

#[test]
fn a_host_with_rules_gets_one_more_rule_and_is_not_opened() {
    for toml in [
        "# Mine\r\n[[network.rule]]\r\nhost = 'a.test'\r\nmethods = ['GET']\r\n",
        "# Mine\r\nnetwork = { rule = [{ host = 'a.test', methods = ['GET'] }] }\r\n",
    ] {
        let sandbox = Sandbox::new();
        let post = |url: &str| denied("a.test", json!({ "method": "POST", "url": url }));
        let urls = [
            "https://a.test/x?q=1",
            "https://a.test/x",
            "https://a.test/**",
            "https://a.test/r/git-receive-pack",
        ];
        assert!(accept(&sandbox, toml, urls.map(post).into()).starts_with("# Mine\r\n"));
        let network = load(&sandbox, &Request::default()).network;
        assert!(network.allow.is_empty());
        let added: Vec<_> = network.rules[1..].iter().map(|rule| rule.value.to_string()).collect();
        assert_eq!(added, ["POST on /x"]);
    }
}

#[test]
fn nothing_is_proposed_for_a_deny_telemetry_or_hostile_text() {
    let toml = "network.deny = ['bad.test']\n";
    let events = vec![
        denied("bad.test", json!({})),
        denied("stats.test", json!({ "telemetry": true })),
        denied("fine.test", json!({ "decision": "allow" })),
        denied("*", json!({})),
        denied("a.test\"]\nunlisted = \"ask", json!({})),
    ];
    assert_eq!(accept(&Sandbox::new(), toml, events), toml);
}

#[test]
fn a_look_up_with_no_known_port_is_named_and_opens_nothing() {
    let events = [Ok(denied("db.test", json!({ "port": 0, "unlisted": false })))];
    let proposal =
        Proposal::prepare(&host(&Sandbox::new()), &Request::default(), events.into_iter()).unwrap();
    assert!(proposal.diff.is_empty() && proposal.portless.contains("db.test"));
}

#[test]
fn a_host_that_the_harness_wanted_stays_closed_to_its_tools() {
    let sandbox = Sandbox::new();
    accept(&sandbox, "gate.commands = 'ask'", vec![denied("model.test", json!({ "tier": "harness" }))]);
    let policy = load(&sandbox, &Request::default());
    assert!(policy.network.allow.is_empty());
    assert_eq!(policy.harness.unwrap().allow[0].value.to_string(), "model.test:443");
}
