//! What a copy holds, and how it follows the host's file and the box's changes.

use crate::fixture::{all_in_the_box, allows, assert_has, assert_lacks, host};

const MARKERS: [&str; 5] = ["package.json", "Cargo.toml", "setup.py", "pom.xml", "go.mod"];

/// Each names the mirror `a.test/x`, and has `hunter2` wherever a credential may be.
const FILES: [(&str, &str); 9] = [
    (
        "~/.npmrc",
        "; _authToken=hunter2\nregistry = \"https://me:hunter2@a.test/x/\"\nfund=false # hunter2\n//b.test/:_authToken=hunter2\nx=${MY_TOKEN}\n",
    ),
    ("~/.yarnrc", "# hunter2\nregistry \"https://a.test/x\"\n\"//a.test/:_authToken\" hunter2\n"),
    (
        "~/.yarnrc.yml",
        "npmRegistryServer: https://a.test/x # hunter2\nnpmRegistries:\n  //a.test/x:\n    npmAuthIdent: me:hunter2\nhttpProxy: http://me:hunter2@p.test\n",
    ),
    (
        "~/.pip/pip.conf",
        "[global]\n# hunter2\nextra-index-url:\n    https://hunter2@b.test/simple\n    https://a.test/x?token=hunter2\n",
    ),
    (
        "~/.config/uv/uv.toml",
        "publish-token = \"hunter2\"\n[[index]]\nurl = \"https://me:hunter2@a.test/x\"\n",
    ),
    (
        "~/.cargo/config.toml",
        "[env]\nAPI_KEY = \"hunter2\"\nDB = \"pg://me:hunter2@db\"\n[registries.a]\nindex = \"sparse+https://a.test/x/\"\ntoken = \"hunter2\"\n",
    ),
    ("~/.config/go/env", "GOPROXY=https://me:hunter2@a.test/x|direct\n"),
    (
        "~/.m2/settings.xml",
        "<settings>\n<proxies><proxy><password>hunter2</password></proxy></proxies>\n<servers><server><id>a</id><configuration><httpHeaders><property><name>Private-Token</name><value><![CDATA[hunter2]]></value></property></httpHeaders></configuration></server></servers>\n<mirrors><mirror><id>a</id><url>\nhttps://a.test/x\n</url></mirror></mirrors>\n</settings>\n",
    ),
    (
        "~/.gradle/init.gradle.kts",
        "/* hunter2 */\nallprojects { repositories { maven {\nurl = uri(\"https://a.test/x\")\ncredentials { password = \"hunter2\" }\n} } }\n",
    ),
];

#[test]
fn no_format_lets_a_credential_in_however_its_file_was_saved() {
    for (path, text) in FILES {
        let mut sandbox = host(&MARKERS);
        sandbox.env("MY_TOKEN", "hunter2");
        let copies =
            [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n")), text.replace('\n', "\r")]
                .map(|saved| {
                    sandbox.write(path, saved);
                    assert!(allows(&sandbox, &[], "https://a.test/x/lib"), "{path}");
                    assert_lacks(&all_in_the_box(&sandbox), "hunter2");
                    sandbox.sh(&format!("cat {path}")).ok()
                });
        assert_has(&copies[0], "a.test/x");
        assert_eq!([&copies[0]; 2], [&copies[1], &copies[2]]);
    }
}

#[test]
fn variables_move_a_file_and_come_in_without_credentials() {
    let mut sandbox = host(&MARKERS);
    let moved = sandbox.write("../elsewhere/pip/pip.conf", "[global]\ntimeout = 7\n");
    sandbox.env("XDG_CONFIG_HOME", moved.ancestors().nth(2).unwrap());
    sandbox
        .env("npm_config_fund", "false")
        .env("npm_config_cache", "/elsewhere")
        .env("UV_PUBLISH_TOKEN", "hunter2");
    sandbox.env("CARGO_REGISTRY_TOKEN", "hunter2").env("CARGO_REGISTRIES_A_TOKEN", "hunter2");
    sandbox.env("CARGO_REGISTRIES_A_INDEX", "sparse+https://a.test/x/");
    sandbox.env("RUSTFLAGS", "-Dwarnings").env("npm_config_always_auth", "True");
    let all = all_in_the_box(&sandbox);
    ["RUSTFLAGS=-Dwarnings", "npm_config_always_auth=True"].iter().for_each(|part| assert_has(&all, part));
    for part in
        [".config/pip/pip.conf:timeout = 7", "npm_config_fund=false", "CARGO_REGISTRIES_A_TOKEN=agentbox"]
    {
        assert_has(&all, part);
    }
    ["hunter2", "npm_config_cache"].iter().for_each(|part| assert_lacks(&all, part));
    sandbox.policy("reset = [\"env.pass\"]");
    assert_lacks(&all_in_the_box(&sandbox), "npm_config_fund");
}

#[test]
fn a_copy_follows_the_host_and_loses_no_change_of_the_boxs() {
    let sandbox = host(&["package.json"]);
    sandbox.write("~/.npmrc", "a=1\n");
    assert_eq!(sandbox.sh("cat ~/.npmrc").ok(), "a=1");
    sandbox.write("~/.npmrc", "a=2\n");
    assert_eq!(sandbox.sh("cat ~/.npmrc; echo b=1 >> ~/.npmrc").ok(), "a=2");
    assert_eq!(sandbox.sh("cat ~/.npmrc").ok(), "a=2\nb=1");
    assert_eq!(sandbox.read("~/.npmrc"), "a=2\n");

    sandbox.write("~/.npmrc", "a=3\n");
    let both = sandbox.sh("cat ~/.npmrc ~/.npmrc.box");
    assert_eq!(both.ok(), "a=3\na=2\nb=1");
    assert_has(&both.stderr, "which is now .npmrc.box");

    std::fs::remove_file(sandbox.path("~/.npmrc")).unwrap();
    sandbox.sh("cat ~/.npmrc").fails_with("No such file");
}

#[test]
fn a_link_in_the_private_home_leads_no_copy_elsewhere() {
    let sandbox = host(&["package.json", "setup.py"]);
    sandbox.write("kept", "mine");
    sandbox.sh("ln -s $PWD/kept ~/.npmrc && ln -s $PWD ~/.pip").ok();
    sandbox.write("~/.npmrc", "a=1\n");
    sandbox.write("~/.pip/pip.conf", "[global]\n");
    assert_eq!(sandbox.sh("cat ~/.npmrc ~/.pip/pip.conf").ok(), "a=1\n[global]");
    assert_eq!(sandbox.read("kept"), "mine");
    assert!(!sandbox.path("pip.conf").exists());
}

#[test]
fn copies_come_into_every_kind_of_box() {
    let sandbox = host(&["package.json"]);
    sandbox.write("~/.npmrc", "a=1\n");
    sandbox.write("../one-tier.toml", "[harness]\nallow = [\"a.test\"]\ntiers = false\n");
    sandbox.write("../two-tiers.toml", "[harness]\nallow = [\"a.test\"]\n");
    let in_a_tool = ["run", "--policy", "../two-tiers.toml", "--", "env", "sh", "-c", "cat ~/.npmrc"];
    assert_eq!(sandbox.agentbox(&in_a_tool).ok(), "a=1");
    for flags in [&["--ephemeral"][..], &["--plan"], &["--review"], &["--policy", "../one-tier.toml"]] {
        assert_eq!(
            sandbox.agentbox(&[&["run"], flags, &["--", "sh", "-c", "cat ~/.npmrc"]].concat()).ok(),
            "a=1"
        );
    }
}

#[test]
fn a_file_that_the_user_grants_comes_as_it_is() {
    let mut sandbox = host(&["package.json"]);
    sandbox.write("~/.npmrc", "_authToken=hunter2\n");
    assert_lacks(&sandbox.sh("cat ~/.npmrc").ok(), "hunter2");
    assert_eq!(sandbox.flags(&["--read", "~/.npmrc"]).sh("cat ~/.npmrc").ok(), "_authToken=hunter2");
}
