//! Finds and removes the parts of a GitHub body that a stranger wrote.

use serde_json::Value;

use super::{Authorship, Trusted, clear, remove_text};

/// The parts of a body that have an author. If a body has several, the first in this list is what the event is about.
const AUTHORED: [&str; 6] = [
    "comment",
    "review",
    "answer",
    "issue",
    "pull_request",
    "discussion",
];
/// The values of `author_association` that count as members. `CONTRIBUTOR` does not, since one merged commit earns it.
const MEMBERS: [&str; 3] = ["OWNER", "MEMBER", "COLLABORATOR"];
/// Well-known hosted apps that are trusted because they act only where they are installed. Other apps must be listed in
/// `trusted`: any app can write on a public repository, and a body does not say whether an app is installed.
const APPS: [&str; 16] = [
    "Copilot",
    "changeset-bot[bot]",
    "cloudflare-workers-and-pages[bot]",
    "codecov[bot]",
    "coderabbitai[bot]",
    "copilot-pull-request-reviewer[bot]",
    "copilot-swe-agent[bot]",
    "dependabot[bot]",
    "github-actions[bot]",
    "github-advanced-security[bot]",
    "mergify[bot]",
    "netlify[bot]",
    "pre-commit-ci[bot]",
    "renovate[bot]",
    "sonarqubecloud[bot]",
    "vercel[bot]",
];
/// The members of a stranger's part that are kept, because GitHub or the repository's members wrote them.
const KEPT: &[&str] = &[
    "assignee",
    "assignees",
    "author_association",
    "base",
    "commit_id",
    "labels",
    "login",
    "merge_commit_sha",
    "merged_by",
    "milestone",
    "node_id",
    "requested_reviewers",
    "requested_teams",
    "security_severity_level",
    "severity",
    "sha",
    "state",
    "state_reason",
    "type",
];
/// The triggers of a workflow run that only someone with write access can cause. A run with any other trigger may be
/// named after an outsider's text.
const MEMBERS_TRIGGERS: [&str; 10] = [
    "create",
    "delete",
    "deployment",
    "deployment_status",
    "merge_group",
    "push",
    "release",
    "repository_dispatch",
    "schedule",
    "workflow_dispatch",
];
/// Texts that may come from a fork, in bodies that name no author. No built-in mapping reads these, but
/// an operator's may.
const UNATTRIBUTED: [&str; 9] = [
    "/check_run/check_suite/head_branch",
    "/check_run/pull_requests",
    "/check_suite/head_branch",
    "/check_suite/head_commit",
    "/check_suite/pull_requests",
    "/forkee",
    "/thread/comments",
    "/workflow_job/head_branch",
    "/workflow_job/workflow_name",
];

pub(super) fn judge(body: &mut Value, trusted: &Trusted) -> Authorship {
    let repository = &body["repository"];
    if repository["private"] != false && repository["visibility"] != "public" {
        return Authorship::Members;
    }
    let present = Vec::from_iter(AUTHORED.into_iter().filter(|part| body[part].is_object()));
    let strangers = Vec::from_iter(
        present
            .iter()
            .copied()
            .filter(|part| !is_members(&body[part], trusted)),
    );
    if let Some(subject) = present.first().filter(|it| strangers.contains(it)) {
        // Only the author or a member can close, label or edit an item. So a sender who is not the author is a member.
        let (subject, action) = (&body[subject], body["action"].as_str());
        let author = &subject["user"]["login"];
        if matches!(action, Some("opened" | "created" | "submitted"))
            || body["sender"]["login"] == *author
        {
            return Authorship::stranger(author, &subject["html_url"]);
        }
    }

    let mut is_redacted = !strangers.is_empty();
    for part in strangers {
        // Links are kept below, but the links in these two contain names that the stranger chose: a
        // fork's, and an app's.
        clear(
            &mut body[part],
            &["/head/repo", "/performed_via_github_app"],
        );
        remove_text(&mut body[part], KEPT);
        clear(body, &["/changes"]);
        if part == "pull_request" {
            clear(body, &["/comment/diff_hunk", "/comment/path"]);
        }
    }
    is_redacted |= redact_run(body, trusted);
    is_redacted |= remove_foreign_pull_requests(body);
    is_redacted |= redact_alert(body);
    is_redacted |= clear(body, &UNATTRIBUTED);
    Authorship::redacted_if(is_redacted)
}

fn is_members(part: &Value, trusted: &Trusted) -> bool {
    let association = part["author_association"].as_str().unwrap_or_default();
    // An app can open a pull request only from a branch that it may write to.
    let head = &part["head"]["repo"]["id"];
    let is_installed =
        part["user"]["type"] == "Bot" && !head.is_null() && *head == part["base"]["repo"]["id"];
    MEMBERS
        .iter()
        .any(|it| it.eq_ignore_ascii_case(association))
        || is_installed
        || is_trusted(&part["user"], trusted)
}

fn is_trusted(account: &Value, trusted: &Trusted) -> bool {
    let login = &account["login"];
    trusted.has(login) || (account["type"] == "Bot" && APPS.iter().any(|app| login == app))
}

/// Removes the text that a stranger may have chosen from a workflow run, and returns true if the run needed that. A
/// run's body does not say whether its actor is a member, so the run is judged by its trigger and its branch.
fn redact_run(body: &mut Value, trusted: &Trusted) -> bool {
    let run = &body["workflow_run"];
    let (trigger, actor) = (run["event"].as_str().unwrap_or_default(), &run["actor"]);
    let is_fork = crate::derived::is_forks_run(body);
    let is_owner =
        actor["login"].is_string() && actor["login"] == body["repository"]["owner"]["login"];
    let is_trusted = is_owner || is_trusted(actor, trusted);
    // A trusted actor is not enough: a member who labels or reviews a stranger's pull request is the actor of that run.
    let is_own_branch = !is_fork || trusted.has(&run["head_repository"]["owner"]["login"]);
    let has_members_title =
        MEMBERS_TRIGGERS.contains(&trigger) || (trigger.starts_with("pull_request") && is_trusted);
    if !run.is_object() || (is_own_branch && has_members_title) {
        return false;
    }
    // A fork's run uses the fork's own workflow files, unless the trigger is `pull_request_target`.
    if !is_own_branch && trigger != "pull_request_target" {
        clear(
            body,
            &[
                "/workflow",
                "/workflow_run/path",
                "/workflow_run/referenced_workflows",
            ],
        );
    }
    if !is_own_branch {
        clear(
            body,
            &[
                "/workflow_run/head_branch",
                "/workflow_run/head_commit",
                "/workflow_run/head_repository",
            ],
        );
    }
    // `name` is the workflow's `run-name`, which can quote the event. `pull_requests` lists forks' too.
    clear(
        body,
        &[
            "/workflow_run/display_title",
            "/workflow_run/name",
            "/workflow_run/pull_requests",
        ],
    );
    true
}

/// Removes other repositories' pull requests from a run, and returns true if there were any. A run lists every pull
/// request from its branch, including those that strangers open into their own forks.
fn remove_foreign_pull_requests(body: &mut Value) -> bool {
    let own = body["repository"]["id"].clone();
    let Some(Value::Array(requests)) = body.pointer_mut("/workflow_run/pull_requests") else {
        return false;
    };
    let before = requests.len();
    requests.retain(|it| it["base"]["repo"]["id"] == own && it["head"]["repo"]["id"] == own);
    requests.len() < before
}

/// Removes the text of an alert in a pull request, and returns true if the body has such an alert. The alert may be
/// about a fork's files, and come from the fork's own rules.
fn redact_alert(body: &mut Value) -> bool {
    let refs = [&body["ref"], &body["alert"]["most_recent_instance"]["ref"]];
    let is_in_pull_request = refs
        .iter()
        .filter_map(|it| it.as_str())
        .any(|it| it.starts_with("refs/pull/"));
    let Some(alert) = body.get_mut("alert").filter(|_| is_in_pull_request) else {
        return false;
    };
    remove_text(alert, KEPT);
    true
}
