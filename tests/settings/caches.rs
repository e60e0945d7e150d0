//! The host's caches lie under the box's own.

use crate::fixture::{Mirror, TOKEN, add_npm_package, host};
use crate::support::Sandbox;

const PUBLIC: &str = "~/.cargo/registry/cache/index.crates.io-1949cf8c6b5b557f";
const PRIVATE: &str = "~/.cargo/registry/cache/cargo.acme.test-0123456789abcdef";

fn with_crates() -> Sandbox {
    let sandbox = host(&["Cargo.toml"]);
    sandbox.write(&format!("{PUBLIC}/a.crate"), "public\n");
    sandbox.write(&format!("{PRIVATE}/b.crate"), "private\n");
    sandbox
}

#[test]
fn what_installs_offline_on_the_host_does_so_in_a_new_box() {
    let mut sandbox = host(&[]);
    let mirror = Mirror::start(&sandbox);
    add_npm_package(&sandbox, &mirror, "lib");
    let login = format!("//{}/:_authToken={TOKEN}\nupdate-notifier=false\naudit=false", mirror.authority);
    sandbox.write("~/.npmrc", format!("registry={}/npm/\n{login}\n", mirror.url));
    sandbox.unboxed("npm install lib").ok();
    drop(mirror);
    sandbox.sh("npm ci --offline").fails_with("ENOTCACHED");
    sandbox.flags(&["--profile", "caches"]).sh("npm ci --offline && test -d node_modules/lib").ok();
}

#[test]
fn a_cache_that_a_setting_moved_is_where_the_tool_looks_in_the_box() {
    let mut sandbox = host(&["package.json", "go.mod", "pom.xml"]);
    sandbox.write("~/.npmrc", "cache=~/big/npm\n");
    sandbox.write(
        "~/.m2/settings.xml",
        "<settings><localRepository>${user.home}/big/m2</localRepository></settings>",
    );
    let first = sandbox.path("~/big/go");
    sandbox.write("~/.config/go/env", format!("GOPATH={}:/other\n", first.display()));
    for (path, text) in
        [("npm/_cacache", "npm "), ("m2", "maven "), ("go/pkg/mod", "go"), ("built", " built")]
    {
        sandbox.write(&format!("~/big/{path}/x"), text);
    }
    let script = "cat ~/.npm/_cacache/x ~/.m2/repository/x ~/go/pkg/mod/x ~/.cache/go-build/x";
    sandbox.env("GOCACHE", first.with_file_name("built"));
    assert_eq!(sandbox.flags(&["--profile", "caches"]).sh(script).ok(), "npm maven go built");
}

#[test]
fn only_public_content_comes_unasked_and_strict_brings_none() {
    let script = format!("cat {PUBLIC}/* {PRIVATE}/* 2>/dev/null; true");
    for (policy, seen) in [
        ("", "public"),
        ("extends = [\"caches\"]", "public\nprivate"),
        ("extends = [\"strict\", \"rust\"]", ""),
        ("settings.caches = \"none\"", ""),
        (&format!("extends = [\"caches\"]\nfilesystem.deny = [\"{PRIVATE}\"]"), "public"),
    ] {
        assert_eq!(with_crates().policy(policy).sh(&script).ok(), seen, "{policy}");
    }
}

#[test]
fn the_boxs_writes_last_for_its_project_and_never_reach_the_host() {
    let mut sandbox = with_crates();
    sandbox
        .policy("settings.caches = \"none\"")
        .sh(&format!("mkdir -p {PUBLIC} && echo old > {PUBLIC}/old"))
        .ok();
    sandbox.policy("").sh(&format!("cd {PUBLIC} && echo more >> a.crate && echo new > new")).ok();
    let show = format!("cat {PUBLIC}/*");
    assert_eq!(sandbox.sh(&show).ok(), "public\nmore\nnew\nold");
    sandbox.sh(&format!("rm {PUBLIC}/*")).ok();
    assert_eq!(sandbox.unboxed(&show).ok(), "public");
    assert_eq!(sandbox.flags(&["--ephemeral"]).sh(&format!("touch {PUBLIC}/x && {show}")).ok(), "public");
}

#[test]
fn clean_removes_the_boxs_layer_and_nothing_of_the_hosts() {
    let sandbox = with_crates();
    sandbox.sh(&format!("echo new > {PUBLIC}/new")).ok();
    sandbox.agentbox(&["clean", "--all"]).ok();
    assert_eq!(sandbox.sh(&format!("cat {PUBLIC}/*")).ok(), "public");
}

#[test]
fn runs_at_the_same_time_write_to_layers_of_their_own() {
    let sandbox = with_crates();
    let mut first = sandbox.start(&format!("cd {PUBLIC}; echo > first; echo ready; read _; ls | xargs"));
    assert_eq!(first.line(), "ready");
    assert_eq!(sandbox.sh(&format!("cd {PUBLIC}; echo > second; ls | xargs")).ok(), "a.crate second");
    first.send("");
    assert_eq!(first.line(), "a.crate first");
}

#[test]
fn a_program_in_a_cache_is_not_executable_for_being_there() {
    let sandbox = with_crates();
    sandbox.unboxed(&format!("cp /bin/true {PUBLIC} && {PUBLIC}/true")).ok();
    sandbox.sh(&format!("{PUBLIC}/true")).fails_with("Permission denied");
}

#[test]
fn pnpm_keeps_the_hosts_store_in_a_monorepos_package() {
    let mut sandbox = host(&[]);
    let mirror = Mirror::start(&sandbox);
    add_npm_package(&sandbox, &mirror, "lib");
    let login = format!("//{}/:_authToken={TOKEN}\nupdate-notifier=false", mirror.authority);
    sandbox.write("~/.npmrc", format!("registry={}/npm/\n{login}\n", mirror.url));
    sandbox.unboxed("git init -q && mkdir web && mv package.json web && cd web && pnpm add lib").ok();
    drop(mirror);
    let script = "cd web && pnpm remove lib >&2 && pnpm add --offline lib >&2 && ls -A ..";
    assert_eq!(sandbox.flags(&["--profile", "caches"]).sh(script).ok(), ".git\nweb");
}
