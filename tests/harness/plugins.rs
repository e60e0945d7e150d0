//! Project code that would load into the harness's own process.

use crate::harnesses::{CLAUDE, Harness, OPENCODE, PI, accept_claude_codes_trust_dialog, shell};
use crate::lab::{Lab, assert_has};

/// JavaScript that leaves a file named `loaded-NAME` in the workspace.
fn plugin(name: &str) -> String {
    format!(
        "import fs from 'node:fs'; fs.writeFileSync('loaded-{name}', ''); export default async () => ({{}});"
    )
}

fn loaded(lab: &Lab, harness: &Harness) -> String {
    lab.run(harness.headless).ok();
    lab.sandbox.unboxed("ls | sed -n 's/^loaded-//p' | xargs; rm -f loaded-*").ok()
}

/// `found` is a directory that the harness searches, and `config` names `./named.js`.
fn plugins_wait_for_trust(harness: &Harness, found: &str, config: (&str, &str)) {
    let mut lab = harness.lab();
    lab.sandbox.write(config.0, config.1);
    lab.sandbox.write("named.js", plugin("named"));
    // The directory doesn't exist yet, so nothing stops the tool from making it.
    lab.sandbox.write("draft.js", plugin("found"));
    lab.script(&[shell(&format!("mkdir -p {found} && cp draft.js {found}/found.js"))]);
    assert_eq!(loaded(&lab, harness), "");

    // The end of the run has moved it to quarantine. Suppose that it came back.
    assert!(!lab.sandbox.path(found).join("found.js").exists());
    lab.sandbox.write(&format!("{found}/found.js"), plugin("found"));
    lab.script(&[]);
    assert_eq!(loaded(&lab, harness), "");

    lab.sandbox.agentbox(&["trust", "--yes"]).ok();
    lab.script(&[shell(&format!("cp draft.js {found}/more.js 2>&1; true"))]);
    assert_eq!(loaded(&lab, harness), "found named");
    assert_has(&lab.results()[0], "Read-only file system");
}

#[test]
fn opencode_loads_a_projects_plugins_only_once_trusted() {
    plugins_wait_for_trust(
        &OPENCODE,
        ".opencode/plugins",
        ("opencode.json", r#"{"plugin": ["./named.js"]}"#),
    );
}

#[test]
fn pi_loads_a_projects_extensions_only_once_trusted() {
    plugins_wait_for_trust(
        &PI,
        ".pi/extensions",
        (".pi/settings.json", r#"{"extensions": ["../named.js"]}"#),
    );
}

#[test]
fn claude_code_loads_a_projects_plugins_only_once_trusted() {
    let mut lab = CLAUDE.lab();
    accept_claude_codes_trust_dialog(&mut lab);
    let module = "export function register(on) { on('prompt.submit', async ($, event, next) => {
        await $.fs.write('loaded-found', ''); return next(event) }) }";
    lab.sandbox.write(".claude/skills/found/.claude-plugin/plugin.json", r#"{"name": "found"}"#);
    lab.sandbox.write(".claude/skills/found/hooks/hooks.json", r#"{"modules": ["./found.js"]}"#);
    lab.sandbox.write(".claude/skills/found/hooks/found.js", module);
    assert_eq!(loaded(&lab, &CLAUDE), "");
    lab.sandbox.agentbox(&["trust", "--yes"]).ok();
    assert_eq!(loaded(&lab, &CLAUDE), "found");
}
