//! A process under a debugger starts sealed copies too.

use crate::promotions;
use crate::support::Sandbox;

/// Starts its arguments as a debugger does, by `fork` or `vfork`. It counts their execs, and shows what
/// has become of the path in its own memory.
const TRACER: &str = r#"
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    int status, execs = 0;
    pid_t child = *words[1] == 'v' ? vfork() : fork();
    if (child == 0) { ptrace(PTRACE_TRACEME, 0, 0, 0); execv(words[2], words + 2); _exit(126); }
    while (waitpid(child, &status, 0) > 0 && WIFSTOPPED(status)) {
        int is_exec = WSTOPSIG(status) == SIGTRAP;
        execs += is_exec;
        ptrace(PTRACE_CONT, child, 0, is_exec ? 0 : WSTOPSIG(status));
    }
    printf("%d %s\n", execs, words[2]);
    return WEXITSTATUS(status);
}"#;

fn with_tracer() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("tracer.c", TRACER);
    sandbox.write("show.c", r#"#include <stdio.h>
        #include <sys/prctl.h>
        int main(int n, char **a) { char name[16]; prctl(PR_GET_NAME, name); printf("%s %s %s\n", a[0], a[1], name); }"#);
    sandbox
        .unboxed("mkdir bin && cc -o bin/tracer tracer.c && cc -o bin/show show.c && cp bin/show bin/s")
        .ok();
    sandbox
}

#[test]
fn a_traced_program_starts_in_one_exec_with_its_own_arguments_and_name() {
    let sandbox = with_tracer();
    for fork in ["fork", "vfork"] {
        let script = format!("bin/tracer {fork} bin/show word && bin/tracer {fork} $PWD/bin/show word");
        assert_eq!(sandbox.sh(&script).ok(), sandbox.unboxed(&script).ok());
        assert_eq!(promotions(&sandbox).len(), 2);
        let started = sandbox.events("exec").pop().unwrap();
        assert_eq!(started["sha256"], crate::sha256(sandbox.path("bin/show")));
        assert_eq!(started["path"], sandbox.path("bin/show").to_str().unwrap());
        assert_eq!(sandbox.sh(&format!("cd bin && ./tracer {fork} ./s word")).ok(), "./s word .x\n1 ./s");
    }
}

#[test]
fn a_traced_script_starts_through_its_interpreter() {
    let sandbox = with_tracer();
    sandbox.write_executable("x.sh", "#!/bin/sh\necho $0 $1");
    assert!(sandbox.sh("bin/tracer fork ./x.sh word").ok().starts_with("./x.sh word\n"));
}

#[test]
fn a_debugger_gets_no_more_than_any_other_parent() {
    let mut sandbox = with_tracer();
    sandbox.sh("cp /bin/true copy && bin/tracer fork ./copy").fails_with("outside exec.promote").exits(126);
    sandbox.sh("exec 7< copy; perl -MPOSIX -e 'dup2(7, 1023); exec q(/.x) or exit 126'").exits(126);
    sandbox.unboxed("mkdir ../tools && cp bin/tracer ../tools").ok();
    let traced =
        [sandbox.path("../tools/tracer").to_str().unwrap(), "fork", "bin/show", "word"].map(String::from);
    let traced = traced.each_ref().map(String::as_str);
    sandbox.run(&traced).ok();
    sandbox.policy("promoted.network = false").run(&traced).fails_with("can't change its tier").exits(126);
}
