//! Reads the fields of a binary format.

/// Reads big-endian fields. Each method returns `None` when the bytes run out.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// The variable-length number of git's pack offsets and index paths.
    pub fn offset(&mut self) -> Option<usize> {
        let mut byte = self.byte()?;
        let mut number = usize::from(byte & 0x7f);
        while byte & 0x80 != 0 {
            byte = self.byte()?;
            number = number.checked_add(1)?.checked_mul(128)? | usize::from(byte & 0x7f);
        }
        Some(number)
    }

    pub fn until_nul(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0)?)?;
        self.byte().map(|_| text)
    }

    pub fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their own length, which is `width` bytes wide.
    pub fn field(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }
}

/// Appends a number in the form that [`Cursor::offset`] reads.
pub fn push_offset(data: &mut Vec<u8>, mut number: u64) {
    let start = data.len();
    data.push((number & 0x7f) as u8);
    while number >= 0x80 {
        number = (number >> 7) - 1;
        data.insert(start, 0x80 | (number & 0x7f) as u8);
    }
}
