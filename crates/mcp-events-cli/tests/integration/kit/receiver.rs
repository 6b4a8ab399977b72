//! `check receiver`: `listen` passes, and each check fails on a receiver with just its fault.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use axum::{Json, Router};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::Fault::*;
use super::{kit, lines, named, serve, set};
use crate::support::{Finished, SECRET, command, line_with};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Sound,
    WrongEcho,
    RefusesChallenges,
    EchoesUnverified,
    RefusesEvents,
    SerializesAgain,
    RefusesRepeats,
    ComparesPrefix,
    AcceptsOld,
    AcceptsFuture,
    ReadsOneSignature,
    AcceptsUnsigned,
    NoLimit,
}

/// Each fault, and exactly the checks that must fail on it.
const FAULTS: &[(Fault, &str)] = &[
    (WrongEcho, "challenge"),
    (RefusesChallenges, "challenge forged-challenge"),
    (EchoesUnverified, "forged-challenge"),
    (SerializesAgain, "raw-body oversize"),
    (RefusesRepeats, "replay"),
    (ComparesPrefix, "tampering missing-headers"),
    (AcceptsOld, "old-timestamp"),
    (AcceptsFuture, "future-timestamp"),
    (ReadsOneSignature, "two-signatures"),
    (AcceptsUnsigned, "missing-headers"),
    (NoLimit, "oversize"),
    // Refusing every event earns no pass, since each control fails.
    (
        RefusesEvents,
        "delivery raw-body replay tampering old-timestamp future-timestamp two-signatures missing-headers oversize",
    ),
];

fn receive(
    fault: Fault,
    seen: &Mutex<HashSet<String>>,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Value, StatusCode> {
    let guard = |is_fine: bool, status| if is_fine { Ok(()) } else { Err(status) };
    guard(
        body.len() <= 262_144 || fault == NoLimit,
        StatusCode::PAYLOAD_TOO_LARGE,
    )?;
    let header = |name| {
        headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    };
    let (id, signatures) = (header("webhook-id"), header("webhook-signature"));
    let time = header("webhook-timestamp").parse().unwrap_or(0);
    let age = jiff::Timestamp::now().as_second() - time;
    guard(
        (age <= 300 || fault == AcceptsOld) && (age >= -300 || fault == AcceptsFuture),
        StatusCode::UNAUTHORIZED,
    )?;

    let message: Value = serde_json::from_slice(body).unwrap();
    let is_challenge = message["type"] == "verification";
    let signed = if fault == SerializesAgain {
        message.to_string().into_bytes()
    } else {
        body.to_vec()
    };
    let right = standardwebhooks::Webhook::new(SECRET)
        .unwrap()
        .sign(id, time, &signed)
        .unwrap();
    let mut entries = signatures
        .split(' ')
        .take(if fault == ReadsOneSignature { 1 } else { 9 });
    let is_authentic =
        entries.any(|entry| entry == right || fault == ComparesPrefix && right.starts_with(entry));
    let is_waved_through = fault == EchoesUnverified && is_challenge
        || fault == AcceptsUnsigned && signatures.is_empty();
    let refusing = if is_challenge {
        RefusesChallenges
    } else {
        RefusesEvents
    };
    guard(
        (is_authentic || is_waved_through) && fault != refusing,
        StatusCode::UNAUTHORIZED,
    )?;
    guard(
        seen.lock().insert(id.into()) || fault != RefusesRepeats,
        StatusCode::CONFLICT,
    )?;
    Ok(
        json!({ "challenge": if fault == WrongEcho { &Value::Null } else { &message["challenge"] } }),
    )
}

async fn check(url: &str) -> Finished {
    kit(&[
        "check", "receiver", url, "--secret", SECRET, "--json", "--strict",
    ])
    .await
}

#[tokio::test]
async fn every_check_passes_on_a_sound_receiver_and_fails_on_its_own_fault() {
    let provable: BTreeSet<_> = FAULTS
        .iter()
        .flat_map(|(_, failing)| set(failing))
        .collect();
    for &(fault, failing) in [(Sound, "")].iter().chain(FAULTS) {
        let seen = Arc::default();
        let handler = async move |headers: HeaderMap, body: Bytes| {
            receive(fault, &Arc::clone(&seen), &headers, &body).map(Json)
        };
        let finished = check(&serve(Router::new().fallback(handler)).await).await;
        assert_eq!(
            named(&finished, "fail"),
            set(failing),
            "{fault:?}: {}",
            finished.stdout
        );
        assert_eq!(
            named(&finished, "pass"),
            &provable - &set(failing),
            "each check needs a fault"
        );
        assert_eq!(finished.code, Some(i32::from(fault != Sound)));
    }
}

#[tokio::test]
async fn listen_passes() {
    let mut listen = command(
        Path::new("."),
        &["listen", "--secret", SECRET, "--listen", "127.0.0.1:0"],
    )
    .spawn()
    .unwrap();
    let (mut events, mut log) = (listen.stdout.take().unwrap(), lines(&mut listen.stderr));
    tokio::spawn(async move { tokio::io::copy(&mut events, &mut tokio::io::sink()).await });
    let ready = line_with(&mut log, "receiving webhooks at").await;
    let finished = check(ready.rsplit(' ').next().unwrap()).await;
    assert_eq!(finished.code, Some(0), "{}", finished.stdout);
}
