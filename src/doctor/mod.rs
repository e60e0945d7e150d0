//! What this machine lacks, and the remedy.

/// Lines of advice for a box that failed to start; none if the machine isn't the cause.
pub fn advice() -> Vec<String> {
    Vec::new()
}
