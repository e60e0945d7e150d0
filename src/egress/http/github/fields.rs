//! Which fields of GitHub's graph stay within one repository. Of whatever it links to, such as an
//! author or a parent, only names and titles may be read.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::egress::parse::graphql::{Argument, Field, Operation};

/// They lead from one of the repository's objects to another.
const OWN_OBJECTS: &str = "authors autoMergeRequest checkRunCountsByState checkSuite commentEdge comments commit \
    commits contexts edges files issue issueOrPullRequest issueTemplates issues label labels latestRelease \
    latestReviews licenseInfo mergeCommit milestone milestones node nodes pageInfo pullRequest pullRequestTemplates \
    pullRequests reactionGroups release releaseAssets releases reviewRequests reviewThreads reviews \
    statusCheckRollup statusContextCountsByState subIssuesSummary workflow workflowRun";
const CREDENTIAL: &str = "tempCloneToken";

/// They lead from a linked object to one more, or through a list that has been reached.
const LINKED_OBJECTS: &str =
    "defaultBranchRef edges node nodes organization owner pageInfo project repository";
/// An issue's column on a project board.
const BOARD_COLUMN: &str = "fieldValueByName";
const LINKED_VALUES: &str = "__typename color databaseId description endCursor hasIssuesEnabled hasNextPage \
    hasWikiEnabled id isPrivate login name nameWithOwner number oid optionId slug sshUrl state title totalCount \
    url viewerPermission";

/// Each with the input's member that names what it changes. None of them moves a ref or approves.
const MUTATIONS: [(&str, &str); 15] = [
    ("addComment", "subjectId"),
    ("addLabelsToLabelable", "labelableId"),
    ("closeIssue", "issueId"),
    ("closePullRequest", "pullRequestId"),
    ("convertPullRequestToDraft", "pullRequestId"),
    ("createIssue", "repositoryId"),
    ("createPullRequest", "repositoryId"),
    ("markPullRequestReadyForReview", "pullRequestId"),
    ("removeLabelsFromLabelable", "labelableId"),
    ("reopenIssue", "issueId"),
    ("reopenPullRequest", "pullRequestId"),
    ("requestReviews", "pullRequestId"),
    ("requestReviewsByLogin", "pullRequestId"),
    ("updateIssue", "id"),
    ("updatePullRequest", "pullRequestId"),
];
/// What these name is attached, and not changed. An input may have no other id.
const ATTACHED_IDS: &str = "assigneeIds botIds issueTypeId labelIds milestoneId teamIds userIds";

/// Returns the ids that must still be shown to lie in the repository, or else the field that goes too far.
pub fn judge(
    operation: &Operation<'_>,
    variables: &Map<String, Value>,
    repository: &str,
) -> Result<BTreeSet<String>, String> {
    let mut ids = BTreeSet::new();
    for field in &operation.fields {
        let variable = |name: &str| match field.arguments.get(name)? {
            Argument::Variable(variable) => variables.get(*variable),
            _ => None,
        };
        let text = |name: &str| match field.arguments.get(name)? {
            Argument::Text(text) => Some(*text),
            _ => variable(name)?.as_str(),
        };
        let is_own = |(owner, name): (&str, &str)| {
            repository
                .split_once('/')
                .is_some_and(|own| own.0.eq_ignore_ascii_case(owner) && own.1.eq_ignore_ascii_case(name))
        };
        match field.name {
            name if operation.is_mutation => drop(ids.insert(changed_id(name, variable("input"))?)),
            "repository" if text("owner").zip(text("name")).is_some_and(is_own) => {}
            "node" => drop(ids.insert(text("id").ok_or(field.name)?.to_owned())),
            "viewer" => field.fields.iter().try_for_each(linked)?,
            "__type" | "__typename" | "rateLimit" => continue,
            name => return Err(name.into()),
        }
        field.fields.iter().try_for_each(own)?;
    }
    Ok(ids)
}

fn changed_id(mutation: &str, input: Option<&Value>) -> Result<String, String> {
    let (_, target) = MUTATIONS.iter().find(|(name, _)| *name == mutation).ok_or(mutation)?;
    let input = input.and_then(Value::as_object).ok_or(mutation)?;
    for (name, value) in input {
        let is_id = name.ends_with("Id") || name.ends_with("Ids");
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        if (is_id || value.is_object()) && !is_empty && name != target && !has(ATTACHED_IDS, name) {
            return Err(name.clone());
        }
    }
    Ok(input.get(*target).and_then(Value::as_str).ok_or(mutation)?.to_owned())
}

fn own(field: &Field<'_>) -> Result<(), String> {
    if field.name == CREDENTIAL {
        return Err(field.name.into());
    }
    field.fields.iter().try_for_each(if has(OWN_OBJECTS, field.name) { own } else { linked })
}

fn linked(field: &Field<'_>) -> Result<(), String> {
    let is_allowed = if field.fields.is_empty() {
        has(LINKED_VALUES, field.name)
    } else {
        // With an argument, `repository` would look up any of an owner's.
        field.name == BOARD_COLUMN || (has(LINKED_OBJECTS, field.name) && field.arguments.is_empty())
    };
    if is_allowed { field.fields.iter().try_for_each(linked) } else { Err(field.name.into()) }
}

fn has(list: &str, name: &str) -> bool {
    list.split(' ').any(|word| word == name)
}
