//! Derives who is a bot, what a push did, what was just added to an issue or a merge request, and a pipeline's branch.

use serde_json::{Value, json};

use super::list;

/// The accounts that GitLab itself acts through.
const BOTS: [&str; 8] = [
    "alert-bot",
    "automation-bot",
    "gitlab-admin-bot",
    "gitlab-bot",
    "gitlab-security-bot",
    "gitlabduo",
    "support-bot",
    "visual-review-bot",
];

pub(super) fn derive(body: &Value) -> Value {
    let attributes = &body["object_attributes"];
    let sender = body["user"]["username"]
        .as_str()
        .or(body["user_username"].as_str());
    let after = body["after"].as_str();
    let head = list(&body["commits"]).iter().find(|commit| {
        // An annotated tag is an object of its own, so `after` is not the commit. `checkout_sha` is.
        commit["id"] == body["after"] || commit["id"] == body["checkout_sha"]
    });
    let on = attributes["noteable_type"].as_str().map(|kind| match kind {
        "MergeRequest" => "merge_request".to_owned(),
        other => other.to_lowercase(),
    });
    let has_failed = |job: &&Value| job["status"] == "failed" && job["allow_failure"] != true;
    let failed_jobs = list(&body["builds"])
        .iter()
        .filter(has_failed)
        .map(|job| &job["name"]);
    let is_draft = attributes["draft"] == true || attributes["work_in_progress"] == true;
    let is_new = attributes["action"] == "open";
    let was_made_ready =
        attributes["action"] == "update" && !is_draft && was_draft(&body["changes"]);
    let new_reviewers = added(body, "reviewers", "username", is_new || was_made_ready);
    let new_assignees = added(body, "assignees", "username", is_new);
    let new_labels = added(body, "labels", "title", is_new);
    json!({
        "is_ready": was_made_ready || (is_new && !is_draft),
        "has_new_commits": attributes["action"] == "update" && attributes["oldrev"].is_string(),
        "was_assigned": !new_assignees.is_empty(),
        "new_assignees": new_assignees,
        "was_labeled": !new_labels.is_empty(),
        "new_labels": new_labels,
        "bot": sender.is_some_and(is_bot),
        "deleted": after.map(|commit| commit.bytes().all(|digit| digit == b'0')),
        "head": head,
        "on": on,
        "asks_for_review": !new_reviewers.is_empty(),
        "new_reviewers": new_reviewers,
        "branch": branch(body),
        "failed_jobs": Vec::from_iter(failed_jobs),
    })
}

/// Whether a username is a bot's. The user of an access token has a name like `project_12_bot_4ffca2`.
fn is_bot(username: &str) -> bool {
    let is_token = match Vec::from_iter(username.split('_'))[..] {
        ["project" | "group", id, bot, ..] => id.parse::<u64>().is_ok() && bot.starts_with("bot"),
        _ => false,
    };
    is_token
        || username.starts_with("service_account_")
        || BOTS.contains(&username.to_lowercase().as_str())
}

/// Whether a change shows that a merge request was a draft before. Until GitLab 16.3 only its title showed that.
fn was_draft(changes: &Value) -> bool {
    let title = before_and_after(&changes["title"])
        .0
        .as_str()
        .unwrap_or_default()
        .to_lowercase();
    ["draft", "work_in_progress"]
        .iter()
        .any(|it| before_and_after(&changes[it]).0 == true)
        || ["draft:", "[draft]", "(draft)"]
            .iter()
            .any(|it| title.starts_with(it))
}

/// Returns the `name` of each label or person that a body adds to the list `part`, or with `all` of everyone in it.
fn added<'a>(body: &'a Value, part: &str, name: &str, all: bool) -> Vec<&'a Value> {
    let (before, now) = match before_and_after(&body["changes"][part]) {
        _ if all => (&[][..], list(&body[part])),
        (before, now) => (list(before), list(now)),
    };
    let is_new =
        |one: &&Value| one["re_requested"] == true || before.iter().all(|it| it[name] != one[name]);
    now.iter().filter(is_new).map(|it| &it[name]).collect()
}

fn before_and_after(change: &Value) -> (&Value, &Value) {
    match list(change) {
        [before, after] => (before, after),
        _ => (&change["previous"], &change["current"]),
    }
}

/// Returns a pipeline's branch, or null for a tag or a fork. A stranger's fork can have a `main` too, which must not
/// match a filter on `main`.
fn branch(pipeline: &Value) -> &Value {
    let attributes = &pipeline["object_attributes"];
    if attributes["tag"] == true || is_forks_pipeline(pipeline) {
        &Value::Null
    } else {
        &attributes["ref"]
    }
}

/// Whether a pipeline ran the code of a merge request from a fork.
pub(crate) fn is_forks_pipeline(pipeline: &Value) -> bool {
    let request = &pipeline["merge_request"];
    let source = &request["source_project_id"];
    *source != request["target_project_id"] && *source != pipeline["project"]["id"]
}
