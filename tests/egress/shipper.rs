//! The recipe that sends all runs' logs to one place, with the real rsyslog.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::time::Duration;

use crate::support::{Background, Sandbox, eventually, tool};

#[test]
fn rsyslog_delivers_every_line_of_earlier_and_later_runs_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.run(&["true", "before the shipper"]).ok();
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let recipe = include_str!("../../examples/teams/rsyslog.conf")
        .replace("/home/*/", &format!("{}/*/", sandbox.root.display()))
        .replace("\"logs.example.com\"", "\"127.0.0.1\"")
        .replace("5170", &collector.local_addr().unwrap().port().to_string());
    let spool = sandbox.path("../spool");
    std::fs::create_dir(&spool).unwrap();
    let config = sandbox.write("../rsyslog.conf", format!("global(workDirectory={spool:?})\n{recipe}"));
    let libraries = tool(&format!("rsyslog/usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let mut command = sandbox.command(tool("rsyslog/usr/sbin/rsyslogd"));
    command.env("LD_LIBRARY_PATH", &libraries).args(["-n", "-iNONE", "-f"]).arg(config);
    let _shipper = Background(command.arg("-M").arg(libraries.join("rsyslog")).spawn().unwrap());

    collector.set_nonblocking(true).unwrap();
    let mut connection = None;
    eventually("rsyslog connects", || {
        connection = collector.accept().ok();
        connection.is_some()
    });
    let (connection, _) = connection.unwrap();
    connection.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    sandbox.run(&["true", "é \"quoted\"\n", &"long ".repeat(12_000)]).ok();

    let logs = sandbox.unboxed("cat ~/.local/state/agentbox/runs/*/audit.jsonl").ok();
    let mut missing: Vec<_> = logs.lines().collect();
    assert!(missing.len() >= 6);
    let mut lines = BufReader::new(connection).lines();
    while !missing.is_empty() {
        let line = lines.next().unwrap().unwrap();
        let message: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert!(
            message["file"].as_str().unwrap().ends_with("/audit.jsonl") && message["machine"].is_string()
        );
        let found = missing.iter().position(|event| line.ends_with(&format!("\"event\":{event}}}")));
        missing.remove(found.unwrap_or_else(|| panic!("changed, or sent twice: {line:.300}")));
    }
}
