//! Protected files, git in the box, the exit report and review mode.

#[path = "../support/mod.rs"]
mod support;

mod fixture;
mod git;
mod held;
mod host_changes;
mod interrupted;
mod nested;
mod old_state;
mod own_work;
mod planting;
mod protected;
mod report;
mod review;
mod review_property;
mod unfinished;
