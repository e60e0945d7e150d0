//! Each real client installs from a mirror that wants a token, with no policy and without the token.

use base64::prelude::*;

use crate::fixture::{
    Mirror, TOKEN, add_npm_package, all_in_the_box, allows, assert_has, assert_lacks, host,
};
use crate::support::{Sandbox, tool};

/// The mirror refuses whoever lacks the token, so success shows that the placeholder was swapped.
#[track_caller]
fn assert_installs(sandbox: &Sandbox, script: &str, public: &str) {
    sandbox.sh(script).ok();
    assert_has(&sandbox.read("../mirror.log"), " token");
    assert_lacks(&all_in_the_box(sandbox), TOKEN);
    assert!(!allows(sandbox, &[], public));
}

#[test]
fn npm_uses_its_mirror_over_tls_and_keeps_ignoring_scripts() {
    let mut sandbox = host(&[]);
    let mirror = Mirror::start_with_tls(&sandbox);
    add_npm_package(&sandbox, &mirror, "lib");
    let (url, authority, root) = (&mirror.url, &mirror.authority, sandbox.path("../root.pem"));
    let login = format!("//{authority}/npm/:_authToken=${{NPM_TOKEN}}\ncafile={}", root.display());
    sandbox
        .env("NPM_TOKEN", TOKEN)
        .write("~/.npmrc", format!("registry={url}/npm/\n{login}\nignore-scripts=true\n"));
    let script = "npm install --no-audit --no-update-notifier lib && cd node_modules/lib && test ! -e ran";
    assert_installs(&sandbox, script, "https://registry.npmjs.org/lib");
}

#[test]
fn pnpm_uses_a_scopes_registry_with_a_login_in_base64() {
    let sandbox = host(&[]);
    let mirror = Mirror::start(&sandbox);
    add_npm_package(&sandbox, &mirror, "@acme/lib");
    let login = BASE64_STANDARD.encode(format!("me:{TOKEN}"));
    let (url, authority) = (&mirror.url, &mirror.authority);
    sandbox.write("~/.npmrc", format!("@acme:registry={url}/npm/\n//{authority}/npm/:_auth={login}\n"));
    sandbox.write("~/.config/pnpm/rc", "update-notifier=false\n");
    assert_installs(&sandbox, "pnpm add @acme/lib", "https://registry.npmjs.org/@acme%2flib");
    assert_lacks(&all_in_the_box(&sandbox), &login);
    assert!(allows(&sandbox, &[], "https://registry.npmjs.org/@other%2flib"));
    assert!(!sandbox.path(".pnpm-store").exists());
}

#[test]
fn yarn_1_uses_its_mirror() {
    let sandbox = host(&[]);
    let mirror = Mirror::start(&sandbox);
    add_npm_package(&sandbox, &mirror, "lib");
    let (url, authority) = (&mirror.url, &mirror.authority);
    sandbox.write(
        "~/.yarnrc",
        format!("# yarn lockfile v1\nregistry \"{url}/npm/\"\ndisable-self-update-check true\n"),
    );
    sandbox.write("~/.npmrc", format!("always-auth=true\n//{authority}/npm/:_authToken={TOKEN}\n"));
    assert_installs(&sandbox, "yarn add lib", "https://registry.yarnpkg.com/lib");
}

#[test]
fn yarn_4_uses_a_scopes_registry() {
    let sandbox = host(&[]);
    let mirror = Mirror::start(&sandbox);
    add_npm_package(&sandbox, &mirror, "@acme/lib");
    let scope = format!("  acme:\n    npmRegistryServer: {}/npm\n    npmAuthToken: {TOKEN}\n", mirror.url);
    let rest = "unsafeHttpWhitelist: [127.0.0.1]\nenableScripts: false\nenableTelemetry: false\n";
    sandbox.write("~/.yarnrc.yml", format!("npmScopes:\n{scope}{rest}"));
    assert_installs(&sandbox, "yarn4 add @acme/lib", "https://registry.yarnpkg.com/@acme%2flib");
}

/// The index is at `/pypi/simple`, and its files are beside it.
fn python_mirror(sandbox: &Sandbox) -> Mirror {
    let script = format!(
        r#"mkdir -p ../mirror/pypi && cd ../mirror/pypi && mkdir -p packages simple/iniconfig && cp {}/iniconfig-* packages &&
           echo "<a href=\"../../$(ls packages/*)\">$(ls packages)</a>" > simple/iniconfig/index.html"#,
        tool("wheels").display()
    );
    sandbox.unboxed(&script).ok();
    Mirror::start(sandbox)
}

#[test]
fn pip_uses_a_mirror_from_a_variable_with_a_password_in_its_url() {
    let mut sandbox = host(&["requirements.txt"]);
    let mirror = python_mirror(&sandbox);
    sandbox.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://overridden.test/simple\n");
    sandbox.env("PIP_INDEX_URL", format!("http://me:{TOKEN}@{}/pypi/simple", mirror.authority));
    let script = "pip download --disable-pip-version-check iniconfig";
    assert_installs(&sandbox, script, "https://pypi.org/simple/iniconfig/");
    assert!(!allows(&sandbox, &[], "https://overridden.test/simple/x/"));
}

#[test]
fn uv_uses_its_default_index_with_a_login_from_netrc() {
    let sandbox = host(&["requirements.txt"]);
    let mirror = python_mirror(&sandbox);
    let index = format!("[[index]]\nname = \"corp\"\nurl = \"{}/pypi/simple\"\ndefault = true\n", mirror.url);
    sandbox.write("~/.config/uv/uv.toml", index);
    let other = "machine git.acme.test login me password other-secret\ndefault login a password third-secret";
    sandbox.write("~/.netrc", format!("machine 127.0.0.1\n  login me\n  password {TOKEN}\n{other}\n"));
    assert_installs(&sandbox, "uv pip install --target lib iniconfig", "https://pypi.org/simple/iniconfig/");
    assert_lacks(&sandbox.sh("uv pip install --target again iniconfig").exits(0).stderr, "hardlink");
    assert_lacks(&all_in_the_box(&sandbox), "-secret");
}

#[test]
fn cargo_uses_a_registry_that_replaces_crates_io() {
    let sandbox = host(&["src/lib.rs", "../lib-1.0.0/src/lib.rs"]);
    let mirror = Mirror::start(&sandbox);
    sandbox.write("../lib-1.0.0/Cargo.toml", "[package]\nname = \"lib\"\nversion = \"1.0.0\"\n");
    let pack =
        "cd .. && to=mirror/cargo/v1/crates/lib/1.0.0 && mkdir -p $to && tar czf $to/download lib-1.0.0 &&
                sha256sum $to/download | cut -c-64";
    let sum = sandbox.unboxed(pack).ok();
    let entry = format!(r#"{{"name":"lib","vers":"1.0.0","deps":[],"cksum":"{sum}","features":{{}}}}"#);
    sandbox.write("../mirror/cargo/index/3/l/lib", entry);
    let url = &mirror.url;
    sandbox.write(
        "../mirror/cargo/index/config.json",
        format!(r#"{{"dl":"{url}/cargo/v1/crates","auth-required":true}}"#),
    );
    let config = format!(
        "[registry]\nglobal-credential-providers = [\"cargo:token\"]\n[source.crates-io]\nreplace-with = \"my-corp\"\n\
         [registries.my-corp]\nindex = \"sparse+{url}/cargo/index/\"\n"
    );
    sandbox.write("~/.cargo/config.toml", config);
    let logins = format!(
        "[registry]\ntoken = \"publishing-secret\"\n[registries.my-corp]\ntoken = \"Bearer {TOKEN}\"\n"
    );
    sandbox.write("~/.cargo/credentials.toml", logins);
    sandbox.write("Cargo.toml", "[package]\nname = \"app\"\n[dependencies]\nlib = \"1\"\n");
    assert_installs(&sandbox, "cargo fetch", "https://index.crates.io/3/l/lib");
    assert_lacks(&all_in_the_box(&sandbox), "publishing-secret");
}

#[test]
fn go_uses_its_proxy_with_a_login_from_netrc() {
    let mut sandbox = host(&[]);
    let mirror = Mirror::start_with_tls(&sandbox);
    sandbox.write("../mirror/go/acme.test/lib/@v/list", "v1.0.0\n");
    sandbox.write("../mirror/go/acme.test/lib/@v/v1.0.0.info", r#"{"Version":"v1.0.0"}"#);
    sandbox.write("../mirror/go/acme.test/lib/@v/v1.0.0.mod", "module acme.test/lib\n");
    sandbox.write("~/.config/go/env", format!("GOPROXY={}/go,direct\nGONOSUMDB=acme.test\n", mirror.url));
    sandbox.write("~/.netrc", format!("machine {} login me password {TOKEN}\n", mirror.authority));
    sandbox.write("go.mod", "module app\n");
    sandbox.env("SSL_CERT_FILE", sandbox.path("../root.pem"));
    let script = "go list -m -versions acme.test/lib | grep v1.0.0";
    assert_installs(&sandbox, script, "https://proxy.golang.org/acme.test/lib/@v/list");
}

#[test]
fn maven_uses_its_mirror() {
    let sandbox = host(&[]);
    let mirror = Mirror::start(&sandbox);
    let parent = "<groupId>acme</groupId><artifactId>parent</artifactId><version>1</version>";
    let project = |inside: &str| {
        format!("<project><modelVersion>4.0.0</modelVersion>{inside}<packaging>pom</packaging></project>")
    };
    sandbox.write("../mirror/maven/acme/parent/1/parent-1.pom", project(parent));
    sandbox.write(
        "pom.xml",
        project(&format!("<parent>{parent}<relativePath/></parent><artifactId>app</artifactId>")),
    );
    let settings = format!(
        r#"<?xml version="1.0"?><settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- old-secret -->
        <servers><server><id>corp</id><username>me</username><password>{TOKEN}</password></server>
                 <server><id>releases</id><username>me</username><password>deploy-secret</password></server></servers>
        <mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>{}/maven</url></mirror></mirrors>
        <profiles><profile><id>sign</id><properties><gpg.passphrase>gpg-secret</gpg.passphrase></properties></profile></profiles>
        </settings>"#,
        mirror.url
    );
    sandbox.write("~/.m2/settings.xml", settings);
    assert_installs(
        &sandbox,
        "mvn -q -B validate",
        "https://repo.maven.apache.org/maven2/acme/parent/1/parent-1.pom",
    );
    assert_lacks(&all_in_the_box(&sandbox), "-secret");
}

/// curl stands in for Gradle, which takes too long to start.
#[test]
fn gradles_init_script_names_a_mirror_whose_password_is_a_property() {
    let sandbox = host(&["build.gradle"]);
    let mirror = Mirror::start(&sandbox);
    sandbox.write("../mirror/maven/lib.pom", "");
    let script = format!(
        "// old-secret\nallprojects {{ repositories {{\n  all {{ repo -> if (repo.name != 'corp') remove repo }}\n  \
         maven {{\n name 'corp'\n url '{}/maven'\n credentials {{ username corpUser; password corpKey }} }}\n}} }}\n",
        mirror.url
    );
    sandbox.write("~/.gradle/init.d/corp.gradle", script);
    let properties =
        format!("corpUser=me\ncorpKey : {TOKEN}\nsigning.x=gpg-secret\norg.gradle.parallel=true\n");
    sandbox.write("~/.gradle/gradle.properties", properties);
    let script = r#"cd ~/.gradle && grep -x org.gradle.parallel=true gradle.properties &&
        curl -fsS -u "me:$(sed -n 's/^corpKey=//p' gradle.properties)" "$(grep -o "http[^']*" init.d/corp.gradle)/lib.pom""#;
    assert_installs(&sandbox, script, "https://repo.maven.apache.org/maven2/lib.pom");
    assert_lacks(&all_in_the_box(&sandbox), "-secret");
}
