use crate::support::Sandbox;
use crate::{Agent, fetch, greeter};

fn with_promoted_shell(sandbox: &Sandbox) {
    sandbox.unboxed("mkdir bin && cp /bin/bash bin/shell && cp /bin/bash loose").ok();
}

#[test]
fn without_network_a_promoted_program_misses_a_host_that_its_parent_reaches() {
    let port = greeter();
    let network = format!(
        "[network]\nallow = ['docs.test:{port}']\nhost_ports = [{port}]\nhosts = {{ 'docs.test' = '127.0.0.1' }}"
    );
    let mut sandbox = Sandbox::new();
    with_promoted_shell(&sandbox);
    let get = format!("{}; {}; true", fetch("docs.test", port), fetch("127.0.0.1", port));
    sandbox.write("get", &get);
    let starts = ["bin/shell get", "$(agentbox promote loose) get", "bin/shell -c 'bash get; true'"];
    for start in starts {
        assert_eq!(sandbox.policy(&network).sh(start).ok(), "hello\nhello");
    }
    sandbox.policy(&format!("{network}\n[promoted]\nnetwork = false"));
    assert_eq!(sandbox.sh("bash get").ok(), "hello\nhello");
    for start in starts {
        assert_eq!(sandbox.sh(start).ok(), "", "{start}");
        assert_eq!(sandbox.events("exec").pop().unwrap()["tier"], "promoted");
    }
}

#[test]
fn promoted_programs_share_a_loopback() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /usr/bin/perl /bin/bash bin/").ok();
    let script = "mkfifo up; bin/perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 5, LocalPort => 8000);
        open F, q(>up); close F; sleep 1000' & cat up; bin/bash -c ': > /dev/tcp/127.0.0.1/8000'";
    sandbox.policy("promoted.network = false").sh(script).ok();
}

#[test]
fn a_promoted_program_writes_only_where_the_policy_says() {
    let mut sandbox = Sandbox::new();
    with_promoted_shell(&sandbox);
    // The workspace lies in /tmp, and doesn't become writable along with it.
    for (temporary, error) in [("/var/tmp", "Permission denied"), ("/tmp", "Read-only file system")] {
        sandbox.policy(&format!("promoted.write = ['target', '{temporary}']"));
        let allowed =
            format!("mkdir target/a; : > target/f; mv target/f target/a/; : > {temporary}/f; : > /dev/null");
        sandbox
            .sh(&format!(
                "for i in 1 2; do rm -rf target; mkdir target; bin/shell -ec '{allowed}' || exit; done"
            ))
            .ok();
        for refused in [": > source", ": > ~/f", "rm log", "bin/shell -c \": > source\""] {
            sandbox.sh(&format!("touch log; bin/shell -c '{refused}'")).fails_with(error);
            sandbox.sh(&format!("bash -c '{}'", refused.replace("bin/shell", "bash"))).ok();
        }
        sandbox.sh("rm -r target; ln -s . target; bin/shell -c ': > source'").fails_with(error);
        sandbox
            .agentbox(&["why", "--policy", "../policy.toml", "--tier", "promoted", "write", "source"])
            .exits(1);
    }
}

#[test]
fn a_promoted_program_cannot_borrow_its_parents_authority() {
    let mut sandbox = Sandbox::new();
    with_promoted_shell(&sandbox);
    let peek = "bin/shell -c ': < /proc/$PPID/mem'; exit";
    sandbox.sh(peek).ok();
    sandbox.policy("promoted.network = false").sh(peek).fails_with("Permission denied");
}

#[test]
fn the_harness_starts_a_promoted_program_two_tiers_down() {
    let agent = Agent::new("[promoted]\nwrite = ['/var/tmp']");
    with_promoted_shell(&agent.sandbox);
    let outcome = agent.harness("bin/shell -c 'echo $HOME; : > file'");
    assert_eq!(outcome.fails_with("Permission denied").stdout.trim(), agent.sandbox.home.to_str().unwrap());
    assert_eq!(agent.sandbox.events("exec").pop().unwrap()["tier"], "promoted");
}

#[test]
fn promoted_programs_can_nest_deeper_than_landlock_has_layers() {
    let mut sandbox = Sandbox::new();
    with_promoted_shell(&sandbox);
    sandbox.write("nest", "test $1 = 20 && echo deep || bin/shell nest $(($1 + 1))");
    assert_eq!(sandbox.policy("promoted.write = ['/tmp']").sh("bin/shell nest 0").ok(), "deep");
}

#[test]
fn promoted_write_lifts_no_guard() {
    let mut sandbox = Sandbox::new();
    with_promoted_shell(&sandbox);
    sandbox.write("target/keep", "");
    sandbox.write("docs/page", "");
    sandbox
        .policy("filesystem.protect = ['target/keep', 'docs']\npromoted.write = ['target', 'docs', '/tmp']");
    sandbox.sh("bin/shell -c ': > target/other'").ok();
    for guarded in ["target/keep", "docs/page"] {
        sandbox.sh(&format!("bin/shell -c ': > {guarded}'")).fails_with("Read-only file system");
    }
}
