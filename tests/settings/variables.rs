//! The variables that say how this machine compiles.

use crate::fixture::assert_has;
use crate::support::Sandbox;

#[test]
fn the_compilers_variables_come_in_unless_they_hold_a_credential() {
    let mut sandbox = Sandbox::new();
    sandbox.write("answer.c", "int main(void) { return ANSWER; }");
    sandbox.env("CFLAGS", "-DANSWER=42").env("CMAKE_ARGS", "-DTOKEN=hunter2");
    assert_eq!(sandbox.sh("make -s answer; ./answer; echo $? $CMAKE_ARGS").ok(), "42");
    assert_has(&sandbox.agentbox(&["check"]).ok(), "left out    CMAKE_ARGS (a credential)");
    assert_eq!(sandbox.policy("reset = [\"env.pass\"]").sh("echo $CFLAGS").ok(), "");
}
