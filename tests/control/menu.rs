//! agentbox's own menu, and what else passes through the run's terminal.

use crate::helpers::{Control, STAND_IN, asking_about_a_server, free_port, server, with_policy};
use crate::support::{Sandbox, eventually, processes_named, send_signal, unique_duration};
use crate::tmux::Tmux;

const KEY: &str = "C-\\";
const MENU: &str = "is paused";

/// Runs a script in a box, and waits until it has printed `ready`.
fn running<'a>(sandbox: &'a Sandbox, script: &str) -> Tmux<'a> {
    sandbox.write("script", script);
    if !sandbox.path("../policy.toml").exists() {
        sandbox.write("../policy.toml", "");
    }
    let tmux = Tmux::start(sandbox);
    tmux.type_line("stty -g > ../before; $AB run --policy ../policy.toml -- bash script; echo status=$?.; stty -g > ../after");
    tmux.wait_for("ready");
    tmux
}

fn open_menu(tmux: &Tmux) -> String {
    tmux.press(KEY);
    tmux.wait_for("back to the box")
}

/// Sends these bytes as the terminal would.
fn send(tmux: &Tmux, bytes: &str) {
    let hex: Vec<_> = bytes.bytes().map(|byte| format!("{byte:x}")).collect();
    let words = ["send-keys", "-H"].into_iter().chain(hex.iter().map(String::as_str));
    tmux.run(&words.collect::<Vec<_>>());
}

/// A menu that has just been drawn takes no yes, so this repeats.
fn answer(tmux: &Tmux, bytes: &str) {
    tmux.settle();
    tmux.repeat_until(|| send(tmux, bytes), |screen| !screen.contains(MENU));
}

fn paste(tmux: &Tmux, text: &str) {
    tmux.run(&["set-buffer", "--", text, ";", "paste-buffer", "-p"]);
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_question_rings_the_bell_and_one_key_in_the_menu_answers_it() {
    let (policy, url) = asking_about_a_server();
    let sandbox = with_policy(&policy);
    let tmux = running(&sandbox, &format!("echo ready; curl -sS {url}"));
    eventually("the bell rings", || tmux.run(&["display", "-p", "#{window_bell_flag}"]) == "1");
    let before = tmux.screen();
    let menu = open_menu(&tmux);
    assert!(menu.contains("api.test") && !menu.contains("ready"), "{menu}");
    answer(&tmux, "y");
    assert!(tmux.wait_for("status=0.").starts_with(&format!("{before}\nserved")));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn one_key_grants_a_recent_denial_and_one_publishes_a_server() {
    let (sandbox, database, own) = (Sandbox::new(), server(), free_port());
    let tmux = running(
        &sandbox,
        &format!(
            "echo inside > index.html; python3 -m http.server -b 127.0.0.1 {own} &> /dev/null &
             until curl -so /dev/null 127.0.0.1:{own}; do sleep 0.02; done; echo ready
             until curl -s 127.0.0.1:{database}; do sleep 0.05; done; sleep 1000"
        ),
    );
    eventually("the refusal is logged", || {
        sandbox.events("net").iter().any(|event| event["port"] == database)
    });
    let menu = open_menu(&tmux);
    assert!(menu.contains(&format!("1  connect to port {database}")), "{menu}");
    assert!(menu.contains(&format!("2  publish port {own}")), "{menu}");
    answer(&tmux, "1");
    tmux.wait_for("served");
    assert!(open_menu(&tmux).contains(&format!("1  publish port {own}")));
    answer(&tmux, "1");
    assert_eq!(sandbox.unboxed(&format!("curl -sS 127.0.0.1:{own}")).ok(), "inside");
    assert!(sandbox.events("grant").iter().all(|event| event["by"] == "the menu"));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn the_menu_takes_a_typed_path_and_says_why_it_refuses_one() {
    let sandbox = Sandbox::new();
    sandbox.write("~/nötes/todo", "buy milk\n");
    let tmux = running(&sandbox, "echo ready; until cat ~/nötes/todo 2>/dev/null; do sleep 0.05; done");
    open_menu(&tmux);
    for (path, result) in [("~/missing", "cannot grant"), ("~/nötes", "buy milk")] {
        tmux.press("o");
        tmux.wait_for("Path to read");
        paste(&tmux, path);
        tmux.wait_for(&format!("{path}_"));
        tmux.press("Enter");
        tmux.wait_for(result);
    }
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn the_menu_pauses_the_box_and_no_key_of_it_reaches_the_program() {
    let (sandbox, marker) = (with_policy("[gate]\nkey = 'f12'"), unique_duration());
    let tmux = running(&sandbox, &format!("setsid sleep {marker} & stty raw; echo ready; head -c2 > got"));
    let stat = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let is = |state| processes_named(&marker).iter().any(|pid| stat(pid).contains(state));
    eventually("the daemon runs", || is("(sleep) S"));
    tmux.press("F12");
    tmux.wait_for(MENU);
    eventually("it is stopped", || is("(sleep) T"));
    tmux.press("F12");
    eventually("it runs again", || is("(sleep) S"));
    send(&tmux, "\x1cz");
    tmux.wait_for("status=0.");
    assert_eq!(sandbox.read("got"), "\x1cz");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_shell_in_the_box_keeps_its_job_in_the_foreground_across_the_menu() {
    let sandbox = Sandbox::new();
    let tmux = running(&sandbox, "PS1=ready: exec bash --norc");
    tmux.type_line("sh -c 'echo wait\"\"ing; read line; echo job=$line'");
    tmux.wait_for("waiting");
    for _ in 0..5 {
        open_menu(&tmux);
        tmux.press("q");
        tmux.wait_for("waiting");
    }
    tmux.type_line("kept");
    assert!(!tmux.wait_for("job=kept").contains("Stopped"));
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_child_that_is_being_forked_when_the_menu_opens_runs_afterwards() {
    let sandbox = Sandbox::new();
    // Its memory makes each fork slow.
    let forker =
        r#"perl -e '$| = 1; $held = "x" x 2e8; print "ready\n"; fork ? wait : kill KILL, $$ until -e "end"'"#;
    let tmux = running(&sandbox, forker);
    for _ in 0..8 {
        open_menu(&tmux);
        tmux.press("q");
        tmux.wait_for("ready");
    }
    sandbox.write("end", "");
    tmux.wait_for("status=0.");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn nothing_printed_or_pasted_opens_or_answers_the_menu() {
    let (policy, url) = asking_about_a_server();
    let sandbox = with_policy(&policy);
    // It prints the key in each encoding, and asks the terminal to type a title that holds it.
    let tmux = running(
        &sandbox,
        &format!(
            r#"curl -sS {url} > fetched & stty raw -echo
            printf '\033[?2004h\034y\033[92;5uy\033]2;\034y\007\033[21t\033[6nready'
            perl -e '$/ = "z"; print scalar <STDIN>' > typed; printf 'all read'; wait"#
        ),
    );
    sandbox.question();
    paste(&tmux, "\x1c");
    tmux.press("z");
    tmux.wait_for("all read");
    assert!(sandbox.read("typed").ends_with("R\x1b[200~\x1c\x1b[201~z"), "{:?}", sandbox.read("typed"));

    open_menu(&tmux);
    tmux.settle();
    paste(&tmux, "y");
    send(&tmux, "yyy");
    send(&tmux, "\x1b]11;y\x07");
    // The form shows that all before it was read.
    tmux.settle();
    tmux.press_until("h", |screen| screen.contains("Host to allow"));
    assert_eq!(sandbox.pending().len(), 1);
    tmux.press("Escape");
    tmux.wait_for("back to the box");
    answer(&tmux, "y");
    tmux.wait_for("status=0.");
    assert_eq!(sandbox.read("fetched"), "served\n");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn the_menu_works_under_the_kitty_keyboard_protocol() {
    let (policy, url) = asking_about_a_server();
    let sandbox = with_policy(&policy);
    let tmux = running(&sandbox, &format!(r"printf '\033[>31u'; echo ready; curl -sS {url}"));
    sandbox.question();
    // With Num Lock on: Ctrl goes down, the key goes down and up, and Ctrl goes up.
    send(&tmux, "\x1b[57442;133u\x1b[92;133u\x1b[92;133:3u\x1b[57442;129:3u");
    tmux.wait_for(MENU);
    answer(&tmux, "\x1b[121;129;121u\x1b[121;129:3u");
    tmux.wait_for("served");
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn the_terminal_is_restored_however_a_run_ends_with_the_menu_open() {
    for script in ["", r"stty raw; printf '\033[?1049h\033[?1003h';"] {
        for by_signal in [false, true] {
            let sandbox = Sandbox::new();
            let tmux = running(&sandbox, &format!("{script} echo ready; exec sleep 1000"));
            open_menu(&tmux);
            if by_signal {
                send_signal(sandbox.ps(&[])[0]["pid"].as_u64().unwrap() as u32, nix::sys::signal::SIGTERM);
            } else {
                sandbox.agentbox(&["stop"]).ok();
            }
            assert!(!tmux.wait_for("status=143.\nouter$").contains(MENU));
            assert_eq!(
                tmux.run(&["display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}"]),
                "0 0 1"
            );
            assert_eq!(sandbox.read("../after"), sandbox.read("../before"));
        }
    }
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn the_box_sets_the_clipboard_only_if_the_policy_allows_it() {
    for (policy, expected) in [("", ""), ("[gate]\nclipboard = true", "planted")] {
        let sandbox = with_policy(policy);
        let tmux =
            running(&sandbox, r"echo ready; read; printf '\033]52;c;%s\007' $(printf planted | base64)");
        tmux.run(&["set", "-s", "set-clipboard", "on"]);
        tmux.press("Enter");
        let screen = tmux.wait_for("status=0.");
        assert_eq!(tmux.run(&["list-buffers", "-F", "#{buffer_sample}"]), expected);
        assert_eq!(screen.contains("gate.clipboard"), expected.is_empty());
    }
}

#[test]
#[ignore = "needs tmux: tests/run --all"]
fn a_dropped_image_is_copied_in_and_no_other_file_is() {
    let sandbox = with_policy(&format!("{}[filesystem]\ndeny = ['~/private']\n", STAND_IN.0));
    sandbox.write_executable("../agent/agent", STAND_IN.1);
    let image = b"\x89PNG\r\n\x1a\n-pixels";
    let shot = sandbox.write("~/Pictures/a shot.png", image);
    let others = [sandbox.write("~/private/b.png", image), sandbox.write("~/key.png", "dummy-secret")];
    std::os::unix::fs::symlink(&shot, sandbox.path("planted.png")).unwrap();
    sandbox.write(
        "script",
        r#"printf '\033[?2004h'; echo ready
        while read -r line; do line=${line#*200~}; line=${line%?[[]201~}; echo "got $line $(tail -c6 "$line" 2>&1)."; done"#,
    );
    let tmux = Tmux::start(&sandbox);
    tmux.type_line("$AB run --policy ../policy.toml -- ../agent/agent '. ./script'");
    assert!(tmux.wait_for("ready").contains("ctrl-\\ opens agentbox's menu"));
    for path in others.iter().chain([&sandbox.path("planted.png")]) {
        paste(&tmux, path.to_str().unwrap());
        tmux.press("Enter");
        tmux.wait_for(&format!("got {} tail:", path.display()));
    }
    assert!(sandbox.events("grant").is_empty());
    paste(&tmux, &format!("'{}' ", shot.display()));
    tmux.press("Enter");
    tmux.wait_for("got /run/agentbox/pasted/1.png pixels.");
    assert_eq!(sandbox.events("grant")[0]["what"], "image");
}
