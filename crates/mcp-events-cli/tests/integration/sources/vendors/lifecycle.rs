//! Each thing through its life: a state that returns is an event, and a filter wakes however its state is reached.

use serde_json::{Value, json};

use super::Vendor;
use crate::sources::{all_events, causes, deliver, issue, with_source};

impl Vendor {
    /// Sends each example with its changes, under the ids "0", "1" and so on. Returns the types of the new events.
    async fn live(&self, steps: &[(&str, Value)]) -> Vec<String> {
        let before = all_events(&self.server).await.len();
        for (id, (name, changes)) in steps.iter().enumerate() {
            self.send(name, &id.to_string(), changes.clone()).await;
        }
        let events = all_events(&self.server).await.into_iter().skip(before);
        events.map(|(name, _)| name[3..].to_owned()).collect()
    }
}

#[tokio::test]
async fn an_alert_that_fires_again_with_the_same_start_is_an_event_and_its_copies_are_not() {
    let vendor = Vendor::start("alertmanager").await;
    let (on, off) = ("alert.firing", "alert.resolved");
    let steps = [on, on, off, off, on, on, off, off].map(|it| (it, json!({})));
    assert_eq!(vendor.live(&steps).await, [on, off, on, off]);

    let alerts = [vendor.body(on, json!({}))];
    let answer = deliver(
        &vendor.server,
        "",
        "",
        &json!({ "truncatedAlerts": 3, "alerts": alerts }),
    )
    .await;
    assert_eq!(answer["events"][0]["duplicate"], false);
    assert!(causes(&vendor.server).await.contains("left 3 alerts out"));
}

#[tokio::test]
async fn a_sentry_state_that_returns_is_an_event_and_a_late_retry_changes_nothing() {
    let vendor = Vendor::start("sentry").await;
    let to = |name: &str| {
        (
            "issue.assigned",
            json!({ "/data/issue/assignedTo/name": name }),
        )
    };
    let mut steps = Vec::from(
        [
            "issue.resolved",
            "issue.reopened",
            "issue.archived",
            "issue.reopened",
            "issue.resolved",
            "metric_alert.fired",
            "metric_alert.resolved",
            "metric_alert.fired",
        ]
        .map(|it| (it, json!({}))),
    );
    steps.extend([to("Ann"), to("Bob"), to("Ann")]);
    let names = Vec::from_iter(steps.iter().map(|it| it.0));
    assert_eq!(vendor.live(&steps).await, names);
    for (id, (name, changes), is_duplicate) in [
        ("9", to("Bob"), true),
        ("copy", to("Ann"), true),
        ("new", to("Bob"), false),
    ] {
        assert_eq!(
            vendor.send(name, id, changes).await[0]["duplicate"],
            is_duplicate,
            "{id}"
        );
    }
}

#[tokio::test]
async fn a_users_identity_drops_only_a_repeat_of_the_things_latest_event() {
    let mappings = "[[sources.events]]\nname = 'changed'\nidentity = '/id'\nfields.to = { from = '/type' }\n\
                    [[sources.events]]\nname = 'opened'\nkind = 'open'\nidentity = '/id'\n\
                    [[sources.events]]\nname = 'first'\nkind = 'open'\nidentity = '/id'\nsubject = []";
    let server = with_source("standard-webhooks", mappings).await;
    for (id, kind) in ["open", "open", "shut", "shut", "open"]
        .into_iter()
        .enumerate()
    {
        deliver(
            &server,
            "",
            &id.to_string(),
            &json!({ "id": 1, "type": kind }),
        )
        .await;
    }
    let names = Vec::from_iter(all_events(&server).await.into_iter().map(|it| it.0));
    assert_eq!(
        names,
        [
            "it.changed",
            "it.opened",
            "it.first",
            "it.changed",
            "it.changed",
            "it.opened"
        ]
    );
}

#[tokio::test]
async fn a_github_draft_wakes_once_when_it_is_ready_and_so_do_its_reviewers() {
    let vendor = Vendor::start("github").await;
    let waiting = json!({ "/pull_request/requested_reviewers": [{ "login": "ada" }], "/pull_request/requested_teams": [{ "slug": "core" }] });
    let steps = [
        (
            "pull_request.opened",
            json!({ "/pull_request/draft": true }),
        ),
        (
            "pull_request.review_requested",
            json!({ "/pull_request/draft": true, "/requested_reviewer/login": "ada" }),
        ),
        ("pull_request.ready", waiting),
        ("pull_request.opened", json!({ "/pull_request/id": 2 })),
    ];
    vendor.live(&steps).await;
    vendor
        .expect("pull_request.ready", &[(json!({}), &["2", "3"])])
        .await;
    let asked: [(Value, &[&str]); 3] = [
        (json!({ "reviewer": "ada", "draft": false }), &["2"]),
        (json!({ "team": "core" }), &["2"]),
        (json!({ "reviewer": "bob" }), &[]),
    ];
    vendor.expect("pull_request.review_requested", &asked).await;
}

#[tokio::test]
async fn a_github_release_and_a_failure_wake_however_they_come_about() {
    let vendor = Vendor::start("github").await;
    let release = |id: u8, action: &str, early: bool| {
        (
            "release.published",
            json!({ "/release/id": id, "/action": action, "/release/prerelease": early }),
        )
    };
    let run = |conclusion: &str| {
        (
            "workflow_run.completed",
            json!({ "/workflow_run/conclusion": conclusion }),
        )
    };
    let steps = [
        release(1, "published", false),
        release(1, "released", false),
        release(2, "published", true),
        release(2, "released", false),
        run("failure"),
        run("timed_out"),
        run("startup_failure"),
        run("cancelled"),
    ];
    vendor.live(&steps).await;
    vendor
        .expect(
            "release.published",
            &[(json!({ "prerelease": false }), &["0", "3"])],
        )
        .await;
    let runs: [(Value, &[&str]); 2] = [
        (json!({ "conclusion": "failure" }), &["4", "5", "6"]),
        (json!({ "conclusion": "timed_out" }), &["5"]),
    ];
    vendor.expect("workflow_run.completed", &runs).await;
}

#[tokio::test]
async fn a_gitlab_draft_a_branch_that_returns_and_a_child_pipeline() {
    let vendor = Vendor::start("gitlab").await;
    let push = |before: &str, after: &str| {
        (
            "commits.pushed",
            json!({ "/before": before, "/after": after }),
        )
    };
    let retitled = json!({ "/object_attributes/id": 2, "/changes": { "title": { "previous": "Draft: A", "current": "A" } } });
    let steps = [
        (
            "merge_request.opened",
            json!({ "/object_attributes/draft": true }),
        ),
        (
            "merge_request.ready",
            json!({ "/reviewers": [{ "username": "ada" }] }),
        ),
        ("merge_request.ready", retitled),
        (
            "merge_request.ready",
            json!({ "/object_attributes/id": 3, "/changes": { "title": { "previous": "B", "current": "A" } } }),
        ),
        push("a", "b"),
        push("b", "a"),
        push("a", "b"),
        push("a", "b"),
        ("pipeline.finished", json!({})),
        (
            "pipeline.finished",
            json!({ "/object_attributes/source": "parent_pipeline" }),
        ),
    ];
    vendor.live(&steps).await;
    vendor
        .expect("merge_request.ready", &[(json!({}), &["1", "2"])])
        .await;
    vendor
        .expect(
            "merge_request.review_requested",
            &[(json!({ "reviewer": "ada" }), &["1"])],
        )
        .await;
    vendor
        .expect("commits.pushed", &[(json!({}), &["4", "5", "6"])])
        .await;
    vendor
        .expect(
            "pipeline.finished",
            &[
                (json!({}), &["8"]),
                (json!({ "skip_children": false }), &["8", "9"]),
            ],
        )
        .await;
}

#[tokio::test]
async fn linear_tells_of_a_delegation_knows_a_person_and_takes_a_late_retry_once() {
    let vendor = Vendor::start("linear").await;
    let steps = [
        ("issue.delegated", json!({})),
        (
            "issue.status_changed",
            json!({ "/data/botActor": "{\"name\":\"Sync\"}" }),
        ),
    ];
    assert_eq!(
        vendor.live(&steps).await,
        ["issue.delegated", "issue.status_changed"]
    );
    vendor
        .expect(
            "issue.delegated",
            &[(json!({ "delegate": "example agent" }), &["0"])],
        )
        .await;
    vendor
        .expect(
            "issue.status_changed",
            &[(json!({ "skip_bots": true }), &["1"])],
        )
        .await;

    let first_sent = jiff::Timestamp::now().as_millisecond() - 7 * 3_600_000;
    let retry = vendor.body(
        "comment.created",
        json!({ "/webhookTimestamp": first_sent }),
    );
    for (id, is_duplicate) in [("retry", false), ("replay", true)] {
        assert_eq!(
            deliver(&vendor.server, "", id, &retry).await["events"][0]["duplicate"],
            is_duplicate
        );
    }
}

#[tokio::test]
async fn slack_hears_a_forwarded_message_and_not_a_preview() {
    let vendor = Vendor::start("slack").await;
    let message = |ts: &str, attachment: Value| {
        (
            "message.posted",
            json!({ "/event/ts": ts, "/event/text": "See this, <@U02>", "/event/attachments": [attachment] }),
        )
    };
    let steps = [
        message(
            "0",
            json!({ "is_share": true, "is_msg_unfurl": true, "from_url": "https://e.test", "text": "It is down" }),
        ),
        message(
            "1",
            json!({ "from_url": "https://e.test", "text": "It is down" }),
        ),
        message("2", json!({ "text": "The download" })),
    ];
    vendor.live(&steps).await;
    let cases: [(Value, &[&str]); 3] = [
        (json!({ "words": "down" }), &["0"]),
        (json!({ "mentions": "<@U02>" }), &["0", "1", "2"]),
        (json!({ "mentions": "U0" }), &[]),
    ];
    vendor.expect("message.posted", &cases).await;
    assert!(
        vendor.server.items("sources").await[0]["setup"]
            .to_string()
            .contains("message.groups")
    );
}

#[tokio::test]
async fn words_and_mentions_search_an_issues_title_and_its_whole_body() {
    let vendor = Vendor::start("github").await;
    let long = format!("{} @Ada", "filler ".repeat(1000));
    for (id, body) in [
        ("0", "I can’t  log in, @adam"),
        ("1", "Mail bob@ada.example, whom we trust"),
        ("2", &long),
    ] {
        deliver(&vendor.server, "issues", id, &issue("person", "User", body)).await;
    }
    let cases: [(Value, &[&str]); 4] = [
        (json!({ "words": ["Can't log in", "rust"] }), &["0"]),
        (json!({ "words": "crash" }), &["0", "1", "2"]),
        (json!({ "mentions": "@ada" }), &["2"]),
        (json!({ "mentions": ["ada", "adam"] }), &["0", "2"]),
    ];
    vendor.expect("issue.opened", &cases).await;
}

#[tokio::test]
async fn a_user_can_filter_by_what_a_field_lacks() {
    let filters = "filters.without = { field = 'body', match = 'not_contains' }\nfilters.has_body = { field = 'body', match = 'exists' }";
    let server = with_source("github", filters).await;
    for (id, body) in [("0", "wip"), ("1", ""), ("2", "done")] {
        deliver(&server, "issues", id, &issue("person", "User", body)).await;
    }
    for (arguments, expected) in [
        (json!({ "without": "wip" }), &["1", "2"][..]),
        (json!({ "has_body": false }), &["1"]),
        (json!({ "has_body": true }), &["0", "2"]),
    ] {
        assert_eq!(
            super::selected(&server, "issue.opened", arguments).await,
            expected
        );
    }
}

#[tokio::test]
async fn stripes_descriptions_explain_cents_and_test_mode() {
    let vendor = Vendor::start("stripe").await;
    let arguments = &vendor.types[0]["inputSchema"]["properties"];
    for (name, words) in [
        ("min_amount", "500 is five dollars"),
        ("livemode", "test mode wake you too"),
    ] {
        assert!(
            arguments[name]["description"]
                .as_str()
                .unwrap()
                .contains(words)
        );
    }
}

#[tokio::test]
async fn a_type_that_is_left_out_stores_nothing_and_still_lets_a_state_return() {
    let mut vendor = Vendor::start("alertmanager").await;
    let only_firing = json!(["alert.firing"]);
    let source = vendor.server.config["sources"][0].as_table_mut().unwrap();
    source.insert("types".into(), toml::Value::try_from(only_firing).unwrap());
    vendor.server.reload("").await;
    for (status, stored) in [
        ("firing", 1),
        ("firing", 1),
        ("resolved", 1),
        ("firing", 2),
        ("firing", 2),
    ] {
        vendor
            .send("alert.firing", "", json!({ "/status": status }))
            .await;
        assert_eq!(
            vendor.server.items("events").await.len(),
            stored,
            "{status}"
        );
    }
}
