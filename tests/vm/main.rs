//! `--vm`. An emulated guest takes seconds to boot, so each test that boots one checks many things.

#[path = "../harness/lab.rs"]
#[allow(dead_code, reason = "one conversation uses only a part")]
mod lab;
#[path = "../egress/servers/mod.rs"]
mod servers;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/tmux.rs"]
mod tmux;

mod fixture;
mod hostile;
mod link;
mod missing;
mod root;
mod work;
