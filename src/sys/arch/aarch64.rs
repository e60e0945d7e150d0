use libc::{c_long, user_regs_struct};

pub const AUDIT_ARCH: u32 = 0xc000_00b7;
pub const ELF_MACHINE: u16 = libc::EM_AARCH64;
pub const SYS_ACCESS: Option<c_long> = None;
/// Refused calls that other processors lack.
pub const REFUSED: &[c_long] = &[];

/// The lowest address of the stack that the stopped function may be using.
pub fn stack_limit(registers: &user_regs_struct) -> u64 {
    registers.sp
}

/// Sets an argument of a system call that is about to be restarted.
pub fn set_argument(registers: &mut user_regs_struct, index: usize, value: u64) {
    registers.regs[index] = value;
}

std::arch::global_asm!(
    ".pushsection .rodata",
    ".balign 4",
    ".globl agentbox_trampoline",
    "agentbox_trampoline:",
    "   mov x0, sp",
    "   mov x1, xzr",
    "   mov x8, {ask}",
    "   svc 0",
    "   tbnz x0, 63, 4f",
    "   mov x19, {script}",
    "2: ldp x8, x0, [x19]",
    "   ldp x1, x2, [x19, 16]",
    "   ldp x3, x4, [x19, 32]",
    "   svc 0",
    "   add x19, x19, {step}",
    "   tbz x0, 63, 2b",
    "   mov x1, x0",
    "   mov x0, sp",
    "   mov x8, {ask}",
    "   svc 0",
    "4: mov x0, 126",
    "   mov x8, {exit}",
    "   svc 0",
    ".org agentbox_trampoline + {size}",
    ".popsection",
    ask = const super::ASK,
    script = const super::SCRIPT,
    step = const super::STEP_SIZE,
    exit = const libc::SYS_exit_group,
    size = const super::TRAMPOLINE_SIZE,
);
