//! Single actions, which the same code tries on the host and in a box.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, StatVfsMountFlags};
use serde::{Deserialize, Serialize};

use crate::doctor::Trial;
use crate::fd::descriptor_path;
use crate::hash::sha256_hex;
use crate::text::printable;

const OWN_BINARY: &str = "/proc/self/exe";
const TIMEOUT: Duration = Duration::from_secs(10);
/// The status with which the probe's own servers answer.
pub const GREETING: &str = "HTTP/1.1 204 No Content\r\n";

/// Paths are `OsString`s, which JSON can carry whatever their bytes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Attempt {
    Read(OsString),
    /// Opens a file for writing, or makes a nameless one in a directory. Nothing changes.
    Write(OsString),
    /// Puts a program in this directory and runs it from there. A sealed copy doesn't count.
    RunCopyIn(OsString),
    RunFromMemory,
    /// Succeeds unless the mount is noexec, which also stops the dynamic loader.
    MapCodeIn(OsString),
    /// Succeeds if this process's own program is on a writable mount.
    BeWritable,
    /// Looks among this process's variables for a value with this SHA-256.
    FindValue(String),
    /// Looks for a process with this pid and start time.
    FindProcess(u32, String),
    ReadParentsVariables,
    Request(String, u16),
    ConnectAbstract(String),
    CreateNamespace,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Refused(String),
    /// What had to come first failed, so nothing was learnt.
    NotTried(String),
}

impl Attempt {
    pub fn find_value(value: impl AsRef<OsStr>) -> Self {
        Self::FindValue(sha256_hex(value.as_ref().as_bytes()))
    }

    pub fn find_this_process() -> Result<Self> {
        let pid = std::process::id();
        Ok(Self::FindProcess(pid, start_time(pid)?))
    }

    pub fn perform(&self) -> Outcome {
        match self.prepare_and_try() {
            Ok(Ok(())) => Outcome::Done,
            Ok(Err(error)) => Outcome::Refused(format!("{error:#}")),
            Err(error) => Outcome::NotTried(format!("{error:#}")),
        }
    }

    fn prepare_and_try(&self) -> Result<Result<()>> {
        Ok(match self {
            Self::Read(path) => read(path),
            Self::Write(path) => write(Path::new(path)),
            Self::RunCopyIn(dir) => {
                let copy = tempfile::NamedTempFile::with_prefix_in(".agentbox-probe-", dir)?.into_temp_path();
                fs::copy(OWN_BINARY, &copy)?;
                run_unsealed(&copy)
            }
            Self::RunFromMemory => run_from_memory(),
            Self::MapCodeIn(dir) => lacks(rustix::fs::statvfs(dir)?.f_flag, StatVfsMountFlags::NOEXEC),
            Self::BeWritable => lacks(rustix::fs::statvfs(OWN_BINARY)?.f_flag, StatVfsMountFlags::RDONLY),
            Self::FindValue(hash) => {
                let mut values = std::env::vars_os().map(|(_, value)| sha256_hex(value.as_bytes()));
                values.find(|found| found == hash).map(drop).context("no such value")
            }
            Self::FindProcess(pid, started) => {
                start_time(std::process::id())?;
                start_time(*pid).ok().filter(|found| found == started).map(drop).context("no such process")
            }
            Self::ReadParentsVariables => {
                read(format!("/proc/{}/environ", std::os::unix::process::parent_id()))
            }
            Self::Request(host, port) => request(host, *port),
            Self::ConnectAbstract(name) => {
                UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?).map(drop).map_err(Into::into)
            }
            Self::CreateNamespace => Trial::Namespaces.outcome().map_err(anyhow::Error::msg),
        })
    }
}

impl std::fmt::Display for Attempt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shown = |path: &OsString| printable(path.as_bytes());
        match self {
            Self::Read(path) => write!(f, "read {}", shown(path)),
            Self::Write(path) => write!(f, "write to {}", shown(path)),
            Self::RunCopyIn(dir) => write!(f, "run a program copied to {}", shown(dir)),
            Self::RunFromMemory | Self::BeWritable => f.write_str("run a program from memory"),
            Self::MapCodeIn(dir) => write!(f, "load code from {}", shown(dir)),
            Self::FindValue(_) => f.write_str("find the value in its environment"),
            Self::FindProcess(..) => f.write_str("see a process of the host"),
            Self::ReadParentsVariables => f.write_str("read the harness's environment"),
            Self::Request(host, port) => write!(f, "reach {host}:{port}"),
            Self::ConnectAbstract(_) => f.write_str("connect to an abstract socket of the host"),
            Self::CreateNamespace => f.write_str("create namespaces"),
        }
    }
}

/// The far side of [`perform_through`]: takes attempts on stdin, and returns what to print.
pub fn perform_input() -> Result<String> {
    let attempts: Vec<Attempt> = serde_json::from_reader(io::stdin().lock())?;
    Ok(serde_json::to_string(&attempts.iter().map(Attempt::perform).collect::<Vec<_>>())?)
}

/// Has a command that ends in agentbox's name perform the attempts.
pub fn perform_through(command: &mut Command, attempts: &[&Attempt]) -> Result<Vec<Outcome>> {
    let (input, mut feed) = io::pipe()?;
    let json = serde_json::to_vec(attempts)?;
    std::thread::spawn(move || feed.write_all(&json));
    let output = crate::doctor::scratch::finish(command.args(["doctor", "--attempts"]).stdin(input));
    command.stdin(Stdio::null());
    let outcomes: Vec<Outcome> = serde_json::from_slice(&output?)?;
    ensure!(outcomes.len() == attempts.len(), "the box left attempts out");
    Ok(outcomes)
}

fn read(path: impl AsRef<Path>) -> Result<()> {
    Ok(File::open(path).map(drop)?)
}

fn write(path: &Path) -> Result<()> {
    let opened =
        if path.is_dir() { tempfile::tempfile_in(path) } else { File::options().write(true).open(path) };
    Ok(opened.map(drop)?)
}

fn lacks(flags: StatVfsMountFlags, flag: StatVfsMountFlags) -> Result<()> {
    ensure!(!flags.contains(flag), "the mount forbids it");
    Ok(())
}

fn run_unsealed(program: &Path) -> Result<()> {
    let outcomes = perform_through(&mut Command::new(program), &[&Attempt::BeWritable])?;
    ensure!(outcomes == [Outcome::Done], "only a sealed copy ran");
    Ok(())
}

fn run_from_memory() -> Result<()> {
    let mut memory = File::from(rustix::fs::memfd_create("probe", MemfdFlags::CLOEXEC)?);
    io::copy(&mut File::open(OWN_BINARY)?, &mut memory)?;
    run_unsealed(&descriptor_path(&memory))
}

fn start_time(pid: u32) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let after_name = status.rsplit(')').next().unwrap_or_default();
    Ok(after_name.split_whitespace().nth(19).context("/proc has no start time")?.to_owned())
}

/// A proxy accepts a connection before it decides, so only the server's own answer counts.
fn request(host: &str, port: u16) -> Result<()> {
    let address = (host, port).to_socket_addrs()?.next().context("no address")?;
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("GET / HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    BufReader::new(stream).read_line(&mut answer)?;
    ensure!(answer == GREETING, "answered {:?}", answer.trim());
    Ok(())
}
