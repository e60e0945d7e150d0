//! Finds the layers of a policy and puts them in order.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::layer::{Layer, is_present};
use super::markers::Markers;
use super::profiles::{self, Profile};
use super::values::Anchors;
use super::{Host, PROJECT_FILE, Request, answers};
use crate::text::printable_path;

/// For all users of the machine.
const ADMINISTRATORS_FILE: &str = "/etc/agentbox/config.toml";
const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 256;

/// Why a layer is there. What a file extends has the file's role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    BuiltIn,
    Detected,
    Config,
    /// The project's file, which needs trust.
    Found,
    /// By a flag.
    Named,
    Answers,
}

pub(super) struct Stack<'a> {
    pub layers: Vec<(Role, Layer)>,
    pub harness: Option<&'static Profile>,
    home: &'a Path,
    /// Whether a harness profile that only `extends` names would have a rival.
    needs_one_harness: bool,
    /// The real paths of the files that are being read, outermost first.
    open: Vec<PathBuf>,
    done: Vec<(Role, PathBuf)>,
}

impl<'a> Stack<'a> {
    pub fn gather(request: &Request, host: &'a Host, workspace: &Path) -> Result<Self> {
        let flagged = request.profiles.iter().map(|name| profiles::named(name).context("--profile"));
        let flagged = flagged.collect::<Result<Vec<_>>>()?;
        let mut harnesses = flagged.iter().copied().filter(|profile| profile.is_harness());
        let first = harnesses.next();
        if let Some((first, second)) =
            first.zip(harnesses.find(|it| Some(it.name) != first.map(|it| it.name)))
        {
            bail!("--profile: `{}` and `{}` are both harnesses: name one", first.name, second.name);
        }
        let harness = first.or_else(|| profiles::ALL.iter().find(|profile| profile.starts(&request.command)));
        let mut stack = Self {
            layers: Vec::new(),
            harness,
            home: &host.dirs.home,
            needs_one_harness: harness.is_none() && !request.command.is_empty(),
            open: Vec::new(),
            done: Vec::new(),
        };

        let always = profiles::ALL.iter().filter(|profile| ["default", "protect"].contains(&profile.name));
        for profile in always.chain(harness) {
            stack.push_profile(Role::BuiltIn, profile)?;
        }
        let detected_at = stack.layers.len();
        stack.push_if_present(Role::Config, Path::new(ADMINISTRATORS_FILE))?;
        stack.push_if_present(Role::Config, &host.dirs.config.join("config.toml"))?;
        match &request.policy {
            Some(path) => stack.push_file(Role::Named, &host.anchors().absolute(path))?,
            None => stack.push_if_present(Role::Found, &workspace.join(PROJECT_FILE))?,
        }
        stack.push_if_present(Role::Answers, &answers::file(&host.dirs, workspace))?;
        for profile in flagged {
            stack.push_profile(Role::Named, profile)?;
        }

        stack.refuse_stray_policy(request, host, workspace)?;

        // Last, since any layer can turn it off.
        if stack.layers.iter().rev().find_map(|(_, layer)| layer.document.detect).unwrap_or(true) {
            let end = stack.layers.len();
            let markers = Markers::find(workspace, &host.cwd);
            for profile in profiles::ALL {
                if markers.choose(profile) {
                    stack.push_profile(Role::Detected, profile)?;
                }
            }
            stack.layers[detected_at..].rotate_left(end - detected_at);
        }
        Ok(stack)
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Layer> {
        self.layers.iter().filter(move |(its, _)| *its == role).map(|(_, layer)| layer)
    }

    /// Whoever stands beside an `agentbox.toml` expects its denies to hold.
    fn refuse_stray_policy(&self, request: &Request, host: &Host, workspace: &Path) -> Result<()> {
        let stray = host.cwd.join(PROJECT_FILE);
        let is_settled = host.cwd == workspace || request.policy.is_some() || request.workspace.is_some();
        ensure!(
            is_settled
                || !stray.exists()
                || self.layers.iter().any(|(_, layer)| layer.path() == Some(&stray)),
            "{} would be ignored, since the workspace is {}: move it there, or pass --workspace . to use it",
            printable_path(&stray),
            printable_path(workspace)
        );
        Ok(())
    }

    fn push_profile(&mut self, role: Role, profile: &'static Profile) -> Result<()> {
        if self.layers.iter().any(|(_, layer)| layer.profile().is_some_and(|it| it.name == profile.name)) {
            return Ok(());
        }
        if profile.is_harness() {
            let chosen = self.harness.get_or_insert(profile).name;
            if chosen != profile.name {
                ensure!(
                    !self.needs_one_harness,
                    "the policy extends the harnesses `{chosen}` and `{}`, and the command is neither: \
                     choose one with --profile",
                    profile.name
                );
                return Ok(());
            }
        }
        self.push(role, Layer::built_in(profile)?)
    }

    fn push_if_present(&mut self, role: Role, path: &Path) -> Result<()> {
        if is_present(path)? { self.push_file(role, path) } else { Ok(()) }
    }

    fn push_file(&mut self, role: Role, path: &Path) -> Result<()> {
        let real = crate::paths::resolve(path);
        if self.done.iter().any(|(its, done)| *its == role && *done == real) {
            return Ok(());
        }
        let layer = Layer::file(path)?;
        self.open.push(real);
        self.push(role, layer)?;
        self.done.extend(self.open.pop().map(|real| (role, real)));
        Ok(())
    }

    fn push(&mut self, role: Role, layer: Layer) -> Result<()> {
        for entry in &layer.document.extends {
            match layer.source.check("extends", entry, |name| self.locate(&layer, name))?.value {
                Parent::Profile(profile) => self.push_profile(role, profile)?,
                Parent::File(path) => self.push_file(role, &path)?,
            }
        }
        self.layers.push((role, layer));
        Ok(())
    }

    fn locate(&self, child: &Layer, name: &str) -> Result<Parent> {
        let is_file = name.contains('/') || name.ends_with(".toml");
        let Some(base) = child.path().and_then(Path::parent).filter(|_| is_file) else {
            return profiles::named(name).map(Parent::Profile);
        };
        let path = Anchors { base, home: self.home }.path(name)?;
        let real = path.canonicalize().with_context(|| format!("cannot read {}", printable_path(&path)))?;
        ensure!(real.is_file(), "{} is not a regular file", printable_path(&path));
        if let Some(start) = self.open.iter().position(|open| *open == real) {
            let cycle: Vec<_> =
                self.open[start..].iter().chain([&real]).map(|it| printable_path(it)).collect();
            bail!("the files form a cycle: {}", cycle.join(" extends "));
        }
        ensure!(self.open.len() <= MAX_DEPTH, "the files nest too deep: the greatest depth is {MAX_DEPTH}");
        ensure!(self.done.len() < MAX_FILES, "a policy can have at most {MAX_FILES} files");
        Ok(Parent::File(path))
    }
}

enum Parent {
    Profile(&'static Profile),
    File(PathBuf),
}
