//! `agentbox why`

use crate::support::{Outcome, Sandbox};

const POLICY: &str = "filesystem.deny = ['.env']
exec.deny = ['git']
harness.allow = ['model.test']
network.rule = [{ host = 'a.test', methods = ['GET'] }]";

fn why(sandbox: &Sandbox, question: &str) -> Outcome {
    let words = ["why", "--policy", "../policy.toml"].into_iter().chain(question.split(' '));
    sandbox.agentbox(&words.collect::<Vec<_>>())
}

fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write(".env", "");
    sandbox.policy(POLICY);
    sandbox
}

#[test]
fn why_names_the_rule_its_file_and_line_and_the_tier() {
    let sandbox = sandbox();
    why(&sandbox, "read .env")
        .exits(1)
        .fails_with("filesystem.deny")
        .fails_with("policy.toml:1")
        .fails_with("tier: tools");
    why(&sandbox, "read ~/.ssh/absent").exits(1).fails_with("nothing grants");
    why(&sandbox, "exec git").exits(1).fails_with("exec.deny").fails_with("policy.toml:2");
    assert!(why(&sandbox, "exec sh").ok().contains("built-in default.toml:"));
    assert!(why(&sandbox, "write src/new.rs").ok().starts_with("allowed"));
}

#[test]
fn why_takes_runs_flags_a_method_and_a_tier() {
    let sandbox = sandbox();
    why(&sandbox, "write file --plan").exits(1);
    why(&sandbox, "net b.test").exits(1).fails_with("--allow b.test");
    assert!(why(&sandbox, "net b.test --allow b.test").ok().contains("from: --allow"));
    assert!(why(&sandbox, "net https://a.test/x").ok().contains("policy.toml:4"));
    why(&sandbox, "net https://a.test/x --method post").exits(1);
    why(&sandbox, "net model.test").exits(1).fails_with("the harness tier differs");
    assert!(why(&sandbox, "net model.test --tier harness -- agent").ok().contains("tier: harness"));
}

#[test]
fn no_answer_differs_from_a_denial() {
    let mut sandbox = sandbox();
    why(&sandbox, "net ://").exits(2).fails_with("no URL");
    why(sandbox.policy(""), "read x --tier harness").exits(2).fails_with("no harness");
    why(sandbox.policy("x = 1"), "read x").exits(2).fails_with("policy.toml:1");
}

#[test]
fn why_in_a_box_answers_for_that_box() {
    let mut sandbox = sandbox();
    sandbox.policy("filesystem.deny = ['.env']");
    sandbox.sh("agentbox why read .env").exits(1).fails_with("policy.toml:1");
    sandbox.sh("agentbox why write notes").ok();
    sandbox.sh("agentbox why net a.test --allow a.test").exits(2);
}
