//! `git.ssh_key`, and ssh where nothing allows it.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use crate::support::Sandbox;

fn with_key() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("mkdir ~/.ssh && ssh-keygen -q -t ed25519 -N '' -C '' -f ~/.ssh/agent").ok();
    sandbox.policy("[git]\nssh_key = '~/.ssh/agent'\n[filesystem]\nread = ['~/.ssh']");
    sandbox
}

#[test]
fn the_key_signs_in_the_box_and_cannot_be_read_or_changed() {
    let sandbox = with_key();
    let public = sandbox.read("~/.ssh/agent.pub");
    assert_eq!(sandbox.sh("ssh-add -L | tee key.pub").ok(), format!("{} agentbox", public.trim()));
    sandbox.sh("echo text >message && ssh-keygen -Y sign -f key.pub -n test message").ok();
    sandbox.write("signers", format!("agent {public}"));
    sandbox.unboxed("ssh-keygen -Y verify -f signers -I agent -n test -s message.sig <message").ok();

    sandbox.sh("cat ~/.ssh/agent.pub").ok();
    sandbox.sh("cat ~/.ssh/agent").fails_with("Permission denied");
    sandbox.sh("ssh-add -D").fails_with("Failed to remove");
}

#[test]
fn a_key_that_cannot_be_used_is_an_error_with_its_remedy() {
    let sandbox = with_key();
    sandbox.unboxed("ssh-keygen -q -p -a 1 -N passphrase -f ~/.ssh/agent").ok();
    sandbox.sh("true").exits(125).fails_with("without a passphrase");
}

#[test]
fn the_users_own_agent_is_not_passed_on() {
    let mut sandbox = Sandbox::new();
    sandbox.env("SSH_AUTH_SOCK", "/tmp/agent").flags(&["--env", "SSH_AUTH_SOCK"]);
    assert_eq!(sandbox.sh("echo ${SSH_AUTH_SOCK-unset}").ok(), "unset");
}

// A repository whose remote is an ssh URL.
#[test]
fn ssh_to_a_host_that_is_not_allowed_says_why() {
    Sandbox::new().sh("ssh -G code.test").ok();
    let refused = Sandbox::new().sh("git ls-remote git@code.test:acme/app.git");
    refused.fails_with("Received disconnect").fails_with("--allow code.test:22").fails_with("https://");
}

#[test]
fn known_hosts_lines_apply_in_the_box_exactly_where_ssh_applies_them() {
    let mut sandbox = with_key();
    let key = sandbox.read("~/.ssh/agent.pub");
    sandbox.policy("git.ssh_key = '~/.ssh/agent'\nnetwork.allow = ['git.corp.test:22']");
    let applies = ["@revoked *", "@cert-authority *.corp.test", "g?t.CORP.test", "other.test,git.*"];
    let ignored = ["*.corp.test,!git.*", "#git.corp.test", "@revoked *.other.test", "[git.corp.test]:2222"];
    for hosts in applies.into_iter().chain(ignored) {
        sandbox.write(
            "~/.ssh/known_hosts",
            [&b"# caf\xe9\r\n"[..], format!("{hosts} {key}").as_bytes()].concat(),
        );
        let find = |file: &str| {
            format!("ssh-keygen -F git.corp.test -f {file} | sed -n 's/.*found: line [0-9]*/found/p'")
        };
        let outside = sandbox.unboxed(&find("~/.ssh/known_hosts")).ok();
        assert_eq!(outside.contains("found"), applies.contains(&hosts), "{hosts}");
        assert_eq!(sandbox.sh(&find("/run/agentbox/known_hosts")).ok(), outside, "{hosts}");
    }
}

#[test]
fn ssh_checks_the_host_against_the_users_known_hosts() {
    let mut sandbox = with_key();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    sandbox.unboxed("ssh-keygen -q -t ed25519 -N '' -f ../host").ok();
    let (host_key, stranger) = (sandbox.read("../host.pub"), sandbox.read("~/.ssh/agent.pub"));
    sandbox.write("~/.ssh/known_hosts", format!("[code.test]:{port} {host_key}private.test {stranger}"));
    sandbox.unboxed("ssh-keygen -q -H -f ~/.ssh/known_hosts").ok();
    let network = format!("[network]\nallow = ['code.test:{port}']\nhosts = {{ 'code.test' = '127.0.0.1' }}");
    sandbox.policy(&format!("[git]\nssh_key = '~/.ssh/agent'\n{network}"));
    let known = sandbox.sh("cat /run/agentbox/known_hosts").ok();
    assert!(known.contains(host_key.split(' ').nth(1).unwrap()) && known.lines().count() == 1, "{known}");

    let config = format!(
        "HostKey {root}/host\nAuthorizedKeysFile {root}/home/.ssh/agent.pub\nStrictModes no\nUsePAM no\n",
        root = sandbox.root.display()
    );
    let config = sandbox.write("../sshd_config", config);
    // In a user namespace where it isn't root, so that it needs no directory of the system's.
    let server = std::thread::spawn(move || {
        let stream = OwnedFd::from(listener.accept().unwrap().0);
        let script =
            "echo 'agent:*:1000:1000::/:/bin/sh' >\"$0.passwd\" && mount --bind \"$0.passwd\" /etc/passwd &&
            exec unshare --map-user=1000 --map-group=1000 /usr/sbin/sshd -i -e -f \"$0\"";
        let mut sshd = Command::new("unshare");
        sshd.args(["-rm", "sh", "-c", script]).arg(config).stderr(Stdio::piped());
        sshd.stdin(stream.try_clone().unwrap()).stdout(stream).output().unwrap()
    });
    let login = sandbox.sh(&format!("$GIT_SSH_COMMAND -p {port} agent@code.test echo logged in"));
    assert_eq!(login.stdout, "logged in\n", "{login:?}");
    assert!(!login.stderr.contains("Permanently added"), "{login:?}");
    server.join().unwrap();
}
