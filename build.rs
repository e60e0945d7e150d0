//! Embeds `policies/*.toml`, with an index so that a run parses only the profiles that it uses.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=policies");
    // One library less to load, at each of a run's two starts of this program.
    if env::var("CARGO_CFG_TARGET_ENV")? == "gnu" {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
    let mut names = Vec::new();
    for entry in fs::read_dir("policies")? {
        names.extend(entry?.file_name().to_string_lossy().strip_suffix(".toml").map(str::to_owned));
    }
    names.sort();

    let mut table = String::new();
    for name in names {
        let text = fs::read_to_string(format!("policies/{name}.toml"))?;
        let (commands, markers) = (top_level_list(&text, "commands"), top_level_list(&text, "markers"));
        let index = format!("commands: &{commands}, markers: &{markers}");
        writeln!(table, "Profile {{ name: {name:?}, {index}, text: {text:?} }},")?;
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("profiles.rs"), format!("&[{table}]"))?)
}

/// A one-line TOML list of plain strings is also a Rust array. A test holds this against the real parser.
fn top_level_list<'a>(text: &'a str, key: &str) -> &'a str {
    text.lines()
        .take_while(|line| !line.starts_with('['))
        .find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('=')?.split('#').next())
        .unwrap_or("[]")
}
