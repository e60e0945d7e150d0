//! Reads the project files in which a harness saves the user's answers.

use std::path::Path;

use super::found::{Content, Local, Subject};
use super::host::Reader;
use crate::document::{Format, Node, Table};
use crate::paths::resolve;
use crate::policy::layer::read_regular;

/// In the harness's home.
const DIRECTORY: &str = ".agentbox/project";
const LARGEST_FILE: u64 = 4 << 20;

/// A file that is a link, denied or unreadable stays as it is in the box.
pub fn add(reader: &mut Reader<'_>, path: &Path) {
    let Ok(relative) = path.strip_prefix(&reader.policy.workspace) else { return };
    if !reader.harness.tiers.value || resolve(path) != path || path.is_symlink() || reader.is_denied(path) {
        return;
    }
    let Ok(content) = path.exists().then(|| read_regular(path, LARGEST_FILE)).transpose() else { return };
    let parsed = content.as_ref().map(|bytes| Format::of(path).parse(bytes));
    let Ok(mut node) = parsed.unwrap_or_else(|| Ok(Node::Table(Table::new()))) else { return };
    super::settings::add_rule_twins(reader, &mut node);
    for (place, rule) in reader.twins.clone() {
        node.add_item(&place, rule);
    }
    let target = Path::new(DIRECTORY).join(relative);
    reader.carried.files.insert(target.clone(), Content::Settings(node));
    reader.carried.local.push(Local { path: path.to_owned(), target, content });
}

/// The twins of the repository's rules have no file to go into, unless one of `harness.local` came along.
pub fn name_homeless_rules(reader: &mut Reader<'_>) {
    let Some(path) = reader.harness.local.first().filter(|_| !reader.twins.is_empty()) else { return };
    if reader.carried.local.is_empty() {
        let subject = Subject { name: "the repository's rules about ~/".into(), is_guard: true };
        let file = reader.shown(&path.value);
        reader.lose(
            subject,
            format!("they need {file} to be absent or a plain, valid file; write //PATH in them"),
        );
    }
}
