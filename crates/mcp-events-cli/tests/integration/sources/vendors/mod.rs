//! What holds for every vendor's catalog, and the small catalogs: Linear, Sentry, PagerDuty and Alertmanager.
//!
//! Each body begins as its event type's example, which has the vendor's documented shape.

mod github;
mod gitlab;
mod lifecycle;

use serde_json::{Value, json};

use super::meaning::selected;
use super::{all_events, deliver, post, signed, with_source};
use crate::support::Server;

struct Vendor {
    provider: &'static str,
    server: Server,
    types: Vec<Value>,
}

impl Vendor {
    async fn start(provider: &'static str) -> Self {
        let server = with_source(provider, "").await;
        let mut types = server.items("event-types").await;
        types.retain(|it| it["source"] == "it");
        Self {
            provider,
            server,
            types,
        }
    }

    /// The example, with these values at these pointers.
    fn body(&self, name: &str, changes: Value) -> Value {
        let listed = self
            .types
            .iter()
            .find(|it| it["name"] == format!("it.{name}"));
        let mut body = listed.unwrap()["exampleRecord"].clone();
        for (pointer, value) in changes.as_object().unwrap() {
            *pointer
                .split('/')
                .skip(1)
                .fold(&mut body, |place, step| &mut place[step]) = value.clone();
        }
        body
    }

    async fn send(&self, name: &str, id: &str, changes: Value) -> Value {
        self.send_body(name, id, self.body(name, changes)).await
    }

    async fn send_body(&self, name: &str, id: &str, mut body: Value) -> Value {
        match self.provider {
            "linear" => body["webhookTimestamp"] = jiff::Timestamp::now().as_millisecond().into(),
            "alertmanager" => body = json!({ "version": "4", "alerts": [body] }),
            "slack" => body["event_id"] = id.into(),
            "stripe" => body["id"] = id.into(),
            "pagerduty" if body["event"].is_object() => body["event"]["id"] = id.into(),
            _ => {}
        }
        let path = format!(
            "{}/../mcp-events-sources/src/catalogs/{}.toml",
            env!("CARGO_MANIFEST_DIR"),
            self.provider
        );
        let catalog: Value = toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        let mapping = catalog["events"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name);
        let kind = &mapping.unwrap()["kind"];
        deliver(
            &self.server,
            kind.as_str().or(kind[0].as_str()).unwrap(),
            id,
            &body,
        )
        .await["events"]
            .take()
    }

    async fn expect(&self, name: &str, cases: &[(Value, &[&str])]) {
        for (arguments, expected) in cases {
            assert_eq!(
                selected(&self.server, name, arguments.clone()).await,
                *expected,
                "{name} {arguments}"
            );
        }
    }
}

fn pointers(value: &Value, prefix: &str, found: &mut Vec<String>) {
    for (name, member) in value.as_object().into_iter().flatten() {
        found.push(format!("{prefix}/{name}"));
        pointers(member, &format!("{prefix}/{name}"), found);
    }
}

#[tokio::test]
async fn each_example_makes_its_event_and_any_null_or_missing_member_is_taken() {
    let check = async |provider| {
        let vendor = Vendor::start(provider).await;
        let mut tried = std::collections::HashSet::new();
        for listed in &vendor.types {
            let full_name = listed["name"].as_str().unwrap();
            let (name, body) = (&full_name[3..], &listed["exampleRecord"]);
            vendor
                .send_body(name, &name.replace('.', "-"), body.clone())
                .await;
            let made = (full_name.to_owned(), listed["example"].clone());
            assert!(
                all_events(&vendor.server).await.contains(&made),
                "{provider} {name}"
            );
        }
        for listed in &vendor.types {
            let (name, body, mut all) = (
                &listed["name"].as_str().unwrap()[3..],
                &listed["exampleRecord"],
                Vec::new(),
            );
            pointers(body, "", &mut all);
            all.retain(|it| tried.insert(it.clone()));
            for pointer in all {
                let (parent, member) = pointer.rsplit_once('/').unwrap();
                let (mut null, mut missing) = (body.clone(), body.clone());
                *null.pointer_mut(&pointer).unwrap() = Value::Null;
                missing
                    .pointer_mut(parent)
                    .unwrap()
                    .as_object_mut()
                    .unwrap()
                    .remove(member);
                for (index, body) in [null, missing].into_iter().enumerate() {
                    vendor
                        .send_body(name, &format!("{pointer}-{index}"), body)
                        .await;
                }
            }
        }
        assert_eq!(
            vendor.server.items("sources").await[0]["refused"],
            0,
            "{provider}"
        );
        assert!(
            !vendor.server.log().contains("another type"),
            "{}",
            vendor.server.log()
        );
    };
    let providers = [
        "github",
        "gitlab",
        "slack",
        "stripe",
        "linear",
        "sentry",
        "pagerduty",
        "alertmanager",
    ];
    futures_util::future::join_all(providers.map(check)).await;
}

#[tokio::test]
async fn each_vendor_refuses_what_is_not_signed_with_its_secret() {
    for provider in ["gitlab", "linear", "sentry", "pagerduty", "alertmanager"] {
        let server = with_source(provider, "").await;
        let mut headers = signed("issue", "d1", "{}", 0);
        headers.insert("x-gitlab-token", "wrong".parse().unwrap());
        headers.insert("authorization", "Bearer wrong".parse().unwrap());
        for headers in [headers, http::HeaderMap::new()] {
            assert_eq!(
                post(&server, headers, "{ }").await.status,
                401,
                "{provider}"
            );
        }
        if provider == "linear" {
            let old =
                json!({ "webhookTimestamp": jiff::Timestamp::now().as_millisecond() - 9 * 3_600_000 })
                    .to_string();
            assert!(
                post(&server, signed("", "d1", &old, 0), &old)
                    .await
                    .text
                    .contains("more than 8h off")
            );
        }
    }
}

#[tokio::test]
async fn an_alertmanager_group_wakes_only_for_what_is_new() {
    let vendor = Vendor::start("alertmanager").await;
    let alert = |host: &str, status: &str, start: &str, value: u8| {
        let changes = json!({
            "/labels/host": host, "/fingerprint": host, "/status": status, "/startsAt": start, "/annotations/summary": value.to_string(),
        });
        vendor.body("alert.firing", changes)
    };
    let (first, later) = ("2026-10-01T12:00:00Z", "2026-10-01T13:00:00Z");
    for (alerts, new) in [
        (vec![alert("a", "firing", first, 1)], 1),
        (vec![alert("a", "firing", first, 2)], 0),
        (
            vec![
                alert("b", "firing", first, 3),
                alert("a", "firing", first, 3),
            ],
            1,
        ),
        (
            vec![
                alert("a", "resolved", first, 4),
                alert("b", "firing", first, 4),
            ],
            1,
        ),
        (vec![alert("a", "resolved", first, 5)], 0),
        (
            vec![
                alert("a", "firing", later, 6),
                alert("b", "firing", first, 6),
            ],
            1,
        ),
    ] {
        let answer = deliver(
            &vendor.server,
            "",
            "",
            &json!({ "status": "firing", "alerts": alerts }),
        )
        .await;
        let published = answer["events"].as_array().unwrap().iter();
        assert_eq!(
            published.filter(|it| it["duplicate"] == false).count(),
            new,
            "{alerts:?}"
        );
    }
    for (arguments, count) in [
        (json!({ "label": "host=a" }), 2),
        (
            json!({ "severity": "CRITICAL", "ignore_label": "host=a" }),
            1,
        ),
    ] {
        assert_eq!(
            selected(&vendor.server, "alert.firing", arguments)
                .await
                .len(),
            count
        );
    }
}

#[tokio::test]
async fn linear_wakes_for_what_an_update_changed_and_not_for_how_the_issue_is() {
    let linear = Vendor::start("linear").await;
    assert_eq!(
        linear
            .send(
                "issue.assigned",
                "title",
                json!({ "/updatedFrom": { "title": "Old" } })
            )
            .await,
        json!([])
    );
    assert_eq!(
        linear
            .send(
                "issue.assigned",
                "nobody",
                json!({ "/updatedFrom/assigneeId": "u1", "/data/assignee": null })
            )
            .await,
        json!([])
    );
    linear.send("issue.assigned", "assigned", json!({})).await;
    linear
        .expect(
            "issue.assigned",
            &[(
                json!({ "assignee": "USER@example.com", "team": "engineering" }),
                &["assigned"],
            )],
        )
        .await;
    linear.send("issue.status_changed", "done", json!({})).await;
    linear
        .expect(
            "issue.status_changed",
            &[(
                json!({ "status_type": "completed", "team": "eng" }),
                &["done"],
            )],
        )
        .await;

    let labels = json!([{ "id": "1", "name": "Bug" }, { "id": "2", "name": "Urgent" }]);
    linear
        .send(
            "issue.labeled",
            "urgent",
            json!({ "/data/labels": labels, "/updatedFrom/labelIds": ["1"] }),
        )
        .await;
    linear
        .expect(
            "issue.labeled",
            &[
                (json!({ "label": "urgent" }), &["urgent"]),
                (json!({ "label": "bug" }), &[]),
            ],
        )
        .await;

    linear.send("comment.created", "person", json!({})).await;
    linear.send("comment.created", "app", json!({ "/data/id": "2", "/data/user": null, "/actor": { "type": "OauthClient", "name": "CI" } })).await;
    linear
        .expect(
            "comment.created",
            &[(json!({ "issue": "eng-42" }), &["person"])],
        )
        .await;
}

#[tokio::test]
async fn sentry_and_pagerduty_filter_by_what_their_pages_show() {
    let sentry = Vendor::start("sentry").await;
    sentry.send("issue.created", "error", json!({})).await;
    sentry.send("issue.created", "retry", json!({})).await;
    sentry
        .send(
            "issue.created",
            "warning",
            json!({ "/data/issue/id": "2", "/data/issue/level": "warning" }),
        )
        .await;
    sentry
        .expect(
            "issue.created",
            &[
                (json!({ "min_level": "error" }), &["error"]),
                (json!({ "project": "checkout" }), &["error", "warning"]),
            ],
        )
        .await;
    sentry.send("alert.triggered", "alert", json!({})).await;
    sentry
        .expect(
            "alert.triggered",
            &[(
                json!({ "project": "checkout", "environment": "Production" }),
                &["alert"],
            )],
        )
        .await;

    let pagerduty = Vendor::start("pagerduty").await;
    pagerduty
        .send("incident.triggered", "high", json!({}))
        .await;
    pagerduty
        .send(
            "incident.triggered",
            "low",
            json!({ "/event/data/urgency": "low", "/event/data/priority": null }),
        )
        .await;
    pagerduty
        .expect(
            "incident.triggered",
            &[
                (
                    json!({ "service": "checkout", "priority": "p1" }),
                    &["high"],
                ),
                (json!({ "service": "PSERV01", "urgency": "low" }), &["low"]),
            ],
        )
        .await;
}
