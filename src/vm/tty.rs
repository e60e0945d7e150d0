//! A terminal's settings, in a form that can go to a guest.

use std::io;
use std::os::fd::AsFd;

use rustix::termios::{
    self, ControlModes, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Code,
    Winsize,
};
use serde::{Deserialize, Serialize};

#[rustfmt::skip]
const CODES: [Code; 16] = [
    Code::VINTR, Code::VQUIT, Code::VERASE, Code::VKILL, Code::VEOF, Code::VTIME, Code::VMIN, Code::VSTART,
    Code::VSTOP, Code::VSUSP, Code::VEOL, Code::VREPRINT, Code::VDISCARD, Code::VWERASE, Code::VLNEXT, Code::VEOL2,
];

#[derive(Debug, Serialize, Deserialize)]
pub struct TerminalSettings {
    modes: [u32; 4],
    codes: [u8; CODES.len()],
    rows: u16,
    columns: u16,
}

impl TerminalSettings {
    pub fn of(terminal: impl AsFd) -> io::Result<Self> {
        let (now, size) = (termios::tcgetattr(&terminal)?, termios::tcgetwinsize(&terminal)?);
        Ok(Self {
            modes: [
                now.input_modes.bits(),
                now.output_modes.bits(),
                now.control_modes.bits(),
                now.local_modes.bits(),
            ],
            codes: CODES.map(|code| now.special_codes[code]),
            rows: size.ws_row,
            columns: size.ws_col,
        })
    }

    pub fn apply(&self, terminal: impl AsFd) -> io::Result<()> {
        let mut settings = termios::tcgetattr(&terminal)?;
        let [input, output, control, local] = self.modes;
        settings.input_modes = InputModes::from_bits_retain(input);
        settings.output_modes = OutputModes::from_bits_retain(output);
        settings.control_modes = ControlModes::from_bits_retain(control);
        settings.local_modes = LocalModes::from_bits_retain(local);
        CODES.into_iter().zip(self.codes).for_each(|(code, value)| settings.special_codes[code] = value);
        termios::tcsetattr(&terminal, OptionalActions::Now, &settings)?;
        resize(terminal, self.rows, self.columns)
    }
}

pub fn resize(terminal: impl AsFd, rows: u16, columns: u16) -> io::Result<()> {
    Ok(termios::tcsetwinsize(
        terminal,
        Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
    )?)
}
