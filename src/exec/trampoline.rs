//! The trampoline: 128 bytes of machine code, and the scripts of system calls that it runs.
//!
//! It has no loader and no runtime, so the caller's `LD_PRELOAD`, signals and descriptors reach the
//! real program untouched, and it starts in a fraction of the time that this binary would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::box_paths::SEALED_DIR;
use crate::sys::arch::{ELF_MACHINE, SCRIPT, STEP_SIZE, TRAMPOLINE};

/// Its name in `SEALED_DIR`.
pub const NAME: &str = "start";
/// The directory beside it whose links it starts programs by.
pub const ALIASES: &str = "fd";

const CODE_ADDRESS: u64 = 0x40_0000;
const MAX_STEPS: usize = 85;
/// Room for the longest arguments and environment that the kernel passes. Only what is used is allocated.
const SCRIPT_SIZE: u64 = 8 << 20;

pub fn path() -> PathBuf {
    Path::new(SEALED_DIR).join(NAME)
}

/// Whether a path starts the trampoline, or is one that it starts a program by.
pub fn is_its_exec(path: &Path) -> bool {
    let rest = path.as_os_str().as_bytes().strip_prefix(SEALED_DIR.as_bytes());
    rest.and_then(|rest| rest.strip_prefix(b"/")).is_some_and(|rest| {
        rest == NAME.as_bytes() || Path::new(OsStr::from_bytes(rest)).starts_with(ALIASES)
    })
}

/// A static ELF executable with a code segment and the script's memory.
pub fn image() -> Vec<u8> {
    const HEADER: u16 = 64;
    const SEGMENT: u16 = 56;
    const SEGMENTS: u16 = 3;
    let code_offset = u64::from(HEADER + SEGMENTS * SEGMENT);
    let size = code_offset + TRAMPOLINE.len() as u64;
    let halves = |values: &[u16]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
    let words = |values: &[u64]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
    let segment = |kind: u32, flags: u32, address: u64, in_file: u64, in_memory: u64| {
        words(&[u64::from(kind) | u64::from(flags) << 32, 0, address, address, in_file, in_memory, 0x1_0000])
    };
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        halves(&[libc::ET_EXEC, ELF_MACHINE, 1, 0]),
        words(&[CODE_ADDRESS + code_offset, HEADER.into(), 0]),
        halves(&[0, 0, HEADER, SEGMENT, SEGMENTS, 0, 0, 0]),
        segment(libc::PT_LOAD, libc::PF_R | libc::PF_X, CODE_ADDRESS, size, size),
        segment(libc::PT_LOAD, libc::PF_R | libc::PF_W, SCRIPT, 0, SCRIPT_SIZE),
        segment(libc::PT_GNU_STACK, libc::PF_R | libc::PF_W, 0, 0, 0),
        TRAMPOLINE.to_vec(),
    ]
    .concat()
}

/// The steps, then the data that they point to.
pub struct Script {
    bytes: Vec<u8>,
    steps: usize,
}

impl Script {
    pub fn new() -> Self {
        Self { bytes: vec![0; MAX_STEPS * STEP_SIZE], steps: 0 }
    }

    pub fn call(&mut self, number: libc::c_long, arguments: &[u64]) {
        assert!(self.steps < MAX_STEPS, "a launch has fewer steps, even with 64 capabilities to drop");
        let words = [number.cast_unsigned()].into_iter().chain(arguments.iter().copied());
        let step = &mut self.bytes[self.steps * STEP_SIZE..][..STEP_SIZE];
        step.iter_mut().zip(words.flat_map(u64::to_ne_bytes)).for_each(|(place, byte)| *place = byte);
        self.steps += 1;
    }

    /// Returns its address.
    pub fn data(&mut self, bytes: impl IntoIterator<Item = u8>) -> u64 {
        let start = self.bytes.len().next_multiple_of(8);
        self.bytes.resize(start, 0);
        self.bytes.extend(bytes);
        SCRIPT + start as u64
    }

    pub fn string(&mut self, text: impl AsRef<OsStr>) -> u64 {
        self.data(text.as_ref().as_bytes().iter().copied().chain([0]))
    }

    pub fn list(&mut self, pointers: &[u64]) -> u64 {
        self.data(pointers.iter().chain(&[0]).flat_map(|pointer| pointer.to_ne_bytes()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
