//! The addresses at which the supervisor listens in a box, for a guest that must listen at the same.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Mutex;

use crate::lock;
use crate::tier::Tier;

/// More than the resolver keeps at once.
pub const MAX_ROUTES: usize = 8192;

pub type Route = (Tier, SocketAddr);

/// How many there have ever been, and the latest.
#[derive(Default)]
pub struct Routes(Mutex<(u64, VecDeque<Route>)>);

impl Routes {
    pub fn add(&self, route: Route) {
        let (count, latest) = &mut *lock(&self.0);
        *count += 1;
        if latest.len() == MAX_ROUTES {
            latest.pop_front();
        }
        latest.push_back(route);
    }

    /// The count, and the routes after the first `known`.
    pub fn after(&self, known: u64) -> (u64, Vec<Route>) {
        let (count, latest) = &*lock(&self.0);
        let new = usize::try_from(count.saturating_sub(known)).unwrap_or(usize::MAX);
        (*count, latest.range(latest.len().saturating_sub(new)..).copied().collect())
    }
}
