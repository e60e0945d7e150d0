//! There is one plan: what `--dry-run`, `check` and `why` show is what `run` enforces.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IoSliceMut;
use std::path::Path;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::support::{Sandbox, outcome};

const FROM_VARIABLE: &str = "dummy-variable-5f1c9a7e3b2d4c6f";
const FROM_FILE: &str = "dummy-file-8e2a6c4b1d3f5a79";
const FROM_COMMAND: &str = "dummy-command-3c7b9d1e5f2a4b86";
const EXPOSED: &str = "dummy-exposed-7a4d2f8c6e1b3d95";
const FROM_FLAG: &str = "dummy-flag-9b5e3a1c7d2f4e68";

/// A shell as the harness, with a secret of each kind.
fn with_secrets(flags: &[&str]) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("git init -q && mkdir .vscode && echo private >.env").ok();
    sandbox.write("~/token", FROM_FILE);
    sandbox.write("~/printed", FROM_COMMAND);
    sandbox.policy(
        "env.pass = ['MY_*']
        filesystem.deny = ['.env']
        harness = { env = { OWN = '1' }, login = ['.login'] }
        [secrets]
        KEY = { from = { env = 'MY_TOKEN' }, hosts = ['api.test'] }
        FILE = { from = { file = '~/token' }, hosts = ['api.test'], tools = true }
        COMMAND = { from = { command = ['cat', '~/printed'] }, hosts = ['api.test'] }
        EXPOSED = { from = { env = 'SIGNING_KEY' }, expose = true }",
    );
    sandbox.env("MY_TOKEN", FROM_VARIABLE).env("MY_COLOUR", "green").env("SIGNING_KEY", EXPOSED);
    sandbox.flags(&["--env", &format!("GIVEN={FROM_FLAG}")]).flags(flags);
    sandbox
}

/// The rows of `--dry-run` below each heading, as words.
fn dry_run(sandbox: &mut Sandbox) -> BTreeMap<String, Vec<Vec<String>>> {
    let text = sandbox.flags(&["--dry-run"]).run(&["bash"]).ok();
    let (mut sections, mut heading) = (BTreeMap::<String, Vec<_>>::new(), "");
    for line in text.lines() {
        match line.strip_prefix("  ") {
            Some(row) => sections
                .entry(heading.into())
                .or_default()
                .push(row.split_whitespace().map(String::from).collect()),
            None => heading = line,
        }
    }
    sections
}

fn compare_with_a_real_box(flags: &[&str]) -> BTreeMap<String, Vec<Vec<String>>> {
    let mut sandbox = with_secrets(flags);
    // Built-ins alone, so that this is the harness's own view.
    let script = r#"while read -rd '' entry; do echo "${entry%%=*}"; done </proc/$$/environ; echo; echo "$(</proc/$$/mountinfo)""#;
    let seen = sandbox.run(&["bash", "-c", script]).ok();
    let (variables, mountinfo) = seen.split_once("\n\n").unwrap();
    let of_tools = sandbox.run(&["bash", "-c", "env -0; exit"]).ok();
    let shown = dry_run(&mut sandbox);

    let names = |heading: &str| shown[heading].iter().flatten().map(String::as_str).collect::<BTreeSet<_>>();
    assert_eq!(
        variables.lines().collect::<BTreeSet<_>>(),
        &names("variables") | &names("variables of the harness")
    );
    let of_tools = of_tools.split_terminator('\0').map(|entry| entry.split('=').next().unwrap());
    assert_eq!(
        of_tools.filter(|name| !["SHLVL", "_"].contains(name)).collect::<BTreeSet<_>>(),
        names("variables")
    );
    assert!(names("variables").contains("MY_COLOUR") && !variables.contains("MY_TOKEN"));

    // A later line of mountinfo covers an earlier one with the same path.
    let lines = mountinfo.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let real: BTreeMap<&Path, Vec<&str>> = lines.map(|fields| (Path::new(fields[4]), fields)).collect();
    let rows: Vec<_> = shown["mounts"]
        .iter()
        .chain(&shown["guards"])
        .map(|row| (row[0].as_str(), Path::new(&row[1])))
        .collect();
    let is_guarded =
        |path: &Path| shown["guards"].iter().any(|row| row[0] != "pin" && path.starts_with(&row[1]));
    for &(access, path) in &rows[..shown["mounts"].len()] {
        if access == "link" || is_guarded(path) || path.starts_with("/proc") || path.starts_with("/dev") {
            continue;
        }
        // Files of agentbox's own lie in the box's root, without a mount of their own.
        let fields = path.ancestors().find_map(|above| real.get(above)).unwrap();
        let has = |option: &str| fields[5].split(',').any(|own| own == option);
        let enforced = match (has("ro"), has("noexec")) {
            (true, true) => "read",
            (true, false) => "execute",
            (false, true)
                if fields.contains(&"overlay") && fields.iter().any(|it| it.contains("userxattr")) =>
            {
                "review"
            }
            (false, true) => "write",
            (false, false) => "writable and executable",
        };
        assert_eq!(enforced, access, "{}: {fields:?}", path.display());
    }
    let hosts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    for path in real.keys().filter(|path| !rows.iter().any(|(_, shown)| shown == *path)) {
        let is_the_hosts = hosts.contains(&format!(" {} ", path.display()));
        let is_part_of_own =
            ["/proc", "/sys", "/run/agentbox/.staging"].iter().any(|own| path.starts_with(own));
        assert!(is_the_hosts || is_part_of_own, "--dry-run leaves out {}", path.display());
    }
    shown
}

#[test]
fn dry_run_shows_the_mounts_and_variables_of_a_real_box() {
    let is_reviewed =
        |shown: BTreeMap<String, Vec<Vec<String>>>| shown["mounts"].iter().any(|row| row[0] == "review");
    assert!(!is_reviewed(compare_with_a_real_box(&[])));
    assert!(is_reviewed(compare_with_a_real_box(&["--review"])));
}

#[test]
fn why_knows_the_files_that_services_add() {
    let sandbox = Sandbox::new();
    sandbox.sh("cat /run/agentbox/briefing.md").ok();
    sandbox.agentbox(&["why", "read", "/run/agentbox/briefing.md"]).exits(0);
    sandbox.agentbox(&["why", "read", "/run/agentbox/absent.md"]).exits(1);
}

#[test]
fn check_fails_wherever_run_refuses_the_policy() {
    for (policy, cause) in [
        ("host.logs.command = ['no-such-program']", "there is no program"),
        ("network.ca_files = ['absent.pem']", "network.ca_files"),
        ("git.ssh_key = 'script'", "not a private Ed25519 key"),
        ("gate.reviewer = ['./script']", "the box can change"),
        ("secrets.KEY = { from = { env = 'UNSET' }, hosts = ['api.test'] }", "isn't set"),
        ("secrets.KEY = { from = { command = ['./script'] }, hosts = ['api.test'] }", "the box can change"),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.write_executable("script", "#!/bin/sh\n");
        let check = |sandbox: &Sandbox| sandbox.agentbox(&["check", "--policy", "../policy.toml"]);
        check(sandbox.policy("")).ok();
        let refused = sandbox.policy(policy).sh("true");
        refused.exits(125).fails_with(cause);
        assert_eq!(check(&sandbox).exits(1).stderr, refused.stderr);
        assert_eq!(sandbox.flags(&["--dry-run"]).sh("true").exits(125).stderr, refused.stderr);
    }
}

#[test]
fn only_run_starts_a_secrets_command_or_leaves_any_state() {
    let mut sandbox = Sandbox::new();
    sandbox.policy("secrets.KEY = { from = { command = ['sh', '-c', 'touch ~/ran; echo dummy'] }, hosts = ['api.test'] }");
    for command in [&["check"][..], &["why", "read", "."], &["run", "--dry-run"]] {
        sandbox.agentbox(&[command, &["--review", "--policy", "../policy.toml", "--", "true"]].concat()).ok();
    }
    assert_eq!(sandbox.unboxed("ls -A ~").ok(), "");
    sandbox.sh("true").ok();
    assert!(sandbox.path("~/ran").exists());
}

/// All that a process has written or could write, which includes its arguments and environment.
fn writable_memory(pid: u32) -> Vec<u8> {
    let mut memory = Vec::new();
    for line in std::fs::read_to_string(format!("/proc/{pid}/maps"))
        .unwrap()
        .lines()
        .filter(|line| line.contains(" rw"))
    {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [base, end] = [start, end].map(|address| usize::from_str_radix(address, 16).unwrap());
        let mut part = vec![0; end - base];
        let remote = [RemoteIoVec { base, len: part.len() }];
        let read = process_vm_readv(Pid::from_raw(pid as i32), &mut [IoSliceMut::new(&mut part)], &remote);
        assert_eq!(read, Ok(end - base), "{line}");
        memory.append(&mut part);
    }
    memory
}

#[test]
fn the_memory_of_init_holds_no_secret_and_no_key() {
    // What precedes the private half of a P-256 key in PKCS #8.
    const CA_KEY: &[u8] = b"\x2a\x86\x48\xce\x3d\x03\x01\x07\x04\x6d\x30\x6b\x02\x01\x01\x04\x20";
    let sandbox = with_secrets(&[]);
    let mut run = sandbox.start("echo $EXPOSED $GIVEN; read line");
    assert_eq!(run.line(), format!("{EXPOSED} {FROM_FLAG}"));
    let supervisor = run.0.id();
    let children =
        outcome(sandbox.command("pgrep").args(["-P", &supervisor.to_string(), "-f", "agentbox init"]));
    let [outside, init] = [supervisor, children.ok().parse().unwrap()].map(writable_memory);
    let holds = |memory: &[u8], secret: &[u8]| memchr::memmem::find(memory, secret).is_some();
    assert!(holds(&init, sandbox.workspace.to_str().unwrap().as_bytes()));
    let values = [FROM_VARIABLE, FROM_FILE, FROM_COMMAND, EXPOSED, FROM_FLAG].map(str::as_bytes);
    for secret in values.into_iter().chain([CA_KEY]) {
        assert!(holds(&outside, secret), "the control of {}", secret.escape_ascii());
        assert!(!holds(&init, secret), "{}", secret.escape_ascii());
    }
}

#[test]
fn a_workspace_whose_name_is_not_text_reaches_init() {
    let sandbox = Sandbox::new();
    let script =
        r#"mkdir "$(printf 'caf\351')" && cd caf* && "$0" run -- sh -c 'echo made >file' && cat file"#;
    assert_eq!(
        outcome(sandbox.command("sh").args(["-c", script]).arg(crate::support::binary())).ok(),
        "made"
    );
}
