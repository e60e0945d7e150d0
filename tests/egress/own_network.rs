//! Cases that need real resolution, private ranges or ports 80 and 443. Each runs in a network
//! namespace of its own, where every address and the only resolver belong to the test.

use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};

use agentbox::egress::parse::dns::{self, Answer, Query};

use crate::servers::{CA, Scripts, Server, trusted};
use crate::support::{Sandbox, outcome};

const INSIDE: &str = "AGENTBOX_TEST_OWN_NETWORK";
/// Answered here, but with another source address, so it looks like a machine on the internet.
const PUBLIC: &str = "203.0.113.7";
const OWN: &str = "198.51.100.1";

/// Runs the calling test again in a new namespace, and its body there.
pub fn in_own_network(body: impl FnOnce(&Resolver)) {
    if std::env::var_os(INSIDE).is_some() {
        return body(&Resolver::start());
    }
    let sandbox = Sandbox::new();
    let resolv = sandbox.write("resolv.conf", "nameserver 127.0.0.1\n");
    let nsswitch = sandbox.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    let script = format!(
        "ip link set lo up && ip address add {OWN}/32 dev lo && ip address add 10.1.2.3/32 dev lo &&
         ip route add local {PUBLIC} dev lo src {OWN} &&
         mount --bind {resolv:?} /etc/resolv.conf && mount --bind {nsswitch:?} /etc/nsswitch.conf && exec \"$@\""
    );
    let mut command = Command::new("unshare");
    command.args(["-rnm", "sh", "-c", &script, "sh"]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    let report = outcome(command.env(INSIDE, "1").env("PATH", crate::support::SYSTEM_PATH)).ok();
    assert!(report.contains(" 1 passed"), "{report}");
}

pub struct Resolver(Arc<Mutex<Vec<String>>>);

impl Resolver {
    fn start() -> Self {
        let (socket, asked) =
            (UdpSocket::bind("127.0.0.1:53").unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let log = asked.clone();
        std::thread::spawn(move || {
            let mut packet = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut packet) {
                let query = dns::query(&packet[..length]).unwrap();
                let name =
                    query.name.clone().unwrap_or_else(|| String::from_utf8_lossy(&packet[..length]).into());
                log.lock().unwrap().push(name);
                socket.send_to(&query.reply(&answer(&query)), client).unwrap();
            }
        });
        Self(asked)
    }

    pub fn was_asked_for(&self, part: &str) -> bool {
        self.0.lock().unwrap().iter().any(|name| name.contains(part))
    }
}

fn answer(query: &Query<'_>) -> Answer {
    let address = match query.name.as_deref() {
        Some("loopback.test") => "127.0.0.1",
        Some("intranet.test") => "10.1.2.3",
        Some("own.test") => OWN,
        Some("unknown.test") => "",
        _ => PUBLIC,
    };
    match address.parse::<Ipv4Addr>() {
        Ok(address) if query.wants_ipv4 => Answer::Address { address, seconds: 0 },
        Ok(_) => Answer::NoRecord,
        Err(_) => Answer::NoSuchName,
    }
}

#[test]
fn no_query_leaves_for_a_name_that_is_not_allowed() {
    in_own_network(|resolver| {
        let _server = Server::at("0.0.0.0:80", None);
        let mut sandbox = Sandbox::new();
        sandbox.flags(&["--allow", "api.test"]);
        assert_eq!(sandbox.sh("curl -sS http://api.test/").ok(), "hello");
        assert!(resolver.was_asked_for("api.test"));

        let attempts = "getent hosts stolen.api.test; curl http://stolen.test/; curl https://stolen.test/;
            curl -x $AGENTBOX_PROXY https://stolen.test/; curl -x socks5h://${AGENTBOX_PROXY#*//} http://stolen.test/";
        sandbox.sh(attempts).fails_with("denied stolen.test");
        assert!(!resolver.was_asked_for("stolen"));
    });
}

#[test]
fn a_raw_address_is_out_of_reach_unless_it_is_allowed_itself() {
    in_own_network(|_| {
        let server = Server::at("0.0.0.0:80", None);
        let mut sandbox = Sandbox::new();
        sandbox.flags(&["--allow", "api.test"]);
        sandbox.sh(&format!("curl -sS -H 'Host: api.test' http://{PUBLIC}/")).exits(7);
        sandbox.sh(&format!("curl -sSf -x $AGENTBOX_PROXY http://{PUBLIC}/")).fails_with("403");
        assert_eq!(server.connections(), 0);

        sandbox.flags(&["--allow", PUBLIC, "--allow", "10.1.2.3:80"]);
        assert_eq!(sandbox.sh(&format!("curl -sS http://{PUBLIC}/ http://10.1.2.3/")).ok(), "hellohello");
    });
}

#[test]
fn a_name_that_leads_somewhere_private_needs_that_range_named() {
    in_own_network(|_| {
        for (name, range) in
            [("loopback.test", "127.0.0.0/8"), ("intranet.test", "10.1.0.0/16"), ("own.test", OWN)]
        {
            for grant in ["allow = ['*.test:PORT']", "[[network.rule]]\nhost = '*.test:PORT'"] {
                let server = Server::at("0.0.0.0:0", None);
                let fetch = format!("curl -sS --fail-with-body http://{name}:$PORT/");
                server.sandbox(grant).sh(&fetch).fails_with("403").fails_with("network.private");
                assert_eq!(server.connections(), 0);
                assert_eq!(
                    server.sandbox(&format!("private = ['{range}']\n{grant}")).sh(&fetch).ok(),
                    "hello"
                );
            }
        }
    });
}

#[test]
fn a_web_port_carries_nothing_that_hides_its_host() {
    in_own_network(|_| {
        let (plain, tls) = (Server::at("0.0.0.0:80", None), Server::at("0.0.0.0:443", trusted(&[])));
        let sandbox = tls.sandbox("allow = ['api.test']");
        assert_eq!(sandbox.sh("curl -sS http://api.test/ https://api.test/").ok(), "hellohello");
        sandbox
            .python(" TLS.check_hostname = False; TLS.wrap_socket(connect())")
            .fails_with("no server name");
        let script = r#"
            import time
            stream = socket.create_connection(("api.test", 80))
            stream.sendall(b"GE")
            time.sleep(0.5)
            stream.sendall(b"T /fronted HTTP/1.1\r\nHost: other.test\r\n\r\n")
            print(read_all(stream))"#;
        assert!(sandbox.python(script).ok().starts_with("HTTP/1.1 403"));
        assert_eq!(plain.targets(), ["/"]);
    });
}

#[test]
fn github_read_clones_and_reads_but_does_not_write() {
    in_own_network(|_| {
        let server = Server::at("0.0.0.0:443", trusted(&["h2", "http/1.1"]));
        let mut sandbox = Sandbox::new();
        sandbox.write("../ca.pem", CA.pem());
        sandbox.policy("extends = ['github-read']\n[network]\nca_files = ['../ca.pem']");
        crate::git::serve_repository(&sandbox, &server);
        sandbox.sh("git clone https://github.com/acme/app.git && test -f app/file").ok();
        assert_eq!(sandbox.sh("curl -sS https://api.github.com/repos/acme/app").ok(), "hello");

        let before = server.seen().len();
        sandbox.sh("git -C app push origin HEAD:refs/heads/new").fails_with("allows no git push");
        for url in
            ["api.github.com/gists", "api.github.com/graphql", "github.com/acme/app.git/git-receive-pack"]
        {
            sandbox.sh(&format!("curl -sSf -d x https://{url}")).fails_with("403");
        }
        assert_eq!(server.seen().len(), before);
    });
}

#[test]
fn the_docs_profile_reads_reference_sites_and_sends_them_nothing() {
    in_own_network(|_| {
        let (server, mut sandbox) = (Server::at("0.0.0.0:80", None), Sandbox::new());
        let read = "curl -sSf http://docs.python.org/3/";
        sandbox.sh(read).fails_with("403");
        assert_eq!(sandbox.flags(&["--profile", "docs"]).sh(read).ok(), "hello");
        sandbox.sh(&format!("{read} -d x")).fails_with("403");
        assert_eq!(server.seen().len(), 1);
    });
}
