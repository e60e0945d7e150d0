//! The `github` profile, with the real gh and git against a fake GitHub.

use base64::prelude::*;
use serde_json::json;

use crate::git::serve_repository;
use crate::own_network::in_own_network;
use crate::servers::{CA, Scripts, Server, trusted};
use crate::support::{SYSTEM_PATH, Sandbox, tool};

const TOKEN: &str = "gho_RealGitHubToken0123456789abcdefghijk";

/// A clone of `private/app`, whose user has logged in to gh.
fn with_github(test: impl FnOnce(&Server, Sandbox)) {
    in_own_network(|_| {
        let (server, mut sandbox) =
            (Server::at("127.0.0.1:443", trusted(&["h2", "http/1.1"])), Sandbox::new());
        sandbox.write("../ca.pem", CA.pem());
        sandbox.policy(
            "extends = ['github']
             git.identity = 'T <t@example.com>'
             [network]
             hosts = { 'github.com' = '127.0.0.1', 'api.github.com' = '127.0.0.1' }
             ca_files = ['../ca.pem']",
        );
        serve_repository(&sandbox, &server);
        let prepare = "mv ../served/acme ../served/private && cp -r ../served/private/app.git ../served/private/other.git &&
             git clone -q ../served/private/app.git . && git remote set-url origin git@github.com:private/app.git";
        sandbox.unboxed(prepare).ok();
        let hosts = format!(
            "github.com:\n  user: me\n  oauth_token: {TOKEN}\n  users:\n    me:\n      oauth_token: {TOKEN}\n"
        );
        sandbox.write("~/.config/gh/hosts.yml", hosts);
        sandbox.write("~/.config/gh/config.yml", "version: '1'\n");
        let prefix = tool("cloud");
        sandbox.env("PATH", format!("{SYSTEM_PATH}:{}/bin", prefix.display())).env("GH_TELEMETRY", "0");
        sandbox.flags(&["--execute", prefix.to_str().unwrap()]);
        test(&server, sandbox);
    });
}

/// One answer for every query. `holder` is the repository that any id is said to be in.
fn answer_graphql(server: &Server, holder: &str) {
    let item =
        json!({"id": "PR_1", "number": 1, "state": "OPEN", "url": "https://github.com/private/app/pull/1"});
    let repository = json!({
        "id": "R_1", "name": "app", "owner": {"login": "private"}, "hasIssuesEnabled": true, "viewerPermission": "WRITE",
        "defaultBranchRef": {"name": "main"}, "pullRequest": item, "issue": item,
    });
    let data = json!({
        "repository": repository, "createPullRequest": {"pullRequest": item},
        "nodes": [{"repository": {"nameWithOwner": holder}}],
    });
    server.put("/graphql", json!({"data": data}).to_string());
}

#[test]
fn git_pushes_with_the_users_token_to_this_repositorys_named_branches_only() {
    with_github(|server, mut sandbox| {
        sandbox.sh("git commit -q --allow-empty -m second && git fetch -q && git push -q origin HEAD:refs/heads/agent/x").ok();
        let basic =
            |token: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{token}")));
        assert_eq!(server.last().header("authorization"), basic(TOKEN));
        sandbox.sh("git push origin HEAD:main").fails_with("leaves out refs/heads/main");
        let branches =
            sandbox.unboxed("git -C ../served/private/app.git for-each-ref --format='%(refname) %(subject)'");
        assert_eq!(branches.ok(), "refs/heads/agent/x second\nrefs/heads/main first");

        let (before, other) = (server.seen().len(), "https://github.com/private/other.git");
        sandbox.sh(&format!("git ls-remote {other}")).fails_with("Authentication failed");
        sandbox.sh(&format!("git push {other} HEAD:refs/heads/agent/x")).fails_with("agentbox: denied");
        assert!(server.seen()[before..].iter().all(|seen| seen.header("authorization").is_empty()));

        sandbox.env("GITHUB_TOKEN", "ghs_TheWorkflowsOwnToken0123456789");
        assert!(!sandbox.sh("git fetch -q && env").ok().contains("TheWorkflows"));
        assert_eq!(server.last().header("authorization"), basic("ghs_TheWorkflowsOwnToken0123456789"));
    });
}

#[test]
fn gh_works_on_this_repositorys_issues_and_pull_requests() {
    with_github(|server, sandbox| {
        answer_graphql(server, "private/app");
        let created = sandbox.sh("gh pr create -t title -b body -H agent/x -B main && gh auth token");
        assert!(
            created.ok().starts_with("https://github.com/private/app/pull/1\ngho_agentbox"),
            "{created:?}"
        );
        // The fake's answers don't satisfy all of these. None of their requests may be refused.
        let commands = "'pr list' 'pr view 1' 'pr checks 1' 'pr comment 1 -b x' 'pr edit 1 -t x' 'pr close 1' 'issue list' \
                        'issue view 1 -c' 'issue create -t x -b x' 'issue close 1' 'repo view' 'run list' 'api user'";
        sandbox.sh(&format!("for command in {commands}; do gh $command; done; true")).ok();
        assert!(sandbox.net("deny").is_empty(), "{:#?}", sandbox.net("deny"));
        let seen = server.seen();
        assert!(
            seen.len() > 25 && seen.iter().all(|seen| seen.header("authorization").ends_with(TOKEN)),
            "{seen:#?}"
        );
    });
}

#[test]
fn the_github_token_reaches_no_other_repository_and_moves_no_ref() {
    with_github(|server, sandbox| {
        answer_graphql(server, "private/other");
        let own = |fields: &str| format!(r#"{{ repository(owner: "private", name: "app") {{ {fields} }} }}"#);
        let mutation =
            |name: &str| format!("mutation($input: I!) {{ {name}(input: $input) {{ clientMutationId }} }}");
        let requests = [
            (r#"{ repository(owner: "private", name: "other") { id } }"#.into(), "`repository`"),
            (
                r#"query($n: String = "other") { repository(owner: "private", name: $n) { id } }"#.into(),
                "`repository`",
            ),
            (r#"{ repository: user(login: "me") { id } }"#.into(), "`user`"),
            ("{ viewer { repositories { nodes { name } } } }".into(), "`repositories`"),
            (own(r#"owner { repository(name: "other") { name } }"#), "`repository`"),
            (own("parent { ...f }") + "fragment f on Repository { issues { nodes { title } } }", "`issues`"),
            (own("tempCloneToken"), "`tempCloneToken`"),
            (own("...f") + "fragment f on Repository { ...f }", "can't be checked"),
            (own("id") + "query other { viewer { login } }", "can't be checked"),
            (own("id # }\n"), "can't be checked"),
            (mutation("mergePullRequest"), "`mergePullRequest`"),
            (mutation("createPullRequest"), "`pullRequestId`"),
            (mutation("closePullRequest"), "an id that isn't in private/app"),
            (r#"{ node(id: "R_2") { id } }"#.into(), "an id that isn't in private/app"),
        ];
        let mut script = String::new();
        for (index, (query, _)) in requests.iter().enumerate() {
            let body = json!({"query": query, "variables": {"input": {"pullRequestId": "PR_2"}}});
            sandbox.write(&index.to_string(), body.to_string());
            script += &format!(
                "curl -sS --oauth2-bearer $GH_TOKEN --data-binary @{index} https://api.github.com/graphql\n"
            );
        }
        let answers = sandbox.sh(&script).ok();
        assert_eq!(answers.lines().count(), requests.len(), "{answers}");
        for (answer, (query, cause)) in answers.lines().zip(&requests) {
            assert!(answer.contains("denied") && answer.contains(cause), "{query}: {answer}");
        }
        assert_eq!(server.seen().len(), 2, "only the two ids were looked up");

        for write in [
            "-X PUT repos/private/app/pulls/1/merge",
            "-X POST repos/private/app/keys",
            "-X POST repos/private/other/issues",
        ] {
            sandbox.sh(&format!("gh api {write} 2>&1")).fails_with("gh: agentbox: denied");
        }
        sandbox.sh("gh api repos/private/other").ok();
        assert_eq!((server.seen().len(), server.last().header("authorization")), (3, ""));
    });
}
