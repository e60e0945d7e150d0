#![cfg_attr(target_env = "gnu", no_main)]

#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
#[path = "sys/entry.rs"]
mod entry;

/// Other C libraries give a program its arguments only through this.
#[cfg(not(target_env = "gnu"))]
fn main() -> std::process::ExitCode {
    agentbox::cli::main().into()
}
