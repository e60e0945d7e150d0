//! Takes settings out of git's config files. The whole file, as it was, goes to quarantine.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use super::quarantine::unguessable;
use super::{Disposition, Sweep};
use crate::policy::protect::git_config::{self, Entry};
use crate::policy::protect::layout::LARGEST_CONFIG;
use crate::text::{printable, printable_path};
use crate::workspace::show::list;

/// What has to go from a file.
struct Unwanted {
    spans: Vec<Range<usize>>,
    why: String,
}

impl Unwanted {
    fn find(text: &[u8], is_kept: impl Fn(&Entry) -> bool) -> Option<Self> {
        let config = git_config::parse(text);
        let name = |entry: &Entry| printable(entry.pattern()).chars().take(60).collect::<String>();
        let entries =
            config.entries.iter().filter(|entry| !is_kept(entry)).map(|it| (it.span.clone(), name(it)));
        let malformed = config.broken_at.map(|start| (start..text.len(), "malformed lines".to_owned()));
        let (spans, names): (Vec<_>, BTreeSet<_>) = entries.chain(malformed).unzip();
        (!spans.is_empty())
            .then(|| Self { spans, why: format!("had settings that git might run ({})", list(names)) })
    }
}

impl Sweep<'_> {
    pub(super) fn clean_config(&mut self, path: &Path, is_kept: impl Fn(&Entry) -> bool) {
        let Ok(text) = self.opener.read(path, LARGEST_CONFIG) else {
            return self.quarantine(path, "is not a small, plain file of git's settings");
        };
        let Some(Unwanted { spans, why }) = Unwanted::find(&text, is_kept) else { return };
        let (mut cleaned, mut copied) = (Vec::new(), 0);
        for span in spans {
            cleaned.extend_from_slice(&text[copied..span.start]);
            cleaned.push(b'\n');
            copied = span.end;
        }
        cleaned.extend_from_slice(&text[copied..]);
        self.rewrite(path, &text, &cleaned, &why);
    }

    /// Replaces a file, whose original goes to quarantine.
    pub(super) fn rewrite(&mut self, path: &Path, original: &[u8], cleaned: &[u8], why: &str) {
        let Ok(kept) = self.quarantine.keep(self.opener, &self.record.show(path), original) else {
            return self.quarantine(path, why);
        };
        let replaced = self.replace(path, cleaned);
        self.quarantine.note_origin(&kept, path, self.opener.status(path));
        if replaced.is_err() {
            return self.quarantine(path, why);
        }
        let message =
            format!("{why}: removed them; the original is in quarantine at {}", printable_path(&kept));
        self.report(path, Disposition::Quarantined, &message);
    }

    fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let file = self.opener.writable_place(path)?;
        let mode = file.status().map_or(0o600, |status| status.mode & 0o666);
        let draft = file.sibling(unguessable("agentbox-draft")?)?;
        let mut new = draft.create()?;
        let written = new.write_all(content).and_then(|()| {
            rustix::fs::fchmod(&new, rustix::fs::Mode::from_raw_mode(mode))?;
            draft.rename_to(&file)
        });
        written.inspect_err(|_| _ = draft.unlink())
    }
}
