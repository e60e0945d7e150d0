//! A split index, which holds only what differs from a shared one.

use super::entry::Entry;
use crate::cursor::Cursor;

/// `bitmaps` says which of the shared entries are deleted, and which are replaced by the first own ones.
pub fn join(shared: Vec<Entry>, own: Vec<Entry>, mut bitmaps: Cursor) -> Option<Vec<Entry>> {
    let (mut entries, mut own) = (shared.into_iter().map(Some).collect::<Vec<_>>(), own.into_iter());
    if !bitmaps.0.is_empty() {
        let (deleted, replaced) =
            (set_bits(&mut bitmaps, entries.len())?, set_bits(&mut bitmaps, entries.len())?);
        for position in replaced {
            let path = entries[position].take()?.path;
            entries[position] = Some(Entry { path, ..own.next()? });
        }
        deleted.into_iter().for_each(|position| entries[position] = None);
    }
    let mut entries: Vec<_> = own.chain(entries.into_iter().flatten()).collect();
    entries.sort_by(|a, b| (&a.path, a.stage()).cmp(&(&b.path, b.stage())));
    entries.dedup_by(|later, first| (&later.path, later.stage()) == (&first.path, first.stage()));
    Some(entries)
}

/// The positions that an EWAH bitmap has set, all of which must lie below `limit`.
fn set_bits(cursor: &mut Cursor, limit: usize) -> Option<Vec<usize>> {
    let (_bits, count) = (cursor.number(4)?, cursor.number(4)?);
    let (mut words, _last_marker) = (Cursor(cursor.take(count * 8)?), cursor.number(4)?);
    let (mut positions, mut at) = (Vec::new(), 0_usize);
    while let Some(marker) = words.number(8) {
        let run = at..at.checked_add((marker >> 1 & 0xffff_ffff) * 64)?;
        at = run.end;
        if marker & 1 == 1 {
            positions.extend(Some(run).filter(|run| run.end <= limit)?);
        }
        for _ in 0..marker >> 33 {
            let word = words.number(8)?;
            positions.extend((0..64).filter(|bit| word >> bit & 1 == 1).map(|bit| at.saturating_add(bit)));
            // At once, since a bit of the file becomes eight bytes here.
            if positions.last().is_some_and(|last| *last >= limit) {
                return None;
            }
            at = at.checked_add(64)?;
        }
    }
    Some(positions)
}
