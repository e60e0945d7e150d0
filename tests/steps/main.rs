//! A run's steps: how they are read and told, and how they are undone.

#[path = "../support/mod.rs"]
mod support;

mod administrator;
mod readers;
mod story;
