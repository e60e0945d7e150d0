//! TOML layers → [`Policy`] → [`plan::Plan`].

mod load;
mod model;
pub mod network;
pub mod plan;
pub mod protect;
pub mod why;

pub use load::{Request, load};
pub use model::*;
