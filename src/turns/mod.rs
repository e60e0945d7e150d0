//! Reads the model's turns from its answers: tool calls and token counts, and nothing of its text.
//!
//! It does no I/O, and its memory is bounded whatever the bytes are.

mod answer;
mod framing;
mod reader;

pub use self::framing::Framing;
pub use self::reader::{Api, MEMORY_BOUND, Reader};
