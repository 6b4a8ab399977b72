//! On a public repository or project, an outsider's words reach no agent. Each of them has the word `EVIL` in it.

use serde_json::{Value, json};

use super::{all_events, deliver, stored, with_source};
use crate::support::{ALICE, Receiver, Server};

fn merged(mut base: Value, changes: Value) -> Value {
    for (name, change) in changes.as_object().unwrap() {
        base[name] = match (base[name].take(), change) {
            (inner @ Value::Object(_), Value::Object(_)) => merged(inner, change.clone()),
            _ => change.clone(),
        };
    }
    base
}

fn by(login: &str, association: &str, text: &str) -> Value {
    let kind = if login.ends_with("[bot]") {
        "Bot"
    } else {
        "User"
    };
    json!({
        "id": fastrand::u32(..), "number": 5, "title": text, "body": text, "labels": [{ "name": "bug" }],
        "user": { "login": login, "type": kind }, "author_association": association, "html_url": "https://github.com/o/r/issues/5",
    })
}

fn strangers() -> Value {
    by("mallory", "CONTRIBUTOR", "EVIL")
}

fn strangers_pull_request() -> Value {
    let fork = json!({ "id": 2, "name": "EVIL", "html_url": "https://github.com/mallory/EVIL" });
    let head = json!({ "ref": "EVIL", "label": "mallory:EVIL", "sha": "abc", "repo": fork });
    let rest = json!({ "head": head, "base": { "ref": "main", "repo": { "id": 1 } }, "merged": true, "added_later": "EVIL" });
    merged(strangers(), rest)
}

fn on_github(action: &str, sender: &str, parts: Value) -> Value {
    let repository =
        json!({ "id": 1, "full_name": "o/r", "private": false, "owner": { "login": "o" } });
    merged(
        json!({ "action": action, "sender": { "login": sender }, "repository": repository }),
        parts,
    )
}

fn run(trigger: &str, changes: Value) -> Value {
    let run = json!({
        "id": fastrand::u32(..), "event": trigger, "conclusion": "failure", "head_branch": "main", "name": "EVIL", "display_title": "EVIL",
        "head_repository": { "id": 1 }, "actor": { "login": "mallory" },
    });
    merged(
        on_github(
            "completed",
            "mallory",
            json!({ "workflow": { "name": "CI" }, "workflow_run": run }),
        ),
        changes,
    )
}

fn on_gitlab(kind: &str, (id, username): (u32, &str), parts: Value) -> Value {
    let project = json!({ "id": 1, "path_with_namespace": "team/app", "visibility_level": 20 });
    let attributes = json!({ "id": fastrand::u32(..), "iid": 5, "url": "https://gitlab.com/team/app/-/issues/5" });
    let base = json!({ "object_kind": kind, "user": { "id": id, "username": username }, "project": project, "object_attributes": attributes });
    merged(base, parts)
}

/// The data of the one event that a body makes, if it makes any.
async fn outcome(server: &Server, kind: &str, body: &Value) -> Option<Value> {
    let id = format!("d{}", fastrand::u64(..));
    let made = deliver(server, kind, &id, body).await["events"][0]["eventId"].is_string();
    let (name, _) = all_events(server).await.pop().filter(|_| made)?;
    let event = stored(server, &name, &id).await;
    assert!(event["record"].is_object(), "{event}");
    Some(event["data"].clone())
}

#[tokio::test]
async fn what_a_stranger_does_is_held_back_and_the_operator_is_told_how_to_admit_them() {
    let (mut server, receiver) = (
        with_source("github", "trusted = ['@Ada']").await,
        Receiver::start().await,
    );
    let wide = json!({ "name": "it.issue.opened", "arguments": { "author_association": ["none", "contributor", "member"], "skip_bots": false } });
    server
        .client(ALICE)
        .subscribe(&receiver, wide)
        .await
        .result();
    let members = by("bo", "MEMBER", "fine");
    let opened = on_github("opened", "mallory", json!({ "issue": strangers() }));
    for (kind, body) in [
        ("issues", opened.clone()),
        // An issue's template can add a label, and its author can close it.
        (
            "issues",
            on_github("labeled", "mallory", json!({ "issue": strangers() })),
        ),
        (
            "issues",
            on_github("closed", "mallory", json!({ "issue": strangers() })),
        ),
        (
            "issue_comment",
            on_github(
                "created",
                "mallory",
                json!({ "issue": members, "comment": strangers() }),
            ),
        ),
        (
            "pull_request",
            on_github(
                "opened",
                "mallory",
                json!({ "pull_request": strangers_pull_request() }),
            ),
        ),
        (
            "pull_request_review",
            on_github(
                "submitted",
                "mallory",
                json!({ "pull_request": members, "review": strangers() }),
            ),
        ),
        // Any app can open an issue on a public repository, and be given any name that is free.
        (
            "issues",
            on_github(
                "opened",
                "ada[bot]",
                json!({ "issue": by("ada[bot]", "NONE", "EVIL") }),
            ),
        ),
    ] {
        assert_eq!(outcome(&server, kind, &body).await, None, "{body}");
    }
    for (login, association) in [
        ("bo", "MEMBER"),
        ("ada", "NONE"),
        ("github-actions[bot]", "NONE"),
    ] {
        let body = on_github(
            "opened",
            login,
            json!({ "issue": by(login, association, "fine") }),
        );
        assert_eq!(
            outcome(&server, "issues", &body).await.unwrap()["title"],
            "fine"
        );
    }
    let own_branch = json!({ "head": { "repo": { "id": 1 } }, "base": { "repo": { "id": 1 } } });
    let installed = json!({ "pull_request": merged(by("ours[bot]", "NONE", "fine"), own_branch) });
    assert!(
        outcome(
            &server,
            "pull_request",
            &on_github("opened", "ours[bot]", installed)
        )
        .await
        .is_some()
    );
    receiver.attempts(3).await;

    let line = r#"trusted = ["@Ada", "mallory"]"#;
    assert!(
        server
            .logged(line)
            .await
            .contains("https://github.com/o/r/issues/5")
    );
    let listed = server
        .run(&["refusals", "--kind", "held_back"], b"")
        .await
        .stdout;
    assert_eq!(listed.matches(line).count(), 6, "{listed}");
    assert_eq!(
        server
            .metric(r#"source_requests_total{result="held_back",source="it"}"#)
            .await,
        7.0
    );
    assert!(server.traces(&["EVIL"]).await.is_empty() && !server.log().contains("EVIL"));

    let private = merged(
        opened.clone(),
        json!({ "repository": { "private": true }, "issue": { "id": 1 } }),
    );
    assert!(outcome(&server, "issues", &private).await.is_some());
    server.config["sources"][0]
        .as_table_mut()
        .unwrap()
        .extend(line.parse::<toml::Table>().unwrap());
    server.reload("").await;
    assert_eq!(
        outcome(&server, "issues", &opened).await.unwrap()["title"],
        "EVIL"
    );
}

#[tokio::test]
async fn what_a_member_does_to_a_strangers_item_on_github_comes_without_the_strangers_text() {
    let server = with_source("github", "").await;
    let comment = by("bo", "MEMBER", "Thanks");
    let on_a_line = merged(
        comment.clone(),
        json!({ "path": "EVIL.md", "diff_hunk": "+EVIL" }),
    );
    let fork = json!({
        "workflow": { "name": "EVIL" },
        "workflow_run": { "head_branch": "EVIL", "path": "EVIL.yml", "head_repository": { "id": 2, "name": "EVIL" }, "head_commit": { "message": "EVIL" } },
    });
    let alert = json!({
        "ref": "refs/pull/5/merge",
        "alert": { "number": 1, "rule": { "description": "EVIL", "security_severity_level": "high" }, "most_recent_instance": { "location": { "path": "EVIL" } } },
    });
    for (kind, body, (field, kept)) in [
        (
            "issues",
            on_github(
                "labeled",
                "bo",
                json!({ "issue": strangers(), "label": { "name": "fix" } }),
            ),
            ("label", "fix"),
        ),
        (
            "issues",
            on_github("closed", "bo", json!({ "issue": strangers() })),
            ("author", "mallory"),
        ),
        (
            "issue_comment",
            on_github(
                "created",
                "bo",
                json!({ "issue": strangers(), "comment": comment }),
            ),
            ("body", "Thanks"),
        ),
        (
            "pull_request",
            on_github(
                "closed",
                "bo",
                json!({ "pull_request": strangers_pull_request() }),
            ),
            ("branch", "main"),
        ),
        (
            "pull_request_review_comment",
            on_github(
                "created",
                "bo",
                json!({ "pull_request": strangers_pull_request(), "comment": on_a_line }),
            ),
            ("body", "Thanks"),
        ),
        ("workflow_run", run("issues", json!({})), ("branch", "main")),
        (
            "workflow_run",
            run(
                "issue_comment",
                json!({ "workflow_run": { "actor": { "login": "o" } } }),
            ),
            ("workflow", "CI"),
        ),
        (
            "workflow_run",
            run("workflow_run", json!({})),
            ("workflow", "CI"),
        ),
        (
            "workflow_run",
            run("pull_request", fork),
            ("conclusion", "failure"),
        ),
        (
            "code_scanning_alert",
            on_github("created", "github", alert),
            ("severity", "high"),
        ),
    ] {
        let data = outcome(&server, kind, &body).await.unwrap();
        assert!(
            data[field] == kept && data["title"].is_null() && data["outside_text_removed"] == true,
            "{data}"
        );
        assert_eq!(server.traces(&["EVIL"]).await, [""; 0], "{body}");
    }
    let pushed = run(
        "push",
        json!({ "workflow_run": { "display_title": "Fix it", "name": "CI" } }),
    );
    let data = outcome(&server, "workflow_run", &pushed).await.unwrap();
    assert!(data["title"] == "Fix it" && data.get("outside_text_removed").is_none());
}

#[tokio::test]
async fn on_gitlab_a_member_is_one_who_is_trusted_or_does_what_only_members_can() {
    let server = with_source("gitlab", "trusted = ['ada']").await;
    let (ada, bo, mallory) = ((1, "ada"), (2, "bo"), (9, "mallory"));
    let item = |action: &str, author: u32, text: &str| json!({ "action": action, "author_id": author, "title": text, "description": text });
    let of = |attributes: Value| json!({ "object_attributes": attributes });
    let from_project = |source: u32, attributes: Value| {
        merged(
            attributes,
            json!({ "source_project_id": source, "target_project_id": 1, "target_branch": "main" }),
        )
    };
    let forks = |action: &str| {
        let named = json!({ "source_branch": "EVIL", "source": { "web_url": "https://x/EVIL" }, "last_commit": { "message": "EVIL", "url": "https://x/EVIL" } });
        from_project(2, merged(item(action, 9, "EVIL"), named))
    };
    for body in [
        on_gitlab("issue", mallory, of(item("open", 9, "EVIL"))),
        on_gitlab("issue", mallory, of(item("close", 9, "EVIL"))),
        on_gitlab("issue", (8, "support-bot"), of(item("open", 8, "EVIL"))),
        on_gitlab("merge_request", mallory, of(forks("open"))),
        on_gitlab("note", mallory, of(json!({ "note": "EVIL" }))),
        on_gitlab(
            "note",
            (7, "project_1_bot_ab"),
            of(json!({ "note": "EVIL" })),
        ),
    ] {
        assert_eq!(outcome(&server, "", &body).await, None, "{body}");
    }
    server.logged(r#"trusted = ["ada", "mallory"]"#).await;

    let pipeline = json!({
        "object_attributes": { "status": "failed", "ref": "EVIL", "stages": ["EVIL"] }, "merge_request": forks("open"),
        "commit": { "title": "EVIL" }, "builds": [{ "name": "EVIL", "status": "failed" }],
    });
    let on_a_line = json!({ "note": "Thanks", "st_diff": { "diff": "+EVIL" }, "position": { "new_path": "EVIL" } });
    for (body, title) in [
        (
            on_gitlab("issue", ada, of(item("open", 1, "fine"))),
            Some("fine"),
        ),
        (
            on_gitlab(
                "merge_request",
                bo,
                of(from_project(1, item("open", 2, "fine"))),
            ),
            Some("fine"),
        ),
        (
            on_gitlab(
                "issue",
                bo,
                merged(
                    of(item("close", 9, "EVIL")),
                    json!({ "changes": { "title": { "current": "EVIL" } } }),
                ),
            ),
            None,
        ),
        (on_gitlab("merge_request", bo, of(forks("merge"))), None),
        (
            on_gitlab(
                "note",
                ada,
                json!({ "object_attributes": on_a_line, "merge_request": forks("open") }),
            ),
            None,
        ),
        (on_gitlab("pipeline", mallory, pipeline), None),
    ] {
        assert_eq!(
            outcome(&server, "", &body).await.unwrap()["title"].as_str(),
            title,
            "{body}"
        );
    }
    assert_eq!(server.traces(&["EVIL"]).await, [""; 0]);
}

#[tokio::test]
async fn where_outsiders_text_gets_through_the_types_descriptions_say_so() {
    for (provider, rest, is_warned) in [
        ("github", "", false),
        ("slack", "", false),
        ("sentry", "", true),
        ("token", "", true),
        ("github", "strangers = 'allow'", true),
    ] {
        let server = with_source(provider, rest).await;
        for listed in server.items("event-types").await {
            let is_sources = listed["name"].as_str().unwrap().starts_with("it.");
            let says_so = listed["description"]
                .as_str()
                .unwrap()
                .contains("is from outside");
            assert_eq!(says_so, is_warned && is_sources, "{listed}");
        }
        if rest.contains("allow") {
            let opened = on_github("opened", "mallory", json!({ "issue": strangers() }));
            assert_eq!(
                outcome(&server, "issues", &opened).await.unwrap()["title"],
                "EVIL"
            );
        }
    }
}

#[tokio::test]
async fn a_members_run_does_not_list_pull_requests_into_forks() {
    let server = with_source("github", "").await;
    let request = |id: u32, name: &str| json!({ "head": { "repo": { "id": 1 } }, "base": { "ref": name, "repo": { "id": id } } });
    let requests = [request(2, "EVIL"), request(1, "KEPT")];
    let own = json!({ "name": "CI", "display_title": "Fix", "pull_requests": requests });
    let body = run("push", json!({ "workflow_run": own }));
    assert!(outcome(&server, "workflow_run", &body).await.is_some());
    assert_eq!(server.traces(&["EVIL", "KEPT"]).await, ["KEPT"]);
}

#[tokio::test]
async fn on_gitlab_a_commented_commit_and_service_desk_mail_count_as_a_strangers() {
    let server = with_source("gitlab", "trusted = ['ada']").await;
    let commit = json!({ "title": "EVIL", "message": "EVIL", "author": { "name": "EVIL" } });
    let note = json!({ "note": "KEPT", "st_diff": { "diff": "EVIL" } });
    let parts = json!({ "commit": commit, "object_attributes": note });
    let comment = on_gitlab("note", (1, "ada"), parts);
    assert!(outcome(&server, "", &comment).await.is_some());
    let ticket = json!({ "project": { "visibility_level": 0 }, "object_attributes": { "action": "open", "title": "EVIL" } });
    let ticket = on_gitlab("issue", (8, "support-bot"), ticket);
    assert_eq!(outcome(&server, "", &ticket).await, None);
    assert_eq!(server.traces(&["EVIL", "KEPT"]).await, ["KEPT"]);
}

#[tokio::test]
async fn a_login_cannot_forge_a_line_of_the_log() {
    let server = with_source("github", "").await;
    let issue = by(
        "x\n2026-10-01T13:00:00Z  INFO forged\r\u{1b}[2K",
        "NONE",
        "EVIL",
    );
    deliver(
        &server,
        "issues",
        "d1",
        &on_github("opened", "x", json!({ "issue": issue })),
    )
    .await;
    let line = server.logged("INFO forged").await;
    assert!(
        line.starts_with("    2026") && !line.contains(char::is_control),
        "{line:?}"
    );
}
