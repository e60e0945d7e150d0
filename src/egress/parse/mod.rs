//! Parsers for bytes from the box. All are pure functions, and all are fuzzed.

pub mod dns;
pub mod git;
pub mod graphql;
pub mod http;
pub mod opening;
pub mod socks;
pub mod ssh;
pub mod tls;

/// The outcome of parsing the start of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parse<T> {
    Done(T),
    /// It can't be told yet.
    More,
    Bad,
}

impl<T> Parse<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Parse<U> {
        match self {
            Self::Done(value) => Parse::Done(change(value)),
            Self::More => Parse::More,
            Self::Bad => Parse::Bad,
        }
    }
}
