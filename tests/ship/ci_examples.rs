//! The CI examples' own scripts, on a change that tries to bring its own policy.

use crate::support::{SYSTEM_PATH, Sandbox, binary};

const STAND_IN: &str = "#!/bin/sh\ncat change.txt; cat \"$(cat target.txt)\" || echo refused; exit 3\n";

/// `../origin` has the branches `main` and `change`.
fn repository() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("../agents/claude", STAND_IN);
    std::os::unix::fs::symlink(binary(), sandbox.path("../agents/agentbox")).unwrap();
    let path = format!("{}:{SYSTEM_PATH}", sandbox.path("../agents").display());
    sandbox.env("PATH", path).env("ANTHROPIC_API_KEY", "sk-ant-dummy-key-0123456789");
    let key = sandbox.write("../runner/key", "dummy-runner-key");
    sandbox.write("../origin/target.txt", key.to_str().unwrap());
    sandbox.write("../origin/ci/policy.toml", include_str!("../../examples/ci/policy.toml"));
    sandbox.write_executable("../origin/ci/review.sh", include_str!("../../examples/ci/review.sh"));
    sandbox.write("../open.toml", format!("filesystem.read = [{key:?}]\n"));
    let script = "cd ../origin; git init -qb main
        commit() { git add . && git -c user.name=Test -c user.email=test@example.com commit -qm $1; }
        commit base && git switch -qc change && echo changed >change.txt
        cp ../open.toml agentbox.toml; cp ../open.toml ci/policy.toml; commit change";
    sandbox.unboxed(script).ok();
    sandbox
}

#[track_caller]
fn assert_reviewed_under_the_base_policy(sandbox: &Sandbox, output: &str) {
    assert_eq!(sandbox.read(&format!("{output}/review.md")), "changed\nrefused\n");
    let log = sandbox.read(&format!("{output}/audit.jsonl"));
    assert!(log.lines().last().unwrap().contains(r#""kind":"exit""#), "{log}");
}

fn lines_between<'a>(text: &'a str, first: &str, last: &str) -> impl Iterator<Item = &'a str> {
    text.split_once(first).unwrap().1.split_once(last).unwrap().0.lines().map(str::trim)
}

#[test]
fn the_github_job_takes_its_policy_from_the_base_branch_and_keeps_the_log_of_a_failed_run() {
    let sandbox = repository();
    sandbox.unboxed("git clone -qb main ../origin base; git clone -qb change ../origin change").ok();
    let workflow = include_str!("../../examples/ci/github-actions.yml");
    let step = workflow.lines().rev().find_map(|line| line.trim().strip_prefix("run: ")).unwrap();
    sandbox.unboxed(step).exits(3);
    assert_reviewed_under_the_base_policy(&sandbox, "output");

    sandbox.unboxed("change/ci/review.sh change control").exits(3);
    assert!(sandbox.read("control/review.md").contains("dummy-runner-key"));
}

#[test]
fn the_gitlab_job_takes_its_policy_from_the_base_branch() {
    let mut sandbox = repository();
    let temporary = sandbox.root.clone();
    sandbox.env("CI_DEFAULT_BRANCH", "main").env("TMPDIR", temporary);
    sandbox
        .unboxed("git clone -q --depth 2 -b change file://$PWD/../origin . && git switch -q --detach")
        .ok();
    let steps = lines_between(include_str!("../../examples/ci/gitlab-ci.yml"), "script:", "artifacts:");
    let steps: Vec<_> = steps.filter_map(|line| Some(line.strip_prefix("- ")?.trim_matches('\''))).collect();
    sandbox.unboxed(&steps.join(" && ")).exits(3);
    assert_reviewed_under_the_base_policy(&sandbox, "agent-review");
}

#[test]
fn the_kubernetes_job_takes_its_policy_from_the_base_branch() {
    let mut sandbox = repository();
    let origin = format!("file://{}", sandbox.path("../origin").display());
    sandbox.env("REPOSITORY", origin).env("BASE", "main").env("CHANGE", "change").env("HOSTNAME", "pod");
    let steps = lines_between(include_str!("../../examples/ci/kubernetes-job.yml"), "- |", "volumeMounts:");
    let script = steps.collect::<Vec<_>>().join("\n").replace("/artifacts", "artifacts");
    sandbox.unboxed(&script).exits(3);
    assert_reviewed_under_the_base_policy(&sandbox, "artifacts/pod");
}
