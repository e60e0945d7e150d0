//! One undo: what it will do, in words, and doing it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::node::{Change, Node, Subject};
use super::opened::Checkpointed;
use super::planner::{self, Left, Plan};
use super::timeline::{Cause, Record};
use super::{pins, restore};
use crate::text::printable_path;
use crate::workspace::files::Opener;

pub struct Undo {
    run: Checkpointed,
    actions: Vec<Change>,
    left: BTreeMap<Subject, Left>,
}

impl Undo {
    /// To the start, or to just before a step. `paths` are from the workspace; none means everything.
    pub fn plan(run: Checkpointed, step: Option<u32>, paths: &[PathBuf]) -> Result<Self> {
        let (from, workspace) = (run.timeline.span(step)?.start, &run.timeline.header.workspace);
        Opener::default()
            .open_dir(workspace)
            .with_context(|| format!("cannot open {}", printable_path(workspace)))?;
        let Plan { actions, left } = planner::plan(&run.timeline, &run.store, from, paths, run.now()?)?;
        Ok(Self { run, actions, left })
    }

    /// One line for each thing that it will do. Directories go unsaid where files say enough.
    pub fn describe(&self) -> Vec<String> {
        let parents: BTreeSet<_> = self.actions.iter().filter_map(|it| it.subject.path()?.parent()).collect();
        let is_implied = |action: &Change| {
            let is_parent = action.subject.path().is_some_and(|path| parents.contains(path));
            is_parent && (action.sides().count() == 1 || action.before == action.after)
        };
        let line = |action: &Change| {
            let verb = if action.after.is_some() { "restore" } else { "remove" };
            format!("{verb:<8}{}", self.run.timeline.header.show(&action.subject))
        };
        self.actions.iter().filter(|action| !is_implied(action)).map(line).collect()
    }

    /// What it won't do, and why.
    pub fn explain_left(&self) -> Vec<String> {
        let mut groups: BTreeMap<Left, Vec<String>> = BTreeMap::new();
        for (subject, why) in &self.left {
            groups.entry(*why).or_default().push(self.run.timeline.header.show(subject));
        }
        let line = |(why, names): (Left, Vec<String>)| {
            let list = crate::text::some_of(&names);
            match why {
                Left::ChangedSince => format!(
                    "conflict: {list} changed after the run. To undo a file anyway, move it away and repeat this"
                ),
                Left::WithConflict => format!("left {list}: that can't go back alone"),
                Left::NeverSaved(why) => {
                    format!("left {list}: not saved ({})", self.run.timeline.header.limits.explain(why))
                }
                Left::TooLargeToKeep => format!("left {list}: too large to keep a copy of, or unreadable"),
                Left::MadeByTheBox => {
                    format!("left {list}: the host would act on what the box had put there")
                }
                Left::HoldsOtherFiles => format!("left {list}: not empty"),
                Left::CheckedOutElsewhere => format!("left {list}: another worktree has it checked out"),
                Left::ContentIsGone => {
                    format!("cannot restore {list}: the saved copy or git's object is gone")
                }
                Left::RepositoryIsUnreadable => {
                    format!("cannot restore {list}: the repository is gone or damaged")
                }
            }
        };
        groups.into_iter().map(line).collect()
    }

    pub fn leaves_a_conflict(&self) -> bool {
        self.left.values().any(|why| why.is_failure())
    }

    /// Returns the step that takes this undo back.
    pub fn carry_out(self) -> Result<u32> {
        let Self { mut run, actions, .. } = self;
        restore::keep_present(&run.timeline.header, &run.store, run.now()?, &actions)?;
        let Checkpointed { id, timeline, store, .. } = &mut run;
        pins::add(id, &timeline.header.repositories, store, &actions).context("nothing was changed")?;
        let record = |is_finished| Record { cause: Cause::Undo { is_finished }, changes: actions.clone() };
        timeline.append(record(false)).context("nothing was changed")?;
        // What is about to be replaced must survive a power cut.
        let replaced = actions.iter().filter_map(|action| action.before.as_ref().and_then(Node::content));
        let own = [timeline.file_of(timeline.records.len() - 1), timeline.dir.clone()];
        let files: Vec<_> = replaced.map(|content| store.path(content)).chain(own).collect();
        store.flush(&files).context("nothing was changed: cannot write the copies to disk")?;
        restore::apply(&timeline.header, store, &actions)
            .context("it stopped half-way, and nothing is lost: repeat it once that is put right")?;
        // Without this mark, the next undo only names an earlier step as its own.
        let _ = timeline.replace_last(record(true));
        let is_interrupted = |record: &&Record| matches!(record.cause, Cause::Undo { is_finished: false });
        let attempts = timeline.records.iter().rev().skip(1).take_while(is_interrupted).count();
        Ok(timeline.steps().into_iter().nth_back(attempts).unwrap_or(0))
    }
}
