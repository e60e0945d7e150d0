//! `agentbox check`

use serde_json::{Value, json};

use crate::support::Sandbox;

fn check(sandbox: &Sandbox, toml: &str) -> Value {
    sandbox.write("../policy.toml", toml);
    serde_json::from_str(&sandbox.agentbox(&["check", "--policy", "../policy.toml", "--json"]).ok()).unwrap()
}

#[test]
fn check_shows_each_setting_with_its_origin() {
    let sandbox = Sandbox::new();
    let report = check(&sandbox, "[network]\nallow = ['a.test']");
    let origin = format!("{}:2", sandbox.path("../policy.toml").display());
    assert_eq!(report["settings"]["network.allow"], json!([{ "value": "a.test", "origin": origin }]));
    let fields: Vec<_> = report.as_object().unwrap().keys().map(String::as_str).collect();
    let stable = "detected harness imported limits mode profiles risks settings sources tiers trusted version warnings workspace";
    assert_eq!(fields.join(" "), stable);
    let text = sandbox.agentbox(&["check", "--policy", "../policy.toml"]).ok();
    assert!(text.contains(&format!("a.test  ({origin})")), "{text}");
}

#[test]
fn check_exits_1_on_a_bad_policy_and_says_so_in_json_too() {
    let sandbox = Sandbox::new();
    sandbox.write("agentbox.toml", "[netwrk]");
    let outcome = sandbox.agentbox(&["check", "--json"]);
    outcome.exits(1);
    assert!(outcome.stderr.starts_with("agentbox: "));
    assert!(serde_json::from_str::<Value>(&outcome.stdout).unwrap()["error"].to_string().contains("network"));
}

#[test]
fn check_shows_an_untrusted_policy_but_runs_none_of_its_commands() {
    let sandbox = Sandbox::new();
    let ran = sandbox.path("../ran");
    sandbox.write(
        "agentbox.toml",
        format!("secrets.A = {{ from.command = ['touch', {ran:?}], hosts = ['a.test'] }}"),
    );
    assert!(sandbox.agentbox(&["check"]).ok().contains("is not trusted yet"));
    sandbox.agentbox(&["check", "--probe"]).exits(1).fails_with("agentbox trust");
    assert!(!ran.exists());
}

#[test]
fn check_says_what_each_tier_holds_and_never_a_secrets_value() {
    let mut sandbox = Sandbox::new();
    sandbox.env("KEY", "dummy-value");
    let toml = "harness.allow = ['model.test']\nnetwork.allow = ['a.test']\npromoted.network = false\n\
                secrets.KEY = { from.env = 'KEY', hosts = ['model.test'] }";
    let report = check(&sandbox, toml);
    let tiers = report["tiers"].as_array().unwrap().iter();
    let held: Vec<_> = tiers.map(|tier| json!([tier["tier"], tier["hosts"], tier["secrets"]])).collect();
    let expected = json!([
        ["harness", ["a.test", "model.test"], ["KEY"]],
        ["tools", ["a.test"], []],
        ["promoted", [], []]
    ]);
    assert_eq!(json!(held), expected);
    assert!(!report.to_string().contains("dummy-value"));
}

#[test]
fn check_says_when_private_data_untrusted_input_and_a_way_out_meet() {
    let sandbox = Sandbox::new();
    sandbox.write("~/notes/a", "");
    for (toml, combines) in [
        ("filesystem.read = ['~/notes']", false),
        ("network.rule = [{ host = 'a.test', methods = ['GET'] }]", false),
        ("network.rule = [{ host = '*.a.test', methods = ['GET'] }]", true),
        ("network.rule = [{ host = 'a.test', methods = ['POST'] }]", true),
        ("network.allow = ['a.test']", true),
    ] {
        assert_eq!(check(&sandbox, toml)["risks"]["combines_all_three"], combines, "{toml}");
        let text = sandbox.agentbox(&["check", "--policy", "../policy.toml"]).ok();
        assert_eq!(text.contains("combines all three"), combines, "{text}");
    }
    assert!(
        check(&sandbox, "filesystem.read = ['~/notes']")["risks"]["private_data"]
            .to_string()
            .contains("notes")
    );
}

#[test]
fn check_warns_of_grants_that_amount_to_the_users_authority() {
    let mut sandbox = Sandbox::new();
    for file in ["~/.ssh/id", "~/dotfiles/bashrc", "~/tools/bin/x", "../engine/docker.sock"] {
        sandbox.write(file, "");
    }
    sandbox.unboxed("ln -s dotfiles/bashrc ~/.bashrc").ok();
    let (bin, socket) = (sandbox.path("~/tools/bin"), sandbox.path("../engine/docker.sock"));
    sandbox.env("PATH", format!("{}:/usr/bin", bin.display())).env("MY_TOKEN", "dummy");
    sandbox.env("DOCKER_HOST", format!("unix://{}", socket.display()));
    for (toml, warning) in [
        ("filesystem.read = ['~/.ssh']", "your keys"),
        ("filesystem.read = ['~']", "your keys"),
        ("filesystem.write = ['~/dotfiles']", "shell start-up file"),
        ("filesystem.write = ['~/tools']", "PATH directory"),
        ("filesystem.read = ['../engine']", "root's authority"),
        ("env.pass = ['MY_*']", "MY_TOKEN looks like a credential"),
        ("network = { allow = ['a.test'], rule = [{ host = 'a.test' }] }", "idle"),
    ] {
        let warnings = check(&sandbox, toml)["warnings"].to_string();
        assert!(warnings.contains(warning) && warnings.contains("policy.toml:1"), "{toml}: {warnings}");
    }
    for harmless in
        ["", "filesystem.read = ['~/dotfiles']", "filesystem = { read = ['~'], deny = ['~/.ssh'] }"]
    {
        assert_eq!(check(&sandbox, harmless)["warnings"], json!([]), "{harmless}");
    }
}

#[test]
fn a_directory_in_exec_promote_works_and_gets_no_warning() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("mkdir mine && cp /bin/true mine").ok();
    sandbox.run(&["mine/true"]).exits(126);
    sandbox.policy("exec.promote = ['mine']").run(&["mine/true"]).ok();
    assert_eq!(check(&sandbox, "exec.promote = ['mine']")["warnings"], json!([]));
}
