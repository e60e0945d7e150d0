//! Real build systems and debuggers, on programs that lie outside `exec.promote`.

use crate::support::Sandbox;
use crate::{assert_has, assert_promoted, host_with, write_all};

const LIBRARY: &str = "int answer(void) { return 42; }";
const PROGRAM: &str =
    "#include <stdio.h>\nint answer(void);\nint main(void) { printf(\"answer %d\\n\", answer()); }";

fn c_project() -> Sandbox {
    let sandbox = Sandbox::new();
    write_all(&sandbox, &[("answer.c", LIBRARY), ("main.c", PROGRAM)]);
    sandbox
}

#[test]
fn plain_make_runs_what_it_builds_and_is_told_of_what_it_did_not() {
    let sandbox = c_project();
    sandbox.write("Makefile", "test: main\n\t@./main\nmain: main.o answer.o\n");
    assert_has(&sandbox.sh("make").ok(), "answer 42");
    assert_eq!(sandbox.sh("make").ok(), "answer 42");
    sandbox.sh("cp /bin/true main && make").fails_with("agentbox: cannot run");
    assert_eq!(sandbox.events("promote")[0]["decision"], "deny");
}

#[test]
fn libtool_runs_an_uninstalled_program_through_its_wrapper() {
    let sandbox = c_project();
    let script = "set -e; libtool --tag=CC --mode=compile cc -c answer.c
        libtool --tag=CC --mode=link cc -o libanswer.la answer.lo -rpath /usr/local/lib
        libtool --tag=CC --mode=link cc -o main main.c libanswer.la; ./main";
    assert_has(&sandbox.sh(script).ok(), "answer 42");
    assert_promoted(&sandbox, &[".libs/main", ".libs/libanswer.so"]);
}

#[test]
fn meson_checks_its_compiler_and_runs_its_tests() {
    let sandbox = c_project();
    let build = "project('app', 'c')
        test('main', executable('main', 'main.c', link_with: shared_library('answer', 'answer.c')))";
    sandbox.write("meson.build", build);
    assert_has(&sandbox.sh("meson setup builddir && meson test -C builddir -v").ok(), "answer 42");
    assert_promoted(&sandbox, &["builddir/main", "builddir/libanswer.so"]);
}

#[test]
fn go_build_s_output_runs_even_if_the_run_ended_with_it() {
    let sandbox = host_with(&["conda/bin"]);
    let main = "package main\nfunc main() { println(\"first\") }";
    write_all(&sandbox, &[("go.mod", "module example.com/app\ngo 1.21\n"), ("main.go", main)]);
    assert_eq!(sandbox.sh("go build && ./app 2>&1").ok(), "first");
    sandbox.write("main.go", main.replace("first", "second"));
    sandbox.run(&["go", "build", "-o", "other"]).ok();
    assert_eq!(sandbox.sh("./other 2>&1").ok(), "second");
    assert_has(&sandbox.sh("go env GOPROXY").ok(), "proxy.golang.org");
}

#[test]
fn rustc_s_output_runs() {
    let sandbox = host_with(&["rust/bin"]);
    sandbox.write("main.rs", r#"fn main() { println!("ran") }"#);
    assert_eq!(sandbox.sh("rustc main.rs && ./main").ok(), "ran");
}

#[test]
fn gdb_and_strace_start_a_built_program_directly() {
    let sandbox = c_project();
    sandbox
        .sh("cc -g -shared -fPIC -o libanswer.so answer.c && cc -g main.c -L. -lanswer -Wl,-rpath,$PWD")
        .ok();
    let debug =
        "gdb -nx -batch -ex 'break main' -ex run -ex 'break answer' -ex continue -ex continue ./a.out";
    let session = sandbox.sh(debug).ok();
    for part in ["main () at main.c", "answer () at answer.c", "answer 42", "exited normally"] {
        assert_has(&session, part);
    }
    for traced in ["./a.out", "sh -c './a.out; true'"] {
        let calls = sandbox.sh(&format!("strace -f -e execve,write {traced} 2>&1")).ok();
        assert_has(&calls, r#"execve("./a.out", ["./a.out"]"#);
        assert_has(&calls, r#"write(1, "answer 42\n""#);
    }
}
