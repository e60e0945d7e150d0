//! TOML layers → [`Policy`] → [`plan::Plan`].

pub mod answers;
mod diagnose;
mod edit;
pub mod init;
mod layer;
mod load;
mod merge;
mod model;
pub mod network;
pub mod plan;
pub mod profiles;
pub mod protect;
pub mod report;
mod stack;
pub mod syntax;
pub mod trust;
mod values;
pub mod why;

pub use load::{Host, PROJECT_FILE, Request, inspect, load, load_on};
pub use model::*;
