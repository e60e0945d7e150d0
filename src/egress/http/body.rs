//! A body on its way through: counted, rewritten if need be, and collected only on request.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Frame, Incoming, SizeHint};

use super::exchange::Exchange;
use super::headers;
use crate::egress::secrets::aws::ChunkSigner;
use crate::egress::secrets::scrub::Scrubber;
use crate::egress::tap::Tap;

#[derive(Default)]
pub struct Body {
    /// Goes out before `rest`.
    first: Bytes,
    rest: Option<Incoming>,
    trailers: Option<HeaderMap>,
    rewriter: Option<Rewriter>,
    tap: Option<Box<dyn Tap>>,
    exchange: Option<Arc<Exchange>>,
    from_box: bool,
}

/// Neither changes the body's length.
enum Rewriter {
    Scrub(Scrubber),
    Sign(Box<ChunkSigner>),
}

impl Body {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { first: bytes.into(), ..Self::default() }
    }

    /// `first` is what was already read of it.
    pub fn request(exchange: &Arc<Exchange>, first: Bytes, rest: Incoming) -> Self {
        Self { first, rest: Some(rest), exchange: Some(exchange.clone()), from_box: true, ..Self::default() }
    }

    pub fn response(exchange: Arc<Exchange>, body: Incoming, tap: Option<Box<dyn Tap>>) -> Self {
        let rewriter = exchange.scrubs.then(|| Rewriter::Scrub(Scrubber::default()));
        Self { rest: Some(body), rewriter, tap, exchange: Some(exchange), ..Self::default() }
    }

    /// For a body that [`Self::peek`] has read whole.
    pub fn replace(&mut self, bytes: impl Into<Bytes>) {
        self.first = bytes.into();
    }

    pub fn sign_chunks(&mut self, mut signer: ChunkSigner) -> io::Result<()> {
        self.first = signer.push(&self.first)?;
        self.rewriter = Some(Rewriter::Sign(Box::new(signer)));
        Ok(())
    }

    /// All of it, unless it has more than `limit` bytes. Either way it can still be sent on.
    pub async fn peek(&mut self, limit: usize) -> io::Result<Option<Bytes>> {
        let mut start = Vec::from(std::mem::take(&mut self.first));
        while self.rest.is_some() && start.len() <= limit {
            start.extend_from_slice(&std::future::poll_fn(|cx| self.poll_piece(cx)).await?);
        }
        self.first = start.into();
        Ok((self.first.len() <= limit).then(|| self.first.clone()))
    }

    /// Ties a permit to the bytes that [`Self::peek`] has read.
    pub fn keep_until_sent(&mut self, permit: impl Send + 'static) {
        struct Counted<P>(Bytes, P);
        impl<P> AsRef<[u8]> for Counted<P> {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        self.first = Bytes::from_owner(Counted(std::mem::take(&mut self.first), permit));
    }

    /// The next bytes of `rest`, rewritten. There may be none.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(Ok(Bytes::new())) };
        let frame = ready!(hyper::body::Body::poll_frame(Pin::new(rest), cx))
            .transpose()
            .map_err(io::Error::other)?;
        let needles = || self.exchange.as_ref().and_then(|exchange| exchange.needles());
        Poll::Ready(Ok(match (frame.map(Frame::into_data), &mut self.rewriter) {
            (Some(Ok(data)), None) => data,
            (Some(Ok(data)), Some(Rewriter::Scrub(scrubber))) => {
                scrubber.push(&needles().unwrap_or_default(), data)
            }
            (Some(Ok(data)), Some(Rewriter::Sign(signer))) => signer.push(&data)?,
            (end, rewriter) => {
                self.rest = None;
                // A request's trailers would be headers that no check has seen.
                self.trailers =
                    end.and_then(|frame| frame.err()?.into_trailers().ok()).filter(|_| !self.from_box);
                if let Some((trailers, needles)) = self.trailers.as_mut().zip(needles()) {
                    headers::scrub(trailers, &needles);
                }
                match rewriter {
                    None => Bytes::new(),
                    Some(Rewriter::Scrub(scrubber)) => scrubber.finish(),
                    Some(Rewriter::Sign(signer)) => signer.finish()?,
                }
            }
        }))
    }

    fn buffered(&self) -> usize {
        self.first.len()
            + match &self.rewriter {
                None => 0,
                Some(Rewriter::Scrub(scrubber)) => scrubber.held(),
                Some(Rewriter::Sign(signer)) => signer.held(),
            }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while self.first.is_empty() {
            if self.rest.is_none() {
                return Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            }
            self.first = ready!(self.poll_piece(cx))?;
        }
        let piece = std::mem::take(&mut self.first);
        if let Some(meter) = self.exchange.as_ref().map(|exchange| exchange.entry.meter()) {
            if self.from_box { &meter.sent } else { &meter.received }.fetch_add(piece.len() as u64, Relaxed);
        }
        if let Some(tap) = &mut self.tap {
            tap.data(&piece);
        }
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.buffered() == 0
            && self.trailers.is_none()
            && self.rest.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest.saturating_add(self.buffered() as u64))
        })
    }
}
