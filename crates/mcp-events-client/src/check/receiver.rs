//! `check receiver`: plays a server, and sends both valid and faulty deliveries to the receiver under test.
//!
//! Each faulty delivery follows a control: a valid delivery that differs only in the fault. So a receiver that refuses
//! everything does not pass.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;
use mcp_events::webhook::{MAX_BODY, Secret};
use mcp_events_util::exit::Result;
use mcp_events_util::ids::message_id;
use mcp_events_util::net;
use serde_json::{Value, json};
use url::Url;

use super::signature::{TOLERANCE, ascii};
use super::{About, Evidence, ID, Report, SIGNATURE, SUBSCRIPTION, Stop, TIMESTAMP, Verdict};
use super::{describe, nonce};

/// How long to wait for the receiver's reply. Servers commonly allow this long.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 1 << 20;
/// Timestamps stay this many seconds away from the limit, since two clocks never agree.
const MARGIN: i64 = 60;
/// The statuses that count as refusing a message that is not authentic. Neither SEP-3415 nor OpenAI's guide names one.
const REFUSALS: [u16; 3] = [400, 401, 403];

type Check = (About, fn(&Sender) -> LocalBoxFuture<'_, Verdict>);

const fn about(name: &'static str, expected: &'static str, remedy: &'static str) -> About {
    About {
        name,
        expected,
        remedy,
    }
}

const CHECKS: &[Check] = &[
    (
        about(
            "challenge",
            r#"2xx with {"challenge": <the same>}"#,
            "Check that --secret is the receiver's own. Answer a signed verification with its challenge",
        ),
        |sender| Box::pin(challenge(sender)),
    ),
    (
        about(
            "forged-challenge",
            "401 for a challenge under another secret",
            "Verify the signature before echoing",
        ),
        |sender| Box::pin(forged_challenge(sender)),
    ),
    (
        about(
            "delivery",
            "2xx for a signed event",
            "Check that --secret is the receiver's own. Key the HMAC with the base64-decoded part after whsec_",
        ),
        |sender| Box::pin(delivery(sender)),
    ),
    (
        about(
            "raw-body",
            "2xx however the JSON is laid out",
            "Verify the bytes that arrived, before parsing them",
        ),
        |sender| Box::pin(raw_body(sender)),
    ),
    (
        about(
            "replay",
            "2xx for a webhook-id seen before",
            "Acknowledge a repeat, and do not handle it again",
        ),
        |sender| Box::pin(replay(sender)),
    ),
    (
        about(
            "tampering",
            "401 once a signed part is changed",
            "Compare the whole HMAC of <id>.<timestamp>.<body>",
        ),
        |sender| Box::pin(tampering(sender)),
    ),
    (
        about(
            "old-timestamp",
            "401 if over five minutes old",
            "Compare webhook-timestamp with the clock",
        ),
        |sender| Box::pin(timestamp(sender, -1)),
    ),
    (
        about(
            "future-timestamp",
            "401 if over five minutes ahead",
            "Bound webhook-timestamp on both sides",
        ),
        |sender| Box::pin(timestamp(sender, 1)),
    ),
    (
        about(
            "two-signatures",
            "2xx if any one signature matches",
            "Split the header on spaces, and try each entry",
        ),
        |sender| Box::pin(two_signatures(sender)),
    ),
    (
        about(
            "missing-headers",
            "401 without a webhook-* header",
            "Refuse a message that lacks any of the three",
        ),
        |sender| Box::pin(missing_headers(sender)),
    ),
    (
        about(
            "oversize",
            "2xx at 262,144 bytes, and 413 above",
            "Set the body limit to 262,144 bytes",
        ),
        |sender| Box::pin(oversize(sender)),
    ),
];

pub async fn grade(sender: Sender, mut report: Report) -> Result {
    if let Err(Stop::Fail { problem, .. }) = accepts_anything(&sender).await {
        return report.abort(problem);
    }
    let heading = format!(
        "Grading the receiver at {}",
        sender.url.origin().ascii_serialization()
    );
    let progress = report.begin(&heading, CHECKS.len());
    for (about, check) in CHECKS {
        report.add(*about, check(&sender).await);
        progress.inc(1);
    }
    report.finish()
}

/// Fails if the receiver refuses both kinds of valid message, since every check would then fail for that one cause.
async fn accepts_anything(sender: &Sender) -> Verdict<()> {
    if sender
        .post(&sender.challenge(&nonce()))
        .await?
        .status
        .is_success()
    {
        return Ok(());
    }
    let reply = sender.post(&sender.event()).await?;
    let advice = match reply.status.as_u16() {
        status if REFUSALS.contains(&status) => {
            "check that --secret is the receiver's own, and that the receiver keys its HMAC with the base64-decoded part after whsec_"
        }
        _ => "check the URL, and the receiver's log",
    };
    let problem = format!(
        "the receiver refused a valid challenge, and answered {} to a valid event; {advice}",
        reply.status
    );
    reply.require(reply.status.is_success(), problem)
}

async fn challenge(sender: &Sender) -> Verdict {
    let challenge = nonce();
    let reply = sender
        .accepted(&sender.challenge(&challenge), "a signed challenge")
        .await?;
    let echo: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    reply.require(
        echo["challenge"] == challenge,
        "the challenge was not echoed",
    )?;
    Ok("the challenge is echoed".into())
}

async fn forged_challenge(sender: &Sender) -> Verdict {
    sender
        .accepted(
            &sender.challenge(&nonce()),
            "a valid challenge, sent first for comparison,",
        )
        .await?;
    sender
        .refused(
            &sender.challenge(&nonce()).signed(&[&Secret::generate()]),
            "a challenge under another secret",
        )
        .await
}

async fn delivery(sender: &Sender) -> Verdict {
    let reply = sender.accepted(&sender.event(), "a signed event").await?;
    Ok(format!("a signed event gets {}", reply.status.as_u16()))
}

async fn raw_body(sender: &Sender) -> Verdict {
    let mut message = sender.event();
    message.body = format!(" {}\n", ascii(&message.body).replacen(':', " :\t", 1));
    sender
        .accepted(
            &message.signed(&[&sender.secret]),
            "an event with unusual white space",
        )
        .await?;
    Ok("the signature is checked against the bytes as sent".into())
}

async fn replay(sender: &Sender) -> Verdict {
    let message = sender.control().await?;
    sender.accepted(&message, "the same delivery again").await?;
    Ok("a repeat is acknowledged (whether it is handled twice cannot be seen from outside)".into())
}

async fn tampering(sender: &Sender) -> Verdict {
    type Spoil = fn(&mut Message);
    let spoilers: [(&str, Spoil); 4] = [
        ("a changed id", |message| message.id.push('x')),
        ("a changed timestamp", |message| message.timestamp -= 1),
        ("a signature cut short", |message| {
            message.signatures.truncate("v1,".len())
        }),
        ("one changed byte", |message| {
            message.body = message.body.replacen("msg_", "msg-", 1)
        }),
    ];
    sender.control().await?;
    for (what, spoil) in spoilers {
        let mut message = sender.event();
        spoil(&mut message);
        sender.refused(&message, what).await?;
    }
    Ok("a changed body, id, timestamp or signature is refused".into())
}

/// Checks that a timestamp one minute off is accepted, and that a timestamp six minutes off is refused. `direction` is
/// -1 for the past and 1 for the future.
async fn timestamp(sender: &Sender, direction: i64) -> Verdict {
    let shifted = |seconds: i64| {
        let mut message = sender.event();
        message.timestamp += direction * seconds;
        message.signed(&[&sender.secret])
    };
    sender
        .accepted(
            &shifted(MARGIN),
            "a valid event with a timestamp one minute off",
        )
        .await?;
    sender
        .refused(
            &shifted(TOLERANCE.cast_signed() + MARGIN),
            "a timestamp six minutes off",
        )
        .await
}

async fn two_signatures(sender: &Sender) -> Verdict {
    let (right, other) = (&sender.secret, &Secret::generate());
    sender
        .accepted(
            &sender.event().signed(&[right, other]),
            "the right signature before another",
        )
        .await?;
    sender
        .accepted(
            &sender.event().signed(&[other, right]),
            "the right signature after another",
        )
        .await?;
    Ok("either of two signatures is enough".into())
}

async fn missing_headers(sender: &Sender) -> Verdict {
    sender.control().await?;
    for name in [ID, TIMESTAMP, SIGNATURE] {
        sender
            .refused(
                &Message {
                    omit: Some(name),
                    ..sender.event()
                },
                &format!("a message without {name}"),
            )
            .await?;
    }
    Ok("each of the three signed headers is required".into())
}

async fn oversize(sender: &Sender) -> Verdict {
    let padded = |length: usize| {
        let mut message = sender.event();
        message.body += &" ".repeat(length.saturating_sub(message.body.len()));
        message.signed(&[&sender.secret])
    };
    sender
        .accepted(&padded(MAX_BODY), "a valid event of exactly 262,144 bytes")
        .await?;
    let reply = sender.post(&padded(MAX_BODY + 1)).await?;
    reply.require(
        reply.status == StatusCode::PAYLOAD_TOO_LARGE,
        format!("262,145 bytes got {}", reply.status),
    )?;
    Ok("262,144 bytes are accepted, and one more gets 413".into())
}

pub struct Sender {
    pub http: reqwest::Client,
    pub url: Url,
    pub secret: Secret,
    pub subscription: HeaderValue,
    pub event: String,
    pub data: Value,
}

impl Sender {
    fn challenge(&self, challenge: &str) -> Message {
        self.message(
            format!("msg_verification_{}", nonce()),
            &json!({ "type": "verification", "challenge": challenge }),
        )
    }

    fn event(&self) -> Message {
        let (id, now) = (message_id(), format!("{:.3}", Timestamp::now()));
        let body = json!({ "eventId": id, "name": self.event, "timestamp": now, "data": self.data, "cursor": null });
        self.message(id, &body)
    }

    fn message(&self, id: String, body: &Value) -> Message {
        let timestamp = Timestamp::now().as_second();
        Message {
            id,
            timestamp,
            body: body.to_string(),
            signatures: String::new(),
            omit: None,
        }
        .signed(&[&self.secret])
    }

    async fn control(&self) -> Verdict<Message> {
        let message = self.event();
        self.accepted(&message, "a valid event, sent first for comparison,")
            .await?;
        Ok(message)
    }

    async fn accepted(&self, message: &Message, what: &str) -> Verdict<Reply> {
        let reply = self.post(message).await?;
        reply.require(
            reply.status.is_success(),
            format!("{what} got {}", reply.status),
        )?;
        Ok(reply)
    }

    async fn refused(&self, message: &Message, what: &str) -> Verdict {
        let reply = self.post(message).await?;
        reply.require(
            REFUSALS.contains(&reply.status.as_u16()),
            format!("{what} got {}", reply.status),
        )?;
        Ok(format!("{what} gets {}", reply.status.as_u16()))
    }

    async fn post(&self, message: &Message) -> Verdict<Reply> {
        let mut headers = message.headers();
        headers.insert(SUBSCRIPTION, self.subscription.clone());
        let sent = describe(&headers, message.body.as_bytes());
        let request = self
            .http
            .post(self.url.clone())
            .headers(headers)
            .body(message.body.clone())
            .timeout(TIMEOUT);
        let exchange = async {
            let reply = request.send().await.map_err(net::cause)?;
            let status = reply.status();
            let body = net::read_reply(reply, MAX_REPLY).await;
            Ok::<_, String>((status, body.map_err(|error| error.to_string())?))
        };
        let origin = self.url.origin().ascii_serialization();
        let (status, body) = exchange.await.map_err(|cause| {
            Stop::unanswered(&sent, format!("{origin} gave no answer: {cause}"))
        })?;
        Ok(Reply { sent, status, body })
    }
}

struct Message {
    id: String,
    timestamp: i64,
    body: String,
    signatures: String,
    /// A header to leave out.
    omit: Option<&'static str>,
}

impl Message {
    fn signed(self, secrets: &[&Secret]) -> Self {
        let signatures = secrets
            .iter()
            .map(|secret| secret.sign(&self.id, self.timestamp, self.body.as_bytes()));
        Self {
            signatures: signatures.collect::<Vec<_>>().join(" "),
            ..self
        }
    }

    fn headers(&self) -> HeaderMap {
        let timestamp = self.timestamp.to_string();
        [
            (CONTENT_TYPE.as_str(), "application/json"),
            (ID, &self.id),
            (TIMESTAMP, &timestamp),
            (SIGNATURE, &self.signatures),
        ]
        .into_iter()
        .filter(|(name, _)| Some(*name) != self.omit)
        .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
        .collect()
    }
}

struct Reply {
    sent: String,
    status: StatusCode,
    body: Bytes,
}

impl Evidence for Reply {
    fn sent(&self) -> String {
        self.sent.clone()
    }

    fn received(&self) -> String {
        format!(
            "HTTP {} {}",
            self.status.as_u16(),
            String::from_utf8_lossy(&self.body)
        )
    }
}
