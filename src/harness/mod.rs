//! Puts the user's set-up into the harness's home, and says what is missing from it.

mod conversations;
pub mod imports;
mod losses;
mod merge;
mod open;
mod plan;
mod prompts;
mod sync;

pub use self::open::open;
pub use self::plan::plan;
