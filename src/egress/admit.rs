//! Decides on a connection, logs it, and dials its server.

use std::sync::Arc;

use tokio::net::TcpStream;

use super::dial;
use super::gateway::{ConnectionPermit, TierState};
use super::ledger::OpenEntry;
use super::refusal::{Cause, Refusal};
use crate::approvals::Question;
use crate::policy::Permission;
use crate::policy::network::{Endpoint, Reach, is_loopback_host, reach, unlisted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    /// Spliced, once the name that the client gives is checked.
    Pass,
    /// Inspected if it is TLS or HTTP.
    Observe,
    /// Inspected, or else refused.
    Enforce,
}

/// A connection that the policy allows and the log has.
pub struct Admitted {
    pub link: Arc<TierState>,
    pub endpoint: Endpoint,
    pub entry: OpenEntry,
    pub permit: ConnectionPermit,
    /// Absent while no request has been allowed, where that matters.
    pub server: Option<TcpStream>,
    pub treatment: Treatment,
}

impl Admitted {
    pub fn logged(&self, refusal: Refusal) -> Refusal {
        self.link.gateway.ledger.deny(self.link.tier, &self.endpoint, None, &refusal);
        refusal
    }
}

/// Decides, logs and dials. A refusal hands the permit back, for as long as delivering it takes.
pub async fn admit(
    link: &Arc<TierState>,
    permit: ConnectionPermit,
    endpoint: &Endpoint,
) -> Result<Admitted, (Refusal, ConnectionPermit)> {
    let ledger = &link.gateway.ledger;
    let admitting = async {
        let treatment = decide(link, endpoint).await?;
        let route =
            if treatment == Treatment::Enforce { None } else { Some(dial::route(link, endpoint).await) };
        if let Some(Err(refusal)) = &route
            && refusal.cause != Cause::Failed
        {
            return Err(refusal.clone());
        }
        let entry = ledger.open(link.tier, endpoint, None).ok_or_else(Refusal::unlogged)?;
        let Some(route) = route else { return Ok((treatment, entry, None)) };
        let server = async { route?.connect(endpoint).await }.await.inspect_err(|refusal: &Refusal| {
            let _ = entry.meter().failure.set(refusal.reason.clone());
        })?;
        Ok((treatment, entry, Some(server)))
    };
    match admitting.await {
        Ok((treatment, entry, server)) => {
            Ok(Admitted { link: link.clone(), endpoint: endpoint.clone(), entry, permit, server, treatment })
        }
        Err(refusal) => {
            if refusal.cause != Cause::Failed {
                ledger.deny(link.tier, endpoint, None, &refusal);
            }
            if refusal.cause == Cause::Unlisted {
                link.gateway.approvals.note_denial(endpoint.clone());
            }
            Err((refusal, permit))
        }
    }
}

async fn decide(link: &TierState, endpoint: &Endpoint) -> Result<Treatment, Refusal> {
    let (policy, gateway) = (link.policy(), &link.gateway);
    match reach(policy, link.tier, endpoint) {
        Reach::Denied(verdict) => return Err(Refusal::by_rule(Cause::Forbidden, &verdict)),
        Reach::Rules(_) => return Ok(Treatment::Enforce),
        Reach::Unlisted => ask(link, endpoint).await?,
        Reach::Open(_) | Reach::Forwarded(_) => {}
    }
    // A secret's host without a port also covers ssh, or a database on the host.
    let is_http =
        |port: Option<u16>| port.is_some() || (endpoint.port != 22 && !is_loopback_host(&endpoint.host));
    let guards = || gateway.secrets.patterns_for(endpoint);
    Ok(
        if guards().any(|pattern| is_http(pattern.port())) || gateway.proxies.takes_requests(policy, endpoint)
        {
            Treatment::Enforce
        } else if guards().next().is_some() || policy.network.inspect.value {
            Treatment::Observe
        } else {
            Treatment::Pass
        },
    )
}

async fn ask(link: &TierState, endpoint: &Endpoint) -> Result<(), Refusal> {
    let verdict = unlisted(link.policy(), endpoint);
    if verdict.permission != Permission::Ask {
        return Err(Refusal::new(Cause::Unlisted, verdict.rule));
    }
    let _turn = link.questions.acquire().await;
    let approvals = link.gateway.approvals.clone();
    let question = Question::Net { tier: link.tier, host: endpoint.host.clone(), port: endpoint.port };
    if tokio::task::spawn_blocking(move || approvals.ask(question)).await.unwrap_or(false) {
        return Ok(());
    }
    let reason = format!("not approved; the user can run `agentbox grant --allow {}`", endpoint.pattern());
    Err(Refusal::new(Cause::Unlisted, reason))
}

/// Checks a `Host` header, or a URL's authority, against where the connection goes.
pub fn check_authority(endpoint: &Endpoint, authority: &str) -> Result<(), Refusal> {
    let named = Endpoint::parse(authority, endpoint.port);
    if named.is_some_and(|named| named.port == endpoint.port && endpoint.pattern().matches_host(&named.host))
    {
        return Ok(());
    }
    let shown: String = authority.chars().take(260).collect();
    Err(Refusal::forbidden(format!("the request's Host names {shown} instead")))
}
