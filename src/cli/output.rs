//! What agentbox itself prints.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

/// Prints one of our own messages to stderr.
pub fn say(message: impl Display) {
    crate::stall::write_to_stderr(format!("agentbox: {message}\n"));
}

/// Whether what goes to stdout may be coloured.
pub fn has_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
}

/// Writes to stdout. Where `print!` would panic, this returns the error.
pub fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_ref())?;
    stdout.flush()
}
