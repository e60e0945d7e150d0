//! The lists in `check`'s text.

use std::fmt;

use crate::text::printable;

const WIDTH: usize = 100;

pub fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// A label, then items that wrap below the first.
pub fn row(f: &mut fmt::Formatter<'_>, label: &str, items: &[impl ToString]) -> fmt::Result {
    let mut line = label.to_owned();
    for (index, item) in items.iter().enumerate() {
        let item = printable(item.to_string()) + if index + 1 < items.len() { "," } else { "" };
        if index > 0 && line.len() + item.len() >= WIDTH {
            writeln!(f, "{line}")?;
            line = " ".repeat(label.len());
        }
        line = format!("{line} {item}");
    }
    writeln!(f, "{line}{}", if items.is_empty() { " none" } else { "" })
}
