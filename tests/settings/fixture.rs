//! A lived-in home, and a mirror on loopback.

use std::process::Stdio;

use crate::support::{Background, SYSTEM_PATH, Sandbox, tool};

pub const TOKEN: &str = "dummy0mirror0token0123456789";

/// A host with the package managers on its `PATH`, and these empty files in its project.
pub fn host(markers: &[&str]) -> Sandbox {
    let directories = ["managers/bin", "conda/bin", "rust/bin"];
    let path: String = directories.iter().map(|it| format!("{}:", tool(it).display())).collect();
    let mut sandbox = Sandbox::new();
    sandbox.env("PATH", path + SYSTEM_PATH);
    for marker in markers {
        sandbox.write(marker, "");
    }
    sandbox
}

/// Serves `../mirror` to whoever has [`TOKEN`].
pub struct Mirror {
    _server: Background,
    pub url: String,
    /// `HOST:PORT`
    pub authority: String,
}

impl Mirror {
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::serve(sandbox, "http", &[])
    }

    /// Its root certificate is `../root.pem`.
    pub fn start_with_tls(sandbox: &Sandbox) -> Self {
        let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        sandbox.write("../root.pem", own.cert.pem());
        sandbox.write("../server.pem", own.cert.pem() + &own.signing_key.serialize_pem());
        Self::serve(sandbox, "https", &["../server.pem"])
    }

    fn serve(sandbox: &Sandbox, scheme: &str, more: &[&str]) -> Self {
        sandbox.write("../mirror/private/payroll", "payroll");
        sandbox.write("../mirror.log", "");
        let mut command = sandbox.command("python3");
        command.args(["-c", include_str!("mirror.py"), "../mirror", "../mirror.log", TOKEN]).args(more);
        let mut server = Background(command.stdout(Stdio::piped()).spawn().unwrap());
        let name = if more.is_empty() { "127.0.0.1" } else { "localhost" };
        let authority = format!("{name}:{}", server.line());
        Self { _server: server, url: format!("{scheme}://{authority}"), authority }
    }
}

/// Publishes an npm package at version 1.0.0 below `/npm`.
pub fn add_npm_package(sandbox: &Sandbox, mirror: &Mirror, name: &str) {
    let manifest =
        serde_json::json!({ "name": name, "version": "1.0.0", "scripts": { "install": "touch ran" } });
    sandbox.write("../package/package.json", manifest.to_string());
    let pack =
        "cd .. && mkdir -p mirror/npm/- && tar cz package | tee mirror/npm/-/lib.tgz | sha1sum | cut -c-40";
    let sum = sandbox.unboxed(pack).ok();
    let dist = serde_json::json!({ "tarball": format!("{}/npm/-/lib.tgz", mirror.url), "shasum": sum });
    let versions = serde_json::json!({ "1.0.0": { "name": name, "version": "1.0.0", "dist": dist } });
    let time = serde_json::json!({ "1.0.0": "2020-01-01T00:00:00Z" });
    let listing = serde_json::json!({ "name": name, "dist-tags": { "latest": "1.0.0" }, "versions": versions, "time": time });
    sandbox.write(&format!("../mirror/npm/{name}"), listing.to_string());
    sandbox.write("package.json", r#"{"name":"app","version":"1.0.0"}"#);
}

/// Whether `why` says that the request is allowed.
#[track_caller]
pub fn allows(sandbox: &Sandbox, flags: &[&str], url: &str) -> bool {
    let outcome = sandbox.agentbox(&[&["why", "net", url], flags].concat());
    assert!(outcome.code <= 1 && !outcome.stdout.is_empty(), "{outcome:#?}");
    outcome.code == 0
}

/// Every variable, and all text in the home and in agentbox's own copies.
pub fn all_in_the_box(sandbox: &Sandbox) -> String {
    sandbox.sh("env; cat /run/agentbox/gitconfig; grep -rIs '' ~ /run/agentbox/git-settings; true").ok()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}
