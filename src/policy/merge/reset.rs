//! `reset`: drops what a list inherited.

use anyhow::{Result, bail};

use super::Draft;
use crate::text::nearest;

type Clear = fn(&mut Draft<'_>);

const LISTS: &[(&str, Clear)] = &[
    ("filesystem.read", |it| it.policy.filesystem.read.clear()),
    ("filesystem.write", |it| it.policy.filesystem.write.clear()),
    ("filesystem.execute", |it| it.policy.filesystem.execute.clear()),
    ("filesystem.protect", |it| it.policy.filesystem.protect.clear()),
    ("filesystem.hide", |it| it.policy.filesystem.hide.clear()),
    ("toolchains.beside", |it| it.policy.toolchains.beside.clear()),
    ("toolchains.mixed", |it| it.policy.toolchains.mixed.clear()),
    ("toolchains.trees", |it| it.policy.toolchains.trees.clear()),
    ("toolchains.roots", |it| it.policy.toolchains.roots.clear()),
    ("exec.promote", |it| it.policy.exec.promote.clear()),
    ("env.pass", |it| it.policy.env.pass.clear()),
    ("env.set", |it| it.policy.env.set.clear()),
    ("network.allow", |it| it.policy.network.allow.clear()),
    ("network.private", |it| it.policy.network.private.clear()),
    ("network.hosts", |it| it.policy.network.hosts.clear()),
    ("network.ca_files", |it| it.policy.network.ca_files.clear()),
    ("network.host_ports", |it| it.policy.network.host_ports.clear()),
    ("network.publish", |it| it.policy.network.publish.clear()),
    ("network.rule", |it| it.policy.network.rules.clear()),
    ("secrets", |it| it.secrets.clear()),
    ("harness.programs", |it| it.harness.programs.clear()),
    ("harness.args", |it| it.harness.args.clear()),
    ("harness.as_tool", |it| it.harness.as_tool.clear()),
    ("harness.pass", |it| it.harness.pass.clear()),
    ("harness.env", |it| it.harness.env.clear()),
    ("harness.copy", |it| it.harness.copy.clear()),
    ("harness.seed", |it| it.harness.seed.clear()),
    ("harness.login", |it| it.harness.login.clear()),
    ("harness.history", |it| it.harness.history.clear()),
    ("harness.share", |it| it.harness.share.clear()),
    ("harness.private", |it| it.harness.private.clear()),
    ("harness.plugins", |it| it.harness.plugins.clear()),
    ("harness.allow", |it| it.harness.allow.clear()),
    ("harness.telemetry", |it| it.harness.telemetry.clear()),
    ("harness.publish", |it| it.harness.publish.clear()),
    ("promoted.write", |it| it.policy.promoted.write = None),
    ("host", |it| it.policy.host_commands.clear()),
    ("gate.approved", |it| it.policy.gate.approved.clear()),
    ("gate.reviewer", |it| it.policy.gate.reviewer = None),
];

impl Draft<'_> {
    pub(super) fn reset(&mut self, key: &str) -> Result<()> {
        if let Some((_, clear)) = LISTS.iter().find(|(name, _)| *name == key) {
            clear(self);
            return Ok(());
        }
        match key.split('.').collect::<Vec<_>>()[..] {
            ["filesystem" | "exec" | "network", "deny"] => {
                bail!("`{key}` can't be reset: a deny from any layer wins. Remove it where it is written")
            }
            ["secrets", name] => drop(self.secrets.remove(name)),
            ["secrets", name, "hosts"] => {
                self.secrets.entry(name.to_owned()).and_modify(|secret| secret.value.hosts.clear());
            }
            ["host", name] => drop(self.policy.host_commands.remove(name)),
            _ => {
                let names: Vec<_> = LISTS.iter().map(|(name, _)| *name).collect();
                let example = nearest(key, &names).unwrap_or("exec.promote");
                bail!("`{key}` is not a list that can be reset; did you mean `{example}`?")
            }
        }
        Ok(())
    }
}
