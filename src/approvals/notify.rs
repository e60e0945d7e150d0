//! `gate.notify`: a program outside the box that is told of each question, for a desktop notice.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::question::Question;
use super::reviewer::{brief, resolve};
use crate::host_program::{Call, End};
use crate::run::Run;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SUMMARY: usize = 200;

/// Returns at once.
pub fn tell(run: &Arc<Run>, id: &str, question: &Question) {
    if run.policy.gate.notify.is_none() {
        return;
    }
    let (run, id, question) = (run.clone(), id.to_owned(), question.clone());
    let work = move || {
        if let Err(error) = call(&run, &id, &question) {
            run.notice(format!("gate.notify failed: {error:#}"));
        }
    };
    // The bell has rung in any case.
    let _ = std::thread::Builder::new().name("notify".into()).spawn(work);
}

fn call(run: &Run, id: &str, question: &Question) -> Result<()> {
    let (policy, plan) = run.current();
    let Some(program) = resolve(policy, plan, "gate.notify", &policy.gate.notify)? else { return Ok(()) };
    // It starts with a word of ours, so it is no option. Notices show markup, so it has none.
    let summary = format!("{:.MAX_SUMMARY$}", question.to_string()).replace('<', "‹").replace('&', "＆");
    let args = [program.args(), &[summary]].concat();
    let stdin = brief(run, id, question)?;
    let call = Call { args: Some(&args), stdin: stdin.as_bytes(), timeout: TIMEOUT, ..Call::default() };
    match program.run(call).map(|output| output.end) {
        // Above that it was killed, as it is when the run ends first.
        Ok(End::Exited(status @ 1..128)) => bail!("it exited with status {status}"),
        _ => Ok(()),
    }
}
