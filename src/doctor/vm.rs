//! Whether `--vm` works here. Only a guest that boots can tell: /dev/kvm may open, and still be useless.

use anyhow::Result;
use rustix::process::{Resource, getrlimit};

use super::finding::{Finding, Status};
use super::scratch::Scratch;
use crate::text::printable;

/// virtiofsd keeps one for each file that the guest remembers.
const ENOUGH_DESCRIPTORS: u64 = 100_000;

/// Under the user's own configuration, and no project's.
pub fn try_guest() -> Vec<Finding> {
    let mut findings =
        boot().unwrap_or_else(|error| vec![Finding::new(Status::Fail, "VM", format!("{error:#}"))]);
    if let Some(limit) = getrlimit(Resource::Nofile).maximum.filter(|limit| *limit < ENOUGH_DESCRIPTORS) {
        let detail = format!("only {limit} may be open, so a guest that walks a larger tree gets errors");
        findings.push(
            Finding::new(Status::Warn, "VM's files", detail)
                .fix("raise the hard limit: `ulimit -Hn 524288`, as root"),
        );
    }
    findings
}

fn boot() -> Result<Vec<Finding>> {
    let scratch = Scratch::new()?;
    let workspace = scratch.path.join("workspace");
    std::fs::create_dir(&workspace)?;
    let output = scratch.run().args(["--vm", "--", "/bin/uname", "-r"]).current_dir(workspace).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    let lines = said.lines().map(|line| printable(line.trim_start_matches("agentbox: ")));
    if !output.status.success() {
        return Ok(vec![
            Finding::new(Status::Fail, "VM", "no guest runs").fix(lines.collect::<Vec<_>>().join("\n")),
        ]);
    }
    let release = printable(output.stdout.trim_ascii());
    let booted = Finding::new(Status::Ok, "VM", format!("booted Linux {release:.64}, and ran a box in it"));
    Ok([booted].into_iter().chain(lines.map(|line| Finding::new(Status::Warn, "VM", line))).collect())
}
