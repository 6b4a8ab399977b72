//! Derives who is a bot, what a push did, who has just been asked for a review, and a pipeline's branch.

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
    let new_reviewers = new_reviewers(body);
    json!({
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

fn new_reviewers(body: &Value) -> Vec<&Value> {
    let change = &body["changes"]["reviewers"];
    let (before, now) = match change {
        _ if body["object_attributes"]["action"] == "open" => (&[][..], list(&body["reviewers"])),
        Value::Array(pair) if pair.len() == 2 => (list(&pair[0]), list(&pair[1])),
        _ => (list(&change["previous"]), list(&change["current"])),
    };
    let is_new = |reviewer: &&Value| {
        reviewer["re_requested"] == true
            || before
                .iter()
                .all(|it| it["username"] != reviewer["username"])
    };
    now.iter()
        .filter(is_new)
        .map(|it| &it["username"])
        .collect()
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
