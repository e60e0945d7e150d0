use crate::{Agent, HARNESS, fetch, greeter};

const KEY: &str = "env = { AGENT_KEY = 'dummy-key-of-the-harness-alone' }";

#[test]
fn a_tool_has_its_own_home_and_none_of_the_harnesss_variables() {
    let agent = Agent::new(KEY);
    let show = "echo $HOME ${AGENT_KEY-none} ${RENAMED-none} $ORDINARY";
    let export = "export RENAMED=Bearer-$AGENT_KEY ORDINARY=kept";
    assert_eq!(
        agent.tool_after(export, show).ok(),
        format!("{} none none kept", agent.sandbox.home.display())
    );
    assert!(agent.harness(&format!("{export}; {show}")).ok().starts_with(&format!("{HARNESS} dummy-key")));
}

#[test]
#[ignore = "needs strace: tests/run --all"]
fn a_tool_cannot_read_the_harnesss_files_environment_or_memory() {
    let agent = Agent::new(KEY);
    let login = "echo dummy-login > ~/auth; export PID=$$";
    let attempts = [
        (format!(": < {HARNESS}/auth"), "No such file"),
        (format!(": < /proc/$PID/root{HARNESS}/auth"), "Permission denied"),
        (": < /proc/$PID/environ".into(), "Permission denied"),
        (": < /proc/$PID/mem".into(), "Permission denied"),
        (": < /proc/$PID/ns/net".into(), "Permission denied"),
    ];
    for (attempt, error) in &attempts {
        agent.tool_after(login, attempt).fails_with(error);
        agent.harness(&format!("{login}; {attempt}")).ok();
    }
    agent.tool_after(login, "strace -p $PID").fails_with("Operation not permitted");
    assert_eq!(agent.tool_after(login, "grep -rls dummy-login /run /tmp ~; true").ok(), "");
}

#[test]
fn a_tool_has_no_capability_and_cannot_change_its_namespaces() {
    let agent = Agent::new("");
    assert_eq!(agent.tool("grep -c '^Cap.*0000000000000000' /proc/self/status").ok(), "5");
    agent.tool("nsenter --net=/proc/self/ns/net true").fails_with("Operation not permitted");
    agent.tool("unshare -U true").fails_with("Operation not permitted");
}

#[test]
fn the_harnesss_hosts_are_closed_to_tools() {
    let port = greeter();
    let hosts = "hosts = { 'model.test' = '127.0.0.1', 'docs.test' = '127.0.0.1' }";
    let agent = Agent::new(&format!(
        "allow = ['model.test:{port}']\n[network]\nallow = ['docs.test:{port}']\n{hosts}"
    ));
    assert_eq!(agent.harness(&fetch("model.test", port)).ok(), "hello");
    assert_eq!(agent.harness(&fetch("docs.test", port)).ok(), "hello");
    assert_eq!(agent.tool(&fetch("docs.test", port)).ok(), "hello");
    let request =
        format!("exec 3<>/dev/tcp/model.test/{port}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3");
    let refused = agent.tool(&request).ok();
    assert!(
        refused.contains("harness.allow is for the harness alone") && !refused.contains("hello"),
        "{refused}"
    );
}

#[test]
fn the_harnesss_loopback_is_its_own() {
    let agent = Agent::new("");
    let server = "#!/usr/bin/perl\nuse IO::Socket::INET; my $s = IO::Socket::INET->new(Listen => 5, LocalPort => 9229) or die;
        IO::Socket::INET->new('127.0.0.1:9229') and print qq(harness connects\\n);
        exit(system('bash', '-c', ': > /dev/tcp/127.0.0.1/9229') >> 8)";
    let server = agent.sandbox.write_executable("../agent/server", server);
    agent.harness(server.to_str().unwrap()).fails_with("Connection refused").fails_with("harness connects");
}

#[test]
#[ignore = "needs lsof: tests/run --all"]
fn tools_share_a_world_with_each_other_and_the_harness_sees_their_files() {
    let script = r#"
        bash -c 'echo one > /tmp/a; echo two > ~/b; echo $HOME > /tmp/home; mkfifo /tmp/up
            perl -MIO::Socket::INET -e "\$s = IO::Socket::INET->new(Listen => 5, LocalPort => 8000); open F, q(>/tmp/up); close F; sleep 1000" &'
        cat /tmp/up; read home < /tmp/home; echo $(< /tmp/a) $(< $home/b)
        bash -c ': > /dev/tcp/127.0.0.1/8000 && kill $(lsof -ti :8000 -sTCP:LISTEN) && echo killed'"#;
    assert_eq!(Agent::new("").harness(script).ok(), "one two\nkilled");
}

#[test]
fn a_tool_keeps_its_directory_streams_group_and_status() {
    let agent = Agent::new("");
    let script =
        "mkdir sub; cd sub; /bin/pwd; echo in | cat; sh -c 'exit 9'; echo $?; no-such-tool 2>&-; echo $?
        set -m; sh -c 'sleep 1000; true' & kill -KILL -$!; wait $! 2>&-; echo $?";
    assert_eq!(
        agent.harness(script).ok(),
        format!("{}\nin\n9\n127\n137", agent.sandbox.path("sub").display())
    );
}

#[test]
fn a_tool_never_starts_in_another_directory_than_the_one_asked_for() {
    let agent = Agent::new("share = ['shared']");
    agent.harness("cd ~/shared; /bin/pwd").ok();
    agent.harness("cd ~; echo > own; cd /tmp; mkdir gone; cd gone; rmdir ../gone; /bin/pwd").exits(126);
}

#[test]
fn guards_hold_in_the_tools_tier_too() {
    let agent = Agent::new("[filesystem]\ndeny = ['conf/.env']");
    agent.sandbox.write("conf/.env", "dummy");
    agent.tool("cat conf/.env").fails_with("Permission denied");
    agent.tool("mv conf other").fails_with("busy");
    agent.tool("cp /bin/true . && ./true").exits(126);
    agent.tool("mkdir bin && cp true bin/ && bin/true").ok();
}

#[test]
fn the_log_and_why_name_the_tier() {
    let agent = Agent::new("");
    let answer = agent.tool(&format!("agentbox why read {HARNESS}"));
    answer.fails_with("belongs to the harness tier").fails_with("tier: tools");
    let tiers: Vec<_> = agent.sandbox.events("exec").iter().map(|event| event["tier"].to_string()).collect();
    assert_eq!(tiers.join(" ").replace('"', ""), "harness harness tools tools");
}
