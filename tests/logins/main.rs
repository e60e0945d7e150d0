//! Logins and signed requests, against providers that the tests start themselves.

mod capture;
mod provider;
mod refresh;
#[path = "../egress/servers/mod.rs"]
mod servers;
mod stored;
#[path = "../support/mod.rs"]
mod support;
