use crate::support::Sandbox;

#[test]
fn a_script_gets_the_arguments_that_the_kernel_would_give_it() {
    let sandbox = Sandbox::new();
    sandbox.write_executable("plain.sh", "#!/bin/sh\necho \"$0|$1|$#\"; cat /proc/$$/comm");
    sandbox.write_executable("dir/with-env", "#!/usr/bin/env sh\necho \"$0\"");
    sandbox.write_executable("option", "#! /bin/echo  one argument \n");
    sandbox.write_executable("nested", "#!./option inner\n");
    sandbox.write_executable("no-line", "echo \"shell ran $0\"");
    sandbox.write_executable("lost", "#!/no/such/interpreter\n");
    sandbox.write_executable("loop", "#!./loop\n");
    let script =
        "exec 2>&1; ./plain.sh 'a b' c; PATH=$PWD/dir:$PATH with-env; ./option x; ./nested y; ./no-line
        ./lost; echo $?; ./loop; echo $?";
    let inside = sandbox.sh(script).ok();
    assert!(inside.starts_with("./plain.sh|a b|2\nplain.sh\n"), "{inside}");
    assert_eq!(inside, sandbox.unboxed(script).ok());
}

#[test]
fn a_scripts_interpreter_obeys_the_same_rules() {
    let mut sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /bin/sh bin/sh && cp /bin/sh sh").ok();
    sandbox.write_executable("promoted", "#!bin/sh\necho ran");
    sandbox.write_executable("unpromoted", "#!./sh\necho ran");
    sandbox.write_executable("denied", "#!/usr/bin/perl\nprint 'ran'");
    assert_eq!(sandbox.sh("./promoted; ./denied").ok(), "ran\nran");
    sandbox.sh("./unpromoted").exits(126).fails_with("outside exec.promote");
    sandbox.policy("exec.deny = ['perl']").sh("./denied").exits(126).fails_with("exec.deny has");
}

#[test]
fn scripts_can_be_switched_off() {
    let mut sandbox = Sandbox::new();
    sandbox.write_executable("x.sh", "#!/bin/sh\necho ran");
    assert_eq!(sandbox.sh("test -x x.sh && ./x.sh").ok(), "ran");
    sandbox.policy("exec.scripts = false");
    sandbox.sh("./x.sh").exits(126).fails_with("exec.scripts is false");
    sandbox.sh("test -x x.sh").exits(1);
}

#[test]
fn access_says_yes_exactly_where_an_exec_would_work() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("mkdir bin && cp /bin/true bin/ && cp /bin/true . && cat /bin/true > bin/no-bit").ok();
    let script =
        "for f in bin/true true bin/no-bit bin missing /bin/true; do /usr/bin/test -x $f && echo $f; done";
    assert_eq!(sandbox.sh(script).ok(), "bin/true\nbin\n/bin/true");
}
