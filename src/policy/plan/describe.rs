//! The plan as text.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use super::{Access, GuardKind, MountKind, Plan};
use crate::text::{printable, printable_path};

impl Plan {
    /// The text of `--dry-run`. It names variables without their values, which may be secret.
    pub fn describe(&self) -> String {
        let mut text = String::from("mounts\n");
        for mount in &self.mounts {
            let access = match (&mount.kind, mount.kind.access()) {
                (MountKind::Symlink(_), _) => "link",
                (MountKind::Overlay { .. }, _) => "review",
                (_, Access::Read) => "read",
                (_, Access::Write) => "write",
                (_, Access::Execute) => "execute",
            };
            let target = printable_path(&mount.target);
            let _ = writeln!(text, "  {access:8} {target:40} {} ({})", mount.basis, mount.origin);
        }
        text.push_str("guards\n");
        for guard in &self.guards {
            let kind = match guard.kind {
                GuardKind::Pin => "pin",
                GuardKind::Hold => "hold",
                GuardKind::Protect => "protect",
                GuardKind::Hide => "hide",
                GuardKind::Deny => "deny",
            };
            let path = printable_path(&guard.path);
            let _ = writeln!(text, "  {kind:8} {path:40} {} ({})", guard.basis, guard.origin);
        }
        let names = |env: &super::Environment| env.keys().map(|name| printable(name.as_bytes())).collect();
        let lists: [(&str, Vec<String>); 7] = [
            ("kept empty", self.empty_paths.iter().map(|path| printable_path(path)).collect()),
            (
                "written into the harness's home",
                self.home_files.iter().map(|file| printable_path(&file.target)).collect(),
            ),
            ("hidden from tools", self.harness_only.iter().map(|path| printable_path(path)).collect()),
            ("variables", names(&self.env)),
            ("variables of the harness", names(&self.harness_env)),
            ("directory", vec![printable_path(&self.directory)]),
            ("program", self.program.iter().map(|path| printable_path(path)).collect()),
        ];
        for (title, items) in lists.iter().filter(|(_, items)| !items.is_empty()) {
            let _ = writeln!(text, "{title}\n  {}", items.join(" "));
        }
        text
    }
}
