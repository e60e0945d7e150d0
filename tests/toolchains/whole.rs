//! A toolchain arrives whole, and without the secrets near it.

use crate::support::{Sandbox, tool};
use crate::{assert_has, host_with, on_path, write_all};

#[test]
fn a_marked_toolchain_comes_whole_and_any_other_directory_in_part() {
    for marks in [
        &["release", "bin/java"][..],
        &["pkg/tool/link", "src/runtime/proc.go"],
        &["conda-meta/history"],
        &["lib/std/std.zig"],
        &["host/fxr/version"],
    ] {
        let mut sandbox = Sandbox::new();
        write_all(&sandbox, &[("~/sdk/bin/program", ""), ("~/sdk/other/file", "there")]);
        on_path(&mut sandbox, &["~/sdk/bin"]);
        sandbox.sh("cat ~/sdk/other/file").fails_with("No such file");
        for mark in marks {
            sandbox.write(&format!("~/sdk/{mark}"), "");
        }
        assert_eq!(sandbox.sh("cat ~/sdk/other/file").ok(), "there", "{marks:?}");
        sandbox.sh("touch ~/sdk/other/new").fails_with("Read-only file system");
        sandbox.policy("reset = ['toolchains.beside']").sh("cat ~/sdk/other/file").fails_with("No such file");
    }
}

#[test]
fn a_mark_in_the_home_or_in_the_workspace_grants_nothing() {
    let mut sandbox = Sandbox::new();
    write_all(&sandbox, &[("~/bin/program", ""), ("~/conda-meta/history", ""), ("~/secret", "dummy")]);
    write_all(&sandbox, &[("../jdk/release", "dummy"), ("../jdk/bin/java", "")]);
    sandbox.unboxed("ln -s ../jdk jdk").ok();
    on_path(&mut sandbox, &["~/bin"]);
    sandbox.sh("cat ~/secret").fails_with("No such file");
    sandbox.env("JAVA_HOME", sandbox.path("jdk")).sh("cat $JAVA_HOME/release").fails_with("No such file");
    assert_eq!(sandbox.env("JAVA_HOME", sandbox.path("../jdk")).sh("cat $JAVA_HOME/release").ok(), "dummy");
}

#[test]
fn the_credentials_in_a_whole_toolchain_stay_outside() {
    let mut sandbox = Sandbox::new();
    write_all(&sandbox, &[("~/env/bin/program", ""), ("~/env/conda-meta/history", "history")]);
    for private in [".condarc", "conda-meta/state", "envs/app/.condarc", "credentials", "corefx/my/key.pfx"] {
        sandbox.write(&format!("~/env/{private}"), "dummy-token");
    }
    on_path(&mut sandbox, &["~/env/bin"]);
    let search = "cat ~/env/conda-meta/history; grep -r dummy-token ~/env | wc -l";
    assert_eq!([sandbox.sh(search).ok(), sandbox.unboxed(search).ok()], ["history0", "history5"]);
}

#[test]
fn go_has_its_own_settings() {
    let (sandbox, script) = (host_with(&["conda/bin"]), "ls $(go env GOROOT); go env GOPROXY GOSUMDB");
    assert_has(&sandbox.sh(script).ok(), "proxy.golang.org");
    assert_eq!(sandbox.sh(script).ok(), sandbox.unboxed(script).ok());
}

#[test]
fn a_virtual_environment_outside_the_project_has_its_packages() {
    let mut sandbox = Sandbox::new();
    let make = format!(
        "{} -m venv --without-pip ~/.virtualenvs/app && cd ~/.virtualenvs/app/lib/python*/site-packages &&
         echo 'print(42)' > dependency.py",
        tool("conda/bin/python3").display()
    );
    sandbox.unboxed(&make).ok();
    on_path(&mut sandbox, &["~/.virtualenvs/app/bin"]);
    assert_eq!(sandbox.sh("python -c 'import dependency'").ok(), "42");
}

#[test]
fn a_program_behind_a_link_has_its_library_and_not_its_other_neighbours() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable(
        "~/.local/tool-1/tool",
        "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/$1\"",
    );
    write_all(&sandbox, &[("~/.local/tool-1/lib/data", "data"), ("~/.local/tool-1/token", "dummy")]);
    sandbox.unboxed("mkdir ~/.local/bin && ln -s ~/.local/tool-1/tool ~/.local/bin").ok();
    on_path(&mut sandbox, &["~/.local/bin"]);
    assert_eq!(sandbox.sh("tool lib/data").ok(), "data");
    sandbox.sh("tool token").fails_with("No such file");
    sandbox.unboxed("tool token").ok();
}

#[test]
fn the_modules_and_sources_beside_go_s_bin_stay_outside() {
    let mut sandbox = Sandbox::new();
    write_all(
        &sandbox,
        &[("~/go/bin/tool", ""), ("~/go/src/private/a.go", ""), ("~/go/pkg/sumdb/latest", "")],
    );
    on_path(&mut sandbox, &["~/go/bin"]);
    let script = "mkdir -p ~/go/pkg/mod && find ~/go/src ~/go/pkg -type f 2> /dev/null | wc -l";
    assert_eq!([sandbox.sh(script).ok(), sandbox.unboxed(script).ok()], ["0", "2"]);
}
