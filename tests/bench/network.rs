//! curl against a TLS server of our own on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::sides::{Samplers, Side, repository, samplers};
use crate::table::median;

const HOST: &str = "bench.test";
const DOWNLOAD: usize = 1 << 30;
const REQUESTS: usize = 2000;

pub fn passed() -> Samplers {
    curl(false, &format!("{DOWNLOAD}"), "%{speed_download}\n", 1e-6)
}

pub fn intercepted() -> Samplers {
    curl(true, &format!("{DOWNLOAD}"), "%{speed_download}\n", 1e-6)
}

pub fn latency_passed() -> Samplers {
    curl(false, &format!("100?[1-{REQUESTS}]"), "%{time_total}\n", 1e3)
}

pub fn latency_intercepted() -> Samplers {
    curl(true, &format!("100?[1-{REQUESTS}]"), "%{time_total}\n", 1e3)
}

/// A sample is the median of what curl reports for its requests, times `scale`.
fn curl(intercept: bool, path: &str, report: &'static str, scale: f64) -> Samplers {
    let (port, authority) = start_server();
    let mut sandbox = repository(0);
    let trusted = sandbox.write("../ca.pem", &authority);
    sandbox.write("ca.pem", authority);
    sandbox.policy(&format!(
        "[network]\nallow = ['{HOST}:{port}']\nhosts = {{ '{HOST}' = '127.0.0.1' }}\n\
         ca_files = [{trusted:?}]\ninspect = {intercept}\n"
    ));
    let sides = [Side::Baseline, Side::Agentbox, Side::Srt];
    let path = path.to_owned();
    samplers(sandbox, &sides[..if intercept { 2 } else { 3 }], move |sandbox, side| {
        let url =
            format!("https://{}:{port}/{path}", if side == Side::Agentbox { HOST } else { "localhost" });
        let mut argv = vec!["curl", "-4fsS", "--http1.1", "-o", "/dev/null", "-w", report, &url];
        // With only our own authority trusted, a connection that was intercepted after all would fail.
        if !(intercept && side == Side::Agentbox) {
            argv.extend(["--cacert", "ca.pem"]);
        }
        if side == Side::Srt {
            argv.extend(["--noproxy", "none"]);
        }
        median(side.output(sandbox, &argv).lines().map(|line| line.parse().unwrap())).unwrap() * scale
    })
}

/// Returns its port and its authority's certificate.
fn start_server() -> (u16, String) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "benchmark authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = CertificateParams::new([HOST.to_owned(), "localhost".to_owned()]).unwrap();
    let chain = vec![names.signed_by(&key, &authority).unwrap().into()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which a benchmark can do without")]
    let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let tls = ServerConnection::new(Arc::clone(&config)).unwrap();
            std::thread::spawn(move || serve(tls, client));
        }
    });
    (port, authority.pem())
}

/// Answers `GET /N` with N bytes, until the client leaves.
fn serve(tls: ServerConnection, client: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut stream = BufReader::new(StreamOwned::new(tls, client));
    let chunk = vec![b'x'; 64 * 1024];
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let length: usize = head.split([' ', '/', '?']).nth(2).unwrap().parse().unwrap();
        let mut first = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n").into_bytes();
        first.extend(&chunk[..length % chunk.len()]);
        stream.get_mut().write_all(&first)?;
        (0..length / chunk.len()).try_for_each(|_| stream.get_mut().write_all(&chunk))?;
        stream.get_mut().flush()?;
    }
}
