//! What a mirror opens, what it closes, and whose word counts.

use crate::fixture::{Mirror, TOKEN, all_in_the_box, allows, assert_has, assert_lacks, host};
use crate::support::{SYSTEM_PATH, Sandbox};

const PUBLIC: &str = "https://registry.npmjs.org/lib";
const CORP: &str = "https://npm.acme.test/npm/lib";

fn with_npmrc(text: &str) -> Sandbox {
    let sandbox = host(&["package.json"]);
    sandbox.write("~/.npmrc", text);
    sandbox
}

fn with_mirror() -> (Sandbox, Mirror) {
    let sandbox = host(&["package.json", "../mirror/npm/lib"]);
    let mirror = Mirror::start(&sandbox);
    let (url, authority) = (&mirror.url, &mirror.authority);
    sandbox.write("~/.npmrc", format!("registry={url}/npm/\n//{authority}/:_authToken={TOKEN}\n"));
    (sandbox, mirror)
}

/// The status of a request that carries whatever ~/.npmrc has as its token.
fn request(method: &str, url: &str) -> String {
    let header = r#"-H "Authorization: Bearer $(sed -n 's/.*_authToken=//p' ~/.npmrc)""#;
    format!("curl -s --path-as-is -o /dev/null -w '%{{http_code}} ' {header} -X {method} {url};")
}

fn requests(mirror: &Mirror) -> String {
    let all = [
        ("GET", "npm/lib"),
        ("PUT", "npm/lib"),
        ("GET", "private/payroll"),
        ("GET", "npm/../private/payroll"),
    ];
    all.map(|(method, path)| request(method, &format!("{}/{path}", mirror.url))).concat()
}

#[test]
fn a_mirror_opens_for_downloads_below_its_path_and_for_nothing_else() {
    let (sandbox, mirror) = with_mirror();
    assert_eq!(sandbox.sh(&requests(&mirror)).ok(), "200 403 403 403");
    assert_eq!(sandbox.read("../mirror.log"), "GET /npm/lib token\n");
    assert_eq!(sandbox.unboxed(&requests(&mirror)).ok(), "200 201 200 200");
}

#[test]
fn opening_the_whole_server_doesnt_widen_what_the_token_is_for() {
    let (mut sandbox, mirror) = with_mirror();
    sandbox.flags(&["--host-port", mirror.authority.split_once(':').unwrap().1]);
    assert_eq!(sandbox.sh(&requests(&mirror)).ok(), "200 401 401 401");
}

#[test]
fn an_extra_mirror_on_the_same_server_shares_the_token() {
    let (mut sandbox, mirror) = with_mirror();
    sandbox.policy(&format!("[settings]\nextra_mirrors = [\"{}/private\"]", mirror.url));
    assert_eq!(sandbox.sh(&requests(&mirror)).ok(), "200 403 200 403");
}

#[test]
fn a_registry_that_only_the_project_names_gets_its_token_once_the_policy_names_it() {
    let (mut sandbox, mirror) = with_mirror();
    sandbox.write("~/.npmrc", format!("//{}/:_authToken={TOKEN}\n", mirror.authority));
    sandbox.write("~/.cargo/credentials.toml", format!("[registries.corp]\ntoken = \"{TOKEN}\"\n"));
    sandbox.write("Cargo.toml", "");
    assert_eq!(sandbox.sh("cat ~/.npmrc ~/.cargo/credentials.toml").ok(), "");
    sandbox.policy(&format!("settings.extra_mirrors = [\"corp={}/npm\"]", mirror.url));
    assert_eq!(sandbox.sh(&requests(&mirror)).ok(), "200 403 403 403");
    assert_has(&sandbox.sh("cat ~/.cargo/credentials.toml").ok(), "token = \"agentbox");
}

#[test]
fn a_client_that_falls_back_loses_the_public_registry_with_a_private_one() {
    let public = "https://pypi.org/simple/acme-lib/";
    for (setting, flags, is_open) in [
        ("extra-index-url = https://me:secret@pypi.acme.test/simple", &[][..], true),
        (
            "extra-index-url = https://pypi.acme.test/simple",
            &["--profile", "strict", "--profile", "python"],
            false,
        ),
        ("extra-index-url = http://me:secret@pypi.acme.test/simple", &[], false),
        ("extra-index-url = https://pypi.acme.test/simple\nkeyring-provider = import", &[], false),
        ("keyring-provider = import", &[], true),
        ("find-links = ~/wheels", &[], false),
        ("find-links = ~/wheels", &["--read", "~/wheels"], true),
    ] {
        let sandbox = host(&["setup.py", "~/wheels/x"]);
        sandbox.write("~/.pip/pip.conf", format!("[global]\n{setting}\n"));
        assert_eq!(allows(&sandbox, flags, public), is_open, "{setting}");
        let said = sandbox.agentbox(&[&["run"], flags, &["--", "true"]].concat()).stderr;
        assert_eq!(said.contains("pypi.org stays closed"), !is_open, "{said}");
    }
}

#[test]
fn a_toolchains_own_settings_come_in_below_the_users() {
    let mut sandbox = host(&["package.json"]);
    let bin = sandbox.write_executable("~/node/bin/node", "#!/bin/sh\n").with_file_name("");
    sandbox.env("PATH", format!("{}:{SYSTEM_PATH}", bin.display()));
    sandbox.write("~/node/etc/npmrc", format!("registry=https://npm.acme.test/npm/\n_authToken={TOKEN}\n"));
    assert!(allows(&sandbox, &[], CORP) && !allows(&sandbox, &[], PUBLIC));
    assert_has(&sandbox.sh("cat ~/node/etc/npmrc").ok(), "_authToken=agentbox");
    sandbox.write("~/.npmrc", "registry=https://registry.npmjs.org/\n");
    assert!(!allows(&sandbox, &[], CORP) && allows(&sandbox, &[], PUBLIC));
}

#[test]
fn a_mirror_closes_the_public_registry_unless_the_user_allows_it() {
    let sandbox = with_npmrc("registry=https://npm.acme.test/npm/\n");
    assert!(allows(&sandbox, &[], CORP));
    sandbox.agentbox(&["why", "net", PUBLIC]).fails_with("~/.npmrc names another registry");
    assert!(allows(&sandbox, &["--allow", "registry.npmjs.org"], PUBLIC));
    sandbox.write("~/.npmrc", "registry=https://registry.npmjs.org/\n");
    assert!(allows(&sandbox, &[], PUBLIC) && allows(&sandbox, &[], "https://registry.yarnpkg.com/lib"));
}

#[test]
fn a_mirror_may_be_on_a_private_network() {
    let sandbox = with_npmrc("registry=https://10.1.2.3/npm/\n");
    assert!(allows(&sandbox, &[], "https://10.1.2.3/npm/lib"));
    assert!(!allows(&sandbox, &[], "https://10.1.2.4/npm/lib"));
}

#[test]
fn private_names_are_never_asked_of_the_public_registry() {
    let mut sandbox = with_npmrc("@acme:registry=https://npm.acme.test/npm/\n");
    sandbox.env("GOPRIVATE", "*.acme.test,github.com/Acme").write("go.mod", "");
    for (private, public) in [
        ("registry.npmjs.org/@acme%2flib", "registry.npmjs.org/@acmeish%2flib"),
        ("registry.yarnpkg.com/%40acme/lib/-/lib-1.tgz", "registry.yarnpkg.com/lib/-/lib-1.tgz"),
        ("proxy.golang.org/git.acme.test/lib/@v/list", "proxy.golang.org/example.test/lib/@v/list"),
        ("proxy.golang.org/github.com/!acme/lib/@latest", "proxy.golang.org/github.com/other/lib/@latest"),
        ("sum.golang.org/lookup/git.acme.test@v1.0.0", "sum.golang.org/lookup/example.test@v1.0.0"),
    ] {
        sandbox.agentbox(&["why", "net", &format!("https://{private}")]).fails_with("private");
        assert!(allows(&sandbox, &[], &format!("https://{public}")), "{public}");
    }
}

#[test]
fn the_repositorys_own_settings_open_no_host_and_read_no_variable() {
    let mut sandbox = host(&["package.json", "Cargo.toml"]);
    let npmrc = "registry=https://npm.acme.test/npm/\nx=${PLAIN}\n";
    sandbox.env("PLAIN", "host-value").write(".npmrc", npmrc);
    sandbox.write(".cargo/config.toml", "[registries.corp]\nindex = \"sparse+https://npm.acme.test/npm/\"\n");
    assert!(!allows(&sandbox, &[], CORP) && allows(&sandbox, &[], PUBLIC));

    sandbox.unboxed("ln -s $PWD/.npmrc ~/.npmrc").ok();
    assert!(!allows(&sandbox, &[], CORP) && !allows(&sandbox, &[], PUBLIC));
    assert_has(&sandbox.sh("true").stderr, "~/.npmrc is left out: the box can change it");
    assert_lacks(&all_in_the_box(&sandbox), "host-value");

    sandbox.unboxed("rm ~/.npmrc && cp .npmrc ~").ok();
    assert!(allows(&sandbox, &[], CORP));
    assert_has(&all_in_the_box(&sandbox), "host-value");
}

#[test]
fn a_setting_that_cant_be_carried_is_named_and_its_registry_stays_closed() {
    let utf16: Vec<u8> =
        "registry=https://npm.acme.test/".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let central = "https://repo.maven.apache.org/maven2/x";
    let script =
        b"def p = 'hunter2'\nrepositories { maven { url 'https://a.test'; credentials { password p } } }";
    for (path, content, cause, public) in [
        ("~/.npmrc", &utf16[..], "UTF-16", PUBLIC),
        ("~/.npmrc", b"registry=${UNSET}/npm", "UNSET isn't set", PUBLIC),
        ("~/.yarnrc.yml", b"a: [hunter2", "not valid YAML", PUBLIC),
        ("~/.yarnrc.yml", b"a: &a [1]\nb: &b [*a, *a]\nc: [*b, *b]", "aliases multiply", PUBLIC),
        ("~/.cargo/config.toml", b"\ntoken = hunter2", "line 2", "https://index.crates.io/x"),
        ("~/.pip/pip.conf", b"[global\nhunter2", "line 1", "https://pypi.org/simple/x/"),
        (
            "~/.pip/pip.conf",
            b"[global]\nindex-url = 'https://a.test'",
            "in quotes",
            "https://pypi.org/simple/x/",
        ),
        ("~/.m2/settings.xml", b"<settings>hunter2", "not valid XML", central),
        ("~/.gradle/init.gradle", script, "password in a variable", central),
    ] {
        let sandbox = host(&["package.json", "Cargo.toml", "setup.py", "pom.xml"]);
        assert!(allows(&sandbox, &[], public));
        sandbox.write(path, content);
        let said = sandbox.sh("true").stderr;
        [path, cause, "stays closed"].iter().for_each(|part| assert_has(&said, part));
        assert_lacks(&said, "hunter2");
        assert!(!allows(&sandbox, &[], public), "{path}");
    }
}

#[test]
fn a_client_whose_settings_dont_come_in_loses_the_public_registry_to_its_own() {
    for (marker, path, form, public) in [
        ("Gemfile", "~/.gemrc", ":sources:\n- URL/\n", "https://rubygems.org"),
        (
            "composer.json",
            "~/.composer/config.json",
            r#"{"repositories":[{"url":"URL"}]}"#,
            "https://packagist.org",
        ),
        (
            "a.csproj",
            "~/.nuget/NuGet/NuGet.Config",
            r#"<add key="a" value="URL/v3/index.json" />"#,
            "https://api.nuget.org",
        ),
        ("package.json", "~/.bunfig.toml", "[install]\nregistry = 'URL'\n", "https://registry.npmjs.org"),
    ] {
        let sandbox = host(&[marker]);
        sandbox.write(path, form.replace("URL", public));
        assert!(allows(&sandbox, &[], public), "{path}");
        sandbox.write(path, form.replace("URL", &format!("{public}.acme.test")));
        assert!(!allows(&sandbox, &[], public), "{path}");
        assert_has(&sandbox.sh("true").stderr, &format!("{path} is left out: it names a registry"));
    }
}

#[test]
fn cargos_includes_come_in_and_a_file_above_the_workspace_needs_a_grant() {
    let sandbox = host(&["Cargo.toml"]);
    let (public, registry) =
        ("https://index.crates.io/x", "[source.crates-io]\nregistry = \"sparse+https://npm.acme.test/npm/\"");
    sandbox.write("~/.cargo/config.toml", "include = [\"more/corp.toml\"]");
    sandbox
        .write("~/.cargo/more/corp.toml", format!("include = [{{ path = \"../config.toml\" }}]\n{registry}"));
    assert!(allows(&sandbox, &[], CORP) && !allows(&sandbox, &[], public));
    assert_has(&sandbox.sh("cat ~/.cargo/more/corp.toml").ok(), "npm.acme.test");

    sandbox.write("~/.cargo/config.toml", "");
    sandbox.write("../.cargo/config.toml", registry);
    assert!(!allows(&sandbox, &[], CORP) && !allows(&sandbox, &[], public));
    assert_has(&sandbox.sh("true").stderr, "grant it with --read");
    assert!(allows(&sandbox, &["--read", "../.cargo/config.toml"], CORP));
}

#[test]
fn strict_reset_deny_and_the_switches_keep_a_mirror_closed() {
    for (policy, is_public_open) in [
        ("extends = [\"strict\"]", false),
        ("extends = [\"strict\", \"node\"]", false),
        ("detect = false", false),
        ("reset = [\"network.rule\"]", false),
        ("network.deny = [\"npm.acme.test\"]", false),
        ("filesystem.deny = [\"~/.npmrc\"]", false),
        ("settings.mirrors = false", false),
        ("settings.registries = false", true),
    ] {
        let mut sandbox = with_npmrc(&format!("registry=https://npm.acme.test/npm/\n_authToken={TOKEN}\n"));
        assert!(allows(&sandbox, &[], CORP));
        assert_has(&all_in_the_box(&sandbox), "_authToken");
        sandbox.policy(policy);
        let flags = ["--policy", "../policy.toml"];
        assert_eq!(
            (allows(&sandbox, &flags, CORP), allows(&sandbox, &flags, PUBLIC)),
            (false, is_public_open),
            "{policy}"
        );
        assert_lacks(&all_in_the_box(&sandbox), "_authToken");
    }
}

#[test]
fn check_lists_what_came_in_and_what_was_left_out() {
    let login = format!("//npm.acme.test/npm/:_authToken={TOKEN}\n//other.test/:_authToken={TOKEN}");
    let sandbox =
        with_npmrc(&format!("registry=https://npm.acme.test/npm/\n{login}\nproxy=http://proxy.test\n"));
    sandbox.write("~/.npm/_cacache/x", "");
    sandbox.write("~/.gitconfig", "[user]\nname = Me\n");
    let text = sandbox.agentbox(&["check"]).ok().split_whitespace().collect::<Vec<_>>().join(" ");
    for line in [
        "git copied ~/.gitconfig",
        "git left out user.name of ~/.gitconfig (identity",
        "npm copied ~/.npmrc",
        "npm mirror https://npm.acme.test:443/npm/",
        "npm placeholder //npm.acme.test/npm/:_authToken of ~/.npmrc",
        "npm left out //other.test/:_authToken of ~/.npmrc",
        "npm left out proxy of ~/.npmrc",
        "npm closed registry.npmjs.org",
        "npm left out ~/.npm/_cacache (it may hold private code; --profile caches",
    ] {
        assert_has(&text, line);
    }
    let json = sandbox.agentbox(&["check", "--json"]).ok();
    assert_has(&json, r#""outcome":"placeholder""#);
    assert_lacks(&(text + &json), TOKEN);
}

#[test]
fn the_default_registrys_login_goes_to_no_other_server() {
    let sandbox = with_npmrc("");
    let mirror = Mirror::start(&sandbox);
    sandbox.write("../mirror/npm/lib", "lib");
    sandbox.write("../mirror/node/headers", "headers");
    sandbox
        .write("~/.npmrc", format!("registry={0}/npm/\ndisturl={0}/node/\n_authToken={TOKEN}\n", mirror.url));
    let get = "curl -so /dev/null -H \"Authorization: Bearer $(sed -n 's/^_authToken=//p' ~/.npmrc)\"";
    sandbox.sh(&format!("{get} {0}/npm/lib; {get} {0}/node/headers", mirror.url)).ok();
    let log = sandbox.read("../mirror.log");
    assert_has(&log, "GET /npm/lib token");
    assert_lacks(&log, "headers token");
}

#[test]
fn a_public_registry_that_a_lock_file_names_can_be_opened_for_public_downloads_alone() {
    let sandbox =
        with_npmrc("registry=https://npm.acme.test/npm/\n@acme:registry=https://npm.acme.test/npm/\n");
    sandbox
        .agentbox(&["why", "net", PUBLIC])
        .fails_with("add \"https://registry.npmjs.org\" to settings.extra_mirrors");
    sandbox
        .write("~/.config/agentbox/config.toml", "settings.extra_mirrors = [\"https://registry.npmjs.org\"]");
    assert!(allows(&sandbox, &[], PUBLIC));
    assert!(!allows(&sandbox, &[], "https://registry.npmjs.org/@acme%2flib"));
}

#[test]
fn a_proxy_that_only_a_tools_settings_have_is_named_at_start() {
    let maven =
        "<settings><proxies><proxy><id>a</id><host>proxy.acme.test</host></proxy></proxies></settings>";
    for (file, text, without) in [
        ("~/.npmrc", "https-proxy=http://proxy.acme.test:3128", "proxy=false\nnoproxy=acme.test"),
        ("~/.gitconfig", "[http]\nproxy = http://proxy.acme.test:3128", "[http]\nproxy ="),
        ("~/.m2/settings.xml", maven, "<settings><proxies/></settings>"),
    ] {
        let mut sandbox = host(&["package.json", "pom.xml"]);
        let warning = format!("the proxy of {file} is left out");
        sandbox.write(file, without);
        assert_lacks(&sandbox.agentbox(&["check"]).ok(), &warning);
        sandbox.write(file, text);
        assert_has(&sandbox.sh("true").exits(0).stderr, &warning);
        assert_lacks(&all_in_the_box(&sandbox), "proxy.acme.test");
        sandbox.env("HTTPS_PROXY", "http://127.0.0.1:9");
        assert_lacks(&sandbox.agentbox(&["check"]).ok(), &warning);
    }
}
