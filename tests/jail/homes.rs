use crate::support::{Sandbox, outcome};

#[test]
fn the_home_is_private_and_kept_for_this_project_alone() {
    let mut sandbox = Sandbox::new();
    sandbox.write("../second/file", "");
    assert_eq!(sandbox.sh("echo kept > ~/note; echo $HOME").ok(), sandbox.home.to_str().unwrap());
    assert!(!sandbox.path("~/note").exists());
    assert_eq!(sandbox.sh("cat ~/note").ok(), "kept");
    outcome(sandbox.boxed(&["sh", "-c", "cat ~/note"]).current_dir(sandbox.path("../second")))
        .fails_with("No such");

    sandbox.flags(&["--ephemeral"]);
    sandbox.sh("echo x > ~/other; cat ~/note").fails_with("No such file");
    sandbox.sh("cat ~/other").fails_with("No such file");
}

// An agent saves its settings at the top of its home: a lock, a temporary file, a rename.
#[test]
fn a_file_at_the_top_of_the_home_can_be_replaced_by_rename() {
    let save = "cd; mkdir .a.json.lock; echo new > .a.json.tmp; mv .a.json.tmp .a.json; rmdir .a.json.lock";
    assert_eq!(Sandbox::new().sh(&format!("set -e; echo old > ~/.a.json; {save}; cat .a.json")).ok(), "new");
}

#[test]
fn temporary_directories_are_private_and_end_with_the_run() {
    let sandbox = Sandbox::new();
    let name = sandbox.root.file_name().unwrap().to_str().unwrap();
    let files = format!("$TMPDIR/{name}.x /var/tmp/{name}.x /dev/shm/{name}.x");
    sandbox.sh(&format!("touch {files} && ls {files}")).ok();
    assert_eq!(sandbox.sh(&format!("ls {files}")).stdout, "");
    assert_eq!(sandbox.unboxed(&format!("TMPDIR=/tmp; ls {files}")).stdout, "");
}

#[test]
fn a_link_planted_in_the_home_steers_no_later_mount() {
    let mut sandbox = Sandbox::new();
    sandbox.write("~/data/notes/file", "granted");
    sandbox.write("../victim/keep", "");
    let victim = sandbox.path("../victim");
    for plant in [format!("ln -s {} ~/data", victim.display()), "echo precious > ~/data".into()] {
        sandbox.policy("").sh(&format!("rm -rf ~/data; {plant}")).ok();
        assert_eq!(
            sandbox.policy("filesystem.read = ['~/data/notes']").sh("cat ~/data/notes/file").ok(),
            "granted"
        );
        assert_eq!(sandbox.unboxed("ls ../victim").ok(), "keep");
    }
    assert_eq!(sandbox.sh("cat ~/displaced-*").ok(), "precious");
}

#[test]
fn the_user_has_a_name_and_the_home_that_the_box_has() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.sh("id -un").ok(), sandbox.unboxed("id -un").ok());
    assert_eq!(sandbox.sh("getent passwd $(id -u) | cut -d: -f6").ok(), sandbox.home.to_str().unwrap());
}

#[test]
fn the_command_starts_in_the_current_directory_of_a_repository() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("git init -q && mkdir sub").ok();
    let inside = outcome(sandbox.boxed(&["sh", "-c", "pwd; touch ../top"]).current_dir(sandbox.path("sub")));
    assert_eq!(inside.ok(), sandbox.path("sub").to_str().unwrap());
    assert!(sandbox.path("top").exists());
}
