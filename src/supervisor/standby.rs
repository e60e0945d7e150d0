//! Keeps the start of the services' threads from holding up the command's.

use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::job::Job;
use crate::run::Service;

const TIMEOUT: Duration = Duration::from_millis(20);

/// Starts the services as soon as anything happens, and in any case after a moment. A command that
/// just ends before that never pays for them.
pub fn start_when_needed(job: &Job<'_>, services: &mut [&mut dyn Service]) -> Result<()> {
    // First, so that the look at the others misses nothing that the command did. Init hangs up after
    // its last report.
    let mut polled = vec![PollFd::new(&job.socket, PollFlags::empty())];
    polled.extend(job.interests());
    let sockets = services.iter().flat_map(|service| service.sockets());
    polled.extend(sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)));
    let ready = poll(&mut polled, Timespec::try_from(TIMEOUT).ok().as_ref());
    if ready == Ok(1) && polled[0].revents().contains(PollFlags::HUP) {
        return Ok(());
    }
    services.iter_mut().try_for_each(|service| service.start())
}
