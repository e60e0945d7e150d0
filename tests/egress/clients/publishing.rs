//! The toolchain profiles open downloads only. The registries' names lead to the test's own server.

use crate::own_network::in_own_network;
use crate::servers::{Server, trusted};
use crate::support::Sandbox;

#[track_caller]
fn assert_refused_until_allowed(server: &Server, mut sandbox: Sandbox, publish: &str, host: &str) {
    let uploads = || server.seen().iter().filter(|seen| seen.method == "PUT").count();
    sandbox.sh(publish).fails_with("403").fails_with(&format!("--allow {host}"));
    assert_eq!(uploads(), 0);
    sandbox.flags(&["--allow", host]).sh(publish);
    assert_eq!(uploads(), 1);
}

#[test]
fn cargo_publish_is_refused() {
    in_own_network(|_| {
        let server = Server::at("0.0.0.0:443", trusted(&["h2", "http/1.1"]));
        server
            .put("/config.json", r#"{"dl": "https://static.crates.io/crates", "api": "https://crates.io"}"#);
        server.put("/3/a/app", "");
        let sandbox = super::with_tools(&server, "", "rust/bin");
        sandbox.write("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'");
        sandbox.write("src/lib.rs", "");
        let publish = "CARGO_REGISTRY_TOKEN=dummy cargo publish --no-verify";
        assert_refused_until_allowed(&server, sandbox, publish, "crates.io");
    });
}

#[test]
fn npm_publish_is_refused() {
    in_own_network(|_| {
        let server = Server::at("0.0.0.0:443", trusted(&["http/1.1"]));
        let sandbox = super::with_tools(&server, "", "conda/bin");
        sandbox.write("package.json", r#"{"name": "app", "version": "1.0.0"}"#);
        let publish = "npm publish --no-update-notifier --//registry.npmjs.org/:_authToken=dummy";
        assert_refused_until_allowed(&server, sandbox, publish, "registry.npmjs.org");
    });
}
