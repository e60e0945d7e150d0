//! The supervisor's answers to a guest, whose kernel may be hostile.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::messages::{Call, MAX_CALL};
use crate::approvals::{Approvals, Question};
use crate::audit::{Decision, Event};
use crate::control::{Handlers, box_socket};
use crate::frames::Transfer;
use crate::status::{KILLED, OWN_FAILURE};
use crate::text::printable;
use crate::tier::Tier;

/// How long a whole call may take to arrive, or its reply to be taken.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_NOTICES: usize = 100;
/// In characters and lines, of a notice or a reason.
const MAX_WIDTH: usize = 500;
const MAX_LINES: usize = 20;

pub struct Calls {
    approvals: Arc<Approvals>,
    handlers: Arc<dyn Handlers>,
    notices: AtomicUsize,
}

impl Calls {
    pub fn new(approvals: &Arc<Approvals>, handlers: &Arc<dyn Handlers>) -> Self {
        Self {
            approvals: Arc::clone(approvals),
            handlers: Arc::clone(handlers),
            notices: AtomicUsize::new(0),
        }
    }

    /// A call that is refused gets no reply, which the guest takes for a no.
    pub fn serve(&self, socket: &UnixStream) {
        let _ = self.answer(socket);
    }

    fn answer(&self, socket: &UnixStream) -> Result<()> {
        let run = &*self.approvals.run;
        let call = serde_json::from_slice(&Transfer::new(socket, Some(TIMEOUT)).receive(MAX_CALL, 0)?.0)?;
        let known = |tier: Tier| run.policy.tiers().contains(&tier).then_some(tier).context("no such tier");
        match call {
            Call::Exec(mut exec) => {
                // The host counts the steps, and holds each until its checkpoint is taken.
                let is_step = exec.command && exec.decision == Decision::Allow && run.policy.has_steps();
                exec.step = if is_step { run.steps.begin_command() } else { None };
                reply(socket, &run.record_for_guest(&Event::Exec(exec)))
            }
            Call::Promote(promote) => reply(socket, &run.record_for_guest(&Event::Promote(promote))),
            Call::Ask(Question::Net { .. } | Question::Host { .. }, _) => bail!("only the host asks that"),
            Call::Ask(question, Some(pid)) => reply(socket, &self.approvals.ask_for_process(pid, question)),
            Call::Ask(question, None) => reply(socket, &self.approvals.ask(question)),
            Call::Notice(text) => {
                if self.notices.fetch_add(1, Ordering::Relaxed) < MAX_NOTICES {
                    run.notice(quoted(&text));
                }
                reply(socket, &())
            }
            Call::Stop { at_limit, reason } => {
                run.stop(if at_limit { KILLED } else { OWN_FAILURE }, quoted(&reason));
                Ok(())
            }
            Call::Routes { known } => reply(socket, &run.routes.after(known)),
            Call::Control(tier) => {
                box_socket::serve_for_guest(&self.approvals, &*self.handlers, known(tier)?, socket);
                Ok(())
            }
            Call::Socket(tier, kind) => {
                let made = run.jail.socket(known(tier)?, kind)?;
                Ok(Transfer::new(socket, Some(TIMEOUT)).send(b"null", &[made.as_fd()])?)
            }
        }
    }
}

fn reply(socket: &UnixStream, reply: &impl Serialize) -> Result<()> {
    Ok(Transfer::new(socket, Some(TIMEOUT)).send(&serde_json::to_vec(reply)?, &[])?)
}

/// Every line is marked, so that none can pass for the supervisor's.
fn quoted(text: &str) -> String {
    let lines = text.lines().filter(|line| !line.trim().is_empty()).take(MAX_LINES);
    let marked: Vec<String> =
        lines.map(|line| format!("the VM says: {:.MAX_WIDTH$}", printable(line.trim_end()))).collect();
    if marked.is_empty() { "the VM says nothing more".into() } else { marked.join("\nagentbox: ") }
}
