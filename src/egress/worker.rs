//! The thread that serves the network.

use std::io::{PipeReader, PipeWriter};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::net::{TcpListener, UdpSocket, UnixListener};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::gateway::{Gateway, TierState};
use super::ledger::Ledger;
use super::listeners::{self, Listener, Role};
use super::parent_proxy::ParentProxies;
use super::relay::Pipes;
use super::setup::Setup;
use super::ssh::{self, SshKey};
use super::turns::TurnObserver;
use super::{dns, refused, task};
use crate::approvals::Approvals;
use crate::status::OWN_FAILURE;
use crate::tier::Tier;

/// How long the last bytes that the box wrote may take to leave.
const DRAIN_TIME: Duration = Duration::from_millis(250);

pub struct Worker {
    /// Closing it wakes a thread that still sleeps.
    alarm: PipeWriter,
    stop: oneshot::Sender<()>,
    drained: mpsc::Receiver<()>,
}

impl Worker {
    /// The thread sleeps, with no runtime, until the box first uses the network.
    pub fn spawn(approvals: &Arc<Approvals>, ledger: &Arc<Ledger>, setup: Setup) -> Result<Self> {
        let Setup { secrets, trust, identity, listeners } = setup;
        let (ended, alarm) = std::io::pipe()?;
        let (stop, stopped) = oneshot::channel();
        let (report, drained) = mpsc::channel();
        let (run, approvals) = (approvals.run.clone(), approvals.clone());
        let ledger = ledger.clone();
        let work = move || {
            if !await_use(&listeners, &ended) {
                return;
            }
            let gateway = Arc::new(Gateway {
                proxies: ParentProxies::from_host(&run.policy),
                run: run.clone(),
                ledger,
                secrets,
                observer: TurnObserver::of(&run),
                trust,
                approvals,
                pipes: Pipes::default(),
                uploading: Arc::default(),
            });
            if let Err(error) = serve(&gateway, listeners, identity.map(Arc::new), stopped, report) {
                run.stop(OWN_FAILURE, format!("cannot serve the box's network: {error}"));
            }
        };
        std::thread::Builder::new().name("egress".into()).spawn(work).context("cannot start a thread")?;
        Ok(Self { alarm, stop, drained })
    }

    /// Lets what the box wrote just before it died reach its server, and stops serving.
    pub fn drain(self) {
        drop(self.alarm);
        if self.stop.send(()).is_ok() {
            let _ = self.drained.recv_timeout(DRAIN_TIME * 4);
        }
    }
}

/// False if the box has ended without a word.
fn await_use(listeners: &[Listener], ended: &PipeReader) -> bool {
    let mut polled: Vec<_> = listeners.iter().map(|each| PollFd::new(&each.socket, PollFlags::IN)).collect();
    polled.push(PollFd::new(ended, PollFlags::IN));
    let ready = rustix::io::retry_on_intr(|| poll(&mut polled, None));
    ready.is_err() || polled[..listeners.len()].iter().any(|each| !each.revents().is_empty())
}

fn serve(
    gateway: &Arc<Gateway>,
    listeners: Vec<Listener>,
    identity: Option<Arc<SshKey>>,
    stopped: oneshot::Receiver<()>,
    report: mpsc::Sender<()>,
) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let (harness, tools) = (TierState::new(gateway, Tier::Harness), TierState::new(gateway, Tier::Tools));
        for listener in listeners {
            serve_listener([&harness, &tools], identity.as_ref(), listener)?;
        }
        let _ = stopped.await;
        let deadline = Instant::now() + DRAIN_TIME;
        // Each yield polls the sockets, so a connection that still waits gets accepted.
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
        while Arc::strong_count(&gateway.uploading) > 1 && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    });
    let _ = report.send(());
    // A provider's answer may be on its way, with the only copy of a new refresh token.
    if let Some(logins) = &gateway.secrets.logins {
        drop(runtime.block_on(logins.saving.write()));
    }
    runtime.shutdown_background();
    served
}

fn serve_listener(
    [harness, tools]: [&Arc<TierState>; 2],
    identity: Option<&Arc<SshKey>>,
    listener: Listener,
) -> std::io::Result<()> {
    let Listener { socket, role, tier } = listener;
    let link = if tier == Tier::Harness { harness.clone() } else { tools.clone() };
    rustix::io::ioctl_fionbio(&socket, true)?;
    match role {
        Role::Dns => drop(task::spawn(dns::serve(link, UdpSocket::from_std(socket.into())?))),
        Role::DnsOverTcp => drop(task::spawn(dns::serve_tcp(link, TcpListener::from_std(socket.into())?))),
        Role::SshAgent => {
            if let Some(identity) = identity {
                task::spawn(ssh::serve(identity.clone(), UnixListener::from_std(socket.into())?));
            }
        }
        Role::Tcp(purpose) => drop(listeners::accept(link, socket, purpose)?),
        Role::Refusals(published) => refused::serve(link, socket, published)?,
        Role::Arrivals(mut arrivals) => {
            let links = [harness.clone(), tools.clone()];
            task::spawn(async move {
                while let Some(listeners) = arrivals.recv().await {
                    links.iter().for_each(dns::listen_again);
                    for listener in listeners {
                        if let Err(error) = serve_listener(links.each_ref(), None, listener) {
                            link.gateway.ledger.notice(format!("cannot serve a granted port: {error}"));
                        }
                    }
                }
            });
        }
    }
    Ok(())
}
