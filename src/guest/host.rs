//! The guest's calls to its supervisor.

use std::io::{self, Write};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::approvals::Question;
use crate::audit::{Event, clip};
use crate::exec::Asker;
use crate::vm::link::{Link, Stream};
use crate::vm::messages::{self, Call, MAX_CALL, ToHost};

#[derive(Clone)]
pub struct Host(pub Arc<Link>);

impl Host {
    pub fn open(&self, purpose: &ToHost) -> io::Result<Stream> {
        let stream = self.0.open()?;
        messages::send(&stream, purpose)?;
        Ok(stream)
    }

    pub fn call<T: DeserializeOwned>(&self, call: &Call) -> io::Result<T> {
        self.call_encoded(&messages::encode(call)?)
    }

    fn call_encoded<T: DeserializeOwned>(&self, call: &[u8]) -> io::Result<T> {
        let stream = self.open(&ToHost::Supervisor)?;
        (&stream).write_all(call)?;
        messages::receive(&stream, usize::MAX)
    }

    /// Returns once the event is in the host's log.
    pub fn record(&self, event: Event) -> io::Result<()> {
        let call = match event {
            Event::Exec(exec) => Call::Exec(exec),
            Event::Promote(promote) => Call::Promote(promote),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        let (mut encoded, mut limit) = (messages::encode(&call)?, MAX_CALL);
        while encoded.len() > MAX_CALL {
            let mut shorter = serde_json::to_value(&call)?;
            limit /= 2;
            clip(&mut shorter, limit);
            encoded = messages::encode(&shorter)?;
        }
        if self.call_encoded(&encoded)? {
            Ok(())
        } else {
            Err(io::Error::other("the host refused the event"))
        }
    }

    pub fn notice(&self, line: &str) {
        let _ = self.call::<()>(&Call::Notice(line.into()));
    }

    /// Ends the run, and with it the guest.
    pub fn stop(&self, at_limit: bool, reason: String) {
        let _ = self.call::<()>(&Call::Stop { at_limit, reason });
    }
}

impl Asker for Host {
    fn ask(&self, question: Question) -> bool {
        self.call(&Call::Ask(question, None)).unwrap_or(false)
    }

    fn ask_for_process(&self, pid: u32, question: Question) -> bool {
        self.call(&Call::Ask(question, Some(pid))).unwrap_or(false)
    }
}
