//! TLS on the public listener, from files. The interop suites get a certificate from a real ACME server.

use serde_json::json;
use tokio::net::TcpStream;

use crate::sqlite::assert_refuses_to_start;
use crate::support::{ALICE, Answer, Server};

const FILES: &str = "tls = { cert = 'cert.pem', key = 'key.pem' }";

/// Writes a new certificate and key, as an editor on Windows would save them. Returns the certificate.
fn renew(server: &Server) -> reqwest::Certificate {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    for (name, pem) in [
        ("cert.pem", identity.cert.pem()),
        ("key.pem", identity.signing_key.serialize_pem()),
    ] {
        let saved = format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"));
        std::fs::write(server.directory().join(name), saved).unwrap();
    }
    reqwest::Certificate::from_der(identity.cert.der()).unwrap()
}

fn trusting(root: &reqwest::Certificate) -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy();
    builder.tls_certs_only([root.clone()]).build().unwrap()
}

async fn is_served(server: &Server, root: &reqwest::Certificate) -> bool {
    let request = trusting(root)
        .post(format!("{}/mcp", server.url))
        .bearer_auth(ALICE);
    let list = json!({ "jsonrpc": "2.0", "id": 1, "method": "events/list" });
    request
        .json(&list)
        .send()
        .await
        .is_ok_and(|reply| reply.status() == 200)
}

#[tokio::test]
async fn a_reload_takes_new_files_and_keeps_the_old_certificate_if_they_are_bad() {
    let mut server = Server::prepare(FILES);
    let first = renew(&server);
    server.launch().await;
    assert!(server.url.starts_with("https://") && server.admin_url.starts_with("http://"));
    // A client that never shakes hands holds up nobody.
    let _silent = TcpStream::connect(server.url.trim_start_matches("https://")).await;
    assert!(is_served(&server, &first).await);
    assert!(server.metric("tls_expiry_timestamp_seconds").await > 2e9);
    let admin_route = trusting(&first).get(format!("{}/metrics", server.url));
    assert_eq!(Answer::of(admin_route).await.status, 404);

    let second = renew(&server);
    server.reload("").await;
    assert!(is_served(&server, &second).await && !is_served(&server, &first).await);

    let key = std::fs::read(server.directory().join("key.pem")).unwrap();
    renew(&server);
    std::fs::write(server.directory().join("key.pem"), key).unwrap();
    server.reload("").await;
    server
        .logged("tls.key is not the key of the first certificate")
        .await;
    assert!(is_served(&server, &second).await);
    server.stop().await;
}

#[tokio::test]
async fn a_mistake_under_tls_stops_the_start_and_is_named() {
    for (config, cause) in [
        ("tls.cert = 'cert.pem'", "tls needs both cert and key"),
        (
            "tls = { cert = 'none.pem', key = 'key.pem' }",
            "tls.cert names",
        ),
        (
            "tls = { cert = 'key.pem', key = 'key.pem' }",
            "tls.cert must hold PEM certificates",
        ),
        (
            "tls = { cert = 'cert.pem', key = 'cert.pem' }",
            "tls.key must hold a PEM private key",
        ),
        (
            "tls = { cert = 'cert.pem', key = 'key.pem', acme = true }",
            "tls has files",
        ),
        (
            "tls.acme = true",
            "tls.acme needs a public_url with a host name",
        ),
        (
            &format!("{FILES}\npublic_url = 'http://a.example'"),
            "public_url must start with https://",
        ),
    ] {
        let server = Server::prepare(config);
        renew(&server);
        assert_refuses_to_start(&server, cause).await;
    }
    let server = Server::prepare("");
    for domain in [
        "https://a.example",
        "a.example/mcp",
        "127.0.0.1",
        "*.example",
        "",
    ] {
        let refused = server
            .run(&["serve", "--check", "--domain", domain], b"")
            .await;
        assert!(
            refused.stderr.contains("must be a host name alone"),
            "{refused:?}"
        );
    }
}
