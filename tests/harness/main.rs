//! The real harnesses in real boxes, against the fake model.

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tmux.rs"]
mod tmux;

mod accident;
mod console;
mod conversations;
mod harnesses;
mod lab;
mod lived_in;
mod logins;
mod others;
mod plugins;
mod screens;
mod settings;
