//! `exec.built`: what a granted linker made runs wherever it lies, and nothing else does.

use crate::support::{SYSTEM_PATH, Sandbox};
use crate::{promotions, sha256};

const BUILD: &str = "cc -o hello hello.c";

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("hello.c", "int puts(const char *); int main(void) { puts(\"hello\"); }");
    sandbox
}

/// Puts a granted program of this name first on the host's `PATH`.
fn install(sandbox: &mut Sandbox, name: &str, source: &str) {
    sandbox.write("../tools/source.c", source);
    sandbox.unboxed(&format!("cc -w -o ../tools/{name} ../tools/source.c")).ok();
    sandbox.env("PATH", format!("{}:{SYSTEM_PATH}", sandbox.path("../tools").display()));
}

#[test]
fn what_the_compiler_builds_runs_now_and_in_the_next_run() {
    let sandbox = project();
    assert_eq!(sandbox.sh(&format!("{BUILD} && ./hello")).ok(), "hello");
    assert_eq!(promotions(&sandbox), [sha256(sandbox.path("hello"))]);
    assert!(sandbox.events("promote")[0]["reason"].as_str().unwrap().contains("exec.built"));
    assert_eq!(sandbox.sh("test -x hello && ./hello").ok(), "hello");
    assert!(sandbox.agentbox(&["why", "exec", "hello"]).ok().contains("exec.built"));
}

#[test]
fn it_runs_however_it_was_named_and_wherever_it_is_moved() {
    for script in [
        "cc hello.c && ./a.out",
        "cc -ohello hello.c && mkdir x && mv hello x/y && x/y",
        "cd $(mktemp -d) && cc -o t $OLDPWD/hello.c && cp t ~/t && rm t && ~/t",
        "echo '-o \"a b\" hello.c' > list && cc @list && './a b'",
        "cc -o hello hello.c && strip hello && objcopy hello copy && install -s copy last && ./last",
        r#"perl -e 'system("cc -o a hello.c"); rename("a", "b"); exec("./b")'"#,
        "cc -shared -fPIC -Dmain=f -o libf.so hello.c && echo 'int f(); int main() { f(); }' | cc -xc - -L. -lf && LD_LIBRARY_PATH=. ./a.out",
    ] {
        assert_eq!(project().sh(script).ok(), "hello", "{script}");
    }
}

#[test]
fn a_copy_a_download_or_a_changed_file_is_refused() {
    let sandbox = project();
    sandbox.unboxed("sed s/hello/other/ hello.c | cc -xc -o downloaded -").ok();
    for make_x in [
        "cp /bin/true x",
        "cp downloaded x",
        "cc -o x hello.c && cp downloaded x",
        "cp hello x && echo >> x",
        "cp /bin/true x && ld -o x --version",
        "cp /bin/true x && strip -R .gnu_debuglink x hello",
        "objcopy /bin/true x",
        // A link of the box's doesn't make another program a linker.
        "ln -sf $(command -v sort) ld && tr -d '\\n' < downloaded > y && cp y x && chmod +x x && ./ld -o x y",
    ] {
        let script = format!("rm -f x; {BUILD} && ./hello && {make_x} && ./x");
        let refused = sandbox.sh(&script);
        refused.fails_with("wasn't built in a box of this project").exits(126);
        assert!(refused.stdout.starts_with("hello"), "{make_x}");
    }
    assert_eq!(sandbox.unboxed("./downloaded").ok(), "other");
}

#[test]
fn only_a_granted_linker_that_succeeds_counts() {
    let mut sandbox = project();
    let copier = r#"int main(int n, char **a) { system("cp /bin/true x"); return atoi(a[3]); }"#;
    install(&mut sandbox, "wild", &format!("#include <stdlib.h>\n{copier}"));
    sandbox.sh("wild -o x 1; ./x").exits(126);
    sandbox.sh("mkdir -p bin && cp $(command -v wild) bin && rm x && bin/wild -o x 0 && ./x").exits(126);
    let fetched = "~/go/pkg/mod/golang.org/toolchain@v1/pkg/tool/linux/link";
    sandbox.sh(&format!("install -D bin/wild {fetched} && rm x && {fetched} -o x 1; ./x")).exits(126);
    sandbox.flags(&["--ephemeral"]);
    sandbox.sh(&format!("install -D bin/wild {fetched} && rm x && {fetched} -o x 0 && ./x")).ok();
    sandbox.sh("./x").exits(126);
    sandbox.sh("rm x && wild -o x 0 && ./x").ok();
}

#[test]
fn another_project_s_build_vouches_for_nothing() {
    let sandbox = project();
    sandbox.sh(&format!("{BUILD} && ./hello")).ok();
    sandbox.unboxed("mkdir ../other && cp hello ../other").ok();
    let mut elsewhere = sandbox.boxed(&["./hello"]);
    crate::support::outcome(elsewhere.current_dir(sandbox.path("../other"))).exits(126);
}

#[test]
fn two_runs_at_once_know_each_other_s_builds() {
    let sandbox = project();
    let mut first = sandbox.start("cp /bin/true x; ./x 2> /dev/null; echo $?; read go; ./hello");
    assert_eq!(first.line(), "126");
    sandbox.sh(BUILD).ok();
    first.send("");
    assert_eq!(first.line(), "hello");
}

#[test]
fn an_ephemeral_run_records_nothing() {
    let mut sandbox = project();
    assert_eq!(sandbox.flags(&["--ephemeral"]).sh(&format!("{BUILD} && ./hello")).ok(), "hello");
    sandbox.policy("").sh("./hello").exits(126);
}

#[test]
fn a_policy_that_narrows_promotion_keeps_its_meaning_until_it_asks() {
    let script = format!("{BUILD} && ./hello");
    for narrow in
        ["reset = ['exec.promote']", "extends = ['strict']", "exec.request = 'ask'", "exec.request = 'deny'"]
    {
        let mut sandbox = project();
        sandbox.policy(narrow).sh(&script).exits(126);
        sandbox.policy(&format!("{narrow}\nexec.built = true")).sh(&script).ok();
        sandbox.policy(narrow).sh("./hello").exits(126);
    }
    project().policy("exec.built = false").sh(&script).exits(126);
    project().policy("exec.deny = ['hello']").sh(&script).fails_with("exec.deny has hello");
}

#[test]
fn the_harness_tier_loads_nothing_that_a_tool_built() {
    let mut sandbox = project();
    let load = r#"system("cc -shared -fPIC -o libf.so hello.c") == 0 or die;
        require DynaLoader; DynaLoader::dl_load_file("./libf.so") or die DynaLoader::dl_error()"#;
    sandbox.run(&["perl", "-e", load]).ok();
    sandbox
        .policy("harness.tiers = true")
        .run(&["perl", "-e", load])
        .fails_with("the harness tier loads no code");
}

#[test]
fn a_linker_gets_its_signals_and_stops_and_reports_its_status() {
    let mut sandbox = project();
    let linker = r#"#include <signal.h>
        #include <stdio.h>
        void caught(int number) { puts("caught"); fflush(stdout); }
        int main(int n, char **a) {
            signal(SIGRTMIN + 3, caught); raise(SIGRTMIN + 3); raise(SIGSTOP);
            if (n > 1) raise(SIGTERM);
            return 7;
        }"#;
    install(&mut sandbox, "wild", linker);
    let parent = r#"use POSIX; $| = 1; for my $words ([], ["die"]) {
        my $pid = fork or exec("wild", @$words);
        waitpid($pid, WUNTRACED); print WIFSTOPPED(${^CHILD_ERROR_NATIVE}) ? "stopped\n" : "ran on\n";
        kill CONT => $pid; waitpid($pid, 0); print "$?\n" }"#;
    assert_eq!(sandbox.run(&["perl", "-e", parent]).ok(), "caught\nstopped\n1792\ncaught\nstopped\n15");
}
