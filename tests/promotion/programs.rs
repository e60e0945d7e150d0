use crate::support::Sandbox;
use crate::{promotions, sha256};

#[test]
fn a_program_in_a_build_directory_runs_and_is_logged_with_its_hash() {
    let sandbox = Sandbox::new();
    for directory in [
        "target/debug",
        "a/b/build",
        "bin",
        "dist",
        "out",
        "x/node_modules/.bin",
        ".venv/bin",
        "venv",
        ".tox",
    ] {
        let script =
            format!("mkdir -p {directory} && cp /bin/echo {directory}/tool && {directory}/tool 'a b' c");
        assert_eq!(sandbox.sh(&script).ok(), "a b c");
    }
    let promoted = &sandbox.events("promote")[0];
    assert_eq!(promoted["path"], sandbox.path(".tox/tool").to_str().unwrap());
    assert_eq!(promoted["sha256"], sha256("/bin/echo"));
    let started = sandbox.events("exec").pop().unwrap();
    assert_eq!(started["argv"], serde_json::json!([".tox/tool", "a b", "c"]));
    assert_eq!(started["sha256"], promoted["sha256"]);
}

#[test]
fn a_refusal_is_eacces_and_one_line_with_the_remedy() {
    let mut sandbox = Sandbox::new();
    let attempt = ["perl", "-e", r#"exec("./tool", "ran") or print $! + 0"#];
    sandbox.unboxed("cp /bin/echo tool").ok();
    let refused = sandbox.flags(&["--quiet"]).run(&attempt);
    assert_eq!(refused.stdout, libc::EACCES.to_string());
    let [line] = refused.stderr.lines().collect::<Vec<_>>()[..] else { panic!("{refused:?}") };
    assert!(
        ["agentbox: ", "./tool", "noexec", "exec.promote", "agentbox promote"]
            .iter()
            .all(|part| line.contains(part))
    );
    assert_eq!(sandbox.events("exec").pop().unwrap()["decision"], "deny");
    assert_eq!(
        sandbox.sh("./tool 2> caught; grep -c noexec caught").ok(),
        "1",
        "it goes to that process's stderr"
    );

    assert_eq!(sandbox.policy("exec.promote = ['tool']").run(&attempt).ok(), "ran");
}

#[test]
fn a_link_does_not_bring_a_file_under_promote() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir bin && cp /bin/echo tool && ln -s ../tool bin/link && bin/link").exits(126);
    sandbox.sh("cp tool bin/real && ln -s bin/real link && ./link").ok();
}

#[test]
fn every_run_of_an_installed_program_is_logged() {
    let sandbox = Sandbox::new();
    sandbox.sh("for n in $(seq 50); do /bin/true $n; done").ok();
    let runs = sandbox.events("exec").into_iter().filter(|event| event["path"] == "/bin/true");
    let arguments: Vec<_> = runs.map(|event| event["argv"][1].as_str().unwrap().to_owned()).collect();
    assert_eq!(arguments, (1..=50).map(|number| number.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_link_that_led_to_an_installed_program_is_judged_afresh() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /bin/echo bin/built && cp /bin/echo tool").ok();
    let relink = r#"my $link = shift; $| = 1;
        for my $target (@ARGV) { unlink $link; symlink $target, $link; system $link, "ran" }"#;
    let (built, tool) = (sandbox.path("bin/built"), sandbox.path("tool"));
    let targets = ["/bin/true", "/bin/true", "/bin/true", built.to_str().unwrap(), tool.to_str().unwrap()];
    for link in ["/tmp/link", "./link", sandbox.path("link").to_str().unwrap()] {
        let outcome = sandbox.run(&[&["perl", "-e", relink, link], &targets[..]].concat());
        assert_eq!(outcome.ok(), "ran");
        assert!(outcome.stderr.contains("exec.promote"), "{outcome:?}");
        assert_eq!(sandbox.events("exec").pop().unwrap()["decision"], "deny");
    }
}

#[test]
fn a_file_without_the_execute_bit_fails_as_it_does_outside() {
    let sandbox = Sandbox::new();
    let script = "mkdir -p bin; cat /bin/true > bin/tool; bin/tool; echo $?; bin/none; echo $?; bin; echo $?";
    let (inside, outside) = (
        sandbox.run(&["sh", "-c", &format!("exec 2>&1; {script}")]),
        sandbox.unboxed(&format!("exec 2>&1; {script}")),
    );
    assert_eq!(inside.stdout, outside.stdout);
}

#[test]
fn a_promoted_program_sees_what_it_would_outside() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /bin/sh bin/real && ln -s real bin/alias").ok();
    sandbox.write("show", "readlink /proc/$$/exe; cat /proc/$$/comm; echo $0 $V; cat <&7; grep -E 'Sig(Ign|Blk)|Tracer' /proc/$$/status | sed -E 's/[0-9a-f]{9}//'");
    let script = "trap '' PIPE; echo seven | V=set bin/alias -c '. ./show' name 7<&0 10<&- 3<&-";
    let keep = |output: String| output.lines().take(7).map(String::from).collect::<Vec<_>>();
    let inside = keep(sandbox.run(&["bash", "-c", script]).ok());
    assert_eq!(inside[..4], [sandbox.path("bin/real").to_str().unwrap(), "alias", "name set", "seven"]);
    assert_eq!(inside, keep(crate::support::outcome(sandbox.command("/bin/bash").args(["-c", script])).ok()));
    assert_eq!(
        sandbox.sh("bin/real -c 'ls /proc/$$/fd'").ok(),
        "0\n1\n2",
        "no descriptor of ours is left open"
    );
}

#[test]
fn a_promoted_program_can_start_itself_again() {
    let sandbox = Sandbox::new();
    let script = "mkdir bin; cp /bin/sh bin/sh; ln -s /proc/self/exe me
        bin/sh -c '/proc/self/exe -c \"echo one\"; /proc/$$/exe -c \"echo two\"; ./me -c \"echo three\"'";
    assert_eq!(sandbox.sh(script).ok(), "one\ntwo\nthree");
}

#[test]
fn every_way_to_exec_is_promoted() {
    let sandbox = Sandbox::new();
    let ways = "
import os, subprocess, threading
subprocess.run(['bin/echo', 'vfork'])
os.waitpid(os.posix_spawn('bin/echo', ['echo', 'spawn'], {}), 0)
subprocess.run(['echo', 'path'], env={'PATH': 'none:bin'})
subprocess.run(['bin/echo', '-n'] + [''] * 100000, stdout=subprocess.DEVNULL, check=True)
if os.fork() == 0:
    os.execve(os.open('bin/echo', os.O_RDONLY), ['echo', 'descriptor'], {})
os.wait()
threading.Thread(target=os.execv, args=('bin/echo', ['echo', 'thread'])).start()
threading.Event().wait()";
    sandbox.unboxed("mkdir bin && cp /bin/echo bin/").ok();
    assert_eq!(sandbox.run(&["/usr/bin/python3", "-c", ways]).ok(), "vfork\nspawn\npath\ndescriptor\nthread");
    assert_eq!(sandbox.run(&["bin/echo", "as CMD"]).ok(), "as CMD");
}

#[test]
fn a_copy_is_reused_until_the_file_is_rebuilt() {
    let sandbox = Sandbox::new();
    let script = "mkdir bin; cp /bin/true bin/tool; for i in 1 2 3; do bin/tool; echo $?; done; cp /bin/false bin/tool; bin/tool; echo $?";
    assert_eq!(sandbox.sh(script).ok(), "0\n0\n0\n1");
    assert_eq!(promotions(&sandbox), [sha256("/bin/true"), sha256("/bin/false")]);
}

#[test]
fn a_rewrite_in_the_same_instant_is_never_missed() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /bin/cat bin/tool && printf 00 >> bin/tool").ok();
    let rewrite = r#"for my $n (10 .. 60) {
        open(F, "+<bin/tool"); seek(F, -2, 2); print F $n; close F;
        substr(`bin/tool /proc/self/exe`, -2) eq $n or die "stale at $n" }"#;
    sandbox.run(&["perl", "-e", rewrite]).ok();
}

#[test]
fn a_running_program_keeps_its_old_copy() {
    let script = "mkdir bin; cp /bin/sh bin/tool; mkfifo up go
        bin/tool -c 'echo > up; read x < go; cmp /proc/$$/exe /bin/sh && echo old' &
        read x < up; cp /bin/echo bin/tool; bin/tool new; echo > go; wait";
    assert_eq!(Sandbox::new().sh(script).ok(), "new\nold");
}

#[test]
fn a_path_can_turn_from_a_program_into_a_directory_and_back() {
    let script = "set -e; mkdir bin; cp /bin/echo bin/x; bin/x 1; rm bin/x; mkdir bin/x; cp /bin/echo bin/x/y
        bin/x/y 2; rm -r bin/x; cp /bin/echo bin/x; bin/x 3";
    assert_eq!(Sandbox::new().sh(script).ok(), "1\n2\n3");
}

#[test]
fn many_first_runs_at_once_share_one_copy() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /bin/echo bin/tool && head -c 20000000 /dev/zero >> bin/tool").ok();
    assert_eq!(sandbox.sh("for i in $(seq 200); do bin/tool ran & done | grep -c ran").ok(), "200");
    assert_eq!(promotions(&sandbox).len(), 1);
}

#[test]
fn a_parallel_make_runs_what_it_builds() {
    let sandbox = Sandbox::new();
    let rules =
        "all: $(addprefix out/,$(shell seq 40))\nout/%:\n\t@mkdir -p out; cp /bin/echo $@ && $@ built\n";
    sandbox.write("Makefile", rules);
    assert_eq!(sandbox.sh("make -j8 | grep -c built").ok(), "40");
}

#[test]
fn the_store_drops_old_copies_and_makes_them_again() {
    let sandbox = Sandbox::new();
    let script = r#"mkdir "bin"; system("cp /bin/true bin/0");
        for (1 .. 1030, 0) { link("bin/0", "bin/$_") } for (0 .. 1030, 0) { system("bin/$_") == 0 or die }"#;
    sandbox.run(&["perl", "-e", script]).ok();
    assert_eq!(promotions(&sandbox).len(), 1032);
}

#[test]
fn strict_promotes_nothing_unasked() {
    let mut sandbox = Sandbox::new();
    sandbox.sh("mkdir bin; cp /bin/true bin/; bin/true").ok();
    sandbox.flags(&["--profile", "strict"]).sh("bin/true").exits(126);
    sandbox.sh("echo 'int main(void) {}' | cc -xc -o made - && ./made").exits(126);
    assert_eq!(promotions(&sandbox), [""; 0]);
}
