//! Draws `watch`. All text from a box arrives here already printable.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph};

use super::model::{Model, Watched};
use crate::approvals::{Pending, Question};
use crate::audit::row::Row;
use crate::text::command_line;

const MAX_RUN_ROWS: usize = 6;
const MAX_QUESTION_ROWS: usize = 4;
const MAX_OTHER_QUESTIONS: usize = 4;
/// What a panel's border and padding take of its width.
const FRAME_WIDTH: u16 = 4;

pub fn draw(frame: &mut Frame<'_>, model: &mut Model) {
    let [body, footer] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
    frame.render_widget(footer_line(model), footer);
    if model.reading.is_some() {
        return draw_whole_question(frame, body, model);
    }
    let runs = run_lines(model);
    let questions = question_lines(model, body.width.saturating_sub(FRAME_WIDTH).into());
    let height = |lines: &[Line<'_>]| if lines.is_empty() { 0 } else { lines.len() as u16 + 2 };
    // On a small screen the question comes first.
    let [rest, questions_area] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(height(&questions))]).areas(body);
    let [runs_area, activity] =
        Layout::vertical([Constraint::Length(height(&runs)), Constraint::Fill(1)]).areas(rest);

    let live = model.runs.iter().filter(|watched| watched.ended.is_none()).count();
    draw_panel(frame, runs_area, panel(format!("agentbox · {live} live"), Color::DarkGray), runs);
    let title = match model.questions.len() {
        1 => "Question".into(),
        count => format!("Question {} of {count}", model.chosen + 1),
    };
    let block = panel(title, Color::Yellow).title_bottom(answer_keys());
    draw_panel(frame, questions_area, block, questions);
    draw_activity(frame, activity, model);
}

fn panel(title: String, border: Color) -> Block<'static> {
    let title = Span::styled(format!(" {title} "), Style::reset().bold());
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(border)
        .padding(Padding::horizontal(1))
        .title(title)
}

/// Marks each line that runs past the edge.
fn draw_panel(frame: &mut Frame<'_>, area: Rect, block: Block<'_>, lines: Vec<Line<'_>>) {
    let inner = block.inner(area);
    let cut = inner.rows().zip(&lines).filter(|(row, line)| line.width() > row.width.into());
    let marks: Vec<_> =
        cut.map(|(row, _)| Rect { x: row.right(), width: 1, ..row }.intersection(area)).collect();
    frame.render_widget(Paragraph::new(lines).block(block), area);
    marks.into_iter().for_each(|mark| frame.render_widget("…".dim(), mark));
}

fn keys(keys: &[(&'static str, &'static str)]) -> Line<'static> {
    let spans = |(key, meaning): &(&str, &str)| {
        [format!(" {key}").bold().cyan(), Span::styled(format!(" {meaning} "), Style::reset())]
    };
    keys.iter().flat_map(spans).collect()
}

fn answer_keys() -> Line<'static> {
    keys(&[("y", "once"), ("r", "this run"), ("a", "always"), ("n", "deny"), ("N", "deny this run")])
}

fn footer_line(model: &Model) -> Line<'static> {
    match model.message() {
        Some(message) => Line::from(format!(" {message}")).bold(),
        None if model.reading.is_some() => keys(&[("↑↓", "scroll"), ("Enter", "back"), ("q", "quit")]),
        None => {
            let arrows = if model.questions.len() > 1 { "choose" } else { "scroll" };
            keys(&[("↑↓", arrows), ("Tab", "one run"), ("f", "denials"), ("q", "quit")])
        }
    }
}

/// The same colour for a run wherever it shows.
fn run_id(id: &str) -> Span<'static> {
    let colours = [Color::Cyan, Color::Magenta, Color::Blue, Color::Green];
    Span::styled(format!("{id}  "), colours[id.bytes().map(usize::from).sum::<usize>() % colours.len()])
}

fn run_lines(model: &Model) -> Vec<Line<'static>> {
    let is_focus = |watched: &Watched| model.focus.as_ref() == Some(&watched.run.id);
    let mut runs: Vec<_> = model.runs.iter().collect();
    if runs.len() > MAX_RUN_ROWS {
        runs.sort_by_key(|watched| (!is_focus(watched), watched.ended.is_some()));
    }
    let row = |watched: &&Watched| {
        let Watched { run, state, .. } = watched;
        let state_style = if state == "asking" { Style::new().yellow().bold() } else { Style::new() };
        let line = Line::from(vec![
            if is_focus(watched) { run_id(&run.id).reversed() } else { run_id(&run.id) },
            Span::styled(format!("{state:9} "), state_style),
            format!("{:>3}  ", run.age()).dim(),
            format!("{}  ", run.place(&model.dirs)).bold(),
            command_line(&run.command).into(),
        ]);
        if watched.ended.is_some() { line.dim() } else { line }
    };
    let mut lines: Vec<_> = runs.iter().take(MAX_RUN_ROWS).map(row).collect();
    match runs.len() {
        0 => lines.push("No live runs. Start one with `agentbox run -- CMD`.".dim().into()),
        count if count > MAX_RUN_ROWS => {
            lines.push(format!("and {} more", count - MAX_RUN_ROWS).dim().into())
        }
        _ => {}
    }
    lines
}

/// The chosen question, then a line for each of the next few.
fn question_lines(model: &Model, width: usize) -> Vec<Line<'static>> {
    let Some(chosen) = model.question() else { return Vec::new() };
    let rows = wrap(&chosen.question, width);
    let hidden = rows.len().saturating_sub(MAX_QUESTION_ROWS);
    let mut lines: Vec<Line<'_>> =
        rows.into_iter().take(MAX_QUESTION_ROWS).map(|row| row.bold().into()).collect();
    if hidden > 0 {
        lines.push(format!("… {hidden} more lines: press Enter to read them").red().bold().into());
    }
    lines.push(context(model, chosen));
    let (before, after) = model.questions.split_at(model.chosen);
    let others = after.iter().skip(1).chain(before).take(MAX_OTHER_QUESTIONS);
    lines.extend(others.map(|other| format!("next: {:.width$}", other.question).dim().into()));
    lines
}

fn context(model: &Model, pending: &Pending) -> Line<'static> {
    let id = pending.id.split('-').next().unwrap_or_default();
    let mut facts = vec![format!("{}s to answer", pending.seconds_left)];
    if pending.waiting > 1 {
        facts.push(format!("{} requests wait", pending.waiting));
    }
    if matches!(pending.details, Question::Promote { .. }) {
        facts.push("\"always\" covers rebuilds too".into());
    }
    facts.extend(
        model.runs.iter().find(|watched| watched.run.id == id).map(|watched| watched.run.place(&model.dirs)),
    );
    Line::from(vec![run_id(id), facts.join(" · ").into()])
}

fn draw_whole_question(frame: &mut Frame<'_>, area: Rect, model: &mut Model) {
    let Some(question) = model.question() else { return };
    let rows = wrap(&question.question, area.width.saturating_sub(FRAME_WIDTH).into());
    let (count, height) = (rows.len(), usize::from(area.height.saturating_sub(3)));
    let first = model.reading.unwrap_or(0).min(count.saturating_sub(height));
    let mut lines = vec![context(model, question)];
    lines.extend(rows.into_iter().skip(first).take(height).map(Line::from));
    let title = format!("Question · lines {}-{} of {count}", first + 1, count.min(first + height));
    frame.render_widget(
        Paragraph::new(lines).block(panel(title, Color::Yellow).title_bottom(answer_keys())),
        area,
    );
    model.reading = Some(first);
}

fn draw_activity(frame: &mut Frame<'_>, area: Rect, model: &mut Model) {
    let height = usize::from(area.height.saturating_sub(2));
    model.scrolled = model.scrolled.min(model.rows().count().saturating_sub(height));
    let rows: Vec<_> = model.rows().skip(model.scrolled).take(height).collect();
    let of_several_runs =
        rows.iter().any(|(id, _)| *id != rows[0].0) || (model.runs.len() > 1 && model.focus.is_none());
    let lines: Vec<_> =
        rows.iter().rev().map(|(id, row)| activity_line(of_several_runs.then_some(id), row)).collect();
    let title = [
        Some(if model.denials_only { "Denials" } else { "Activity" }.to_owned()),
        model.focus.as_ref().map(|id| format!("run {id}")),
        (model.scrolled > 0).then(|| format!("{} newer: press End", model.scrolled)),
    ];
    let title = title.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    draw_panel(frame, area, panel(title, Color::DarkGray), lines);
}

fn activity_line<'a>(run: Option<&str>, row: &'a Row) -> Line<'a> {
    let colour = match row.verb {
        _ if row.denied => Color::Red,
        "promote" => Color::Magenta,
        "connect" | "request" => Color::Blue,
        "approved" | "granted" => Color::Green,
        "host" | "file" | "files" => Color::Yellow,
        "start" | "step" | "exit" => Color::Cyan,
        _ => Color::Reset,
    };
    let text = if row.denied { row.text.as_str().red() } else { row.text.as_str().into() };
    let own = [format!("{:>7}  ", row.elapsed).dim(), Span::styled(row.label() + " ", colour), text];
    let line: Line<'_> = run.map(run_id).into_iter().chain(own).collect();
    if row.step.is_some() { line.bold() } else { line }
}

/// Breaks at the edge rather than at words, so that no character is dropped and spaces keep their number.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
    for c in text.chars() {
        let needed = Span::raw(&*c.encode_utf8(&mut [0; 4])).width();
        if used + needed > width && used > 0 {
            rows.push(std::mem::take(&mut row));
            used = 0;
        }
        row.push(c);
        used += needed;
    }
    rows.push(row);
    rows
}
