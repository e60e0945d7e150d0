//! Reads a caller's memory, a page at a time.

use std::ffi::OsString;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStringExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::io::{Errno, Result};

const PAGE: usize = 4096;
/// The kernel's own limit on one argument or variable.
const MAX_STRING: usize = 128 * 1024;

/// The two pages used last: a list lies in one, and its strings tend to lie together in another.
pub struct Memory {
    thread: Pid,
    pages: [[u8; PAGE]; 2],
    starts: [Option<u64>; 2],
    latest: usize,
}

fn page_of(address: u64) -> u64 {
    address & !(PAGE as u64 - 1)
}

fn remote(start: u64) -> RemoteIoVec {
    RemoteIoVec { base: start as usize, len: PAGE }
}

impl Memory {
    pub fn new() -> Self {
        Self { thread: Pid::from_raw(0), pages: [[0; PAGE]; 2], starts: [None; 2], latest: 0 }
    }

    /// Forgets what was read for the call before.
    pub fn turn_to(&mut self, tid: u32) {
        (self.thread, self.starts) = (Pid::from_raw(tid.cast_signed()), [None; 2]);
    }

    /// Reads the pages of two addresses in one system call, as far as they can be read.
    pub fn read_ahead(&mut self, addresses: [u64; 2]) {
        let starts = addresses.map(page_of);
        let count = if starts[0] == starts[1] { 1 } else { 2 };
        let into = IoSliceMut::new(self.pages[..count].as_flattened_mut());
        let read = process_vm_readv(self.thread, &mut [into], &starts.map(remote)[..count]).unwrap_or(0);
        self.starts = [0, 1].map(|index| (read >= (index + 1) * PAGE).then_some(starts[index]));
    }

    /// The bytes from `address` to the end of its page.
    fn rest_of_page(&mut self, address: u64) -> Result<&[u8]> {
        let start = page_of(address);
        if self.starts[self.latest] != Some(start) {
            self.latest ^= 1;
        }
        let (known, page) = (&mut self.starts[self.latest], &mut self.pages[self.latest]);
        if *known != Some(start) {
            let read = process_vm_readv(self.thread, &mut [IoSliceMut::new(page)], &[remote(start)]);
            *known = (read == Ok(PAGE)).then_some(start);
        }
        known.map(|_| &page[address as usize % PAGE..]).ok_or(Errno::FAULT)
    }

    pub fn word(&mut self, address: u64) -> Result<u64> {
        if let Some(word) = self.rest_of_page(address)?.first_chunk() {
            return Ok(u64::from_ne_bytes(*word));
        }
        let mut word = [0; 8];
        for (index, byte) in (0..).zip(&mut word) {
            *byte = self.rest_of_page(address.wrapping_add(index))?[0];
        }
        Ok(u64::from_ne_bytes(word))
    }

    pub fn string(&mut self, address: u64) -> Result<OsString> {
        let mut text = Vec::new();
        while text.len() <= MAX_STRING {
            let bytes = self.rest_of_page(address.wrapping_add(text.len() as u64))?;
            let end = memchr::memchr(0, bytes);
            text.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
        }
        Err(Errno::TOOBIG)
    }

    /// The first `limit` entries of a list of pointers that ends with a null.
    pub fn pointers(&mut self, address: u64, limit: usize) -> Result<Vec<u64>> {
        let mut pointers = Vec::new();
        while address != 0 && pointers.len() < limit {
            match self.word(address.wrapping_add(8 * pointers.len() as u64))? {
                0 => break,
                pointer => pointers.push(pointer),
            }
        }
        Ok(pointers)
    }

    /// A list such as `argv`, and whether it was cut to fit `budget` bytes.
    pub fn strings(&mut self, address: u64, budget: usize) -> Result<(Vec<OsString>, bool)> {
        let (mut strings, mut used) = (Vec::new(), 0);
        for pointer in self.pointers(address, budget / 8 + 1)? {
            let string = self.string(pointer)?;
            used += string.len() + 8;
            strings.push(string);
            if used > budget {
                return Ok((strings, true));
            }
        }
        Ok((strings, false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_strings_are_read_whole_across_pages() {
        let bytes: Vec<u8> = (0..4 * PAGE).map(|index| (index % 251) as u8).collect();
        let base = bytes.as_ptr() as u64;
        let border = (page_of(base) + 2 * PAGE as u64 - base) as usize;
        let mut memory = Memory::new();
        for offset in border - 260..border + 10 {
            memory.turn_to(std::process::id());
            memory.read_ahead([base + offset as u64, if offset % 2 == 0 { base } else { 8 }]);
            let (address, rest) = (base + offset as u64, &bytes[offset..]);
            assert_eq!(memory.word(address), Ok(u64::from_ne_bytes(*rest.first_chunk().unwrap())));
            assert_eq!(
                memory.string(address).unwrap().into_vec(),
                rest.split(|byte| *byte == 0).next().unwrap()
            );
            assert_eq!(memory.word(8), Err(Errno::FAULT));
        }
    }
}
