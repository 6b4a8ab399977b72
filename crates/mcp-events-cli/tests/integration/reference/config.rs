//! The page of config keys, from the config's JSON Schema.

use serde_json::Value;

use super::{cell, text};

const OPENING: &str = r#"# Config keys

`mcp-events init` writes `mcp-events.toml`, and `mcp-events serve --check` validates it. An unknown key or a bad value stops the start, with the
file and the line. See [what a reload changes and stops](reloading.md), and [how an editor can complete these keys](../install.md#completions).

Paths are relative to the config file. Durations are written like `"250ms"`, `"30s"`, `"2h"` or `"7d"`. To keep a value out of the file, write
`{ env = "NAME" }` or `{ file = "path" }` in its place. That works for each key that is marked †.

## Top level
"#;

pub(super) fn page(schema: &Value) -> String {
    let mut page = Page {
        schema,
        text: OPENING.into(),
        described: Vec::new(),
    };
    page.table("", schema);
    page.text
}

struct Page<'a> {
    schema: &'a Value,
    text: String,
    /// Each table and each list of values that is on the page already, with the key that it was given for.
    described: Vec<(&'a Value, String)>,
}

impl<'a> Page<'a> {
    /// Adds the rows of a table, and then a section for each table within it. `path` is empty, or ends in a dot.
    fn table(&mut self, path: &str, table: &'a Value) {
        let (mut rows, mut inner) = (String::new(), Vec::new());
        for (key, property) in table["properties"].as_object().unwrap() {
            let (description, name) = (text(&property["description"]), format!("{path}{key}"));
            if let Some((heading, name, table)) = self.inner_table(&name, property) {
                inner.push((heading, name, description, table));
                continue;
            }
            let mark = if self.is_concealed(property) {
                " †"
            } else {
                ""
            };
            let required = table["required"].as_array().into_iter().flatten();
            let need = if required.into_iter().any(|it| it == key) {
                "**Required.** "
            } else {
                ""
            };
            let meaning = cell(&format!(
                "{need}{description}{}",
                self.values(&name, property)
            ));
            rows += &format!("| `{key}`{mark} | {meaning} |\n");
        }
        if !rows.is_empty() {
            self.text += &format!("\n| Key | Meaning |\n|---|---|\n{rows}");
        }
        for (heading, name, description, table) in inner {
            self.text += &format!("\n## `{heading}`\n\n{}\n", cell(description));
            match self.earlier(table, &name) {
                Some(key) => self.text += &format!("It has the keys of `[{key}]`.\n"),
                None => self.table(&format!("{name}."), table),
            }
        }
    }

    /// If a key holds a table, a list of tables or tables by name, returns its TOML heading, its path and the table.
    fn inner_table(&self, name: &str, property: &'a Value) -> Option<(String, String, &'a Value)> {
        let named = format!("{name}.NAME");
        [
            (format!("[{name}]"), name.into(), property),
            (format!("[[{name}]]"), name.into(), &property["items"]),
            (
                format!("[{named}]"),
                named,
                &property["additionalProperties"],
            ),
        ]
        .into_iter()
        .map(|(heading, name, schema)| (heading, name, self.resolve(schema)))
        .find(|(_, _, schema)| schema["properties"].is_object())
    }

    /// Lists the values of a key that takes one of a few words.
    fn values(&mut self, name: &str, property: &'a Value) -> String {
        let schema = self.resolve(property);
        let choices = schema["oneOf"]
            .as_array()
            .map_or(std::slice::from_ref(schema), Vec::as_slice);
        let mut values = String::new();
        for choice in choices {
            if let Some(words) = choice["enum"].as_array() {
                let words = Vec::from_iter(words.iter().map(|it| format!("`{it}`")));
                values += &format!("<br>{}", words.join(", "));
            } else if choice["const"].is_string() {
                values += &format!(
                    "<br>`{}`: {}",
                    choice["const"],
                    text(&choice["description"])
                );
            }
        }
        if values.is_empty() {
            return values;
        }
        let listed = schema.get("oneOf").unwrap_or(schema);
        self.earlier(listed, name)
            .map_or(values, |key| format!(" The values are those of `{key}`."))
    }

    /// Returns the key for which the page has described a schema. If there is none, `name` becomes that key.
    fn earlier(&mut self, schema: &'a Value, name: &str) -> Option<String> {
        let found = self.described.iter().find(|(it, _)| *it == schema);
        let found = found.map(|(_, key)| key.clone());
        self.described.push((schema, name.into()));
        found
    }

    /// Whether a key, or each value in it, may be given as `{ env = … }`.
    fn is_concealed(&self, property: &'a Value) -> bool {
        let schema = self.resolve(property);
        let mut choices = schema["anyOf"].as_array().into_iter().flatten();
        choices.any(|it| it["properties"]["env"].is_object() || self.is_concealed(it))
            || schema
                .get("additionalProperties")
                .is_some_and(|it| self.is_concealed(it))
    }

    /// Follows a reference, and steps into the wrappers that add a description to one or allow null.
    fn resolve(&self, schema: &'a Value) -> &'a Value {
        if let Some(pointer) = schema["$ref"].as_str() {
            self.schema.pointer(&pointer[1..]).unwrap()
        } else if schema["allOf"].is_array() {
            self.resolve(&schema["allOf"][0])
        } else if schema["anyOf"][1]["type"] == "null" {
            self.resolve(&schema["anyOf"][0])
        } else {
            schema
        }
    }
}
