use crate::support::{Sandbox, eventually, processes_named, unique_duration};
use crate::tmux::Tmux;

/// Starts an interactive shell in a box.
fn inner_shell(sandbox: &Sandbox) -> Tmux<'_> {
    let tmux = Tmux::start(sandbox);
    tmux.type_line("$AB run --env PS1=inner\\$\\  -- bash --norc");
    tmux.wait_for("\ninner$");
    tmux
}

fn status_is(tmux: &Tmux, status: u8) {
    eventually("the outer prompt is back", || tmux.screen().ends_with("outer$"));
    tmux.type_line("echo status=$?.");
    tmux.wait_for(&format!("status={status}."));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn the_box_has_a_terminal_of_its_own_with_the_outer_size_and_type() {
    let mut sandbox = Sandbox::new();
    sandbox.env("COLORTERM", "truecolor");
    let tmux = Tmux::start(&sandbox);
    let show = "echo $TERM $COLORTERM $(stty size) $(stty -g) > $0; stat -Lc %d:%i /dev/stdin > $0.id";
    tmux.type_line(&format!("sh -c '{show}' outer; $AB run -- sh -c '{show}' inner; echo do''ne"));
    tmux.wait_for("done");
    assert!(sandbox.read("inner").contains("truecolor 40 120"));
    assert_eq!(sandbox.read("inner"), sandbox.read("outer"));
    assert_ne!(sandbox.read("inner.id"), sandbox.read("outer.id"));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_resize_reaches_the_program() {
    let sandbox = Sandbox::new();
    let tmux = Tmux::start(&sandbox);
    tmux.type_line(
        "$AB run -- sh -c 'trap \"stty size\" WINCH; echo rea\"\"dy; while sleep 0.05; do :; done'",
    );
    tmux.wait_for("ready");
    tmux.run(&["resize-window", "-x90", "-y25"]);
    tmux.wait_for("25 90");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn ctrl_c_interrupts_the_command_with_or_without_the_keyboard() {
    let sandbox = Sandbox::new();
    for redirection in ["", "< /dev/null"] {
        let tmux = Tmux::start(&sandbox);
        tmux.type_line(&format!("$AB run -- sh -c 'echo rea\"\"dy; sleep 1000; echo more' {redirection}"));
        tmux.wait_for("ready");
        tmux.press("C-c");
        status_is(&tmux, 130);
        drop(tmux);
        eventually("tmux is gone", || {
            processes_named(&format!("{}/tmux", sandbox.root.display())).is_empty()
        });
    }
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn ctrl_z_returns_to_the_outer_shell_and_fg_resumes() {
    let sandbox = Sandbox::new();
    let tmux = Tmux::start(&sandbox);
    let program =
        r#"$SIG{CONT} = sub { print "re", "drawn\n" }; print "rea", "dy\n"; $_ = <STDIN>; print "got $_""#;
    tmux.type_line(&format!("$AB run -- perl -e '{program}'"));
    tmux.wait_for("ready");
    tmux.press("C-z");
    tmux.wait_for("Stopped");
    tmux.type_line("echo out$((1 + 1)); fg");
    assert!(tmux.wait_for("redrawn").contains("out2"));
    tmux.type_line("hello");
    tmux.wait_for("got hello");
    status_is(&tmux, 0);
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn while_agentbox_is_stopped_so_is_the_whole_box() {
    let sandbox = Sandbox::new();
    let tmux = Tmux::start(&sandbox);
    let marker = unique_duration();
    tmux.type_line(&format!("$AB run -- sh -c 'setsid sleep $0 & read line' {marker}"));
    let state = || {
        let stat = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        processes_named(&marker).iter().map(stat).collect::<String>()
    };
    eventually("the daemon runs", || state().contains("(sleep) S"));
    tmux.press("C-z");
    eventually("it is stopped", || state().contains("(sleep) T"));
    tmux.wait_for("Stopped");
    tmux.type_line("fg");
    eventually("it runs again", || state().contains("(sleep) S"));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn ctrl_z_in_a_boxed_shell_stops_only_its_job() {
    let sandbox = Sandbox::new();
    let tmux = inner_shell(&sandbox);
    tmux.type_line("sh -c 'echo rea\"\"dy; exec sleep 1000'");
    tmux.wait_for("ready");
    tmux.press("C-z");
    tmux.wait_for("Stopped");
    tmux.type_line("echo box=$AGENTBOX");
    tmux.wait_for("box=1");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_long_paste_arrives_whole() {
    let sandbox = Sandbox::new();
    let text = "a pasted line with é and a\ttab\n".repeat(4000);
    let source = sandbox.write("../paste", &text);
    let tmux = Tmux::start(&sandbox);
    tmux.type_line(&format!(
        "$AB run -- sh -c 'stty raw -echo; echo rea\"\"dy; head -c {} > got'",
        text.len()
    ));
    tmux.wait_for("ready");
    tmux.run(&["load-buffer", source.to_str().unwrap(), ";", "paste-buffer", "-r"]);
    status_is(&tmux, 0);
    assert!(sandbox.read("got") == text);
}

// The program dies with the alternate screen, mouse reports and raw input on, and the cursor hidden.
#[test]
#[ignore = "needs tmux: tests/run --all"]
fn the_terminal_is_restored_after_a_kill() {
    let sandbox = Sandbox::new();
    let tmux = Tmux::start(&sandbox);
    let modes = || tmux.run(&["display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}"]);
    let program = r#"stty raw; printf "\033[?1049h\033[?1003h\033[?2004h\033[?25l"; head -c1; kill -KILL $$"#;
    tmux.type_line(&format!("stty -g > before; $AB run -- sh -c '{program}'; stty -g > after; echo do''ne"));
    eventually("the modes are on", || modes() == "1 1 0");
    tmux.press("x");
    tmux.wait_for("done");
    assert_eq!(modes(), "0 0 1");
    assert_eq!(sandbox.read("after"), sandbox.read("before"));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn in_a_pipeline_the_keyboard_is_taken_only_on_demand() {
    let sandbox = Sandbox::new();
    let tmux = Tmux::start(&sandbox);
    let pager = "sh -c 'read piped; echo $piped; read typed < /dev/tty; echo pager=$typed; touch finished'";
    tmux.type_line(&format!(
        "$AB run -- sh -c 'echo rea\"\"dy; until test -e finished; do sleep 0.05; done' | {pager}"
    ));
    tmux.wait_for("ready");
    tmux.type_line("keys");
    tmux.wait_for("pager=keys");
    status_is(&tmux, 0);

    tmux.type_line("$AB run -- sh -c 'echo as\"\"king; read answer; echo box=$answer' | cat");
    tmux.wait_for("asking");
    tmux.type_line("yes");
    tmux.wait_for("box=yes");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_background_run_leaves_the_keyboard_alone_until_fg() {
    let sandbox = Sandbox::new();
    let tmux = Tmux::start(&sandbox);
    tmux.type_line("set -b; $AB run -- sh -c 'echo rea\"\"dy; read answer; echo box=$answer' &");
    tmux.wait_for("ready");
    tmux.wait_for("Stopped");
    tmux.type_line("echo resu''med; fg");
    tmux.wait_for("resumed");
    tmux.type_line("yes");
    tmux.wait_for("box=yes");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn closing_the_terminal_ends_the_box() {
    let sandbox = Sandbox::new();
    let marker = unique_duration();
    let tmux = inner_shell(&sandbox);
    tmux.type_line(&format!("sleep {marker}"));
    eventually("it runs", || !processes_named(&marker).is_empty());
    drop(tmux);
    eventually("it is gone", || processes_named(&marker).is_empty());
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_program_that_ignores_the_hangup_reads_the_end_of_its_terminal() {
    let sandbox = Sandbox::new();
    let tmux = Tmux::start(&sandbox);
    tmux.type_line("$AB run -- sh -c 'trap \"\" HUP; echo rea\"\"dy; cat; touch ended'");
    tmux.wait_for("ready");
    drop(tmux);
    eventually("it reads the end", || sandbox.path("ended").exists());
}
