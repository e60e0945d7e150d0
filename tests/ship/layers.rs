//! Imports point one way: down the layers, and in no circle between any files.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;

use crate::manual::{files, source};

/// A module imports only from later rows. docs/architecture.md has the same table.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["guest"],
    &["supervisor"],
    &["doctor", "vm"],
    &["control", "egress", "exec", "harness", "retention", "settings"],
    &["checkpoints"],
    &["approvals", "logins", "workspace"],
    &["run"],
    &["git", "jail", "host_program", "runs"],
    &["policy", "steps", "turns"],
    &["audit", "launcher", "stored", "teardown", "state"],
    &["frames", "fuse", "key", "placeholder", "routes", "sys"],
    &[
        "box_paths",
        "cursor",
        "document",
        "fd",
        "hash",
        "paths",
        "shebang",
        "stall",
        "status",
        "text",
        "tier",
        "toml_reader",
        "within",
    ],
];

/// A module's path below the crate, such as `["policy", "plan"]`.
type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

struct Sources {
    /// Without comments, strings and unit tests.
    code: BTreeMap<Module, String>,
    /// Each name that a module's `use` lines bring in, with its path as written and whether it is `pub`.
    uses: BTreeMap<Module, Vec<(String, Vec<String>, bool)>>,
}

/// `a::{b, c::{self, d}}` as its three paths.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.split_once('{') else { return vec![tree.trim().to_owned()] };
    let mut depth = 0;
    let parts = rest.trim_end().strip_suffix('}').unwrap().split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    let paths = parts.filter(|part| !part.trim().is_empty()).flat_map(expand);
    paths.map(|path| format!("{}{path}", prefix.trim()).trim_end_matches("::self").to_owned()).collect()
}

fn segments(path: &str) -> Vec<String> {
    path.split("::").map(str::to_owned).collect()
}

impl Sources {
    fn new<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let noise = Regex::new(r##"//.*|'\\?"'|r#"(?s:.*?)"#|"(?s:[^"\\]|\\.)*"|pub\(in [\w:]+\)"##).unwrap();
        let use_line = Regex::new(r"(?m)^\s*(pub(?:\(\w+\))? )?use ([^;]+);").unwrap();
        let mut sources = Self { code: BTreeMap::new(), uses: BTreeMap::new() };
        for (path, text) in files {
            let name = path.trim_end_matches(".rs").trim_end_matches("/mod");
            if ["lib", "main"].contains(&name) || name.ends_with("/tests") {
                continue;
            }
            let module: Module = name.split('/').map(str::to_owned).collect();
            let code = noise.replace_all(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), "");
            let uses = sources.uses.entry(module.clone()).or_default();
            for line in use_line.captures_iter(&code) {
                for path in expand(&line[2]) {
                    let name = path.rsplit([':', ' ']).next().unwrap().to_owned();
                    uses.push((name, segments(path.split(' ').next().unwrap()), line.get(1).is_some()));
                }
            }
            sources.code.insert(module, use_line.replace_all(&code, "").into_owned());
        }
        sources
    }

    /// The file that defines what a path names in `module`, through any re-exports.
    fn definer(&self, module: &Module, path: &[String], depth: usize) -> Option<Module> {
        let Some((first, rest)) = path.split_first().filter(|_| depth < 32) else {
            return Some(module.clone());
        };
        let child = [module.as_slice(), std::slice::from_ref(first)].concat();
        let uses = self.uses.get(module).map_or(&[][..], Vec::as_slice);
        let next = |module: &Module, path: &[String]| self.definer(module, path, depth + 1);
        match first.as_str() {
            "crate" => next(&Vec::new(), rest),
            "self" => next(module, rest),
            "super" => next(&module[..module.len() - 1].to_vec(), rest),
            _ if self.code.contains_key(&child) => next(&child, rest),
            _ => match uses.iter().find(|(name, path, _)| name == first && path[0] != *first) {
                Some((_, imported, _)) => next(module, &[imported, rest].concat()),
                None => {
                    let defines =
                        Regex::new(&format!(r"pub (struct|enum|type|trait|fn|const) {first}\b")).ok()?;
                    let globs = uses.iter().filter(|(name, _, is_pub)| name == "*" && *is_pub);
                    let mut globbed = globs.filter_map(|(_, path, _)| next(module, &path[..path.len() - 1]));
                    Some(globbed.find(|it| defines.is_match(&self.code[it])).unwrap_or(module.clone()))
                }
            },
        }
    }

    /// The files that each file imports from. A re-export is no import, unless the file uses it too.
    fn graph(&self) -> Graph {
        let word = Regex::new(r"(^|[^\w.:])((?:[A-Za-z_]\w*::)*[A-Za-z_]\w*)").unwrap();
        let mut graph = Graph::new();
        for (module, code) in &self.code {
            let uses = &self.uses[module];
            let is_reexported = |name: &str| uses.iter().any(|(own, _, is_pub)| *is_pub && own == name);
            let words = word.captures_iter(code).map(|found| found.get(2).unwrap().as_str());
            let words: BTreeSet<&str> =
                words.filter(|word| word.contains("::") || is_reexported(word)).collect();
            let imported = uses.iter().filter(|(.., is_pub)| !is_pub).map(|(_, path, _)| path.clone());
            let paths = imported.chain(words.into_iter().map(segments));
            let targets = paths.filter_map(|path| self.definer(module, &path, 0));
            graph.insert(module.clone(), targets.filter(|it| it != module && !it.is_empty()).collect());
        }
        graph
    }
}

fn upward_imports(graph: &Graph) -> Vec<String> {
    let row = |module: &Module| {
        let row = LAYERS.iter().position(|row| row.contains(&module[0].as_str()));
        row.unwrap_or_else(|| panic!("{} is in no row of LAYERS", module[0]))
    };
    let mut found = Vec::new();
    for (from, targets) in graph {
        let own = row(from);
        let upward = targets.iter().filter(|to| to[0] != from[0] && row(to) <= own);
        found.extend(upward.map(|to| format!("{} imports {}", from.join("::"), to.join("::"))));
    }
    found
}

/// The shortest way back to each file that is in a circle, each circle once.
fn circles(graph: &Graph) -> Vec<String> {
    let mut found = BTreeMap::new();
    for start in graph.keys() {
        let (mut ways, mut seen) = (std::collections::VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(way) = ways.pop_front() {
            let targets = &graph[way[way.len() - 1]];
            if targets.contains(start) {
                let text = way.iter().map(|module| module.join("::")).collect::<Vec<_>>().join(" → ");
                found.entry(BTreeSet::from_iter(way)).or_insert(text);
                break;
            }
            ways.extend(
                targets.iter().filter(|next| seen.insert(*next)).map(|next| [&way[..], &[next]].concat()),
            );
        }
    }
    found.into_values().collect()
}

fn real_graph() -> Graph {
    let (top, files) = (source().join("src"), files(&["src"], "rs"));
    let named =
        files.iter().map(|(path, text)| (path.strip_prefix(&top).unwrap().to_str().unwrap(), text.as_str()));
    Sources::new(named).graph()
}

#[test]
fn imports_point_down_the_layers_and_form_no_circle() {
    let graph = real_graph();
    assert!(graph.values().map(BTreeSet::len).sum::<usize>() > graph.len());
    let faults = [upward_imports(&graph), circles(&graph)].concat();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_check_of_layers_sees_every_way_to_import() {
    let graph = |code: &'static str| {
        let files = [
            ("cli/mod.rs", "mod run;\npub use self::run::Args;"),
            ("cli/run.rs", "pub struct Args;"),
            ("policy/mod.rs", "mod load;\nmod stack;\npub use self::load::load_on;"),
            ("policy/load.rs", "use super::stack::Stack;\npub fn load_on() {}"),
            ("policy/stack.rs", code),
        ];
        Sources::new(files).graph()
    };
    let innocent = graph("// crate::cli::Args\npub struct Stack;");
    assert!(upward_imports(&innocent).is_empty() && circles(&innocent).is_empty());
    for code in
        ["use crate::cli::Args;", "use crate::{cli::{self as c}};", "fn f(_: super::super::cli::Args) {}"]
    {
        assert_eq!(upward_imports(&graph(code)).len(), 1, "{code}");
    }
    for code in ["use super::load_on;", "use crate::policy;\nfn f() { policy::load::load_on() }"] {
        assert_eq!(circles(&graph(code)), ["policy::load → policy::stack"], "{code}");
    }
}
