//! The command line, the self-checks, launchers, examples and the manual.

#[path = "../support/mod.rs"]
mod support;

mod ci_examples;
mod command_line;
mod doctor;
mod machine;
mod manual;
mod probe;
mod shim;
