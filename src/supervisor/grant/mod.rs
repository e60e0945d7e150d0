//! Widens a live run, for `agentbox grant`, the menu and a harness's login.

mod give;
mod links;
mod paths;

pub use self::give::Grants;
pub use self::links::Links;
