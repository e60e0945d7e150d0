//! Seeded mutations of well-formed input, against the properties that the fuzz targets check.

#[path = "../support/mutation.rs"]
mod mutation;
#[path = "../fuzz/properties.rs"]
mod properties;

use agentbox::egress::parse::{self, Parse};
use proptest::prelude::*;
use proptest::sample::select;

/// Pieces that mean something to one parser or another.
const TOKENS: [&str; 16] =
    ["", ".", "..", "/", "%2e", "%2f", "%", ";", "*", "**", ":", "[", "\r\n", "\0", "0000", "sk-"];

fn mutate(sample: &[u8], property: fn(&[u8])) {
    let insertion =
        prop_oneof![select(&TOKENS[..]).prop_map(Vec::from), prop::collection::vec(any::<u8>(), 1..3)];
    mutation::check(sample, insertion, 4, 3000, property);
}

fn client_hello() -> Vec<u8> {
    let builder = rustls::ClientConfig::builder_with_provider(crate::servers::provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    let mut hello = Vec::new();
    rustls::ClientConnection::new(config.into(), "api.test".try_into().unwrap())
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();
    hello
}

#[test]
fn a_tls_hello_gives_its_name_however_it_is_cut_into_records() {
    let hello = client_hello();
    let records: Vec<u8> =
        hello[5..].chunks(3).flat_map(|part| [&[22, 3, 1, 0, part.len() as u8], part].concat()).collect();
    for bytes in [hello, records] {
        assert_eq!(parse::tls::server_name(&bytes), Parse::Done(Some("api.test".into())));
        assert!((0..bytes.len()).all(|cut| parse::tls::server_name(&bytes[..cut]) == Parse::More));
        mutate(&bytes, properties::tls_hello);
    }
}

#[test]
fn dns_queries_survive_mutation() {
    let query = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x03API\x04test\0\0\x01\0\x01";
    assert_eq!(parse::dns::query(query).unwrap().name.as_deref(), Some("api.test"));
    assert!((0..query.len()).all(|cut| parse::dns::query(&query[..cut]).is_none()));
    mutate(query, properties::dns);
}

#[test]
fn socks_requests_survive_mutation() {
    mutate(b"\x05\x01\x00\x03\x08api.test\x01\xbb", properties::socks);
    mutate(b"\x05\x01\x00\x01\xcb\x00\x71\x07\x01\xbb", properties::socks);
}

#[test]
fn graphql_documents_survive_mutation() {
    let document = br#"fragment f on R { id } query Q($a: [I!] = [1]) { x: r(a: $a, b: "c", d: {e: 1}) { ...f ... on R { n } } }"#;
    assert!(parse::graphql::operation(str::from_utf8(document).unwrap()).is_some());
    mutate(document, properties::graphql);
}

#[test]
fn http_heads_survive_mutation() {
    mutate(b"POST /a HTTP/1.1\r\nHost: api.test\r\nContent-Length: 3\r\n\r\nabc", properties::http_head);
    mutate(b"1f;name=value\r\nabc", properties::http_head);
}

#[test]
fn push_commands_survive_mutation() {
    let command = format!("{0} {0} refs/heads/agent/x\0 report-status side-band-64k", "1".repeat(40));
    mutate(format!("{:04x}{command}0000PACK", command.len() + 4).as_bytes(), properties::pkt_line);
}

#[test]
fn agent_requests_survive_mutation() {
    mutate(b"\x0d\0\0\0\x03key\0\0\0\x04data\0\0\0\0", properties::ssh_agent);
}

#[test]
fn no_mutated_path_or_host_matches_what_it_should_not() {
    mutate(b"/public/a/./b", properties::path);
    mutate(b"/public/a/b", properties::path);
    mutate(b"a.api.test:8443", properties::host);
    mutate(b"https://[2001:db8::1]:1/", properties::host);
}

#[test]
fn a_secret_is_scrubbed_wherever_its_stream_is_cut() {
    mutate(b"some sk-sk-dummy text sk-", properties::scrub);
}

#[test]
fn script_lines_and_control_messages_survive_mutation() {
    mutate(b"#!/usr/bin/env python3 -u\nprint()", properties::shebang);
    mutate(br#"{"version":1,"body":{"Host":{"name":"pane","args":["%3"]}}}"#, properties::control_message);
}

#[test]
fn what_passes_through_the_terminal_survives_mutation() {
    mutate(
        b"a\x1b]0;t\x07\x1b]52;c;aGk=\x1b\\\x1b[200~p\x1b[201~\x1b[92;5u\x1bP+q54\x1b\\",
        properties::terminal,
    );
}

#[test]
fn a_models_answer_survives_mutation() {
    mutate(
        br#"{"type":"message","content":[{"type":"tool_use","name":"a","input":{"b":1}}]}"#,
        properties::turns,
    );
}

#[test]
fn mutated_settings_files_keep_no_dropped_value() {
    mutate(b"[a]\nb = \"c\"\nD=e\\\n f\n", properties::settings);
}
