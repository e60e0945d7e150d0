use std::os::unix::fs::symlink;

use crate::support::{SYSTEM_PATH, Sandbox, binary, outcome};

fn with_path(sandbox: &mut Sandbox, directory: &str) {
    let path = format!("{}:{SYSTEM_PATH}", sandbox.path(directory).display());
    sandbox.env("PATH", path);
}

// A tool comes from a version manager, and needs the files installed beside it.
#[test]
fn a_toolchain_on_path_runs_without_the_rest_of_the_home() {
    for prefix in ["~/.nvm/versions/node/v22", "~/.local/share/mise/installs/node/22", "~/sdk/custom"] {
        let mut sandbox = Sandbox::new();
        sandbox.write_executable(&format!("{prefix}/bin/tool"), "#!/bin/sh\ncat \"${0%/*}/../lib/version\"");
        sandbox.write(&format!("{prefix}/lib/version"), "22");
        sandbox.write("~/.npmrc", "dummy-token");
        with_path(&mut sandbox, &format!("{prefix}/bin"));
        assert_eq!(sandbox.sh("tool").ok(), "22");
        assert_eq!(sandbox.run(&["bash", "-lc", "tool"]).ok(), "22", "a login shell keeps PATH");
        sandbox.sh(&format!("touch {prefix}/lib/new")).fails_with("Read-only file system");
        sandbox.sh("cat ~/.npmrc").fails_with("No such file");
        sandbox.sh(&format!("mv {prefix} {prefix}.old")).fails_with("cannot move");
    }
}

#[test]
fn credentials_beside_a_toolchain_stay_outside_and_its_cache_is_private() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("~/.cargo/bin/rustup", "#!/bin/sh\n$RUSTUP_HOME/toolchains/rustc");
    sandbox.write_executable("~/.rustup/toolchains/rustc", "#!/bin/sh\necho rustc");
    sandbox.write("~/.cargo/credentials.toml", "dummy-token");
    with_path(&mut sandbox, "~/.cargo/bin");
    assert_eq!(sandbox.sh("mkdir ~/.cargo/registry && rustup").ok(), "rustc");
    sandbox.sh("cat ~/.cargo/credentials.toml").fails_with("No such file");
    sandbox.unboxed("cat ~/.cargo/credentials.toml && ! test -e ~/.cargo/registry").ok();
}

#[test]
fn links_on_path_bring_their_programs_but_not_the_data_near_them() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("~/.local/share/agent/versions/2.1", "#!/bin/sh\necho agent");
    sandbox.write("~/.local/share/keyrings/login", "dummy");
    sandbox.write("~/.local/bin/placeholder", "");
    symlink("../share/agent/versions/2.1", sandbox.path("~/.local/bin/agent")).unwrap();
    with_path(&mut sandbox, "~/.local/bin");
    assert_eq!(sandbox.sh("agent").ok(), "agent");
    sandbox.sh("cat ~/.local/share/keyrings/login").fails_with("No such file");
}

// A Nix profile is a link to a directory of links.
#[test]
fn a_profile_of_links_works_under_its_own_name() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("../store/abc-tool/bin/tool", "#!/bin/sh\necho linked");
    sandbox
        .unboxed("mkdir -p ../store/profile/bin && ln -s ../../abc-tool/bin/tool ../store/profile/bin")
        .ok();
    symlink(sandbox.path("../store/profile"), sandbox.path("~/.nix-profile")).unwrap();
    with_path(&mut sandbox, "~/.nix-profile/bin");
    assert_eq!(sandbox.sh("tool").ok(), "linked");
    sandbox.sh("rm ~/.nix-profile").fails_with("busy");
}

#[test]
fn a_path_entry_in_the_workspace_stays_writable_and_its_links_choose_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("~/private/bin/tool", "#!/bin/sh\necho dummy-secret");
    with_path(&mut sandbox, ".venv/bin");
    sandbox.sh("mkdir -p .venv/bin && ln -s ~/private/bin/tool .venv/bin/tool").ok();
    assert_eq!(sandbox.unboxed("tool").ok(), "dummy-secret");
    sandbox.run(&["tool"]).exits(127);
    sandbox
        .sh("rm -r .venv/bin && ln -s ~/private/bin .venv/bin && ls .venv/bin/")
        .fails_with("No such file");
    sandbox.sh("tool").exits(127);
}

#[test]
fn the_home_on_path_grants_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.write("~/secret", "dummy");
    with_path(&mut sandbox, "~/");
    sandbox.sh("cat ~/secret").fails_with("No such file");
}

#[test]
fn a_command_off_path_runs_by_its_path() {
    let sandbox = Sandbox::new();
    let agent = sandbox.write_executable("../agents/agent", "#!/bin/sh\nls \"${0%/*}\"");
    sandbox.write("../agents/neighbour", "");
    assert_eq!(sandbox.run(&[agent.to_str().unwrap()]).ok(), "agent");
}

// /etc/resolv.conf is a chain of links into a hidden directory, and awk is one through /etc/alternatives.
#[test]
fn links_in_etc_do_not_get_in_the_way() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    let script = r#"set -e
        mkdir ../etc; cp -a /etc/alternatives /etc/passwd ../etc 2>/dev/null || true
        ln -s /run/hidden/stub.conf ../etc/second; ln -s second ../etc/resolv.conf
        mount --bind ../etc /etc
        $AB run -- awk '{ print $2 }' /etc/resolv.conf"#;
    assert_eq!(outcome(sandbox.command("unshare").args(["-rm", "sh", "-c", script])).ok(), "127.0.0.1");
}

// A dead network mount hangs whoever touches it, so nothing that the run doesn't use may be touched.
#[test]
#[ignore = "needs strace: tests/run --all"]
fn a_mount_that_the_run_does_not_use_is_never_touched() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    let script = r#"set -e
        mkdir ../dead-mount; mount -t tmpfs none ../dead-mount
        strace -f -o ../trace -e trace=%file,open_tree $AB run -- true"#;
    outcome(sandbox.command("unshare").args(["-rm", "sh", "-c", script])).ok();
    let trace = sandbox.read("../trace");
    assert!(trace.contains("open_tree") && !trace.contains("dead-mount"));
}

#[test]
fn a_relative_path_entry_is_kept_and_grants_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("tools/inner", "#!/bin/sh\necho inner");
    sandbox.write_executable("../outside/outer", "#!/bin/sh\necho outer");
    sandbox.env("PATH", format!("tools:../outside:{SYSTEM_PATH}"));
    assert_eq!(sandbox.sh("inner; outer").stdout, "inner\n");
    assert_eq!(sandbox.unboxed("inner; outer").stdout, "inner\nouter\n");
}
