use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::support::{Background, Sandbox, binary};

const CONNECT_UNIX: &str = r#"perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0); ($p = $ARGV[0]) =~ s/^@/\0/;
    connect(S, pack("Sa*", AF_UNIX, $p)) or die "connect: $!"'"#;

#[test]
fn every_namespace_is_new() {
    let sandbox = Sandbox::new();
    let script = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
    let (inside, outside) = (sandbox.sh(script).ok(), sandbox.unboxed(script).ok());
    assert_eq!(inside.lines().zip(outside.lines()).filter(|(a, b)| a != b).count(), 7);
}

#[test]
fn the_environment_holds_only_what_is_passed() {
    let mut sandbox = Sandbox::new();
    sandbox.env("CLOUD_TOKEN", "dummy-secret").env("LC_TIME", "C");
    let everywhere = "cat /proc/*/environ /proc/*/cmdline 2>/dev/null; env";
    let seen = sandbox.sh(everywhere).ok();
    assert!(seen.contains("LC_TIME=C") && seen.contains("AGENTBOX=1") && !seen.contains("dummy-secret"));
    sandbox.policy("[env]\npass = ['CLOUD_*']\nset = { MODE = 'ci' }");
    assert_eq!(sandbox.sh("echo $CLOUD_TOKEN $MODE").ok(), "dummy-secret ci");
}

#[test]
fn init_shows_the_box_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.flags(&["--env", "NAME=dummy-value"]);
    assert_eq!(sandbox.sh("tr -d '\\0' < /proc/1/cmdline").ok(), "agentbox init");
    for secret in
        ["cat /proc/PID/environ", "ls /proc/PID/root/", "readlink -v /proc/PID/fd/0", ": < /proc/PID/mem"]
    {
        sandbox.sh(&secret.replace("PID", "1")).fails_with("Permission denied");
        sandbox.sh(&secret.replace("PID", "$$")).ok();
    }
    assert_eq!(sandbox.sh("kill -KILL 1; kill -STOP 1; kill -TERM 1; echo alive").ok(), "alive");
}

#[test]
fn no_descriptor_is_inherited() {
    let mut sandbox = Sandbox::new();
    sandbox.write("../secret", "dummy");
    sandbox.env("AB", binary());
    let list = "sh -c 'ls /proc/$$/fd' 7<../secret 3<..";
    assert_eq!(sandbox.unboxed(&format!("$AB run -- {list}")).ok(), "0\n1\n2");
    assert!(sandbox.unboxed(list).ok().lines().any(|fd| fd == "7"));
}

#[test]
fn a_closed_stream_is_never_one_of_agentboxs_own_files() {
    let mut sandbox = Sandbox::new();
    sandbox.env("AB", binary());
    let script =
        r#"$AB run -- sh -c 'found=$(readlink /proc/$$/fd/[012]); echo $found >streams' <&- >&- 2>&-"#;
    sandbox.unboxed(script).ok();
    assert_eq!(sandbox.unboxed("cat streams").ok(), "/dev/null /dev/null /dev/null");
    sandbox.agentbox(&["log", "--verify"]).ok();
}

#[test]
fn the_command_has_no_capability_and_can_gain_none() {
    let status = Sandbox::new().sh("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status").ok();
    assert_eq!(status.matches("\t0000000000000000").count(), 5, "{status}");
    assert!(status.contains("NoNewPrivs:\t1") && status.contains("Seccomp:\t2"));
}

#[test]
fn the_command_may_use_the_processors_that_its_caller_may() {
    let (sandbox, show) = (Sandbox::new(), "grep Cpus_allowed_list /proc/self/status");
    assert_eq!(sandbox.sh(show).ok(), sandbox.unboxed(show).ok());
    let here = nix::sched::sched_getcpu().unwrap();
    let pinned = format!("taskset -c {here} {} run -- {show}", binary().display());
    assert_eq!(sandbox.unboxed(&pinned).ok(), format!("Cpus_allowed_list:\t{here}"));
}

#[test]
fn the_hosts_processes_are_out_of_reach() {
    let sandbox = Sandbox::new();
    let sleeper = Background(sandbox.command("sleep").arg("1000").spawn().unwrap());
    let probe = format!("kill -0 {}", sleeper.0.id());
    sandbox.sh(&probe).fails_with("No such process");
    sandbox.unboxed(&probe).ok();
    assert_eq!(sandbox.sh("exec cat /proc/[0-9]*/comm").ok(), "agentbox\ncat");
}

#[test]
fn the_hosts_loopback_is_out_of_reach() {
    let sandbox = Sandbox::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("bash -c 'echo > /dev/tcp/127.0.0.1/{}'", server.local_addr().unwrap().port());
    sandbox.sh(&connect).fails_with("Connection refused");
    sandbox.unboxed(&connect).ok();
    assert_eq!(
        sandbox.sh("awk -F: '/:/ { print $1 }' /proc/net/dev | grep -c lo; ip -o link show up | wc -l").ok(),
        "1\n1"
    );
}

#[test]
fn the_hosts_sockets_are_out_of_reach_unless_one_is_granted() {
    let mut sandbox = Sandbox::new();
    sandbox.write("../readable/file", "");
    let name = sandbox.root.display().to_string();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let paths = ["../readable/daemon.sock", "in-workspace.sock"];
    let _named = paths.map(|path| UnixListener::bind(sandbox.path(path)).unwrap());

    sandbox.policy("filesystem.read = ['../readable']");
    for address in [paths[0], paths[1], &format!("@{name}")] {
        sandbox.sh(&format!("{CONNECT_UNIX} {address}")).fails_with("connect: ");
        sandbox.unboxed(&format!("{CONNECT_UNIX} {address}")).ok();
    }
    sandbox.policy(&format!("filesystem.write = {paths:?}"));
    paths.iter().for_each(|path| _ = sandbox.sh(&format!("{CONNECT_UNIX} {path}")).ok());
}

// A program listens on a socket in a temporary directory, and its child connects.
#[test]
fn the_boxs_own_sockets_work() {
    let serve = r#"socket(S, AF_UNIX, SOCK_STREAM, 0); bind(S, pack_sockaddr_un($ARGV[0])) or die $!; listen(S, 1);
        exit(system("$ENV{CONNECT} $ARGV[0]") >> 8)"#;
    let mut sandbox = Sandbox::new();
    sandbox.flags(&["--env", &format!("CONNECT={CONNECT_UNIX}")]);
    for path in ["/tmp/own.sock", "own.sock"] {
        sandbox.run(&["perl", "-MSocket", "-e", serve, path]).ok();
    }
}
