//! Brings in an image that the user pastes or drops.
//!
//! The box never reaches the clipboard. At the user's keystroke the image is copied to a file in the box,
//! and that file's path is pasted in its place, which harnesses take for an attachment.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::audit::{self, Event};
use crate::box_paths::PASTED_DIR;
use crate::host_program::{Call, End, HostProgram};
use crate::policy::network::percent_decode;
use crate::policy::plan::Action;
use crate::run::Run;
use crate::supervisor::terminal::input::{Kind, PASTE_END, PASTE_START, Token};
use crate::text::{printable_path, size};

const MAX_SIZE: usize = 32 << 20;
/// They are held in memory, so older ones go.
const MAX_KEPT: usize = 32;
/// The keyboard waits meanwhile.
const CLIPBOARD_TIME: Duration = Duration::from_secs(5);
/// The variable that shows a display, and the program that reads its clipboard.
const READERS: [(&str, &str); 2] = [
    ("WAYLAND_DISPLAY", "wl-paste --type image/png"),
    ("DISPLAY", "xclip -selection clipboard -target image/png -out"),
];

pub struct Images<'a> {
    run: &'a Run,
    kept: VecDeque<PathBuf>,
    count: usize,
    has_complained: bool,
}

impl<'a> Images<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, kept: VecDeque::new(), count: 0, has_complained: false }
    }

    /// The paste that the harness gets instead of this input, if it stands for images.
    pub fn in_place_of(&mut self, token: &Token, takes_pastes: bool) -> Option<Vec<u8>> {
        let policy = &self.run.policy;
        let paste_key = policy.gate.paste_key.value.filter(|_| policy.harness.is_some() && takes_pastes)?;
        let paths = match token.kind {
            Kind::Press(key) if key == paste_key => self.bring_from_clipboard(),
            Kind::Paste => {
                self.bring_dropped(&token.bytes[PASTE_START.len()..token.bytes.len() - PASTE_END.len()])
            }
            _ => return None,
        };
        match paths {
            Ok(paths) if paths.is_empty() => None,
            // Codex takes a paste for an image only if it is one path.
            Ok(paths) => Some(
                paths.iter().flat_map(|path| [PASTE_START, path.as_bytes(), PASTE_END].concat()).collect(),
            ),
            Err(error) => {
                if !std::mem::replace(&mut self.has_complained, true) {
                    self.run.notice(format!("cannot paste an image: {error:#}"));
                }
                None
            }
        }
    }

    fn bring_from_clipboard(&mut self) -> Result<Vec<String>> {
        let (policy, plan) = self.run.current();
        let readers = READERS.iter().filter(|(display, _)| policy.host_variable(display).is_some());
        let resolve = |(_, line): &(_, &str)| {
            let argv: Vec<_> = line.split(' ').map(String::from).collect();
            HostProgram::resolve(policy, plan, "gate.paste_key", &argv)
        };
        let Some(reader) = readers.map(resolve).reduce(Result::or).transpose()? else {
            return Ok(Vec::new());
        };
        let output = reader.run(Call { timeout: CLIPBOARD_TIME, max_output: MAX_SIZE, ..Call::default() })?;
        ensure!(output.end != End::TooMuchOutput, "it is larger than {}", size(MAX_SIZE as u64));
        match extension(&output.stdout) {
            Some(extension) if output.end == End::Exited(0) => {
                Ok(vec![self.keep(&output.stdout, extension, "the clipboard".into())?])
            }
            _ => Ok(Vec::new()),
        }
    }

    /// A terminal pastes the paths of the files that are dropped on it.
    fn bring_dropped(&mut self, text: &[u8]) -> Result<Vec<String>> {
        let text = text.trim_ascii();
        let words = if dropped_path(text).is_some_and(|path| path.is_file()) {
            vec![text.to_vec()]
        } else {
            shlex::bytes::split(text).unwrap_or_default()
        };
        let read = |word: &Vec<u8>| self.read_unseen_image(&dropped_path(word)?);
        let images: Option<Vec<_>> = words.iter().take(MAX_KEPT + 1).map(read).collect();
        let images = images.filter(|images| images.len() <= MAX_KEPT).unwrap_or_default();
        images
            .iter()
            .map(|(path, content, extension)| self.keep(content, extension, printable_path(path)))
            .collect()
    }

    /// A file that the box sees needs no copy. One that it could swap, or that is denied, gets none.
    fn read_unseen_image(&self, path: &Path) -> Option<(PathBuf, Vec<u8>, &'static str)> {
        let (policy, plan) = self.run.current();
        let real = path.canonicalize().ok().filter(|real| real.is_file() && !plan.box_can_alter(path))?;
        let is_seen = plan.mount_over(&real).is_some_and(|mount| mount.kind.shows_host());
        if is_seen || plan.restriction(policy.top_tier(), Action::Read, &real).is_some() {
            return None;
        }
        let (file, mut content) =
            (File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&real), Vec::new());
        file.ok()?
            .take(MAX_SIZE as u64 + 1)
            .read_to_end(&mut content)
            .ok()
            .filter(|size| *size <= MAX_SIZE)?;
        let extension = extension(&content)?;
        Some((real, content, extension))
    }

    /// Returns the image's path in the box.
    fn keep(&mut self, content: &[u8], extension: &str, source: String) -> Result<String> {
        let grant =
            audit::Grant { what: "image".into(), value: source, by: "a paste".into(), scope: "run".into() };
        ensure!(self.run.record(Event::Grant(grant)), "the audit log cannot be written");
        self.count += 1;
        let (path, jail) = (format!("{PASTED_DIR}/{}.{extension}", self.count), &self.run.jail);
        fs::create_dir_all(jail.own_file(PASTED_DIR))?;
        fs::write(jail.own_file(&path), content)?;
        self.kept.push_back(jail.own_file(&path));
        self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT)).try_for_each(fs::remove_file)?;
        Ok(path)
    }
}

fn dropped_path(word: &[u8]) -> Option<PathBuf> {
    let bytes = match word.strip_prefix(b"file://") {
        Some(encoded) => percent_decode(str::from_utf8(encoded).ok()?)?,
        None => word.to_vec(),
    };
    Some(PathBuf::from(OsString::from_vec(bytes))).filter(|path| path.is_absolute())
}

/// By the content, so that nothing but an image comes in this way.
fn extension(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("webp"),
        _ => None,
    }
}
