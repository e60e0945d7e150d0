//! A web server that records what reaches it, and a sandbox that knows it as `api.test`.
#![allow(dead_code, reason = "the stress tests use only a part")]

pub mod load;
mod routes;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use crate::support::{Outcome, Sandbox};

pub const PYTHON: &str = "/usr/bin/python3";
const NAMES: [&str; 9] = [
    "crates.io",
    "index.crates.io",
    "registry.npmjs.org",
    "api.test",
    "other.test",
    "localhost",
    "127.0.0.1",
    "github.com",
    "api.github.com",
];

/// Stands for a company's CA.
pub static CA: LazyLock<CertifiedIssuer<'static, KeyPair>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "test CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
});

#[derive(Debug, Clone)]
pub struct Seen {
    pub method: String,
    pub target: String,
    pub version: hyper::Version,
    pub headers: hyper::HeaderMap,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

#[derive(Default)]
pub struct State {
    seen: Mutex<Vec<Seen>>,
    connections: AtomicUsize,
    files: Mutex<HashMap<String, Vec<u8>>>,
    git_root: OnceLock<PathBuf>,
    released: tokio::sync::Notify,
}

pub struct Server {
    pub port: u16,
    state: Arc<State>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

pub fn certificate(names: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.use_authority_key_identifier_extension = true;
    params
}

#[expect(deprecated, reason = "the provider that agentbox is built with")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn acceptor(certificate: &CertificateDer<'static>, key: &KeyPair, protocols: &[&str]) -> TlsAcceptor {
    let builder =
        rustls::ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let mut config =
        builder.unwrap().with_no_client_auth().with_single_cert(vec![certificate.clone()], key).unwrap();
    config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
    Arc::new(config).into()
}

/// Signed by [`CA`].
pub fn trusted(protocols: &[&str]) -> Option<TlsAcceptor> {
    let key = KeyPair::generate().unwrap();
    Some(acceptor(certificate(&NAMES).signed_by(&key, &CA).unwrap().der(), &key, protocols))
}

impl Server {
    pub fn plain() -> Self {
        Self::at("127.0.0.1:0", None)
    }

    pub fn tls() -> Self {
        Self::at("127.0.0.1:0", trusted(&["h2", "http/1.1"]))
    }

    pub fn at(address: &str, tls: Option<TlsAcceptor>) -> Self {
        let listener = std::net::TcpListener::bind(address.parse::<SocketAddr>().unwrap()).unwrap();
        rustix::net::listen(&listener, 4096).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<State>::default());
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let shared = state.clone();
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                tokio::spawn(accept(tokio::net::TcpListener::from_std(listener).unwrap(), tls, shared));
                let _ = stopped.await;
            });
        });
        Self { port, state, _stop: stop }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.target).collect()
    }

    #[track_caller]
    pub fn last(&self) -> Seen {
        self.seen().pop().expect("a request")
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    pub fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.state.files.lock().unwrap().insert(path.into(), content.into());
    }

    pub fn serve_git(&self, root: PathBuf) {
        self.state.git_root.set(root).unwrap();
    }

    /// A sandbox where `api.test` and `other.test` lead here and [`CA`] is trusted. The policy goes on
    /// from within `[network]`, with `PORT` replaced; scripts find the port in `$PORT`.
    pub fn sandbox(&self, policy: &str) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.write("../ca.pem", CA.pem());
        let start = r#"
            [network]
            hosts = { "api.test" = "127.0.0.1", "other.test" = "127.0.0.1" }
            ca_files = ["../ca.pem"]
        "#;
        let port = self.port.to_string();
        sandbox.policy(&format!("{start}\n{}", policy.replace("PORT", &port)));
        sandbox.flags(&["--env", &format!("PORT={port}"), "--env", &format!("API=https://api.test:{port}")]);
        sandbox
    }
}

/// Opens all of `api.test` by a rule, so that it is inspected.
pub const INSPECTED: &str = "[[network.rule]]\nhost = 'api.test:PORT'\n";

async fn accept(listener: tokio::net::TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        state.connections.fetch_add(1, SeqCst);
        let (tls, state) = (tls.clone(), state.clone());
        tokio::spawn(async move {
            let Some(tls) = tls else { return converse(stream, false, state).await };
            if let Ok(stream) = tls.accept(stream).await {
                let h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                converse(stream, h2, state).await;
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, h2: bool, state: Arc<State>) {
    let (stream, service) =
        (TokioIo::new(stream), service_fn(|request| routes::answer(state.clone(), request)));
    let _ = if h2 {
        http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
    } else {
        http1::Builder::new().half_close(true).serve_connection(stream, service).with_upgrades().await
    };
}

/// A port that nothing listens on, from below the range that the kernel hands out.
pub fn free_port() -> u16 {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let candidates = std::iter::repeat_with(|| {
        21_000 + (std::process::id() as usize * 37 + NEXT.fetch_add(1, SeqCst)) % 9000
    });
    candidates
        .map(|port| port as u16)
        .find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

pub trait Scripts {
    fn python(&self, script: &str) -> Outcome;
    /// The `net` events of the latest run with this decision.
    fn net(&self, decision: &str) -> Vec<serde_json::Value>;
}

impl Scripts for Sandbox {
    fn python(&self, script: &str) -> Outcome {
        self.run(&[PYTHON, "-c", &with_prelude(script)])
    }

    fn net(&self, decision: &str) -> Vec<serde_json::Value> {
        self.events("net").into_iter().filter(|event| event["decision"] == decision).collect()
    }
}

/// Puts the helpers of `prelude.py` before a script, and takes its indentation away.
pub fn with_prelude(script: &str) -> String {
    format!("{}\nif True:\n{script}", include_str!("prelude.py"))
}

/// A figure from a process's `status` file, such as `VmHWM`, in MB.
pub fn memory(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024 / 1_000_000
}
