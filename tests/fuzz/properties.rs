//! What must hold of each parser for any bytes. The fuzz targets and the seeded tests share these.

use std::fmt::Debug;

use agentbox::egress::parse::{self, Parse};
use agentbox::egress::secrets::scrub::{Needles, Scrubber};
use agentbox::policy::network::{Endpoint, HostPattern, RequestPath, Url, normalize_host, percent_decode};

/// How the bytes were cut into packets must not change the outcome.
fn settled<T: PartialEq + Debug>(parser: fn(&[u8]) -> Parse<T>, bytes: &[u8]) -> Option<T> {
    let whole = parser(bytes);
    for cut in [bytes.len() / 2, bytes.len().saturating_sub(1)] {
        if let early @ Parse::Done(_) = parser(&bytes[..cut]) {
            assert_eq!(early, whole);
        }
    }
    if let Parse::Done(value) = whole { Some(value) } else { None }
}

fn assert_normal(host: &str) {
    assert_eq!(normalize_host(host).as_deref(), Some(host));
}

pub fn socks(bytes: &[u8]) {
    assert!(settled(parse::socks::greeting, bytes).is_none_or(|(_, length)| length <= bytes.len()));
    assert!(settled(parse::socks::password, bytes).is_none_or(|length| length <= bytes.len()));
    if let Some((endpoint, length)) = settled(parse::socks::request, bytes) {
        assert_normal(&endpoint.host);
        assert!(length <= bytes.len() && endpoint.port != 0);
    }
}

/// A reply repeats the question, fits in a plain datagram, and is never taken for a query.
pub fn dns(bytes: &[u8]) {
    if let Some(query) = parse::dns::query(bytes) {
        query.name.iter().for_each(|name| assert_normal(name));
        let reply = query.reply(&parse::dns::Answer::NoRecord);
        assert!(reply.len() <= 496 && reply[..2] == bytes[..2] && bytes[12..].starts_with(&reply[12..]));
        assert!(parse::dns::query(&reply).is_none());
    }
}

/// An operation that is read has no second one behind it.
pub fn graphql(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some(operation) = parse::graphql::operation(&text) {
        assert!(
            !operation.fields.is_empty() && operation.fields.iter().all(|field| text.contains(field.name))
        );
        assert!(parse::graphql::operation(&format!("{text} {{ other }}")).is_none());
    }
}

pub fn tls_hello(bytes: &[u8]) {
    if let Some(Some(name)) = settled(parse::tls::server_name, bytes) {
        assert_normal(&name);
        assert_eq!(
            parse::opening::opening(bytes),
            Parse::Done(parse::opening::Opening::Tls { name: Some(name) })
        );
    }
}

pub fn http_head(bytes: &[u8]) {
    if let Some(head) = settled(parse::http::head, bytes) {
        assert!(bytes[..head.length].ends_with(b"\n"));
        assert_eq!(parse::opening::opening(bytes), Parse::Done(parse::opening::Opening::Http));
    }
    if let Some((length, _)) = settled(parse::http::chunk_size, bytes) {
        assert!(bytes[..length].ends_with(b"\r\n"));
    }
}

pub fn pkt_line(bytes: &[u8]) {
    if let Some(push) = settled(parse::git::push_commands, bytes) {
        assert!(push.refs.iter().all(|name| !name.contains("/../") && !name.contains(['\n', '\0', ' '])));
        assert!(parse::git::rejection(&push, "no").ends_with(b"0000"));
    }
}

pub fn ssh_agent(bytes: &[u8]) {
    if let Some(parse::ssh::AgentRequest::Sign { key, data }) = parse::ssh::agent_request(bytes) {
        assert_eq!(parse::ssh::strings(&[key, data]), bytes[1..bytes.len() - 4]);
    }
}

/// A path that matches stays below its directory, also for a server that decodes before it resolves.
pub fn path(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Ok(path) = RequestPath::parse(&text) else { return };
    if path.matches_any(&[RequestPath::parse("/public/**").unwrap()]) {
        let decoded = String::from_utf8(percent_decode(&text).unwrap()).unwrap();
        assert!(
            decoded.starts_with("/public/")
                && decoded.split(['/', '\\']).all(|name| name != ".." && !name.starts_with("..;"))
        );
    }
    assert!(path.matches_any(std::slice::from_ref(&path)), "as a pattern, a path matches itself");
}

pub fn host(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(pattern) = text.parse::<HostPattern>() {
        assert_eq!(pattern.to_string().parse::<HostPattern>().unwrap(), pattern);
    }
    for endpoint in
        Endpoint::parse(&text, 443).into_iter().chain(Url::parse(&text, "https").map(|url| url.endpoint))
    {
        assert_normal(&endpoint.host);
        assert!(endpoint.pattern().opens(&endpoint));
        let is_below = endpoint.host.rsplit('.').take(2).eq(["test", "api"]) && endpoint.host != "api.test";
        assert_eq!("*.api.test".parse::<HostPattern>().unwrap().covers(&endpoint), is_below);
    }
}

/// The bytes surround a secret, and choose where the stream is cut.
pub fn scrub(bytes: &[u8]) {
    const SECRET: &str = "sk-sk-dummy/secret";
    let mut needles = Needles::default();
    needles.add(SECRET, "a-placeholder");
    let (before, after) = bytes.split_at(bytes.len() / 2);
    let stream = [before, SECRET.as_bytes(), after].concat();
    let (mut scrubber, mut output) = (Scrubber::default(), Vec::new());
    for piece in stream.chunks(usize::from(bytes.first().unwrap_or(&0) % 24) + 1) {
        output.extend(scrubber.push(&needles, piece.to_vec().into()));
    }
    output.extend(scrubber.finish());
    assert!(output.len() == stream.len() && !needles.occur_in(&output));
}

/// The interpreter and its argument come from the first line, and fit a C string.
pub fn shebang(bytes: &[u8]) {
    let Some(line) = agentbox::shebang::parse(bytes) else { return };
    for part in [line.interpreter.as_os_str()].into_iter().chain(line.argument) {
        let part = part.as_encoded_bytes();
        assert!(bytes.starts_with(b"#!") && !part.contains(&0) && !part.contains(&b'\n'));
    }
}

/// No text makes a settings file's reader panic, and a copy has no value that was dropped from it.
pub fn settings(bytes: &[u8]) {
    use agentbox::policy::imported::formats::format::Format::*;
    let text = String::from_utf8_lossy(bytes);
    for format in [Npmrc, Yarnrc, Ini, Env, Netrc, Properties, Gradle, Toml, Yaml, Xml, Opaque] {
        let _ = format.rewrite(&text, &mut |_, value| Some(value.into()));
        let Ok(copy) = format.rewrite(&text, &mut |_, _| None) else { continue };
        if format != Gradle {
            let _ = format.rewrite(&copy, &mut |key, value| panic!("{format:?} kept {key} = {value}"));
        }
    }
}

/// No output reaches the terminal as a clipboard sequence, and no input is lost on its way to the box.
pub fn terminal(bytes: &[u8]) {
    use agentbox::supervisor::terminal::{input::Input, output::Filter};
    let (mut filter, mut input, now) = (Filter::new(false), Input::default(), std::time::Instant::now());
    let (mut shown, mut tokens) = (Vec::new(), Vec::new());
    for piece in bytes.chunks(bytes.len() % 23 + 1) {
        filter.pass(piece, &mut shown);
        tokens.extend(input.split(piece, now));
    }
    tokens.extend(input.split(&[], input.deadline().unwrap_or(now)));
    assert!(!shown.windows(5).any(|window| window == b"\x1b]52;"));
    assert_eq!(tokens.into_iter().flat_map(|token| token.bytes).collect::<Vec<_>>(), bytes);
}

/// Any bytes are a request or an error, never a panic.
pub fn control_message(bytes: &[u8]) {
    if let Err(error) = agentbox::control::messages::parse_box_request(bytes) {
        assert!(!error.to_string().is_empty());
    }
}

/// A model's answer gives the same turns wherever it is cut, in bounded memory. A zero byte ends a
/// WebSocket's message.
pub fn turns(bytes: &[u8]) {
    use agentbox::turns::{Api, Framing, MEMORY_BOUND, Reader};
    for api in [Api::Anthropic, Api::OpenAiResponses, Api::OpenAiChat, Api::Gemini] {
        for framing in [Framing::Events, Framing::Json, Framing::WebSocket] {
            let read = |piece_length: usize| {
                let (mut reader, mut turns) = (Reader::new(api, framing), Vec::new());
                for message in bytes.split(|byte| *byte == 0) {
                    for piece in message.chunks(piece_length) {
                        turns.extend(reader.push(piece));
                        assert!(reader.held() <= MEMORY_BOUND);
                    }
                    turns.extend(reader.end_message());
                }
                turns.extend(reader.finish());
                turns
            };
            assert_eq!(read(usize::MAX), read(bytes.len() % 23 + 1));
        }
    }
}
