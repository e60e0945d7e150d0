//! The menu, pasted images and login pages, under the real harnesses.

use std::process::Stdio;

use serde_json::Value;

use crate::harnesses::{CLAUDE, KEY, accept_claude_codes_trust_dialog, shell};
use crate::lab::{Lab, assert_has, eventually};
use crate::screens::Screen;
use crate::support::{Background, outcome};

/// An abstract socket in the lab's own network namespace.
const DISPLAY: &str = ":4242";
const READ_CLIPBOARD: &str = "xclip -selection clipboard -target image/png -out";
const MAKE_IMAGE: &str = r"
import struct, sys, zlib
chunk = lambda kind, data: struct.pack('>I', len(data)) + kind + data + struct.pack('>I', zlib.crc32(kind + data))
head, pixels = struct.pack('>IIBBBBB', 64, 64, 8, 0, 0, 0, 0), zlib.compress((b'\0' + bytes(range(64))) * 64)
open(sys.argv[1], 'wb').write(b'\x89PNG\r\n\x1a\n' + chunk(b'IHDR', head) + chunk(b'IDAT', pixels) + chunk(b'IEND', b''))
";

/// Starts a display, and a program that holds an image in its clipboard.
pub fn copy_an_image(lab: &mut Lab) -> [Background; 2] {
    lab.sandbox.env("DISPLAY", DISPLAY);
    outcome(&mut lab.unboxed(&["python3", "-c", MAKE_IMAGE, "../shot.png"])).ok();
    let start = |line: &str| {
        let mut command = lab.unboxed(&line.split(' ').collect::<Vec<_>>());
        Background(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    };
    let mut display =
        start(&format!("Xvfb {DISPLAY} -displayfd 1 -nolisten unix -extension GLX -screen 0 64x64x8"));
    assert!(!display.line().is_empty(), "Xvfb didn't start");
    let owner = start("xclip -quiet -selection clipboard -target image/png -in ../shot.png");
    let read = || outcome(&mut lab.unboxed(&["sh", "-c", READ_CLIPBOARD]));
    eventually("the clipboard has the image", || read().stdout.contains("PNG"));
    [owner, display]
}

fn model_got_an_image(lab: &Lab) -> bool {
    // A request for a title has no tools, and may go to another model.
    let is_turn = |request: &Value| request["asked"].to_string().contains(r#""tools":[{"#);
    lab.requests().iter().any(|request| request["has_image"] == true && is_turn(request))
}

/// Picks the menu's row that has this text. A menu that has just been drawn takes no yes, so it repeats.
fn choose(screen: &Screen<'_>, text: &str) {
    screen.press("C-\\");
    let menu = screen.wait_for("back to the box");
    let row =
        menu.lines().find(|line| line.contains(text)).unwrap_or_else(|| panic!("no {text} in:\n{menu}"));
    screen.settle();
    let is_done = |screen: &str| !screen.contains(row.trim_end());
    screen.press_until(&row.trim_start_matches([' ', '>'])[..1], is_done);
    screen.settle();
    // Only a question of the harness's own keeps the menu open.
    if screen.screen().contains("is paused") {
        leave_menu(screen);
    }
}

/// Keys that agentbox reads at one time don't count as presses.
fn leave_menu(screen: &Screen<'_>) {
    screen.press("q");
    eventually("the menu closes", || !screen.screen().contains("is paused"));
}

/// One conversation that needs a host, a published port, a sibling repository and an image.
fn prepare_session(lab: &mut Lab) -> [Background; 2] {
    lab.sandbox.unboxed("git init -q ~/src/library").ok();
    let policy = lab.sandbox.read("../policy.toml").replace(
        "[network]\n",
        "[network]\nunlisted = 'ask'\ndeny = ['*.githubusercontent.com', 'github.com', '*.github.com']\n",
    );
    let pinned = policy.replace("[network.hosts]\n", "[network.hosts]\n'docs.test' = '127.0.0.1'\n");
    lab.sandbox.write("../policy.toml", pinned + "[gate]\ntimeout = '5m'\n");
    lab.sandbox.write("index.html", "from the dev server");
    lab.sandbox.write(
        "work",
        format!(
            "python3 -m http.server -b 127.0.0.1 5173 >/dev/null 2>&1 &
             curl -so /dev/null -w 'fetched-%{{http_code}} ' -k https://docs.test/
             until curl -so /dev/null 127.0.0.1:5173; do sleep 0.1; done; touch serving
             until cd ~/src/library 2>/dev/null; do sleep 0.1; done; kill $!
             echo written > note; touch .git/config 2>/dev/null || printf 'guarded '
             DISPLAY={DISPLAY} {READ_CLIPBOARD} 2>&1"
        ),
    );
    lab.script(&[shell("sh work")]);
    copy_an_image(lab)
}

/// `furniture` is part of what the harness draws once, around the conversation.
fn hold_session(lab: &Lab, screen: &Screen<'_>, furniture: &str) {
    screen.submit("first prompt");
    eventually("the fetch waits", || lab.sandbox.agentbox(&["ps"]).stdout.contains("docs.test"));
    choose(screen, "docs.test");
    eventually("the server is up", || lab.sandbox.path("serving").exists());
    choose(screen, "publish port 5173");
    assert_eq!(outcome(&mut lab.unboxed(&["curl", "-sS", "127.0.0.1:5173"])).ok(), "from the dev server");

    screen.press("C-\\");
    screen.wait_for("back to the box");
    screen.press("w");
    screen.wait_for("Path to write");
    screen.run(&["send-keys", "-l", "~/src/library"]);
    screen.wait_for("~/src/library_");
    screen.press("Enter");
    screen.wait_for("read-only");
    leave_menu(screen);

    screen.wait_for("MOCK_DONE");
    eventually("the screen is whole", || {
        let text = screen.screen();
        [furniture, "MOCK_DONE"].iter().all(|part| text.matches(part).count() == 1)
            && text.contains("first prompt")
            && !text.contains("back to the box")
    });
    assert_has(&lab.results()[0], "fetched-404 guarded Error: Can't open display");
    assert_eq!(lab.sandbox.read("~/src/library/note"), "written\n");

    assert!(!model_got_an_image(lab));
    paste_image(lab, screen, "[Image #1]");
}

fn paste_image(lab: &Lab, screen: &Screen<'_>, shown_as: &str) {
    screen.press_until("C-v", |screen| screen.contains(shown_as));
    screen.submit(" what is this");
    // Gemini asks before it reads a file outside the workspace.
    screen.press_until("Enter", |_| model_got_an_image(lab));
}

#[test]
fn under_claude_code_the_menu_grants_a_host_a_port_and_a_path_and_an_image_is_pasted() {
    let mut lab = Lab::with_tls();
    CLAUDE.configure(&mut lab);
    accept_claude_codes_trust_dialog(&mut lab);
    lab.sandbox.env("ANTHROPIC_AUTH_TOKEN", KEY);
    lab.sandbox.write("~/.claude/settings.json", r#"{"skipDangerousModePermissionPrompt": true}"#);
    let _desktop = prepare_session(&mut lab);
    let screen = Screen::open(&lab, "claude --dangerously-skip-permissions");
    screen.wait_for("bypass permissions");
    hold_session(&lab, &screen, "Claude Code v");
}

#[test]
fn under_codex_the_menu_grants_a_host_a_port_and_a_path_and_an_image_is_pasted() {
    let mut lab = Lab::with_tls();
    let provider = "model_provider = 'lab'\n[model_providers.lab]\nname = 'lab'\n\
                    base_url = 'https://api.openai.com/v1'\nenv_key = 'OPENAI_API_KEY'";
    let trust = format!("[projects.{:?}]\ntrust_level = 'trusted'", lab.sandbox.workspace);
    lab.sandbox.write("~/.codex/config.toml", format!("{provider}\n{trust}\n"));
    lab.sandbox.env("OPENAI_API_KEY", KEY);
    let _desktop = prepare_session(&mut lab);
    let screen = Screen::open(&lab, "codex");
    screen.wait_for("shortcuts");
    hold_session(&lab, &screen, "OpenAI Codex");
}

/// `shown` is on the harness's screen.
pub fn is_redrawn_and_takes_an_image(lab: &Lab, screen: &Screen<'_>, shown: &str, image_shown_as: &str) {
    screen.press("C-\\");
    screen.wait_for("back to the box");
    leave_menu(screen);
    screen.wait_for(shown);
    assert!(!model_got_an_image(lab));
    paste_image(lab, screen, image_shown_as);
}

#[test]
fn the_logins_of_claude_code_and_codex_open_in_the_hosts_browser_and_finish() {
    for login in [&["claude", "auth", "login"][..], &["codex", "login"]] {
        let mut lab = Lab::with_tls();
        CLAUDE.configure(&mut lab);
        let browser = lab
            .sandbox
            .write_executable("~/browser", "#!/bin/sh\necho \"$1\" > ~/draft; mv ~/draft ~/page\n");
        lab.sandbox.env("BROWSER", browser);
        let mut run = Background(
            lab.boxed(login)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("the browser opens", || lab.sandbox.path("~/page").exists());
        // The harness's own answer sends the browser on, to a page that the fake server lacks.
        let follow = "curl -sSL --connect-to :443:127.0.0.1:443 --cacert ../ca.pem \"$(cat ~/page)\"";
        outcome(&mut lab.unboxed(&["sh", "-c", follow])).ok();
        eventually("the login ends", || run.0.try_wait().unwrap().is_some());
        assert_eq!(run.wait(), 0);
    }
}
