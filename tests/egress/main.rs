//! The box's network, against servers that the tests start themselves.

mod clients;
mod forwards;
mod git;
mod hosts;
mod inspection;
mod load;
mod login;
mod own_network;
mod parsers;
mod proxies;
mod roots;
mod secrets;
mod servers;
mod shipper;
mod ssh;
#[path = "../support/mod.rs"]
mod support;
