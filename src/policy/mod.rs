//! TOML layers → [`Policy`] → [`plan::Plan`].

pub mod answers;
pub mod carried;
pub mod credential;
mod diagnose;
mod edit;
pub mod grant;
pub mod init;
mod layer;
mod load;
mod merge;
mod model;
pub mod network;
mod origin;
pub mod plan;
pub mod profiles;
pub mod protect;
pub mod report;
mod repository;
mod request;
mod source;
mod stack;
pub mod syntax;
pub mod tables;
pub mod trust;
mod values;
pub mod why;
mod written;

pub use self::carried::CarriedSecret;
pub use self::load::{inspect, load, load_on};
pub use self::model::{Mode, Policy};
pub use self::origin::{List, Origin, Permission, Sourced, Verdict};
pub use self::request::{Host, PROJECT_FILE, Request};
pub use self::tables::harness::Harness;
pub use self::tables::host::HostCommand;
pub use self::tables::limits::Limits;
pub use self::tables::secrets::{Secret, SecretSource};
