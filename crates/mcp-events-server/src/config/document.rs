//! The config file's text: finds the line that an error is about, and reads the files and variables that keys name.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use mcp_events_util::exit::{Failure, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use url::Url;

use super::values::Concealed;

/// A config file. Its methods name keys by their path, as in `events.2.name`. No error quotes a line of the file, since
/// the line could hold a secret.
pub(super) struct Document {
    path: PathBuf,
    text: String,
    /// Whether the variable or file that a key names must exist. If it is missing and not needed, a placeholder is
    /// used as the value.
    pub(super) is_needed: fn(&str) -> bool,
}

impl Document {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = read_text(path).map_err(|error| {
            let advice = if path.exists() {
                ""
            } else {
                "; make one with `mcp-events init`, or name one with --config"
            };
            Failure::usage(format!("cannot read {}: {error}{advice}", path.display()))
        })?;
        Ok(Self::new(path, text))
    }

    pub(super) fn new(path: &Path, text: String) -> Self {
        Self {
            path: path.into(),
            text,
            is_needed: |_| true,
        }
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let at = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let parser = toml::Deserializer::parse(&self.text)
            .map_err(|error| self.error_at(at(&error), error.message()))?;
        serde_path_to_error::deserialize(parser).map_err(|error| {
            let (path, error) = (error.path(), error.inner());
            let mut message = suggest(error.message());
            // A string in the wrong place may be a secret.
            let value = error
                .span()
                .and_then(|span| DeValue::parse(&self.text[span]).ok());
            if let Some(DeValue::String(text)) = value.map(Spanned::into_inner) {
                message = message.replace(&format!(" {text:?}"), "");
            }
            self.error_at(at(error), format!("{path}: {message}"))
        })
    }

    /// Makes an error at the key's line. If the key is absent, the line is that of the nearest table
    /// that would hold it.
    pub(super) fn error(&self, key: &str, problem: impl Display) -> Failure {
        let root = DeTable::parse_recoverable(&self.text).0;
        let root = Spanned::new(0..0, DeValue::Table(root.into_inner()));
        let nearest = key.split('.').scan(&root, |value, step| {
            *value = step.parse::<usize>().map_or_else(
                |_| value.get_ref().get(step),
                |index| value.get_ref().get(index),
            )?;
            Some(value.span().start)
        });
        self.error_at(nearest.last().unwrap_or(0), problem)
    }

    /// Like [`error`](Self::error), but puts the key's name before the problem, as in "admin.token is empty".
    pub(super) fn wrong(&self, key: &str, problem: impl Display) -> Failure {
        let name: Vec<_> = key
            .split('.')
            .filter(|step| step.parse::<usize>().is_err())
            .collect();
        self.error(key, format!("{} {problem}", name.join(".")))
    }

    pub(super) fn path(&self, relative: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(relative)
    }

    pub(super) fn file(&self, key: &str, relative: &str) -> Result<String> {
        let path = self.path(relative);
        read_text(&path).map_err(|error| {
            self.wrong(
                key,
                format!("names {}, which cannot be read: {error}", path.display()),
            )
        })
    }

    pub(super) fn secret(&self, key: &str, source: &Concealed) -> Result<String> {
        let value = match source {
            Concealed::Inline(value) => Ok(value.clone()),
            Concealed::File { file } => self.file(key, file),
            Concealed::Env { env } => std::env::var(env).map_err(|_| {
                self.wrong(key, format!("needs the environment variable {env}; set it"))
            }),
        };
        let value = match value {
            Err(_) if !(self.is_needed)(key) => source.stand_in(key),
            value => value?,
        };
        Some(value.trim().to_owned())
            .filter(|value| !value.is_empty())
            .ok_or_else(|| self.wrong(key, "is empty"))
    }

    pub(super) fn optional(&self, key: &str, source: &Option<Concealed>) -> Result<Option<String>> {
        source
            .as_ref()
            .map(|source| self.secret(key, source))
            .transpose()
    }

    pub(super) fn optional_url(
        &self,
        key: &str,
        source: &Option<Concealed>,
    ) -> Result<Option<Url>> {
        let text = self.optional(key, source)?;
        text.map(|text| self.url(key, &text)).transpose()
    }

    pub(super) fn url(&self, key: &str, text: &str) -> Result<Url> {
        let url = mcp_events_util::web_url(text)
            .ok_or_else(|| self.wrong(key, "must be a URL that starts with https:// or http://"))?;
        if !url.host_str().is_some_and(is_one_host) {
            return Err(self.wrong(key, "must name one host, with no wildcard or placeholder"));
        }
        Ok(url)
    }

    /// Returns a JSON Schema that the config gives as an inline table, or as the path of a JSON file.
    pub(super) fn schema(&self, key: &str, value: Value) -> Result<Value> {
        let Value::String(path) = value else {
            return Ok(value);
        };
        let text = self.file(key, &path)?;
        serde_json::from_str(&text)
            .map_err(|error| self.wrong(key, format!("names {path}, which is not JSON: {error}")))
    }

    fn error_at(&self, offset: usize, problem: impl Display) -> Failure {
        let line = 1 + self
            .text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count();
        Failure::usage(format!("{}:{line}: {problem}", self.path.display()))
    }
}

fn read_text(path: &Path) -> std::io::Result<String> {
    std::io::read_to_string(mcp_events_util::without_bom(&std::fs::read(path)?))
}

/// Adds the nearest known word to serde's message about an unknown key or value.
fn suggest(message: &str) -> String {
    let mut words = message.split('`').skip(1).step_by(2);
    let (Some(unknown), true) = (words.next(), message.starts_with("unknown ")) else {
        return message.to_owned();
    };
    let known: Vec<_> = words.collect();
    let kind = if message.starts_with("unknown field") {
        "key"
    } else {
        "value"
    };
    let guess = match nearest(unknown, &known) {
        Some(nearest) => format!("; did you mean `{nearest}`?"),
        None => ".".into(),
    };
    format!(
        "unknown {kind} `{unknown}`{guess} Known here: {}",
        known.join(", ")
    )
}

/// Returns the known word that is within a typo or two of `unknown`, or else the only one that starts with `unknown`.
fn nearest<'a>(unknown: &str, known: &[&'a str]) -> Option<&'a str> {
    let bare = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let unknown = bare(unknown);
    let distance = |word: &&str| strsim::damerau_levenshtein(&unknown, &bare(word));
    let slips = (unknown.len() / 4).min(2);
    let closest = known
        .iter()
        .copied()
        .min_by_key(distance)
        .filter(|word| distance(word) <= slips);
    let longer: Vec<&str> = known
        .iter()
        .copied()
        .filter(|word| bare(word).starts_with(&unknown))
        .collect();
    match longer[..] {
        [only] if unknown.len() >= 3 => closest.or(Some(only)),
        _ => closest,
    }
}

/// Whether `host` could be the name or address of one machine, and is not a pattern or a placeholder.
pub(super) fn is_one_host(host: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match url::Host::parse(host) {
        Ok(url::Host::Domain(name)) => name.bytes().all(is_plain) && !name.starts_with('.'),
        other => other.is_ok(),
    }
}
