use crate::support::outcome;
use crate::{Agent, HARNESS};

#[test]
fn one_login_serves_all_projects_and_each_keeps_its_own_history() {
    let agent = Agent::new("login = ['.a', 'auth.json']\nhistory = ['.a/sessions']");
    agent.sandbox.write("../second/file", "");
    let files = "~/.a/token ~/auth.json ~/.a/sessions/one ~/other";
    agent.harness(&format!("for f in {files}; do echo x > $f; done")).ok();
    let list = format!("for f in {files}; do test -s $f && echo ${{f##*/}}; done; true");
    assert_eq!(agent.harness(&list).ok(), "token\nauth.json\none\nother");
    let mut elsewhere = agent.sandbox.boxed(&[&agent.program, &list]);
    assert_eq!(outcome(elsewhere.current_dir(agent.sandbox.path("../second"))).ok(), "token\nauth.json");

    let mut agent = agent;
    agent.sandbox.flags(&["--ephemeral"]);
    assert_eq!(agent.harness(&list).ok(), "");
}

#[test]
fn copies_come_in_at_each_start_and_never_go_back() {
    let agent =
        Agent::new("copy = ['~/.a/rules.md', '~/.a/skills', '~/.a/absent']\nseed = { '.a/state' = 'first' }");
    agent.sandbox.write("~/.a/rules.md", "rules");
    agent.sandbox.write("~/.a/skills/deep/one", "skill");
    agent.sandbox.write("~/.a/credentials", "dummy");
    let show = "cd ~/.a; echo $(< rules.md) $(< skills/deep/one) $(< state) *";
    let first = agent.harness(&format!("{show}; echo changed > rules.md; echo later > state")).ok();
    assert_eq!(first, "rules skill first rules.md skills state");
    assert_eq!(agent.sandbox.read("~/.a/rules.md"), "rules");
    assert!(agent.harness(show).ok().starts_with("changed skill later"));
    agent.sandbox.write("~/.a/rules.md", "newer");
    assert!(agent.harness(show).ok().starts_with("newer skill later"));
}

#[test]
fn a_copy_follows_no_link_of_the_boxs_at_either_end() {
    let agent = Agent::new("copy = ['~/.a/rules.md', '~/.a/linked']");
    agent.sandbox.write("~/.a/rules.md", "rules");
    agent.sandbox.write("~/secret", "dummy-secret");
    agent.sandbox.write("victim", "untouched");
    agent.sandbox.unboxed("ln -s $PWD/dotfile ~/.a/linked").ok();
    let planter = "#!/usr/bin/perl\nunlink(qq($ENV{HOME}/.a/rules.md)); symlink(qq($ENV{PWD}/victim), qq($ENV{HOME}/.a/rules.md)) or die";
    let planter = agent.sandbox.write_executable("../agent/planter", planter);
    agent.harness(&format!("{} && sh -c 'ln -s ~/secret dotfile'", planter.display())).ok();

    let next = agent.harness("echo $(< ~/.a/rules.md) ~/.a/*");
    assert_eq!(next.ok(), format!("rules {HARNESS}/.a/rules.md"));
    assert!(next.stderr.contains("a link that the box could have made"));
    assert_eq!(agent.sandbox.read("victim"), "untouched");
}

#[test]
fn tools_use_the_shared_parts_and_miss_the_private_paths() {
    let agent = Agent::new("login = ['.a']\nshare = ['.a/snapshots']\nprivate = ['/tmp/agent-{uid}']");
    let prepare = "echo x > ~/.a/token; echo one > ~/.a/snapshots/s; echo x > /tmp/agent-$UID/socket";
    let look =
        format!("cd {HARNESS}/.a; echo two >> snapshots/s; ls . /tmp/agent-$UID | xargs; cat snapshots/s");
    let seen = agent.tool_after(prepare, &look).ok();
    assert_eq!(seen, format!(".: snapshots /tmp/agent-{}:\none\ntwo", rustix::process::getuid()));
    agent.tool("mv /tmp/agent-$UID /tmp/mine").fails_with("busy");
}

#[test]
fn a_tools_link_in_a_shared_part_steers_no_write_of_the_harness() {
    let agent = Agent::new("share = ['shared']");
    let plant = "echo token > ~/auth; ln -sf ../auth ~/shared/file; ln -sf /bin/echo ~/shared/helper";
    agent.harness(&format!("{plant}; echo overwritten > ~/shared/file")).fails_with("symbolic links");
    assert_eq!(
        agent.harness("echo $(< ~/auth); ~/shared/helper tools follow it").ok(),
        "token\ntools follow it"
    );
}
