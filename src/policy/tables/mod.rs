//! The policy's tables, one file each. A key is declared once, in its table's [`table!`](keys::table).

pub mod checkpoints;
mod context;
pub mod env;
pub mod exec;
pub mod filesystem;
pub mod gate;
pub mod git;
pub mod harness;
pub mod host;
pub mod importer;
pub mod keys;
pub mod limits;
pub mod logins;
pub mod network;
pub mod promoted;
pub mod secrets;
pub mod settings;
pub mod shapes;
pub mod shown;
pub mod toolchains;
pub mod vm;
