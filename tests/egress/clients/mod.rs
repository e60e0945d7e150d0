//! Each kind of client works through an inspected host, with no setting by the user.

mod publishing;

use crate::servers::{INSPECTED, Scripts, Server};
use crate::support::{SYSTEM_PATH, Sandbox, tool};

const DOWNLOADS: &str = "[[network.rule]]\nhost = 'api.test:PORT'\nmethods = ['GET', 'HEAD']\n";

fn with_tools(server: &Server, policy: &str, bin: &str) -> Sandbox {
    let mut sandbox = server.sandbox(policy);
    sandbox.env("PATH", format!("{}:{SYSTEM_PATH}", tool(bin).display()));
    sandbox
}

/// Only a decrypted request has its URL in the log.
#[track_caller]
fn assert_inspected(sandbox: &Sandbox) {
    assert!(sandbox.net("allow").iter().any(|event| event["status"] == 200 && event["url"].is_string()));
}

#[track_caller]
fn assert_fetches(file: &str, source: &str, command: &str) {
    let server = Server::tls();
    let sandbox = with_tools(&server, &format!("{INSPECTED}[exec]\npromote = ['/tmp/**']"), "conda/bin");
    sandbox.write(file, source);
    let outcome = sandbox.sh(command);
    assert_eq!((outcome.ok().as_str(), outcome.stderr.as_str()), ("hello", ""));
    assert_inspected(&sandbox);
}

#[test]
fn curl_and_wget_work_even_with_no_environment() {
    assert_fetches("unused", "", "env -i /usr/bin/curl -sS $API/");
    assert_fetches("unused", "", "wget -qO- $API/");
}

// Python 3.13 verifies key identifiers, key usage and basic constraints, which curl lets pass.
#[test]
fn python_accepts_our_certificates_with_strict_checks() {
    let source = "import os, ssl, urllib.request\n\
        context = ssl.create_default_context()\n\
        assert context.verify_flags & ssl.VERIFY_X509_STRICT\n\
        print(urllib.request.urlopen(os.environ['API'], context=context).read().decode())";
    assert_fetches("get.py", source, "python3.13 get.py");
}

// Node's fetch ignores proxy variables.
#[test]
fn nodes_fetch_works() {
    assert_fetches("get.mjs", "console.log(await (await fetch(process.env.API)).text())", "node get.mjs");
}

// Java ignores proxy variables, and has a trust store of its own.
#[test]
fn java_works() {
    assert_fetches("Get.java", include_str!("Get.java"), "java Get.java");
}

#[test]
fn go_downloads_a_module() {
    let server = Server::tls();
    let sandbox = with_tools(&server, DOWNLOADS, "conda/bin");
    server.put("/example.com/dep/@v/v1.0.0.info", r#"{"Version":"v1.0.0"}"#);
    server.put("/example.com/dep/@v/v1.0.0.mod", "module example.com/dep\n");
    sandbox.write("../zip/example.com/dep@v1.0.0/dep.go", "package dep\n");
    let zip = "import zipfile; zipfile.ZipFile('../dep.zip', 'w').write('example.com/dep@v1.0.0/dep.go')";
    sandbox.unboxed(&format!("cd ../zip && /usr/bin/python3 -c \"{zip}\"")).ok();
    server.put("/example.com/dep/@v/v1.0.0.zip", std::fs::read(sandbox.path("../dep.zip")).unwrap());
    let report = sandbox
        .sh("GOPROXY=$API GONOSUMDB=* GOFLAGS=-modcacherw go mod download -json example.com/dep@v1.0.0");
    assert!(report.ok().contains("\"Dir\""), "{report:?}");
    assert_inspected(&sandbox);
}

fn archive(sandbox: &Sandbox, directory: &str) -> Vec<u8> {
    sandbox.unboxed(&format!("cd .. && tar czf archive.tgz {directory}")).ok();
    std::fs::read(sandbox.path("../archive.tgz")).unwrap()
}

// A scoped package's path holds %2f.
#[test]
fn npm_installs_a_scoped_package() {
    let server = Server::tls();
    let sandbox = with_tools(&server, DOWNLOADS, "conda/bin");
    sandbox.write("../package/package.json", r#"{"name": "@scope/name", "version": "1.0.0"}"#);
    server.put("/name.tgz", archive(&sandbox, "package"));
    let version = serde_json::json!({
        "name": "@scope/name",
        "version": "1.0.0",
        "dist": { "tarball": format!("https://api.test:{}/name.tgz", server.port) },
    });
    let index = serde_json::json!({ "name": "@scope/name", "versions": { "1.0.0": version } });
    server.put("/@scope%2fname", index.to_string());
    sandbox.sh("npm install --prefix . --no-audit --no-update-notifier --registry $API @scope/name").ok();
    assert!(sandbox.path("node_modules/@scope/name/package.json").exists());
    assert_eq!(server.targets()[0], "/@scope%2fname");
    assert_inspected(&sandbox);
}

#[test]
fn pip_installs_a_wheel() {
    let server = Server::tls();
    let sandbox = with_tools(&server, DOWNLOADS, "conda/bin");
    let mut wheels = std::fs::read_dir(tool("wheels")).unwrap().map(|entry| entry.unwrap());
    let wheel = wheels.find(|entry| entry.file_name().to_string_lossy().starts_with("iniconfig")).unwrap();
    let name = wheel.file_name().into_string().unwrap();
    server.put(&format!("/{name}"), std::fs::read(wheel.path()).unwrap());
    sandbox
        .sh(&format!("pip install -q --no-index --disable-pip-version-check --target site $API/{name}"))
        .ok();
    assert!(sandbox.path("site/iniconfig").exists());
    assert_inspected(&sandbox);
}

#[test]
fn cargo_fetches_a_crate() {
    let server = Server::tls();
    let sandbox = with_tools(&server, DOWNLOADS, "rust/bin");
    let manifest = |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    sandbox.write("../dep-1.0.0/Cargo.toml", manifest("dep"));
    sandbox.write("../dep-1.0.0/src/lib.rs", "");
    let package = archive(&sandbox, "dep-1.0.0");
    let checksum = hex::encode(ring::digest::digest(&ring::digest::SHA256, &package));
    let entry =
        serde_json::json!({ "name": "dep", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum });
    server.put("/3/d/dep", entry.to_string());
    server.put("/config.json", format!(r#"{{"dl": "https://api.test:{}/crates"}}"#, server.port));
    server.put("/crates/dep/1.0.0/download", package);
    sandbox
        .write("Cargo.toml", manifest("app") + "[dependencies]\ndep = { version = '1', registry = 'test' }");
    sandbox.write("src/lib.rs", "");
    sandbox.sh("CARGO_REGISTRIES_TEST_INDEX=sparse+$API/ cargo fetch").ok();
    assert_eq!(server.last().target, "/crates/dep/1.0.0/download");
    assert_inspected(&sandbox);
}
