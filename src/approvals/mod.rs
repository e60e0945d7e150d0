//! Questions that wait for the reviewer or the user.

mod notify;
mod question;
mod reviewer;

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::question::Question;

use crate::audit::{Approval, Decision, Event};
use crate::lock;
use crate::policy::Policy;
use crate::policy::network::{Endpoint, Reach, reach};
use crate::policy::plan::Plan;
use crate::run::Run;
use crate::text::printable;

const MAX_PENDING: usize = 16;
/// For one question: each is a blocked thread.
const MAX_WAITERS: usize = 256;
/// A question is shown whole or refused, since its end may be what matters.
const MAX_QUESTION: usize = 256 << 10;
/// How long the reviewer has a question to itself.
const HEAD_START: Duration = Duration::from_secs(5);
/// How long a CI job waits, once, for a sign that a script will answer.
const CI_GRACE: Duration = Duration::from_secs(2);
const MAX_DENIALS: usize = 16;
const BELL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Once,
    ForRun,
    Always,
    Deny,
    DenyForRun,
}

impl Answer {
    pub fn allows(self) -> bool {
        matches!(self, Self::Once | Self::ForRun | Self::Always)
    }

    fn scope(self) -> &'static str {
        match self {
            Self::Once | Self::Deny => "once",
            Self::ForRun | Self::DenyForRun => "run",
            Self::Always => "always",
        }
    }
}

/// A question as the user sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pending {
    /// The run's id, a dash and a number.
    pub id: String,
    pub question: String,
    #[serde(flatten)]
    pub details: Question,
    /// How many requests one answer settles.
    pub waiting: usize,
    pub seconds_left: u64,
}

pub struct Approvals {
    pub run: Arc<Run>,
    state: Mutex<State>,
    changed: Condvar,
    /// Whether this is a CI job with no terminal.
    in_ci: bool,
}

#[derive(Default)]
struct State {
    open: Vec<Open>,
    /// The answers that outlast their question.
    standing: Vec<(Question, Answer)>,
    /// The last few execs that were refused.
    refusals: Vec<RefusedExec>,
    /// The last few connections that an `allow` entry would have let through.
    denials: Vec<Endpoint>,
    /// Since when the user has been reading the menu.
    held: Option<Instant>,
    asked: u64,
    /// Whether `ps` or `watch` has ever looked.
    attended: bool,
    ci_grace_ends: Option<Instant>,
    last_bell: Option<Instant>,
    told_how_to_answer: bool,
    closed: bool,
}

struct RefusedExec {
    pid: u32,
    question: Question,
    time: Instant,
}

impl RefusedExec {
    fn is_recent(&self) -> bool {
        self.time.elapsed() < Duration::from_secs(2)
    }
}

struct Open {
    id: String,
    question: Question,
    asked: Instant,
    /// False while the reviewer has it to itself.
    shown: bool,
    reviewing: bool,
    /// Each waiter holds a reference.
    allowed: Arc<OnceLock<bool>>,
}

/// While it lives, no question's time runs out.
pub struct Hold<'a>(&'a Approvals);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        if let Some(since) = state.held.take() {
            state.open.iter_mut().for_each(|open| open.asked += since.max(open.asked).elapsed());
        }
        self.0.changed.notify_all();
    }
}

/// Fails unless the reviewer and `gate.notify` exist, and the box has no say in them.
pub fn check_programs(policy: &Policy, plan: &Plan) -> Result<()> {
    reviewer::resolve(policy, plan, "gate.reviewer", &policy.gate.reviewer)?;
    reviewer::resolve(policy, plan, "gate.notify", &policy.gate.notify).map(drop)
}

impl Approvals {
    /// Call it while stdin is still the user's.
    pub fn new(run: &Arc<Run>) -> Self {
        let in_ci = is_unattended_ci(&run.policy);
        Self { run: Arc::clone(run), state: Mutex::default(), changed: Condvar::new(), in_ci }
    }

    /// Asks, logs the answer and returns whether it is yes. Blocks for up to `gate.timeout`.
    pub fn ask(&self, question: Question) -> bool {
        let (policy, plan) = self.run.current();
        if question.is_approved(policy, plan) {
            return true;
        }
        let mut state = lock(&self.state);
        if let Some(allowed) = state.standing_answer(&question) {
            return allowed;
        }
        if let Some(open) = state.open.iter().find(|open| open.question == question) {
            let allowed = Arc::clone(&open.allowed);
            if Arc::strong_count(&allowed) <= MAX_WAITERS {
                drop(self.changed.wait_while(state, |_| allowed.get().is_none()));
            }
            return allowed.get() == Some(&true);
        }
        state.asked += 1;
        let id = format!("{}-{}", self.run.id, state.asked);
        if let Some(by) = state.obstacle(&question) {
            return record(&self.run, &id, &question, Answer::Deny, by);
        }
        let (allowed, reviewing) = (Arc::<OnceLock<bool>>::default(), policy.gate.reviewer.is_some());
        state.open.push(Open {
            id: id.clone(),
            question: question.clone(),
            asked: Instant::now(),
            shown: false,
            reviewing,
            allowed: Arc::clone(&allowed),
        });
        drop(state);
        if reviewing {
            self.await_answer_or_review(&id, &question);
        } else {
            self.await_answer(&id);
        }
        allowed.get() == Some(&true)
    }

    /// [`Self::ask`], for an exec. After a refusal, a shell tries the same program through its other `PATH` entries,
    /// and each try must not be a new question.
    pub fn ask_for_process(&self, pid: u32, question: Question) -> bool {
        let is_retry =
            |refusal: &RefusedExec| refusal.pid == pid && refusal.question == question && refusal.is_recent();
        if lock(&self.state).refusals.iter().any(is_retry) {
            return false;
        }
        let allowed = self.ask(question.clone());
        if !allowed {
            let refusals = &mut lock(&self.state).refusals;
            refusals.drain(..refusals.len().saturating_sub(MAX_PENDING));
            refusals.push(RefusedExec { pid, question, time: Instant::now() });
        }
        allowed
    }

    /// The questions that wait for the user, oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        let mut state = lock(&self.state);
        state.attended = true;
        let describe = |open: &Open| Pending {
            id: open.id.clone(),
            question: open.question.to_string(),
            details: open.question.clone(),
            waiting: Arc::strong_count(&open.allowed) - 1,
            seconds_left: self.run.policy.gate.timeout.value.saturating_sub(open.asked.elapsed()).as_secs(),
        };
        state.open.iter().filter(|open| open.shown).map(describe).collect()
    }

    /// The user's answer. Returns the question, and the file of its rule after "always". If that can't be
    /// written, the question goes on waiting.
    pub fn answer(&self, id: &str, answer: Answer) -> Result<(Question, Option<PathBuf>)> {
        let question = lock(&self.state).question(id)?;
        // Saving waits for the disk, so the lock is free meanwhile.
        let saved = if answer == Answer::Always { Some(question.save_rule(&self.run.policy)?) } else { None };
        lock(&self.state).settle(self, id, answer, "user")?;
        Ok((question, saved))
    }

    /// Allows the connections that wait, and that a grant has opened meanwhile.
    pub fn settle_granted(&self) {
        let is_granted = |open: &&Open| {
            let Question::Net { tier, host, port } = &open.question else { return false };
            let endpoint = Endpoint { host: host.clone(), port: *port };
            matches!(reach(self.run.current().0, *tier, &endpoint), Reach::Open(_))
        };
        let mut state = lock(&self.state);
        while let Some(id) = state.open.iter().find(is_granted).map(|open| open.id.clone()) {
            let _ = state.settle(self, &id, Answer::Once, "a grant");
        }
    }

    pub fn hold(&self) -> Hold<'_> {
        lock(&self.state).held = Some(Instant::now());
        Hold(self)
    }

    pub fn note_denial(&self, endpoint: Endpoint) {
        let denials = &mut lock(&self.state).denials;
        denials.retain(|earlier| *earlier != endpoint);
        denials.insert(0, endpoint);
        denials.truncate(MAX_DENIALS);
    }

    /// The latest first.
    pub fn denials(&self) -> Vec<Endpoint> {
        lock(&self.state).denials.clone()
    }

    /// Denies what still waits, and all that is asked later.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        while let Some(id) = state.open.first().map(|open| open.id.clone()) {
            let _ = state.settle(self, &id, Answer::Deny, "the end of the run");
        }
    }

    /// The first answer wins, so a slow reviewer neither blocks the user nor is wasted.
    fn await_answer_or_review(&self, id: &str, question: &Question) {
        let conclude = |outcome: Result<Option<bool>>| {
            let mut state = lock(&self.state);
            match outcome {
                Ok(Some(true)) => drop(state.settle(self, id, Answer::Once, "reviewer")),
                Ok(Some(false)) => drop(state.settle(self, id, Answer::Deny, "reviewer")),
                Ok(None) => {}
                Err(error) if !state.closed => {
                    self.run.notice(format!("gate.reviewer gave no answer: {error:#}"))
                }
                Err(_) => {}
            }
            state.open.iter_mut().filter(|open| open.id == id).for_each(|open| open.reviewing = false);
            self.changed.notify_all();
        };
        std::thread::scope(|scope| {
            let start = || -> Result<_> {
                let (cancel, keep_going) = std::io::pipe()?;
                let review = move || conclude(reviewer::consult(&self.run, id, question, cancel.as_fd()));
                std::thread::Builder::new().name("reviewer".into()).spawn_scoped(scope, review)?;
                Ok(keep_going)
            };
            let _keep_going = start().map_err(|error| conclude(Err(error)));
            self.await_answer(id);
        });
    }

    /// Shows a question when its time comes, and denies it when that runs out.
    fn await_answer(&self, id: &str) {
        let timeout = self.run.policy.gate.timeout.value;
        let mut state = lock(&self.state);
        while let Some(index) = state.open.iter().position(|open| open.id == id) {
            let Open { asked, shown, reviewing, .. } = state.open[index];
            let mut wait = timeout.saturating_sub(asked.elapsed());
            let mut cause = "timeout";
            let head_start = HEAD_START.min(timeout / 2).saturating_sub(asked.elapsed());
            if reviewing && !head_start.is_zero() {
                wait = head_start;
            } else if !shown {
                state.open[index].shown = true;
                state.ring(&self.run);
                notify::tell(&self.run, id, &state.open[index].question);
            }
            if self.in_ci && !reviewing && !state.attended {
                let ends = *state.ci_grace_ends.get_or_insert_with(|| Instant::now() + CI_GRACE);
                wait = wait.min(ends.saturating_duration_since(Instant::now()));
                cause = "the lack of anyone to ask in CI";
            }
            if wait.is_zero() && state.held.is_some() {
                state = self.wait(state, timeout);
            } else if wait.is_zero() {
                let _ = state.settle(self, id, Answer::Deny, cause);
                if !std::mem::replace(&mut state.told_how_to_answer, true) {
                    let key = self.run.policy.gate.key.value;
                    let here = key.map(|key| format!("{key} in the run's terminal or ")).unwrap_or_default();
                    let hint =
                        format!("{here}`agentbox watch` shows questions, and `agentbox log` lists this one");
                    self.run.notice(format!("a request was denied because no one answered: {hint}"));
                }
            } else {
                state = self.wait(state, wait);
            }
        }
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, time: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
    }
}

fn is_unattended_ci(policy: &Policy) -> bool {
    let is_set = |name: &str| {
        let value = policy.host_env.get(std::ffi::OsStr::new(name));
        value.is_some_and(|value| !["", "0", "false"].iter().any(|off| value == off))
    };
    let marks = ["CI", "JENKINS_URL", "TF_BUILD", "TEAMCITY_VERSION", "KUBERNETES_SERVICE_HOST"];
    marks.into_iter().any(is_set) && !std::io::stdin().is_terminal()
}

/// Logs an answer, and returns whether the action may go ahead.
fn record(run: &Run, id: &str, question: &Question, answer: Answer, by: &str) -> bool {
    let decision = if answer.allows() { Decision::Allow } else { Decision::Deny };
    let (id, question, by, scope) = (id.into(), question.to_string(), by.into(), answer.scope().into());
    run.record(Event::Approval(Approval { decision, id, question, by, scope })) && answer.allows()
}

impl State {
    fn standing_answer(&self, question: &Question) -> Option<bool> {
        let covers = |(asked, answer): &&(Question, Answer)| match answer {
            Answer::Always => asked.rule_covers(question),
            _ => asked == question,
        };
        self.standing.iter().find(covers).map(|(_, answer)| answer.allows())
    }

    /// What keeps a new question from being put.
    fn obstacle(&self, question: &Question) -> Option<&'static str> {
        let obstacles = [
            (self.closed, "the end of the run"),
            (self.open.len() >= MAX_PENDING, "the cap on open questions"),
            (question.to_string().len() > MAX_QUESTION, "the cap on a question's length"),
        ];
        obstacles.into_iter().find_map(|(applies, name)| applies.then_some(name))
    }

    fn position(&self, id: &str) -> Result<usize> {
        let gone =
            || format!("question {} isn't waiting: it was answered, or its time ran out", printable(id));
        self.open.iter().position(|open| open.id == id).with_context(gone)
    }

    fn question(&self, id: &str) -> Result<Question> {
        Ok(self.open[self.position(id)?].question.clone())
    }

    fn settle(&mut self, approvals: &Approvals, id: &str, answer: Answer, by: &str) -> Result<()> {
        let open = self.open.remove(self.position(id)?);
        let allowed = record(&approvals.run, id, &open.question, answer, by);
        let _ = open.allowed.set(allowed);
        approvals.changed.notify_all();
        ensure!(allowed == answer.allows(), "the audit log cannot be written");
        if !matches!(answer, Answer::Once | Answer::Deny) {
            self.standing.push((open.question, answer));
        }
        Ok(())
    }

    fn ring(&mut self, run: &Run) {
        if self.last_bell.is_none_or(|last| last.elapsed() >= BELL_INTERVAL) {
            self.last_bell = Some(Instant::now());
            run.ring_bell();
        }
    }
}
