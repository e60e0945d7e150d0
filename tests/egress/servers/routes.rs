//! What the test server answers.

use std::convert::Infallible;
use std::io::Write;
use std::pin::Pin;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::*;
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::{Seen, State};

type Answer = Response<BoxBody<Bytes, Infallible>>;

static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

pub async fn answer(state: Arc<State>, mut request: Request<Incoming>) -> Result<Answer, hyper::http::Error> {
    let seen = Seen {
        method: request.method().to_string(),
        target: request.uri().path_and_query().map(ToString::to_string).unwrap_or_default(),
        version: request.version(),
        headers: request.headers().clone(),
    };
    state.seen.lock().unwrap().push(seen.clone());
    let (path, credential) = (request.uri().path().to_owned(), seen.header("authorization").to_owned());
    let response = Response::builder();
    if let Some(file) = state.files.lock().unwrap().get(&path) {
        return response.body(whole(file.clone()));
    }
    match path.split('/').nth(1).unwrap_or("") {
        "private" if credential.is_empty() => {
            response.status(401).header("www-authenticate", "Basic realm=\"git\"").body(whole(""))
        }
        _ if state.git_root.get().is_some() && path.contains(".git/") => git(&state, &seen, request).await,
        "echo" => {
            let spellings = [1, 2, 3].map(|shift| BASE64_STANDARD.encode("x".repeat(shift) + &credential));
            let reason = hyper::ext::ReasonPhrase::try_from(format!("OK {credential}")).unwrap();
            let body = whole(format!("{credential}\n{}", spellings.join("\n")));
            response.header("x-echo", &credential).extension(reason).body(body)
        }
        "drip" => response.body(streamed(|pieces| async move {
            for byte in credential.bytes() {
                let _ = pieces.send(vec![byte].into()).await;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })),
        "gzip" => response.header("content-encoding", "gzip").body(whole(credential)),
        "events" => {
            response.header("content-type", "text/event-stream").body(streamed(|pieces| async move {
                let _ = pieces.send("data: first\n\n".into()).await;
                state.released.notified().await;
                let _ = pieces.send("data: second\n\n".into()).await;
            }))
        }
        "release" => {
            state.released.notify_one();
            response.body(whole("released"))
        }
        "zeros" => {
            let length: usize = path.rsplit('/').next().unwrap().parse().unwrap();
            response.header("content-length", length).body(streamed(move |pieces| async move {
                for start in (0..length).step_by(ZEROS.len()) {
                    if pieces.send(ZEROS[..ZEROS.len().min(length - start)].into()).await.is_err() {
                        break;
                    }
                }
            }))
        }
        "count" => {
            let mut count = 0;
            while let Some(Ok(frame)) = request.body_mut().frame().await {
                count += frame.data_ref().map_or(0, Bytes::len);
            }
            response.body(whole(count.to_string()))
        }
        "ws" => {
            tokio::spawn(websocket(hyper::upgrade::on(&mut request), credential));
            response
                .status(101)
                .header("connection", "upgrade")
                .header("upgrade", "websocket")
                .body(whole(""))
        }
        "missing" => response.status(404).body(whole("")),
        _ => response.body(whole("hello")),
    }
}

fn whole(content: impl Into<Bytes>) -> BoxBody<Bytes, Infallible> {
    Full::new(content.into()).boxed()
}

fn streamed<F>(write: impl FnOnce(mpsc::Sender<Bytes>) -> F) -> BoxBody<Bytes, Infallible>
where
    F: Future<Output = ()> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(write(sender));
    Pieces(receiver).boxed()
}

struct Pieces(mpsc::Receiver<Bytes>);

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(cx).map(|piece| piece.map(|piece| Ok(Frame::data(piece))))
    }
}

/// Greets with the client's credential in two fragments, then echoes short frames whose mask is zero.
async fn websocket(upgrade: hyper::upgrade::OnUpgrade, credential: String) -> anyhow::Result<()> {
    let mut stream = TokioIo::new(upgrade.await?);
    let greeting = format!("hi {credential}");
    let (first, second) = greeting.as_bytes().split_at(greeting.len() / 2);
    let mut frames = [&[0x01, first.len() as u8], first, &[0x80, second.len() as u8], second].concat();
    loop {
        stream.write_all(&frames).await?;
        stream.flush().await?;
        let mut head = [0; 6];
        stream.read_exact(&mut head).await?;
        let mut payload = vec![0; usize::from(head[1] & 0x7f)];
        stream.read_exact(&mut payload).await?;
        frames = [&[head[0], head[1] & 0x7f], &payload[..]].concat();
    }
}

async fn git(state: &State, seen: &Seen, request: Request<Incoming>) -> Result<Answer, hyper::http::Error> {
    let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, ""));
    let mut backend = Command::new("git");
    backend.arg("http-backend").env_clear().env("PATH", crate::support::SYSTEM_PATH);
    backend.env("GIT_PROJECT_ROOT", state.git_root.get().unwrap()).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "test"),
        ("REQUEST_METHOD", &seen.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", seen.header("content-type")),
        ("HTTP_CONTENT_ENCODING", seen.header("content-encoding")),
        ("HTTP_GIT_PROTOCOL", seen.header("git-protocol")),
    ]);
    let body = request.into_body().collect().await.unwrap().to_bytes();
    let mut child = backend.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&body).unwrap();
    let output = child.wait_with_output().unwrap().stdout;
    let end = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
    let headers = str::from_utf8(&output[..end]).unwrap().lines().map(|line| line.split_once(": ").unwrap());
    let response = headers.fold(Response::builder(), |response, (name, value)| response.header(name, value));
    response.body(whole(output[end + 4..].to_vec()))
}
