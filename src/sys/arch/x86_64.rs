use libc::{c_long, user_regs_struct};

pub const AUDIT_ARCH: u32 = 0xc000_003e;
pub const ELF_MACHINE: u16 = libc::EM_X86_64;
pub const SYS_ACCESS: Option<c_long> = Some(libc::SYS_access);
/// Refused calls that other processors lack.
pub const REFUSED: &[c_long] = &[libc::SYS_iopl, libc::SYS_ioperm, libc::SYS_uselib, libc::SYS_modify_ldt];

/// The lowest address of the stack that the stopped function may be using.
pub fn stack_limit(registers: &user_regs_struct) -> u64 {
    const RED_ZONE: u64 = 128;
    registers.rsp.wrapping_sub(RED_ZONE)
}

/// Sets an argument of a system call that is about to be restarted.
pub fn set_argument(registers: &mut user_regs_struct, index: usize, value: u64) {
    let r = registers;
    *[&mut r.rdi, &mut r.rsi, &mut r.rdx, &mut r.r10, &mut r.r8, &mut r.r9][index] = value;
}

std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl agentbox_trampoline",
    "agentbox_trampoline:",
    "   mov rdi, rsp",
    "   xor esi, esi",
    "   mov eax, {ask}",
    "   syscall",
    "   test rax, rax",
    "   js 4f",
    "   mov ebx, {script}",
    "2: mov rax, [rbx]",
    "   mov rdi, [rbx + 8]",
    "   mov rsi, [rbx + 16]",
    "   mov rdx, [rbx + 24]",
    "   mov r10, [rbx + 32]",
    "   mov r8, [rbx + 40]",
    "   syscall",
    "   add rbx, {step}",
    "   test rax, rax",
    "   jns 2b",
    "   mov rdi, rsp",
    "   mov rsi, rax",
    "   mov eax, {ask}",
    "   syscall",
    "4: mov edi, 126",
    "   mov eax, {exit}",
    "   syscall",
    ".org agentbox_trampoline + {size}",
    ".popsection",
    ask = const super::ASK,
    script = const super::SCRIPT,
    step = const super::STEP_SIZE,
    exit = const libc::SYS_exit_group,
    size = const super::TRAMPOLINE_SIZE,
);
