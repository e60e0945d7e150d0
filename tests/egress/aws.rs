//! `sign = "aws"`, with AWS's own client and a real S3 server.

use std::net::TcpStream;
use std::process::Stdio;
use std::time::SystemTime;

use rcgen::KeyPair;
use serde_json::json;

use crate::own_network::in_own_network;
use crate::servers::{CA, Server, certificate};
use crate::support::{Background, SYSTEM_PATH, Sandbox, eventually, tool};

const KEY_ID: &str = "AKIADUMMYDUMMYDUMMY0";
const KEY: &str = "RealSigningKey/0123456789+0123456789abcd";
const S3_PORT: u16 = 8443;

/// The client finds its settings, in the box and outside, and looks for no instance's metadata.
fn with_client(mut sandbox: Sandbox) -> Sandbox {
    let prefix = tool("cloud");
    sandbox.env("PATH", format!("{SYSTEM_PATH}:{}/bin", prefix.display()));
    sandbox.flags(&["--execute", prefix.to_str().unwrap()]);
    let python = format!("{}/bin/python aws_client.py", prefix.display());
    for (name, value) in
        [("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_REGION", "us-east-1"), ("CLIENT", &python)]
    {
        sandbox.env(name, value).flags(&["--env", name]);
    }
    sandbox.write("aws_client.py", include_str!("aws_client.py"));
    sandbox
}

fn start_s3(sandbox: &Sandbox) -> Background {
    let key = KeyPair::generate().unwrap();
    sandbox
        .write("../s3/cert.pem", certificate(&["s3.test", "127.0.0.1"]).signed_by(&key, &CA).unwrap().pem());
    sandbox.write("../s3/key.pem", key.serialize_pem());
    let credentials = [json!({"accessKey": KEY_ID, "secretKey": KEY})];
    let user =
        json!({"name": "user", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]});
    sandbox.write("../s3/users.json", json!({"identities": [user]}).to_string());
    // Its sockets in /tmp have fixed names, so it gets a /tmp of its own.
    let serve = format!(
        "cd ../s3 && exec unshare -m sh -c 'mount -t tmpfs own /tmp && exec weed mini -dir=/tmp -ip=127.0.0.1 \
         -admin.ui=false -webdav=false -master.telemetry=false -s3.config=/proc/self/cwd/users.json \
         -s3.port.https={S3_PORT} -s3.cert.file=/proc/self/cwd/cert.pem -s3.key.file=/proc/self/cwd/key.pem' >log 2>&1"
    );
    let mut server =
        Background(sandbox.command("sh").args(["-c", &serve]).stdout(Stdio::null()).spawn().unwrap());
    eventually("the S3 server listens", || {
        assert!(server.0.try_wait().unwrap().is_none(), "{}", sandbox.read("../s3/log"));
        TcpStream::connect(("127.0.0.1", S3_PORT)).is_ok()
    });
    server
}

#[test]
fn the_aws_cli_lists_uploads_in_parts_and_downloads_with_a_placeholder() {
    in_own_network(|_| {
        let mut sandbox = Sandbox::new();
        sandbox.write("../ca.pem", CA.pem());
        sandbox.policy(&format!(
            "network = {{ allow = ['s3.test:{S3_PORT}'], hosts = {{ 's3.test' = '127.0.0.1' }}, ca_files = ['../ca.pem'] }}
             env.set.AWS_ENDPOINT_URL = 'https://s3.test:{S3_PORT}'
             [secrets.AWS_SECRET_ACCESS_KEY]
             from = {{ env = 'AWS_SECRET_ACCESS_KEY' }}
             sign = 'aws'
             hosts = ['s3.test']"
        ));
        sandbox.env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", KEY);
        let sandbox = with_client(sandbox);
        let _server = start_s3(&sandbox);

        let work =
            sandbox.sh("set -e; env >environment; mkdir up; head -c 100M /dev/urandom >'up/large ü+=.bin'
             aws s3 mb s3://bucket
             aws s3 sync --quiet up s3://bucket
             $CLIENT chunked $AWS_ENDPOINT_URL/bucket/chunked
             aws s3 sync --quiet s3://bucket down
             cmp up/large* down/large*");
        assert!(work.ok().ends_with("200"), "{work:?}");
        assert!(
            sandbox.read("down/chunked") == ["a".repeat(65536), "b".repeat(65536), "c".repeat(1000)].concat()
        );
        let log = sandbox.agentbox(&["log", "--json"]).ok();
        assert!(log.contains("partNumber=13") && log.contains("list-type=2"), "{log}");
        assert!(!(log + &sandbox.read("environment") + &work.stderr).contains("RealSigningKey"));

        let outside = |setup: &str| {
            sandbox.unboxed(&format!(
                "{setup} SSL_CERT_FILE=../ca.pem $CLIENT get https://127.0.0.1:{S3_PORT}/bucket"
            ))
        };
        assert!(outside("").ok().starts_with("200"));
        assert!(outside("export $(grep ^AWS_SECRET environment);").ok().contains("SignatureDoesNotMatch"));
    });
}

/// Its keys come from a command that gives a new session each time.
fn with_session(server: &Server, ttl: &str) -> Sandbox {
    let keys = json!({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": KEY, "SessionToken": "RealSession-%s"});
    let sandbox = server.sandbox(&format!(
        "host_ports = [PORT]
         [secrets.AWS_SECRET_ACCESS_KEY]
         from = {{ command = ['~/keys'], ttl = '{ttl}' }}
         sign = 'aws'
         hosts = ['127.0.0.1:PORT']"
    ));
    let count = sandbox.path("~/count").display().to_string();
    sandbox.write_executable(
        "~/keys",
        format!("#!/bin/sh\necho >>{count}\nprintf '{keys:#}' $(wc -l <{count})\n"),
    );
    with_client(sandbox)
}

#[test]
fn a_request_is_signed_as_botocore_signs_it_with_the_real_session() {
    let server = Server::plain();
    let sandbox = with_session(&server, "1ms");
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let invoke =
        format!("$CLIENT invoke 'http://127.0.0.1:{}/model/a.b-v1%3A0/invoke?b=%20&a=1' {time}", server.port);
    let boxed = sandbox.sh(&format!("{invoke}; env")).ok();
    assert!(boxed.starts_with("200") && !boxed.contains("Real") && !boxed.contains(KEY_ID), "{boxed}");
    // The first session was fetched at the start, and has outlived its ttl.
    let keys =
        format!("AWS_ACCESS_KEY_ID={KEY_ID} AWS_SECRET_ACCESS_KEY={KEY} AWS_SESSION_TOKEN=RealSession-2");
    sandbox.unboxed(&format!("{keys} {invoke}")).ok();
    let [ours, botocores] = &server.seen()[..] else { panic!("{:?}", server.seen()) };
    for name in ["authorization", "x-amz-security-token"] {
        assert_eq!(ours.header(name), botocores.header(name));
    }
}

#[test]
fn no_signature_is_made_for_new_credentials_a_later_time_or_a_stranger() {
    let server = Server::plain();
    let answers = with_session(&server, "1h").sh("$CLIENT refused http://127.0.0.1:$PORT/").ok();
    let causes = [
        "no request for new credentials",
        "services has only s3, bedrock, and not iam",
        "no request for new credentials",
        "no request for new credentials",
        "lies in the future",
        "a presigned URL",
        "isn't signed with the placeholder",
    ];
    assert_eq!(answers.lines().count(), causes.len(), "{answers}");
    for (answer, cause) in answers.lines().zip(causes) {
        assert!(answer.starts_with("403") && answer.contains(cause), "{answer}");
    }
    assert!(server.seen().is_empty());
}
