//! `page.changed`: what counts as a change, what is refused, and how sites are asked.

use axum::response::Html;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{PAGE, SOURCES, Site, asking, heard, mine, refusal, stored};
use crate::sources::polls::{polled, source};
use crate::support::{ALICE, BOB, Receiver, Reply, Request, Server, eventually, outlast};

fn shop(price: &str, visitors: u32) -> String {
    // The comment makes it a large body, which is read in two steps.
    let comment = " ".repeat(if visitors == 3 { 400_000 } else { 0 });
    format!(
        "<!--{comment}--><script>n={visitors}</script><h1>Kettle</h1><b id=price>{price}</b><p>{visitors} are looking"
    )
}

#[tokio::test]
async fn only_a_change_to_the_chosen_text_wakes_and_the_event_fits_its_schema() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let (server, url) = (
        Server::start(&site.config()).await,
        site.put("/", &shop("$120", 1)),
    );
    let (client, asked) = (
        server.client(ALICE),
        asking(PAGE, json!({ "url": url, "selector": "#price" })),
    );
    client.subscribe(&receiver, asked).await.result();
    site.change("/", &shop("<i>$120</i>", 2)).await;
    site.change("/", &shop("1.120,50 €", 3)).await;

    let [mut data] = heard(&receiver, 1).await.try_into().unwrap();
    let types = server.items("event-types").await;
    jsonschema::validate(
        &types.iter().find(|it| it["name"] == PAGE).unwrap()["payloadSchema"],
        &data,
    )
    .unwrap();
    data.as_object_mut().unwrap().remove("watch").unwrap();
    let expected = json!({
        "url": url, "text": "1.120,50 €", "previous": "$120", "diff": "- $120\n+ 1.120,50 €", "number": 1120.5, "truncated": false,
    });
    assert_eq!(data, expected);
    assert_eq!(stored(&server, PAGE, "text").await.len(), 1);
}

#[tokio::test]
async fn a_condition_wakes_at_the_start_and_then_only_after_it_has_been_false() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let (mut server, url) = (
        Server::start(&site.config()).await,
        site.put("/", &shop("$99", 1)),
    );
    let asked = asking(
        PAGE,
        json!({ "url": url, "selector": "#price", "below": 100 }),
    );
    server
        .client(ALICE)
        .subscribe(&receiver, asked.clone())
        .await
        .result();
    assert_eq!(heard(&receiver, 1).await[0]["number"], 99);
    site.change("/", &shop("$95", 1)).await;
    // Neither a refresh nor a restart is a new start.
    server
        .client(ALICE)
        .subscribe(&receiver, asked.clone())
        .await
        .result();
    server.crash_and_restart().await;
    for price in ["$94", "$1,120.00", "80,00 €"] {
        site.change("/", &shop(price, 1)).await;
    }
    assert_eq!(stored(&server, PAGE, "number").await, [99, 80]);

    server
        .client(ALICE)
        .unsubscribe(&receiver, asked.clone())
        .await
        .result();
    server
        .client(ALICE)
        .subscribe(&receiver, asked)
        .await
        .result();
    site.fetched("/").await;
    assert_eq!(stored(&server, PAGE, "number").await, [99, 80, 80]);
}

#[tokio::test]
async fn what_cannot_be_watched_is_refused_in_words_that_my_subscriptions_repeats() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let (server, url) = (
        Server::start(&site.config()).await,
        site.put("/", &shop("1,120", 1)),
    );
    let (client, app) = (
        server.client(ALICE),
        site.put("/app", "<div id=root></div><script>go()</script>"),
    );
    let large = site.put("/large", &"<p>Words".repeat(700_000));
    for (name, arguments, cause) in [
        (PAGE, json!({}), "url"),
        (
            PAGE,
            json!({ "url": "file:///etc/passwd" }),
            "must start with https://",
        ),
        (
            PAGE,
            json!({ "url": url.replace("//", "//user:password@") }),
            "no user name",
        ),
        (PAGE, json!({ "url": site.url("/gone") }), "404"),
        (PAGE, json!({ "url": app }), "JavaScript"),
        (PAGE, json!({ "url": large }), "bytes"),
        (
            PAGE,
            json!({ "url": url, "selector": "#cost" }),
            "finds nothing",
        ),
        (
            PAGE,
            json!({ "url": url, "selector": "b >" }),
            "not valid CSS",
        ),
        (
            PAGE,
            json!({ "url": url, "selector": "#price", "below": 100 }),
            "more than one way",
        ),
        (
            PAGE,
            json!({ "url": url, "below": 1, "above": 2 }),
            "once for each",
        ),
        ("web.feed.entry", json!({ "url": url }), "no feed"),
        ("web.feed.entry", json!({ "url": [] }), "url"),
    ] {
        let message = refusal(&client, &receiver, asking(name, arguments.clone())).await;
        assert!(message.contains(cause), "{arguments}: {message}");
        eventually("the refusal", async || {
            mine(&client).await["refusals"]
                .to_string()
                .contains(cause)
                .then_some(())
        })
        .await;
    }
    assert_eq!(server.rows("watches").await, 0);
}

#[tokio::test]
async fn nothing_is_fetched_for_a_caller_who_is_not_authorized() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let config = site
        .config()
        .replace("min_every = '10ms'", "scopes = ['tasks:read']");
    let (server, asked) = (
        Server::start(&config).await,
        asking(PAGE, json!({ "url": site.put("/", "Hello") })),
    );
    for token in [BOB, "a-token-that-nobody-has"] {
        assert!(
            server
                .client(token)
                .subscribe(&receiver, asked.clone())
                .await
                .json["result"]
                .is_null()
        );
        assert!(server.client(token).poll(asked.clone()).await.json["result"].is_null());
    }
    assert_eq!(site.fetches("/"), 0);
}

#[tokio::test]
async fn the_guard_holds_at_each_redirect_and_a_request_has_no_credentials() {
    let (site, private, receiver) = (
        Site::start().await,
        Site::start().await,
        Receiver::start().await,
    );
    let (server, secret) = (
        Server::start(&site.config()).await,
        private.put("/", "Secret"),
    );
    let (client, location) = (server.client(ALICE), secret.clone());
    site.host.on_request(move |request| match &*request.target {
        "/moved" => Reply::status(301).header("location", "/here"),
        "/out" => Reply::status(302).header("location", &location),
        "/round" => Reply::status(307).header("location", "/round"),
        _ => Reply::new(Html("Hello")).header("set-cookie", "a=b"),
    });
    for (url, cause) in [
        (secret.clone(), "not public"),
        (site.url("/out"), "not public"),
        (site.url("/round"), "redirects more than"),
    ] {
        let message = refusal(&client, &receiver, asking(PAGE, json!({ "url": url }))).await;
        assert!(message.contains(cause), "{message}");
    }
    client
        .subscribe(
            &receiver,
            asking(PAGE, json!({ "url": site.url("/moved") })),
        )
        .await
        .result();
    site.fetched("/here").await;
    for request in site.host.requests() {
        let mut names = Vec::from_iter(request.headers.keys().map(http::HeaderName::as_str));
        names.sort_unstable();
        assert_eq!(names, ["accept", "accept-encoding", "host", "user-agent"]);
    }

    site.host
        .on_request(move |_| Reply::status(302).header("location", &secret));
    assert!(
        heard(&receiver, 1).await[0]["error"]
            .as_str()
            .unwrap()
            .contains("not public")
    );
    assert_eq!(private.host.connections(), 0);
}

#[tokio::test]
async fn a_page_that_keeps_failing_is_told_once_and_shown_and_a_refresh_still_works() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let (server, url) = (Server::start(&site.config()).await, site.put("/", "One"));
    let (client, asked) = (server.client(ALICE), asking(PAGE, json!({ "url": url })));
    client.subscribe(&receiver, asked.clone()).await.result();
    site.pages.lock().clear();
    let id = receiver.attempts(1).await[0].event_id().to_owned();
    client.subscribe(&receiver, asked).await.result();
    site.fetched("/").await;

    let (own, sources) = (mine(&client).await, server.items("sources").await);
    let web = sources.iter().find(|it| it["name"] == "web").unwrap();
    assert_eq!(
        (
            &web["watchCount"],
            &own["subscriptions"][0]["sourceFailing"]
        ),
        (&json!(1), &json!(true))
    );
    let findings = server.items(&format!("explanations/{id}")).await;
    for shown in [web, &own["subscriptions"][0], &findings[0]] {
        let watch = &shown["watches"][0];
        assert_eq!(
            (&watch["arguments"]["url"], &watch["error"]),
            (&json!(url), &json!("it answered 404 Not Found"))
        );
        assert!(watch["checkedAt"].is_string());
    }
    for command in [&["explain", &id][..], &["subscriptions"]] {
        assert!(
            server
                .run(command, b"")
                .await
                .stdout
                .contains("it answered 404"),
            "{command:?}"
        );
    }

    site.change("/", "Two").await;
    assert_eq!(
        stored(&server, PAGE, "previous").await,
        [Value::Null, json!("One")]
    );
    assert_eq!(
        mine(&client).await["subscriptions"][0]["sourceFailing"],
        false
    );
}

#[tokio::test]
async fn subscribers_of_a_url_share_a_conditional_fetch_and_see_only_their_own_events() {
    let (site, receivers) = (
        Site::start().await,
        [Receiver::start().await, Receiver::start().await],
    );
    let show = |text: &'static str| {
        site.host
            .on_request(move |request| match request.headers.get("if-none-match") {
                Some(tag) if tag == text => Reply::status(304),
                _ => Reply::new(Html(text)).header("etag", text),
            });
    };
    show("<b>1</b><i>a</i>");
    let (server, url) = (Server::start(&site.config()).await, site.url("/"));
    let cursor = server
        .client(BOB)
        .poll(asking(PAGE, json!({ "url": url, "selector": "i" })))
        .await
        .result()["cursor"]
        .take();
    for (token, receiver) in [ALICE, BOB].iter().zip(&receivers) {
        server
            .client(token)
            .subscribe(
                receiver,
                asking(PAGE, json!({ "url": url, "selector": "b" })),
            )
            .await
            .result();
    }
    site.fetched("/").await;
    site.host.clear();
    show("<b>2</b><i>a</i>");
    site.fetched("/").await;
    site.fetched("/").await;
    let is_full = |it: &&Request| {
        it.headers
            .get("if-none-match")
            .is_none_or(|tag| tag != "<b>2</b><i>a</i>")
    };
    assert_eq!(site.host.requests().iter().filter(is_full).count(), 1);

    let of_alice = receivers[0].attempts(1).await[0].event_id().to_owned();
    assert_ne!(receivers[1].attempts(1).await[0].event_id(), of_alice);
    let read = async |token| {
        server
            .client(token)
            .tool("get_event", json!({ "name": PAGE, "eventId": of_alice }))
            .await
    };
    assert_eq!(read(ALICE).await["structuredContent"]["data"]["text"], "2");
    assert_eq!(read(BOB).await["isError"], true);
    let mut other = asking(PAGE, json!({ "url": url, "selector": "i" }));
    other["cursor"] = cursor;
    assert_eq!(
        server.client(BOB).poll(other).await.result()["events"],
        json!([])
    );
    assert_eq!(
        mine(&server.client(BOB)).await["subscriptions"][0]["seen"],
        1
    );
}

#[tokio::test]
async fn a_host_gets_two_requests_at_once_and_one_that_hangs_delays_no_other() {
    let (slow, quick, receiver) = (
        Site::on(Receiver::start().await),
        Site::start().await,
        Receiver::start().await,
    );
    let server = Server::start(&quick.config().replace(
        "trusted_origins",
        "timeout = '60s'\ndelivery.trusted_origins",
    ))
    .await;
    let subscribe = async |token, url: String| {
        let asked = asking(PAGE, json!({ "url": url }));
        server
            .client(token)
            .subscribe(&receiver, asked)
            .await
            .result()
    };
    for (token, page) in [(ALICE, "/1"), (ALICE, "/2"), (BOB, "/3"), (BOB, "/4")] {
        subscribe(token, slow.put(page, "Hello")).await;
    }
    slow.host.on_request(|_| Reply::hang());
    eventually("two requests to hang", async || {
        (slow.host.most_at_once() >= 2).then_some(())
    })
    .await;
    subscribe(ALICE, quick.put("/", "One")).await;
    quick.change("/", "Two").await;
    assert_eq!(heard(&receiver, 1).await[0]["text"], "Two");
    outlast(1200).await;
    assert_eq!(slow.host.most_at_once(), 2);
}

#[tokio::test]
async fn a_site_that_asks_for_a_pause_gets_it() {
    let (site, other, receiver) = (
        Site::start().await,
        Site::start().await,
        Receiver::start().await,
    );
    let origins = json!([site.host.origin, other.host.origin]);
    let server = Server::start(&format!("delivery.trusted_origins = {origins}\n{SOURCES}")).await;
    for site in [&site, &other] {
        server
            .client(ALICE)
            .subscribe(
                &receiver,
                asking(PAGE, json!({ "url": site.put("/", "Hello") })),
            )
            .await
            .result();
    }
    site.host
        .on_request(|_| Reply::status(429).header("retry-after", "3600"));
    eventually("the 429", async || {
        mine(&server.client(ALICE))
            .await
            .to_string()
            .contains("429 Too")
            .then_some(())
    })
    .await;
    let before = site.fetches("/");
    other.fetched("/").await;
    other.fetched("/").await;
    assert_eq!(site.fetches("/"), before);
}

#[tokio::test]
async fn a_polled_page_in_the_config_takes_a_selector() {
    let site = Site::start().await;
    let poll = format!(
        "poll = {{ url = '{}', every = '20ms', selector = '#price' }}",
        site.put("/", &shop("$120", 1))
    );
    let server = Server::start(&source("poll", &poll)).await;
    for page in [shop("$120", 1), shop("$120", 2), shop("$99", 3)] {
        site.put("/", &page);
        polled(&server).await;
    }
    assert_eq!(stored(&server, "it.changed", "body").await, ["$99"]);
}

#[tokio::test]
async fn a_subscriber_who_keeps_starting_afresh_costs_another_no_change() {
    let (site, receiver) = (Site::start().await, Receiver::start().await);
    let (server, url) = (Server::start(&site.config()).await, site.put("/", "One"));
    let asked = asking(PAGE, json!({ "url": url }));
    for token in [ALICE, BOB] {
        server
            .client(token)
            .subscribe(&receiver, asked.clone())
            .await
            .result();
    }
    site.fetched("/").await;
    // The one fetch that sees the change is held until Bob's watch has a new version.
    let (release, has_come) = (CancellationToken::new(), CancellationToken::new());
    let (held, arrival) = (release.clone(), has_come.clone());
    site.host.on_request(move |_| {
        if arrival.is_cancelled() {
            return Reply::hang();
        }
        arrival.cancel();
        Reply::new(Html("Two")).after(&held)
    });
    has_come.cancelled().await;
    server
        .sql("UPDATE watches SET version = version + 1 WHERE principal = 'bob'")
        .await;
    release.cancel();
    assert_eq!(heard(&receiver, 1).await[0]["text"], "Two");
    assert_eq!(
        server.items("events").await[0]["audience"],
        json!(["alice"])
    );
}

#[tokio::test]
async fn each_new_poller_hears_of_a_condition_and_it_is_false_while_its_part_is_gone() {
    let site = Site::start().await;
    let (server, url) = (
        Server::start(&site.config()).await,
        site.put("/", &shop("$99", 1)),
    );
    for _ in 0..2 {
        let mut asked = asking(
            PAGE,
            json!({ "url": url, "selector": "#price", "below": 100 }),
        );
        asked["cursor"] = server.client(ALICE).poll(asked.clone()).await.result()["cursor"].take();
        site.fetched("/").await;
        assert_eq!(
            server.client(ALICE).poll(asked).await.result()["events"][0]["data"]["number"],
            99
        );
    }
    site.change("/", "No longer sold").await;
    site.change("/", &shop("$79", 1)).await;
    assert_eq!(stored(&server, PAGE, "number").await.pop().unwrap(), 79);
}

#[tokio::test]
async fn a_redirect_waits_for_its_turn_at_the_host_that_it_leads_to() {
    let (site, busy, receiver) = (
        Site::start().await,
        Site::on(Receiver::start().await),
        Receiver::start().await,
    );
    let (server, target) = (Server::start(&site.config()).await, busy.put("/", "Hello"));
    site.host
        .on_request(move |_| Reply::status(302).header("location", &target));
    let began = std::time::Instant::now();
    for page in ["/1", "/2", "/3"] {
        server
            .client(ALICE)
            .subscribe(&receiver, asking(PAGE, json!({ "url": site.url(page) })))
            .await
            .result();
    }
    assert!(began.elapsed().as_secs() >= 1);
}
