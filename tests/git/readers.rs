//! The readers of git's files agree with git, and survive any change to what git wrote.

#[path = "../fuzz/git.rs"]
mod fuzz;
#[path = "../support/mutation.rs"]
mod mutation;

use std::fs;

use agentbox::fuse::Dir;
use agentbox::git::config;
use agentbox::git::id::Hash;
use agentbox::git::index::{Entry, Index, Revisions, is_valid_path};
use agentbox::git::objects::{Gaps, indexer};
use agentbox::git::refs::{Target, is_valid_name};
use agentbox::git::repository::Repository;
use agentbox::policy::protect::git_config;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::fixture::{Mode, REFTABLE, Repo};

const CONFLICT: &str = "git switch -qc side; c README one; c 'd/é x' two; git switch -q main; c README three
    git tag -a -m v1 v1; git pack-refs --all; git branch loose; git merge -q side >/dev/null || :; touch n; git add -N n";

const SETTINGS: &str = "\u{feff}[Core] A = \"x # y\" ; c\r\n[a.B]\nc=one\\\n two  \n[a \"B\\\"]\"]d = \\t\"\\\\\" e\n[branch \"main\"]\n\tremote = x\n";

fn mutate(sample: &[u8], property: fn(&[u8])) {
    mutation::check(sample, prop::collection::vec(any::<u8>(), 0..3), 3, 500, property);
}

fn compare_with_git(repo: &Repo) {
    repo.host(CONFLICT);
    let repository = Repository::open(&repo.path(".git")).unwrap();
    let hash = repository.format.hash;
    for layout in ["--index-version 3", "--index-version 4", "--split-index"] {
        let listed =
            repo.host(&format!("git update-index {layout}; git -c core.quotePath=false ls-files --stage"));
        let data = fs::read(repo.path(".git/index")).unwrap();
        let index = Index::parse(&data, hash, &|name| fs::read(repo.path(".git").join(name)).ok()).unwrap();
        let lines = index
            .entries
            .iter()
            .map(|it| format!("{:o} {} {}\t{}", it.mode, it.id, it.stage(), it.relative_path().display()));
        assert_eq!(lines.collect::<Vec<_>>().join("\n"), listed);
        repo.write("../index", index.encode(hash));
        assert_eq!(repo.host("GIT_INDEX_FILE=../index git -c core.quotePath=false ls-files --stage"), listed);
        mutate(&data, fuzz::index);
    }
    let snapshot = repository.refs().snapshot(&["HEAD"]).unwrap();
    let refs = snapshot.refs.iter().filter(|(name, _)| name.starts_with("refs/"));
    let refs: Vec<_> = refs.map(|(name, target)| format!("{} {name}", target.id().unwrap())).collect();
    assert_eq!(refs.join("\n"), repo.host("git show-ref"));
    assert_eq!(snapshot.refs["HEAD"], Target::Symbolic("refs/heads/main".into()));
    let log = snapshot.logs["HEAD"]
        .iter()
        .rev()
        .map(|line| format!("{} {}", line.new, String::from_utf8_lossy(&line.message)));
    assert_eq!(log.collect::<Vec<_>>().join("\n"), repo.host("git reflog --format='%H %gs'"));
    for (path, kind) in Dir::open(&repo.path(".git"))
        .unwrap()
        .walk("", |dir| dir.starts_with("reftable") || dir.as_os_str() == "logs")
        .unwrap()
    {
        if kind.is_file()
            && (path.iter().count() == 2 || path.ends_with("HEAD") || path.ends_with("packed-refs"))
        {
            mutate(&fs::read(repo.path(".git").join(path)).unwrap(), fuzz::refs);
        }
    }
}

#[test]
fn the_index_refs_and_reflogs_read_as_git_reads_them() {
    compare_with_git(&Repo::new(Mode::Live));
}

#[test]
#[ignore = "needs the newest git: tests/run --all"]
fn they_do_so_on_reftable_with_sha256() {
    compare_with_git(&Repo::with(Mode::Live, REFTABLE, true));
}

#[test]
fn an_index_that_is_read_by_its_changes_is_the_one_that_is_read_whole() {
    let repo = Repo::new(Mode::Live);
    repo.host(&format!("{CONFLICT}; mkdir many; for n in $(seq 40); do echo $n > many/$n; done"));
    let changes = [
        "update-index --index-version 3",
        "add many",
        "rm -q --cached many/20 many/3",
        "update-index --index-version 4",
        "rm -q --cached many/1",
        "add many/20",
        "add README",
        "update-index --chmod=+x many/22",
    ];
    let files = changes.map(|change| {
        repo.host(&format!("git {change}"));
        fs::read(repo.path(".git/index")).unwrap()
    });
    let (mut revisions, [.., before, after]) = (Revisions::default(), &files);
    revisions.update(&[], before, Hash::Sha1).unwrap();
    assert_eq!(revisions.update(before, after, Hash::Sha1).unwrap().added.len(), 1);

    let revision = (0..files.len(), prop::option::weighted(0.3, any::<(prop::sample::Index, u8)>()));
    let config =
        Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&prop::collection::vec(revision, 6), |chosen| {
        let damaged = |(number, damage): (usize, Option<(prop::sample::Index, u8)>)| {
            let mut file = files[number].clone();
            if let Some((place, byte)) = damage {
                *place.get_mut(&mut file) = byte;
            }
            file
        };
        let files: Vec<_> = chosen.into_iter().map(damaged).collect();
        fuzz::revisions(&files.iter().map(Vec::as_slice).collect::<Vec<_>>(), Hash::Sha1);
        Ok(())
    });
    result.unwrap();
}

#[test]
fn an_index_whose_entry_has_no_name_is_refused() {
    let id = Hash::Sha1.of_object("blob", b"");
    for (path, is_valid) in [("a", true), ("", false)] {
        let index = Index::default().with_entries(vec![Entry::new(path.into(), 0o100644, id)]);
        assert_eq!(Index::parse(&index.encode(Hash::Sha1), Hash::Sha1, &|_| None).is_some(), is_valid);
    }
}

#[test]
fn a_ref_among_many_packed_ones_is_found_and_blocks_its_neighbours() {
    let repo = Repo::new(Mode::Live);
    let listed = repo.host(
        "git tag -a -m v v; t=$(git rev-parse v); git pack-refs --all
         seq 2000 | sed \"s,.*,$t refs/tags/w/&/x,\" | LC_ALL=C sort >> .git/packed-refs; git pack-refs --all; git show-ref",
    );
    let repository = Repository::open(&repo.path(".git")).unwrap();
    for (id, name) in listed.lines().step_by(7).filter_map(|line| line.split_once(' ')) {
        let target = repository.refs().get(name).unwrap().unwrap();
        assert_eq!(target.id().unwrap().to_string(), id);
        assert_eq!(repository.refs().get(&format!("{name}y")).unwrap(), None);
        for blocked in [&format!("{name}/y"), name.trim_end_matches("/x")] {
            assert!(repository.refs().set(blocked, None, Some(&target)).is_err(), "{blocked}");
        }
    }
}

#[test]
fn settings_read_as_git_reads_them() {
    let repo = Repo::new(Mode::Live);
    let entries = git_config::parse(SETTINGS.as_bytes()).entries;
    let show = |entry: &git_config::Entry| {
        let key = (entry.section.clone(), entry.subsection.clone(), entry.name.clone());
        format!("{}\n{}\0", config::show(&key), String::from_utf8_lossy(&entry.value))
    };
    for text in [SETTINGS.as_bytes(), &git_config::encode(&entries)] {
        repo.write("../config", text);
        assert_eq!(repo.host("git config -f ../config -lz"), entries.iter().map(show).collect::<String>());
    }
    mutate(SETTINGS.as_bytes(), fuzz::config);
    mutate(b"pick 1234567 one\n\texec two\nx three\nupdate-ref refs/heads/a\n", fuzz::state);
    mutate(b"refs/agentbox/x", fuzz::state);
}

#[test]
fn names_and_paths_are_judged_as_git_judges_them() {
    let repo = Repo::new(Mode::Live);
    for name in
        ["a/b", "a..b", "a/.b", "a.lock", "a/b.", "a@{", "@", "a b", "a\\b", "a//b", "é/@", "a*", "a.lock/b"]
    {
        let by_git = repo.try_host(&format!("git check-ref-format --allow-onelevel '{name}'")).code == 0;
        assert_eq!(is_valid_name(name), by_git, "{name}");
    }
    for path in [
        "a/b",
        ".gitx",
        ".git/x",
        "a/.GIT/x",
        "git~1/x",
        ".git ./x",
        ".git:a",
        ".g\u{200c}it/x",
        "a\\.git\\x",
        "a/../b",
    ] {
        let add = format!(
            "git -c core.protectHFS=true update-index --add --cacheinfo \"100644,$(git rev-parse :README)\",'{path}'"
        );
        assert_eq!(is_valid_path(path.as_bytes(), false), repo.try_host(&add).code == 0, "{path}");
    }
}

#[test]
fn a_packs_index_is_the_one_that_git_builds() {
    let repo = Repo::new(Mode::Live);
    repo.host("for n in 1 2 3 4 5 6; do seq ${n}00 > f; git add f; git commit -qm $n; done");
    for option in ["", "--delta-base-offset"] {
        let name = repo.host(&format!("git pack-objects -q --all {option} ../p"));
        let pack = fs::File::open(repo.path(&format!("../p-{name}.pack"))).unwrap();
        let indexed = indexer::index(&pack, Hash::Sha1, &Gaps::default()).unwrap();
        assert_eq!(indexed.encode(Hash::Sha1), fs::read(repo.path(&format!("../p-{name}.idx"))).unwrap());
        assert!(indexed.needs.is_empty());
    }
    let name = repo.host("echo HEAD~1..HEAD | git rev-list --objects --stdin | git pack-objects -q ../p");
    let pack = fs::File::open(repo.path(&format!("../p-{name}.pack"))).unwrap();
    let needs = indexer::index(&pack, Hash::Sha1, &Gaps::default()).unwrap().needs;
    let needs: Vec<_> = needs.iter().map(ToString::to_string).collect();
    assert_eq!(needs.join("\n"), repo.host("git rev-parse HEAD~1 HEAD:README HEAD:src | sort"));
}

#[test]
fn a_split_index_may_name_only_entries_that_the_shared_one_has() {
    let (hash, mut shared) = (Hash::Sha1, Index::default());
    let id = hash.of_object("blob", b"");
    shared.entries = [b"a", b"b"].map(|path| Entry::new(path.to_vec(), 0o100644, id)).to_vec();
    let left_after_deleting = |bits: u64| {
        // Its size in bits and in words, a marker for one literal word, that word, and the marker's place.
        let deleted = [64 << 32 | 2, 1 << 33, bits].map(u64::to_be_bytes).concat();
        let link = [id.as_bytes(), &deleted, &[0; 4], &[0; 12]].concat();
        let length = (link.len() as u32).to_be_bytes();
        let data = [&b"DIRC\0\0\0\x02\0\0\0\0link"[..], &length, &link, &[0; 20]].concat();
        Index::parse(&data, hash, &|_| Some(shared.encode(hash))).map(|index| index.entries.len())
    };
    assert_eq!([0b10, 0b100, u64::MAX].map(left_after_deleting), [Some(1), None, None]);
}

#[test]
fn an_index_holds_a_million_records_of_conflicts_at_most() {
    let is_read = |records: usize| {
        let content = b"a\x000\x000\x000\0".repeat(records);
        let length = (content.len() as u32).to_be_bytes();
        let data = [&b"DIRC\0\0\0\x02\0\0\0\0REUC"[..], &length, &content, &[0; 20]].concat();
        Index::parse(&data, Hash::Sha1, &|_| None).is_some()
    };
    assert_eq!([2, (1 << 20) + 1].map(is_read), [true, false]);
}
