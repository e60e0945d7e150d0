//! The box's Unix sockets, which don't cross a shared file system.

use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use anyhow::Result;

use super::host::Host;
use super::workers::Workers;
use crate::control::box_socket;
use crate::control::messages::{BOX_SOCKET, BoxRequest, encode, reply};
use crate::egress::SSH_SOCKET;
use crate::exec::{self, ExecState};
use crate::tier::Tier;
use crate::vm::messages::{self, Call, ToHost};
use crate::vm::places;
use crate::vm::splice::{self, in_background};

/// For each socket. The supervisor takes only so many calls at once, and execs must get through.
const CONNECTIONS: usize = 16;

pub fn open(state: &Arc<ExecState>, host: &Host) -> Result<()> {
    let (jail, for_control, for_ssh) = (&state.run.jail, (Arc::clone(state), host.clone()), host.clone());
    accept(jail.listen_unix(BOX_SOCKET)?, move |client| {
        serve_control(&for_control.0, &for_control.1, client)
    });
    if places::socket(SSH_SOCKET).exists() {
        accept(jail.listen_unix(SSH_SOCKET)?, move |client| {
            let _ = for_ssh.open(&ToHost::SshAgent).map(|stream| splice::both_ways(&stream, client.into()));
        });
    }
    Ok(())
}

fn accept(listener: UnixListener, serve: impl Fn(UnixStream) + Clone + Send + 'static) {
    let workers = Workers::new(CONNECTIONS);
    in_background(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            workers.start(move || serve(client));
        }
    });
}

/// The sealed store is the guest's, and all else is the host's to answer.
fn serve_control(state: &Arc<ExecState>, host: &Host, client: UnixStream) {
    match box_socket::receive(&state.run, &client) {
        Ok((tier, BoxRequest::Promote, file)) => {
            box_socket::promote(&client, file, |file| exec::promote_on_request(state, tier, file));
        }
        Ok((tier, request, _)) => drop(pass_on(host, tier, &request, client)),
        Err(error) => reply(&client, Err::<(), _>(error)),
    }
}

fn pass_on(host: &Host, tier: Tier, request: &BoxRequest, client: UnixStream) -> io::Result<()> {
    let (stream, json) = (host.open(&ToHost::Supervisor)?, encode(request).map_err(io::Error::other)?);
    messages::send(&stream, &Call::Control(tier))?;
    (&stream).write_all(&crate::frames::encode(&json)?)?;
    splice::both_ways(&stream, client.into());
    Ok(())
}
