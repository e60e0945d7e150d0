//! Remembers which of the terminal's modes a program has left switched on.

use std::collections::BTreeSet;

const ESCAPE: u8 = 0x1b;
const MAX_SEQUENCE: usize = 64;
/// Off by default: cursor keys, reverse video, the alternate screen, mouse and focus reports,
/// bracketed paste, synchronised output, and reports of theme and size.
const OFF_BY_DEFAULT: [u16; 18] =
    [1, 5, 9, 47, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 1047, 1049, 2004, 2026, 2031];
/// On by default: wrapping, and the cursor.
const ON_BY_DEFAULT: [u16; 2] = [7, 25];

#[derive(Default)]
pub struct Modes {
    /// The escape sequence being read, which may span several writes.
    sequence: Vec<u8>,
    changed: BTreeSet<u16>,
    keyboard_levels: u8,
    modifies_other_keys: bool,
    has_keypad_mode: bool,
    scroll_region: Vec<u8>,
    has_text_style: bool,
}

impl Modes {
    pub fn observe(&mut self, mut output: &[u8]) {
        while let Some((&byte, rest)) = output.split_first() {
            output = rest;
            match (self.sequence.as_slice(), byte) {
                (_, ESCAPE) => self.sequence = vec![ESCAPE],
                ([], _) => output = &output[memchr::memchr(ESCAPE, output).unwrap_or(output.len())..],
                ([ESCAPE], b'[') => self.sequence.push(byte),
                ([ESCAPE, b'[', ..], b' '..=b'?') if self.sequence.len() < MAX_SEQUENCE => {
                    self.sequence.push(byte)
                }
                _ => {
                    let sequence = std::mem::take(&mut self.sequence);
                    self.apply(&sequence[1..], byte);
                }
            }
        }
    }

    fn apply(&mut self, body: &[u8], action: u8) {
        match (body, action) {
            ([], b'=' | b'>') => self.has_keypad_mode = action == b'=',
            ([b'[', b'?', numbers @ ..], b'h' | b'l') => {
                for mode in
                    numbers.split(|&byte| byte == b';').filter_map(|n| str::from_utf8(n).ok()?.parse().ok())
                {
                    let watched: &[u16] = if action == b'h' { &OFF_BY_DEFAULT } else { &ON_BY_DEFAULT };
                    match watched.contains(&mode) {
                        true => self.changed.insert(mode),
                        false => self.changed.remove(&mode),
                    };
                }
            }
            ([b'[', b'>', ..], b'u') => self.keyboard_levels = self.keyboard_levels.saturating_add(1),
            ([b'[', b'<', ..], b'u') => self.keyboard_levels = self.keyboard_levels.saturating_sub(1),
            ([b'[', b'>', b'4', level @ ..], b'm') => {
                self.modifies_other_keys = matches!(level, b";1" | b";2")
            }
            ([b'[', region @ ..], b'r') if !region.starts_with(b"?") => self.scroll_region = region.to_vec(),
            ([b'[', style @ ..], b'm') => {
                self.has_text_style = !matches!(style, b"" | b"0" | b"00" | b"39" | b"49")
            }
            _ => {}
        }
    }

    pub fn is_on_alternate_screen(&self) -> bool {
        [47, 1047, 1049].iter().any(|mode| self.changed.contains(mode))
    }

    pub fn brackets_pastes(&self) -> bool {
        self.changed.contains(&2004)
    }

    /// What gives agentbox a plain screen of its own, on which pastes come in brackets. A program's main
    /// screen is kept by the terminal. Its alternate screen is lost.
    pub fn cover(&self) -> String {
        let switch = if self.is_on_alternate_screen() { "" } else { "\x1b[?1049h" };
        format!("\x1b[?2026l{switch}\x1b[r\x1b[m\x1b(B\x0f\x1b[?25l\x1b[?2004h")
    }

    /// What ends [`Self::cover`].
    pub fn uncover(&self) -> String {
        let region = String::from_utf8_lossy(&self.scroll_region);
        let steps = [
            (!self.is_on_alternate_screen(), "\x1b[?1049l"),
            (!self.changed.contains(&25), "\x1b[?25h"),
            (!self.brackets_pastes(), "\x1b[?2004l"),
        ];
        let mut text = format!("\x1b[m\x1b[H\x1b[J\x1b[{region}r");
        text.extend(steps.iter().filter(|(is_due, _)| *is_due).map(|(_, step)| *step));
        text
    }

    /// What puts the terminal back as it was; nothing after a program that tidied up.
    pub fn undo(&self) -> String {
        let mut text = "\x1b[<u".repeat(self.keyboard_levels.into());
        let others = [
            (self.modifies_other_keys, "\x1b[>4m"),
            (self.has_keypad_mode, "\x1b>"),
            // Resetting the region moves the cursor, so it is saved around that.
            (!self.scroll_region.is_empty(), "\x1b7\x1b[r\x1b8"),
            (self.has_text_style, "\x1b[m"),
        ];
        text.extend(others.iter().filter(|(is_on, _)| *is_on).map(|(_, off)| *off));
        for mode in &self.changed {
            text += &format!("\x1b[?{mode}{}", if ON_BY_DEFAULT.contains(mode) { 'h' } else { 'l' });
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undo_after(writes: &[&str]) -> String {
        let mut modes = Modes::default();
        writes.iter().for_each(|write| modes.observe(write.as_bytes()));
        modes.undo()
    }

    #[test]
    fn only_what_is_left_on_is_undone() {
        assert_eq!(undo_after(&["\x1b[?1049h\x1b[?25lhi\x1b[?25h\x1b[?1049l"]), "");
        assert_eq!(undo_after(&["a\x1b[?10", "00;2004h\x1b[?25l"]), "\x1b[?25h\x1b[?1000l\x1b[?2004l");
    }
}
