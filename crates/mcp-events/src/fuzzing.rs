//! Entry points for `cargo fuzz`, which cannot reach private parsers. Only it compiles this.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::access::Selection;
use crate::protocol::{CallbackUrl, json};
use crate::time::WallTime;
use crate::webhook::{Receiver, Secret};
use crate::{Access, Caller, Catalog, EventType, Filter, Match, NewEvent};

/// A parser that has several inputs takes one from each line.
pub fn parse(parser: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.splitn(3, '\n');
    let lines = [(); 3].map(|()| lines.next().unwrap_or_default());
    match parser {
        "secret" => text
            .parse::<Secret>()
            .iter()
            .for_each(|secret| assert_eq!(secret.expose().parse().as_ref(), Ok(secret))),
        "signature" => signature(lines),
        "cursor" => assert_eq!(
            crate::store::Keys::example().place(&text),
            None,
            "a cursor cannot be made up"
        ),
        "callback" => text.parse::<CallbackUrl>().iter().for_each(|url| {
            let again = url.expose().parse::<CallbackUrl>();
            assert!(
                url.expose().len() > 2000
                    || again.is_ok_and(|again| (again.origin, again.target)
                        == (url.origin.clone(), url.target.clone()))
            );
        }),
        "filters" => filters(lines),
        "event" => event(&text),
        "url" => {
            #[cfg(feature = "postgres")]
            crate::store::fuzz_url(&text);
            crate::egress::fuzz_proxy(&text);
        }
        "envelope" => crate::http::fuzzing::envelope(lines),
        "sse" => crate::http::fuzzing::stream(bytes),
        _ => {
            panic!("there is no parser {parser:?}; set PARSER to the name of a file in fuzz/seeds")
        }
    }
}

fn signature([timestamp, signatures, body]: [&str; 3]) {
    let given = [
        ("webhook-id", "i"),
        ("webhook-timestamp", timestamp),
        ("webhook-signature", signatures),
        ("x-mcp-subscription-id", "s"),
    ];
    let headers = given
        .into_iter()
        .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
        .collect();
    let now = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000);
    assert!(
        Receiver::new(Secret::generate())
            .receive(&headers, body.as_bytes(), now)
            .is_err(),
        "a signature cannot be made up"
    );
}

/// What is taken makes a webhook that is JSON.
fn event(text: &str) {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        let schema = json!({ "type": "object", "properties": { "org": {} } });
        let event_type = EventType::new("t", Access::Authenticated).payload_schema(schema);
        Catalog::new([event_type.tenant("org")]).expect("it is valid")
    });
    json::member(text, "data");
    let Ok(event) = serde_json::from_str::<NewEvent>(text) else {
        return;
    };
    if let Ok(unstored) = event.check(&CATALOG, WallTime::now()) {
        let body = unstored.event.webhook_body(None).parse::<Value>();
        assert_eq!(body.expect("it is JSON")["eventId"], unstored.event.id);
    }
}

fn filters([arguments, payload, _]: [&str; 3]) {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        let schema = json!({ "type": "object", "properties": { "a": {}, "b": {}, "c": {}, "w": {}, "m": {} } });
        let event_type = EventType::new("t", Access::Authenticated)
            .input_schema(schema.clone())
            .payload_schema(schema);
        let event_type = event_type
            .filter("b", Filter::new("/b", Match::Contains))
            .filter("w", Filter::new("/b", Match::Word).ignore_case(true))
            .filter("m", Filter::new("/b", Match::Mention))
            .filter("c", Filter::new("/c/d", Match::Not));
        Catalog::new([event_type]).expect("it is valid")
    });
    let (Ok(arguments), Ok(payload)) = (arguments.parse::<Value>(), payload.parse::<Value>())
    else {
        return;
    };
    let select =
        |arguments: &Value| Selection::new(&CATALOG, &Caller::new("p"), "t", Some(arguments));
    let Ok(selection) = select(&arguments) else {
        return;
    };
    // A restart reads the canonical text, which must select the very same events.
    let stored: Value = json::canonical(&arguments)
        .parse()
        .expect("canonical text is JSON");
    let restored = select(&stored).expect("what was accepted is accepted again");
    assert_eq!(restored.arguments, selection.arguments);
    assert_eq!(
        restored.conditions.hold_for(&payload),
        selection.conditions.hold_for(&payload)
    );
}
