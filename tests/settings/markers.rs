//! Which directories' markers choose a profile, and the downloads that profiles open.

use crate::fixture::{allows, host};

#[test]
fn markers_count_in_a_monorepos_packages_and_nowhere_deeper() {
    for (marker, counts) in [
        ("frontend/package.json", true),
        ("apps/web/package.json", true),
        ("docs/examples/package.json", false),
        ("apps/web/fixtures/package.json", false),
        ("node_modules/package.json", false),
        (".cache/package.json", false),
    ] {
        assert_eq!(allows(&host(&[marker]), &[], "https://registry.npmjs.org/react"), counts, "{marker}");
    }
}

#[test]
fn a_marker_is_found_among_many_files_and_never_through_a_link() {
    let sandbox = host(&["../other/package.json"]);
    sandbox.unboxed("ln -s ../other link && seq 3000 | xargs touch").ok();
    assert!(!allows(&sandbox, &[], "https://registry.npmjs.org/react"));
    sandbox.write("package.json", "");
    assert!(allows(&sandbox, &[], "https://registry.npmjs.org/react"));
}

#[test]
fn toolchains_may_download_their_own_parts_and_nothing_beside_them() {
    let sandbox = host(&["package.json", "Cargo.toml", "pyproject.toml", "build.gradle"]);
    for url in [
        "https://github.com/gradle/gradle-distributions/releases/download/v9.6.1/gradle-9.6.1-bin.zip",
        "https://dl.google.com/dl/android/maven2/master-index.xml",
        "https://nodejs.org/download/release/v22.0.0/node-v22.0.0-headers.tar.gz",
        "https://static.rust-lang.org/dist/channel-rust-stable.toml",
        "https://releases.astral.sh/github/python-build-standalone/releases/download/x",
    ] {
        assert!(allows(&sandbox, &[], url) && !allows(&sandbox, &["--method", "POST"], url), "{url}");
    }
    assert!(!allows(&sandbox, &[], "https://github.com/someone/else"));
}
