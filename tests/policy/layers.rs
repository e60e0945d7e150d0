//! The order of layers, and how they merge.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agentbox::policy::answers::{self, Answer};
use agentbox::policy::{Permission, Request, SecretSource, profiles};
use agentbox::tier::Tier;

use crate::support::Sandbox;
use crate::{command, host, load, request, values};

const CONFIG: &str = "~/.config/agentbox/config.toml";

#[test]
fn lists_add_up_and_scalars_override_in_the_order_of_the_layers() {
    let sandbox = Sandbox::new();
    let layer = |name: &str| format!("[env]\npass = ['{name}']\nset = {{ LAST = '{name}' }}\n");
    sandbox.write(CONFIG, layer("config"));
    sandbox.write("../base.toml", layer("base"));
    let mut request = request(&sandbox, format!("extends = ['./base.toml']\n{}", layer("project")));
    let last = |request: &Request| load(&sandbox, request).env.set["LAST"].value.clone();
    assert_eq!(last(&request), "project");

    let saved = answers::file(&host(&sandbox).dirs, &sandbox.workspace);
    sandbox.write(saved.to_str().unwrap(), layer("answers"));
    assert_eq!(last(&request), "answers");
    request.env = vec!["LAST=a=b".into(), "flag".into()];
    assert_eq!(last(&request), "a=b");
    let passed = values(&load(&sandbox, &request).env.pass);
    assert_eq!(passed[passed.len() - 5..], ["config", "base", "project", "answers", "flag"]);
}

#[test]
fn each_entry_knows_its_file_and_line() {
    let sandbox = Sandbox::new();
    let policy = load(&sandbox, &request(&sandbox, "[filesystem]\nwrite = [\n  'a/',\n  '~/b/../c',\n]\n"));
    assert_eq!(values(&policy.filesystem.write), [sandbox.path("a"), sandbox.path("~/c")]);
    assert!(policy.filesystem.write[1].origin.to_string().ends_with("/policy.toml:4"));
    assert!(policy.exec.promote[0].origin.to_string().starts_with("built-in default.toml:"));
}

#[test]
fn reset_drops_what_was_inherited_and_keeps_the_files_own_entries() {
    let sandbox = Sandbox::new();
    let policy = load(&sandbox, &request(&sandbox, "reset = ['exec.promote']\nexec.promote = ['./gen/']"));
    assert_eq!(values(&policy.exec.promote), ["gen/**"]);
}

#[test]
fn a_marker_file_chooses_its_profile_unless_any_layer_turns_detection_off() {
    for profile in profiles::ALL.iter().filter(|profile| !profile.markers.is_empty()) {
        let sandbox = Sandbox::new();
        assert!(load(&sandbox, &Request::default()).detected.is_empty());
        sandbox.write(profile.markers[0], "");
        assert_eq!(load(&sandbox, &Request::default()).detected, [profile.name]);
        let strict = Request { profiles: vec!["strict".into()], ..Request::default() };
        for request in [strict, request(&sandbox, "detect = false")] {
            assert!(!load(&sandbox, &request).profiles.contains(&profile.name));
        }
    }
}

#[test]
fn strict_promotes_nothing_by_itself_and_narrows_what_is_promoted() {
    let sandbox = Sandbox::new();
    let policy = load(&sandbox, &request(&sandbox, "extends = ['strict']"));
    assert!(policy.exec.promote.is_empty() && !policy.promoted.network.value);
}

#[test]
fn a_commands_name_chooses_its_harness_and_only_that_command_gets_its_arguments() {
    let sandbox = Sandbox::new();
    for profile in profiles::ALL.iter().filter(|profile| profile.is_harness()) {
        let program = format!("/opt/bin/{}", profile.commands[0]);
        let by_name = Request { command: command(&program), ..Request::default() };
        assert_eq!(load(&sandbox, &by_name).harness.unwrap().name, profile.name);
        let by_flag = Request { command: command("sh"), profiles: vec![profile.name.into()], ..by_name };
        assert!(load(&sandbox, &by_flag).harness.unwrap().args.is_empty());
    }
}

#[test]
fn only_the_projects_own_harness_settings_make_the_command_a_harness() {
    let sandbox = Sandbox::new();
    sandbox.write(CONFIG, "harness.copy = ['~/notes']");
    let with =
        |toml: &str| load(&sandbox, &Request { command: command("my agent"), ..request(&sandbox, toml) });
    let answer = Answer::Host { tier: Tier::Harness, host: "model.test".into(), port: 443 };
    answers::append(&with(""), &answer).unwrap();
    assert!(with("").harness.is_none());
    assert!(with("harness.tiers = false").harness.is_none());
    assert!(with("gate.commands = 'ask'").has_harness_tier());

    let harness = with("harness.private = ['/tmp/x-{uid}']").harness.unwrap();
    assert_eq!((harness.name.as_str(), harness.copy.len(), harness.allow.len()), ("my_agent", 1, 1));
    assert_eq!(values(&harness.private), [PathBuf::from(format!("/tmp/x-{}", nix::unistd::getuid()))]);
}

#[test]
fn a_later_layer_can_give_a_secret_another_source() {
    let sandbox = Sandbox::new();
    let first =
        "network.allow = ['a.test']\n[secrets.KEY]\nfrom.env = 'KEY'\nhosts = ['a.test']\ntools = true";
    sandbox.write(CONFIG, first);
    let policy = load(&sandbox, &request(&sandbox, "secrets.KEY.from = { command = ['pass'], ttl = '10m' }"));
    let secret = &policy.secrets["KEY"].value;
    assert!(matches!(secret.from, SecretSource::Command { ttl: Some(ttl), .. } if ttl.as_secs() == 600));
    assert!(secret.tools && secret.hosts.len() == 1);
}

#[test]
fn values_get_their_units() {
    let sandbox = Sandbox::new();
    let toml = "limits = { time = '1h 30M', memory = '1.5 GiB', processes = 64 }\n\
                exec.request = 'ask'\ngit.identity = 'An Agent <a@b.test>'\nnetwork.private = ['10.1.2.3/16', '::1']";
    let policy = load(&sandbox, &request(&sandbox, toml));
    assert_eq!(policy.limits.time, Some(Duration::from_secs(5400)));
    assert_eq!((policy.limits.memory, policy.limits.processes), (Some(3 << 29), Some(64)));
    assert_eq!(policy.exec.request.value, Permission::Ask);
    assert_eq!(policy.git.identity.unwrap().name, "An Agent");
    assert_eq!(values(&policy.network.private), ["10.1.0.0/16".parse().unwrap(), "::1/128".parse().unwrap()]);
}

#[test]
fn the_workspace_is_the_git_top_level_and_flags_start_at_the_current_directory() {
    let sandbox = Sandbox::new();
    let mut host = host(&sandbox);
    host.cwd = sandbox.write("sub/file", "").parent().unwrap().into();
    assert_eq!(host.workspace(None).unwrap(), host.cwd);

    sandbox.write(".git/HEAD", "ref: refs/heads/main\n");
    let request = Request { write: vec!["flag".into()], ..request(&sandbox, "filesystem.write = ['file']") };
    let policy = agentbox::policy::load_on(&host, &request).unwrap();
    assert_eq!(policy.workspace, sandbox.workspace);
    assert_eq!(values(&policy.filesystem.write), [sandbox.path("file"), sandbox.path("sub/flag")]);
}

#[test]
fn the_home_and_its_ancestors_are_a_workspace_only_when_named() {
    let sandbox = Sandbox::new();
    let mut host = host(&sandbox);
    for dir in [&sandbox.home, &sandbox.root, Path::new("/")] {
        host.cwd = dir.into();
        assert!(host.workspace(None).unwrap_err().to_string().contains("--workspace"));
        assert_eq!(host.workspace(Some(Path::new("."))).unwrap(), dir);
    }
    sandbox.write("~/.git/HEAD", "ref: refs/heads/main\n");
    host.cwd = sandbox.write("~/app/file", "").parent().unwrap().into();
    assert_eq!(host.workspace(None).unwrap(), host.cwd);
}
