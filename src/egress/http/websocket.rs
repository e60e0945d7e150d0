//! A WebSocket after its upgrade (RFC 6455).

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::exchange::Exchange;
use crate::egress::secrets::scrub::Scrubber;
use crate::egress::tap::Tap;
use crate::lock;

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;
/// A longer frame goes on as fragments.
const LARGEST_PIECE: u64 = 64 << 10;

/// Both directions use it.
type SharedTap = Mutex<Box<dyn Tap>>;

pub async fn relay(exchange: Arc<Exchange>, client: OnUpgrade, server: OnUpgrade, tap: Option<Box<dyn Tap>>) {
    let Ok((client, server)) = tokio::try_join!(client, server) else { return };
    let (from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    let meter = exchange.entry.meter();
    let tap = tap.map(Mutex::new);
    let download = async {
        if exchange.scrubs || tap.is_some() {
            read_frames(&exchange, BufReader::new(from_server), &mut to_client, tap.as_ref()).await
        } else {
            copy(from_server, &mut to_client, &meter.received, None).await
        }
    };
    // The protocol has its own closing handshake, so the end of either direction is the end.
    tokio::select! {
        _ = copy(from_client, &mut to_server, &meter.sent, tap.as_ref()) => {}
        _ = download => {}
    }
    let closing = async { tokio::join!(to_client.shutdown(), to_server.shutdown()) };
    let _ = tokio::time::timeout(crate::egress::stream::HANDSHAKE_TIME, closing).await;
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    total: &AtomicU64,
    tap: Option<&SharedTap>,
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(16 << 10);
    while from.read_buf(&mut bytes).await? > 0 {
        if let Some(pause) = tap.and_then(|tap| lock(tap).request(&bytes)) {
            pause.await;
        }
        send(to, &bytes, total).await?;
        bytes.clear();
    }
    Ok(())
}

async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8], total: &AtomicU64) -> io::Result<()> {
    total.fetch_add(bytes.len() as u64, Relaxed);
    to.write_all(bytes).await?;
    to.flush().await
}

/// Frames are read, since a value may span them and nothing may be held back at a message's end.
async fn read_frames(
    exchange: &Exchange,
    mut server: impl AsyncRead + Unpin,
    client: &mut (impl AsyncWrite + Unpin),
    tap: Option<&SharedTap>,
) -> io::Result<()> {
    let (mut messages, mut controls) = (Scrubber::default(), Scrubber::default());
    loop {
        let first = server.read_u8().await?;
        let mut remaining = match server.read_u8().await? {
            length @ ..126 => length.into(),
            126 => server.read_u16().await?.into(),
            127 => server.read_u64().await?,
            // Only clients may mask.
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let scrubber = if first & CONTROL == 0 { &mut messages } else { &mut controls };
        let mut kind = first & !FINAL;
        loop {
            let mut piece = vec![0; remaining.min(LARGEST_PIECE) as usize];
            remaining -= server.read_exact(&mut piece).await? as u64;
            let mut payload = Vec::from(scrubber.push(&exchange.needles().unwrap_or_default(), piece.into()));
            if remaining == 0 && first & FINAL != 0 {
                payload.extend(scrubber.finish());
                kind |= FINAL;
            }
            if let Some(mut tap) = tap.filter(|_| first & CONTROL == 0).map(lock) {
                tap.data(&payload);
                if kind & FINAL != 0 {
                    tap.message_end();
                }
            }
            send(client, &frame(kind, &payload), &exchange.entry.meter().received).await?;
            if remaining == 0 {
                break;
            }
            kind = CONTINUATION;
        }
    }
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    match u16::try_from(payload.len()) {
        Ok(length @ ..126) => [&[first, length as u8], payload].concat(),
        Ok(length) => [&[first, 126], &length.to_be_bytes(), payload].concat(),
        Err(_) => [&[first, 127][..], &(payload.len() as u64).to_be_bytes(), payload].concat(),
    }
}
