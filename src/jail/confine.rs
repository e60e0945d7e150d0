//! Takes a new process's privileges away, for good.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use caps::CapSet;
use landlock::ABI;
use rustix::thread::CapabilitySet;

use super::filter;
use super::landlock::Rules;
use super::root::Root;
use super::spec::BoxSpec;
use crate::sys::seccomp;

/// What confines one process. Init makes CMD's ahead, while it waits for the supervisor.
pub struct Confinement {
    rules: Rules,
    /// The one with a listener, which a guest's box doesn't ask for.
    filter: Option<Vec<libc::sock_filter>>,
}

impl Confinement {
    pub fn new(abi: ABI, spec: &BoxSpec, root: &Root) -> Result<Self> {
        let filter = || filter::program(true, spec.promotes_read_only_libraries);
        Ok(Self {
            rules: Rules::of_plan(abi, spec, root).context("cannot make the Landlock rules")?,
            filter: spec.guest_memory.is_none().then(filter),
        })
    }

    /// Returns the seccomp listener, unless a guest has its own, or another program holds this process
    /// tree's only one.
    pub fn apply(self) -> Result<Option<OwnedFd>> {
        rustix::thread::set_no_new_privs(true).context("cannot set no_new_privs")?;
        self.rules.restrict().context("cannot apply the Landlock rules")?;
        drop_capabilities().context("cannot drop capabilities")?;
        // Last, so that the filter need not allow any step above.
        const FAILED: &str = "cannot install the seccomp filter";
        if let Some(filter) = self.filter {
            match seccomp::install_with_listener(&filter) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                listener => return listener.map(Some).context(FAILED),
            }
        }
        seccomp::install(&filter::program(false, false)).map(|()| None).context(FAILED)
    }
}

/// How many capabilities this kernel has.
pub fn capability_count() -> u32 {
    let exists = |number: &u32| {
        rustix::thread::capability_is_in_bounding_set(CapabilitySet::from_bits_retain(1 << number)).is_ok()
    };
    // Every supported kernel has the first 41.
    (41..u64::BITS).find(|number| !exists(number)).unwrap_or(u64::BITS)
}

fn drop_capabilities() -> io::Result<()> {
    // `caps` would clear only the capabilities that it was written for, so the kernel is asked.
    for number in 0..capability_count() {
        rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number))?;
    }
    drop_thread_capabilities()
}

/// Affects the calling thread, and those that it starts.
pub fn drop_thread_capabilities() -> io::Result<()> {
    let sets = [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted];
    sets.into_iter().try_for_each(|set| caps::clear(None, set)).map_err(io::Error::other)
}
