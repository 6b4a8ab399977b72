//! `sign` and `verify`.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::kit;
use crate::support::{Finished, SECRET, command, run};

const NOW: i64 = 1_700_000_000;
const BODY: &str = r#"{"z":[1,2],"a":"é, b"}"#;

fn signature(secret: &str, time: i64, body: &str) -> String {
    standardwebhooks::Webhook::new(secret)
        .unwrap()
        .sign("msg_1", time, body.as_bytes())
        .unwrap()
}

async fn verify(time: i64, signature: &str, body: &str) -> Finished {
    let mut command = command(
        Path::new("."),
        &["verify", "--id", "msg_1", "--signature", signature],
    );
    command
        .args(["--timestamp", &time.to_string(), "--now", &NOW.to_string()])
        .env("WEBHOOK_SECRET", SECRET);
    run(command, body.as_bytes()).await
}

#[tokio::test]
async fn sign_reproduces_a_known_signature() {
    let signed = kit(&[
        "sign",
        "--secret",
        SECRET,
        "--id",
        "msg_1",
        "--timestamp",
        "1700000000",
        "{}",
    ])
    .await;
    assert!(
        signed
            .stdout
            .ends_with("webhook-signature: v1,fhksJF5ElKjlPoT/jtefCO5XjQPvhf7Dhf/8R1ad9yU=\n"),
        "{signed:?}"
    );
}

#[tokio::test]
async fn what_sign_makes_now_verifies_now() {
    let headers: Value = kit(&["sign", "--secret", SECRET, "--json", BODY])
        .await
        .stdout
        .parse()
        .unwrap();
    let [id, time, signature] = ["id", "timestamp", "signature"]
        .map(|it| headers[format!("webhook-{it}")].as_str().unwrap());
    let flags = ["--id", id, "--timestamp", time, "--signature", signature];
    let verified =
        kit(&[&["verify", "--secret", SECRET, "--json", BODY], &flags[..]].concat()).await;
    assert_eq!(
        (verified.code, verified.stdout.trim()),
        (Some(0), r#"{"valid":true,"cause":null}"#)
    );
}

#[tokio::test]
async fn a_failed_verify_names_the_likely_cause() {
    let right = signature(SECRET, NOW, BODY);
    let keyed_with = |text: &str| signature(&format!("whsec_{}", STANDARD.encode(text)), NOW, BODY);
    let cases = [
        (NOW - 301, signature(SECRET, NOW - 301, BODY), BODY, "stale"),
        (
            NOW + 301,
            signature(SECRET, NOW + 301, BODY),
            BODY,
            "future",
        ),
        (
            NOW * 1000,
            signature(SECRET, NOW * 1000, BODY),
            BODY,
            "milliseconds",
        ),
        (NOW, keyed_with(SECRET), BODY, "secret's text"),
        (NOW, keyed_with(&SECRET[6..]), BODY, "secret's text"),
        (
            NOW,
            right.clone(),
            &format!("{BODY}\n"),
            "trailing newline was added",
        ),
        (
            NOW,
            signature(SECRET, NOW, &format!("{BODY}\n")),
            BODY,
            "with a trailing newline",
        ),
        (
            NOW,
            right.clone(),
            r#"{"z": [1, 2], "a": "é, b"}"#,
            "serialized again",
        ),
        (
            NOW,
            signature(SECRET, NOW, r#"{"a": "\u00e9, b", "z": [1, 2]}"#),
            BODY,
            "serialized again",
        ),
        (
            NOW,
            signature(SECRET, NOW, "{\n    \"a\": 1\n}"),
            r#"{"a":1}"#,
            "serialized again",
        ),
        (NOW, right[3..].into(), BODY, "must read v1,"),
        (NOW, right.clone(), "{}", "with a different secret"),
        (NOW, "v1,".into(), BODY, "with a different secret"),
    ];
    assert_eq!(
        verify(NOW, &format!("v1,AAAA {right}"), BODY).await.code,
        Some(0)
    );
    for (time, signature, body, cause) in cases {
        let verified = verify(time, &signature, body).await;
        assert!(
            verified.code == Some(1) && verified.stderr.contains(cause),
            "{cause}: {verified:?}"
        );
    }
}
