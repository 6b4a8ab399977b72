//! Finds and removes the parts of a GitLab body that a stranger wrote, and recognises confidential bodies.
//!
//! A body does not say who is a member. So a member is someone in `trusted`, or someone who has done what only
//! a member can do.

use serde_json::Value;

use super::{Authorship, Trusted, clear, remove_text};
use crate::derived::is_forks_pipeline;

/// The `visibility_level` of a public project.
const PUBLIC: u8 = 20;
/// GitLab's own accounts that are trusted. `support-bot` is not, because it posts whatever anyone sends by email. Nor
/// are the users of access tokens, because anyone can choose a name that looks like theirs.
const BOTS: [&str; 5] = [
    "alert-bot",
    "automation-bot",
    "gitlab-admin-bot",
    "gitlab-security-bot",
    "GitLabDuo",
];
/// The members of a stranger's part that are kept, because GitLab or the project's members wrote them.
const KEPT: &[&str] = &[
    "action",
    "assignees",
    "before_sha",
    "detailed_merge_status",
    "id",
    "labels",
    "merge_commit_sha",
    "merge_status",
    "reviewers",
    "sha",
    "state",
    "status",
    "target",
    "target_branch",
    "type",
    "username",
];

pub(super) fn is_confidential(body: &Value) -> bool {
    let is_marked =
        |part: &str| body[part]["confidential"] == true || body[part]["internal"] == true;
    let kind = body["event_type"].as_str().unwrap_or_default();
    kind.starts_with("confidential_")
        || ["object_attributes", "issue", "work_item", "note"]
            .into_iter()
            .any(is_marked)
}

pub(super) fn judge(body: &mut Value, trusted: &Trusted) -> Authorship {
    // Only a public project has strangers, except that anyone can email the Service Desk of a private project.
    if body["project"]["visibility_level"] != PUBLIC && body["user"]["username"] != "support-bot" {
        return Authorship::Members;
    }
    match body["object_kind"].as_str().unwrap_or_default() {
        "issue" | "work_item" | "merge_request" => judge_change(body, trusted),
        "note" | "emoji" => judge_comment(body, trusted),
        "pipeline" if is_forks_pipeline(body) => {
            redact(body, "merge_request");
            clear(body, &["/commit"]);
            redact(body, "builds");
            let named_by_the_fork = [
                "/object_attributes/ref",
                "/object_attributes/name",
                "/object_attributes/stages",
            ];
            clear(body, &named_by_the_fork);
            Authorship::Redacted
        }
        // Only members push, release and run pipelines.
        _ => Authorship::Members,
    }
}

/// Judges a body which says that an issue or a merge request was opened or changed.
fn judge_change(body: &mut Value, trusted: &Trusted) -> Authorship {
    let item = &body["object_attributes"];
    let is_own = item["action"] == "open" || is_senders(item, body);
    if is_from_own_branch(item)
        || (is_own && (item["action"] == "merge" || is_sender_trusted(body, trusted)))
    {
        return Authorship::Members;
    }
    if is_own {
        return Authorship::stranger(&body["user"]["username"], &item["url"]);
    }
    // The sender is not the author, and so must be a member. The author may be a stranger: the body has only the
    // author's numeric id, which cannot be compared with `trusted`.
    redact(body, "object_attributes");
    redact(body, "changes");
    Authorship::Redacted
}

fn judge_comment(body: &mut Value, trusted: &Trusted) -> Authorship {
    let request = &body["merge_request"];
    let is_member = is_sender_trusted(body, trusted)
        || (is_senders(request, body) && is_from_own_branch(request));
    if !is_member {
        return Authorship::stranger(&body["user"]["username"], &body["object_attributes"]["url"]);
    }
    let is_strangers = |part: &&str| {
        let item = &body[part];
        item.is_object() && !is_senders(item, body) && !is_from_own_branch(item)
    };
    let strangers = Vec::from_iter(
        [
            "issue",
            "work_item",
            "merge_request",
            "note",
            "commit",
            "snippet",
        ]
        .into_iter()
        .filter(is_strangers),
    );
    for part in &strangers {
        redact(body, part);
        // A comment on a line has the file's name and its diff.
        clear(
            body,
            &[
                "/object_attributes/st_diff",
                "/object_attributes/position",
                "/object_attributes/original_position",
                "/object_attributes/change_position",
            ],
        );
    }
    Authorship::redacted_if(!strangers.is_empty())
}

fn redact(body: &mut Value, part: &str) {
    if let Some(part) = body.get_mut(part) {
        // Links are kept below, but the links in these two contain the name that the stranger gave their fork.
        clear(part, &["/source", "/last_commit/url"]);
        remove_text(part, KEPT);
    }
}

fn is_senders(item: &Value, body: &Value) -> bool {
    !item["author_id"].is_null() && item["author_id"] == body["user"]["id"]
}

/// Whether a merge request is from a branch of the project itself. Only a developer can open such a request.
fn is_from_own_branch(request: &Value) -> bool {
    !request["source_project_id"].is_null()
        && request["source_project_id"] == request["target_project_id"]
}

fn is_sender_trusted(body: &Value, trusted: &Trusted) -> bool {
    let sender = &body["user"]["username"];
    // Users and groups share one namespace, so the project `ada/app` belongs to the user `ada`, if there is one.
    let path = body["project"]["path_with_namespace"]
        .as_str()
        .unwrap_or_default();
    let is_owner = path
        .split_once('/')
        .is_some_and(|(owner, _)| sender == owner);
    is_owner || trusted.has(sender) || BOTS.iter().any(|bot| sender == bot)
}
