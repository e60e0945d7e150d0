//! git over inspected HTTPS.

use crate::servers::Server;
use crate::support::Sandbox;

const COMMIT: &str = "git -c user.name=T -c user.email=t@example.com commit -q";
const RULE: &str =
    "[[network.rule]]\nhost = 'api.test:PORT'\nmethods = ['GET', 'POST']\npaths = ['/acme/app.git/**']\n";

pub fn serve_repository(sandbox: &Sandbox, server: &Server) {
    let script = format!(
        "cd .. && git init -qb main source && cd source && echo content >file && git add . && {COMMIT} -m first &&
         git clone -q --bare . ../served/acme/app.git"
    );
    sandbox.unboxed(&script).ok();
    server.serve_git(sandbox.path("../served"));
}

fn cloned(server: &Server, policy: &str) -> Sandbox {
    let sandbox = server.sandbox(policy);
    serve_repository(&sandbox, server);
    // Over git's 1 MiB buffer, so that it probes first and then streams.
    let change = format!("head -c 2000000 /dev/urandom >large && git add . && {COMMIT} -m second");
    sandbox.sh(&format!("git clone -q --depth 1 $API/acme/app.git . && {change}")).ok();
    sandbox
}

fn branches(sandbox: &Sandbox) -> String {
    sandbox.unboxed("git -C ../served/acme/app.git for-each-ref --format='%(refname) %(subject)'").ok()
}

#[test]
fn a_push_reaches_only_the_listed_refs() {
    let server = Server::tls();
    let sandbox = cloned(&server, &format!("{RULE}push = ['refs/heads/agent/*']"));
    for refs in ["HEAD:main", "HEAD:refs/heads/agent/x HEAD:main", ":main", "HEAD:refs/tags/agent/x"] {
        let refused = sandbox.sh(&format!("git push origin {refs}"));
        refused.fails_with("[remote rejected]").fails_with("(agentbox: [[network.rule]] has push =");
    }
    assert_eq!(branches(&sandbox), "refs/heads/main first");

    sandbox.sh("git push origin HEAD:refs/heads/agent/fix/one").ok();
    assert_eq!(branches(&sandbox), "refs/heads/agent/fix/one second\nrefs/heads/main first");
}

#[test]
fn a_rule_without_push_allows_none() {
    let server = Server::tls();
    let sandbox = cloned(&server, RULE);
    sandbox.sh("git push origin HEAD:refs/heads/agent/x").fails_with("remote: agentbox: denied");
    assert_eq!(branches(&sandbox), "refs/heads/main first");
}

#[test]
fn a_push_that_is_disguised_is_refused() {
    let server = Server::tls();
    let sandbox = server.sandbox(&format!("{RULE}push = ['refs/heads/agent/*']"));
    let post = |name: &str, how: &str| {
        let command = format!("{0} {0} {name}", "0".repeat(40));
        sandbox.write("body", format!("{:04x}{command}0000", command.len() + 4));
        sandbox.sh(&format!("curl -sSf --data-binary @body $API/acme/app.git/{how}"))
    };
    post("refs/heads/main", "git-receive-pack").fails_with("403");
    post("refs/heads/main", "git-%72eceive-pack/").fails_with("403");
    post("refs/heads/main", "x -H 'Content-Type: application/x-git-receive-pack-request'").fails_with("403");
    post("refs/heads/agent/../main", "git-receive-pack").fails_with("403");
    post("refs/heads/agent/x", "git-receive-pack -H 'Content-Encoding: gzip'").fails_with("403");
    assert_eq!(server.connections(), 0);
    post("refs/heads/agent/x", "git-receive-pack").ok();
}
