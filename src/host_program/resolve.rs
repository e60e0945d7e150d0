//! Finds a program of the host's, and makes sure that the box has no say in what it runs.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::HostProgram;
use crate::paths::{is_program, on_path};
use crate::policy::Policy;
use crate::policy::plan::{Environment, Plan};
use crate::shebang;
use crate::text::printable_path;

/// The cause of an error where the program is simply absent: `error.is::<NotFound>()`.
#[derive(Debug)]
pub struct NotFound(PathBuf);

impl std::fmt::Display for NotFound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "there is no program {} on the host: install it, or give its path", printable_path(&self.0))
    }
}

impl std::error::Error for NotFound {}

impl HostProgram {
    /// `setting` names it in errors, such as `gate.reviewer`. A leading `~/` in any word is the home.
    pub fn resolve(policy: &Policy, plan: &Plan, setting: &str, argv: &[String]) -> Result<Self> {
        let expand = |word: &String| match word.strip_prefix("~/") {
            Some(rest) => policy.dirs.home.join(rest).to_string_lossy().into_owned(),
            None => word.clone(),
        };
        let mut words = argv.iter().map(expand);
        let name = words.next().with_context(|| format!("{setting} names no program"))?;
        let args: Vec<_> = words.collect();
        let host = Resolver { policy, plan };
        let check = || -> Result<PathBuf> {
            let path = host.locate(Path::new(&name))?;
            host.check_command(&path, &args.iter().map(String::as_bytes).collect::<Vec<_>>(), 0)?;
            Ok(path)
        };
        Ok(Self { path: check().with_context(|| setting.to_owned())?, args, env: host.environment() })
    }
}

struct Resolver<'a> {
    policy: &'a Policy,
    plan: &'a Plan,
}

impl Resolver<'_> {
    /// Passes over directories of `PATH` that the box can write, as the program's own `PATH` will.
    fn locate(&self, name: &Path) -> Result<PathBuf> {
        let candidates: Vec<PathBuf> = if name.as_os_str().as_bytes().contains(&b'/') {
            vec![self.policy.workspace.join(name)]
        } else {
            on_path(self.policy.search_path(), name.as_os_str()).collect()
        };
        let in_safe_dir = |path: &&PathBuf| !path.parent().is_some_and(|dir| self.plan.box_can_alter(dir));
        let mut found = candidates.iter().filter(|path| is_program(path));
        let path = found.clone().find(in_safe_dir).or_else(|| found.next());
        let path = path.ok_or_else(|| NotFound(name.to_owned()))?;
        self.check_paths(std::iter::once(path.as_path()))?;
        Ok(path.clone())
    }

    /// Checks what a located program would go on to run or read: its arguments and its interpreter.
    fn check_command(&self, program: &Path, args: &[&[u8]], depth: usize) -> Result<()> {
        if depth > shebang::MAX_INTERPRETERS {
            bail!("{} has too many levels of interpreters", printable_path(program));
        }
        self.check_paths(args.iter().flat_map(|arg| self.paths_in(arg)))?;
        let mut start = Vec::new();
        if let Ok(file) = File::open(program) {
            file.take(shebang::HEAD_SIZE as u64).read_to_end(&mut start)?;
        }
        let words: Vec<&[u8]> = match shebang::parse(&start) {
            Some(line) => {
                // `env -S` splits the argument, so each of its words may name something.
                let words = line.argument.unwrap_or_default().as_bytes().split(u8::is_ascii_whitespace);
                let interpreter = line.interpreter.as_os_str().as_bytes();
                std::iter::once(interpreter).chain(words.filter(|word| !word.is_empty())).collect()
            }
            None if program.ends_with("env") => {
                args.iter().copied().skip_while(|arg| arg.starts_with(b"-") || arg.contains(&b'=')).collect()
            }
            None => Vec::new(),
        };
        match words.split_first().map(|(next, args)| (self.locate(as_path(next)), args)) {
            Some((Ok(next), args)) => self.check_command(&next, args, depth + 1),
            Some((Err(error), _)) if !error.is::<NotFound>() || start.starts_with(b"#!") => Err(error),
            _ => Ok(()),
        }
    }

    fn check_paths<'p>(&self, mut paths: impl Iterator<Item = &'p Path>) -> Result<()> {
        match paths.find(|path| self.plan.box_can_alter(path)) {
            Some(path) => bail!(
                "it runs on the host, and the box can change {}: keep that outside the workspace and \
                 every `write` grant",
                printable_path(path)
            ),
            None => Ok(()),
        }
    }

    /// The absolute paths that a word may name: all of it, or a part as in `--file=/x` or `cat /x`.
    /// The workspace is looked for by name, since its path may itself hold a separator.
    fn paths_in<'w>(&self, word: &'w [u8]) -> impl Iterator<Item = &'w Path> + use<'w> {
        let separator = |byte: &u8| byte.is_ascii_whitespace() || b"=:,;'\"<>|&()@".contains(byte);
        let workspace = self.policy.workspace.as_os_str().as_bytes();
        let in_workspace = memchr::memmem::find(word, workspace).map(|start| {
            let rest = &word[start + workspace.len()..];
            &word[start..start + workspace.len() + rest.iter().position(separator).unwrap_or(rest.len())]
        });
        word.split(separator)
            .chain([word])
            .chain(in_workspace)
            .filter(|part| part.starts_with(b"/"))
            .map(as_path)
    }

    /// The user's variables, less every entry that leads to something that the box can change: an
    /// active venv's `PATH`, a project's `PYTHONPATH`.
    fn environment(&self) -> Environment {
        let keep = |(name, value): (&OsString, &OsString)| {
            let safe = |entry: &&[u8]| {
                (name != "PATH" || entry.starts_with(b"/")) && self.check_paths(self.paths_in(entry)).is_ok()
            };
            let entries: Vec<_> = value.as_bytes().split(|byte| *byte == b':').filter(safe).collect();
            (!entries.is_empty()).then(|| (name.clone(), OsString::from_vec(entries.join(&b':'))))
        };
        let mut env: Environment = self.policy.host_env.iter().filter_map(keep).collect();
        env.remove(OsStr::new("OLDPWD"));
        env.insert("PWD".into(), "/".into());
        env
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
