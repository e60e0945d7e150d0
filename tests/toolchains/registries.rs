//! A marker file opens its registry for downloads, and for nothing else.

use crate::support::Sandbox;

#[test]
fn a_marker_allows_downloads_and_refuses_uploads() {
    for (marker, allowed, refused) in [
        (
            "Cargo.toml",
            &["GET index.crates.io/se/rd/serde", "GET static.crates.io/crates/serde/1.0.0/download"][..],
            &["PUT crates.io/api/v1/crates/new", "DELETE crates.io/api/v1/crates/app/1.0.0/yank"][..],
        ),
        (
            "package.json",
            &[
                "GET registry.npmjs.org/@scope%2fname",
                "POST registry.npmjs.org/-/npm/v1/security/advisories/bulk",
            ],
            &[
                "PUT registry.npmjs.org/app",
                "POST registry.npmjs.org/-/v1/login",
                "PUT registry.yarnpkg.com/app",
            ],
        ),
        (
            "pyproject.toml",
            &["GET pypi.org/simple/pytest/", "GET files.pythonhosted.org/packages/a/b/c.whl"],
            &["POST upload.pypi.org/legacy/", "POST pypi.org/legacy/"],
        ),
        (
            "go.mod",
            &["GET proxy.golang.org/example.com/app/@v/list", "GET sum.golang.org/latest"],
            &[
                "GET storage.googleapis.com/another-bucket/x",
                "PUT storage.googleapis.com/proxy-golang-org-prod/x",
            ],
        ),
        (
            "pom.xml",
            &["GET repo.maven.apache.org/maven2/a/b.pom", "HEAD plugins.gradle.org/m2/a/b.pom"],
            &["PUT repo.maven.apache.org/maven2/a/b.pom", "POST plugins.gradle.org/api/v1/publish"],
        ),
    ] {
        let sandbox = Sandbox::new();
        let expect = |requests: &[&str], code| {
            for (method, url) in requests.iter().filter_map(|request| request.split_once(' ')) {
                sandbox.agentbox(&["why", "net", &format!("https://{url}"), "--method", method]).exits(code);
            }
        };
        expect(allowed, 1);
        sandbox.write(marker, "");
        expect(allowed, 0);
        expect(refused, 1);
    }
}
