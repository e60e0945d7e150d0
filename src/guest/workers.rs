//! Shares out the link's streams, so that no part of the box can take them all.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock;
use crate::vm::splice::in_background;

/// A limited number of threads.
pub struct Workers {
    limit: usize,
    busy: Mutex<usize>,
    changed: Condvar,
}

struct Place(Arc<Workers>);

impl Drop for Place {
    fn drop(&mut self) {
        *lock(&self.0.busy) -= 1;
        self.0.changed.notify_all();
    }
}

impl Workers {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, busy: Mutex::new(0), changed: Condvar::new() })
    }

    /// Waits for a free place, but not for the work.
    pub fn start(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) {
        let waited = self.changed.wait_while(lock(&self.busy), |busy| *busy >= self.limit);
        *waited.unwrap_or_else(PoisonError::into_inner) += 1;
        let place = Place(Arc::clone(self));
        in_background(move || {
            work();
            drop(place);
        });
    }

    pub fn wait_until_idle(&self, longest: Duration) {
        drop(self.changed.wait_timeout_while(lock(&self.busy), longest, |busy| *busy > 0));
    }
}
