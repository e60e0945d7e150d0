//! The box's network, against servers that the tests start themselves.

mod aws;
mod clients;
mod forwards;
mod git;
mod github;
mod hosts;
mod inspection;
mod load;
mod login;
mod own_network;
mod parsers;
mod protocols;
mod proxies;
mod roots;
mod secrets;
mod servers;
mod shipper;
mod ssh;
#[path = "../support/mod.rs"]
mod support;
