//! Checks of subscribe requests that the server must refuse. Each request is valid but for a single fault, and the
//! valid request is sent first, as a control.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::FutureExt;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::inbox::Role;
use super::run::{Error, INVALID_PARAMS, SUBSCRIBE, with};
use super::{Check, Run, WEBHOOK};
use crate::Exchange;
use crate::check::{Evidence, Stop, Verdict};

const HEADER_MISMATCH: i64 = -32020;
pub(super) const UNKNOWN_EVENT: &str = "mcp-events.no-such-event";

pub(super) const CHECKS: &[Check] = &[
    Check {
        name: "authentication",
        expected: "401, or Forbidden, for a subscribe without a token",
        remedy: "Require a principal: without one, anybody can end or take over a subscription",
        run: |run| Box::pin(authentication(run)),
        ..WEBHOOK
    },
    Check {
        name: "unknown-event",
        expected: "NotFound (-32011 for ChatGPT, -32023 for SEP-3415)",
        remedy: "Look the name up among the event types that the caller may see",
        run: |run| Box::pin(unknown_event(run)),
        ..WEBHOOK
    },
    Check {
        name: "invalid-arguments",
        expected: "InvalidParams (-32602)",
        remedy: "Validate the arguments against inputSchema",
        run: |run| Box::pin(invalid_arguments(run)),
        ..WEBHOOK
    },
    Check {
        name: "invalid-secret",
        expected: "InvalidParams (-32602)",
        remedy: "Require whsec_ and then the base64 of 24 to 64 bytes",
        run: |run| Box::pin(invalid_secret(run)),
        ..WEBHOOK
    },
    Check {
        name: "http-callback",
        expected: "InvalidParams (-32602), and no connection",
        remedy: "Refuse a URL that is not https as invalid, before trying it; exempt only the exact origin of --listen",
        run: |run| Box::pin(http_callback(run)),
        ..WEBHOOK
    },
    Check {
        name: "private-callback",
        expected: "InvalidParams or CallbackEndpointError, and no connection",
        remedy: "Resolve the host when connecting, and refuse any address that is not globally routable",
        run: |run| Box::pin(private_callback(run)),
        ..WEBHOOK
    },
    Check {
        name: "name-header",
        expected: "400 with HeaderMismatch (-32020)",
        remedy: "Compare the Mcp-Name header with params.name on the events/* methods too",
        sep_only: true,
        run: |run| Box::pin(name_header(run)),
        ..WEBHOOK
    },
];

/// Checks that `answer` is a JSON-RPC error with one of `codes`. `what` describes the request in the verdict.
pub(super) fn refused(answer: &Exchange, what: &str, codes: &[i64]) -> Verdict {
    match answer.code() {
        Some(code) if codes.contains(&code) => Ok(format!("{what} gets {code}")),
        Some(code) => {
            let fault = answer.fault(format!("{what} got {code}, where {} is due", codes[0]));
            // An unexpected callback error means that the server accepted the request and tried the callback. More than
            // the error code is then wrong, so the check's own remedy applies.
            let was_taken = Error::CallbackEndpoint.is(code)
                && !codes.iter().any(|due| Error::CallbackEndpoint.is(*due));
            if was_taken {
                return Err(fault);
            }
            Err(fault.with_remedy(
                "The request is refused, as it should be; change only the error's code",
            ))
        }
        None if answer.result().is_ok() => Err(answer.fault(format!("{what} was accepted"))),
        None => Err(answer
            .fault(format!("{what} got no JSON-RPC error code"))
            .with_remedy("Refuse it with a JSON-RPC error that has the expected code")),
    }
}

/// Makes sure that a valid subscribe is accepted, and returns its params for the caller to add a fault to.
async fn control(run: &Run) -> Verdict<Value> {
    run.subscribe(Role::Probe).await?;
    Ok(run.subscription(Role::Probe))
}

async fn authentication(run: &Run) -> Verdict {
    if !run.plan.has_token {
        return Err(Stop::Skip("needs --token".into()));
    }
    let answer = run
        .call_with(SUBSCRIBE, control(run).await?, |headers| {
            drop(headers.remove(AUTHORIZATION))
        })
        .await?;
    match answer.status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Ok(format!("no token gets {}", answer.status.as_u16()))
        }
        _ => refused(
            &answer,
            "a subscribe without a token",
            &[run.code(Error::Forbidden)],
        ),
    }
}

async fn unknown_event(run: &Run) -> Verdict {
    let answer = run
        .call(
            SUBSCRIBE,
            with(control(run).await?, json!({ "name": UNKNOWN_EVENT })),
        )
        .await?;
    // OpenAI's guide says to validate the event name, but gives no error code, so ChatGPT's dialect may use either.
    let codes = [run.code(Error::NotFound), INVALID_PARAMS];
    refused(
        &answer,
        "an unknown event type",
        if run.is_sep() { &codes[..1] } else { &codes },
    )
}

async fn invalid_arguments(run: &Run) -> Verdict {
    let schema = &run.event_type["inputSchema"];
    let names = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(|properties| properties.keys());
    let spoiled = names
        .map(String::as_str)
        .chain(["undeclared"])
        .flat_map(|name| {
            [json!({ "wrong": "type" }), json!("wrong")]
                .map(|value| with(run.arguments.clone(), json!({ name: value })))
        });
    let validator = jsonschema::validator_for(schema)
        .map_err(|_| Stop::Skip("needs `catalog` to pass".into()))?;
    let arguments = spoiled
        .chain([json!({})])
        .find(|arguments| !validator.is_valid(arguments));
    let arguments = arguments
        .ok_or_else(|| Stop::Excused("inputSchema accepts anything; see --event".into()))?;
    let answer = run
        .call(
            SUBSCRIBE,
            with(control(run).await?, json!({ "arguments": arguments })),
        )
        .await?;
    refused(&answer, "a breach of inputSchema", &[INVALID_PARAMS])
}

async fn invalid_secret(run: &Run) -> Verdict {
    let mut params = control(run).await?;
    let of_length = |length: u8| format!("whsec_{}", STANDARD.encode(Vec::from_iter(0..length)));
    for (what, secret) in [
        ("a secret of 23 bytes", of_length(23)),
        ("a secret of 65 bytes", of_length(65)),
    ] {
        params["delivery"]["secret"] = secret.into();
        refused(
            &run.call(SUBSCRIBE, params.clone()).await?,
            what,
            &[INVALID_PARAMS],
        )?;
    }
    Ok(format!("secrets of 23 and 65 bytes get {INVALID_PARAMS}"))
}

async fn http_callback(run: &Run) -> Verdict {
    refused(
        &tripwire(run, "http").await?,
        "an http:// callback",
        &[INVALID_PARAMS],
    )
}

async fn private_callback(run: &Run) -> Verdict {
    let answer = tripwire(run, "https").await?;
    let detail = refused(
        &answer,
        "a loopback callback",
        &[run.code(Error::CallbackEndpoint), INVALID_PARAMS],
    )?;
    if !run.plan.is_local && answer.code() != Some(INVALID_PARAMS) {
        return Err(Stop::Skip(
            "needs a loopback URL: from afar, a blocked address looks like a closed port".into(),
        ));
    }
    Ok(format!("{detail}, and is not contacted"))
}

/// Subscribes a loopback listener of our own, and fails if the server so much as connects to it.
async fn tripwire(run: &Run, scheme: &str) -> Verdict<Exchange> {
    let mut params = control(run).await?;
    let unavailable = |error| Stop::Skip(format!("needs a second loopback listener: {error}"));
    let listener = TcpListener::bind("127.0.0.1:0")
        .await
        .map_err(unavailable)?;
    params["delivery"]["url"] = format!(
        "{scheme}://{}/",
        listener.local_addr().map_err(unavailable)?
    )
    .into();

    let mut is_tripped = false;
    let hang_up_on_callers = async {
        while listener.accept().await.is_ok() {
            is_tripped = true;
        }
        std::future::pending().await
    };
    // A server may answer first and connect afterwards.
    let call = run
        .call(SUBSCRIBE, params)
        .then(|answer| tokio::time::sleep(run.settle).map(|()| answer));
    let answer = tokio::select! { answer = call => answer?, never = hang_up_on_callers => never };
    answer.require(
        !is_tripped,
        format!("the server connected to an untrusted {scheme}:// callback on loopback"),
    )?;
    Ok(answer)
}

async fn name_header(run: &Run) -> Verdict {
    let spoil = |headers: &mut HeaderMap| {
        drop(headers.insert("mcp-name", HeaderValue::from_static(UNKNOWN_EVENT)))
    };
    let answer = run.call_with(SUBSCRIBE, control(run).await?, spoil).await?;
    let detail = refused(&answer, "a wrong Mcp-Name", &[HEADER_MISMATCH])?;
    answer.require_or(
        answer.status == StatusCode::BAD_REQUEST,
        "the HTTP status is not 400",
        "The error is right; send it with the status 400",
    )?;
    Ok(detail)
}
