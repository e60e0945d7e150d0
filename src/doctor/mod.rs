//! What this machine lacks, and the remedy.

mod diagnosis;
mod finding;
mod machine;
mod probe;
mod scratch;
mod trial;
mod vm;

use std::path::Path;

pub use self::finding::{Finding, Status};
pub use self::probe::{perform_input, probe, start_as_tool};
pub use self::trial::Trial;
pub use self::vm::try_guest;

/// Everything that `agentbox doctor` reports.
pub fn examine() -> Vec<Finding> {
    let mut findings = diagnosis::diagnose(&machine::Machine::inspect());
    if findings.iter().all(|finding| finding.status != Status::Fail) {
        findings.extend(scratch::try_real_boxes());
    }
    findings
}

/// Lines of advice for a box that failed to start; none if the machine isn't the cause.
pub fn advice() -> Vec<String> {
    let findings = diagnosis::diagnose(&machine::Machine::inspect());
    findings.into_iter().filter(|finding| finding.status == Status::Fail).map(Finding::into_message).collect()
}

/// What `run` should say at its start about this workspace's file system.
pub fn workspace_warning(workspace: &Path) -> Option<String> {
    machine::is_on_windows_drive(workspace).then(|| diagnosis::windows_drive().into_message())
}
