//! Which of git's settings can make it run something.

use crate::git::config::is_plain_url;
use crate::policy::protect::git_config::Entry;

/// What git and common tools write into a repository's config. A section alone stands for all of it.
const HARMLESS: &str = "
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase
    core.symlinks core.precomposeunicode core.autocrlf core.eol core.safecrlf core.quotepath core.abbrev
    core.sparsecheckout core.sparsecheckoutcone core.sharedrepository core.longpaths core.compression
    core.untrackedcache core.preloadindex core.whitespace core.commentchar core.commitgraph
    extensions.objectformat extensions.submodulepathconfig extensions.worktreeconfig extensions.partialclone
    extensions.relativeworktrees extensions.preciousobjects
    remote.*.fetch remote.*.push remote.*.mirror remote.*.tagopt remote.*.prune remote.*.promisor
    remote.*.partialclonefilter remote.*.gh-resolved remote.*.followremotehead remote.pushdefault
    branch.*.merge branch.*.remote branch.*.pushremote branch.*.rebase branch.*.description
    branch.*.vscode-merge-base branch.*.gh-merge-base branch.autosetupmerge branch.autosetuprebase branch.sort
    submodule.active submodule.recurse submodule.*.active submodule.*.branch submodule.*.ignore
    user.name user.email user.useconfigonly user.signingkey commit.gpgsign commit.verbose tag.gpgsign tag.sort
    init.defaultbranch pull.rebase pull.ff push.default push.autosetupremote push.followtags fetch.prune
    merge.ff merge.conflictstyle diff.algorithm diff.renames rebase.autosquash rebase.autostash
    gc.auto gc.autodetach maintenance.auto receive.denycurrentbranch receive.denynonfastforwards
    http.receivepack lfs.repositoryformatversion lfs.*.access
    advice color feature index pack rerere status";

/// Settings that name a command, or a place to take commands or settings from.
const RUNS_COMMANDS: &str = "
    core.fsmonitor core.hookspath core.sshcommand core.editor core.pager core.askpass core.gitproxy
    core.alternaterefscommand core.worktree sequence.editor extensions.refstorage
    pull.twohead pull.octopus branch.*.mergeoptions init.templatedir interactive.difffilter
    diff.external diff.*.command diff.*.textconv diff.tool diff.guitool merge.*.driver merge.tool merge.guitool
    remote.*.uploadpack remote.*.receivepack remote.*.vcs remote.*.url remote.*.pushurl
    submodule.*.update submodule.*.url uploadpack.packobjectshook gc.recentobjectshook imap.tunnel
    trailer.*.cmd trailer.*.command tar.*.command web.browser help.browser lfs.standalonetransferagent
    lfs.*.path lfs.*.args lfs.*.clean lfs.*.smudge
    alias browser credential difftool filter gpg guitool hook include includeif instaweb man mergetool
    pager protocol sendemail url";

/// Commands that an alias may stand for: none has an option that runs a program of the alias's choice.
const PLAIN_COMMANDS: &str =
    "add blame branch checkout commit diff log reset restore show stash status switch";

/// For a repository that the box may have made: anything unknown counts against it.
pub fn is_harmless(entry: &Entry) -> bool {
    let value = String::from_utf8_lossy(&entry.value);
    let is_one_of = |words: &str| words.split(' ').any(|word| word == value);
    match entry.pattern().as_str() {
        "remote.*.url" | "remote.*.pushurl" | "submodule.*.url" => is_plain_url(&entry.value),
        "submodule.*.update" => is_one_of("checkout rebase merge none"),
        // Newer versions also take a path, at which they keep the refs.
        "extensions.refstorage" => is_one_of("files reftable"),
        "core.fsmonitor" => is_one_of("true false"),
        "core.hookspath" => value == "/dev/null",
        _ if entry.section == "alias" => {
            let command = value.split(' ').next();
            // `--output` writes to any file. Git accepts a part of an option's name, and quotes within it.
            let writes = value.replace(['"', '\'', '\\'], "").contains("--ou");
            PLAIN_COMMANDS.split(' ').any(|plain| Some(plain) == command) && !writes
        }
        _ => is_listed(entry, HARMLESS),
    }
}

/// For a file that the user may have written: only what is known to run something counts against it.
pub fn runs_commands(entry: &Entry) -> bool {
    is_listed(entry, RUNS_COMMANDS) && !is_harmless(entry)
}

fn is_listed(entry: &Entry, list: &str) -> bool {
    let pattern = entry.pattern();
    list.split_ascii_whitespace().any(|listed| listed == pattern || listed == entry.section)
}
