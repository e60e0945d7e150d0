//! `agentbox apply`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::output::say;
use super::pending;
use crate::state::Dirs;
use crate::workspace::review::{Item, Review};

const MAX_REFUSALS_SHOWN: usize = 50;

/// Carry a run's pending changes over to the workspace
///
/// They are all that a `run --review` changed, and otherwise what the box wrote in held directories
/// and what went to quarantine. RUN defaults to this workspace's latest run that had any. A change
/// that `diff` calls protected is applied only if you name it, or accept it under -i.
///
/// A file that changed on the host since the run began is left alone and stays pending, and the exit
/// status is then 1. It is safe to stop `apply`, and to repeat it.
///
/// Examples:
///   agentbox apply
///   agentbox apply src README.md
///   agentbox apply -i 3fa1c2d4
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment, override_usage = "agentbox apply [OPTIONS] [RUN] [PATH]...")]
pub struct Args {
    /// A run's id, then the files or directories to take [default: all]
    #[arg(value_name = "RUN|PATH")]
    words: Vec<PathBuf>,
    /// Show each file and ask yes or no
    #[arg(short, long)]
    interactive: bool,
}

pub fn main(args: Args) -> Result<u8> {
    crate::control::client::refuse_in_box("apply")?;
    let dirs = Dirs::from_env()?;
    let (named, paths) = pending::split_arguments(&dirs, args.words);
    let Some(run) = pending::find_run(&dirs, named.as_deref())? else {
        return pending::say_nothing_pending(&dirs, None).map(|()| u8::from(!paths.is_empty()));
    };
    let mut review = Review::lock(&run)?;
    let items = review.items();
    let mut chosen = pending::select(&items, &run, &paths)?;
    if review.is_empty() {
        return pending::say_nothing_pending(&dirs, Some(&run.id)).map(|()| 0);
    }
    if args.interactive {
        chosen = ask_about_each(&review, chosen)?;
    } else {
        // `apply .` means no more than `apply`.
        let mut named = pending::absolute(&run, &paths);
        named.retain(|path| !run.workspace.starts_with(path));
        chosen.retain(|item| !item.is_protected || named.iter().any(|path| item.path.starts_with(path)));
    }
    let applied = review.apply(&chosen)?;
    applied.warnings.iter().for_each(say);
    crate::git::pending::stage_applied(&dirs.project(&run.workspace)).iter().for_each(say);
    // The last one may say why `apply` stopped.
    let last = applied.refusals.iter().skip(MAX_REFUSALS_SHOWN).next_back();
    applied.refusals.iter().take(MAX_REFUSALS_SHOWN).chain(last).for_each(say);
    review.named_only_advice().iter().for_each(say);
    let count = format!("{} change{}", applied.count, if applied.count == 1 { "" } else { "s" });
    match review.items().len() {
        0 => say(format_args!("applied {count}")),
        left => say(format_args!("applied {count}; {left} still pending: see `agentbox diff {}`", run.id)),
    }
    Ok(u8::from(!applied.refusals.is_empty()))
}

/// The end of the input means no to the rest, and "all" leaves out what is protected.
fn ask_about_each<'i>(review: &Review, items: Vec<&'i Item>) -> Result<Vec<&'i Item>> {
    let (mut chosen, mut offered) = (Vec::new(), items.into_iter());
    while let Some(item) = offered.next() {
        pending::print_diff(&review.diff(item))?;
        match ask(item)? {
            Answer::Yes => chosen.push(item),
            Answer::No => {}
            Answer::All => {
                chosen.extend([item].into_iter().chain(offered.by_ref().filter(|item| !item.is_protected)))
            }
            Answer::Quit => break,
        }
    }
    Ok(chosen)
}

enum Answer {
    Yes,
    No,
    All,
    Quit,
}

fn ask(item: &Item) -> Result<Answer> {
    loop {
        write!(
            std::io::stderr(),
            "agentbox: {}: apply? [y]es, [n]o, [a]ll the rest, [q]uit: ",
            item.headline()
        )?;
        let mut line = String::new();
        if std::io::stdin().read_line(&mut line)? == 0 {
            writeln!(std::io::stderr())?;
            return Ok(Answer::Quit);
        }
        match line.trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(Answer::Yes),
            "n" | "no" => return Ok(Answer::No),
            "a" | "all" => return Ok(Answer::All),
            "q" | "quit" => return Ok(Answer::Quit),
            _ => {}
        }
    }
}
