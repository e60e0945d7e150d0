//! What all of a run's listeners share.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, RwLock};

use rustix::fs::Stat;

use super::built::Built;
use super::denied::DeniedContent;
use super::refusals::Refusals;
use super::store::Store;
use super::tickets::Tickets;
use crate::approvals::{Approvals, Question};
use crate::fd::{FileId, identity};
use crate::jail::protocol::Handle;
use crate::lock;
use crate::run::Run;

/// Has the listener's questions answered.
pub trait Asker: Send + Sync {
    fn ask(&self, question: Question) -> bool;
    fn ask_for_process(&self, pid: u32, question: Question) -> bool;
}

impl Asker for Approvals {
    fn ask(&self, question: Question) -> bool {
        self.ask(question)
    }

    fn ask_for_process(&self, pid: u32, question: Question) -> bool {
        self.ask_for_process(pid, question)
    }
}

pub struct ExecState {
    pub run: Arc<Run>,
    pub(super) approvals: Arc<dyn Asker>,
    pub(super) store: Store,
    pub(super) tickets: Tickets,
    pub(super) denied: DeniedContent,
    pub(super) built: Built,
    pub(super) followed_linkers: AtomicUsize,
    /// Locked for writing while the memory of a process under a debugger is changed.
    pub(super) patched_memory: RwLock<()>,
    pub(super) refusals: Mutex<Refusals>,
    /// The programs that were told that they can't make a namespace.
    pub(super) told_of_nesting: Mutex<HashSet<PathBuf>>,
    /// Regular files that the box got as standard streams. They lie on the host's mounts.
    pub(super) host_streams: Mutex<HashSet<FileId>>,
}

impl ExecState {
    pub fn new(run: &Arc<Run>, approvals: Arc<dyn Asker>) -> io::Result<Self> {
        Ok(Self {
            run: Arc::clone(run),
            approvals,
            store: Store::new(run.jail.standard(Handle::Store), run.jail.standard(Handle::Mirror))?,
            tickets: Tickets::default(),
            denied: DeniedContent::default(),
            built: Built::default(),
            followed_linkers: AtomicUsize::new(0),
            patched_memory: RwLock::default(),
            refusals: Mutex::default(),
            told_of_nesting: Mutex::default(),
            host_streams: Mutex::default(),
        })
    }

    /// Call it once the box has ended. Returns lines for the exit report.
    pub fn finish(&self) -> Vec<String> {
        self.built.add_held(&self.run, |_| true);
        lock(&self.refusals).summary(&self.run.policy.workspace).into_iter().collect()
    }

    /// Call it before the box gets the file.
    pub fn note_host_stream(&self, stream: &Stat) {
        lock(&self.host_streams).insert(identity(stream));
    }
}
