//! The command line, the self-checks, launchers, examples and the manual.

#[path = "../support/mod.rs"]
mod support;

mod ci_examples;
mod command_line;
mod doctor;
mod layers;
mod machine;
mod manual;
mod plan;
mod probe;
mod released;
mod shim;
