//! The requests of a harness that has a login: real tokens are taken out of the provider's answers,
//! and put into the requests that need them.

mod message;
mod oauth;
mod provider;
mod refresh;
mod usage;

pub use self::oauth::{answer_minting, answer_oauth};
pub use self::usage::{Presented, swap};
