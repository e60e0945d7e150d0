//! A run's steps: how they are read and told, and how they are undone.

#[path = "../support/mod.rs"]
mod support;

mod administrator;
mod bounds;
mod fixture;
mod interrupted;
mod readers;
mod story;
mod turns;
mod undo;
mod undo_property;
