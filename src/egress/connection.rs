//! One connection from the box: the way that its bytes travel.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::admit::{Admitted, Treatment, admit};
use super::gateway::{ConnectionPermit, TierState};
use super::parse::opening::{Opening, is_surely_web, opening};
use super::refusal::Refusal;
use super::stream::Stream;
use super::{deliver, http, plain, relay};
use crate::policy::network::{Endpoint, is_loopback_host};
use crate::steps::Steps;

/// How long a few bytes that might begin an HTTP request are kept from a server that needn't be HTTP.
const GUESSING_TIME: Duration = Duration::from_millis(250);

pub async fn serve(link: Arc<TierState>, permit: ConnectionPermit, client: Stream, endpoint: Endpoint) {
    match admit(&link, permit, &endpoint).await {
        Ok(admitted) => admitted.carry(client).await,
        Err((refusal, _permit)) => Box::pin(deliver::deliver(&link, client, &endpoint, &refusal)).await,
    }
}

impl Admitted {
    pub async fn carry(self, mut client: Stream) {
        // A harness may edit files on an answer that we can't read.
        self.link.gateway.run.steps.reached(Steps::FIRST).await;
        client.count_in(self.entry.meter());
        let forwarded = is_loopback_host(&self.endpoint.host);
        if self.treatment == Treatment::Pass && forwarded {
            return self.splice(client).await;
        }
        if !self.client_speaks_first(&mut client).await {
            return self.splice(client).await;
        }
        let is_web = self.treatment == Treatment::Enforce || (self.endpoint.is_web_port() && !forwarded);
        let mut seen = timeout(GUESSING_TIME, client.look(opening)).await;
        if seen.is_err() && (is_web || is_surely_web(client.inbox().unread())) {
            seen = Ok(client.look(opening).await);
        }
        let seen = seen.ok().flatten();
        if let Some(Opening::Tls { name }) = &seen
            && let Err(refusal) = self.check_tls_name(name.as_deref())
        {
            return deliver::tls_alert(client, &self.logged(refusal)).await;
        }
        match way(self.treatment, seen.as_ref(), is_web || is_surely_web(client.inbox().unread())) {
            Way::Splice => self.splice(client).await,
            Way::InspectTls => Box::pin(http::serve_tls(self, client)).await,
            Way::InspectHttp => http::serve_plain(self, client, None),
            Way::CheckHeads => Box::pin(plain::serve(self, client)).await,
            Way::Refuse => {
                let refusal = self.logged(Refusal::forbidden("only well-formed TLS or HTTP may go there"));
                deliver::send_and_close(client, &refusal.http_response(&self.endpoint)).await;
            }
        }
    }

    /// Whether the client speaks before the server, as in TLS and HTTP. False if it left without a word.
    async fn client_speaks_first(&self, client: &mut Stream) -> bool {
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

    async fn splice(mut self, client: Stream) {
        if let Some(server) = &self.server {
            relay::both_ways(&self.link.gateway.pipes, client, server, self.permit.uploading.take()).await;
        }
    }
}

/// How a connection's bytes travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Way {
    Splice,
    InspectTls,
    InspectHttp,
    /// Spliced, but for the `Host` of each request.
    CheckHeads,
    Refuse,
}

/// `is_web` is whether a web server may be listening, which could act on bytes that we can't read.
fn way(treatment: Treatment, opening: Option<&Opening>, is_web: bool) -> Way {
    match (treatment, opening) {
        (Treatment::Pass, Some(Opening::Tls { .. })) => Way::Splice,
        (Treatment::Pass, Some(Opening::Http)) => Way::CheckHeads,
        (_, Some(Opening::Tls { .. })) => Way::InspectTls,
        (_, Some(Opening::Http)) => Way::InspectHttp,
        (Treatment::Enforce, _) => Way::Refuse,
        (_, Some(Opening::Ssh)) => Way::Splice,
        (_, None) if is_web => Way::Refuse,
        (_, None) => Way::Splice,
    }
}

#[cfg(test)]
mod tests {
    use super::Way::*;
    use super::*;

    #[test]
    fn nothing_passes_unread_where_rules_or_secrets_apply() {
        let openings = [Some(Opening::Tls { name: None }), Some(Opening::Http), Some(Opening::Ssh), None];
        let ways =
            |treatment, is_web| openings.each_ref().map(|opening| way(treatment, opening.as_ref(), is_web));
        assert_eq!(ways(Treatment::Enforce, false), [InspectTls, InspectHttp, Refuse, Refuse]);
        assert_eq!(ways(Treatment::Enforce, true), [InspectTls, InspectHttp, Refuse, Refuse]);
        assert_eq!(ways(Treatment::Observe, false), [InspectTls, InspectHttp, Splice, Splice]);
        assert_eq!(ways(Treatment::Observe, true), [InspectTls, InspectHttp, Splice, Refuse]);
        assert_eq!(ways(Treatment::Pass, false), [Splice, CheckHeads, Splice, Splice]);
        assert_eq!(ways(Treatment::Pass, true), [Splice, CheckHeads, Splice, Refuse]);
    }
}
