//! `git.ssh_key`: an ssh agent that holds one key outside the box, and only signs with it.

mod key;
mod known_hosts;

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

pub use self::key::SshKey;

use super::parse::ssh::{AgentRequest, agent_request, strings};
use super::stream::pause_after_failed_accept;
use crate::box_paths::OWN_DIR;
use crate::egress::task;
use crate::policy::Policy;
use crate::policy::plan::Plan;
use crate::text::printable_path;

pub const SOCKET_NAME: &str = "ssh-agent";
const CLIENTS: usize = 64;
const MAX_MESSAGE: u32 = 64 << 10;
const FAILURE: u8 = 5;
const ONE_IDENTITY: [u8; 5] = [12, 0, 0, 0, 1];
const SIGN_RESPONSE: u8 = 14;

pub fn plan(policy: &Policy, plan: &mut Plan) -> Result<Option<SshKey>> {
    let Some(path) = &policy.git.ssh_key else {
        plan.env.remove(std::ffi::OsStr::new("SSH_AUTH_SOCK"));
        return Ok(None);
    };
    let identity = SshKey::load(&path.value)
        .with_context(|| format!("{}: git.ssh_key {}", path.origin, printable_path(&path.value)))?;
    plan.env.insert("SSH_AUTH_SOCK".into(), format!("{OWN_DIR}/sockets/{SOCKET_NAME}").into());
    let known = format!("{OWN_DIR}/known_hosts");
    plan.provide(&known, known_hosts::for_allowed_hosts(policy).into());
    let command = format!("ssh -o GlobalKnownHostsFile={known} -o StrictHostKeyChecking=accept-new");
    plan.suggest_variable(policy, "GIT_SSH_COMMAND", &command);
    Ok(Some(identity))
}

pub async fn serve(identity: Arc<SshKey>, listener: UnixListener) {
    let places = Arc::new(Semaphore::new(CLIENTS));
    loop {
        let place = places.clone().acquire_owned().await;
        let Ok((client, _)) = listener.accept().await else {
            pause_after_failed_accept().await;
            continue;
        };
        let identity = identity.clone();
        task::spawn(async move {
            let _place = place;
            let _ = converse(&identity, client).await;
        });
    }
}

async fn converse(identity: &SshKey, mut client: UnixStream) -> io::Result<()> {
    while let length @ ..=MAX_MESSAGE = client.read_u32().await? {
        let mut message = vec![0; length as usize];
        client.read_exact(&mut message).await?;
        let reply = match agent_request(&message) {
            Some(AgentRequest::Identities) => {
                [&ONE_IDENTITY[..], &strings(&[&identity.public_blob(), b"agentbox"])].concat()
            }
            Some(AgentRequest::Sign { key, data }) if key == identity.public_blob() => {
                [&[SIGN_RESPONSE][..], &strings(&[&identity.sign(data)])].concat()
            }
            _ => vec![FAILURE],
        };
        client.write_all(&strings(&[&reply])).await?;
    }
    Ok(())
}
