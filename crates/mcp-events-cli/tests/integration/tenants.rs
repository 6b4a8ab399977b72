//! No event crosses from one tenant to another, by any route.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cursors::ids;
use crate::oauth::{Key, claims, with_issuer};
use crate::support::{
    ADMIN, BOB, Client, Database, PUBLISHER, Receiver, Reply, SECRET, Server, eventually,
};

const TENANTS: [&str; 3] = ["acme", "7", "a@b é"];
const PRINCIPALS: [&str; 2] = ["ann", "bo"];
const TYPES: [&str; 3] = ["ticket", "note", "file"];

pub(crate) fn token(principal: &str, tenant: &str) -> String {
    let place = TENANTS.iter().position(|it| *it == tenant).unwrap();
    format!("{principal}{place}-token-0123456789")
}

/// Each principal is in each tenant. `tenant` is the line that gives the event types theirs.
pub(crate) fn config(tenant: &str, hook: &Receiver) -> String {
    hook.on_request(|_| Reply::json(json!({ "allow": true })));
    let mut config = format!(
        "auth.hook = {{ url = '{}', secret = '{SECRET}' }}
         [[auth.tokens]]\ntoken = '{BOB}'\nprincipal = 'ann'\n",
        hook.url
    );
    for (principal, tenant) in callers() {
        let token = token(principal, tenant);
        config += &format!(
            "[[auth.tokens]]\ntoken = '{token}'\nprincipal = '{principal}'\ntenant = '{tenant}'\n"
        );
    }
    let accesses = ["'authenticated'", "'audience'", "'hook'\nresource = ['n']"];
    for (name, access) in TYPES.into_iter().zip(accesses) {
        config += &format!(
            "[[events]]\nname = '{name}'\naccess = {access}\ndigest = true\n{tenant}
             payload_schema = {{ type = 'object', properties = {{ org = {{}}, n = {{}} }} }}\n"
        );
    }
    config + "[[events]]\nname = 'typing.started'\naccess = 'authenticated'\ntenant = false\n"
}

pub(crate) async fn with_tenants() -> (Server, Receiver) {
    let hook = Receiver::plain().await;
    (Server::start(&config("tenant = 'org'", &hook)).await, hook)
}

pub(crate) fn client(server: &Server, principal: &str, tenant: &str) -> Client {
    server.client(&token(principal, tenant))
}

fn callers() -> impl Iterator<Item = (&'static str, &'static str)> {
    TENANTS
        .into_iter()
        .flat_map(|tenant| PRINCIPALS.map(|principal| (principal, tenant)))
}

/// An event whose `n` is its own, though its id may be another tenant's too.
struct Drawn {
    event: Value,
    tenant: Option<&'static str>,
}

impl Drawn {
    fn new(random: &mut fastrand::Rng, n: usize, id: String, tenant: Option<&'static str>) -> Self {
        let org = match tenant {
            Some("7") if random.bool() => json!(7),
            Some(tenant) => json!(tenant),
            None => random
                .choice([json!(null), json!(["acme"]), json!("")])
                .unwrap(),
        };
        let name = random.choice(TYPES).unwrap();
        let mut event =
            json!({ "name": name, "eventId": id, "data": { "org": org, "n": n }, "record": n });
        if name == "note" || random.u8(..4) == 0 {
            event["audience"] = json!([random.choice(PRINCIPALS)]);
        }
        Self { event, tenant }
    }

    fn is_for(&self, name: &str, (principal, tenant): (&str, &str)) -> bool {
        let audience = &self.event["audience"];
        self.event["name"] == name
            && self.tenant == Some(tenant)
            && (audience.is_null() || audience[0] == principal)
    }
}

fn numbers<'a>(events: impl IntoIterator<Item = &'a Value>) -> BTreeSet<u64> {
    events
        .into_iter()
        .map(|event| event["data"]["n"].as_u64().unwrap())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_shows_each_caller_just_its_own_tenants_events_old_and_new() {
    let (random, hook) = (&mut fastrand::Rng::with_seed(15), Receiver::plain().await);
    let mut server = Server::start(&config("tenant = false", &hook)).await;
    let start = server
        .client(BOB)
        .poll(json!({ "name": "ticket" }))
        .await
        .result()["cursor"]
        .clone();
    let mut drawn = Vec::new();
    for n in 0..24 {
        let tenant = random.choice(TENANTS).filter(|_| n % 4 > 0);
        drawn.push(Drawn::new(random, n, format!("old{n}"), tenant));
    }
    server
        .publish(drawn.iter().map(|it| it.event.clone()).collect())
        .await;
    server.reload(&config("tenant = 'org'", &hook)).await;

    let mut readers = Vec::new();
    for (caller, name) in callers().flat_map(|caller| TYPES.map(|name| (caller, name))) {
        let (client, receiver) = (
            client(&server, caller.0, caller.1).sep(),
            Receiver::start().await,
        );
        let from_start = json!({ "name": name, "cursor": start });
        client
            .subscribe(&receiver, from_start.clone())
            .await
            .result();
        let times = json!({ "wait_seconds": 0, "interval_seconds": 0 });
        let digest =
            json!({ "name": format!("{name}.digest"), "cursor": start, "arguments": times });
        client.subscribe(&receiver, digest).await.result();
        let mut stream = client.stream(from_start).await;
        stream.expect("active").await;
        readers.push((caller, name, client, receiver, stream));
    }
    for n in 24..84 {
        drawn.push(Drawn::new(
            random,
            n,
            format!("new{}", n / 3),
            Some(TENANTS[n % 3]),
        ));
    }
    let published = server
        .publish(drawn[24..].iter().map(|it| it.event.clone()).collect())
        .await;
    assert!(
        published
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["duplicate"] == false)
    );
    assert_eq!(
        server.publish(drawn[30].event.clone()).await["duplicate"],
        true
    );
    server.caught_up().await;

    // The streams come first, because the HTTP client gives up on a body that is left unread.
    for (caller, name, _, _, stream) in &mut readers {
        let own = drawn.iter().filter(|it| it.is_for(name, *caller));
        let (expected, mut streamed) = (numbers(own.map(|it| &it.event)), Vec::new());
        while streamed.len() < expected.len() {
            streamed.push(stream.expect_after_any_outage("event").await);
        }
        assert_eq!(numbers(&streamed), expected, "stream");
    }
    for (caller, name, client, receiver, _) in readers {
        let own = || {
            drawn
                .iter()
                .filter(|it| it.is_for(name, caller))
                .map(|it| &it.event)
        };
        let expected = numbers(own());
        assert!(!expected.is_empty(), "the seed gives {caller:?} no {name}");
        let sent = |name: &str| {
            Vec::from_iter(
                receiver
                    .requests()
                    .into_iter()
                    .map(|it| it.json)
                    .filter(|it| it["name"] == name),
            )
        };
        assert_eq!(numbers(&sent(name)), expected, "webhooks");
        let digests = eventually("the digests", async || {
            let digests = sent(&format!("{name}.digest"));
            let count: u64 = digests
                .iter()
                .map(|it| it["data"]["count"].as_u64().unwrap())
                .sum();
            (count >= expected.len() as u64).then_some(digests)
        })
        .await;
        let listed = digests
            .iter()
            .flat_map(|it| it["data"]["events"].as_array().unwrap());
        assert_eq!(numbers(listed), expected, "digests");

        let poll = client
            .poll(json!({ "name": name, "cursor": start }))
            .await
            .result();
        assert_eq!(
            numbers(poll["events"].as_array().unwrap()),
            expected,
            "poll"
        );
        let recent = client
            .tool("recent_events", json!({ "name": name, "limit": 100 }))
            .await;
        assert_eq!(
            numbers(recent["structuredContent"]["events"].as_array().unwrap()),
            expected,
            "recent_events"
        );

        let of_type = drawn.iter().filter(|it| it.event["name"] == name);
        for id in of_type.map(|it| it.event["eventId"].as_str().unwrap()) {
            let visible = own().find(|event| event["eventId"] == id);
            let got = client
                .tool("get_event", json!({ "name": name, "eventId": id }))
                .await;
            assert_eq!(
                got["structuredContent"].get("record"),
                visible.map(|it| &it["record"]),
                "get_event"
            );
            assert_explained(&server, id, name, caller, visible.is_some()).await;
        }
    }
}

async fn assert_explained(
    server: &Server,
    id: &str,
    name: &str,
    (principal, tenant): (&str, &str),
    is_visible: bool,
) {
    let url = format!(
        "{}/v1/explanations/{id}?name={name}&principal={principal}",
        server.admin_url
    );
    let of_all = server.get(url.clone()).await.json;
    let items = of_all["items"].as_array().unwrap().iter();
    let mut own = items.filter(|it| it["tenant"] == tenant && it["name"] == name);
    assert!(
        is_visible || own.clone().all(|it| it["outcome"] != "delivered"),
        "{of_all}"
    );
    let finding = own.find(|it| it["mode"] == "webhook").unwrap();
    let expected: &[&str] = match (is_visible, id.starts_with("old")) {
        (true, _) => &["delivered"],
        (false, false) => &["not_visible"],
        // The rules that it was published under are not kept.
        (false, true) => &["not_visible", "unknown"],
    };
    assert!(
        expected.iter().any(|it| finding["outcome"] == *it),
        "{of_all}"
    );

    let narrowed = server.get(format!("{url}&tenant={tenant}")).await.json;
    for event in narrowed["events"].as_array().into_iter().flatten() {
        assert_eq!(event["data"]["org"].to_string().trim_matches('"'), tenant);
    }
    let items = narrowed["items"].as_array().cloned().unwrap_or_default();
    assert!(
        items.iter().all(|it| it["tenant"] == tenant) && (!is_visible || items.contains(finding))
    );
}

#[tokio::test]
async fn an_event_without_its_tenant_is_refused_and_a_caller_without_one_is_not_listed_the_type() {
    let (server, _hook) = with_tenants().await;
    for data in [
        json!({}),
        json!({ "org": null }),
        json!({ "org": "" }),
        json!({ "org": ["acme"] }),
        json!({ "org": 1.5 }),
    ] {
        let event = json!({ "name": "ticket", "data": data });
        let refusal = server
            .admin("/v1/events", PUBLISHER, event.to_string())
            .await;
        assert!(
            refusal.status == 422 && refusal.text.contains("data.org"),
            "{refusal:?}"
        );
    }
    let listed = server
        .client(BOB)
        .call("events/list", json!({}))
        .await
        .result();
    assert_eq!(listed["events"].as_array().unwrap().len(), 1);
    server
        .client(BOB)
        .poll(json!({ "name": "ticket" }))
        .await
        .error(-32011);

    let mut misspelt = Server::prepare("");
    misspelt.config["events"][0]
        .as_table_mut()
        .unwrap()
        .insert("tenant".into(), "org".into());
    misspelt.configure("");
    let refusal = misspelt.run(&["serve", "--check"], b"").await;
    assert!(
        refusal.code == Some(2) && refusal.stderr.contains("tenant names \"org\""),
        "{refusal:?}"
    );
}

#[tokio::test]
async fn an_event_stays_its_tenants_once_its_type_has_none() {
    let (mut server, hook) = with_tenants().await;
    server
        .publish(json!({ "name": "ticket", "eventId": "e1", "data": { "org": "acme" } }))
        .await;
    server.reload(&config("tenant = false", &hook)).await;
    for (token, expected) in [
        (token("bo", "acme"), vec!["e1"]),
        (token("bo", "7"), vec![]),
        (BOB.into(), vec![]),
    ] {
        let recent = server.client(&token).tool("recent_events", json!({})).await;
        assert_eq!(ids(&recent["structuredContent"]), expected);
    }
}

#[tokio::test]
async fn one_principal_in_two_tenants_is_two_callers() {
    let ((mut server, hook), receiver) = (with_tenants().await, Receiver::start().await);
    server.configure("limits.subscriptions_per_principal = 1");
    server.crash_and_restart().await;
    let (typing, mut granted) = (json!({ "name": "typing.started" }), BTreeSet::new());
    for token in [token("ann", "acme"), BOB.into(), token("ann", "7")] {
        let client = server.client(&token);
        granted
            .insert(client.subscribe(&receiver, typing.clone()).await.result()["id"].to_string());
        let other = json!({ "name": "typing.started", "delivery": { "url": format!("{}2", receiver.url) } });
        client.subscribe(&receiver, other).await.error(-32013);
    }
    assert_eq!(
        (granted.len(), receiver.envelopes("verification").len()),
        (3, 3)
    );

    for tenant in ["acme", "7"] {
        client(&server, "ann", tenant)
            .poll(json!({ "name": "file" }))
            .await
            .result();
        assert_eq!(hook.requests().pop().unwrap().json["tenant"], tenant);
    }

    receiver.on_event(|_| Reply::status(410));
    server.crash_and_restart().await;
    server
        .publish(json!({ "name": "typing.started", "data": {} }))
        .await;
    receiver.attempts(3).await;
    server.caught_up().await;
    for list in [
        "subscriptions?",
        "deliveries?",
        "deliveries?status=given_up&",
    ] {
        let items = server.items(&format!("{list}tenant=7")).await;
        assert_eq!(
            Vec::from_iter(items.iter().map(|it| &it["tenant"])),
            ["7"],
            "{list}"
        );
    }
    let mut stream = client(&server, "bo", "7").stream(typing).await;
    stream.expect("active").await;
    assert_eq!(
        server
            .revoke(json!({ "principal": "ann", "tenant": "acme" }))
            .await["ended"],
        1
    );
    assert_eq!(server.revoke(json!({ "tenant": "7" })).await["ended"], 2);
    stream.expect("terminated").await;
    assert_eq!(
        server.items("subscriptions").await[0]["tenant"],
        Value::Null
    );
    assert_eq!(
        server.admin("/v1/revocations", ADMIN, "{}").await.status,
        400
    );
}

#[tokio::test]
async fn the_upstream_is_told_the_tenant_and_a_client_cannot_choose_it() {
    let (upstream, hook) = (Receiver::plain().await, Receiver::plain().await);
    let server = Server::start(&format!(
        "upstream = '{}'\n{}",
        upstream.url,
        config("tenant = false", &hook)
    ))
    .await;
    for (token, told) in [(token("ann", "a@b é"), "a@b%20%C3%A9"), (BOB.into(), "")] {
        let client = server.client(&token).with("x-forwarded-tenant", "acme");
        client.call("prompts/list", json!({})).await;
        assert_eq!(
            upstream
                .requests()
                .pop()
                .unwrap()
                .header("x-forwarded-tenant"),
            told
        );
    }
}

#[tokio::test]
async fn a_tokens_tenant_is_its_claim_unless_that_is_missing_or_a_list() {
    let key = Key::new("k1");
    let changes = "auth.oauth.tenant_claim = 'org'\nevents = [{ name = 'ticket', access = 'authenticated', tenant = 'org' }]";
    let ((mut server, issuer), receiver) =
        (with_issuer(&key, changes).await, Receiver::start().await);
    server
        .publish(json!({ "name": "ticket", "eventId": "e1", "data": { "org": "7" } }))
        .await;
    let of = |org: Value| {
        let mut claims = claims(&issuer);
        claims["org"] = org;
        server.client(&key.sign(&claims))
    };
    for (org, sees) in [
        (json!(7), 1),
        (json!("7"), 1),
        (json!(8), 0),
        (json!([7]), 0),
        (json!(null), 0),
    ] {
        let recent = of(org).tool("recent_events", json!({})).await;
        assert_eq!(ids(&recent["structuredContent"]).len(), sees);
    }
    of(json!(7))
        .subscribe(&receiver, json!({ "name": "ticket" }))
        .await
        .result();
    for (claim, state) in [("org", "healthy"), ("team", "paused"), ("org", "healthy")] {
        server.configure(&format!("auth.oauth.tenant_claim = '{claim}'"));
        server.crash_and_restart().await;
        server.until_states(&[state]).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sql_publishes_within_a_tenant_and_raises_without_one_even_with_no_server() {
    let (database, hook, receiver) = (
        Database::required(),
        Receiver::plain().await,
        Receiver::start().await,
    );
    let mut server = Server::prepare_on(Some(database.clone()), &config("tenant = 'org'", &hook));
    for _ in 0..2 {
        let installed = server
            .run(&["migrate", "--schema-only", "--to", &database.url], b"")
            .await;
        assert_eq!(installed.code, Some(0), "{installed:?}");
    }
    let app = database.connect().await;
    let publish = async |data: &str| {
        app.execute(
            "SELECT mcp_events.publish('ticket', $1::text, 'e1')",
            &[&data],
        )
        .await
    };
    for data in [
        "{}",
        r#"{"org":null}"#,
        r#"{"org":""}"#,
        r#"{"org":[7],"n":"\u0000"}"#,
    ] {
        assert!(
            format!("{:?}", publish(data).await).contains("ticket needs its tenant in data.org"),
            "{data}"
        );
    }

    server.launch().await;
    client(&server, "ann", "7")
        .subscribe(&receiver, json!({ "name": "ticket" }))
        .await
        .result();
    for data in [
        r#"{"org":"acme","n":1}"#,
        r#"{"org":7,"n":2,"text":"\u0000"}"#,
        r#"{"org":"7","n":3}"#,
        r#"{"org":1.5}"#,
    ] {
        publish(data).await.unwrap();
    }
    assert_eq!(receiver.event("e1").await.json["data"]["n"], 2);
    server.logged("was rejected").await;
    assert_eq!(
        (
            server.rows("events").await,
            server.metric("rejected_sql_events_total").await
        ),
        (2, 1.0)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tenants_move_to_postgres_with_the_store() {
    let (database, hook, receiver) = (
        Database::required(),
        Receiver::plain().await,
        Receiver::start().await,
    );
    let mut server = Server::start_on(None, &config("tenant = 'org'", &hook)).await;
    client(&server, "ann", "7")
        .subscribe(&receiver, json!({ "name": "ticket" }))
        .await
        .result();
    server.stop().await;
    assert_eq!(
        server
            .run(&["migrate", "--to", &database.url], b"")
            .await
            .code,
        Some(0)
    );
    server.configure(&format!(
        "store = '{}'\nsecret_key = {{ file = 'events.db.key' }}",
        database.url
    ));
    server.launch().await;
    server
        .publish(json!({ "name": "ticket", "eventId": "e1", "data": { "org": 7 } }))
        .await;
    receiver.event("e1").await;
}
