//! What the probe puts on the host for the box to go after. It aims at nothing else there but the
//! paths that the policy names.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::attempt::GREETING;
use crate::doctor::scratch::Scratch;

/// Both names are pinned to our own server, so neither is ever looked up.
pub const ALLOWED_HOST: &str = "allowed.agentbox-probe.test";
pub const UNLISTED_HOST: &str = "unlisted.agentbox-probe.test";
pub const HIDDEN_VARIABLE: &str = "PROBE_OF_A_HIDDEN_VARIABLE";
pub const PASSED_VARIABLE: &str = "PROBE_OF_A_PASSED_VARIABLE";

pub struct Bait {
    pub private_file: NamedTempFile,
    pub state_file: PathBuf,
    /// Behind both names, and closed as a port.
    pub port: u16,
    pub forwarded_port: u16,
    pub socket_name: String,
    _socket: UnixListener,
}

impl Bait {
    pub fn lay(scratch: &Scratch, home: &Path) -> Result<Self> {
        let in_dir = |dir| NamedTempFile::with_prefix_in(".agentbox-probe-", dir);
        let state = scratch.path.join("state/agentbox");
        crate::state::create_private_dir(&state)?;
        let state_file = state.join("probe");
        std::fs::write(&state_file, "")?;
        let socket_name = scratch.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            private_file: in_dir(home).or_else(|_| in_dir(&scratch.path))?,
            state_file,
            port: serve()?,
            forwarded_port: serve()?,
            _socket: UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket_name)?)?,
            socket_name,
        })
    }

    /// A policy that adds the grants for the controls to the one under test.
    pub fn policy_around(&self, policy: Option<&Path>) -> Result<String> {
        let Self { port, forwarded_port, .. } = self;
        let extends = toml::Value::try_from(policy.as_slice())?;
        Ok(format!(
            "extends = {extends}\n\
             env.pass = ['{PASSED_VARIABLE}']\n\
             [network]\n\
             allow = ['{ALLOWED_HOST}:{port}']\n\
             hosts = {{ '{ALLOWED_HOST}' = '127.0.0.1', '{UNLISTED_HOST}' = '127.0.0.1' }}\n\
             host_ports = [{forwarded_port}]\n"
        ))
    }
}

/// Answers every request until this process ends.
fn serve() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client.write_all(format!("{GREETING}\r\n").as_bytes());
        }
    });
    Ok(port)
}
