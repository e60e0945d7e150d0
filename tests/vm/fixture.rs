//! A host that has all that `--vm` needs.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Outcome, SYSTEM_PATH, Sandbox, binary, outcome, tool};

/// 6.12 has virtiofs built in, and 6.1 has it as a module.
pub fn kernel(version: &str) -> PathBuf {
    let files =
        tool(&format!("linux-{version}-amd64/boot")).read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.into_iter().find(|path| path.to_string_lossy().contains("vmlinuz")).unwrap()
}

/// The `[vm]` table, to which more keys may be added.
pub fn table(version: &str) -> String {
    format!("[vm]\nkernel = {:?}\nemulate = true\ncpus = 1\nmemory = '1G'\n", kernel(version))
}

/// `../bin` comes first, for a test's own QEMU.
pub fn search_path(sandbox: &Sandbox) -> String {
    format!("{}:{}:{SYSTEM_PATH}", sandbox.path("../bin").display(), tool("virtiofsd/bin").display())
}

pub fn with_vm(mut sandbox: Sandbox) -> Sandbox {
    sandbox.env("PATH", search_path(&sandbox)).flags(&["--vm"]);
    sandbox
}

pub fn entering(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command(binary());
    command.args(["enter", "--", "sh", "-c", script]);
    command
}

pub fn enter(sandbox: &Sandbox, script: &str) -> Outcome {
    outcome(&mut entering(sandbox, script))
}

/// Every process below this one, with its command line.
pub fn descendants(pid: u32) -> Vec<(u32, String)> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<String> =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children =
        lists.iter().flat_map(|list| list.split_whitespace()).map(|child| child.parse::<u32>().unwrap());
    let line = |child| {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{child}/cmdline")).unwrap_or_default()).into()
    };
    children.flat_map(|child| [(child, line(child))].into_iter().chain(descendants(child))).collect()
}

pub fn process_named(supervisor: u32, name: &str) -> u32 {
    let all = descendants(supervisor);
    all.iter().find(|(_, line)| line.contains(name)).unwrap_or_else(|| panic!("no {name} in {all:?}")).0
}
