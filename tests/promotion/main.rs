//! Running what the box has built, under W^X.

#[path = "../support/mod.rs"]
mod support;

mod built;
mod hostile;
mod libraries;
mod programs;
mod refusals;
mod requests;
mod scripts;
mod signals;
mod traced;

fn sha256(path: impl AsRef<std::path::Path>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, &std::fs::read(path).unwrap()))
}

fn promotions(sandbox: &support::Sandbox) -> Vec<String> {
    let events = sandbox.events("promote");
    let allowed = events.iter().filter(|event| event["decision"] == "allow");
    allowed.map(|event| event["sha256"].as_str().unwrap().to_owned()).collect()
}
