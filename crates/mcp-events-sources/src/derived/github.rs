//! Derives a workflow run's branch, an alert's severity, and whether a pull request asks for a review and of whom.

use serde_json::{Value, json};

use super::{at_least, list};

pub(super) fn derive(body: &Value) -> Value {
    let run = &body["workflow_run"];
    let is_fork = is_forks_run(body);
    // A fork's run gets no branch. A stranger's fork can have a `main` too, which must not match a filter on `main`.
    let branch = if is_fork {
        &Value::Null
    } else {
        &run["head_branch"]
    };
    let alert = &body["alert"];
    let security = security_severity(alert);
    let alert_ref = [&body["ref"], &alert["most_recent_instance"]["ref"]];
    let (action, request) = (&body["action"], &body["pull_request"]);
    let was_made_ready = action == "ready_for_review";
    let waiting = |part: &str| {
        if was_made_ready {
            list(&request[part])
        } else {
            &[]
        }
    };
    let (reviewers, teams) = (waiting("requested_reviewers"), waiting("requested_teams"));
    let asks_for_review =
        action == "review_requested" || !reviewers.is_empty() || !teams.is_empty();
    let teams = teams.iter().chain([&body["requested_team"]]);
    let team_names = Vec::from_iter(teams.filter_map(|it| team_names(it, body)).flatten());
    let has_failed = run["conclusion"] == "timed_out" || run["conclusion"] == "startup_failure";
    json!({
        "is_ready": was_made_ready || (action == "opened" && request["draft"] != true),
        "asks_for_review": asks_for_review,
        "waiting_reviewers": was_made_ready.then(|| Vec::from_iter(reviewers.iter().map(|it| &it["login"]))),
        "failed_as": has_failed.then_some("failure"),
        "fork": is_fork,
        "branch": branch,
        "is_pull_request": !body["issue"]["pull_request"].is_null(),
        "team_names": (!team_names.is_empty()).then_some(team_names),
        "severity": security.or(alert["rule"]["severity"].as_str()),
        "severity_at_least": security.and_then(at_least),
        // The body's top-level `ref` is empty when a person reopens an alert.
        "alert_ref": alert_ref.into_iter().filter_map(Value::as_str).find(|it| !it.is_empty()),
    })
}

/// Whether a workflow run ran a fork's code.
pub(crate) fn is_forks_run(body: &Value) -> bool {
    let run = &body["workflow_run"];
    match run.get("head_repository") {
        // The fork has been deleted.
        Some(Value::Null) => true,
        Some(head) => differ(head, run.get("repository").unwrap_or(&body["repository"])),
        None => false,
    }
}

fn security_severity(alert: &Value) -> Option<&str> {
    let places = [
        &alert["security_advisory"]["severity"],
        &alert["security_vulnerability"]["severity"],
        &alert["rule"]["security_severity_level"],
    ];
    let severity = places.into_iter().find_map(Value::as_str)?;
    Some(if severity == "moderate" {
        "medium"
    } else {
        severity
    })
}

/// Returns the names by which people refer to a team: its slug, its name, and `org/slug`.
fn team_names(team: &Value, body: &Value) -> Option<Vec<String>> {
    let slug = team["slug"].as_str()?;
    let mut names = vec![slug.to_owned()];
    names.extend(
        team["name"]
            .as_str()
            .filter(|name| *name != slug)
            .map(str::to_owned),
    );
    let owner = body["repository"]["full_name"]
        .as_str()
        .and_then(|it| it.split_once('/'));
    names.extend(owner.map(|(owner, _)| format!("{owner}/{slug}")));
    Some(names)
}

fn differ(one: &Value, other: &Value) -> bool {
    let differ_in = |key: &str| {
        one.get(key)
            .zip(other.get(key))
            .is_some_and(|(a, b)| a != b)
    };
    differ_in("id") || differ_in("full_name")
}
