//! Splits what the user's terminal sends into keys, pastes and the rest.
//!
//! The box can make a terminal send bytes, by asking it questions. The answers are escape sequences,
//! so nothing inside one counts as a key, and neither does anything in a paste.

use std::time::{Duration, Instant};

use crate::key::Key;

const ESCAPE: u8 = 0x1b;
pub const PASTE_START: &[u8] = b"\x1b[200~";
pub const PASTE_END: &[u8] = b"\x1b[201~";
/// A longer paste or sequence is passed on in parts.
const MAX_HELD: usize = 16 << 10;
/// How long the start of a sequence waits for the rest, before it is taken for Esc or an Alt key.
const KEY_TIME: Duration = Duration::from_millis(10);
/// The same for a paste or a terminal's answer that has surely begun.
const STRING_TIME: Duration = Duration::from_millis(500);
/// A read this long is a paste without brackets, and so is what follows it closely.
const BULK: usize = 256;
const BULK_GAP: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// One keystroke.
    Press(Key),
    /// A key among many that came at once, as in a paste without brackets.
    Burst(Key),
    /// A key's repetition or release.
    Echo(Key),
    /// A whole paste, with its brackets.
    Paste,
    Other,
}

#[derive(Debug)]
pub struct Token {
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Paste,
    String,
}

#[derive(Default)]
pub struct Input {
    held: Vec<u8>,
    /// What was begun, and passed on in part.
    within: Option<Within>,
    deadline: Option<Instant>,
    last_bulk: Option<Instant>,
}

impl Input {
    /// When [`Self::split`] is due even if nothing more arrives.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn split(&mut self, read: &[u8], now: Instant) -> Vec<Token> {
        let is_overdue = read.is_empty() && self.deadline.is_some_and(|deadline| now >= deadline);
        if read.is_empty() && !is_overdue {
            return Vec::new();
        }
        let mut buffer = std::mem::take(&mut self.held);
        buffer.extend(read);
        let (mut rest, mut tokens) = (buffer.as_slice(), Vec::new());
        while let Some((kind, length)) = self.next(rest) {
            tokens.push(Token { kind, bytes: rest[..length].to_vec() });
            rest = &rest[length..];
        }
        if is_overdue {
            self.within = None;
            let kind = if rest == [ESCAPE] { Kind::Press(Key::Escape) } else { Kind::Other };
            tokens.push(Token { kind, bytes: std::mem::take(&mut rest).to_vec() });
        }
        self.held = rest.to_vec();
        self.deadline = match (rest.len(), self.within) {
            (0, None) => None,
            (1 | 2, None) => Some(now + KEY_TIME),
            _ => Some(now + STRING_TIME),
        };
        self.mark_bursts(&mut tokens, now);
        tokens
    }

    fn mark_bursts(&mut self, tokens: &mut [Token], now: Instant) {
        let presses = tokens.iter().filter(|token| matches!(token.kind, Kind::Press(_))).count();
        if presses >= BULK {
            self.last_bulk = Some(now);
        }
        if presses > 1 || self.last_bulk.is_some_and(|bulk| now < bulk + BULK_GAP) {
            for token in tokens {
                if let Kind::Press(key) = token.kind {
                    token.kind = Kind::Burst(key);
                }
            }
        }
    }

    /// The first token and its length, unless it needs more bytes.
    fn next(&mut self, bytes: &[u8]) -> Option<(Kind, usize)> {
        match (self.within, bytes) {
            (_, []) => None,
            (Some(within), _) => Some((Kind::Other, self.rest_of(within, bytes, 0)?)),
            _ if bytes.starts_with(PASTE_START) => {
                let length = self.rest_of(Within::Paste, bytes, PASTE_START.len())?;
                Some((if self.within.is_none() { Kind::Paste } else { Kind::Other }, length))
            }
            (_, [ESCAPE, b']' | b'P' | b'X' | b'^' | b'_', ..]) => {
                Some((Kind::Other, self.rest_of(Within::String, bytes, 2)?))
            }
            // An old-style mouse report, whose coordinates look like letters.
            (_, [ESCAPE, b'[', b'M', rest @ ..]) => rest.get(2).map(|_| (Kind::Other, 6)),
            (_, [ESCAPE, b'[', rest @ ..]) => {
                let Some(end) = rest.iter().position(|byte| !(b' '..=b'?').contains(byte)) else {
                    return (rest.len() > MAX_HELD).then_some((Kind::Other, bytes.len()));
                };
                Some((sequence(&rest[..end], rest[end]).unwrap_or(Kind::Other), end + 3))
            }
            (_, [ESCAPE] | [ESCAPE, b'O']) => None,
            (_, [ESCAPE, b'O', last, ..]) => Some((sequence(b"", *last).unwrap_or(Kind::Other), 3)),
            (_, [ESCAPE, ESCAPE, ..]) => Some((Kind::Press(Key::Escape), 1)),
            (_, [ESCAPE, b' '..=b'~' | b'\r' | 0x7f, ..]) => Some((Kind::Other, 2)),
            _ => Some(plain(bytes)),
        }
    }

    /// How much of a paste or string can be passed on now.
    fn rest_of(&mut self, within: Within, bytes: &[u8], from: usize) -> Option<usize> {
        let after = |end: &[u8]| memchr::memmem::find(&bytes[from..], end).map(|at| from + at + end.len());
        let end = match within {
            Within::Paste => after(PASTE_END),
            Within::String => [after(b"\x1b\\"), after(b"\x07")].into_iter().flatten().min(),
        };
        if end.is_some() {
            self.within = None;
            return end;
        }
        if bytes.len() < MAX_HELD {
            return None;
        }
        self.within = Some(within);
        // What is kept back may be the start of the end.
        Some(bytes.len() - PASTE_END.len())
    }
}

fn plain(bytes: &[u8]) -> (Kind, usize) {
    let first =
        bytes[..bytes.len().min(4)].utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
    match first {
        Some(sign) => (Kind::Press(unmodified(sign)), sign.len_utf8()),
        None => (Kind::Other, 1),
    }
}

fn unmodified(sign: char) -> Key {
    match sign {
        '\r' => Key::Enter,
        '\x1b' => Key::Escape,
        '\x08' | '\x7f' => Key::Backspace,
        '\0'..' ' => Key::Ctrl(char::from(sign as u8 + b'@').to_ascii_lowercase()),
        _ => Key::Char(sign),
    }
}

/// The key in a control sequence: a function key, or any key under Kitty's protocol or xterm's
/// `modifyOtherKeys`.
fn sequence(parameters: &[u8], last: u8) -> Option<Kind> {
    const SHIFT: u32 = 1;
    const CTRL: u32 = 4;
    const LOCKS: u32 = 64 | 128;
    // Kitty gives the modifiers themselves, and other keys without text, codes from here on.
    const TEXTLESS: std::ops::RangeInclusive<char> = '\u{e000}'..='\u{f8ff}';

    if !parameters.iter().all(|byte| (b'0'..=b';').contains(byte)) {
        return None;
    }
    let text = str::from_utf8(parameters).ok()?;
    let number = |field, part| text.split(';').nth(field)?.split(':').nth(part)?.parse::<u32>().ok();
    let sign = |field, part| number(field, part).and_then(char::from_u32);
    let modifiers = number(1, 0).unwrap_or(1).saturating_sub(1) & !LOCKS;
    let modified = |own: char, shifted: Option<char>, on_us_layout: Option<char>| match modifiers {
        _ if TEXTLESS.contains(&own) => None,
        0 => Some(unmodified(own)),
        SHIFT => Some(unmodified(shifted.unwrap_or(own.to_ascii_uppercase()))),
        CTRL => Some(Key::Ctrl(on_us_layout.filter(|_| !own.is_ascii()).unwrap_or(own))),
        _ if modifiers == CTRL | SHIFT => shifted.filter(char::is_ascii_punctuation).map(Key::Ctrl),
        _ => None,
    };
    let key = match (last, number(0, 0)) {
        (b'u', _) => modified(sign(0, 0)?, sign(0, 1), sign(0, 2))?,
        (b'~', Some(27)) => modified(sign(2, 0)?, sign(2, 0), None)?,
        (b'~', Some(code)) if modifiers == 0 => {
            let index = [15, 17, 18, 19, 20, 21, 23, 24].iter().position(|known| *known == code)?;
            Key::Function(5 + index as u8)
        }
        (b'A', _) => Key::Up,
        (b'B', _) => Key::Down,
        _ => return None,
    };
    Some(if number(1, 1).unwrap_or(1) == 1 { Kind::Press(key) } else { Kind::Echo(key) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GATE: Key = Key::Ctrl('\\');

    /// The reads come at one moment, and then all that is held times out.
    fn tokens(reads: &[&[u8]]) -> Vec<Token> {
        let (mut input, now) = (Input::default(), Instant::now());
        let mut tokens: Vec<_> = reads.iter().flat_map(|read| input.split(read, now)).collect();
        tokens.extend(input.split(&[], now + STRING_TIME));
        tokens
    }

    fn presses(reads: &[&[u8]]) -> Vec<Key> {
        let pressed = |token: Token| if let Kind::Press(key) = token.kind { Some(key) } else { None };
        tokens(reads).into_iter().filter_map(pressed).collect()
    }

    #[test]
    fn a_key_is_the_same_in_every_encoding() {
        let encodings = [
            "\x1c",
            "\x1b[92;5u",
            "\x1b[92;133:1u",
            "\x1b[27;5;92~",
            "\x1b[1105::92;5u",
            "\x1b[92;5u\x1b[92;5:3u",
        ];
        for encoding in encodings {
            assert_eq!(presses(&[encoding.as_bytes()]), [GATE], "{encoding:?}");
        }
        assert_eq!(presses(&[b"\x1b[92", b";5u"]), [GATE]);
        assert_eq!(presses(&[b"\x1b[57442;5u\x1b[54:94;6u"]), [Key::Ctrl('^')]);
        assert_eq!(presses(&[b"\x1b[24~", b"\x1b"]), [Key::Function(12), Key::Escape]);
    }

    #[test]
    fn pastes_and_a_terminals_answers_hold_no_keystroke() {
        let long = vec![b'x'; 3 * MAX_HELD];
        let cases: [&[&[u8]]; 8] = [
            &[b"\x1b[200~", b"\x1c", b"y", b"\x1b[201~"],
            &[b"\x1b[200~", &long, b"\x1c", b"\x1b[201~"],
            &[b"\x1b]l", b"y", b"\x1c", b"\x1b\\"],
            &[b"\x1bP1$r\x1b[92;5u\x1b\\"],
            &[b"\x1b[?92;5u"],
            &[b"\x1b[M y\x1c"],
            &[b"\x1cy"],
            &[&long, b"\x1c"],
        ];
        for reads in cases {
            assert_eq!(presses(reads), [], "{:?}", &reads[0][..2]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_byte_is_lost_or_moved(reads in prop::collection::vec("(\x1b|\\[|\\]|200~|201~|[0-9;:uMO\\\\\x07é])*", 0..6)) {
            let parts: Vec<_> = reads.iter().map(String::as_bytes).collect();
            let passed: Vec<u8> = tokens(&parts).into_iter().flat_map(|token| token.bytes).collect();
            prop_assert_eq!(passed, parts.concat());
        }
    }
}
