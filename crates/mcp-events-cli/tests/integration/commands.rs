//! `init`, `dev`, `listen`, and what `serve` says of a bad config.

use std::fs;

use mcp_events::webhook::Secret;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{
    ALICE, Answer, Receiver, SECRET, Server, command, http, line_with, run, signal,
};

const MINIMAL: &str = "[admin]\ntoken = 'admin-token-0123456789'\n\n[[auth.tokens]]\ntoken = 'alice-token-0123456789'\n\
                       principal = 'alice'\n\n[[events]]\nname = 'a'\naccess = 'authenticated'\n";

#[tokio::test]
async fn a_bad_config_names_the_file_the_line_and_what_to_write() {
    let directory = tempfile::tempdir().unwrap();
    let before = |text: &str| format!("{text}\n{MINIMAL}");
    let after = |text: &str| format!("{MINIMAL}{text}\n");
    for (text, line, advice) in [
        (before("lisen = 'x'"), 1, "did you mean `listen`?"),
        (
            before("allowed_subjects = []"),
            1,
            "unknown key `allowed_subjects`. Known here",
        ),
        (
            after("[[sources]]\nprovider = 'rss'"),
            12,
            "unknown value `rss`. Known here",
        ),
        (
            after("[[sources]]\nprovider = 'GitHub'"),
            12,
            "did you mean `github`?",
        ),
        (
            before("public_url = 'https://*.example.com'"),
            1,
            "no wildcard",
        ),
        (
            before("allowed_origins = ['https://*.example.com']"),
            1,
            "no wildcard",
        ),
        (
            before("allowed_origins = ['https://a.example/app']"),
            1,
            "no path",
        ),
        (
            after("[delivery]\ntrusted_origins = ['http://*.example']"),
            12,
            "exact origin",
        ),
        (before("listen = '8080'"), 1, "127.0.0.1:8080"),
        (before("retention = '7 moons'"), 1, "\"7d\""),
        (before("dialect = 'sep'"), 1, "did you mean `sep-3415`?"),
        (
            before("public_url = 'https://a.example/mcp'"),
            1,
            "must stop before /mcp",
        ),
        (before("secret_key = { env = 'UNSET' }"), 1, "UNSET"),
        (before("secret_key = 'hunter2'"), 1, "openssl rand"),
        (
            before("limits = 'hunter2'"),
            1,
            "invalid type: string, expected",
        ),
        (before("store = 'hunter2"), 1, "string"),
        (
            after("[delivery]\n\ntrusted_origins = ['http://a.example/path']"),
            13,
            "no path",
        ),
        (after("[delivery]\nmax_ttl = '1s'"), 12, "min_ttl"),
        (after("digest = 'yes'"), 11, "write digest = true"),
        (after("digest = { latest = ['id'] }"), 11, "latest_by"),
        (
            after("digest = { latest_by = ['id'] }"),
            11,
            "\"id\" in latest_by",
        ),
        (
            after("digest = true\n[[events]]\nname = 'a.digest'\naccess = 'audience'"),
            13,
            "the digest of a",
        ),
        (
            after(
                "[[events]]\nname = 'b.digest'\naccess = 'audience'\n[[events]]\nname = 'b'\naccess = 'audience'\ndigest = true",
            ),
            17,
            "would be named b.digest",
        ),
        (
            after(
                "digest = true\ninput_schema.properties.wait_seconds = {}\npayload_schema.properties.wait_seconds = {}",
            ),
            11,
            "\"wait_seconds\" for itself",
        ),
        (
            after(
                "filters.min = { field = '/n', match = 'gte' }\ninput_schema.properties.min = {}\npayload_schema.properties.n.type = 'string'",
            ),
            11,
            "as a number with \"/n\"",
        ),
        (
            after(
                "filters.min = { field = '/n', match = 'lt' }\ninput_schema.properties.min.type = 'string'\npayload_schema.properties.n = {}",
            ),
            11,
            "input_schema says that it is none",
        ),
        (after("[delivery]\nextra_ca = 'mcp-events.toml'"), 12, "PEM"),
        (
            after("[auth.oauth]\nissuer = 'https://a.example'"),
            11,
            r#"allow = "everyone""#,
        ),
        (
            after("[auth.oauth]\nissuer = 'https://a.example'\nallow = 'all'"),
            13,
            r#"write "everyone""#,
        ),
        (
            before("upstream_command = ['sh']"),
            1,
            "upstream_tools = []",
        ),
        (before("upstream_tools = []"), 1, "only with upstream"),
        (after("tenant = true"), 11, "tenant = false"),
        (
            after("[auth.oauth]\nissuer = 'http://a.example'\nallow = 'everyone'"),
            12,
            "https",
        ),
        (
            after("[[events]]\nname = 'b'"),
            11,
            "write access = \"authenticated\"",
        ),
        (
            after("[[events]]\nname = 'a'\naccess = 'audience'"),
            12,
            "used twice",
        ),
        (
            after("[[events]]\nname = 'b'\naccess = 'hook'"),
            13,
            "[auth.hook]",
        ),
        (
            after("input_schema = { type = 'object', properties.x = {} }"),
            11,
            "maps to no payload field",
        ),
        (
            after("payload_schema = { type = 'object', required = 5 }"),
            11,
            "/required",
        ),
        (after("payload_schema = 'absent.json'"), 11, "absent.json"),
        (
            after("filters.x = { field = '/x', match = 'like' }"),
            11,
            "prefix",
        ),
        (
            after("filters.x = { field = '/x' }"),
            11,
            "input_schema.properties",
        ),
        (
            MINIMAL.replace("token = 'admin-token-0123456789'", ""),
            1,
            "admin.token is required",
        ),
    ] {
        fs::write(directory.path().join("mcp-events.toml"), &text).unwrap();
        let finished = run(command(directory.path(), &["serve", "--check"]), b"").await;
        let said = &finished.stderr;
        assert!(
            finished.code == Some(2)
                && said.contains(&format!("mcp-events.toml:{line}: "))
                && said.contains(advice),
            "{text}{said}"
        );
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn files_as_windows_saves_them_work_and_paths_are_relative_to_the_config() {
    let directory = tempfile::tempdir().unwrap();
    let inner = directory.path().join("etc");
    fs::create_dir(&inner).unwrap();
    let config = MINIMAL.replace("'admin-token-0123456789'", "{ file = 'token' }")
        + "payload_schema = 'schema.json'\n";
    for (name, text) in [
        ("c.toml", config.as_str()),
        ("token", "admin-token-0123456789\n"),
        ("schema.json", "{\n\"type\": \"object\"}\n"),
    ] {
        fs::write(
            inner.join(name),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
        )
        .unwrap();
    }
    let finished = run(
        command(
            directory.path(),
            &["serve", "--check", "--config", "etc/c.toml"],
        ),
        b"",
    )
    .await;
    assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""));
    assert!(!inner.join("data").exists(), "a check opens no store");
}

#[tokio::test]
async fn init_writes_a_valid_config_with_fresh_tokens_and_never_overwrites() {
    let directory = tempfile::tempdir().unwrap();
    let init = async |name| {
        let code = run(command(directory.path(), &["init", "--config", name]), b"")
            .await
            .code;
        (
            code.unwrap(),
            fs::read_to_string(directory.path().join(name)).unwrap(),
        )
    };
    let (first, other, again) = (
        init("a.toml").await,
        init("b.toml").await,
        init("a.toml").await,
    );
    assert_eq!((first.0, other.0, again.0), (0, 0, 2));
    assert!(first.1 != other.1 && first.1 == again.1);
    assert_eq!(
        run(
            command(
                directory.path(),
                &["serve", "--check", "--config", "a.toml"]
            ),
            b""
        )
        .await
        .code,
        Some(0)
    );
}

#[tokio::test]
async fn init_writes_no_event_type_but_an_example_that_works_once_it_is_uncommented() {
    let directory = tempfile::tempdir().unwrap();
    let types = async || run(command(directory.path(), &["types"]), b"").await;
    run(command(directory.path(), &["init"]), b"").await;
    let none = types().await;
    assert!(
        none.stdout.is_empty() && none.stderr.contains("source add"),
        "{none:?}"
    );

    let path = directory.path().join("mcp-events.toml");
    let config = fs::read_to_string(&path).unwrap();
    let (server, example) = config.split_once("#\n").unwrap();
    fs::write(&path, server.to_owned() + &example.replace("# ", "")).unwrap();
    assert!(types().await.stdout.starts_with("ticket.opened\n"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_reload_of_a_config_that_was_cut_short_takes_no_event_type_away() {
    let server = Server::start("").await;
    let path = server.directory().join("mcp-events.toml");
    let config = fs::read_to_string(&path).unwrap();
    fs::write(&path, config.split_once("[[events]]").unwrap().0).unwrap();
    server.signal("HUP");
    server.logged("events is empty").await;
    server.comment(["e1"]).await;
}

#[tokio::test]
async fn init_refuses_a_public_url_that_serve_would() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = ["init", "--public-url", "https://x.example/mcp"];
    let refused = run(command(directory.path(), &arguments), b"").await;
    assert_eq!(refused.code, Some(2));
    assert!(refused.stderr.contains("must stop before /mcp"));
    assert!(!directory.path().join("mcp-events.toml").exists());
}

#[tokio::test]
async fn init_prints_the_catalogs_steps_and_where_the_secret_goes() {
    for (provider, step, secret) in [
        (
            "github",
            "2. Payload URL: <public_url>/sources/github",
            "secret = \"",
        ),
        ("slack", "4. Install the app", "SLACK_SIGNING_SECRET"),
        (
            "stripe",
            "3. Endpoint URL: <public_url>/sources/stripe",
            "STRIPE_WEBHOOK_SECRET",
        ),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let init = run(
            command(directory.path(), &["init", "--source", provider]),
            b"",
        )
        .await;
        assert!(init.stdout.contains(step), "{init:?}");
        let config = fs::read_to_string(directory.path().join("mcp-events.toml")).unwrap();
        assert!(config.contains(secret), "{provider}");
    }
}

#[tokio::test]
async fn dev_lends_its_demo_to_an_empty_config_and_its_curl_suggestion_works_when_pasted() {
    let directory = tempfile::tempdir().unwrap();
    run(command(directory.path(), &["init"]), b"").await;
    let path = directory.path().join("mcp-events.toml");
    fs::write(
        &path,
        fs::read_to_string(&path)
            .unwrap()
            .replace(":8080", ":0")
            .replace(":8081", ":0"),
    )
    .unwrap();
    let mut dev = command(directory.path(), &["dev"]).spawn().unwrap();
    let mut lines = BufReader::new(dev.stdout.take().unwrap()).lines();
    for step in [
        "comment.created, comment.created.digest, message.created, message.created.digest, task.created",
        "challenge",
        "subscription sub_",
        "signature verified",
    ] {
        line_with(&mut lines, step).await;
    }
    let suggestion = line_with(&mut lines, "curl ").await;
    if std::process::Command::new("curl")
        .arg("--version")
        .output()
        .is_ok()
    {
        assert!(
            tokio::process::Command::new("sh")
                .args(["-c", &suggestion])
                .env("no_proxy", "*")
                .output()
                .await
                .unwrap()
                .status
                .success()
        );
        line_with(&mut lines, "signature verified").await;
    } else {
        eprintln!("skipped pasting the suggestion: curl is not installed");
    }
    signal(&dev, "INT");
    assert!(dev.wait().await.unwrap().success());
}

#[tokio::test]
async fn dev_takes_free_ports_when_its_own_are_in_use_and_logs_nothing_over_its_steps() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let server = Server::prepare_on(
        None,
        &format!("listen = '{address}'\nadmin.listen = '{address}'"),
    );
    let mut dev = command(server.directory(), &["dev"]).spawn().unwrap();
    let mut lines = BufReader::new(dev.stdout.take().unwrap()).lines();
    line_with(&mut lines, &format!("{address} is in use")).await;
    let publish = line_with(&mut lines, "publish comment.created").await;
    let pasted = tokio::process::Command::new("sh")
        .args(["-c", &publish])
        .output();
    assert!(pasted.await.unwrap().status.success(), "{publish}");
    line_with(&mut lines, "signature verified").await;
    signal(&dev, "INT");
    let log = String::from_utf8(dev.wait_with_output().await.unwrap().stderr).unwrap();
    assert!(
        log.contains("stopped") && !log.contains("a subscription began"),
        "{log}"
    );
}

#[tokio::test]
async fn listen_handles_a_captured_delivery_once_and_refuses_it_changed_or_stale() {
    let (server, receiver) = (Server::start("").await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server.comment(["e1", "e2"]).await;
    let (captured, next) = (receiver.event("e1").await, receiver.event("e2").await);

    let mut listen = command(server.directory(), &["listen", "--listen", "127.0.0.1:0"])
        .env("WEBHOOK_SECRET", SECRET)
        .spawn()
        .unwrap();
    let mut log = BufReader::new(listen.stderr.take().unwrap()).lines();
    let url = line_with(&mut log, "receiving webhooks at")
        .await
        .rsplit(' ')
        .next()
        .unwrap()
        .to_owned();
    let send = async |headers: &http::HeaderMap, body: &str| {
        let mut headers = headers.clone();
        headers.remove("content-length");
        Answer::of(http().post(&url).headers(headers).body(body.to_owned()))
            .await
            .status
    };
    let (mut stale, old) = (
        captured.headers.clone(),
        jiff::Timestamp::now().as_second() - 301,
    );
    stale.insert("webhook-timestamp", old.into());
    stale.insert(
        "webhook-signature",
        SECRET
            .parse::<Secret>()
            .unwrap()
            .sign("e1", old, captured.text.as_bytes())
            .parse()
            .unwrap(),
    );
    for (headers, body, status) in [
        (&captured.headers, captured.text.clone(), 200),
        (&captured.headers, captured.text.clone(), 200),
        (&captured.headers, captured.text.replace("d1", "d2"), 401),
        (&stale, captured.text.clone(), 401),
        (&captured.headers, " ".repeat(262_145), 413),
        (&next.headers, next.text.clone(), 200),
    ] {
        assert_eq!(send(headers, &body).await, status);
    }
    signal(&listen, "TERM");
    let printed = String::from_utf8(listen.wait_with_output().await.unwrap().stdout).unwrap();
    assert_eq!(
        printed.lines().collect::<Vec<_>>(),
        [&captured.text, &next.text]
    );
}

#[tokio::test]
async fn every_command_is_in_one_group_of_the_help_and_has_an_example() {
    let help = async |arguments: &[&str]| {
        run(command(&std::env::temp_dir(), arguments), b"")
            .await
            .stdout
    };
    let overview = help(&["--help"]).await;
    let listed = overview
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .take_while(|name| name.starts_with(char::is_alphabetic));
    let mut names = Vec::from_iter(listed);
    assert!(
        overview.contains("Everyday commands:\n  dev "),
        "{overview}"
    );
    let all = mcp_events_cli::command();
    let mut all = Vec::from_iter(all.get_subcommands().map(clap::Command::get_name));
    names.sort_unstable();
    all.sort_unstable();
    assert_eq!(names, all);
    for name in names {
        assert!(help(&[name, "--help"]).await.contains("Example"), "{name}");
    }
}

#[tokio::test]
async fn a_cursor_a_token_or_an_id_may_start_with_a_hyphen() {
    let server = crate::support::Server::start("").await;
    let published = server
        .run(
            &["publish", "comment.created", r#"{"doc":1}"#, "--id", "-e1"],
            b"",
        )
        .await;
    assert_eq!(published.stdout, "-e1\n", "{published:?}");
    assert_eq!(
        server.run(&["explain", "-e1", "--json"], b"").await.code,
        Some(0)
    );
    let url = format!("{}/mcp", server.url);
    let watch = [
        "watch",
        &url,
        "comment.created",
        "--cursor",
        "-w5QllhMnAkT_jnB6jTRoA",
        "--token",
        "-x",
    ];
    let refused = server.run(&watch, b"").await;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("401"),
        "{refused:?}"
    );
}
