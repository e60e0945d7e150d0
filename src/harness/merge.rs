//! The three-way merge of a settings file, so that the host's changes and the box's both last.

use crate::document::{Node, Table};
use crate::policy::tables::harness::{Meaning, Meanings};

/// One value on the three sides. `None` is a key that is absent.
#[derive(Clone, Copy)]
pub struct Sides<'a> {
    /// The host's at the last start.
    pub before: Option<&'a Node>,
    pub host: Option<&'a Node>,
    pub boxed: Option<&'a Node>,
}

/// Where both sides changed a value, the host's holds. So it does for every guard that the host has.
pub fn merge(sides: Sides<'_>, meanings: Meanings<'_>, place: &mut Vec<String>) -> Option<Node> {
    let Sides { before, host, boxed } = sides;
    let is_guard = meanings.covers(Meaning::Guards, place);
    // Most of a harness's state is the box's alone.
    if before.is_none() && host.is_none() && !is_guard && !meanings.lies_below(Meaning::Guards, place) {
        return boxed.cloned();
    }
    let empty = Table::new();
    let table = |node| as_table(node, &empty);
    if let (Some(old), Some(new), Some(own)) = (table(before), table(host), table(boxed)) {
        if host.is_none() && old.keys().any(|key| is_essential(meanings, place, key)) {
            return None;
        }
        let mut merged = Table::new();
        let mut keys: Vec<_> = new.keys().chain(own.keys().filter(|key| !new.contains_key(*key))).collect();
        // In a table of rules the last that matches holds, so the host's come last.
        if is_guard {
            keys.rotate_left(new.len());
        }
        for key in keys {
            place.push(key.clone());
            let sides = Sides { before: old.get(key), host: new.get(key), boxed: own.get(key) };
            merged.extend(merge(sides, meanings, place).map(|value| (key.clone(), value)));
            place.pop();
        }
        let is_kept = !merged.is_empty() || plain(sides).is_some();
        return is_kept.then_some(Node::Table(merged));
    }
    let are_words = meanings.covers(Meaning::Commands, place);
    match (items(before), items(host), items(boxed)) {
        (Some(old), Some(new), Some(own))
            if !are_words && (is_guard || (host != before && boxed != before)) =>
        {
            let was_removed = |item: &Node| !is_guard && old.contains(item) && !own.contains(item);
            let added = own.iter().filter(|item| !old.contains(item) && !new.contains(item));
            let merged: Vec<_> = new.iter().filter(|item| !was_removed(item)).chain(added).cloned().collect();
            (!merged.is_empty() || plain(sides).is_some()).then_some(Node::List(merged))
        }
        _ if is_guard && (host.is_some() || meanings.names(Meaning::Guards, place)) => host.cloned(),
        _ => plain(sides).cloned(),
    }
}

/// For a file of lines: the host's text, then whatever the box has appended.
pub fn merge_lines(Sides { before, host, boxed }: Sides<'_>) -> Option<Node> {
    let [before, host, boxed] =
        [before, host, boxed].map(|node| node.and_then(Node::text).unwrap_or_default());
    let known = if boxed.starts_with(host) && host.starts_with(before) { host } else { before };
    let appended = boxed.strip_prefix(known).unwrap_or_default().trim_start_matches('\n');
    let separator = if host.is_empty() || host.ends_with('\n') || appended.is_empty() { "" } else { "\n" };
    let merged = format!("{host}{separator}{appended}");
    (!merged.is_empty()).then_some(Node::Text(merged))
}

/// Whether a table below the top, such as a server's, means nothing without this key.
fn is_essential(meanings: Meanings<'_>, table: &[String], key: &str) -> bool {
    let place = [table, &[key.to_owned()]].concat();
    !table.is_empty() && [Meaning::Commands, Meaning::Urls].iter().any(|it| meanings.names(*it, &place))
}

fn plain(Sides { before, host, boxed }: Sides<'_>) -> Option<&Node> {
    if host == before { boxed } else { host }
}

/// An absent value counts as an empty table, and any other kind as none.
fn as_table<'a>(node: Option<&'a Node>, empty: &'a Table) -> Option<&'a Table> {
    match node {
        None => Some(empty),
        Some(Node::Table(table)) => Some(table),
        Some(_) => None,
    }
}

fn items(node: Option<&Node>) -> Option<&[Node]> {
    match node {
        None => Some(&[]),
        Some(Node::List(items)) => Some(items),
        Some(_) => None,
    }
}
