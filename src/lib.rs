//! The parts of the `agentbox` binary. They are a library only so that tests and fuzz targets can
//! reach them: nothing here is a stable interface.

pub mod approvals;
pub mod audit;
mod box_paths;
mod checkpoints;
pub mod cli;
pub mod control;
mod cursor;
pub mod doctor;
mod document;
pub mod egress;
pub mod exec;
mod fd;
mod frames;
pub mod fuse;
pub mod git;
pub mod guest;
mod harness;
mod hash;
pub mod host_program;
pub mod jail;
mod key;
pub mod launcher;
mod logins;
mod paths;
mod placeholder;
pub mod policy;
mod retention;
mod routes;
mod run;
mod runs;
mod settings;
pub mod shebang;
mod stall;
pub mod state;
mod status;
pub mod steps;
mod stored;
pub mod supervisor;
#[allow(unsafe_code)]
pub mod sys;
mod teardown;
pub mod text;
pub mod tier;
mod toml_reader;
pub mod turns;
pub mod vm;
mod within;
pub mod workspace;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No state here is left half changed by a panic, so one failed thread needn't fail the rest.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
