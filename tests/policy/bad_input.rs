//! A policy either means what its author meant, or is refused with its file, line and cause.

use agentbox::policy::{self, Request};

use crate::support::Sandbox;
use crate::{host, load, request, values};

#[track_caller]
fn refusal(sandbox: &Sandbox, request: &Request) -> String {
    match policy::load_on(&host(sandbox), request) {
        Ok(_) => panic!("accepted: {:?}", request.policy.as_ref().map(std::fs::read_to_string)),
        Err(error) => format!("{error:#}"),
    }
}

/// Each fault is on its text's last line.
#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    for (toml, cause) in cases {
        let message = refusal(&sandbox, &request(&sandbox, format!("# A comment\n{toml}\n")));
        let place = format!("policy.toml:{}: ", toml.lines().count() + 1);
        assert!(message.contains(&place) && message.contains(cause), "{toml}\n→ {message}");
    }
}

#[test]
fn an_unknown_key_is_named_with_the_nearest_valid_one() {
    assert_refused(&[
        ("[filesytem]", "did you mean `filesystem`?"),
        ("[Network]", "did you mean `network`?"),
        ("[network]\nalow = []", "unknown key `alow` in [network]; did you mean `allow`?"),
        ("[network]\nhost-ports = [1]", "did you mean `host_ports`?"),
        ("[[network.rules]]", "did you mean `rule`?"),
        ("[[network.rule]]\nhost = 'a.test'\nmethod = ['GET']", "did you mean `methods`?"),
        ("[secrets.A]\nfrom = { envv = 'A' }", "in [secrets.A.from]; did you mean `env`?"),
        ("write = ['x']", "it belongs in [filesystem]"),
        ("[env]\nextends = ['strict']", "before the first [table]"),
        ("markers = ['x']", "only built-in profiles"),
        ("extends = ['strcit']", "did you mean `strict`?"),
        ("reset = ['exec.promotes']", "did you mean `exec.promote`?"),
    ]);
}

#[test]
fn a_value_of_the_wrong_type_is_named_with_the_right_one() {
    assert_refused(&[
        ("[filesystem]\nread = 'x'", "filesystem.read: invalid type: string \"x\", expected a list"),
        ("network = []", "expected a table"),
        ("[[exec]]", "expected a table"),
        ("[network.rule]", "[[network.rule]]"),
        ("[network]\nunlisted = 'allow'", "expected `deny` or `ask`"),
        ("[network]\nunlisted = true", "a word in quotes"),
        ("[network]\ninspect = 'true'", "without quotes"),
        ("[network]\npublish = [70000]", "1 to 65535"),
        ("[network]\npublish = [0]", "1 to 65535"),
        ("[network.hosts]\napi.test = '127.0.0.1'", "needs quotes"),
        ("[env.set]\nCI = 1", "env.set.CI"),
        ("[limits]\nmemory = 8", "\"8G\""),
        ("[[network.rule]]", "missing key `host`"),
    ]);
}

#[test]
fn a_value_that_would_not_do_what_it_says_is_refused() {
    assert_refused(&[
        ("filesystem.deny = ['**/*.pem']", "is a glob"),
        ("filesystem.deny = ['$HOME/.ssh']", "not expanded"),
        ("filesystem.deny = ['~root/.ssh']", "another user's home"),
        ("filesystem.deny = ['.env ']", "stray space"),
        ("filesystem.deny = ['a\\b']", "backslash"),
        ("filesystem.deny = ['']", "empty"),
        ("filesystem.deny = [\"a\\u0000\"]", "NUL"),
        ("exec.deny = ['git push']", "arguments and patterns are never matched"),
        ("exec.promote = ['out/[']", "unclosed"),
        ("exec.promote = ['!out/**']", "can't exclude"),
        ("env.pass = ['$PATH']", "not a variable's name"),
        ("network.allow = ['https://a.test/docs']", "has a path"),
        ("network.private = ['lan']", "not an address"),
        ("network.hosts = { 'a.test' = 'b.test' }", "not an IP address"),
        ("network.rule = [{ host = 'a.test', methods = [] }]", "`methods` is empty"),
        ("secrets.A = { hosts = ['a.test'] }", "has no source"),
        ("secrets.A.from = { env = 'A', file = 'a' }", "exactly one"),
        ("secrets.A.from = { env = 'A', ttl = '1m' }", "only a `command`"),
        ("harness.login = ['../x']", "below the harness's home"),
        ("harness.share = ['/etc']", "below the harness's home"),
        ("harness.history = ['~']", "below the harness's home"),
        ("harness.seed = { 'a/../../b' = '' }", "below the harness's home"),
        ("harness.copy = ['/etc/passwd']", "below your home"),
        ("git.identity = 'Agent'", "Name <email>"),
        ("git.identity = \"A\\n[core] <a@b.test>\"", "Name <email>"),
        ("host.x = { command = ['echo', '{1}'] }", "no pattern"),
        ("host.x = { command = ['echo'], args = ['a'] }", "has no {1}"),
        ("host.x = { command = ['{1}'], args = ['a'] }", "must be fixed"),
        ("host.x = { command = ['echo', '{1}'], args = ['('] }", "not a regular expression"),
        ("gate.reviewer = ['review --fast']", "its own string"),
        ("gate.reviewer = []", "needs a program"),
        ("limits.time = '30'", "not a duration"),
        ("limits.memory = '8'", "unit missing"),
        ("limits.memory = '1,5G'", "not a size"),
        ("limits.processes = 0", "above 0"),
    ]);
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    assert_refused(&[
        ("[filesystem]\nexecute = ['~/x']\nwrite = ['~/x/']", "both write and execute"),
        ("harness.tiers = false\ngate.commands = 'ask'", "needs the harness tier"),
        ("reset = ['filesystem.deny']", "can't be reset"),
        ("reset = ['exec.deny']", "can't be reset"),
        ("reset = ['network.deny']", "can't be reset"),
    ]);
}

#[test]
fn a_slip_of_the_editor_is_named() {
    assert_refused(&[
        ("network.allow = [“a.test”]", "curly quotes"),
        ("detect\u{a0}= false", "U+00A0"),
        ("\u{200b}detect = false", "U+200B"),
        ("detect = false\rexec.scripts = false", "carriage return"),
        ("<<<<<<< HEAD", "merge conflict"),
        ("```toml", "Markdown"),
        ("[exec]\n[exec]", "already defined above"),
        ("host.x.args = [\"\\d+\"]", "single quotes"),
        ("\u{feff}detect = false", "U+FEFF"),
        ("// note", "starts with #"),
        ("detect: false", "YAML"),
        ("detect = true\ndetect = false", "duplicate key"),
    ]);
}

#[test]
fn a_policy_works_as_people_save_and_paste_it() {
    let sandbox = Sandbox::new();
    sandbox.write("app/[id]/page", "");
    let toml = "\u{feff}[network]\r\nallow = ['Example.COM', 'https://b.test/']\r\n\
                [filesystem]\r\nwrite = ['./out//', 'app/[id]']\r\n";
    let policy = load(&sandbox, &request(&sandbox, toml));
    let hosts: Vec<_> = values(&policy.network.allow).iter().map(ToString::to_string).collect();
    assert_eq!(hosts, ["example.com", "b.test"]);
    assert_eq!(values(&policy.filesystem.write), [sandbox.path("out"), sandbox.path("app/[id]")]);
    assert!(policy.filesystem.write[0].origin.to_string().ends_with(":4"));
}

#[test]
fn another_encoding_is_named() {
    let sandbox = Sandbox::new();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for bytes in [utf16("\u{feff}detect = false"), utf16("detect = false")] {
        assert!(refusal(&sandbox, &request(&sandbox, bytes)).contains("UTF-16"));
    }
    assert!(refusal(&sandbox, &request(&sandbox, b"\n# caf\xe9\n")).contains(":2: this line is not UTF-8"));
}

#[test]
fn a_policy_over_one_mebibyte_is_refused() {
    let sandbox = Sandbox::new();
    load(&sandbox, &request(&sandbox, "#".repeat(1 << 20)));
    assert!(refusal(&sandbox, &request(&sandbox, "#".repeat((1 << 20) + 1))).contains("1 MiB"));
}

#[test]
fn deep_nesting_is_an_error_and_no_crash() {
    let sandbox = Sandbox::new();
    for toml in [format!("a = {}", "[".repeat(200_000)), format!("{}a = 1", "a.".repeat(200_000))] {
        assert!(refusal(&sandbox, &request(&sandbox, toml)).len() < 1000);
    }
}

#[test]
fn extends_may_share_files_but_not_cycle_or_nest_over_sixteen_deep() {
    let sandbox = Sandbox::new();
    for level in 1..=17 {
        let next = format!("'./{}.toml', ", level + 1).repeat(if level < 17 { 8 } else { 0 });
        sandbox.write(&format!("../{level}.toml"), format!("extends = [{next}]"));
    }
    assert_eq!(load(&sandbox, &request(&sandbox, "extends = ['./2.toml']")).sources.len(), 17);
    assert!(refusal(&sandbox, &request(&sandbox, "extends = ['./1.toml']")).contains("depth is 16"));

    sandbox.write("../17.toml", "extends = ['link.toml']");
    sandbox.unboxed("ln -s policy.toml ../link.toml").ok();
    assert!(refusal(&sandbox, &request(&sandbox, "extends = ['./16.toml']")).contains("cycle"));
    assert!(refusal(&sandbox, &request(&sandbox, "extends = ['./gone.toml']")).contains("policy.toml:1"));
}

#[test]
fn a_fifo_device_directory_or_dangling_link_is_refused_without_waiting() {
    for (make, cause) in [
        ("mkfifo", "not a regular file"),
        ("mkdir", "not a regular file"),
        ("ln -s /dev/zero", "not a regular file"),
        ("ln -s nowhere", "No such file"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.unboxed(&format!("{make} agentbox.toml")).ok();
        sandbox.agentbox(&["check"]).exits(1).fails_with(cause).fails_with("agentbox.toml");
    }
}

#[test]
fn a_hostile_policy_cannot_write_to_the_terminal_through_its_errors() {
    let sandbox = Sandbox::new();
    for toml in
        ["\"\\u001b[2J\" = 1", "x\u{1b}[2J", "extends = [\"\\u001b[2J\"]", "exec.request = \"\\u001b\""]
    {
        assert!(!refusal(&sandbox, &request(&sandbox, toml)).contains('\u{1b}'), "{toml}");
    }
}

#[test]
fn a_bad_policy_runs_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.policy("[network]\nalow = []").sh("touch ran").exits(125).fails_with("policy.toml:2");
    assert!(!sandbox.path("ran").exists());
    sandbox.policy("[network]\nallow = []").sh("touch ran").ok();
    assert!(sandbox.path("ran").exists());
}

#[test]
fn a_secret_pasted_into_a_policy_is_not_repeated_in_the_error() {
    let sandbox = Sandbox::new();
    for toml in [
        "secrets.A = 'dummy-1'",
        "[secrets.A]\nfrom = 'dummy-1'",
        "[secrets.A]\nvalue = 'dummy-1'",
        "[secrets.A]\nfrom = dummy-1",
    ] {
        let message = refusal(&sandbox, &request(&sandbox, toml));
        assert!(!message.contains("dummy-1"), "{message}");
    }
}

#[test]
fn a_policy_in_a_subdirectory_is_not_ignored_in_silence() {
    let sandbox = Sandbox::new();
    sandbox.write(".git/HEAD", "ref: refs/heads/main\n");
    let mut host = host(&sandbox);
    host.cwd = sandbox.write("app/agentbox.toml", "").parent().unwrap().into();
    let error = policy::inspect(&host, &Request::default()).unwrap_err().to_string();
    assert!(error.contains("would be ignored"), "{error}");
    let named = Request { workspace: Some(".".into()), ..Request::default() };
    assert_eq!(policy::inspect(&host, &named).unwrap().0.sources, [sandbox.path("app/agentbox.toml")]);
}
