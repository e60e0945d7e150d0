//! AWS Signature Version 4. The box signs with a placeholder; the proxy checks that, and signs again.

mod chunks;
mod keys;
mod signature;

pub use self::chunks::ChunkSigner;
pub use self::keys::{KEY_ID_PLACEHOLDER, KEY_ID_VARIABLE, Keys, SESSION_VARIABLE};
pub use self::signature::{Authorization, Signer, Unsigned};
