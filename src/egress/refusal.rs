//! Why a connection or a request gets no further.

use hyper::StatusCode;

use crate::policy::Verdict;
use crate::policy::network::Endpoint;
use crate::text::printable;

#[derive(Debug, Clone)]
pub struct Refusal {
    pub cause: Cause,
    /// One printable line.
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// An `allow` entry would have let it through.
    Unlisted,
    Forbidden,
    /// The server failed our checks.
    Untrusted,
    /// Allowed, but it didn't work.
    Failed,
}

impl Refusal {
    pub fn new(cause: Cause, reason: impl AsRef<str>) -> Self {
        Self { cause, reason: printable(reason.as_ref()) }
    }

    pub fn forbidden(reason: impl AsRef<str>) -> Self {
        Self::new(Cause::Forbidden, reason)
    }

    pub fn failed(reason: impl AsRef<str>) -> Self {
        Self::new(Cause::Failed, reason)
    }

    pub fn by_rule(cause: Cause, verdict: &Verdict) -> Self {
        Self::new(cause, format!("{} ({})", verdict.rule, verdict.origin))
    }

    pub fn unlogged() -> Self {
        Self::failed("the audit log can't be written")
    }

    pub fn status(&self) -> StatusCode {
        match self.cause {
            Cause::Unlisted | Cause::Forbidden => StatusCode::FORBIDDEN,
            Cause::Untrusted | Cause::Failed => StatusCode::BAD_GATEWAY,
        }
    }

    pub fn text(&self, endpoint: &Endpoint) -> String {
        let verb = if self.cause == Cause::Failed { "cannot reach" } else { "denied" };
        format!("agentbox: {verb} {endpoint}: {}\n", self.reason)
    }

    pub fn http_response(&self, endpoint: &Endpoint) -> Vec<u8> {
        // An agent's fetch tool shows the model no body: only the status line, or that this header was set.
        let remark = match self.status() {
            StatusCode::FORBIDDEN => " by agentbox's network policy\r\nX-Proxy-Error: blocked-by-allowlist",
            _ => "",
        };
        http_response(format_args!("{}{remark}", self.status()), &self.text(endpoint))
    }
}

pub fn http_response(status: impl std::fmt::Display, text: &str) -> Vec<u8> {
    let headers = "Content-Type: text/plain; charset=utf-8\r\nConnection: close";
    format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n{text}", text.len()).into_bytes()
}
