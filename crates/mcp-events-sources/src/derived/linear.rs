//! Derives what an update did to an issue. A body has the issue as it is now, and the old values of what changed.

use serde_json::{Value, json};

use super::list;

pub(super) fn derive(body: &Value) -> Value {
    let (issue, before) = (&body["data"], &body["updatedFrom"]);
    let (is_new, is_update) = (body["action"] == "create", body["action"] == "update");
    let changed = |name: &str| {
        is_update
            && before
                .get(name)
                .is_some_and(|old| issue.get(name) != Some(old))
    };
    let has_assignee = !issue["assignee"].is_null() || !issue["assigneeId"].is_null();

    let is_added = |label: &&Value| {
        is_new || (changed("labelIds") && !list(&before["labelIds"]).contains(&label["id"]))
    };
    let added_labels = Vec::from_iter(
        list(&issue["labels"])
            .iter()
            .filter(is_added)
            .map(|label| &label["name"]),
    );

    let is_app = body["actor"]["type"].as_str().is_some_and(|kind| {
        let kind = kind.to_lowercase().replace('_', "");
        kind != "user" && kind != "externaluser"
    });
    // A comment from Slack arrives through an integration, but a person wrote it, so it is not a bot's.
    let has_author = !issue["userId"].is_null()
        || !issue["user"].is_null()
        || !issue["externalUserId"].is_null();
    // `botActor` names who created the item, and stays on it when a person changes it.
    let is_made_by_bot = is_new && !issue["botActor"].is_null();
    json!({
        "bot": (is_app || is_made_by_bot) && !has_author,
        "changed_priority": changed("priority"),
        "was_delegated": !issue["delegateId"].is_null() && (is_new || changed("delegateId")),
        "changed_status": changed("stateId"),
        "was_assigned": has_assignee && (is_new || changed("assigneeId")),
        "was_labeled": !added_labels.is_empty(),
        "added_labels": added_labels,
    })
}
