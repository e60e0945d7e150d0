//! However a program meets W^X, it is told, and so are the log and the exit report.

use crate::support::Sandbox;

fn with_copy() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.unboxed("cp /bin/true tool && mkdir bin && cp tool bin").ok();
    sandbox
}

fn denied(sandbox: &Sandbox) -> Vec<String> {
    let events = [sandbox.events("exec"), sandbox.events("promote")].concat();
    let denied = events.iter().filter(|event| event["decision"] == "deny");
    denied.map(|event| event["path"].as_str().unwrap().to_owned()).collect()
}

// make asks first, and never comes to the exec.
#[test]
fn a_refusal_by_access_is_told_logged_and_learned_from() {
    let sandbox = with_copy();
    assert_eq!(sandbox.sh("test -x bin/tool 2>&1").ok(), "");
    let told = sandbox.sh("test -x tool 2>&1");
    assert!(told.exits(1).stdout.starts_with("agentbox: cannot run "), "{told:?}");
    assert_eq!(denied(&sandbox), [sandbox.path("tool").to_str().unwrap()]);
    sandbox.agentbox(&["init", "--from-log", "--yes"]).ok();
    assert!(sandbox.read("agentbox.toml").contains("tool"));
}

#[test]
fn a_shell_that_tests_what_it_failed_to_run_is_told_once() {
    let sandbox = with_copy();
    let script = r#"use filetest "access"; exec("./tool") or -x "tool" or -x "./tool""#;
    assert_eq!(sandbox.run(&["perl", "-e", script]).stderr.matches("cannot run").count(), 1);
    assert_eq!(denied(&sandbox).len(), 1);
}

#[test]
fn a_refusal_by_mmap_is_told_and_logged() {
    let sandbox = with_copy();
    sandbox.write("data", [0; 4096]);
    let map = |file: &str, flags: &str| {
        let script = format!(
            "import mmap, os; mmap.mmap({file}, 4096, mmap.{flags}, mmap.PROT_READ | mmap.PROT_EXEC)"
        );
        sandbox.run(&["python3", "-c", &script])
    };
    map("os.open('bin/tool', 0)", "MAP_PRIVATE").ok();
    for (file, flags) in [("tool", "MAP_PRIVATE"), ("bin/tool", "MAP_SHARED"), ("data", "MAP_PRIVATE")] {
        map(&format!("os.open('{file}', 0)"), flags).fails_with("agentbox: cannot load");
        assert_eq!(denied(&sandbox), [sandbox.path(file).to_str().unwrap()]);
    }
    // A JIT compiler goes on without its nameless file, so its output stays clean.
    let nameless = map("(os.ftruncate(fd := os.memfd_create('jit'), 4096), fd)[1]", "MAP_SHARED");
    assert!(!nameless.fails_with("PermissionError").stderr.contains("agentbox:"));
    assert_eq!(denied(&sandbox).len(), 1);
}

#[test]
fn the_exit_report_names_what_was_refused() {
    let sandbox = with_copy();
    let script = "exec 2> /dev/null; for n in 1 2 3 4 5; do cp tool t$n; ./t$n; done; true";
    let report = sandbox.sh(script).stderr;
    assert!(report.contains("refused to run or load t1, t2, t3 and 2 more"), "{report}");
    assert!(!sandbox.sh("bin/tool").stderr.contains("refused"));
}
