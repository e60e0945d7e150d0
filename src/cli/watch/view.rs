//! Draws `watch`. All text from a box arrives here already printable.

use crossterm::style::{Color, Stylize};

use super::model::{Model, Watched};
use super::screen::{FRAME_HEIGHT, FRAME_WIDTH, Line, Panel, Span, wrap};
use crate::approvals::{Pending, Question};
use crate::audit::row::Row;
use crate::text::command_line;

const MAX_RUN_ROWS: usize = 6;
const MAX_QUESTION_ROWS: usize = 4;
const MAX_OTHER_QUESTIONS: usize = 4;

pub fn draw(model: &mut Model, width: usize, height: usize) -> Vec<Line> {
    let body = height.saturating_sub(1);
    let mut lines = match whole_question(model, width, body) {
        Some(panel) => panel.draw(width, body),
        None => overview(model, width, body),
    };
    lines.push(footer_line(model));
    lines
}

fn overview(model: &mut Model, width: usize, height: usize) -> Vec<Line> {
    let live = model.runs.iter().filter(|watched| watched.ended.is_none()).count();
    let runs = Panel::new(format!("agentbox · {live} live"), run_lines(model));
    let title = match model.questions.len() {
        1 => "Question".into(),
        count => format!("Question {} of {count}", model.chosen + 1),
    };
    let questions = question_panel(title, question_lines(model, width.saturating_sub(FRAME_WIDTH)));
    // On a small screen the question comes first.
    let for_questions = questions.height().min(height);
    let for_runs = runs.height().min(height - for_questions);
    let for_activity = height - for_questions - for_runs;
    let mut lines = runs.draw(width, for_runs);
    lines.extend(activity(model, for_activity).draw(width, for_activity));
    lines.extend(questions.draw(width, for_questions));
    lines
}

fn question_panel(title: String, lines: Vec<Line>) -> Panel {
    let foot =
        keys(&[("y", "once"), ("r", "this run"), ("a", "always"), ("n", "deny"), ("N", "deny this run")]);
    Panel { title, border: Color::DarkYellow, lines, foot }
}

fn keys(keys: &[(&str, &str)]) -> Line {
    let spans = |(key, meaning): &(&str, &str)| {
        [format!(" {key}").bold().dark_cyan(), format!(" {meaning} ").stylize()]
    };
    keys.iter().flat_map(spans).collect()
}

fn footer_line(model: &Model) -> Line {
    match model.message() {
        Some(message) => vec![format!(" {message}").bold()],
        None if model.reading.is_some() => keys(&[("↑↓", "scroll"), ("Enter", "back"), ("q", "quit")]),
        None => {
            let arrows = if model.questions.len() > 1 { "choose" } else { "scroll" };
            keys(&[("↑↓", arrows), ("Tab", "one run"), ("f", "denials"), ("q", "quit")])
        }
    }
}

/// The same colour for a run wherever it shows.
fn run_id(id: &str) -> Span {
    let colours = [Color::DarkCyan, Color::DarkMagenta, Color::DarkBlue, Color::DarkGreen];
    format!("{id}  ").with(colours[id.bytes().map(usize::from).sum::<usize>() % colours.len()])
}

fn run_lines(model: &Model) -> Vec<Line> {
    let is_focus = |watched: &Watched| model.focus.as_ref() == Some(&watched.run.id);
    let mut runs: Vec<_> = model.runs.iter().collect();
    if runs.len() > MAX_RUN_ROWS {
        runs.sort_by_key(|watched| (!is_focus(watched), watched.ended.is_some()));
    }
    let row = |watched: &&Watched| {
        let Watched { run, state, .. } = watched;
        let padded = format!("{state:9} ").stylize();
        let line = vec![
            if is_focus(watched) { run_id(&run.id).reverse() } else { run_id(&run.id) },
            if state == "asking" { padded.dark_yellow().bold() } else { padded },
            format!("{:>3}  ", run.age()).dim(),
            format!("{}  ", run.place(&model.dirs)).bold(),
            command_line(&run.command).stylize(),
        ];
        if watched.ended.is_some() { line.into_iter().map(Span::dim).collect() } else { line }
    };
    let mut lines: Vec<Line> = runs.iter().take(MAX_RUN_ROWS).map(row).collect();
    match runs.len() {
        0 => lines.push(vec!["No live runs. Start one with `agentbox run -- CMD`.".to_owned().dim()]),
        count if count > MAX_RUN_ROWS => lines.push(vec![format!("and {} more", count - MAX_RUN_ROWS).dim()]),
        _ => {}
    }
    lines
}

/// The chosen question, then a line for each of the next few.
fn question_lines(model: &Model, width: usize) -> Vec<Line> {
    let Some(chosen) = model.question() else { return Vec::new() };
    let rows = wrap(&chosen.question, width);
    let hidden = rows.len().saturating_sub(MAX_QUESTION_ROWS);
    let mut lines: Vec<Line> = rows.into_iter().take(MAX_QUESTION_ROWS).map(|row| vec![row.bold()]).collect();
    if hidden > 0 {
        lines.push(vec![format!("… {hidden} more lines: press Enter to read them").dark_red().bold()]);
    }
    lines.push(context(model, chosen));
    let (before, after) = model.questions.split_at(model.chosen);
    let others = after.iter().skip(1).chain(before).take(MAX_OTHER_QUESTIONS);
    lines.extend(others.map(|other| vec![format!("next: {:.width$}", other.question).dim()]));
    lines
}

fn context(model: &Model, pending: &Pending) -> Line {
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
    vec![run_id(id), facts.join(" · ").stylize()]
}

/// `None` unless the user has asked to read it.
fn whole_question(model: &mut Model, width: usize, height: usize) -> Option<Panel> {
    let (wanted, question) = (model.reading?, model.question()?);
    let rows = wrap(&question.question, width.saturating_sub(FRAME_WIDTH));
    let (count, room) = (rows.len(), height.saturating_sub(FRAME_HEIGHT + 1));
    let first = wanted.min(count.saturating_sub(room));
    let mut lines = vec![context(model, question)];
    lines.extend(rows.into_iter().skip(first).take(room).map(|row| vec![row.stylize()]));
    model.reading = Some(first);
    Some(question_panel(
        format!("Question · lines {}-{} of {count}", first + 1, count.min(first + room)),
        lines,
    ))
}

fn activity(model: &mut Model, height: usize) -> Panel {
    let room = height.saturating_sub(FRAME_HEIGHT);
    model.scrolled = model.scrolled.min(model.rows().count().saturating_sub(room));
    let rows: Vec<_> = model.rows().skip(model.scrolled).take(room).collect();
    let of_several_runs =
        rows.iter().any(|(id, _)| *id != rows[0].0) || (model.runs.len() > 1 && model.focus.is_none());
    let lines = rows.iter().rev().map(|(id, row)| activity_line(of_several_runs.then_some(id), row));
    let mut title = if model.denials_only { "Denials" } else { "Activity" }.to_owned();
    if let Some(id) = &model.focus {
        title += &format!(" · run {id}");
    }
    if model.scrolled > 0 {
        title += &format!(" · {} newer: press End", model.scrolled);
    }
    Panel::new(title, lines.collect())
}

fn activity_line(run: Option<&str>, row: &Row) -> Line {
    let colour = match row.verb {
        _ if row.denied => Color::DarkRed,
        "promote" => Color::DarkMagenta,
        "connect" | "request" => Color::DarkBlue,
        "approved" | "granted" => Color::DarkGreen,
        "host" | "file" | "files" => Color::DarkYellow,
        "start" | "step" | "exit" => Color::DarkCyan,
        _ => Color::Reset,
    };
    let text = row.text.clone().with(if row.denied { colour } else { Color::Reset });
    let own = [format!("{:>7}  ", row.elapsed).dim(), (row.label() + " ").with(colour), text];
    let line = run.map(run_id).into_iter().chain(own);
    line.map(|span| if row.step.is_some() { span.bold() } else { span }).collect()
}
