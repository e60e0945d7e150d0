//! The full-screen interfaces, under tmux.

use std::ops::Deref;

use crate::console::{copy_an_image, is_redrawn_and_takes_an_image};
use crate::harnesses::{
    CLAUDE, GEMINI, KEY, OPENCODE, PI, accept_claude_codes_trust_dialog, call, exact_shell, shell,
};
use crate::lab::{Lab, assert_has, eventually};
use crate::tmux::Tmux;

pub const MENU_HINT: &str = "ctrl-\\ opens agentbox's menu, to allow a host, a port or a path";

pub struct Screen<'a>(Tmux<'a>);

impl<'a> Deref for Screen<'a> {
    type Target = Tmux<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a> Screen<'a> {
    pub fn open(lab: &'a Lab, command: &str) -> Self {
        let screen = Self(Tmux::start(&lab.sandbox));
        screen.start(command);
        screen
    }

    pub fn start(&self, command: &str) {
        // What the last run left must be gone before anyone looks.
        self.run(&["send-keys", "-R"]);
        self.type_line(&format!(
            "clear; sh ../enter $AB run --policy ../policy.toml -- {command}; echo status=$?"
        ));
    }

    /// Waits for a clean exit, and returns what agentbox printed during the run.
    pub fn own_lines_at_exit(&self) -> Vec<String> {
        let text = self.wait_for("status=0");
        text.lines().filter_map(|line| line.trim_end().strip_prefix("agentbox: ")).map(String::from).collect()
    }

    /// Takes the selected choice of a dialog. A key that comes too early is ignored, so it repeats.
    pub fn answer(&self, question: &str) {
        self.wait_for(question);
        self.press_until("Enter", |screen| !screen.contains(question));
    }

    pub fn submit(&self, prompt: &str) {
        self.settle();
        let before = self.screen();
        self.run(&["send-keys", "-l", "--", prompt]);
        // A hint may name the same command.
        let is_typed = |line: &str| line.contains(prompt) && !before.lines().any(|old| old == line);
        self.wait_until(prompt, |screen| screen.lines().any(is_typed));
        // An Enter right behind the text would be taken for part of a paste.
        self.settle();
        self.press("Enter");
    }
}

const ANSWER: &str = "answer-42";

/// The first call prints and then hangs, with a child in the background.
fn lab_that_hangs(mut lab: Lab) -> Lab {
    let hang = "sleep 311 & echo streamed-$((1+1)); sleep 312";
    lab.script(&[exact_shell(hang), shell("echo answer-$((6*7))")]);
    lab
}

fn sleepers(lab: &Lab) -> String {
    lab.sandbox.agentbox(&["enter", "--", "pgrep", "-cxf", "sleep 31[12]"]).stdout.trim().into()
}

fn streams_stops_and_answers(lab: &Lab, screen: &Screen<'_>, stop: impl Fn()) {
    screen.submit("first prompt");
    screen.wait_for("streamed-2");
    eventually("the command runs", || sleepers(lab) == "2");
    stop();
    answers_once_stopped(lab, screen);
}

fn answers_once_stopped(lab: &Lab, screen: &Screen<'_>) {
    eventually("the command's group is dead", || sleepers(lab) == "0");
    screen.submit("second prompt");
    screen.wait_for("MOCK_DONE");
    screen.wait_for(ANSWER);
}

#[test]
fn claude_code_streams_stops_on_esc_and_answers() {
    let mut lab = lab_that_hangs(Lab::with_tls());
    CLAUDE.configure(&mut lab);
    accept_claude_codes_trust_dialog(&mut lab);
    // An API key would bring one more dialog.
    lab.sandbox.env("ANTHROPIC_AUTH_TOKEN", KEY);
    lab.sandbox.write("~/.claude/settings.json", r#"{"skipDangerousModePermissionPrompt": true}"#);
    let screen = Screen::open(&lab, "claude --dangerously-skip-permissions");
    screen.wait_for("bypass permissions");
    streams_stops_and_answers(&lab, &screen, || screen.press("Escape"));
}

#[test]
fn codex_takes_a_key_stops_a_command_and_answers() {
    let mut lab = lab_that_hangs(Lab::with_tls());
    lab.sandbox.env("OPENAI_API_KEY", KEY).env("EDITOR", "sh -c 'echo from-the-editor > $0'");
    let screen = Screen::open(&lab, "codex");
    screen.wait_for("Sign in another way");
    screen.press_until("3", |screen| screen.contains("Use an OpenAI API key"));
    screen.answer("Use an OpenAI API key");
    screen.answer("Detected OPENAI_API_KEY");
    screen.answer("Trust this folder");
    screen.wait_for("shortcuts");
    screen.submit("first prompt");
    eventually("the command runs", || sleepers(&lab) == "2");
    // Esc ends Codex's turn, and leaves the command to `/stop`.
    screen.press_until("Escape", |screen| screen.contains("interrupted"));
    screen.submit("/stop");
    answers_once_stopped(&lab, &screen);
    assert_has(&lab.credentials(), KEY);

    screen.submit("/quit");
    let said = screen.own_lines_at_exit();
    assert!(!said.iter().any(|line| line.starts_with("denied")), "{said:#?}");
    screen.start("codex");
    // No dialog comes first.
    screen.wait_for("shortcuts");
    screen.press_until("C-g", |screen| screen.contains("from-the-editor"));
}

/// Only the full-screen interface needs the native library that opencode unpacks and loads.
#[test]
fn opencode_streams_stops_on_esc_and_answers() {
    let mut lab = lab_that_hangs(OPENCODE.lab());
    let _desktop = copy_an_image(&mut lab);
    let screen = Screen::open(&lab, "opencode");
    screen.wait_for("Ask anything");
    streams_stops_and_answers(&lab, &screen, || {
        screen.press("Escape");
        screen.wait_for("again to interrupt");
        // It forgets the first one after a few seconds.
        eventually("the command stops", || {
            screen.press("Escape");
            screen.settle();
            sleepers(&lab) != "2"
        });
    });
    is_redrawn_and_takes_an_image(&lab, &screen, ANSWER, "[Image 1]");
}

#[test]
fn pi_streams_stops_on_esc_and_answers() {
    let mut lab = lab_that_hangs(PI.lab());
    let _desktop = copy_an_image(&mut lab);
    let screen = Screen::open(&lab, "pi --provider anthropic");
    screen.wait_for("/ commands");
    streams_stops_and_answers(&lab, &screen, || screen.press("Escape"));
    // pi leaves an image's path in the prompt, for the model to read.
    lab.add_step(call("read", serde_json::json!({"path": "/run/agentbox/pasted/1.png"})));
    is_redrawn_and_takes_an_image(&lab, &screen, ANSWER, "pasted/1.png");
}

#[test]
fn gemini_takes_a_prompt_and_an_image() {
    let mut lab = GEMINI.lab();
    // It can lose what a command wrote to its terminal just before it ended.
    lab.script(&[exact_shell("echo answer-$((6*7)); until [ -e shown ]; do sleep 0.1; done")]);
    let _desktop = copy_an_image(&mut lab);
    let screen = Screen::open(&lab, "gemini --yolo");
    screen.wait_for("Type your message");
    screen.submit("first prompt");
    screen.wait_for(ANSWER);
    lab.sandbox.write("shown", "");
    screen.wait_for("MOCK_DONE");
    assert_has(&lab.results()[0], ANSWER);
    // It doesn't ask about the files of a prompt that had to wait.
    eventually("the turn has ended", || !screen.screen().contains("esc to cancel"));
    // It attaches no image, boxed or not, so the model must read it.
    lab.add_step(call("read_file", serde_json::json!({"file_path": "/run/agentbox/pasted/1.png"})));
    is_redrawn_and_takes_an_image(&lab, &screen, ANSWER, "[Image 1.png]");
}
