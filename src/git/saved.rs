//! A mirror's files in its run's directory.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;

use super::mirror::Mirror;
use crate::fd::open_exact;
use crate::fuse::Dir;
use crate::policy::protect::served::{Served, Timing, copy_path, state_path};
use crate::state::create_private_dir;
use crate::stored;
use crate::teardown::LastClose;

const BASE_VERSION: u8 = 1;

#[derive(Clone)]
pub struct Saved {
    run_dir: PathBuf,
    number: usize,
}

impl Saved {
    pub fn new(run_dir: &Path, number: usize) -> Self {
        Self { run_dir: run_dir.to_owned(), number }
    }

    /// Those that are not finished.
    pub fn all(run_dir: &Path) -> Vec<Self> {
        let entries = std::fs::read_dir(run_dir.join("git")).into_iter().flatten().flatten();
        let mut numbers: Vec<_> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        let all = numbers.into_iter().map(|number| Self::new(run_dir, number));
        all.filter(|saved| saved.file("setting.json").exists()).collect()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.run_dir.join(state_path(self.number)).join(name)
    }

    fn open(&self, setting: Served) -> io::Result<Mirror> {
        let run_id = self.run_dir.file_name().unwrap_or_default().to_string_lossy();
        Mirror::open(setting, &run_id, &self.run_dir.join(copy_path(self.number)))
    }

    pub fn create(&self, setting: &Served) -> Result<Mirror> {
        create_private_dir(&self.run_dir.join(copy_path(self.number)))?;
        let mut mirror = self.open(setting.clone())?;
        mirror.prepare()?;
        if setting.timing != Timing::Live {
            self.save_base(&mirror)?;
        }
        stored::save(&self.file("setting.json"), setting)?;
        Ok(mirror)
    }

    pub fn save_base(&self, mirror: &Mirror) -> Result<()> {
        std::fs::write(self.file("base.draft"), postcard::to_extend(&mirror.base, vec![BASE_VERSION])?)?;
        Ok(std::fs::rename(self.file("base.draft"), self.file("base"))?)
    }

    pub fn setting(&self) -> Result<Served> {
        stored::load(&self.file("setting.json"))
    }

    /// `workspace` is where that is now, if it may have moved.
    pub fn load(&self, workspace: Option<&Path>) -> Result<Mirror> {
        let mut setting = self.setting()?;
        workspace.into_iter().for_each(|workspace| setting.move_to(workspace));
        let dir = crate::text::printable_path(&setting.dir);
        let mut mirror = self.open(setting).with_context(|| format!("cannot open {dir}"))?;
        if mirror.setting.timing != Timing::Live {
            let data = std::fs::read(self.file("base"))?;
            ensure!(
                data.first() == Some(&BASE_VERSION),
                "its format is unknown here: use the agentbox that wrote it"
            );
            mirror.base = postcard::from_bytes(&data[1..])?;
        }
        Ok(mirror)
    }

    /// Marks changes that should have reached the host already. It needs no free space.
    pub fn mark_overdue(&self) {
        let _ = std::fs::hard_link(self.file("setting.json"), self.file("overdue"));
    }

    pub fn is_overdue(&self) -> bool {
        self.file("overdue").exists()
    }

    pub fn remove(&self) -> io::Result<()> {
        self.retire().and_then(|()| self.remove_retired())
    }

    /// Half a copy would read as other changes, so it first stops counting as one.
    pub fn retire(&self) -> io::Result<()> {
        std::fs::remove_file(self.file("setting.json"))
    }

    pub fn remove_retired(&self) -> io::Result<()> {
        let run = Dir::open(&self.run_dir.canonicalize()?)?;
        // The box's mounts hold the directories above it.
        let info = copy_path(self.number).join("objects/info");
        let info = open_exact(File::open(&self.run_dir)?, &info, OFlags::PATH);
        let _last_close = LastClose::of(info.iter().map(AsFd::as_fd));
        drop(info);
        // What is too deep for this goes with the run's directory.
        let _ = run.remove_tree(state_path(self.number)).and_then(|()| run.remove_dir("git"));
        Ok(())
    }
}
