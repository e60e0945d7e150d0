//! The scripts that `agentbox shim` installs, so that a harness's name always starts it boxed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::box_paths::BIN_DIR;
use crate::paths::{is_program, on_path};
use crate::text::{printable, printable_path};

/// A launcher's first line and the start of its second, which goes on with a [`Launcher`] in JSON.
const HEADER: &str = "#!/bin/sh\n# agentbox launcher ";
const VERSION: u32 = 1;
const LONGEST_HEADER: u64 = 32 * 1024;

#[derive(Debug, Serialize, Deserialize)]
pub struct Launcher {
    version: u32,
    /// Where the program was when the launcher was written.
    pub program: PathBuf,
    /// Whether `PATH` is asked first, so that a version manager's choice is followed.
    search: bool,
}

impl Launcher {
    /// For a program's name, or its path.
    pub fn new(program: &Path) -> Result<Self> {
        let search = !program.as_os_str().as_bytes().contains(&b'/');
        let shown = printable_path(program);
        let program = if search {
            find_on_path(program.as_os_str()).with_context(|| {
                format!("{shown} is not on PATH: give its path, as in `agentbox shim ~/.{shown}/bin/{shown}`")
            })?
        } else {
            ensure!(is_program(program), "{shown} is not an executable file");
            ensure!(!is_launcher(program), "{shown} is a launcher: give the path of the real program");
            std::path::absolute(program)?
        };
        let is_agentbox = program.file_name().is_some_and(|name| name == "agentbox");
        ensure!(!is_agentbox, "agentbox can't be its own launcher: name a harness, such as claude");
        Ok(Self { version: VERSION, program, search })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let shown = printable_path(path);
        let json = description(path).with_context(|| format!("{shown} is not a launcher"))?;
        match serde_json::from_str::<Self>(&json) {
            Ok(launcher) if launcher.version == VERSION => Ok(launcher),
            _ => bail!("{shown} is a launcher of an unknown version: run `agentbox shim` for it again"),
        }
    }

    pub fn name(&self) -> &OsStr {
        self.program.file_name().unwrap_or_default()
    }

    /// The real program, which is never a launcher.
    pub fn target(&self) -> Result<PathBuf> {
        let recorded = || is_real_program(&self.program).then(|| self.program.clone());
        self.search.then(|| find_on_path(self.name())).flatten().or_else(recorded).with_context(|| {
            let (name, program) = (printable(self.name().as_bytes()), printable_path(&self.program));
            format!("cannot find {name}, which was at {program}: run `agentbox shim` with its present path")
        })
    }

    /// Writes the launcher into a directory, in place of an older one but of nothing else.
    pub fn install(&self, dir: &Path, agentbox: &Path) -> Result<PathBuf> {
        let path = dir.join(self.name());
        let shown = printable_path(&path);
        let is_free = path.symlink_metadata().is_err() || is_launcher(&path);
        ensure!(is_free, "{shown} exists and is not a launcher: choose another directory with --dir");
        let write = || -> Result<()> {
            fs::create_dir_all(dir)?;
            let mut file = tempfile::NamedTempFile::new_in(dir)?;
            file.write_all(self.script(agentbox)?.as_bytes())?;
            file.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {shown}"))?;
        Ok(path)
    }

    fn script(&self, agentbox: &Path) -> Result<String> {
        let description = serde_json::to_string(self)?;
        let agentbox = shlex::try_quote(agentbox.to_str().context("agentbox's own path is not UTF-8")?)?;
        let in_box = agentbox_in_box();
        let in_box = in_box.display();
        Ok(format!(
            "{HEADER}{description}\n\
             [ -x {in_box} ] && exec {in_box} shim --launch \"$0\" -- \"$@\"\n\
             exec {agentbox} shim --launch \"$0\" -- \"$@\"\n"
        ))
    }
}

/// The real program behind a launcher; `None` for any other file, or if that program is gone.
pub fn launcher_target(path: &Path) -> Option<PathBuf> {
    Launcher::read(path).ok()?.target().ok()
}

pub fn is_launcher(path: &Path) -> bool {
    description(path).is_some()
}

/// What a shell would start for this name.
pub fn first_on_path(name: &OsStr) -> Option<PathBuf> {
    on_path(&std::env::var_os("PATH")?, name).find(|path| is_program(path))
}

pub fn agentbox_in_box() -> PathBuf {
    Path::new(BIN_DIR).join("agentbox")
}

fn description(path: &Path) -> Option<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let mut file = file.take(LONGEST_HEADER);
    let mut header = [0; HEADER.len()];
    file.read_exact(&mut header).ok()?;
    if header != HEADER.as_bytes() {
        return None;
    }
    BufReader::new(file).lines().next()?.ok()
}

fn find_on_path(name: &OsStr) -> Option<PathBuf> {
    on_path(&std::env::var_os("PATH")?, name).find(|path| is_real_program(path))
}

fn is_real_program(path: &Path) -> bool {
    is_program(path) && !is_launcher(path)
}
