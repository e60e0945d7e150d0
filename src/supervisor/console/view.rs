//! Draws the menu.

/// All text is printable.
pub struct View<'a> {
    pub title: String,
    /// Each row's heading and text.
    pub rows: Vec<(&'static str, &'a str)>,
    pub selected: usize,
    /// Which page of the selected row is shown, if that is too long for the list.
    pub page: usize,
    /// The outcome of the last action, or the line that is being typed.
    pub message: &'a [String],
    pub help: Vec<&'static str>,
}

/// The room that a row's mark and number take.
const MARGIN: usize = 7;

/// Whether the list shows all of a row's text.
pub fn fits(text: &str, columns: usize) -> bool {
    wrap(text, columns.saturating_sub(MARGIN)).len() <= 1
}

/// Counts every character beyond ASCII as wide, so that no line can overflow and hide its end.
fn wrap(text: &str, columns: usize) -> Vec<String> {
    let (mut lines, mut used) = (vec![String::new()], 0);
    for sign in text.chars() {
        let width = if sign.is_ascii() { 1 } else { 2 };
        if used + width > columns.max(2) {
            lines.push(String::new());
            used = 0;
        }
        used += width;
        lines.last_mut().into_iter().for_each(|line| line.push(sign));
    }
    lines
}

impl View<'_> {
    pub fn draw(&self, (columns, rows): (usize, usize)) -> String {
        let wrapped =
            |text: &str| wrap(text, columns.saturating_sub(2)).into_iter().map(|line| format!(" {line}"));
        let mut foot = vec![String::new()];
        foot.extend(self.message.iter().flat_map(|line| wrapped(line)).map(|line| styled("1", &line)));
        foot.extend(self.help.iter().flat_map(|line| wrapped(line)));

        let room = rows.saturating_sub(foot.len() + 1).max(1);
        let whole = self.whole_text(columns, room / 2);
        let mut lines = vec![styled("7", &format!("{:columns$}", wrap(&self.title, columns)[0]))];
        lines.extend(self.list(columns, room.saturating_sub(whole.len())));
        lines.extend(whole.into_iter().chain(foot));
        lines.truncate(rows);
        let placed = (1..).zip(lines).map(|(row, line)| format!("\x1b[{row}H\x1b[K{line}"));
        placed.collect::<String>() + "\x1b[J"
    }

    fn list(&self, columns: usize, room: usize) -> Vec<String> {
        if self.rows.is_empty() {
            return vec![
                String::new(),
                " Nothing waits, nothing was denied, and no server is listening.".into(),
            ];
        }
        let (mut lines, mut selected_line) = (Vec::new(), 0);
        for (index, (heading, text)) in self.rows.iter().enumerate() {
            if index == 0 || self.rows[index - 1].0 != *heading {
                lines.extend([String::new(), styled("1", &format!(" {heading}"))]);
            }
            let number = if index < 9 { (index + 1).to_string() } else { " ".into() };
            let start = wrap(text, columns.saturating_sub(MARGIN)).swap_remove(0);
            let more = if fits(text, columns) { "" } else { "…" };
            if index == self.selected {
                selected_line = lines.len();
                lines.push(styled("1", &format!(" > {number}  {start}{more}")));
            } else {
                lines.push(format!("   {number}  {start}{more}"));
            }
        }
        lines.into_iter().skip((selected_line + 1).saturating_sub(room)).take(room).collect()
    }

    fn whole_text(&self, columns: usize, room: usize) -> Vec<String> {
        let Some((_, text)) = self.rows.get(self.selected).filter(|(_, text)| !fits(text, columns)) else {
            return Vec::new();
        };
        let lines = wrap(text, columns.saturating_sub(2));
        let pages: Vec<_> = lines.chunks(room.saturating_sub(2).max(1)).collect();
        let page = self.page % pages.len();
        let mut shown = vec![String::new()];
        shown.extend(pages[page].iter().map(|line| format!(" {line}")));
        if pages.len() > 1 {
            shown.push(styled("7", &format!(" page {} of {}: Space shows the next ", page + 1, pages.len())));
        }
        shown
    }
}

fn styled(style: &str, text: &str) -> String {
    format!("\x1b[{style}m{text}\x1b[m")
}
