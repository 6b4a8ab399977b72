//! `source add` and `trigger`.

use std::fs;

use serde_json::{Value, json};

use super::meaning::selected;
use super::{all_events, with_source};
use crate::kit::serve;
use crate::support::{Answer, Server, command, http, run};

const PROVIDERS: [&str; 13] = [
    "github",
    "gitlab",
    "slack",
    "stripe",
    "linear",
    "sentry",
    "pagerduty",
    "alertmanager",
    "standard-webhooks",
    "token",
    "hmac",
    "poll",
    "feed",
];

#[tokio::test(flavor = "multi_thread")]
async fn every_provider_can_be_added_and_each_of_its_types_triggered() {
    let mut server = Server::prepare("public_url = 'https://events.example.com'");
    let feed = serve(axum::Router::new()).await;
    let mut token = String::new();
    for provider in PROVIDERS {
        let url: &[&str] = if provider == "feed" {
            &["--url", &feed]
        } else {
            &[]
        };
        let added = server
            .run(&[&["source", "add", provider], url].concat(), b"")
            .await;
        assert_eq!(added.code, Some(0), "{added:?}");
        let has_url = added
            .stdout
            .contains(&format!("https://events.example.com/sources/{provider}\n"));
        assert_eq!(has_url, !["poll", "feed"].contains(&provider), "{added:?}");
        if provider == "token" {
            token = added
                .stdout
                .split("end of the URL: ")
                .nth(1)
                .unwrap()
                .lines()
                .next()
                .unwrap()
                .into();
        }
    }
    server.launch().await;

    let types = server.items("event-types").await;
    let names = Vec::from_iter(
        types
            .iter()
            .filter(|it| it["digestOf"].is_null())
            .map(|it| it["name"].as_str().unwrap()),
    );
    for names in names.chunks(8) {
        let trigger = async |name: &&str| {
            let triggered = server.run(&["trigger", name], b"").await;
            assert!(
                triggered.code == Some(0) && triggered.stdout.starts_with("test_"),
                "{triggered:?}"
            );
        };
        futures_util::future::join_all(names.iter().map(trigger)).await;
    }
    let events = all_events(&server).await;
    assert_eq!(events.len(), names.len());
    for provider in PROVIDERS {
        assert!(
            events.iter().any(|(name, _)| name.starts_with(provider)),
            "{provider}"
        );
    }
    for (name, data) in events
        .iter()
        .filter(|(_, data)| data.get("truncated").is_some())
    {
        let values = data.as_object().unwrap().values();
        assert!(
            values.clone().filter(|it| it.is_null()).count() * 2 < values.len(),
            "{name} {data}"
        );
    }
    let pasted = http()
        .post(format!("{}/sources/token/{token}", server.url))
        .body("{}");
    assert_eq!(Answer::of(pasted).await.status, 200);
}

#[tokio::test]
async fn adding_a_source_changes_nothing_else_in_the_file() {
    let base = "# Mine\nadmin.token = { env = 'NOT_SET' } # keep\nauth.tokens = [{ token = '0123456789abcdef0', principal = 'me' }]";
    let inline = "sources = [ # list\n  { name = 'old', provider = 'token', secret = 's', access = 'authenticated' },\n]";
    for old in [
        base.to_owned(),
        format!("\u{feff}{base}\n\n").replace('\n', "\r\n"),
        format!("\u{feff}{base}\n{inline}\n"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("mcp-events.toml");
        fs::write(&path, &old).unwrap();
        let add = async |flags: &[&str]| {
            run(
                command(directory.path(), &[&["source", "add"], flags].concat()),
                b"",
            )
            .await
        };
        assert_eq!(
            add(&["linear", "--name", "work", "--secret-env", "WORK_SECRET"])
                .await
                .code,
            Some(0)
        );
        let new = fs::read_to_string(&path).unwrap();
        let (before, after) = old.split_at(old.find(" # list").unwrap_or(old.len()));
        assert!(new.starts_with(before) && new.ends_with(after), "{new}");
        assert_eq!(
            new.matches('\n').count() == new.matches("\r\n").count(),
            old.contains('\r')
        );
        let config: Value = toml::from_str(&new.replace('\u{feff}', "")).unwrap();
        assert_eq!(
            config["sources"][0]["secret"],
            json!({ "env": "WORK_SECRET" })
        );

        for (flags, problem) in [
            (&["github", "--name", "work"][..], "has a source named work"),
            (&["github", "--name", "a/b"], "--name"),
            (&["gitlub"], "gitlab"),
        ] {
            let refused = add(flags).await;
            assert!(
                refused.code == Some(2) && refused.stderr.contains(problem),
                "{refused:?}"
            );
            assert_eq!(fs::read_to_string(&path).unwrap(), new);
        }
    }
}

#[tokio::test]
async fn with_no_config_adding_a_source_writes_one() {
    let directory = tempfile::tempdir().unwrap();
    for arguments in [&["source", "add", "sentry"][..], &["serve", "--check"]] {
        let finished = run(command(directory.path(), arguments), b"").await;
        assert_eq!(finished.code, Some(0), "{finished:?}");
    }
}

#[tokio::test]
async fn what_trigger_sets_has_the_fields_type_and_reaches_its_filters() {
    let server = with_source("github", "access = 'audience'\naudience = ['alice']").await;
    let trigger = async |name: &str, fields: &[&str]| {
        let flags = Vec::from_iter(fields.iter().flat_map(|field| ["--set", field]));
        server
            .run(&[&["trigger", name], &flags[..]].concat(), b"")
            .await
    };
    let issue = trigger(
        "it.issue.opened",
        &["number=7", "title=404", "labels=urgent", "body=a=b"],
    )
    .await;
    let data = all_events(&server).await.remove(0).1;
    assert_eq!(
        json!([data["number"], data["title"], data["labels"], data["body"]]),
        json!([7, "404", ["urgent"], "a=b"])
    );
    assert_eq!(
        selected(&server, "issue.opened", json!({ "label": "urgent" })).await,
        [issue.stdout.trim()]
    );

    trigger("it.dependabot_alert.opened", &["severity=low"]).await;
    assert_eq!(
        selected(
            &server,
            "dependabot_alert.opened",
            json!({ "min_severity": "medium" })
        )
        .await,
        [""; 0]
    );
    for (name, field, problem) in [
        ("it.issue.opened", "titel=x", "it has"),
        ("it.issue.opened", "number=seven", "number"),
        ("it.issue.opened", "title", "FIELD=VALUE"),
        ("it.issue.open", "title=x", "it.issue.opened"),
    ] {
        let refused = trigger(name, &[field]).await;
        assert!(
            refused.code != Some(0) && refused.stderr.contains(problem),
            "{refused:?}"
        );
    }
    assert_eq!(all_events(&server).await.len(), 2);
}
