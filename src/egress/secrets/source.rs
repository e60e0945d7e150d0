//! Fetches a secret's value. No error here holds any of it, nor what its command printed.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use zeroize::Zeroizing;

use crate::host_program::{Call, End, HostProgram, NotFound};
use crate::policy::plan::Plan;
use crate::policy::{Policy, Secret, SecretSource};
use crate::text::{printable, printable_path};

const MAX_VALUE: usize = 64 << 10;
/// Long enough to unlock a password manager.
const COMMAND_TIME: Duration = Duration::from_secs(60);

pub type Value = Zeroizing<String>;

pub struct Renewal {
    pub program: HostProgram,
    pub ttl: Duration,
}

pub fn variable(secret: &Secret) -> Option<&str> {
    match &secret.from {
        SecretSource::Env(variable) => Some(variable),
        _ => None,
    }
}

/// A secret's value, or the way to get it.
pub enum Found {
    Value(Value),
    Later(Fetch),
}

/// A source whose reading has effects, so that only `run` reads it.
pub enum Fetch {
    Command(HostProgram, Option<Duration>),
    /// A pipe or a device.
    Stream(PathBuf),
}

fn missing<T>(secret: &Secret, what: String) -> Result<Option<T>> {
    ensure!(secret.optional, "{what}; provide it, or set `optional = true`");
    Ok(None)
}

/// Has no effects. `None` if the secret is optional and its source is missing.
pub fn find(policy: &Policy, plan: &Plan, name: &str, secret: &Secret) -> Result<Option<Found>> {
    match &secret.from {
        SecretSource::Env(variable) => match policy.host_env.get(OsStr::new(variable)) {
            Some(value) if !value.as_bytes().trim_ascii().is_empty() => {
                Ok(Some(Found::Value(text(value.as_bytes(), is_never_sent(secret))?)))
            }
            _ => missing(secret, format!("the variable {} isn't set", printable(variable))),
        },
        SecretSource::File(path) => match path.metadata() {
            Ok(status) if !status.is_file() && !status.is_dir() => {
                Ok(Some(Found::Later(Fetch::Stream(path.clone()))))
            }
            Err(_)
                if secret.optional
                    && path.parent().is_some_and(|parent| plan.box_can_alter(&parent.join("new"))) =>
            {
                bail!(
                    "{} is missing, and the box could put a credential of its own there: move it",
                    printable_path(path)
                )
            }
            _ => Ok(read(path, secret)?.map(Found::Value)),
        },
        SecretSource::Command { argv, ttl, .. } => {
            match HostProgram::resolve(policy, plan, &format!("secrets.{name}.from"), argv) {
                Err(error) if error.is::<NotFound>() => missing(secret, format!("{error:#}")),
                program => Ok(Some(Found::Later(Fetch::Command(program?, *ttl)))),
            }
        }
    }
}

impl Fetch {
    /// `None` if the secret is optional and its source gives nothing. `tell` hears why a command did not.
    pub fn perform(
        self,
        secret: &Secret,
        tell: impl FnOnce(String),
    ) -> Result<Option<(Value, Option<Renewal>)>> {
        match self {
            Self::Stream(path) => Ok(read(&path, secret)?.map(|value| (value, None))),
            Self::Command(program, ttl) => match run(&program, secret.sign.is_some()) {
                Ok(value) => Ok(Some((value, ttl.map(|ttl| Renewal { program, ttl })))),
                Err(error) => missing(secret, format!("{error:#}")).inspect(|_| tell(format!("{error:#}"))),
            },
        }
    }
}

fn read(path: &Path, secret: &Secret) -> Result<Option<Value>> {
    match read_small_file(path) {
        Ok(bytes) if !bytes.trim_ascii().is_empty() => text(&bytes, is_never_sent(secret)).map(Some),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot read {}", printable_path(path)))
        }
        _ => missing(secret, format!("{} is missing or empty", printable_path(path))),
    }
}

pub fn run(program: &HostProgram, may_have_lines: bool) -> Result<Value> {
    let output = program.run(Call { timeout: COMMAND_TIME, max_output: MAX_VALUE, ..Call::default() })?;
    let stdout = Zeroizing::new(output.stdout);
    match output.end {
        End::Exited(0) if stdout.trim_ascii().is_empty() => bail!("its command printed nothing"),
        End::Exited(0) => text(&stdout, may_have_lines),
        End::Exited(status) => bail!("its command exited with status {status} (run it yourself to see why)"),
        End::TooMuchOutput => bail!("its command printed more than {MAX_VALUE} bytes"),
        End::TimedOut | End::Cancelled => bail!("its command didn't finish in time"),
    }
}

/// Whether no header needs to carry the value.
fn is_never_sent(secret: &Secret) -> bool {
    secret.expose || secret.sign.is_some()
}

fn text(bytes: &[u8], may_have_lines: bool) -> Result<Value> {
    let text =
        str::from_utf8(bytes).ok().context("the value isn't UTF-8")?.trim_start_matches('\u{feff}').trim();
    let unfit = |c: char| c == '\0' || (c.is_control() && !may_have_lines);
    ensure!(
        !text.contains(unfit),
        "the value has several lines or a control character, so no header can carry it"
    );
    Ok(Zeroizing::new(text.to_owned()))
}

pub fn read_small_file(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(4096));
    std::fs::File::open(path)?.take(MAX_VALUE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_VALUE { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}
