//! A harness's logins, kept on the host. The box holds placeholders for them.
//!
//! This is the store, and the harness's own files. The proxy does the talking to providers.

mod credential;
mod home;
mod home_file;
mod token;
mod vault;

pub use self::credential::{Credential, Fields, Renewal};
pub use self::home::{Logins, log_out};
pub use self::token::{ACCESS_TOKEN, ID_TOKEN, Marker, REFRESH_TOKEN, secret_part};
pub use self::vault::Locked;
