//! What init holds once the box is built.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use landlock::ABI;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::jail::confine::Confinement;
use crate::jail::processors::Processors;
use crate::jail::protocol::Handle;
use crate::jail::root::Root;
use crate::jail::spec::BoxSpec;
use crate::jail::tiers::{Handles, Ids};
use crate::tier::Tier;

pub struct Init {
    pub spec: BoxSpec,
    pub abi: ABI,
    pub ids: Ids,
    pub root: Root,
    pub handles: Handles,
    pub processors: Processors,
    /// For CMD, until it starts.
    pub prepared: Cell<Option<Confinement>>,
}

impl Init {
    pub fn confinement(&self) -> anyhow::Result<Confinement> {
        Confinement::new(self.abi, &self.spec, &self.root)
    }

    pub fn handle(&self, wanted: Handle) -> Option<BorrowedFd<'_>> {
        self.handles.iter().find(|(handle, _)| *handle == wanted).map(|(_, fd)| fd.as_fd())
    }

    /// Init stays wherever it last was, so whatever depends on the network calls this first.
    pub fn join_network(&self, tier: Tier) -> io::Result<()> {
        let namespace =
            self.handle(Handle::NetNamespace(tier)).or(self.handle(Handle::NetNamespace(Tier::Tools)));
        Ok(move_into_link_name_space(
            namespace.ok_or(io::ErrorKind::NotFound)?,
            Some(LinkNameSpaceType::Network),
        )?)
    }
}
