//! What tells a person what to paste where: `serve`'s last words at its start, `token` and `types`.

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{ADMIN, ALICE, BOB, Server, command, line_with, run};

const SOURCE: &str = "[[sources]]\nname = 'hub'\nprovider = 'github'\naccess = 'authenticated'\n";

#[tokio::test]
async fn serve_prints_the_urls_and_the_commands_for_the_secrets_and_no_secret() {
    let server = Server::prepare(&format!(
        "public_url = 'https://events.example'
         auth.tokens = [{{ token = '{BOB}', principal = 'bob' }}, {{ token = '{ALICE}', principal = 'a b', sign_in = true }}]
         {SOURCE}secret = 'hub-token-0123456789'"
    ));
    let mut child = command(server.directory(), &["serve"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    line_with(&mut lines, "Ready.").await;
    let mut printed = Vec::new();
    while !printed
        .last()
        .is_some_and(|it: &String| it.ends_with("--admin"))
    {
        printed.push(line_with(&mut lines, "").await.trim().to_owned());
    }
    assert!(!printed.concat().contains("0123456789"), "{printed:?}");
    for url in [
        "https://events.example/mcp",
        "https://events.example/sources/hub",
    ] {
        assert!(printed.iter().any(|it| it == url), "{printed:?}");
    }
    let mut secrets = Vec::new();
    for line in printed.iter().filter(|it| it.contains("mcp-events token")) {
        let mut shell = std::process::Command::new("sh");
        let output = shell
            .args(["-c", line])
            .current_dir(server.directory())
            .output();
        secrets.push(String::from_utf8(output.unwrap().stdout).unwrap());
    }
    assert_eq!(
        secrets,
        [ALICE, "hub-token-0123456789", ADMIN].map(|it| format!("{it}\n"))
    );
}

#[tokio::test]
async fn token_prints_one_token_or_says_how_to_choose() {
    let server = Server::prepare(&format!(
        "auth.tokens = [
             {{ token = '{ALICE}', principal = 'ann', tenant = 'a' }},
             {{ token = '{BOB}', principal = 'ann', tenant = 'b' }},
         ]
         events = []
         {SOURCE}tenant = false\nsecret = {{ env = 'NEVER_SET' }}"
    ));
    let found = server
        .run(&["token", "--principal", "ann", "--tenant", "b"], b"")
        .await;
    assert_eq!(found.stdout, format!("{BOB}\n"));
    for (flags, cause) in [
        (&[][..], "say whose with --principal"),
        (&["--principal", "ann"], "say which with --tenant"),
        (&["--principal", "anne"], "no token of that caller"),
        (&["--source", "hug"], r#"the config has ["hub"]"#),
        (
            &["--source", "hub"],
            "needs the environment variable NEVER_SET",
        ),
    ] {
        let refused = server.run(&[&["token"], flags].concat(), b"").await;
        assert!(
            refused.code == Some(2) && refused.stdout.is_empty(),
            "{refused:?}"
        );
        assert!(refused.stderr.contains(cause), "{refused:?}");
    }
}

#[tokio::test]
async fn init_writes_a_sign_in_unless_it_is_asked_for_a_link() {
    for (flags, has, lacks) in [
        (&["init"][..], "sign_in", "link"),
        (&["init", "--link"], "link", "sign_in"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        run(command(folder.path(), flags), b"").await;
        let config = std::fs::read_to_string(folder.path().join("mcp-events.toml")).unwrap();
        let entry = &config.parse::<toml::Table>().unwrap()["auth"]["tokens"][0];
        assert!(entry[has] == true.into() && entry.get(lacks).is_none());
        let printed = run(command(folder.path(), &["token"]), b"").await.stdout;
        assert_eq!(entry["token"].as_str(), printed.strip_suffix('\n'));
    }
}

#[tokio::test]
async fn types_lists_what_a_source_has_kept_with_no_server_and_no_secret() {
    let source = format!("{SOURCE}secret = {{ env = 'NEVER_SET' }}\n");
    let mut server = Server::prepare(&format!("{source}types = ['issue.o*', 'commits.pushed']"));
    let listed = server.run(&["types", "hub"], b"").await.stdout;
    let names = listed.lines().filter(|it| it.starts_with("hub."));
    let mut names = Vec::from_iter(names.filter(|it| !it.ends_with(".digest")));
    names.sort();
    assert_eq!(
        names,
        ["hub.commits.pushed", "hub.issue.opened"],
        "{listed}"
    );
    assert!(
        listed.contains("\n    repository (string or list)"),
        "{listed}"
    );
    let listed = server
        .run(&["types", "*ment.created", "--json"], b"")
        .await
        .stdout;
    let listed: serde_json::Value = listed.parse().unwrap();
    assert_eq!(listed["items"].as_array().unwrap().len(), 1);
    assert_eq!(
        server.run(&["types", "hub.issue.closed"], b"").await.code,
        Some(1)
    );

    for types in ["['hub.issue.*']", "['commits.pushed', 'isue.*']", "[]"] {
        server.configure(&format!("{source}types = {types}"));
        let refused = server.run(&["types"], b"").await.stderr;
        assert!(
            refused.contains("sources.types") && refused.contains("issue.opened"),
            "{refused}"
        );
    }
}
