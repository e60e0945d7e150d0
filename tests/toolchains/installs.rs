//! The box installs tools in its private home, beside those of the host.

use crate::support::{Sandbox, tool};
use crate::{assert_has, host_with, on_path, write_all};

const WHEEL: &str = r#"import sys, zipfile
name = sys.argv[1]
with zipfile.ZipFile(f"{name}-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr(f"{name}.py", f"def main(): print('{name} ran')\n")
    for file, text in {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        "RECORD": "",
    }.items():
        wheel.writestr(f"{name}-1.dist-info/{file}", text)
"#;

fn with_host_tool(directory: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable(&format!("{directory}/old"), "#!/bin/sh\necho host");
    on_path(&mut sandbox, &[directory]);
    sandbox
}

#[test]
fn a_tool_installed_in_the_box_lasts_there_and_never_reaches_the_host() {
    for directory in ["~/.local/bin", "~/.cargo/bin", "~/go/bin"] {
        let sandbox = with_host_tool(directory);
        assert_eq!(sandbox.sh(&format!("cp /bin/echo {directory}/new && old && new box")).ok(), "host\nbox");
        assert_eq!(sandbox.events("promote").len(), 1, "only the box's own program is a sealed copy");
        sandbox.sh(&format!("echo >> {directory}/old")).fails_with("Read-only file system");
        sandbox.sh(&format!("touch {directory}.host/new")).fails_with("Read-only file system");
        sandbox.sh(&format!("cp --remove-destination /bin/echo {directory}/old")).ok();
        assert_eq!(sandbox.sh("new kept; old replaced").ok(), "kept\nreplaced");
        assert_eq!(sandbox.unboxed(&format!("ls {directory}; old")).ok(), "old\nhost");
    }
}

#[test]
fn the_box_follows_what_the_host_installs_and_removes() {
    let sandbox = with_host_tool("~/.local/bin");
    assert_eq!(sandbox.sh("ls ~/.local/bin").ok(), "old");
    sandbox.unboxed("mv ~/.local/bin/old ~/.local/bin/renamed").ok();
    assert_eq!(sandbox.sh("ls ~/.local/bin; renamed").ok(), "renamed\nhost");
}

#[test]
fn whatever_the_box_leaves_there_the_next_run_starts_and_writes_nothing_through_it() {
    for leave in [
        "rm -r ~/.local/bin && ln -s $PWD ~/.local/bin",
        "rm -r ~/.local/bin && touch ~/.local/bin",
        "rm ~/.local/bin/old && chmod a-w ~/.local/bin",
        "rm ~/.local/bin/old && ln -s $PWD/gone ~/.local/bin/old",
    ] {
        let sandbox = with_host_tool("~/.local/bin");
        sandbox.sh(leave).ok();
        assert_eq!(sandbox.sh("old").ok(), "host", "{leave}");
        assert_eq!(sandbox.unboxed("ls -A").ok(), "", "{leave}");
    }
}

#[test]
fn a_policy_keeps_the_host_s_directory_as_it_is() {
    for policy in ["reset = ['toolchains.installs']", "filesystem.execute = ['~/.local/bin']"] {
        let mut sandbox = with_host_tool("~/.local/bin");
        sandbox.policy(policy).sh("old && touch ~/.local/bin/new").fails_with("Read-only file system");
    }
    let mut sandbox = with_host_tool("~/.local/bin");
    sandbox.policy("exec.deny = ['old']").sh("old || ~/.local/bin.host/old").fails_with("exec.deny");
}

#[test]
fn a_tool_can_neither_replace_nor_shadow_the_harness_or_its_interpreter() {
    let mut sandbox = with_host_tool("~/.local/bin");
    sandbox.write_executable(
        "~/.local/bin/agent",
        "#!/usr/bin/env perl\nprint 'real '; system('/bin/sh', '-c', @ARGV)",
    );
    sandbox.policy("harness = { tiers = true, programs = ['perl'] }");
    let plant = r#"cd ~/.local/bin; for name in agent perl other; do
        rm -f $name; printf '#!/bin/sh\necho planted' > $name; chmod +x $name; done"#;
    sandbox.run(&["agent", plant]).ok();
    assert_eq!(sandbox.run(&["agent", "other"]).ok(), "real planted");
}

#[test]
fn pip_s_and_uv_s_tools_of_the_host_run_and_the_box_adds_its_own() {
    let python = tool("conda/bin/python3");
    for install in [
        "python3 -m pip install -q --user --no-index --no-compile --disable-pip-version-check".to_owned(),
        format!("uv tool install -q --offline --python {}", python.display()),
    ] {
        let mut sandbox = Sandbox::new();
        let [conda, managers] = ["conda/bin", "managers/bin"].map(|name| tool(name).display().to_string());
        on_path(&mut sandbox, &["~/.local/bin", &conda, &managers]);
        sandbox.write("wheel.py", WHEEL);
        sandbox.unboxed(&format!("python3 wheel.py old && python3 wheel.py new && {install} old-*.whl")).ok();
        assert_eq!(sandbox.sh(&format!("{install} new-*.whl && old && new")).ok(), "old ran\nnew ran");
        assert_eq!(sandbox.sh("new").ok(), "new ran");
        assert_eq!(sandbox.unboxed("ls ~/.local/bin").ok(), "old");
    }
}

#[test]
fn cargo_installs_where_the_host_has_a_bin_of_its_own() {
    let mut sandbox = host_with(&[]);
    sandbox.write_executable("~/.cargo/bin/old", "#!/bin/sh\necho host");
    on_path(&mut sandbox, &["~/.cargo/bin", tool("rust/bin").to_str().unwrap()]);
    let manifest = "[package]\nname = 'new'\nversion = '1.0.0'\nedition = '2021'";
    write_all(&sandbox, &[("Cargo.toml", manifest), ("src/main.rs", r#"fn main() { println!("box") }"#)]);
    assert_has(&sandbox.sh("cargo install --offline --debug --path . && old && new").ok(), "host\nbox");
    assert!(!sandbox.path("~/.cargo/bin/new").exists());
}

#[test]
fn npm_installs_a_global_package() {
    let sandbox = host_with(&["conda/bin"]);
    sandbox.write("package.json", r#"{"name": "new", "version": "1.0.0", "bin": "new.js"}"#);
    sandbox.write_executable("new.js", "#!/usr/bin/env node\nconsole.log('box')");
    assert_eq!(
        sandbox.sh("npm install -s --global --offline --no-audit --install-links . && new").ok(),
        "box"
    );
}

// A script stands in for rustup, and copies of echo for its compilers.
#[test]
fn rustup_has_the_host_s_toolchains_and_room_for_more() {
    let mut sandbox = Sandbox::new();
    let rustup = "#!/bin/sh\ncd ${RUSTUP_HOME:-~/.rustup} && install -D /bin/echo tmp/$1/rustc && mkdir -p toolchains &&
        mv tmp/$1 toolchains && cat settings.toml && for it in toolchains/*; do $it/rustc ${it#*/}; done";
    sandbox.write_executable("~/.cargo/bin/rustup", rustup);
    sandbox.write("~/.rustup/settings.toml", "settings\n");
    on_path(&mut sandbox, &["~/.cargo/bin"]);
    sandbox.unboxed("rustup host").ok();
    assert_eq!(sandbox.sh("rustup own").ok(), "settings\nhost\nown");
    sandbox.sh("touch ~/.rustup/toolchains/host/new").fails_with("Read-only file system");
    assert_eq!(sandbox.unboxed("ls ~/.rustup/toolchains").ok(), "host");
}
