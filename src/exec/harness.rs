//! Which of the harness's execs stay in its tier.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Result;

use super::call::{Call, MAX_LIST_BYTES};
use super::caller::{Caller, path_of};
use super::program::{ELF_MAGIC, Program};
use crate::fd::open_exact;
use crate::policy::network::wildcard_matches;
use crate::run::Run;
use crate::shebang;
use crate::tier::Tier;

/// A path counts only if no tool could have chosen where it leads: a tool's link to the harness
/// would otherwise start it with the tool's arguments.
pub fn stays(caller: &Caller<'_>, call: &Call, path: &Path) -> Result<bool> {
    // CMD is the harness, whatever it is.
    if caller.pool.first_process.set(caller.call.tid).is_ok() {
        return Ok(true);
    }
    let run = caller.run;
    let real = match path == Path::new("/proc/self/exe") {
        true => Some(path_of(caller.open(Tier::Harness, libc::AT_FDCWD, path, 0)?)?),
        false => run.current().1.fixed_path(path),
    };
    let Some(real) = real else { return Ok(false) };
    let is_own = is_harness_program(run, &real)
        || interprets_harness_program(
            run,
            [path, &real],
            &caller.memory().strings(call.argv, MAX_LIST_BYTES)?.0,
        );
    Ok(is_own && (is_launch(caller, &real)? || !is_marked_as_tool(caller, call)?))
}

/// Whether the harness is only getting started: CMD's process replaces itself, or a launcher script's
/// interpreter starts the native program.
fn is_launch(caller: &Caller<'_>, real: &Path) -> Result<bool> {
    let run = caller.run;
    if caller.pool.first_process.get() == Some(&caller.process_id()?) {
        return Ok(true);
    }
    let is_interpreter = caller.proc_path("exe").read_link().is_ok_and(|own| !is_harness_program(run, &own));
    Ok(is_interpreter && is_harness_program(run, real) && head_of(run, real).starts_with(ELF_MAGIC))
}

fn head_of(run: &Run, real: &Path) -> Vec<u8> {
    let opened = open_exact(run.jail.root(Tier::Harness), real, OFlags::PATH);
    opened.and_then(Program::new).and_then(|program| program.head()).unwrap_or_default()
}

fn is_harness_program(run: &Run, real: &Path) -> bool {
    let mut names = run.policy.harness.iter().flat_map(|harness| &harness.programs);
    run.plan.harness_programs.iter().any(|program| real.starts_with(program))
        || names.any(|name| name.value.is_relative() && real.ends_with(&name.value))
}

fn interprets_harness_program(run: &Run, interpreter: [&Path; 2], argv: &[OsString]) -> bool {
    let script = argv.iter().skip(1).find(|argument| !argument.as_bytes().starts_with(b"-"));
    let script = script.and_then(|script| run.current().1.fixed_path(Path::new(script)));
    let Some(script) = script.filter(|script| is_harness_program(run, script)) else { return false };
    let head = head_of(run, &script);
    // Without this, `cat` on one of the harness's files would count.
    let Some(shebang) = shebang::parse(&head) else { return false };
    shebang.interpreter_name().is_some_and(|name| {
        let is_version_of =
            |path: &&Path| path.file_name().is_some_and(|own| own.as_bytes().starts_with(name.as_bytes()));
        interpreter.iter().any(is_version_of)
    })
}

fn is_marked_as_tool(caller: &Caller<'_>, call: &Call) -> Result<bool> {
    let marks = caller.run.policy.harness.as_ref().map_or(&[][..], |harness| &harness.as_tool);
    if marks.is_empty() {
        return Ok(false);
    }
    let mut memory = caller.memory();
    let (argv, env) =
        (memory.strings(call.argv, MAX_LIST_BYTES)?.0, memory.strings(call.envp, MAX_LIST_BYTES)?.0);
    let is_marked =
        |word: &OsString| marks.iter().any(|mark| wildcard_matches(&mark.value, &word.to_string_lossy()));
    Ok(argv.iter().chain(&env).any(is_marked))
}
