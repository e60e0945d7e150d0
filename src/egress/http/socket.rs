//! A plain or TLS stream, as hyper is to see it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub struct Socket {
    stream: Pin<Box<dyn Duplex>>,
    /// hyper grows its buffers for as long as reads fill them.
    largest_read: usize,
}

impl Socket {
    pub fn new(stream: impl Duplex + 'static, largest_read: usize) -> Self {
        Self { stream: Box::pin(stream), largest_read }
    }

    pub fn for_hyper(self) -> TokioIo<Self> {
        TokioIo::new(self)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let result = if out.remaining() <= self.largest_read {
            ready!(self.stream.as_mut().poll_read(cx, out))
        } else {
            let mut part = ReadBuf::new(out.initialize_unfilled_to(self.largest_read));
            let result = ready!(self.stream.as_mut().poll_read(cx, &mut part));
            let count = part.filled().len();
            out.advance(count);
            result
        };
        // Many servers end TLS without notice. HTTP's own framing shows a message that was cut short.
        Poll::Ready(
            result.or_else(
                |error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) },
            ),
        )
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(cx)
    }
}
