//! Reads the user's set-up of a harness, and adds to the policy what that set-up needs.

mod checked;
mod conversations;
mod copies;
mod credentials;
pub mod found;
mod gather;
mod host;
mod instructions;
mod local;
mod only;
mod programs;
mod settings;

pub use self::gather::gather;
pub use self::host::ORIGIN;
pub use self::programs::is_script;
