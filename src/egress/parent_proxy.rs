//! The proxy that the host itself must use: `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::prelude::*;
use ipnet::IpNet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::refusal::Refusal;
use super::stream::CONNECT_TIME;
use crate::policy::Policy;
use crate::policy::network::{
    Endpoint, Url, is_loopback_host, normalize_host, percent_decode, split_authority,
};

const LOOKUP_TIME: Duration = Duration::from_secs(2);
const MAX_REPLY: usize = 16 << 10;

pub struct ParentProxies {
    /// For port 80. An error is a variable that we can't use.
    plain: Option<Result<ParentProxy, String>>,
    secure: Option<Result<ParentProxy, String>>,
    exceptions: Vec<String>,
    resolver_is_silent: AtomicBool,
}

pub struct ParentProxy {
    endpoint: Endpoint,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
}

impl ParentProxies {
    pub fn from_host(policy: &Policy) -> Self {
        let variable = |name: &str| {
            policy.host_variable(&name.to_ascii_lowercase()).or_else(|| policy.host_variable(name))
        };
        let proxy = |name: &'static str| {
            let mut set = [name, "ALL_PROXY"].into_iter().filter_map(|name| Some((name, variable(name)?)));
            let (name, value) = set.next()?;
            Some(ParentProxy::parse(value).ok_or_else(|| format!("the host's {name} must be an http:// URL")))
        };
        let exceptions =
            variable("NO_PROXY").unwrap_or("").split([',', ' ']).filter(|entry| !entry.is_empty());
        Self {
            plain: proxy("HTTP_PROXY"),
            secure: proxy("HTTPS_PROXY"),
            exceptions: exceptions.map(str::to_owned).collect(),
            resolver_is_silent: AtomicBool::new(false),
        }
    }

    pub fn for_endpoint(
        &self,
        policy: &Policy,
        endpoint: &Endpoint,
    ) -> Option<Result<&ParentProxy, &String>> {
        let proxy = if endpoint.port == 80 { &self.plain } else { &self.secure }.as_ref()?;
        let direct = is_loopback_host(&endpoint.host)
            || policy.network.hosts.contains_key(&endpoint.host)
            || self.exceptions.iter().any(|entry| is_exception(entry, endpoint));
        (!direct).then_some(proxy.as_ref())
    }

    /// Proxies seldom tunnel to port 80: they want its requests one by one.
    pub fn takes_requests(&self, policy: &Policy, endpoint: &Endpoint) -> bool {
        endpoint.port == 80 && self.for_endpoint(policy, endpoint).is_some()
    }

    /// Waits for a silent resolver once, and never again.
    pub async fn while_resolver_answers<T>(&self, lookup: impl Future<Output = io::Result<T>>) -> Option<T> {
        if self.resolver_is_silent.load(Relaxed) {
            return None;
        }
        let answer = timeout(LOOKUP_TIME, lookup).await;
        answer.inspect_err(|_| self.resolver_is_silent.store(true, Relaxed)).ok()?.ok()
    }
}

fn is_exception(entry: &str, endpoint: &Endpoint) -> bool {
    if let Ok(range) = entry.parse::<IpNet>() {
        return endpoint.address().is_some_and(|address| range.contains(&address));
    }
    let Some((host, port)) = split_authority(entry) else { return false };
    let is_parent = |name: String| {
        endpoint.host.strip_suffix(&name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    port.is_none_or(|port| port == endpoint.port)
        && (host == "*" || normalize_host(host.trim_start_matches(['*', '.'])).is_some_and(is_parent))
}

impl ParentProxy {
    fn parse(text: &str) -> Option<Self> {
        let Url { user, endpoint, .. } = Url::parse(text, "http").filter(|url| url.scheme == "http")?;
        let authorization = user.map(|user| {
            let user = if user.contains(':') { user } else { user + ":" };
            format!("Basic {}", BASE64_STANDARD.encode(percent_decode(&user).unwrap_or_else(|| user.into())))
        });
        Some(Self { endpoint, authorization })
    }

    pub async fn connect(&self) -> Result<TcpStream, Refusal> {
        let stream = self.step(TcpStream::connect((self.endpoint.host.as_str(), self.endpoint.port))).await?;
        let _ = stream.set_nodelay(true);
        Ok(stream)
    }

    pub async fn tunnel(&self, target: &Endpoint) -> Result<TcpStream, Refusal> {
        let mut stream = self.connect().await?;
        let authorization =
            self.authorization.iter().map(|value| format!("Proxy-Authorization: {value}\r\n"));
        let request = format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n",
            String::from_iter(authorization)
        );
        self.step(stream.write_all(request.as_bytes())).await?;
        self.step(read_acceptance(&mut stream)).await?;
        Ok(stream)
    }

    async fn step<T>(&self, step: impl Future<Output = io::Result<T>>) -> Result<T, Refusal> {
        let result = timeout(CONNECT_TIME, step).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        result.map_err(|error| Refusal::failed(format!("the host's proxy {}: {error}", self.endpoint)))
    }
}

/// Byte by byte, since what follows the reply is the server's.
async fn read_acceptance(stream: &mut TcpStream) -> io::Result<()> {
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_REPLY {
        reply.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(&reply), response.code) {
        (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(()),
        (_, Some(code)) => Err(io::Error::other(format!("it answered {code}"))),
        _ => Err(io::Error::other("its answer isn't HTTP")),
    }
}
