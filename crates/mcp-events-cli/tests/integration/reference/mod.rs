//! The manual's generated files. Each test writes its file if `MCP_EVENTS_UPDATE` is set, and otherwise checks that
//! the file is up to date.

mod commands;
mod config;
mod event_types;

use std::fs;

use serde_json::Value;

use crate::support::{Answer, Server, command, http, run};

const UPDATE: &str = "MCP_EVENTS_UPDATE=1 cargo test --workspace reference::";

fn assert_up_to_date(file: &str, text: &str) {
    let path = format!("{}/../../docs/{file}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("MCP_EVENTS_UPDATE").is_some() {
        fs::write(&path, text).unwrap();
    }
    let committed = fs::read_to_string(path).unwrap();
    assert!(
        committed.lines().eq(text.lines()),
        "docs/{file} is out of date; run `{UPDATE}`"
    );
}

fn assert_page_up_to_date(name: &str, text: &str) {
    let notice = format!("<!-- Generated from the code by `{UPDATE}`. -->");
    assert_up_to_date(
        &format!("reference/{name}.md"),
        &format!("{notice}\n{text}"),
    );
}

/// Makes a text fit one cell of a Markdown table.
fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[tokio::test]
async fn the_config_schema_and_its_page_are_up_to_date() {
    let printed = run(command(&std::env::temp_dir(), &["schema"]), b"")
        .await
        .stdout;
    assert_up_to_date("config.schema.json", &printed);
    assert_page_up_to_date("config", &config::page(&printed.parse().unwrap()));
}

#[test]
fn the_page_of_commands_is_up_to_date() {
    assert_page_up_to_date("commands", &commands::page());
}

#[tokio::test]
async fn the_page_of_event_types_is_up_to_date() {
    assert_page_up_to_date("event-types", &event_types::page().await);
}

#[tokio::test]
async fn the_openapi_document_is_up_to_date() {
    let server = Server::start("").await;
    let served = Answer::of(http().get(format!("{}/openapi.json", server.admin_url))).await;
    assert_up_to_date("openapi.json", &format!("{:#}\n", served.json));
}
