//! The thread that serves the network, and what its connections share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep};

use super::Setup;
use super::dns::Names;
use super::ledger::Ledger;
use super::listeners::{self, Listener};
use super::parent_proxy::ParentProxies;
use super::relay::Pipes;
use super::secrets::Secrets;
use super::ssh::Identity;
use super::trust::Trust;
use crate::policy::{Policy, Tier};
use crate::supervisor::Run;

// Each tier has its own share, so that tools can't starve the harness.
const CONNECTIONS: usize = 2048;
const REQUESTS: usize = 2048;
const QUESTIONS: usize = 32;
const LOOKUPS: usize = 32;
/// How many inspected connections get large buffers.
const ROOMY: usize = 8;
/// How long the last bytes that the box wrote may take to leave.
const DRAIN_TIME: Duration = Duration::from_millis(250);

pub struct Gateway {
    pub run: Arc<Run>,
    pub ledger: Arc<Ledger>,
    pub secrets: Secrets,
    pub trust: Trust,
    pub identity: Option<Identity>,
    pub proxies: ParentProxies,
    pub pipes: Pipes,
    /// Cloned by each connection for as long as the box may still have bytes in it.
    uploading: Arc<()>,
}

/// One tier's connection to the gateway.
pub struct Link {
    pub gateway: Arc<Gateway>,
    pub tier: Tier,
    pub names: Mutex<Names>,
    pub requests: Arc<Semaphore>,
    pub questions: Semaphore,
    pub lookups: Arc<Semaphore>,
    pub roomy: Arc<Semaphore>,
    connections: Arc<Semaphore>,
}

/// One of a tier's limited places for a connection.
pub struct Seat {
    _permit: Option<OwnedSemaphorePermit>,
    pub uploading: Option<Arc<()>>,
}

impl Link {
    fn new(gateway: &Arc<Gateway>, tier: Tier) -> Arc<Self> {
        Arc::new(Self {
            gateway: gateway.clone(),
            tier,
            names: Mutex::default(),
            requests: Arc::new(Semaphore::new(REQUESTS)),
            questions: Semaphore::new(QUESTIONS),
            lookups: Arc::new(Semaphore::new(LOOKUPS)),
            roomy: Arc::new(Semaphore::new(ROOMY)),
            connections: Arc::new(Semaphore::new(CONNECTIONS)),
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.gateway.run.policy
    }

    /// Waits for a free place.
    pub async fn seat(&self) -> Seat {
        let permit = self.connections.clone().acquire_owned().await.ok();
        Seat { _permit: permit, uploading: Some(self.gateway.uploading.clone()) }
    }
}

pub struct Worker {
    awake: Arc<AtomicBool>,
    stop: oneshot::Sender<()>,
    drained: mpsc::Receiver<()>,
}

impl Worker {
    /// The thread sleeps, with no runtime, until the box first uses the network.
    pub fn spawn(run: &Arc<Run>, ledger: &Arc<Ledger>, setup: Setup) -> Result<Self> {
        let Setup { secrets, trust, identity, listeners } = setup;
        // The box may have sent its last words already, and end before the thread first runs.
        let awake = Arc::new(AtomicBool::new(is_used(&listeners, Some(&Timespec::default()))));
        let (stop, stopped) = oneshot::channel();
        let (report, drained) = mpsc::channel();
        let (run, ledger, woken) = (run.clone(), ledger.clone(), awake.clone());
        let work = move || {
            is_used(&listeners, None);
            woken.store(true, Ordering::SeqCst);
            let gateway = Arc::new(Gateway {
                proxies: ParentProxies::from_host(&run.policy),
                run: run.clone(),
                ledger,
                secrets,
                trust,
                identity,
                pipes: Pipes::default(),
                uploading: Arc::default(),
            });
            if let Err(error) = serve(&gateway, listeners, stopped, report) {
                run.stop(125, format!("cannot serve the box's network: {error}"));
            }
        };
        std::thread::Builder::new().name("egress".into()).spawn(work).context("cannot start a thread")?;
        Ok(Self { awake, stop, drained })
    }

    /// Lets what the box wrote just before it died reach its server, and stops serving.
    pub fn drain(self) {
        if self.stop.send(()).is_ok() && self.awake.load(Ordering::SeqCst) {
            let _ = self.drained.recv_timeout(DRAIN_TIME * 4);
        }
    }
}

fn is_used(listeners: &[Listener], patience: Option<&Timespec>) -> bool {
    let mut polled: Vec<_> = listeners.iter().map(|each| PollFd::new(&each.socket, PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| poll(&mut polled, patience)) != Ok(0)
}

fn serve(
    gateway: &Arc<Gateway>,
    listeners: Vec<Listener>,
    stopped: oneshot::Receiver<()>,
    report: mpsc::Sender<()>,
) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let (harness, tools) = (Link::new(gateway, Tier::Harness), Link::new(gateway, Tier::Tools));
        for listener in listeners {
            let link = if listener.tier == Tier::Harness { &harness } else { &tools };
            listeners::serve(link.clone(), listener)?;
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
    runtime.shutdown_background();
    served
}
