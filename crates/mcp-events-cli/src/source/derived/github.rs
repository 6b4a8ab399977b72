//! Whose branch a workflow run is on.

use serde_json::{Value, json};

pub(super) fn derive(body: &Value) -> Value {
    let run = &body["workflow_run"];
    let is_fork = match run.get("head_repository") {
        // The fork has been deleted.
        Some(Value::Null) => true,
        Some(head) => differ(head, run.get("repository").unwrap_or(&body["repository"])),
        None => false,
    };
    // A stranger's fork has a `main` too.
    let branch = if is_fork {
        &Value::Null
    } else {
        &run["head_branch"]
    };
    json!({ "fork": is_fork, "branch": branch })
}

fn differ(one: &Value, other: &Value) -> bool {
    let differ_in = |key: &str| {
        one.get(key)
            .zip(other.get(key))
            .is_some_and(|(a, b)| a != b)
    };
    differ_in("id") || differ_in("full_name")
}
