//! The two ways in which a change fails to cross, beside the file system's own errors.

use std::io::{Error, ErrorKind};

/// It is not what git would have written, or not the box's to change.
pub fn refused(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidData, why.into())
}

/// The host changed the same thing meanwhile.
pub fn conflict() -> Error {
    Error::new(ErrorKind::ResourceBusy, "it changed on the host meanwhile")
}

pub fn is_refusal(error: &Error) -> bool {
    error.kind() == ErrorKind::InvalidData || error.kind() == ErrorKind::FileTooLarge
}

pub fn is_conflict(error: &Error) -> bool {
    error.kind() == ErrorKind::ResourceBusy
}
