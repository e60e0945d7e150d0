//! `/etc/agentbox/config.toml`, in a mount namespace of the test's own.

use crate::support::{Outcome, Sandbox, binary, outcome};

fn with_system_file(sandbox: &Sandbox, toml: &str, arguments: &[&str]) -> Outcome {
    sandbox.write("../etc/agentbox/config.toml", toml);
    let script = r#"cp /etc/passwd /etc/group ../etc && mount --bind ../etc /etc && exec "$@""#;
    let mut command = sandbox.command("unshare");
    outcome(command.args(["-Urm", "sh", "-c", script, "sh"]).arg(binary()).args(arguments))
}

#[test]
fn its_grants_apply_to_every_user_and_its_denies_cannot_be_lifted() {
    let sandbox = Sandbox::new();
    let toml = "[network]\nallow = ['mirror.test']\ndeny = ['prod.test']";
    let allowed = with_system_file(&sandbox, toml, &["why", "net", "mirror.test"]).ok();
    assert!(allowed.contains("/etc/agentbox/config.toml:2"), "{allowed}");

    let widened = ["why", "--allow", "prod.test", "net", "prod.test"];
    with_system_file(&sandbox, "", &widened).ok();
    with_system_file(&sandbox, toml, &widened).fails_with("/etc/agentbox/config.toml:3");
    sandbox.write("~/.config/agentbox/config.toml", "reset = ['network.deny']");
    with_system_file(&sandbox, toml, &widened).fails_with("can't be reset");
}

#[test]
fn the_users_own_values_come_after_it_and_a_broken_one_starts_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("~/.config/agentbox/config.toml", "env.set.MINE = 'user'");
    let toml = "\u{feff}[env.set]\r\nMINE = 'admin'\r\nOURS = 'admin'\r\n";
    let checked = with_system_file(&sandbox, toml, &["check", "--json"]).ok();
    assert!(checked.contains("MINE=user") && checked.contains("OURS=admin"), "{checked}");
    with_system_file(&sandbox, "[netwrk]", &["run", "--", "true"])
        .exits(125)
        .fails_with("/etc/agentbox/config.toml");
}
