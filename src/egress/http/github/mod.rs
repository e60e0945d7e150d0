//! GitHub's GraphQL API has one URL for every repository, so a request is read before it gets the token.

mod fields;

use std::collections::BTreeSet;

use hyper::header::{self, HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::body::Body;
use super::own_request::{OwnRequest, read_small};
use super::session::Session;
use crate::egress::parse::graphql;
use crate::egress::refusal::Refusal;
use crate::egress::secrets::{Destination, Held};
use crate::text::printable;

const REPOSITORIES_OF: &str = "query($ids: [ID!]!) { nodes(ids: $ids) { \
    ... on Repository { nameWithOwner } ... on RepositoryNode { repository { nameWithOwner } } } }";

/// Only what is read here is sent on.
#[derive(Serialize, Deserialize)]
struct Request {
    query: String,
    variables: Option<Map<String, Value>>,
}

/// Refuses a request that reaches beyond the project's repository. Its headers have the real token by now.
pub async fn confine(
    session: &Session,
    held: &Held,
    to: &Destination<'_>,
    headers: &mut HeaderMap,
    body: &mut Body,
) -> Result<(), Refusal> {
    let url = held.declared().and_then(|secret| secret.graphql.as_ref());
    if !url.is_some_and(|url| url.may_cover(to.endpoint, to.path)) {
        return Ok(());
    }
    let refuse = |why: &str| Refusal::forbidden(format!("{} is for one repository, and {why}", held.name));
    let known = session.admitted.link.policy().git.repository.as_ref().map(|it| it.value.clone());
    let repository = known.ok_or_else(|| refuse("git.repository doesn't say which"))?;
    let request = serde_json::from_slice::<Request>(&read_small(headers, body).await?).ok();
    let request = request
        .filter(|_| to.method == "POST" && to.query.is_empty())
        .ok_or_else(|| refuse("this is no POST of one query in JSON"))?;
    let operation = graphql::operation(&request.query).ok_or_else(|| {
        refuse("this query can't be checked: send one operation, with no comment, directive or escape")
    })?;
    let ids = fields::judge(&operation, &request.variables.clone().unwrap_or_default(), &repository)
        .map_err(|name| {
            let name = printable(name.chars().take(100).collect::<String>());
            refuse(&format!(
                "`{name}` could reach beyond {repository} or its issues; try `gh api repos/{repository}/…`"
            ))
        })?;
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if !ids.is_empty() && !are_in(&repository, &ids, session, to, headers).await? {
        return Err(refuse(&format!("the request names an id that isn't in {repository}")));
    }
    let text = json!(request).to_string();
    headers.insert(header::CONTENT_LENGTH, text.len().into());
    body.replace(text);
    Ok(())
}

/// Ids are opaque, so only the server can tell.
async fn are_in(
    repository: &str,
    ids: &BTreeSet<String>,
    session: &Session,
    to: &Destination<'_>,
    headers: &HeaderMap,
) -> Result<bool, Refusal> {
    let body = json!({"query": REPOSITORIES_OF, "variables": {"ids": ids}}).to_string().into();
    let request = OwnRequest { method: "POST".into(), url: session.url(to), headers: headers.clone(), body };
    let response = request.send(&session.admitted.link).await?;
    if !response.status().is_success() {
        return Err(Refusal::failed(format!("cannot look up the request's ids: {}", response.status())));
    }
    let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    Ok((0..ids.len()).all(|index| {
        let node = &answer["data"]["nodes"][index];
        let name = node.get("repository").unwrap_or(node)["nameWithOwner"].as_str();
        name.is_some_and(|name| name.eq_ignore_ascii_case(repository))
    }))
}
