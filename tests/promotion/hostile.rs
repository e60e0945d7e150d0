use std::collections::HashSet;

use crate::promotions;
use crate::support::Sandbox;

#[test]
fn whatever_runs_has_the_logged_hash_however_its_source_is_raced() {
    let sandbox = Sandbox::new();
    sandbox
        .unboxed(
            "mkdir bin && cp /usr/bin/sha256sum bin/tool && cp bin/tool bin/other && echo more >> bin/other",
        )
        .ok();
    let race = r#"
        my @racers = map { my $act = $_; fork or do { my $n; $act->(++$n) while 1 } } (
            sub { open(F, "+<bin/tool") and seek(F, -4, 2) and print F pack("N", $_[0]); close F },
            sub { link("bin/other", "bin/new"); rename("bin/tool", "bin/other"); rename("bin/new", "bin/tool") },
            sub { symlink($_[0] % 2 ? "tool" : "other", "bin/l"); rename("bin/l", "bin/link") },
        );
        system($_ % 2 ? "bin/tool" : "bin/link", "/proc/self/exe") for 1 .. 300;
        kill KILL => @racers"#;
    let output = sandbox.run(&["perl", "-e", race]).ok();
    let ran: Vec<&str> = output.lines().map(|line| &line[..64]).collect();
    let logged: Vec<String> =
        sandbox.events("exec").iter().filter_map(|event| Some(event["sha256"].as_str()?.into())).collect();
    assert!(ran.iter().collect::<HashSet<_>>().len() > 1, "the race changed nothing");
    assert_eq!(ran, logged);
    let promoted: HashSet<String> = promotions(&sandbox).into_iter().collect();
    assert!(logged.iter().all(|hash| promoted.contains(hash)));
}

#[test]
fn odd_files_are_refused_at_once() {
    let sandbox = Sandbox::new();
    let setup = "mkdir bin; mkfifo -m 755 bin/fifo; ln -s /dev/zero bin/device; ln -s loop bin/loop
        cp /bin/true bin/sparse; truncate -s 1T bin/sparse; cp /bin/true bin/fine";
    let attempts = "for f in fifo device loop sparse; do bin/$f && echo ran $f; agentbox promote bin/$f; done
        agentbox promote /proc/self/environ; agentbox promote bin; bin/fine && echo alive";
    let outcome = sandbox.run(&["timeout", "60", "sh", "-c", &format!("{setup}\n{attempts}")]);
    assert_eq!(outcome.ok(), "alive");
    assert!(outcome.stderr.contains("over 2 GiB"), "{outcome:?}");
    assert_eq!(promotions(&sandbox).len(), 1);
}

#[test]
fn promotion_reads_nothing_that_the_box_could_not() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin ../outside && for f in ../outside/tool bin/denied bin/unreadable; do cp /bin/cat $f; done").ok();
    sandbox
        .unboxed(
            "chmod 100 bin/unreadable && ln -s $PWD/../outside/tool bin/out && ln -s denied bin/to-denied",
        )
        .ok();
    sandbox
        .unboxed("ln -s /proc/1/root$PWD/../outside/tool bin/through-init && ln -s /proc/1/exe bin/init")
        .ok();
    sandbox.unboxed("bin/out /dev/null && bin/to-denied /dev/null && bin/unreadable /dev/null").ok();

    sandbox.policy("filesystem.deny = ['bin/denied']");
    let names = "out denied to-denied unreadable through-init init";
    assert_eq!(
        sandbox
            .sh(&format!("for f in {names}; do bin/$f /proc/self/exe; agentbox promote bin/$f; done | wc -c"))
            .ok(),
        "0"
    );
    assert_eq!(promotions(&sandbox), [""; 0]);
}

#[test]
fn a_slow_copy_holds_up_no_other_exec() {
    let sandbox = Sandbox::new();
    sandbox
        .unboxed(
            "mkdir bin && cp /bin/true bin/small && cp /bin/true bin/large && truncate -s 400M bin/large",
        )
        .ok();
    // The large one waits in its exec while the shell starts others.
    let script = format!(
        "bin/large & until grep -qs '^{} ' /proc/$!/syscall; do :; done; bin/small; wait",
        libc::SYS_execve
    );
    sandbox.run(&["timeout", "300", "sh", "-c", &script]).ok();
    let order: Vec<_> =
        sandbox.events("promote").iter().map(|event| event["path"].as_str().unwrap().to_owned()).collect();
    assert!(order[0].ends_with("small") && order[1].ends_with("large"), "{order:?}");
}

#[test]
fn a_full_stderr_does_not_hold_up_a_refusal() {
    let script = r#"use Fcntl; pipe(R, W); fcntl(W, F_SETFL, O_NONBLOCK); 1 while syswrite(W, "x" x 512);
        fcntl(W, F_SETFL, 0); open(STDERR, ">&W"); system("cp /bin/true ."); exec("./true") or print $! + 0"#;
    assert_eq!(Sandbox::new().run(&["timeout", "60", "perl", "-e", script]).ok(), libc::EACCES.to_string());
}

#[test]
fn a_refusal_shows_a_hostile_name_as_text() {
    let refused =
        Sandbox::new().sh(r#"name=$(printf './a\033[2J\nb'); cp /bin/true "$name"; "$name" 2>&1 | head -1"#);
    assert!(refused.ok().starts_with(r"agentbox: cannot run ./a\u{1b}[2J\nb: "), "{refused:?}");
}

#[test]
fn the_trampoline_does_nothing_unasked_and_bad_pointers_are_only_errors() {
    let sandbox = Sandbox::new();
    sandbox.run(&["/run/agentbox/sealed/start"]).exits(126);
    let calls = format!(
        r#"my $p = "/bin/true"; print syscall({0}, $_, 8, 8) < 0 ? $! + 0 : 0, " " for 0, -1, $p;
        print syscall(0x6162, -1, 0) < 0 ? $! + 0 : 0; exec "/bin/true""#,
        libc::SYS_execve
    );
    assert_eq!(sandbox.run(&["perl", "-e", &format!("$| = 1; {calls}")]).ok(), "14 14 14 38");
}

#[test]
fn no_spelling_of_a_path_keeps_an_exec_out_of_the_log() {
    let sandbox = Sandbox::new();
    let script = "ln -s /proc/self/root r; exec 7</bin/echo
        for p in r/bin/echo /proc/self/root/bin/echo /proc/$$/root/bin/echo /dev/fd/7 /proc/$$/fd/7 /proc/self/../self/fd/7; do $p ran; done; true";
    let ran = sandbox.sh(script).ok().lines().count();
    let logged = sandbox.events("exec").iter().filter(|event| event["argv"][1] == "ran").count();
    assert!(ran >= 2 && ran == logged, "{ran} ran, {logged} logged");
}
