//! `agentbox log`

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::audit::row::{Formatter, Row};
use crate::audit::story::Story;
use crate::audit::{self, Ending, Event, Reader, Verified};
use crate::runs;
use crate::state::Dirs;
use crate::text::printable;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// Show what a run did: its steps, with the commands, connections and changes under each
///
/// Examples:
///   agentbox log                     the story of this workspace's latest run
///   agentbox log --follow            the same, as it happens
///   agentbox log --denied            only what was refused
///   agentbox log 3fa9 --json | jq 'select(.decision == "deny")'
///   agentbox log --verify ./artifact/3fa9c2d1
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Args {
    /// A run's id, the start of one, or the path of a run's directory [default: this workspace's latest]
    run: Option<String>,
    /// Show every event, with nothing folded
    #[arg(long)]
    all: bool,
    /// Show only what was denied
    #[arg(long)]
    denied: bool,
    /// Print the log's own lines, one JSON object each
    #[arg(long)]
    json: bool,
    /// Check that no line was edited, removed, reordered or cut off; exit 1 if one was
    #[arg(long)]
    verify: bool,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("log")?;
    let (name, dir) = match args.run.as_deref() {
        Some(path) if path.contains('/') => (printable(path), PathBuf::from(path)),
        run => runs::named_or_latest(&Dirs::from_env()?, run).map(|run| (run.id, run.dir))?,
    };
    let prints_events = !args.verify || args.json || args.follow || args.all || args.denied;
    if prints_events {
        print_events(&dir, &args).with_context(|| format!("the log of run {name}"))?;
    }
    if args.verify {
        let was_live = runs::is_live(&dir);
        let verified =
            audit::verify(&dir).with_context(|| format!("the log of run {name} fails verification"))?;
        let Verified { events, sha256, ending } = verified;
        let ending = match ending {
            Ending::Exited(status) => format!("finished with status {status}"),
            Ending::Unfinished => unfinished(was_live).into(),
        };
        let verdict = format!("run {name}: {events} events intact; {ending}; last hash {sha256}");
        if prints_events {
            super::output::say(verdict);
        } else {
            super::output::print(verdict + "\n")?;
        }
    }
    Ok(0)
}

fn unfinished(live: bool) -> &'static str {
    if live {
        "unfinished: it is still running"
    } else {
        "unfinished: it was killed or could not write its log"
    }
}

fn print_events(dir: &Path, args: &Args) -> Result<()> {
    // A run shows in lists just before it has a log.
    while args.follow && !dir.join(audit::LOG_FILE).exists() && runs::is_live(dir) {
        std::thread::sleep(FOLLOW_INTERVAL);
    }
    let mut reader = Reader::open(dir)?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    let (mut formatter, mut story, mut exited) = (Formatter::default(), None, false);
    if !(args.json || args.all || args.denied) {
        // Damage is reported when the reading gets there, after all that comes before it.
        let (is_over, count) = (!runs::is_live(dir), audit::count_steps(dir).unwrap_or_default());
        story = Some(Story::new(count, is_over || !args.follow, None));
    }
    let has_colour = super::output::has_colour();
    loop {
        // Looked at first, so that all that a dying run wrote is still read.
        let live = runs::is_live(dir);
        while let Some(record) = reader.next_record()? {
            exited = matches!(record.event, Event::Exit(_));
            if let Some(story) = &mut story {
                write_rows(&mut out, &story.tell(&record), has_colour)?;
                continue;
            }
            let row = formatter.tell(&record);
            if args.denied && !row.denied {
                continue;
            }
            if args.json {
                writeln!(out, "{}", audit::inert_json(&String::from_utf8_lossy(reader.line())))?;
            } else {
                write_rows(&mut out, &[row], has_colour)?;
            }
        }
        let done = exited || !live || !args.follow;
        if done && !exited && !args.json {
            write_rows(&mut out, &story.as_mut().map(Story::finish).unwrap_or_default(), has_colour)?;
            writeln!(out, "{:11}{}", "", unfinished(live))?;
        }
        out.flush()?;
        if done {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

fn write_rows(out: &mut impl Write, rows: &[Row], has_colour: bool) -> std::io::Result<()> {
    rows.iter().try_for_each(|row| match row {
        Row { denied: true, .. } if has_colour => writeln!(out, "\x1b[31m{row}\x1b[0m"),
        Row { step: Some(_), .. } if has_colour => writeln!(out, "\x1b[1m{row}\x1b[0m"),
        _ => writeln!(out, "{row}"),
    })
}
