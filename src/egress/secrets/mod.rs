//! Secrets stay out here. The box holds placeholders, which are swapped on the way out and put back
//! on the way in.

pub(super) mod aws;
mod foreign;
mod held;
mod logins;
mod plan;
pub mod scrub;
mod source;
mod store;
mod swap;

pub(super) use self::held::Held;
pub(super) use self::logins::LiveLogins;
pub(super) use self::source::read_small_file;
pub(super) use self::store::Secrets;
pub(super) use self::swap::{CREDENTIAL_HEADERS, Destination};
