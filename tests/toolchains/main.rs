//! Real toolchains build and test in a box, offline and with no policy file.

#[path = "../support/mod.rs"]
mod support;

mod built;
mod compiled;
mod everyday;
mod installs;
mod interpreted;
mod machines;
mod managers;
mod profiles;
mod registries;
mod whole;

use support::{SYSTEM_PATH, Sandbox, tool};

/// A host with these directories of the test tools on its `PATH`.
fn host_with(directories: &[&str]) -> Sandbox {
    let path: String =
        directories.iter().map(|directory| format!("{}:", tool(directory).display())).collect();
    let mut sandbox = Sandbox::new();
    sandbox.env("PATH", path + SYSTEM_PATH);
    sandbox
}

/// Puts these directories first on the host's `PATH`.
fn on_path(sandbox: &mut Sandbox, directories: &[&str]) {
    let path: String =
        directories.iter().map(|directory| format!("{}:", sandbox.path(directory).display())).collect();
    sandbox.env("PATH", path + SYSTEM_PATH);
}

fn write_all(sandbox: &Sandbox, files: &[(&str, &str)]) {
    for (path, content) in files {
        sandbox.write(path, content);
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Each part is in the path of something that the latest run promoted, and no program was refused.
#[track_caller]
fn assert_promoted(sandbox: &Sandbox, parts: &[&str]) {
    let (promotions, execs) = (sandbox.events("promote"), sandbox.events("exec"));
    let refusal = promotions.iter().chain(&execs).find(|event| event["decision"] == "deny");
    assert_eq!(refusal, None);
    let paths: String = promotions.iter().map(|event| format!("{}\n", event["path"])).collect();
    parts.iter().for_each(|part| assert_has(&paths, part));
}
