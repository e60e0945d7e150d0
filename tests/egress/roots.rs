//! The root certificates of other distributions, imitated with an /etc and a /var/lib of their own.

use crate::servers::{CA, INSPECTED, Server};
use crate::support::{Sandbox, binary, outcome};

#[test]
fn each_distribution_s_roots_are_found_and_doctor_warns_of_none() {
    let server = Server::tls();
    let fedora = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";
    let suse = "/var/lib/ca-certificates/ca-bundle.pem";
    for (bundle, link) in [(fedora, None), (suse, Some("/etc/ssl/ca-bundle.pem")), ("/etc/unknown.pem", None)]
    {
        let sandbox = Sandbox::new();
        let policy = format!("network.hosts = {{ 'api.test' = '127.0.0.1' }}\n{INSPECTED}");
        sandbox.write("../policy.toml", policy.replace("PORT", &server.port.to_string()));
        let agentbox = |arguments: &str| {
            let mut machine = sandbox.command("bwrap");
            machine.args("--unshare-user --dev-bind / / --tmpfs /etc --tmpfs /var/lib".split(' '));
            machine.arg("--ro-bind").arg(sandbox.write("../ca.pem", CA.pem())).arg(bundle);
            machine.args(link.into_iter().flat_map(|link| ["--symlink", bundle, link]));
            outcome(machine.arg(binary()).args(arguments.split(' ')))
        };
        let fetch =
            agentbox(&format!("run --policy ../policy.toml -- curl -sSf https://api.test:{}/", server.port));
        let doctor = agentbox("doctor").ok();
        if bundle.contains("unknown") {
            fetch.fails_with("502");
            assert!(doctor.contains("install ca-certificates"), "{doctor}");
        } else {
            assert_eq!(fetch.ok(), "hello");
            assert!(doctor.contains(link.unwrap_or(bundle)), "{doctor}");
        }
    }
}
