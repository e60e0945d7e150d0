//! Checks the text of single values and gives them their types.

use std::net::IpAddr;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;

use crate::paths::tidy;
use crate::text::is_invisible;

/// Where relative paths and `~` start.
#[derive(Clone, Copy)]
pub struct Anchors<'a> {
    pub base: &'a Path,
    pub home: &'a Path,
}

impl Anchors<'_> {
    pub fn absolute(&self, path: &Path) -> PathBuf {
        tidy(&path.strip_prefix("~").map_or_else(|_| self.base.join(path), |rest| self.home.join(rest)))
    }

    /// A spelling that promises an expansion is refused unless a file really has that name, since a
    /// `deny` that matches nothing would fail in silence.
    pub fn path(&self, written: impl AsRef<Path>) -> Result<PathBuf> {
        let text = written.as_ref().to_string_lossy();
        ensure!(!text.is_empty(), "the path is empty; the workspace is \".\"");
        ensure!(!text.contains('\0'), "a path can't contain a NUL character");
        let path = self.absolute(written.as_ref());
        match misspelling(&text) {
            Some(why) if path.symlink_metadata().is_err() => bail!("`{text}` {why}"),
            _ => Ok(path),
        }
    }

    /// A bare name stays one; anything with a slash is a path.
    pub fn program(&self, text: &str) -> Result<PathBuf> {
        if text.contains('/') {
            return self.path(text);
        }
        ensure!(!["", ".", "..", "~"].contains(&text), "`{text}` is not a program's name");
        ensure!(
            !text.contains(|c: char| c.is_whitespace()
                || c.is_control()
                || is_invisible(c)
                || "*?,".contains(c)),
            "`{text}` is not one program's name: arguments and patterns are never matched"
        );
        Ok(text.into())
    }

    /// A command for the host, with `~/` expanded in its program.
    pub fn command(&self, argv: &[String]) -> Result<Vec<String>> {
        let mut argv = command_line(argv)?;
        if argv[0].contains('/') {
            let program = self.path(&argv[0])?.into_os_string().into_string();
            argv[0] = program.map_err(|_| anyhow!("the program's path is not UTF-8"))?;
        } else {
            ensure!(!argv[0].contains(' '), "no shell runs `{}`: give each argument its own string", argv[0]);
        }
        Ok(argv)
    }

    pub fn promote_glob(&self, text: &str) -> Result<String> {
        ensure!(!text.trim().is_empty(), "the pattern is empty");
        ensure!(!text.starts_with('$'), "`{text}` {VARIABLE}");
        ensure!(
            !text.starts_with('!'),
            "`{text}`: a pattern can't exclude; use `reset`, then list what stays"
        );
        let mut rest = text.trim_start_matches("./");
        let mut glob = String::new();
        if rest.starts_with("../") {
            let mut dir = self.base;
            while let Some(shorter) = rest.strip_prefix("../") {
                (dir, rest) = (dir.parent().unwrap_or(dir), shorter);
            }
            glob = escape_glob(dir.to_string_lossy().trim_end_matches('/')) + "/";
        }
        glob.push_str(rest);
        if glob.is_empty() || glob.ends_with('/') {
            glob.push_str("**");
        }
        Ok(glob)
    }
}

pub fn parse_glob(glob: &str) -> Result<globset::Glob> {
    Ok(globset::GlobBuilder::new(glob).literal_separator(true).build()?)
}

const VARIABLE: &str =
    "has a variable, and those are not expanded: write ~ for your home, or the path itself";

fn misspelling(text: &str) -> Option<&'static str> {
    // Every start checks the built-in profiles' paths, which are all this plain.
    if text
        .trim_start_matches("~/")
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte))
    {
        None
    } else if text.contains('$') {
        Some(VARIABLE)
    } else if text.contains(['*', '?', '[', '{']) {
        Some(
            "is a glob, but the kernel's rules hold on single files and directories, so a file made later \
             would escape it: name each path, or their directory",
        )
    } else if text.starts_with('~') && text != "~" && !text.starts_with("~/") {
        Some("names another user's home or lacks a slash: write ~/ for yours, or the full path")
    } else if text.contains('\\') {
        Some("has a backslash: separate directories with /")
    } else if text.trim() != text || text.contains(|c: char| c.is_control() || is_invisible(c)) {
        Some("has a stray space or an invisible character: remove it")
    } else {
        None
    }
}

/// A glob that matches only this text.
pub fn escape_glob(text: &str) -> String {
    globset::escape(text).replace('\\', "\\\\")
}

/// A path strictly below the harness's home, made relative to it.
pub fn in_harness_home(text: &str) -> Result<PathBuf> {
    let relative = text.strip_prefix("~/").unwrap_or(text);
    if let Some(why) = misspelling(relative) {
        bail!("`{text}` {why}");
    }
    let path: PathBuf = Path::new(relative).components().filter(|part| *part != Component::CurDir).collect();
    let is_below = path.components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(
        is_below && path.file_name().is_some() && text != "~",
        "`{text}` must be below the harness's home: write a relative path without `..`"
    );
    Ok(path)
}

pub fn plain_text(text: &str) -> Result<String> {
    ensure!(!text.contains('\0'), "it can't contain a NUL character");
    Ok(text.to_owned())
}

pub fn command_line(argv: &[String]) -> Result<Vec<String>> {
    ensure!(argv.first().is_some_and(|program| !program.is_empty()), "the command needs a program");
    argv.iter().map(|argument| plain_text(argument)).collect()
}

pub fn variable_pattern(text: &str) -> Result<String> {
    ensure!(
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_*.-".contains(c)),
        "`{}` is not a variable's name: use letters, digits and _, with no $ or =",
        text.split_inclusive('=').next().unwrap_or_default()
    );
    Ok(text.to_owned())
}

pub fn variable(text: &str) -> Result<String> {
    ensure!(!text.contains('*'), "`{text}` must name one variable, so it can't have a *");
    variable_pattern(text)
}

pub fn assignment(name: &str, value: &str) -> Result<(String, String)> {
    Ok((variable(name)?, plain_text(value)?))
}

pub fn address(text: &str) -> Result<IpAddr> {
    text.trim().parse().map_err(|_| anyhow!("`{text}` is not an IP address"))
}

pub fn address_range(text: &str) -> Result<IpNet> {
    let range = text.trim().parse::<IpNet>().ok().or_else(|| address(text).ok().map(IpNet::from));
    Ok(range.with_context(|| format!("`{text}` is not an address or a range such as 10.1.0.0/16"))?.trunc())
}

pub fn duration(text: &str) -> Result<Duration> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    // The parser reads a capital M as months, which nobody means here.
    let parsed = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    let duration = parsed.with_context(|| format!("`{text}` is not a duration such as 90s, 10m or 2h"))?;
    ensure!(!duration.is_zero() && duration <= YEAR, "`{text}` must be above zero and at most a year");
    Ok(duration)
}

pub fn size(text: &str) -> Result<u64> {
    let invalid = || anyhow!("`{text}` is not a size such as 512M or 8G");
    let upper = text.trim().to_uppercase();
    let (number, unit) = upper.split_at(upper.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(upper.len()));
    let shift = match unit {
        "" | "B" => 0,
        "K" | "KB" | "KI" | "KIB" => 10,
        "M" | "MB" | "MI" | "MIB" => 20,
        "G" | "GB" | "GI" | "GIB" => 30,
        "T" | "TB" | "TI" | "TIB" => 40,
        _ => return Err(invalid()),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| invalid())? * 2f64.powi(shift);
    ensure!(bytes >= 2f64.powi(20), "`{text}` is under 1M, in which nothing can run: is the unit missing?");
    ensure!(bytes < 2f64.powi(62), "`{text}` is too large");
    Ok(bytes as u64)
}

pub fn identity(text: &str) -> Result<GitIdentity> {
    let parts = text.trim().strip_suffix('>').and_then(|rest| rest.split_once('<'));
    let is_plain =
        |part: &str| !part.is_empty() && !part.contains(|c: char| c.is_control() || "<>".contains(c));
    match parts.map(|(name, email)| (name.trim(), email.trim())) {
        Some((name, email)) if is_plain(name) && is_plain(email) => {
            Ok(GitIdentity { name: name.to_owned(), email: email.to_owned() })
        }
        _ => bail!("`{text}` is not of the form \"Name <email>\""),
    }
}

#[derive(Debug, Clone)]
pub struct GitIdentity {
    pub name: String,
    pub email: String,
}
