//! `mcp-events.toml`: reading it, and checking it whole before anything starts.

mod auth;
mod document;
mod events;
mod file;
mod sources;
pub(crate) mod starter;
mod values;

use std::path::{Path, PathBuf};

use mcp_events::{Catalog, Dialect, Settings};
use url::Url;

pub(crate) use self::auth::{Hook, Introspection, OAuth, Token};
use self::document::{Document, is_one_host};
use self::file::File;
pub(crate) use self::values::Span;
use crate::exit::Result;
use crate::source::Source;

/// The `--config` flag.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ConfigPath {
    /// The config file
    #[arg(
        long = "config",
        short = 'c',
        value_name = "FILE",
        env = "MCP_EVENTS_CONFIG",
        default_value = "mcp-events.toml"
    )]
    pub(crate) path: PathBuf,
}

/// It has no `Debug`, because it is full of secrets.
#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) listen: String,
    pub(crate) public_url: Option<Url>,
    pub(crate) allowed_origins: Vec<Url>,
    pub(crate) store: String,
    pub(crate) secret_key: Option<String>,
    pub(crate) dialect: Option<Dialect>,
    pub(crate) client_dialects: Vec<(String, Dialect)>,
    pub(crate) request_bytes: Option<usize>,
    pub(crate) upstream: Option<Url>,
    pub(crate) forward_authorization: bool,
    pub(crate) admin: Admin,
    pub(crate) tokens: Vec<Token>,
    pub(crate) oauth: Option<OAuth>,
    pub(crate) hook: Option<Hook>,
    pub(crate) settings: Settings,
    pub(crate) catalog: Catalog,
    pub(crate) sources: Vec<Source>,
}

#[derive(Clone)]
pub(crate) struct Admin {
    pub(crate) listen: String,
    pub(crate) token: String,
    /// Admin tokens that are in no file.
    pub(crate) further_tokens: Vec<String>,
    pub(crate) publish_tokens: Vec<String>,
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let file: File = document.parse()?;
        let secret = |key, source: &Option<_>| {
            source
                .as_ref()
                .map(|source| document.secret(key, source))
                .transpose()
        };
        let admin = document.admin(&file.admin)?;
        if file.auth.tokens.is_empty() && file.auth.oauth.is_none() {
            return Err(document.wrong(
                "auth",
                "has no way to sign in; add [[auth.tokens]] or [auth.oauth]",
            ));
        }
        let secret_key = secret("secret_key", &file.secret_key)?;
        if let Some(Err(problem)) = secret_key.as_deref().map(check_key) {
            return Err(document.wrong("secret_key", problem));
        }
        let store = secret("store", &file.store)?.unwrap_or_else(|| "data/events.db".into());
        // SQLAlchemy's URLs name a driver too, as in `postgresql+asyncpg://`.
        let scheme = store
            .split_once("://")
            .and_then(|(scheme, _)| scheme.split('+').next());
        let store = match scheme {
            None => document.path(&store).to_string_lossy().into_owned(),
            Some("postgres" | "postgresql") if secret_key.is_some() => store,
            Some("postgres" | "postgresql") => {
                let advice = "is PostgreSQL, so add secret_key, the same on every node; make one with `openssl rand -base64 32`";
                return Err(document.wrong("store", advice));
            }
            Some(_) => {
                return Err(document.wrong(
                    "store",
                    "must be the path of a SQLite file, or a postgres:// URL",
                ));
            }
        };
        let settings = document.settings(&file)?;
        let (catalog, sources) =
            document.catalog(file.events, file.sources, file.auth.hook.is_some())?;
        Ok(Self {
            settings,
            listen: document
                .address("listen", file.listen.as_deref().unwrap_or("127.0.0.1:8080"))?,
            public_url: file
                .public_url
                .map(|text| document.public_url(&text))
                .transpose()?,
            allowed_origins: document.allowed_origins(&file.allowed_origins)?,
            store,
            secret_key,
            dialect: file.dialect,
            client_dialects: file.client_dialects.into_iter().collect(),
            request_bytes: file.limits.request_bytes,
            upstream: secret("upstream", &file.upstream)?
                .map(|text| document.url("upstream", &text))
                .transpose()?,
            forward_authorization: file.forward_authorization,
            admin,
            tokens: document.tokens(&file.auth.tokens)?,
            oauth: file
                .auth
                .oauth
                .map(|oauth| document.oauth(oauth))
                .transpose()?,
            hook: file
                .auth
                .hook
                .as_ref()
                .map(|hook| document.hook(hook))
                .transpose()?,
            catalog,
            sources,
        })
    }
}

/// The file's JSON Schema, in the draft that TOML editors know best.
pub(crate) fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<File>()
}

impl Admin {
    /// Reads only this part, so that a command that talks to a server needs none of its other secrets.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        document.admin(&document.parse::<File>()?.admin)
    }
}

impl Document {
    fn admin(&self, admin: &file::Admin) -> Result<Admin> {
        let missing = || {
            self.wrong(
                "admin.token",
                "is required; under [admin], write token = \"<a long random string>\"",
            )
        };
        let publish_tokens = admin
            .publish_token
            .iter()
            .map(|source| self.token("admin.publish_token", source));
        Ok(Admin {
            listen: self.address(
                "admin.listen",
                admin.listen.as_deref().unwrap_or("127.0.0.1:8081"),
            )?,
            token: self.token("admin.token", admin.token.as_ref().ok_or_else(missing)?)?,
            further_tokens: Vec::new(),
            publish_tokens: publish_tokens.collect::<Result<_>>()?,
        })
    }

    fn address(&self, key: &str, text: &str) -> Result<String> {
        match text.rsplit_once(':') {
            Some((host, port)) if is_one_host(host) && port.parse::<u16>().is_ok() => {
                Ok(text.to_owned())
            }
            _ => Err(self.wrong(
                key,
                "must be an address and a port, such as \"127.0.0.1:8080\"",
            )),
        }
    }

    fn public_url(&self, text: &str) -> Result<Url> {
        let url = self.url("public_url", text)?;
        let has_more =
            url.query().is_some() || url.fragment().is_some() || !url.username().is_empty();
        if has_more || url.path().split('/').any(|segment| segment == "mcp") {
            return Err(self.wrong(
                "public_url",
                "must stop before /mcp, as in \"https://events.example.com\"",
            ));
        }
        Ok(url)
    }

    fn allowed_origins(&self, texts: &[String]) -> Result<Vec<Url>> {
        let mut origins = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            let key = format!("allowed_origins.{index}");
            let url = self.url(&key, text)?;
            if url.as_str() != format!("{}/", url.origin().ascii_serialization()) {
                return Err(self.wrong(
                    &key,
                    "must be an origin with no path, such as \"https://app.example.com\"",
                ));
            }
            origins.push(url);
        }
        Ok(origins)
    }

    fn settings(&self, file: &File) -> Result<Settings> {
        let File {
            delivery, limits, ..
        } = file;
        let mut settings = Settings::default();
        let cache = file.auth.hook.as_ref().and_then(|hook| hook.cache);
        for (setting, given) in [
            (&mut settings.retention, file.retention),
            (&mut settings.timeout, delivery.timeout),
            (&mut settings.default_ttl, delivery.default_ttl),
            (&mut settings.min_ttl, delivery.min_ttl),
            (&mut settings.rotation_grace, delivery.rotation_grace),
            (&mut settings.suspend_after, delivery.suspend_after),
            (&mut settings.abandon_after, delivery.abandon_after),
            (&mut settings.authorization_cache, cache),
        ] {
            *setting = given.map_or(*setting, |span| span.0);
        }
        for (setting, given) in [
            (
                &mut settings.subscriptions_per_principal,
                limits.subscriptions_per_principal,
            ),
            (
                &mut settings.streams_per_principal,
                limits.streams_per_principal,
            ),
            (
                &mut settings.challenges_per_minute,
                limits.challenges_per_minute,
            ),
        ] {
            *setting = given.unwrap_or(*setting);
        }
        if let Some(retry) = &delivery.retry {
            settings.retry = retry.iter().map(|span| span.0).collect();
        }
        settings.max_ttl = delivery.max_ttl.map_or(settings.max_ttl, |limit| limit.0);
        settings.trusted_origins = delivery.trusted_origins.clone();
        settings.allowed_networks = delivery.allowed_networks.clone();
        let extra_ca = delivery
            .extra_ca
            .as_ref()
            .map(|path| self.file("delivery.extra_ca", path));
        settings.extra_ca = extra_ca.transpose()?.map(String::into_bytes);
        settings.receiver_documents = delivery.receiver_documents;
        settings.log_attempts = delivery.log_attempts;
        settings.check().map_err(|error| match error.setting {
            "retention" => self.error("retention", error),
            setting => self.error(&format!("delivery.{setting}"), format!("delivery.{error}")),
        })?;
        Ok(settings)
    }
}

fn check_key(key: &str) -> std::result::Result<(), &'static str> {
    use base64::Engine;
    match base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT.decode(key) {
        Ok(bytes) if bytes.len() == 32 => Ok(()),
        _ => Err("must be the base64 of 32 bytes; make one with `openssl rand -base64 32`"),
    }
}
