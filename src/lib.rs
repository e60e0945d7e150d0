//! The parts of the `agentbox` binary. They are a library only so that tests and fuzz targets can
//! reach them: nothing here is a stable interface.

pub mod audit;
pub mod cli;
pub mod control;
pub mod doctor;
pub mod egress;
pub mod exec;
mod frames;
pub mod inside;
pub mod jail;
pub mod launcher;
pub mod policy;
pub mod state;
pub mod supervisor;
#[allow(unsafe_code)]
pub mod sys;
mod teardown;
pub mod text;
pub mod workspace;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No state here is left half changed by a panic, so one failed thread needn't fail the rest.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
