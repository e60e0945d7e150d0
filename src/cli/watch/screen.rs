//! The terminal that `watch` draws on: styled lines, and panels of them.

use std::io::{self, Write};
use std::iter::{once, repeat_with};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::{Color, StyledContent, Stylize};
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen,
};
use crossterm::{execute, queue};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// What a panel's border and padding take of its width.
pub const FRAME_WIDTH: usize = 4;
/// What its border takes of its height.
pub const FRAME_HEIGHT: usize = 2;

pub type Span = StyledContent<String>;
pub type Line = Vec<Span>;

/// Holds the terminal in raw mode, on its alternate screen, until it is dropped.
#[derive(Default)]
pub struct Screen {
    size: (u16, u16),
    shown: Vec<Line>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self::default();
        execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, Hide)?;
        Ok(screen)
    }

    /// `draw` gets the width and the height. Only the lines that changed are written.
    pub fn show(&mut self, draw: impl FnOnce(usize, usize) -> Vec<Line>) -> io::Result<()> {
        let size = terminal::size()?;
        if std::mem::replace(&mut self.size, size) != size {
            self.shown.clear();
        }
        let (lines, mut output) = (draw(size.0.into(), size.1.into()), Vec::new());
        for (row, line) in (0..size.1).zip(&lines) {
            if self.shown.get(usize::from(row)) != Some(line) {
                queue!(output, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
                for span in cut(line, size.0.into()) {
                    write!(output, "{span}")?;
                }
            }
        }
        self.shown = lines;
        io::stdout().write_all(&output)?;
        io::stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), Show, EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

pub struct Panel {
    pub title: String,
    pub border: Color,
    pub lines: Vec<Line>,
    /// Stands in the lower border.
    pub foot: Line,
}

impl Panel {
    pub fn new(title: String, lines: Vec<Line>) -> Self {
        Self { title, border: Color::DarkGrey, lines, foot: Line::new() }
    }

    /// The height at which all lines show.
    pub fn height(&self) -> usize {
        if self.lines.is_empty() { 0 } else { self.lines.len() + FRAME_HEIGHT }
    }

    /// Exactly `height` lines. Each one that runs past the edge is marked.
    pub fn draw(self, width: usize, height: usize) -> Vec<Line> {
        let border = |text: &str| text.to_owned().with(self.border);
        let framed = |left: &str, line: &Line, fill: &str, right: &str| {
            let room = width.saturating_sub(left.width() + right.width());
            let mut shown = cut(line, room);
            shown.push(border(&(fill.repeat(room - width_of(&shown)) + right)));
            shown.insert(0, border(left));
            shown
        };
        let row = |line: Line| {
            let is_cut = width_of(&line) > width.saturating_sub(FRAME_WIDTH);
            framed("│ ", &line, " ", if is_cut { "…│" } else { " │" })
        };
        let rows = self.lines.into_iter().chain(repeat_with(Line::new));
        let top = framed("╭", &vec![format!(" {} ", self.title).bold()], "─", "╮");
        let mut lines: Vec<_> =
            once(top).chain(rows.take(height.saturating_sub(FRAME_HEIGHT)).map(row)).collect();
        lines.push(framed("╰", &self.foot, "─", "╯"));
        lines.truncate(height);
        lines
    }
}

fn width_of(line: &Line) -> usize {
    line.iter().map(|span| span.content().chars().map(columns).sum::<usize>()).sum()
}

fn columns(c: char) -> usize {
    // This selector widens the symbol before it.
    if c == '\u{fe0f}' { 1 } else { c.width().unwrap_or(0) }
}

fn cut(line: &Line, width: usize) -> Line {
    let mut used = 0;
    let mut fits = |c: &char| {
        used += columns(*c);
        used <= width
    };
    line.iter()
        .map(|span| Span::new(*span.style(), span.content().chars().take_while(&mut fits).collect()))
        .collect()
}

/// Breaks at the edge rather than at words, so that no character is dropped and spaces keep their number.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
    for c in text.chars() {
        if used + columns(c) > width && used > 0 {
            rows.push(std::mem::take(&mut row));
            used = 0;
        }
        row.push(c);
        used += columns(c);
    }
    rows.push(row);
    rows
}
