//! Keeps from the user's terminal the sequences that would reach past its screen: those that use the
//! clipboard or the host's files, command the terminal or its multiplexer, or have it type text that the box chose.
//!
//! Terminals disagree about malformed sequences. So each is held until its kind is known, and goes out
//! in a form that all of them read alike. Of the strings, only the kinds that are listed here pass.

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
/// Each ends any sequence.
const CANCELS: [u8; 2] = [0x18, 0x1a];
const TERMINATOR: &[u8] = b"\x1b\\";
const MAX_HEAD: usize = 1024;

/// Titles, colours, links, notifications, progress, the pointer, text sizes and prompt marks.
const HARMLESS_COMMANDS: [std::ops::RangeInclusive<u32>; 9] =
    [0..=2, 4..=19, 21..=22, 66..=66, 99..=99, 104..=119, 133..=133, 633..=633, 777..=777];

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Text,
    /// In `head`: a sequence that isn't complete, or a string whose kind isn't known yet.
    Head,
    Passing,
    /// Passing text for the clipboard, which must not turn into a request to read it.
    Copying,
    Dropping,
}

#[derive(Default)]
pub struct Filter {
    allows_copy: bool,
    /// Whether the box has tried to set the clipboard, and was refused.
    pub refused_copy: bool,
    state: State,
    /// What followed the escape character.
    head: Vec<u8>,
    /// Whether the string that was last opened ends at a bell.
    ends_at_bell: bool,
    last_sent: u8,
}

impl Filter {
    pub fn new(allows_copy: bool) -> Self {
        Self { allows_copy, ..Self::default() }
    }

    pub fn pass(&mut self, mut input: &[u8], output: &mut Vec<u8>) {
        while let Some((&byte, rest)) = input.split_first() {
            if self.state == State::Text && byte != ESCAPE {
                let (text, rest) = input.split_at(memchr::memchr(ESCAPE, input).unwrap_or(input.len()));
                self.send(text, output);
                input = rest;
            } else {
                self.step(byte, output);
                input = rest;
            }
        }
    }

    /// Whether the terminal is reading a string, so that nothing of ours may come between.
    pub fn is_in_string(&self) -> bool {
        matches!(self.state, State::Passing | State::Copying)
    }

    /// Ends any such string. The rest of it is dropped.
    pub fn interrupt(&mut self, output: &mut Vec<u8>) {
        if self.is_in_string() {
            self.send(TERMINATOR, output);
            self.state = State::Dropping;
        }
    }

    fn step(&mut self, byte: u8, output: &mut Vec<u8>) {
        let is_in_head = self.state == State::Head;
        let is_string = !is_in_head || matches!(self.head.first(), Some(b']' | b'P' | b'X' | b'^' | b'_'));
        let ends_string = byte == ESCAPE || CANCELS.contains(&byte) || (byte == BELL && self.ends_at_bell);
        if is_string && ends_string {
            // A command may be a number alone, and one of Kitty's may have no data.
            if is_in_head
                && match self.head.as_slice() {
                    [b']', number @ ..] => command_number(number).is_some_and(is_harmless),
                    head => head.starts_with(b"_G") && names_no_file(head),
                }
            {
                self.open(State::Passing, output);
            }
            if self.is_in_string() {
                self.send(if byte == BELL { &[BELL] } else { TERMINATOR }, output);
            }
            self.state = State::Text;
        }
        match (self.state, byte) {
            (_, ESCAPE) => {
                self.head.clear();
                self.state = State::Head;
            }
            (State::Head, _) if CANCELS.contains(&byte) => self.state = State::Text,
            (State::Head, ..b' ' | 0x7f) if !is_string => self.send(&[byte], output),
            (State::Text | State::Dropping, _) | (_, ..b' ' | 0x7f) => {}
            (State::Head, _) => self.extend_head(byte, output),
            (State::Copying, _) if !byte.is_ascii_alphanumeric() && !b"+/=".contains(&byte) => {}
            (State::Passing | State::Copying, _) => self.send(&[byte], output),
        }
    }

    fn extend_head(&mut self, byte: u8, output: &mut Vec<u8>) {
        self.head.push(byte);
        self.ends_at_bell = self.head[0] == b']';
        let next = match self.head.as_slice() {
            [b']', body @ ..] if self.head.len() <= MAX_HEAD => command(body),
            [b'P' | b'X' | b'^' | b'_', ..] if self.head.len() <= MAX_HEAD => other_string(&self.head),
            head if head.len() > MAX_HEAD || !byte.is_ascii() => return self.state = State::Text,
            [b'['] | [b'[', .., b' '..=b'?'] | [.., b' '..=b'/'] => State::Head,
            head if is_withheld(head) => return self.state = State::Text,
            _ => State::Text,
        };
        match next {
            State::Copying if !self.allows_copy => (self.state, self.refused_copy) = (State::Dropping, true),
            State::Head | State::Dropping => self.state = next,
            _ => self.open(next, output),
        }
    }

    fn open(&mut self, state: State, output: &mut Vec<u8>) {
        let head = std::mem::take(&mut self.head);
        self.send(&[ESCAPE], output);
        self.send(&head, output);
        (self.head, self.state) = (head, state);
    }

    /// Some terminals take the characters U+0090 to U+009F for the starts of sequences. Each becomes `¿`.
    fn send(&mut self, bytes: &[u8], output: &mut Vec<u8>) {
        const LEAD: u8 = 0xc2;
        let start = output.len();
        output.extend_from_slice(bytes);
        let straddling = if self.last_sent == LEAD { Some(0) } else { None };
        for index in straddling.into_iter().chain(memchr::memchr_iter(LEAD, bytes).map(|lead| lead + 1)) {
            if let Some(second @ 0x90..=0x9f) = output.get_mut(start + index) {
                *second = 0xbf;
            }
        }
        self.last_sent = bytes.last().copied().unwrap_or(self.last_sent);
    }
}

fn command_number(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.parse().ok().filter(|_| digits[0] != b'+')
}

fn is_harmless(number: u32) -> bool {
    HARMLESS_COMMANDS.iter().any(|range| range.contains(&number))
}

/// What to do with an operating system command that starts so.
fn command(body: &[u8]) -> State {
    const INLINE_IMAGE: &[u8] = b"File=";
    let mut fields = body.splitn(3, |byte| *byte == b';');
    match (fields.next().and_then(command_number), fields.next(), fields.next()) {
        (_, None, _) if body.iter().all(u8::is_ascii_digit) => State::Head,
        (Some(number), ..) if is_harmless(number) => State::Passing,
        (Some(52), _, None | Some([])) => State::Head,
        (Some(52), Some(targets), Some([first]))
            if targets.iter().all(u8::is_ascii_alphanumeric) && *first != b'?' =>
        {
            State::Copying
        }
        (Some(1337), Some(start), _) if INLINE_IMAGE.starts_with(start) => State::Head,
        (Some(1337), Some(start), _) if start.starts_with(INLINE_IMAGE) => match body.strip_suffix(b":") {
            None => State::Head,
            Some(command) if is_inline(command) => State::Passing,
            Some(_) => State::Dropping,
        },
        _ => State::Dropping,
    }
}

/// A terminal saves any other file among the user's downloads.
fn is_inline(command: &[u8]) -> bool {
    let is_about_it =
        |argument: &&[u8]| memchr::memmem::find(&argument.to_ascii_lowercase(), b"inline").is_some();
    let arguments = command.splitn(2, |byte| *byte == b'=').nth(1).unwrap_or_default();
    arguments.split(|byte| *byte == b';').filter(is_about_it).eq([&b"inline=1"[..]])
}

/// Kitty's `t` can have the terminal read a file of the host's, and remove it.
fn names_no_file(head: &[u8]) -> bool {
    let mut keys = head[b"_G".len()..].split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii);
    keys.all(|key| !key.starts_with(b"t") || key == b"t=d")
}

/// The same for the other strings: images, and questions about the terminal's abilities.
fn other_string(head: &[u8]) -> State {
    match head {
        [_] | [b'P', .., b'0'..=b'9' | b';'] | b"P$" | b"P+" => State::Head,
        [b'P', .., b'q'] => State::Passing,
        [b'_', b'G', .., b';'] if names_no_file(head) => State::Passing,
        [b'_', b'G', .., b';'] => State::Dropping,
        [b'_', b'G', ..] => State::Head,
        _ => State::Dropping,
    }
}

/// Whether a complete sequence asks for the window's title, which the box can set; starts the printer;
/// or leaves UTF-8. A string's terminator is sent with its string.
fn is_withheld(sequence: &[u8]) -> bool {
    match sequence {
        [b'[', parameters @ .., b't'] => {
            let first = parameters.split(|byte| !byte.is_ascii_digit()).next();
            matches!(first.and_then(command_number), Some(20 | 21))
        }
        [b'[', .., b'i'] | [b'%', ..] | b"\\" => sequence != b"%G",
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The result is the same however the bytes are split.
    fn filtered(allows_copy: bool, input: &[u8]) -> Vec<u8> {
        let [whole, bytewise] = [input.len().max(1), 1].map(|size| {
            let (mut filter, mut output) = (Filter::new(allows_copy), Vec::new());
            input.chunks(size).for_each(|chunk| filter.pass(chunk, &mut output));
            output
        });
        assert_eq!(whole, bytewise);
        whole
    }

    #[test]
    fn what_programs_draw_with_passes_unchanged() {
        let text = "é ”52;\x07\x1b[1;38:2::1:2:3m\x1b[?1049h\x1b[>1u\x1b[2 q\x1b(B\x1b7\x1b[14t\x1b]0;títle\x07\
                    \x1b]8;;https://a.test\x1b\\link\x1b]8;;\x1b\\\x1b]11;?\x07\x1b]112\x07\x1bP+q544e\x1b\\\
                    \x1bP0;1q#0~\x1b\\\x1b_Ga=q;AAAA\x1b\\\x1b]1337;File=inline=1:AA\x07\r\n";
        assert_eq!(filtered(false, text.as_bytes()), text.as_bytes());
    }

    #[test]
    fn no_spelling_of_a_clipboard_sequence_passes() {
        let spellings = [
            "\x1b]52;c;aGk=\x07",
            "\x1b]052;c;aGk=\x1b\\",
            "\x1b]5\n2;;aGk=\x07",
            "\x1b]5522;type=write\x1b\\",
            "\x1b]1337;Copy=:aGk=\x07",
            "\x1b]50;CopyToClipboard=\x07",
            "\x1bPtmux;\x1b\x1b]52;c;aGk=\x07\x1b\\",
            "\x1bP\x1b]52;c;aGk=\x07\x1b\\",
            "\x1bP@kitty-cmd{}\x1b\\",
            "\x1b[21t",
        ];
        for spelling in spellings {
            assert_eq!(filtered(false, format!("a{spelling}b").as_bytes()), b"ab", "{spelling:?}");
        }
        assert_eq!(filtered(false, b"\xc2\x1b]52;c;a\x07\x9d52;"), "¿52;".as_bytes());
    }

    #[test]
    fn an_image_passes_only_with_its_pixels_and_only_to_the_screen() {
        for image in ["\x1b_Ga=T,t=d;AA\x1b\\", "\x1b_Ga=d\x1b\\", "\x1b]1337;File=name=YQ==;inline=1:AA\x07"]
        {
            assert_eq!(filtered(false, image.as_bytes()), image.as_bytes());
        }
        let with_files = [
            "\x1b_Ga=T,t=f;AA\x1b\\",
            "\x1b_Gt=d,t=t;AA\x1b\\",
            "\x1b]1337;File=name=YQ==:AA\x07",
            "\x1b]1337;File=inline=1;inline=0:AA\x07",
        ];
        for sequence in with_files {
            assert_eq!(filtered(false, format!("a{sequence}b").as_bytes()), b"ab", "{sequence:?}");
        }
    }

    #[test]
    fn a_box_that_may_set_the_clipboard_still_cannot_read_it() {
        assert_eq!(filtered(true, b"\x1b]52;c;aGk=\x07"), b"\x1b]52;c;aGk=\x07");
        assert_eq!(filtered(true, b"\x1b]52;c;?\x07\x1b]52;c;\n?\x1b\\"), b"");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_mixture_of_pieces_makes_one(text in "(\x1b|\x1b\\]|52;|c;|0;|\\]|P|q|\\[|\\\\|\x07|\x18|\n|\u{9d}|a){0,24}") {
            let output = String::from_utf8_lossy(&filtered(false, text.as_bytes())).replace('\n', "");
            prop_assert!(!output.contains("\x1b]52") && !output.contains('\u{9d}'), "{:?}", output);
        }
    }
}
