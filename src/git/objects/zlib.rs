//! Inflates one stream, and reads no byte past its end.

use std::io::{self, BufRead};

use miniz_oxide::inflate::stream::{InflateState, ZeroReset, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush, MZStatus};

use crate::git::errors::refused;

pub struct Inflater {
    state: Box<InflateState>,
    buffer: Vec<u8>,
}

impl Default for Inflater {
    fn default() -> Self {
        Self { state: InflateState::new_boxed(DataFormat::Zlib), buffer: vec![0; 32 << 10] }
    }
}

impl Inflater {
    /// Gives `sink` each stretch of the stream, with what it inflates to.
    pub fn run(
        &mut self,
        input: &mut impl BufRead,
        mut sink: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.state.reset_as(ZeroReset);
        loop {
            let available = input.fill_buf()?;
            let step = inflate(&mut self.state, available, &mut self.buffer, MZFlush::None);
            sink(&available[..step.bytes_consumed], &self.buffer[..step.bytes_written])?;
            input.consume(step.bytes_consumed);
            match step.status {
                Ok(MZStatus::StreamEnd) => return Ok(()),
                Ok(MZStatus::Ok) | Err(MZError::Buf) if step.bytes_consumed + step.bytes_written > 0 => {}
                _ => return Err(refused("its compressed data is damaged")),
            }
        }
    }

    pub fn read(&mut self, input: &mut impl BufRead, limit: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.run(input, |_, part| {
            content.extend_from_slice(part);
            if content.len() as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
        })?;
        Ok(content)
    }
}
