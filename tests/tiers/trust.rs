//! Trust at the start of a run: what is hidden is named, and what is accepted stays as it was.

use crate::support::{Sandbox, binary, outcome};

const LIST: &str = "shopt -s nullglob; echo plugins: .opencode/plugins/*";

fn with_plugin(text: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write(".opencode/plugins/p.js", text);
    sandbox.flags(&["--profile", "opencode"]);
    sandbox
}

fn is_loaded(sandbox: &Sandbox) -> bool {
    let run = sandbox.run(&["bash", "-c", LIST]);
    let is_loaded = run.ok().contains("p.js");
    assert_eq!(run.stderr.contains("not in effect: .opencode/plugins"), !is_loaded, "{run:#?}");
    is_loaded
}

#[test]
fn on_a_terminal_what_is_untrusted_is_shown_and_can_be_accepted() {
    let sandbox = with_plugin("the plugin's text");
    let start = |answer: &str| {
        let run =
            format!("{} run --profile opencode -- bash -c \"{LIST}; echo \\$WORD\"", binary().display());
        sandbox.unboxed(&format!("echo {answer} | script -qec '{run}' /dev/null")).stdout
    };
    let declined = start("n");
    assert!(declined.contains("+the plugin's text") && declined.contains("plugins:\r"), "{declined}");
    sandbox.write("agentbox.toml", "env.set.WORD = 'from-' ");
    assert!(start("n").contains("is not trusted yet"));
    let accepted = start("y");
    assert!(accepted.contains("plugins: .opencode/plugins/p.js\r\nfrom-"), "{accepted}");
    assert!(!start("n").contains("[y/N]"));
}

#[test]
fn trust_covers_what_a_plugin_imports_from_the_project() {
    let sandbox = with_plugin("import a from '../../src/a.js'; import type T from 'types'");
    let imported =
        ["src/a.ts", "src/b/index.js", "node_modules/@x/one/lib/i.js", "node_modules/two/i.js", "named.js"];
    let others = ["src/other.ts", "node_modules/types/i.js"];
    imported.iter().chain(&others).for_each(|path| drop(sandbox.write(path, "")));
    sandbox.write("src/a.ts", "export * from './b'; const one = require(\"@x/one/lib\")\n");
    sandbox.write("node_modules/@x/one/package.json", r#"{"dependencies": {"two": "1"}}"#);
    sandbox.write(
        "opencode.json",
        r#"{"plugin": ["./named.js"], "mcp": {"a": {"command": ["./src/other.ts"]}}}"#,
    );
    sandbox.agentbox(&["trust"]).ok();
    for path in others {
        sandbox.sh(&format!("echo >> {path}")).ok();
    }
    assert!(is_loaded(&sandbox));
    for path in imported {
        sandbox.sh(&format!("echo >> {path}")).fails_with("Read-only");
        sandbox.unboxed(&format!("echo >> {path}")).ok();
        assert!(!is_loaded(&sandbox), "{path}");
        assert!(sandbox.agentbox(&["trust"]).ok().contains("loads into the harness"));
    }
    // A new file that the same import could mean.
    sandbox.write("src/a.js", "");
    assert!(!is_loaded(&sandbox));
}

#[test]
fn trust_holds_in_the_repositorys_other_worktrees_for_the_same_content() {
    let mut sandbox = with_plugin("");
    sandbox.write("agentbox.toml", "detect = false");
    let commit = "git -c user.name=a -c user.email=a@a.test commit -qm one";
    sandbox.unboxed(&format!("git init -q && git add . && {commit} && git worktree add -q ../second")).ok();
    sandbox.unboxed("git worktree add -q ../third && cp -r ../third ../forged").ok();
    outcome(sandbox.command(binary()).arg("trust").current_dir(sandbox.path("../second"))).ok();
    assert!(is_loaded(&sandbox));
    sandbox.workspace = sandbox.path("../third");
    assert!(is_loaded(&sandbox));
    sandbox.write(".opencode/plugins/p.js", "changed");
    assert!(!is_loaded(&sandbox));
    sandbox.workspace = sandbox.path("../forged");
    sandbox.sh("true").fails_with("not trusted");
}

/// The record is as release 193e8f3 wrote it.
#[test]
fn a_trust_record_from_the_first_release_still_holds() {
    let sandbox = with_plugin("");
    let directory = sandbox.path(".opencode/plugins").display().to_string();
    let empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    let file = format!(r#"{{"{directory}/p.js":{{"sha256":"{empty}","is_link":false,"text":""}}}}"#);
    let record = format!(r#"{{"version":1,"policy":{{}},"plugins":{{"{directory}":{file}}}}}"#);
    assert!(!is_loaded(&sandbox));
    let key = agentbox::state::project_key(&sandbox.workspace);
    sandbox.write(&format!("~/.local/state/agentbox/trust/{key}.json"), record);
    assert!(is_loaded(&sandbox));
}
