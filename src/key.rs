//! Keys of the keyboard, whichever way a terminal encodes them.

use std::fmt;

use anyhow::{Result, bail};

use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Char(char),
    /// With a lower-case letter or a sign.
    Ctrl(char),
    Function(u8),
    Enter,
    Escape,
    Backspace,
    Up,
    Down,
}

impl Key {
    /// A key that a policy may reserve, or `None` for "none". The rest are typed all the time, or
    /// look like another key or like a terminal's answer to a query.
    pub fn reserved(name: &str) -> Result<Option<Self>> {
        let lower = name.trim().to_ascii_lowercase();
        let with_ctrl = ["ctrl-", "ctrl+", "c-", "^"].iter().find_map(|prefix| lower.strip_prefix(prefix));
        let number = lower.strip_prefix('f').and_then(|number| number.parse().ok());
        Ok(match (with_ctrl.map(str::as_bytes), number) {
            _ if lower == "none" => None,
            (Some([b'h' | b'i' | b'j' | b'm' | b'[']), _) => {
                bail!("terminals send `{lower}` as Backspace, Tab, Enter or Esc: choose another key")
            }
            (Some(&[sign @ (b'a'..=b'z' | b'\\' | b']' | b'^' | b'_')]), _) => Some(Self::Ctrl(sign.into())),
            (_, Some(number @ 5..=12)) => Some(Self::Function(number)),
            _ => bail!(
                "`{}` is no key that can be reserved: write ctrl- and a letter or one of \\ ] ^ _, \
                 f5 to f12, or none",
                printable(name)
            ),
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Char(sign) => write!(f, "{sign}"),
            Self::Ctrl(sign) => write!(f, "ctrl-{sign}"),
            Self::Function(number) => write!(f, "f{number}"),
            named => write!(f, "{named:?}"),
        }
    }
}
