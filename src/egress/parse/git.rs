//! The commands that open a git push (gitprotocol-pack), and the report that refuses them.

use super::Parse;

const FLUSH: &[u8] = b"0000";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Push {
    pub refs: Vec<String>,
    /// Whether the client expects a report for each ref.
    pub report: bool,
    pub side_band: bool,
}

/// Anything but plain commands is bad, a signed push too: it carries its refs elsewhere.
pub fn push_commands(mut bytes: &[u8]) -> Parse<Push> {
    let mut push = Push::default();
    loop {
        let Some(digits) = bytes.get(..4) else { return Parse::More };
        let mut length = [0; 2];
        let length = match hex::decode_to_slice(digits, &mut length).map(|()| u16::from_be_bytes(length)) {
            Ok(0) => return Parse::Done(push),
            Ok(length @ 5..) => usize::from(length),
            _ => return Parse::Bad,
        };
        let Some(packet) = bytes.split_off(..length) else { return Parse::More };
        if add_command(&mut push, &packet[4..]).is_none() {
            return Parse::Bad;
        }
    }
}

fn add_command(push: &mut Push, line: &[u8]) -> Option<()> {
    let line = str::from_utf8(line.strip_suffix(b"\n").unwrap_or(line)).ok()?;
    let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
    let is_id = |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    match command.split(' ').collect::<Vec<_>>()[..] {
        ["shallow", id] if is_id(id) => {}
        [old, new, name] if is_id(old) && is_id(new) && is_ref_name(name) => push.refs.push(name.to_owned()),
        _ => return None,
    }
    for capability in capabilities.split(' ') {
        push.report |= capability.starts_with("report-status");
        push.side_band |= capability == "side-band-64k";
    }
    (!capabilities.contains(char::is_control)).then_some(())
}

fn is_ref_name(name: &str) -> bool {
    name.len() <= 1024
        && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
        && !name.contains(|c: char| c.is_control() || "\\~^:?*[".contains(c))
}

/// What makes git print `! [remote rejected] REF (REASON)`.
pub fn rejection(push: &Push, reason: &str) -> Vec<u8> {
    let reason: String = reason.chars().take(1000).collect();
    let mut report = packet(b"unpack ok\n");
    report.extend(push.refs.iter().flat_map(|name| packet(format!("ng {name} {reason}\n").as_bytes())));
    report.extend(FLUSH);
    if !push.side_band {
        return report;
    }
    let on_first_band = report.chunks(60_000).flat_map(|part| packet(&[&[1], part].concat()));
    on_first_band.chain(FLUSH.iter().copied()).collect()
}

fn packet(data: &[u8]) -> Vec<u8> {
    [format!("{:04x}", data.len() + 4).as_bytes(), data].concat()
}
