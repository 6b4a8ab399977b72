//! The built-in catalogs: what a person means by each filter and field, and whether they get it.

use serde_json::{Value, json};

use super::{KEY, deliver, issue, stored, with_source};
use crate::cursors::ids;
use crate::kit::serve;
use crate::support::{ALICE, Receiver, Server};

/// The ids of the events that these arguments select, oldest first.
pub(super) async fn selected(server: &Server, name: &str, arguments: Value) -> Vec<String> {
    // Without one, `{}` would ask for the whole type, and no default would apply.
    let mut arguments = arguments;
    let listed = server
        .client(ALICE)
        .call("events/list", json!({}))
        .await
        .result();
    let mut types = listed["events"].as_array().unwrap().iter();
    let schema = &types.find(|it| it["name"] == format!("it.{name}")).unwrap()["inputSchema"];
    let any = schema["properties"]
        .as_object()
        .unwrap()
        .keys()
        .next()
        .unwrap();
    arguments
        .as_object_mut()
        .unwrap()
        .entry(any)
        .or_insert(Value::Null);
    let question = json!({ "name": format!("it.{name}"), "arguments": arguments });
    let recent = server.client(ALICE).tool("recent_events", question).await;
    assert_eq!(recent["isError"], false, "{recent}");
    ids(&recent["structuredContent"])
        .into_iter()
        .rev()
        .map(str::to_owned)
        .collect()
}

async fn refusal(server: &Server, name: &str, arguments: Value) -> String {
    let answer = server
        .client(ALICE)
        .poll(json!({ "name": format!("it.{name}"), "arguments": arguments }))
        .await;
    answer.error(-32602);
    answer.json["error"]["message"].as_str().unwrap().into()
}

async fn data(server: &Server, name: &str, id: &str) -> Value {
    stored(server, &format!("it.{name}"), id).await["data"].clone()
}

fn run(id: u32, head: &str, attempt: u32) -> Value {
    let run = json!({
        "id": id, "run_attempt": attempt, "name": "Deploy by @ada", "conclusion": "failure", "head_branch": "main",
        "head_repository": { "full_name": head }, "repository": { "full_name": "o/r" },
    });
    let sender = json!({ "login": "github-merge-queue[bot]", "type": "Bot" });
    json!({ "action": "completed", "workflow_run": run, "workflow": { "name": "CI" }, "sender": sender })
}

async fn slack(server: &Server, id: &str, mut event: Value) -> Value {
    event["channel"] = "C1".into();
    event
        .as_object_mut()
        .unwrap()
        .entry("type")
        .or_insert("message".into());
    deliver(server, "", "", &json!({ "event_id": id, "event": event })).await
}

async fn stripe(server: &Server, id: &str, kind: &str, object: Value, previous: Value) -> Value {
    let data = json!({ "object": object, "previous_attributes": previous });
    deliver(
        server,
        "",
        "",
        &json!({ "id": id, "type": kind, "livemode": false, "data": data }),
    )
    .await
}

#[tokio::test]
async fn github_names_match_in_any_case_and_decoration_but_branches_keep_their_case() {
    let (server, receiver) = (with_source("github", "").await, Receiver::start().await);
    let subscription =
        json!({ "name": "it.issue.opened", "arguments": { "repository": "example-org/hinge" } });
    server
        .client(ALICE)
        .subscribe(&receiver, subscription)
        .await
        .result();
    let mut body = issue("Ada-Example", "User", "");
    body["repository"]["full_name"] = "Example-Org/Hinge".into();
    body["issue"]["user"] = json!({ "login": "Ada-Example" });
    deliver(&server, "issues", "d1", &body).await;
    assert_eq!(
        receiver.event("d1").await.json["data"]["repository"],
        "Example-Org/Hinge"
    );
    for (arguments, count) in [
        (
            json!({ "repository": "https://github.com/example-org/hinge.git" }),
            1,
        ),
        (json!({ "author": "@ada-example", "label": "BUG" }), 1),
        (json!({ "author": null, "repository": "", "label": [] }), 1),
        (json!({ "ignore_sender": "ada-example" }), 0),
    ] {
        assert_eq!(
            selected(&server, "issue.opened", arguments.clone())
                .await
                .len(),
            count,
            "{arguments}"
        );
    }
    deliver(&server, "push", "d2", &json!({ "ref": "refs/heads/Main" })).await;
    for (branch, count) in [("Main", 1), ("refs/heads/Main", 1), ("main", 0)] {
        assert_eq!(
            selected(&server, "commits.pushed", json!({ "branch": branch }))
                .await
                .len(),
            count,
            "{branch}"
        );
    }
    let revocation =
        json!({ "principal": "alice", "arguments": { "repository": "Example-Org/Hinge" } });
    assert_eq!(server.revoke(revocation).await["ended"], 1);
}

#[tokio::test]
async fn an_argument_that_could_never_match_is_refused_with_what_to_write() {
    for (provider, cases) in [
        (
            "github",
            vec![
                (
                    "workflow_run.completed",
                    json!({ "conclusion": "failed" }),
                    r#""success", "failure", "cancelled", "timed_out""#,
                ),
                (
                    "pull_request.reviewed",
                    json!({ "state": ["approved", "rejected"] }),
                    "changes_requested",
                ),
                (
                    "commits.pushed",
                    json!({ "repository": "hinge" }),
                    "owner/name",
                ),
                (
                    "commits.pushed",
                    json!({ "branch": "release/*" }),
                    "patterns",
                ),
            ],
        ),
        (
            "slack",
            vec![(
                "message.posted",
                json!({ "channel": "#general" }),
                "channel's id",
            )],
        ),
        (
            "stripe",
            vec![
                (
                    "subscription.updated",
                    json!({ "status": "cancelled" }),
                    r#""canceled""#,
                ),
                (
                    "invoice.paid",
                    json!({ "customer": "ada@example.com" }),
                    "cus_123",
                ),
            ],
        ),
    ] {
        let server = with_source(provider, "").await;
        for (name, arguments, advice) in cases {
            let refusal = refusal(&server, name, arguments).await;
            assert!(refusal.contains(advice), "{refusal}");
        }
        let listed = server
            .client(ALICE)
            .call("events/list", json!({}))
            .await
            .result();
        assert_eq!(
            listed.to_string().contains(r#""enum":["#),
            provider != "slack"
        );
    }
}

#[tokio::test]
async fn a_subscription_from_before_its_values_were_listed_lives_on_and_can_be_refreshed() {
    let (mut server, receiver) = (
        with_source("github", "filters.conclusion = {}").await,
        Receiver::start().await,
    );
    let subscription = json!({ "name": "it.workflow_run.completed", "arguments": { "conclusion": ["failed", "failure"] } });
    let id = server
        .client(ALICE)
        .subscribe(&receiver, subscription.clone())
        .await
        .result()["id"]
        .clone();
    server.config["sources"][0]
        .as_table_mut()
        .unwrap()
        .remove("filters");
    server.configure("");
    server.crash_and_restart().await;
    refusal(
        &server,
        "workflow_run.completed",
        subscription["arguments"].clone(),
    )
    .await;
    assert_eq!(
        server
            .client(ALICE)
            .subscribe(&receiver, subscription)
            .await
            .result()["id"],
        id
    );
    deliver(&server, "workflow_run", "d1", &run(1, "o/r", 1)).await;
    receiver.event("d1").await;
}

#[tokio::test]
async fn what_bots_do_to_main_arrives_by_default_and_a_forks_main_is_not_ours() {
    let alerts = "events = [{ name = 'alert', kind = 'dependabot_alert' }]";
    let server = with_source("github", alerts).await;
    let bot = json!({ "login": "dependabot[bot]", "type": "Bot" });
    deliver(
        &server,
        "push",
        "push",
        &json!({ "ref": "refs/heads/main", "sender": bot }),
    )
    .await;
    deliver(
        &server,
        "dependabot_alert",
        "alert",
        &json!({ "sender": bot }),
    )
    .await;
    deliver(&server, "workflow_run", "ours", &run(1, "o/r", 1)).await;
    deliver(&server, "workflow_run", "forks", &run(2, "stranger/r", 1)).await;
    assert_eq!(
        selected(&server, "commits.pushed", json!({ "branch": "main" })).await,
        ["push"]
    );
    assert_eq!(selected(&server, "alert", json!({})).await, ["alert"]);
    for skipping in [
        json!({ "skip_bots": true }),
        json!({ "ignore_sender": "dependabot" }),
    ] {
        assert_eq!(selected(&server, "alert", skipping).await, [""; 0]);
    }
    let failed_on_main = json!({ "branch": "main", "conclusion": "failure", "workflow": "ci" });
    assert_eq!(
        selected(&server, "workflow_run.completed", failed_on_main).await,
        ["ours"]
    );
    let forks = data(&server, "workflow_run.completed", "forks").await;
    assert_eq!(
        [&forks["branch"], &forks["head_branch"], &forks["fork"]],
        [&Value::Null, &json!("main"), &json!(true)]
    );
}

#[tokio::test]
async fn one_thing_under_two_delivery_ids_is_one_event_even_after_a_restart() {
    let answer = |id: &str, duplicate: bool| json!({ "events": [{ "eventId": id, "duplicate": duplicate }] });
    let mut github = with_source("github", "").await;
    assert_eq!(
        deliver(&github, "workflow_run", "d1", &run(1, "o/r", 1)).await,
        answer("d1", false)
    );
    github.crash_and_restart().await;
    assert_eq!(
        deliver(&github, "workflow_run", "d2", &run(1, "o/r", 1)).await,
        answer("d1", true)
    );
    assert_eq!(
        deliver(&github, "workflow_run", "d3", &run(1, "o/r", 2)).await,
        answer("d3", false)
    );

    let server = with_source("slack", "").await;
    let mention = |text: &str| json!({ "type": "app_mention", "ts": "1.5", "text": text });
    assert_eq!(
        slack(&server, "e1", mention("<@U1> hlep")).await,
        answer("e1", false)
    );
    assert_eq!(
        slack(&server, "e2", mention("<@U1> help")).await,
        answer("e1", true)
    );

    let server = with_source("stripe", "").await;
    for (id, expected) in [
        ("evt_1", answer("evt_1", false)),
        ("evt_2", answer("evt_1", true)),
    ] {
        assert_eq!(
            stripe(
                &server,
                id,
                "invoice.paid",
                json!({ "id": "in_1" }),
                Value::Null
            )
            .await,
            expected
        );
    }
}

#[tokio::test]
async fn a_slack_messages_words_are_found_wherever_they_are_and_notices_are_no_posts() {
    let server = with_source("slack", "").await;
    let section =
        json!({ "type": "section", "text": { "type": "mrkdwn", "text": "Q&amp;A is down" } });
    let pieces = json!([{ "type": "text", "text": "Q&A " }, { "type": "text", "text": "is down", "style": { "bold": true } }]);
    let rich = json!({ "type": "rich_text", "elements": [{ "type": "rich_text_section", "elements": pieces }] });
    let posts = [
        (
            "typed",
            json!({ "text": "Q&amp;A is down", "blocks": [rich] }),
        ),
        (
            "attached",
            json!({ "text": "", "attachments": [{ "fallback": "short", "title": "Q&amp;A is down" }] }),
        ),
        ("blocks", json!({ "text": "", "blocks": [section] })),
        ("rich", json!({ "blocks": [rich] })),
        (
            "shared",
            json!({ "subtype": "file_share", "text": "Q&amp;A is down" }),
        ),
        (
            "broadcast",
            json!({ "subtype": "thread_broadcast", "text": "Q&amp;A is down" }),
        ),
    ];
    for (id, message) in &posts {
        slack(&server, id, message.clone()).await;
        assert_eq!(
            data(&server, "message.posted", id).await["text"],
            "Q&A is down",
            "{id}"
        );
    }
    slack(
        &server,
        "long",
        json!({ "text": "x".repeat(30_000) + "q&amp;a IS down" }),
    )
    .await;
    slack(
        &server,
        "preview",
        json!({ "text": "See", "attachments": [{ "from_url": "x", "text": "Q&amp;A is down" }] }),
    )
    .await;
    let found = selected(
        &server,
        "message.posted",
        json!({ "text_contains": "q&a is down" }),
    )
    .await;
    assert_eq!(found, [&posts.map(|(id, _)| id)[..], &["long"]].concat());
    for subtype in [
        "channel_topic",
        "channel_purpose",
        "channel_name",
        "channel_archive",
        "pinned_item",
        "novel",
    ] {
        assert_eq!(
            slack(&server, subtype, json!({ "subtype": subtype })).await,
            json!({ "events": [] })
        );
    }
    slack(
        &server,
        "thumb",
        json!({ "type": "reaction_added", "reaction": "+1::skin-tone-3" }),
    )
    .await;
    for name in ["+1", ":thumbsup:", "+1::skin-tone-3"] {
        assert_eq!(
            selected(&server, "reaction.added", json!({ "reaction": name })).await,
            ["thumb"],
            "{name}"
        );
    }
}

#[tokio::test]
async fn stripe_tells_of_the_change_beside_the_total() {
    let server = with_source("stripe", "").await;
    for (id, before, total) in [("first", 0, 1000), ("second", 1000, 1500)] {
        let charge =
            json!({ "id": "ch_1", "amount": 5000, "amount_refunded": total, "currency": "usd" });
        stripe(
            &server,
            id,
            "charge.refunded",
            charge,
            json!({ "amount_refunded": before }),
        )
        .await;
        let data = data(&server, "payment.refunded", id).await;
        assert_eq!(
            [&data["amount"], &data["total_refunded"]],
            [total - before, total]
        );
        assert_eq!(
            data["url"],
            "https://dashboard.stripe.com/test/payments/ch_1"
        );
    }
    assert_eq!(
        selected(&server, "payment.refunded", json!({ "currency": "USD" }))
            .await
            .len(),
        2
    );

    let large = selected(&server, "payment.refunded", json!({ "min_amount": 1000 })).await;
    assert_eq!(large, ["first"]);

    let items = |price: &str, end: u32| json!({ "data": [{ "price": { "id": price }, "current_period_end": end }] });
    let now = json!({ "id": "sub_1", "cancel_at": 1_800_000_000, "cancel_at_period_end": false, "items": items("gold", 2) });
    for (id, previous) in [
        ("cancels", json!({ "cancel_at": null })),
        (
            "renews",
            json!({ "latest_invoice": "in_1", "items": items("gold", 1) }),
        ),
        (
            "upgrades",
            json!({ "latest_invoice": "in_2", "items": items("silver", 1) }),
        ),
    ] {
        stripe(
            &server,
            id,
            "customer.subscription.updated",
            now.clone(),
            previous,
        )
        .await;
    }
    assert_eq!(
        data(&server, "subscription.updated", "cancels").await["cancel_at"],
        1_800_000_000
    );
    assert_eq!(
        selected(&server, "subscription.updated", json!({})).await,
        ["cancels", "upgrades"]
    );
    assert_eq!(
        selected(
            &server,
            "subscription.updated",
            json!({ "changed": "cancel_at" })
        )
        .await,
        ["cancels"]
    );
    assert_eq!(
        selected(
            &server,
            "subscription.updated",
            json!({ "skip_renewals": false })
        )
        .await
        .len(),
        3
    );
}

/// A model reads the whole list before it chooses, so each byte is paid for in every conversation.
#[tokio::test]
async fn the_catalogs_stay_small_enough_for_a_model_to_read() {
    let polled = format!("poll.url = '{}'", serve(axum::Router::new()).await);
    let signed = format!("secret = '{KEY}'");
    let providers = [
        "github",
        "gitlab",
        "slack",
        "stripe",
        "linear",
        "sentry",
        "pagerduty",
        "alertmanager",
        "token",
        "poll",
        "feed",
    ];
    let sources = providers.map(|name| {
        let rest = if ["poll", "feed"].contains(&name) {
            &polled
        } else {
            &signed
        };
        format!(
            "[[sources]]\nname = '{name}'\nprovider = '{name}'\naccess = 'authenticated'\n{rest}\n"
        )
    });
    let server = Server::start(&sources.concat()).await;
    let listed = server
        .client(ALICE)
        .sep()
        .call("events/list", json!({}))
        .await
        .result();
    assert!(listed["nextCursor"].is_null());
    let size = |provider: &str| -> usize {
        let types = listed["events"].as_array().unwrap().iter();
        types
            .filter(|it| it["name"].as_str().unwrap().split('.').next() == Some(provider))
            .map(|it| it.to_string().len())
            .sum()
    };
    assert!(providers.iter().all(|it| size(it) > 0));
    let (github, all) = (size("github"), providers.map(size).iter().sum::<usize>());
    assert!(github <= 79_000, "GitHub's types take {github} bytes");
    assert!(all <= 236_000, "all providers' types take {all} bytes");
}
