//! Prints each step of a run with its time, if `RUST_LOG` asks for it.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;
use std::time::SystemTime;

static IS_WANTED: LazyLock<bool> = LazyLock::new(|| {
    // The variable may be meant for the boxed program, so what names another target is passed over.
    let setting = std::env::var("RUST_LOG").unwrap_or_default().to_lowercase();
    let mut levels = setting.split(',').map(|part| part.strip_prefix("agentbox=").unwrap_or(part));
    levels.any(|level| ["debug", "trace", "agentbox"].contains(&level))
});

pub fn note(step: impl Display) {
    if *IS_WANTED {
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        let _ = std::io::stderr().write_all(format!("{time} DEBUG agentbox: {step}\n").as_bytes());
    }
}
