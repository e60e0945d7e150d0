//! Opens what a grant adds to a live run's network.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::event::EventfdFlags;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::door::{self, ToGuest};
use super::listeners::{self, Listener, Published, RESOLVER_PORT, Role};
use super::{refused, servers};
use crate::lock;
use crate::policy::Policy;
use crate::policy::network::forwarded_ports;
use crate::run::Run;
use crate::tier::Tier;

pub struct Opener {
    run: Arc<Run>,
    published: Published,
    arrivals: UnboundedSender<Vec<Listener>>,
    /// The worker sleeps until one of its sockets is ready, and this is one of them.
    alarm: OwnedFd,
}

/// Sockets that are bound and not yet served. Dropping them closes them.
#[derive(Default)]
pub struct Bound(Vec<Listener>);

impl Opener {
    /// Adds its own sockets to those that the worker will start with.
    pub(super) fn new(run: &Arc<Run>, listeners: &mut Vec<Listener>) -> Result<Self> {
        let published = Published::new(listeners::published_among(listeners).into());
        // Where the kernel has no raw sockets, refusals just go unlogged.
        let tiers = listeners::networks(&run.policy).into_iter();
        listeners.extend(tiers.filter_map(|tier| refused::open(run, tier, &published).ok()));
        let alarm = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
        let (arrivals, arrived) = unbounded_channel();
        listeners.push(Listener {
            socket: alarm.try_clone()?,
            tier: Tier::Tools,
            role: Role::Arrivals(arrived),
        });
        Ok(Self { run: run.clone(), published, arrivals, alarm })
    }

    /// Binds all that `new` needs and `old` didn't.
    pub fn bind(&self, old: &Policy, new: &Policy) -> Result<Bound> {
        let published = self.published();
        for port in new.network.host_ports.iter().map(|port| port.value) {
            ensure!(
                !published.values().any(|taken| *taken == port),
                "port {port} of the host leads into this box"
            );
        }
        let mut bound = Vec::new();
        for tier in listeners::networks(new) {
            listeners::bind_routes(&self.run, tier, Some(old), new, &mut bound)?;
        }
        for port in
            new.network.publish.iter().map(|port| port.value).filter(|port| !published.contains_key(port))
        {
            bound.extend(listeners::publish_near(new, port)?);
        }
        Ok(Bound(bound))
    }

    /// Binds the very port to which a browser will send the user, for a login that the harness waits for.
    pub fn bind_callback(&self, port: u16) -> Result<Bound> {
        let tier = self.run.policy.top_tier();
        ensure!(self.servers(tier).contains(&port), "the harness isn't waiting for a login on port {port}");
        if self.published().get(&port) == Some(&port) {
            return Ok(Bound::default());
        }
        let bound = listeners::publish(tier, port, port);
        Ok(Bound(bound.with_context(|| format!("cannot listen for the login on the host's port {port}"))?))
    }

    /// Call it once the run's policy has the grant.
    pub fn serve(&self, Bound(listeners): Bound) {
        lock(&self.published).extend(listeners::published_among(&listeners));
        // Both fail only once the box is gone.
        let _ = self.arrivals.send(listeners);
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
        if self.run.policy.mode.vm {
            // A guest that is still booting asks for them by itself.
            let _ = door::ask::<()>(&self.run, &ToGuest::NewRoutes);
        }
    }

    /// The host's port for each published one of the box.
    pub fn published(&self) -> BTreeMap<u16, u16> {
        lock(&self.published).clone()
    }

    /// The ports on which a tier's own programs listen.
    pub fn servers(&self, tier: Tier) -> Vec<u16> {
        let forwarded: Vec<_> = forwarded_ports(self.run.current().0, tier).map(|entry| entry.0).collect();
        servers::in_box(&self.run, tier)
            .into_iter()
            .filter(|port| *port != RESOLVER_PORT && !forwarded.contains(port))
            .collect()
    }
}
