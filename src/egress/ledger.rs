//! Logs connections and requests, and sums up what was denied.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use indexmap::IndexMap;

use super::refusal::{Cause, Refusal};
use crate::audit::{Decision, Event, Net};
use crate::lock;
use crate::policy::network::{Endpoint, is_background, is_telemetry};
use crate::run::Run;
use crate::tier::Tier;

/// Bounds each list that the box can make grow.
const REMEMBERED: usize = 256;
const NOTICES: usize = 8;
const SUMMARY_LINES: usize = 6;

pub struct Ledger {
    run: Arc<Run>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    closed: bool,
    last_id: u64,
    open: HashMap<u64, (Net, Arc<Meter>)>,
    /// The count and the first reason.
    denied: IndexMap<Endpoint, (u64, String)>,
    /// Names that nothing allows and that no connection has followed yet.
    lookups: IndexMap<String, Tier>,
    notices: BTreeSet<String>,
}

#[derive(Default)]
pub struct Meter {
    /// From the box.
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub status: OnceLock<u16>,
    pub failure: OnceLock<String>,
}

/// What the log says of an inspected request.
#[derive(Clone)]
pub struct RequestLine {
    pub method: String,
    pub url: String,
}

/// Something whose start is in the log. Dropping it logs its end.
pub struct OpenEntry {
    ledger: Arc<Ledger>,
    id: u64,
    meter: Arc<Meter>,
}

impl OpenEntry {
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }
}

impl Drop for OpenEntry {
    fn drop(&mut self) {
        // Held while logging, so that `close` can't finish before this line is written.
        let mut state = lock(&self.ledger.state);
        if let Some((start, meter)) = state.open.remove(&self.id) {
            self.ledger.record_end(start, &meter);
        }
    }
}

impl Ledger {
    pub fn new(run: &Arc<Run>) -> Self {
        Self { run: run.clone(), state: Mutex::default() }
    }

    /// `None` if it can't be logged, and so must not happen.
    pub fn open(
        self: &Arc<Self>,
        tier: Tier,
        endpoint: &Endpoint,
        request: Option<RequestLine>,
    ) -> Option<OpenEntry> {
        self.begin(event(Decision::Allow, tier, endpoint, request))
    }

    pub fn open_published(self: &Arc<Self>, tier: Tier, endpoint: &Endpoint) -> Option<OpenEntry> {
        let reason = Some("from the host, to a published port".into());
        self.begin(Net { reason, ..event(Decision::Allow, tier, endpoint, None) })
    }

    fn begin(self: &Arc<Self>, mut start: Net) -> Option<OpenEntry> {
        let mut state = lock(&self.state);
        state.last_id += 1;
        start.connection = Some(state.last_id);
        if state.closed || !self.run.record(Event::Net(start.clone())) {
            return None;
        }
        let (id, meter) = (state.last_id, Arc::<Meter>::default());
        state.open.insert(id, (start, meter.clone()));
        Some(OpenEntry { ledger: self.clone(), id, meter })
    }

    fn record_end(&self, start: Net, meter: &Meter) {
        let _ = self.run.record(Event::Net(Net {
            sent: Some(meter.sent.load(Relaxed)),
            received: Some(meter.received.load(Relaxed)),
            status: meter.status.get().copied(),
            reason: meter.failure.get().cloned().or(start.reason),
            ..start
        }));
    }

    pub fn deny(&self, tier: Tier, endpoint: &Endpoint, request: Option<RequestLine>, refusal: &Refusal) {
        let telemetry = self.is_unasked(tier, endpoint);
        let mut state = lock(&self.state);
        if state.closed {
            return;
        }
        let _ = self.run.record(Event::Net(Net {
            status: request.is_some().then(|| refusal.status().as_u16()),
            reason: Some(refusal.reason.clone()),
            unlisted: refusal.cause == Cause::Unlisted,
            telemetry,
            ..event(Decision::Deny, tier, endpoint, request)
        }));
        state.lookups.shift_remove(&endpoint.host);
        if !telemetry && (state.denied.len() < REMEMBERED || state.denied.contains_key(endpoint)) {
            state.denied.entry(endpoint.clone()).or_insert_with(|| (0, refusal.reason.clone())).0 += 1;
        }
    }

    /// Whether it is the harness's own idea to connect there.
    fn is_unasked(&self, tier: Tier, endpoint: &Endpoint) -> bool {
        let policy = &self.run.policy;
        let mut at_start = policy.harness.iter().flat_map(|harness| &harness.startup);
        is_telemetry(policy, endpoint)
            || is_background(policy, tier, endpoint)
            || (at_start.any(|entry| entry.value.covers(endpoint)) && self.run.steps.count().turns == 0)
    }

    /// A client that goes on to a port where we don't listen is refused by the kernel, unseen. The
    /// look-up is then the only trace of it.
    pub fn note_lookup(&self, tier: Tier, name: &str) {
        let mut state = lock(&self.state);
        if state.lookups.len() < REMEMBERED && state.denied.keys().all(|denied| denied.host != name) {
            state.lookups.insert(name.to_owned(), tier);
        }
    }

    /// Tells the user, once.
    pub fn notice(&self, line: String) {
        let mut state = lock(&self.state);
        if state.notices.len() < NOTICES && state.notices.insert(line.clone()) {
            self.run.notice(line);
        }
    }

    /// Logs the end of everything, and returns the summary.
    pub fn close(&self) -> Vec<String> {
        let lookups = std::mem::take(&mut lock(&self.state).lookups);
        for (host, tier) in lookups {
            let reason = format!("looked up, but nothing allows it; pass --allow {host}:PORT");
            self.deny(tier, &Endpoint { host, port: 0 }, None, &Refusal::forbidden(reason));
        }
        let mut state = lock(&self.state);
        state.closed = true;
        for (start, meter) in std::mem::take(&mut state.open).into_values() {
            self.record_end(start, &meter);
        }
        summary(&state.denied)
    }
}

fn event(decision: Decision, tier: Tier, endpoint: &Endpoint, request: Option<RequestLine>) -> Net {
    let (method, url) = request.map(|line| (line.method, line.url)).unzip();
    Net {
        decision,
        tier,
        host: endpoint.host.clone(),
        port: endpoint.port,
        connection: None,
        method,
        url,
        status: None,
        sent: None,
        received: None,
        reason: None,
        telemetry: false,
        unlisted: false,
    }
}

fn summary(denied: &IndexMap<Endpoint, (u64, String)>) -> Vec<String> {
    let mut busiest: Vec<_> = denied.iter().collect();
    busiest.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    let line = |(endpoint, (count, reason)): &(&Endpoint, &(u64, String))| {
        let target = if endpoint.port == 0 { endpoint.host.clone() } else { endpoint.to_string() };
        let times = if *count > 1 { format!(" {count} times") } else { String::new() };
        format!("denied {target}{times}: {reason}")
    };
    let mut lines: Vec<_> = busiest.iter().take(SUMMARY_LINES).map(line).collect();
    if denied.len() > SUMMARY_LINES {
        lines.push("denied more hosts: `agentbox log` has them all".into());
    }
    lines
}
