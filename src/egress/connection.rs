//! One connection from the box: the decision, then the way that its bytes travel.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::gateway::{Link, Seat};
use super::ledger::Entry;
use super::parse::{Opening, opening};
use super::refusal::{self, Cause, Refusal};
use super::wire::Wire;
use super::{dial, http, plain, relay};
use crate::control::{self, Question};
use crate::policy::Permission;
use crate::policy::network::{Endpoint, Reach, is_loopback_host, reach, unlisted};

/// How long a few bytes that might begin an HTTP request are kept from a server that needn't be HTTP.
const GUESSING_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Treatment {
    /// Spliced, once the name that the client gives is checked.
    Pass,
    /// Inspected if it is TLS or HTTP.
    Observe,
    /// Inspected, or else refused.
    Enforce,
}

/// A connection that the policy allows and the log has.
pub struct Admitted {
    pub link: Arc<Link>,
    pub endpoint: Endpoint,
    pub entry: Entry,
    pub seat: Seat,
    /// Absent while no request has been allowed, where that matters.
    pub server: Option<TcpStream>,
    treatment: Treatment,
}

pub async fn serve(link: Arc<Link>, seat: Seat, client: Wire, endpoint: Endpoint) {
    match admit(&link, seat, &endpoint).await {
        Ok(admitted) => admitted.carry(client).await,
        Err((refusal, _seat)) => Box::pin(refusal::deliver(&link, client, &endpoint, &refusal)).await,
    }
}

/// Decides, logs and dials. A refusal hands the seat back, for as long as delivering it takes.
pub async fn admit(link: &Arc<Link>, seat: Seat, endpoint: &Endpoint) -> Result<Admitted, (Refusal, Seat)> {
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
            Ok(Admitted { link: link.clone(), endpoint: endpoint.clone(), entry, seat, server, treatment })
        }
        Err(refusal) => {
            if refusal.cause != Cause::Failed {
                ledger.deny(link.tier, endpoint, None, &refusal);
            }
            Err((refusal, seat))
        }
    }
}

async fn decide(link: &Link, endpoint: &Endpoint) -> Result<Treatment, Refusal> {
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

async fn ask(link: &Link, endpoint: &Endpoint) -> Result<(), Refusal> {
    let verdict = unlisted(link.policy(), endpoint);
    if verdict.permission != Permission::Ask {
        let cause = if is_loopback_host(&endpoint.host) { Cause::Forbidden } else { Cause::Unlisted };
        return Err(Refusal::new(cause, verdict.rule));
    }
    let _turn = link.questions.acquire().await;
    let run = link.gateway.run.clone();
    let question = Question::Net { tier: link.tier, host: endpoint.host.clone(), port: endpoint.port };
    if tokio::task::spawn_blocking(move || control::ask(&run, question)).await.unwrap_or(false) {
        return Ok(());
    }
    let reason = format!("not approved; answer in `agentbox watch`, or pass --allow {}", endpoint.pattern());
    Err(Refusal::new(Cause::Unlisted, reason))
}

impl Admitted {
    pub async fn carry(self, mut client: Wire) {
        client.count_in(self.entry.meter());
        let forwarded = is_loopback_host(&self.endpoint.host);
        if self.treatment == Treatment::Pass && forwarded {
            return self.splice(client).await;
        }
        if !self.client_speaks_first(&mut client).await {
            return self.splice(client).await;
        }
        let must_be_known =
            self.treatment == Treatment::Enforce || (self.endpoint.is_web_port() && !forwarded);
        let mut seen = timeout(GUESSING_TIME, client.look(opening)).await;
        if seen.is_err() && (must_be_known || super::parse::is_surely_web(client.inbox().unread())) {
            seen = Ok(client.look(opening).await);
        }
        let unread = client.inbox().unread();
        let must_be_known = must_be_known || super::parse::is_surely_web(unread);
        let inspects = self.treatment != Treatment::Pass;
        match seen.ok().flatten() {
            Some(Opening::Tls { name }) => match self.check_tls_name(name.as_deref()) {
                Err(refusal) => refusal::tls_alert(client, &self.logged(refusal)).await,
                Ok(()) if inspects => Box::pin(http::serve_tls(self, client)).await,
                Ok(()) => self.splice(client).await,
            },
            Some(Opening::Http) if inspects => http::serve_plain(self, client, None),
            Some(Opening::Http) => Box::pin(plain::serve(self, client)).await,
            Some(Opening::Ssh) if self.treatment != Treatment::Enforce => self.splice(client).await,
            _ if !must_be_known => self.splice(client).await,
            _ => {
                let refusal = self.logged(Refusal::forbidden("only well-formed TLS or HTTP may go there"));
                refusal::last_words(client, &refusal.http_response(&self.endpoint)).await;
            }
        }
    }

    /// In TLS and HTTP the client does. False also if it left without a word.
    async fn client_speaks_first(&self, client: &mut Wire) -> bool {
        if !client.inbox().unread().is_empty() {
            return true;
        }
        let Some(server) = &self.server else {
            return matches!(timeout(http::IDLE_TIME, client.fill()).await, Ok(Ok(true)));
        };
        let mut byte = [0];
        tokio::select! {
            filled = client.fill() => filled.unwrap_or(false),
            _ = server.peek(&mut byte) => false,
        }
    }

    /// Another name would select another site at a shared address.
    fn check_tls_name(&self, name: Option<&str>) -> Result<(), Refusal> {
        match name {
            Some(name) if self.endpoint.pattern().matches_host(name) => Ok(()),
            Some(name) => Err(Refusal::forbidden(format!("the TLS handshake (SNI) names {name} instead"))),
            None if self.endpoint.port == 443 && self.endpoint.address().is_none() => {
                Err(Refusal::forbidden("the TLS handshake has no server name (SNI)"))
            }
            None => Ok(()),
        }
    }

    pub fn logged(&self, refusal: Refusal) -> Refusal {
        self.link.gateway.ledger.deny(self.link.tier, &self.endpoint, None, &refusal);
        refusal
    }

    async fn splice(mut self, client: Wire) {
        if let Some(server) = &self.server {
            relay::both_ways(&self.link.gateway.pipes, client, server, self.seat.uploading.take()).await;
        }
    }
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
