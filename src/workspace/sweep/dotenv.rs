//! Takes the variables that steer programs out of a `.env` that changed.
//!
//! Projects need that file for their own settings, so it stays writable. But Gemini CLI and others
//! load it into their own environment, where `BASH_ENV` or `NODE_OPTIONS` runs code.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use super::record::{dotenv_file, steering_lines};
use super::state::{Disposition, Sweep};
use crate::hash::sha256_hex;
use crate::workspace::files::FileStatus;
use crate::workspace::show::list;

impl Sweep<'_> {
    pub(super) fn settle_dotenv(&mut self) {
        let (record, opener) = (self.record, self.opener);
        let (Some(known), name) = (&record.dotenv, record.workspace.join(".env")) else { return };
        let Some((path, text)) = dotenv_file(opener, &record.workspace) else { return };
        let changed = |path: &Path| opener.status(path).filter(|status| status.changed_since(record.since));
        if changed(&name).or(changed(&path)).is_none() {
            return;
        }
        let Some(text) = text else { return self.quarantine(&path, "is too large to be checked") };
        let (mut cleaned, mut copied, mut names) = (Vec::new(), 0, BTreeSet::new());
        for (span, name) in steering_lines(&text) {
            if !known.contains(&sha256_hex(&text[span.clone()])) {
                cleaned.extend_from_slice(&text[copied..span.start]);
                copied = span.end;
                names.insert(name);
            }
        }
        cleaned.extend_from_slice(&text[copied..]);
        let Some(status) = opener.status(&path).filter(|_| !names.is_empty()) else { return };
        let why = format!("gained variables that make programs run code ({})", list(names));
        let Some(kept) = self.quarantine_and_tell_where(&path, &why) else { return };
        let write_rest = || -> std::io::Result<FileStatus> {
            let mut file = opener.writable_place(&path)?.create()?;
            file.write_all(&cleaned)?;
            rustix::fs::fchmod(&file, rustix::fs::Mode::from_raw_mode(status.mode & 0o666))?;
            FileStatus::of(&file)
        };
        if let Ok(rest) = write_rest() {
            self.quarantine.note_origin(&kept, &path, Some(rest));
            self.report(&path, Disposition::Noted, "has been written again without them");
        }
    }
}
