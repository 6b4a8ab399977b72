//! `schema` and `completions`, which fit the binary into an editor and a shell.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{command, run};

async fn printed(arguments: &[&str]) -> String {
    let finished = run(command(&std::env::temp_dir(), arguments), b"").await;
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout
}

async fn schema() -> Value {
    printed(&["schema"]).await.parse().unwrap()
}

async fn starter(flags: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    run(command(directory.path(), &[&["init"], flags].concat()), b"").await;
    fs::read_to_string(directory.path().join("mcp-events.toml")).unwrap()
}

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn faults(schema: &Value, config: &str) -> Vec<String> {
    let config: Value = toml::from_str(config).unwrap();
    jsonschema::validator_for(schema)
        .unwrap()
        .iter_errors(&config)
        .map(|error| error.to_string())
        .collect()
}

#[tokio::test]
async fn the_schema_describes_every_key() {
    let schema = schema().await;
    let mut tables: Vec<_> = schema["definitions"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema])
        .collect();
    let mut described = Vec::new();
    while let Some(table) = tables.pop() {
        tables.extend(table["anyOf"].as_array().into_iter().flatten());
        for (key, property) in table["properties"].as_object().into_iter().flatten() {
            assert!(
                property["description"].is_string(),
                "{key} needs a doc comment"
            );
            described.push(key.as_str());
        }
    }
    assert!(
        ["listen", "env", "match", "strip_prefix"]
            .iter()
            .all(|key| described.contains(key)),
        "{described:?}"
    );
}

#[tokio::test]
async fn every_starter_fits_the_schema_and_so_does_every_built_in_mapping() {
    let schema = schema().await;
    let mut configs = vec![
        starter(&[]).await,
        starter(&["--demo"]).await,
        starter(&["--source", "slack"]).await,
        starter(&["--source", "stripe"]).await,
        format!("dialect = 'auto'\n{}", include_str!("support/config.toml")),
    ];
    for provider in [
        "github",
        "slack",
        "stripe",
        "gitlab",
        "linear",
        "sentry",
        "pagerduty",
        "alertmanager",
        "feed",
        "plain",
    ] {
        let starter = starter(&["--source", "github"]).await;
        let mut with_mappings: toml::Table = starter.parse().unwrap();
        let mut mappings: toml::Table = read(&format!(
            "../mcp-events-sources/src/catalogs/{provider}.toml"
        ))
        .parse()
        .unwrap();
        mappings.remove("provider");
        mappings.remove("groups");
        with_mappings["sources"][0]
            .as_table_mut()
            .unwrap()
            .extend(mappings);
        configs.extend([starter, with_mappings.to_string()]);
    }
    for config in configs {
        assert_eq!(faults(&schema, &config), [""; 0], "{config}");
    }
}

#[tokio::test]
async fn a_misspelt_missing_or_mistyped_key_does_not_fit_the_schema() {
    let (schema, starter) = (schema().await, starter(&["--demo"]).await);
    for (right, wrong, named) in [
        ("retention =", "retension =", "retension"),
        ("sign_in = true\n", "signin = true\n", "signin"),
        ("match = \"not\"", "mach = \"not\"", "mach"),
        ("match = \"not\"", "match = \"like\"", "like"),
        (
            "store = \"data/events.db\"",
            "store = { evn = \"STORE\" }",
            "evn",
        ),
        ("access = \"authenticated\"", "", "access"),
        ("retention = \"7d\"", "retention = 604800", "604800"),
        ("retention = \"7d\"", "dialect = \"sep\"", "sep"),
    ] {
        let faults = faults(&schema, &starter.replace(right, wrong));
        assert!(
            faults.iter().any(|fault| fault.contains(named)),
            "{wrong}: {faults:?}"
        );
    }
}

#[tokio::test]
async fn each_shell_gets_a_script_and_an_unknown_one_is_told_the_choices() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(
            printed(&["completions", shell])
                .await
                .contains("wrong-echo"),
            "{shell}"
        );
    }
    let refused = run(command(&std::env::temp_dir(), &["completions", "csh"]), b"").await;
    assert!(
        refused.code == Some(2) && refused.stderr.contains("bash"),
        "{refused:?}"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn bash_completes_a_command_and_a_nested_flag() {
    let script = printed(&["completions", "bash"]).await;
    for (typed, completed) in [("pub", "publish\n"), ("check server --dia", "--dialect\n")] {
        // What bash does at a Tab: it calls the registered function with the command, this word and the one before.
        let tab = format!(
            r#"{script}
            COMP_WORDS=(mcp-events {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            [[ $(complete -p mcp-events) =~ -F\ ([^ ]+) ]]
            "${{BASH_REMATCH[1]}}" mcp-events "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[@]}}""#
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, tab).unwrap();
        let output = std::process::Command::new("bash")
            .arg(file.path())
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            completed,
            "{output:?}"
        );
    }
}
