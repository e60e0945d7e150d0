//! A body on its way through: counted, scrubbed if need be, and never collected.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Frame, Incoming, SizeHint};

use super::exchange::Exchange;
use super::headers;
use crate::egress::secrets::scrub::Scrubber;

#[derive(Default)]
pub struct Body {
    /// Goes out before `rest`.
    first: Bytes,
    rest: Option<Incoming>,
    trailers: Option<HeaderMap>,
    scrubber: Option<Scrubber>,
    exchange: Option<Arc<Exchange>>,
    from_box: bool,
}

impl Body {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { first: bytes.into(), ..Self::default() }
    }

    /// `first` is what was already read of it.
    pub fn request(exchange: &Arc<Exchange>, first: Bytes, rest: Incoming) -> Self {
        Self { first, rest: Some(rest), exchange: Some(exchange.clone()), from_box: true, ..Self::default() }
    }

    pub fn response(exchange: Arc<Exchange>, body: Incoming) -> Self {
        let scrubber = exchange.scrubs.then(Scrubber::default);
        Self { rest: Some(body), scrubber, exchange: Some(exchange), ..Self::default() }
    }

    fn take_in(&mut self, frame: Option<Frame<Bytes>>) {
        let needles =
            self.exchange.as_ref().and_then(|exchange| exchange.needles()).filter(|_| !self.from_box);
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => {
                self.first = match (&mut self.scrubber, needles) {
                    (Some(scrubber), Some(needles)) => scrubber.push(&needles, data),
                    _ => data,
                };
            }
            end => {
                self.rest = None;
                self.first = self.scrubber.as_mut().map(Scrubber::finish).unwrap_or_default();
                // A request's trailers would be headers that no check has seen.
                self.trailers =
                    end.and_then(|frame| frame.err()?.into_trailers().ok()).filter(|_| !self.from_box);
                if let (Some(trailers), Some(needles)) = (&mut self.trailers, needles) {
                    headers::scrub(trailers, &needles);
                }
            }
        }
    }

    fn buffered(&self) -> usize {
        self.first.len() + self.scrubber.as_ref().map_or(0, Scrubber::held)
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        while self.first.is_empty() {
            let Some(rest) = &mut self.rest else {
                return Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            };
            let frame = ready!(Pin::new(rest).poll_frame(cx)).transpose()?;
            self.take_in(frame);
        }
        if let Some(meter) = self.exchange.as_ref().map(|exchange| exchange.entry.meter()) {
            if self.from_box { &meter.sent } else { &meter.received }
                .fetch_add(self.first.len() as u64, Relaxed);
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.first)))))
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
