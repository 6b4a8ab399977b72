//! PostgreSQL URLs as hosts print them, against a real server with a certificate of its own.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::sqlite::assert_refuses_to_start;
use crate::support::{Database, Server, command, run};

/// The test database's URL with other parameters, in which `{ca}` is the file with its certificate.
fn with_parameters(database: &Database, host: &str, parameters: &str) -> Database {
    let mut url = url::Url::parse(&database.url).unwrap();
    let ca = url
        .query_pairs()
        .find(|(name, _)| name == "sslrootcert")
        .expect("the tests' URL has no sslrootcert")
        .1;
    let parameters = parameters.replace("{ca}", &ca);
    url.set_query(Some(&parameters));
    url.set_host(Some(host)).unwrap();
    Database { url: url.into() }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_managed_hosts_add_to_a_url_is_understood() {
    let database = Database::required();
    for (host, parameters) in [
        (
            "127.0.0.1",
            "sslmode=require&channel_binding=require&sslrootcert={ca}",
        ),
        (
            "127.0.0.1",
            "sslmode=require&connect_timeout=10&target_session_attrs=read-write&pgbouncer=true",
        ),
        (
            "localhost",
            "sslmode=verify-ca&sslrootcert={ca}&ssl_min_protocol_version=TLSv1.3",
        ),
    ] {
        let url = with_parameters(
            &database,
            host,
            &format!("{parameters}&application_name=mine"),
        );
        let mut server = Server::start_on(Some(url), "").await;
        server.comment(["e1"]).await;
        let encrypted = "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                         WHERE ssl AND application_name = 'mine' AND datname = current_database()";
        assert!(database.number(encrypted).await > 0, "{parameters}");
        server.stop().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_demand_that_the_server_does_not_meet_stops_the_start() {
    let database = Database::required();
    // `ca.pem`, beside the config, is of another authority.
    for (host, parameters, cause) in [
        (
            "127.0.0.1",
            "sslmode=require&sslrootcert=ca.pem",
            "invalid peer certificate",
        ),
        (
            "127.0.0.1",
            "sslmode=verify-ca&sslrootcert=ca.pem",
            "invalid peer certificate",
        ),
        ("127.0.0.1", "sslmode=verify-ca", "invalid peer certificate"),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert={ca}",
            "not valid for name",
        ),
        (
            "127.0.0.1",
            "sslmode=require&channel_binding=require",
            "did not use channel binding",
        ),
        (
            "127.0.0.1",
            "sslmode=require&sslrootcert=absent.pem",
            "absent.pem",
        ),
        ("127.0.0.1", "sslmode=require&sslcrl=revoked.pem", "sslcrl"),
    ] {
        let server = Server::prepare_on(Some(with_parameters(&database, host, parameters)), "");
        assert_refuses_to_start(&server, cause).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_system_is_trusted_only_when_no_file_is_named() {
    let database = Database::required();
    let ca = with_parameters(&database, "127.0.0.1", "{ca}")
        .url
        .split_once('?')
        .unwrap()
        .1
        .to_owned();
    let mut server = Server::prepare_on(
        Some(with_parameters(
            &database,
            "127.0.0.1",
            "sslrootcert=system",
        )),
        "",
    );
    server.environment.push(("SSL_CERT_FILE", ca));
    server.launch().await;
    server.stop().await;
    server.configure(
        &with_parameters(
            &database,
            "127.0.0.1",
            "sslmode=verify-ca&sslrootcert=ca.pem",
        )
        .config(),
    );
    let mut serve = crate::support::command(server.directory(), &["serve"]);
    serve.envs(server.environment.clone());
    let finished = crate::support::run(serve, b"").await;
    assert!(
        finished.stderr.contains("invalid peer certificate"),
        "{finished:?}"
    );
}

#[tokio::test]
async fn pgrequiressl_refuses_a_server_without_tls() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://me@{}/app", listener.local_addr().unwrap());
    // It answers the request for TLS as PostgreSQL does when it has none, and counts what comes after.
    let in_plain_text = tokio::spawn(async move {
        let (mut connection, _) = listener.accept().await.unwrap();
        connection.read_exact(&mut [0; 8]).await.unwrap();
        connection.write_all(b"N").await.unwrap();
        connection.read(&mut [0; 64]).await.unwrap()
    });
    let server = Server::prepare_on(Some(Database { url }), "");
    let mut serve = command(server.directory(), &["serve"]);
    serve.env("PGREQUIRESSL", "1");
    let refused = run(serve, b"").await;
    assert!(
        refused.code != Some(0) && refused.stderr.contains("TLS"),
        "{refused:?}"
    );
    assert_eq!(in_plain_text.await.unwrap(), 0);
}
