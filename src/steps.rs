//! Counts a run's steps, and holds each one until the checkpoint before it is taken.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;

use crate::audit::{Occasion, StepCount};
use crate::lock;

/// The number of a checkpoint to wait for, from 1.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct Steps {
    state: Mutex<State>,
    changed: Condvar,
    changed_for_tasks: Notify,
}

#[derive(Default)]
struct State {
    count: StepCount,
    takes_checkpoints: bool,
    wanted: Option<Occasion>,
    begun: u64,
    taken: u64,
}

impl Steps {
    /// Waits for a checkpoint, and returns the command's number. `None` once turns are the steps.
    pub fn begin_command(&self) -> Option<u32> {
        if self.count().turns > 0 {
            return None;
        }
        self.wait(self.ask(Occasion::Command), Duration::MAX);
        let count = &mut lock(&self.state).count;
        count.commands = count.commands.saturating_add(1);
        Some(count.commands)
    }

    /// Returns the number of a turn that calls a tool.
    pub fn begin_turn(&self) -> u32 {
        let count = &mut lock(&self.state).count;
        count.turns = count.turns.saturating_add(1);
        count.turns
    }

    pub fn count(&self) -> StepCount {
        lock(&self.state).count
    }

    /// Asks for a checkpoint that begins after this call.
    pub fn ask(&self, occasion: Occasion) -> Ticket {
        let mut state = lock(&self.state);
        // Until the first is taken, all that could change a file is waiting for it.
        if state.taken == 0 {
            return Self::FIRST;
        }
        state.wanted = Some(occasion);
        self.changed.notify_all();
        Ticket(state.begun + 1)
    }

    pub const FIRST: Ticket = Ticket(1);

    /// Returns false if the time ran out.
    pub fn wait(&self, ticket: Ticket, longest: Duration) -> bool {
        let waiting = |state: &mut State| state.holds(ticket);
        let waited = self.changed.wait_timeout_while(lock(&self.state), longest, waiting);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub async fn reached(&self, ticket: Ticket) {
        loop {
            let changed = self.changed_for_tasks.notified();
            if !lock(&self.state).holds(ticket) {
                return;
            }
            changed.await;
        }
    }

    /// From here until [`Self::stop_checkpoints`], someone must take those that are asked for.
    pub fn start_checkpoints(&self) {
        let mut state = lock(&self.state);
        (state.takes_checkpoints, state.begun) = (true, 1);
    }

    pub fn stop_checkpoints(&self) {
        lock(&self.state).takes_checkpoints = false;
        self.wake_all();
    }

    pub fn takes_checkpoints(&self) -> bool {
        lock(&self.state).takes_checkpoints
    }

    /// Begins the next checkpoint, if one is asked for within this time.
    pub fn next_checkpoint(&self, longest: Duration) -> Option<(Occasion, StepCount)> {
        let is_idle = |state: &mut State| state.takes_checkpoints && state.wanted.is_none();
        let waited = self.changed.wait_timeout_while(lock(&self.state), longest, is_idle);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        let occasion = state.wanted.take()?;
        state.begun += 1;
        Some((occasion, state.count))
    }

    pub fn end_checkpoint(&self) {
        lock(&self.state).taken += 1;
        self.wake_all();
    }

    fn wake_all(&self) {
        self.changed.notify_all();
        self.changed_for_tasks.notify_waiters();
    }
}

impl State {
    fn holds(&self, ticket: Ticket) -> bool {
        self.takes_checkpoints && self.taken < ticket.0
    }
}
