//! What holds for every policy, tried on seeded random ones over a small tree with links.

use std::cell::Cell;
use std::path::PathBuf;

use agentbox::policy::plan::{Action, Plan};
use agentbox::policy::{self, Permission, Policy, Request};
use agentbox::tier::Tier;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

use crate::support::Sandbox;
use crate::{host, request};

/// Each holds a program named `f`. They are relative to the workspace.
const DIRS: &[&str] =
    &[".", "a", "a/b", "a/b/c", "../out", "../out/a", "../out/a/b", "../home/h", "../home/h/a"];
const LINKS: &[(&str, &str)] =
    &[("../to-out", "out/a"), ("../to-project", "project/a"), ("to-home", "../home/h")];
const KEYS: &[&str] = &["read", "write", "write", "execute", "execute", "deny", "protect", "hide"];

#[derive(Debug, Clone)]
struct Case {
    /// Key, path, and whether the earlier layer has it.
    entries: Vec<(&'static str, String, bool)>,
    plan_mode: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    let dirs = DIRS[1..].iter().copied().chain(LINKS.iter().map(|link| link.0));
    let paths: Vec<_> = dirs.flat_map(|dir| [dir.to_owned(), dir.to_owned(), format!("{dir}/f")]).collect();
    let entries = prop::collection::vec((select(KEYS), select(paths), any::<bool>()), 1..7);
    (entries, prop::bool::weighted(0.1)).prop_map(|(entries, plan_mode)| Case { entries, plan_mode })
}

fn files(sandbox: &Sandbox) -> Vec<PathBuf> {
    let dirs = DIRS.iter().copied().chain(LINKS.iter().map(|link| link.0));
    dirs.map(|dir| sandbox.path(&format!("{dir}/f")).components().collect()).collect()
}

impl Case {
    /// Promotion is off, so that `exec` is about the file itself.
    fn write(&self, sandbox: &Sandbox) -> Request {
        let layer = |earlier: bool| {
            let mut toml = "reset = ['exec.promote']\nexec.scripts = false\n[filesystem]\n".to_owned();
            for key in ["read", "write", "execute", "deny", "protect", "hide"] {
                let entries = self.entries.iter().filter(|entry| entry.0 == key && entry.2 == earlier);
                toml += &format!("{key} = {:?}\n", entries.map(|entry| &entry.1).collect::<Vec<_>>());
            }
            toml
        };
        sandbox.write("~/.config/agentbox/config.toml", layer(true));
        let mut request = request(sandbox, layer(false));
        request.mode.plan = self.plan_mode;
        request
    }
}

/// A policy may be refused, but most must not be.
fn for_each_plan(count: u32, property: impl Fn(&Sandbox, &Policy, &Plan) -> TestCaseResult) {
    let sandbox = Sandbox::new();
    let program = std::fs::read("/usr/bin/true").unwrap();
    for dir in DIRS {
        sandbox.write_executable(&format!("{dir}/f"), &program);
    }
    for (link, target) in LINKS {
        std::os::unix::fs::symlink(target, sandbox.path(link)).unwrap();
    }
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let compiled = Cell::new(0);
    let outcome = TestRunner::new(config).run(&cases(), |case| {
        // A private home keeps the mount points of earlier runs.
        let _ = std::fs::remove_dir_all(sandbox.path("~/.local/state/agentbox"));
        let Ok(policy) = policy::load_on(&host(&sandbox), &case.write(&sandbox)) else { return Ok(()) };
        let Ok(plan) = Plan::from_policy(&policy) else { return Ok(()) };
        compiled.set(compiled.get() + 1);
        property(&sandbox, &policy, &plan)
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(compiled.get() > count / 2, "only {} of {count} policies compiled", compiled.get());
}

fn allows(policy: &Policy, plan: &Plan, action: Action, path: &std::path::Path) -> bool {
    plan.verdict(policy, Tier::Tools, action, path).permission == Permission::Allow
}

#[test]
fn no_plan_lets_the_box_both_change_and_run_a_file_by_any_of_its_names() {
    for_each_plan(400, |sandbox, policy, plan| {
        let allowed = |action| {
            let names = files(sandbox).into_iter().filter(|file| allows(policy, plan, action, file));
            names.map(|file| file.canonicalize().unwrap()).collect::<Vec<_>>()
        };
        let writable = allowed(Action::Write);
        for file in allowed(Action::Exec) {
            prop_assert!(!writable.contains(&file), "{file:?}");
        }
        Ok(())
    });
}

#[test]
fn a_deny_wins_over_every_grant_of_every_layer() {
    for_each_plan(400, |sandbox, policy, plan| {
        let denied: Vec<_> =
            policy.filesystem.deny.iter().filter_map(|it| it.value.canonicalize().ok()).collect();
        for file in files(sandbox) {
            // Below the home, what no grant shows is a path in the box's own home.
            let real = file.canonicalize().unwrap();
            if denied.iter().any(|denied| real.starts_with(denied)) && !real.starts_with(&sandbox.home) {
                for action in [Action::Read, Action::Write, Action::Exec] {
                    prop_assert!(!allows(policy, plan, action, &file), "{action:?} {file:?}");
                }
            }
        }
        Ok(())
    });
}

#[test]
fn why_agrees_with_what_a_real_box_does() {
    const TRY_EACH: &str = r#"for f; do
        r=- w=- x=-
        [ -s "$f" ] && true <"$f" && r=r
        [ -s "$f" ] && true >>"$f" && w=w
        [ -s "$f" ] && "$f" && x=x
        echo "$r$w$x $f"
    done"#;
    for_each_plan(100, |sandbox, policy, plan| {
        let mut command = sandbox.command(crate::support::binary());
        command.args(["run", "--policy", "../policy.toml"]).args(policy.mode.plan.then_some("--plan"));
        let outcome =
            crate::support::outcome(command.args(["--", "sh", "-c", TRY_EACH, "sh"]).args(files(sandbox)));
        prop_assert_eq!(outcome.code, 0, "{}", outcome.stderr);
        prop_assert_eq!(outcome.stdout.lines().count(), files(sandbox).len());
        for (file, done) in files(sandbox).iter().zip(outcome.stdout.lines()) {
            let said = [(Action::Read, 'r'), (Action::Write, 'w'), (Action::Exec, 'x')]
                .map(|(action, letter)| if allows(policy, plan, action, file) { letter } else { '-' });
            prop_assert_eq!(format!("{} {}", String::from_iter(said), file.display()), done);
        }
        Ok(())
    });
}
