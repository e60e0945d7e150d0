//! What the box's connections share.

use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ledger::Ledger;
use super::names::Names;
use super::parent_proxy::ParentProxies;
use super::relay::Pipes;
use super::secrets::Secrets;
use super::tls::Tls;
use super::turns::TurnObserver;
use crate::approvals::Approvals;
use crate::policy::Policy;
use crate::run::Run;
use crate::tier::Tier;

// Each tier has its own share, so that tools can't starve the harness.
const CONNECTIONS: usize = 2048;
const REQUESTS: usize = 2048;
const QUESTIONS: usize = 32;
const LOOKUPS: usize = 32;
const LONG_HEADS: usize = 32;
/// How many inspected connections get large buffers.
const LARGE_BUFFER_CONNECTIONS: usize = 8;

pub struct Gateway {
    pub run: Arc<Run>,
    pub ledger: Arc<Ledger>,
    pub secrets: Secrets,
    pub observer: Option<TurnObserver>,
    pub trust: Tls,
    pub approvals: Arc<Approvals>,
    pub proxies: ParentProxies,
    pub pipes: Pipes,
    /// Cloned by each connection for as long as the box may still have bytes in it.
    pub uploading: Arc<()>,
}

/// One tier's connection to the gateway.
pub struct TierState {
    pub gateway: Arc<Gateway>,
    pub tier: Tier,
    pub names: Mutex<Names>,
    pub requests: Arc<Semaphore>,
    pub questions: Semaphore,
    pub lookups: Arc<Semaphore>,
    pub long_heads: Arc<Semaphore>,
    pub large_buffers: Arc<Semaphore>,
    connections: Arc<Semaphore>,
}

/// One of a tier's limited places for a connection.
pub struct ConnectionPermit {
    _permit: Option<OwnedSemaphorePermit>,
    pub uploading: Option<Arc<()>>,
}

impl TierState {
    pub fn new(gateway: &Arc<Gateway>, tier: Tier) -> Arc<Self> {
        Arc::new(Self {
            gateway: gateway.clone(),
            tier,
            names: Mutex::default(),
            requests: Arc::new(Semaphore::new(REQUESTS)),
            questions: Semaphore::new(QUESTIONS),
            long_heads: Arc::new(Semaphore::new(LONG_HEADS)),
            lookups: Arc::new(Semaphore::new(LOOKUPS)),
            large_buffers: Arc::new(Semaphore::new(LARGE_BUFFER_CONNECTIONS)),
            connections: Arc::new(Semaphore::new(CONNECTIONS)),
        })
    }

    pub fn policy(&self) -> &Policy {
        self.gateway.run.current().0
    }

    /// Waits for a free place.
    pub async fn permit(&self) -> ConnectionPermit {
        let permit = self.connections.clone().acquire_owned().await.ok();
        ConnectionPermit { _permit: permit, uploading: Some(self.gateway.uploading.clone()) }
    }
}
