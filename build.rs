//! Embeds the profiles, and links the program so that it starts quickly.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    embed_profiles(&out)?;
    // One library less to load, at each of a run's two starts of this program.
    if env::var("CARGO_CFG_TARGET_ENV")? == "gnu" {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
    if env::var("PROFILE")? == "release" {
        // Each is left out where it doesn't work: mold takes no such script, and glibc before 2.36 no such table.
        for argument in [order_functions(&out)?, "-Wl,-z,pack-relative-relocs".into()] {
            if links_and_runs(&out, &argument)? {
                println!("cargo::rustc-link-arg-bins={argument}");
            }
        }
    }
    Ok(())
}

/// Puts the code of a run's start and exit side by side. The kernel maps code 64 KiB at a time, so
/// scattered it would cost a fault for every piece of the program.
fn order_functions(out: &Path) -> Result<String, Box<dyn Error>> {
    println!("cargo::rerun-if-changed=link-order.txt");
    let mut script = String::from("SECTIONS { .text.start : {\n");
    for name in fs::read_to_string("link-order.txt")?.lines() {
        writeln!(script, "*(.text.{name} .text.unlikely.{name})")?;
    }
    fs::write(out.join("order.ld"), script + "} } INSERT BEFORE .text;\n")?;
    Ok(format!("-T{}", out.join("order.ld").display()))
}

fn links_and_runs(out: &Path, argument: &str) -> Result<bool, Box<dyn Error>> {
    fs::write(out.join("probe.rs"), "fn main() {}")?;
    let mut probe = Command::new(env::var("RUSTC")?);
    probe.current_dir(out).args(["probe.rs", "--target", &env::var("TARGET")?]);
    probe.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split('\x1f').filter(|flag| !flag.is_empty()));
    probe.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let works = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    Ok(works(probe.arg(format!("-Clink-arg={argument}"))) && works(&mut Command::new(out.join("probe"))))
}

/// With an index, so that a run parses only the profiles that it uses.
fn embed_profiles(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=policies");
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
    Ok(fs::write(out.join("profiles.rs"), format!("&[{table}]"))?)
}

/// A one-line TOML list of plain strings is also a Rust array. A test holds this against the real parser.
fn top_level_list<'a>(text: &'a str, key: &str) -> &'a str {
    text.lines()
        .take_while(|line| !line.starts_with('['))
        .find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('=')?.split('#').next())
        .unwrap_or("[]")
}
