//! Ruby, PHP, .NET, Zig and Playwright, and native code that Java unpacks.

use crate::support::Sandbox;
use crate::{assert_promoted, write_all};

#[test]
fn a_marker_opens_its_downloads_and_nothing_else() {
    for (marker, allowed, refused) in [
        ("app.gemspec", "index.rubygems.org/info/rake", "POST rubygems.org/api/v1/gems"),
        ("composer.json", "repo.packagist.org/p2/a/b.json", "POST packagist.org/api/create-package"),
        ("composer.json", "api.github.com/repos/a/b/zipball/abc", "GET api.github.com/repos/a/b/issues"),
        ("App.csproj", "api.nuget.org/v3/index.json", "PUT api.nuget.org/api/v2/package"),
        (
            "node_modules/playwright-core",
            "cdn.playwright.dev/builds/a.zip",
            "GET storage.googleapis.com/other/a",
        ),
    ] {
        let sandbox = Sandbox::new();
        let ask = |method: &str, url: &str| {
            sandbox.agentbox(&["why", "net", &format!("https://{url}"), "--method", method])
        };
        ask("GET", allowed).exits(1);
        sandbox.write(marker, "");
        ask("GET", allowed).ok();
        let (method, url) = refused.split_once(' ').unwrap();
        ask(method, url).exits(1);
    }
}

#[test]
fn a_marker_promotes_its_toolchain_s_own_directories() {
    for (marker, directory) in [
        ("build.zig", ".zig-cache/o/1"),
        ("App.csproj", "$HOME/.dotnet-home/.nuget/packages/a"),
        ("Gemfile", "vendor/bundle/ruby"),
        ("composer.json", "vendor/a"),
        ("node_modules/playwright-core", "$HOME/.cache/ms-playwright/chromium-1"),
    ] {
        let sandbox = Sandbox::new();
        let script = format!("mkdir -p {directory} && cp /bin/true {directory}/x && {directory}/x");
        sandbox.sh(&script).exits(126);
        sandbox.write(marker, "");
        sandbox.sh(&script).ok();
    }
}

#[test]
fn a_gem_s_extension_builds_in_place_and_installs_beside_the_host_s_gems() {
    let sandbox = Sandbox::new();
    let gem = |name: &str, rest: &str| {
        format!("Gem::Specification.new('{name}', '1') {{ |s| s.summary = 'x'; s.authors = ['x']; {rest} }}")
    };
    write_all(
        &sandbox,
        &[
            ("../old/old.gemspec", &gem("old", "s.files = ['lib/old.rb']")),
            ("../old/lib/old.rb", "print 'host '"),
            ("new.gemspec", &gem("new", "s.files = Dir['ext/*.c']; s.extensions = ['ext/extconf.rb']")),
            ("ext/extconf.rb", "require 'mkmf'; create_makefile('native')"),
            ("ext/native.c", "int puts(const char *); void Init_native(void) { puts(\"native\"); }"),
        ],
    );
    sandbox
        .unboxed("cd ../old && gem build old.gemspec && gem install -N --local --user-install old-1.gem")
        .ok();
    let install =
        "(gem build new.gemspec && gem install -N --local new-1.gem) >&2 && ruby -rold -rnative -e 1";
    let output = sandbox.sh(install).ok();
    assert!(output.contains("host") && output.contains("native"), "{output}");
    assert_promoted(&sandbox, &[".gem-home"]);
    assert!(!sandbox.path("~/.gem-home").exists());
    assert_eq!(sandbox.sh("cd ext && (ruby extconf.rb && make) >&2 && ruby -r./native -e 1").ok(), "native");
    assert_promoted(&sandbox, &["project/ext/native.so"]);
}

#[test]
fn composer_installs_a_package_and_runs_its_program() {
    let sandbox = Sandbox::new();
    let project = r#"{"require": {"a/tool": "1.0"}, "scripts": {"test": "tool"},
        "repositories": [{"type": "path", "url": "tool", "options": {"symlink": false}}, {"packagist.org": false}]}"#;
    let package = r#"{"name": "a/tool", "version": "1.0", "bin": ["tool"]}"#;
    write_all(&sandbox, &[("composer.json", project), ("tool/composer.json", package)]);
    sandbox.write_executable("tool/tool", "#!/usr/bin/env php\n<?php echo 6 * 7;");
    let script =
        "export COMPOSER_ALLOW_SUPERUSER=1 COMPOSER_DISABLE_NETWORK=1; composer -q install && composer test";
    assert_eq!(sandbox.sh(script).ok(), "42");
}

// Copies of echo stand in for the browsers.
#[test]
fn playwright_has_the_host_s_browsers_and_adds_its_own() {
    let sandbox = Sandbox::new();
    let install = |name: &str| format!("install -D /bin/echo ~/.cache/ms-playwright/{name}/browser");
    let start = "for name in ~/.cache/ms-playwright/*; do $name/browser ${name##*/}; done";
    sandbox.unboxed(&install("chromium-1")).ok();
    sandbox.sh(start).exits(127);
    sandbox.write("node_modules/playwright-core/package.json", "{}");
    assert_eq!(sandbox.sh(&format!("{} && {start}", install("firefox-1"))).ok(), "chromium-1\nfirefox-1");
    assert_eq!(sandbox.unboxed(start).ok(), "chromium-1");
}

#[test]
fn a_library_that_java_unpacks_in_tmp_loads() {
    let sandbox = Sandbox::new();
    let loader = r#"import java.nio.file.*;
        class Load { public static void main(String[] names) throws Exception {
            for (String name : names) {
                Path path = Path.of("/tmp", name);
                Files.createDirectories(path.getParent());
                System.load(Files.copy(Path.of("bundled.dat"), path).toString());
            }
        } }"#;
    sandbox.write("Load.java", loader);
    sandbox.unboxed("echo 'int answer;' | cc -shared -fPIC -xc -o bundled.dat - && javac Load.java").ok();
    let load =
        "java Load sqlite-3-1-libsqlitejdbc.so librocksdbjni12.so lwjgl/3/liblwjgl.so.3 jna-1/jna2.tmp";
    sandbox.sh(load).fails_with("agentbox: cannot load");
    sandbox.write("pom.xml", "<project/>");
    sandbox.sh(load).ok();
    sandbox.sh("cp /bin/true /tmp/x && /tmp/x").exits(126);
}

#[test]
fn the_gems_in_the_host_s_own_gem_home_stay_in_use_without_its_key() {
    let mut sandbox = Sandbox::new();
    let specification = "Gem::Specification.new('old', '1') { |s| s.files = ['lib/old.rb'] }";
    write_all(&sandbox, &[("Gemfile", ""), ("~/gems/credentials", "dummy-token")]);
    sandbox.write("~/gems/specifications/old-1.gemspec", specification);
    sandbox.write("~/gems/gems/old-1/lib/old.rb", "print 'host'");
    sandbox.env("GEM_HOME", sandbox.path("~/gems"));
    let script = "ruby -rold -rminitest -e 1 && cat ~/gems/credentials";
    assert_eq!([sandbox.sh(script).ok(), sandbox.unboxed(script).ok()], ["host", "hostdummy-token"]);
}
