//! Reads `mcp-events.toml`, and checks all of it before anything starts.

mod auth;
mod document;
mod events;
mod file;
mod listeners;
mod outline;
mod polls;
mod programs;
mod sources;
pub mod starter;
mod values;

use std::path::Path;

use mcp_events::webhook::is_loopback;
use mcp_events::{Catalog, Dialect, Settings};
use mcp_events_sources::Source;
use mcp_events_util::exit::{Failure, Result};
use url::Url;

pub(crate) use self::auth::Hook;
pub use self::auth::{OAuth, Token};
use self::document::Document;
use self::file::File;
pub use self::listeners::{Acme, LISTEN, Overrides, Tls, domain, public_url};
pub use self::outline::{Addresses, Outline};
pub(crate) use self::programs::UpstreamConfig;
pub use self::programs::secret_variables;
pub use self::sources::source_secret;
use self::values::{All, Concealed, Tenant, Tools};

/// The checked config. It has no `Debug`, because it is full of secrets.
#[derive(Clone)]
pub struct Config {
    pub listen: String,
    /// The key or flag that chose `listen`.
    pub(crate) listen_setting: &'static str,
    /// A loopback address that serves what `listen` does, without TLS.
    pub(crate) also_listen: Option<String>,
    pub public_url: Option<Url>,
    pub tls: Option<Tls>,
    pub(crate) allowed_origins: Vec<Url>,
    pub store: String,
    pub secret_key: Option<String>,
    pub(crate) previous_secret_key: Option<String>,
    pub dialect: Option<Dialect>,
    pub(crate) client_dialects: Vec<(String, Dialect)>,
    pub(crate) request_bytes: Option<usize>,
    pub upstream: Option<UpstreamConfig>,
    /// The upstream's tools that callers may use. `None` allows everything that the upstream has.
    pub(crate) upstream_tools: Option<Vec<String>>,
    pub(crate) forward_authorization: bool,
    pub admin: Admin,
    pub tokens: Vec<Token>,
    pub oauth: Option<OAuth>,
    pub(crate) hook: Option<Hook>,
    pub settings: Settings,
    pub catalog: Catalog,
    pub sources: Vec<Source>,
}

#[derive(Clone)]
pub struct Admin {
    pub listen: String,
    pub token: String,
    /// Admin tokens that do not come from the file, such as the one that `mcp-events dev` adds.
    pub further_tokens: Vec<String>,
    pub publish_tokens: Vec<String>,
    pub(crate) read_token: Option<String>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_with(path, &Overrides::default())
    }

    /// Loads the config. A key that is overridden is not read.
    pub fn load_with(path: &Path, overrides: &Overrides) -> Result<Self> {
        let document = Document::read(path)?;
        let mut file: File = document.parse()?;
        if overrides.has_demo {
            file.events = demo_events(file.auth.has_tenants())?;
        }
        let admin = document.admin(&file.admin)?;
        if file.auth.tokens.is_empty() && file.auth.oauth.is_none() {
            return Err(document.wrong(
                "auth",
                "has no way to sign in; add [[auth.tokens]] or [auth.oauth]",
            ));
        }
        let secret_key = document.key("secret_key", &file.secret_key)?;
        let previous_secret_key = document.key("previous_secret_key", &file.previous_secret_key)?;
        if previous_secret_key.is_some()
            && (secret_key.is_none() || secret_key == previous_secret_key)
        {
            let advice = "needs a new secret_key; make one with `openssl rand -base64 32`";
            return Err(document.wrong("previous_secret_key", advice));
        }
        let store = document.store(&file)?;
        // A file that was cut short would stop every subscription, and on PostgreSQL fail the app's transactions.
        let may_be_empty = overrides.may_be_empty && !store.contains("://");
        if file.events.is_empty() && file.sources.is_empty() && !may_be_empty {
            return Err(document.wrong(
                "events",
                "is empty; add an [[events]] table with a name and an access, or a source",
            ));
        }
        let settings = document.settings(&file)?;
        let public = document.public(&file, overrides)?;
        let mut tokens = document.tokens(&file.auth)?;
        let is_in_clear = |url: &Url| url.scheme() == "http" && !is_loopback(url);
        if public.url.as_ref().is_some_and(is_in_clear) && tokens.iter().any(|it| it.sign_in) {
            let problem =
                "is plain HTTP, so the sign-in is off: its page would take tokens in the clear";
            tracing::warn!("{}", document.wrong("public_url", problem));
            tokens.iter_mut().for_each(|it| it.sign_in = false);
        }
        let upstream = document.upstream(&file)?;
        let (catalog, sources) =
            document.catalog(file.events, file.sources, &file.auth, upstream.as_ref())?;
        Ok(Self {
            settings,
            listen: public.listen,
            listen_setting: if overrides.is_direct {
                "the port, as in --domain NAME:8443, and forward 443 to it"
            } else {
                "listen"
            },
            also_listen: public.also_listen,
            public_url: public.url,
            tls: public.tls,
            allowed_origins: document.allowed_origins(&file.allowed_origins)?,
            store,
            secret_key,
            previous_secret_key,
            dialect: file.dialect,
            client_dialects: file.client_dialects.into_iter().collect(),
            request_bytes: file.limits.request_bytes,
            upstream,
            upstream_tools: match file.upstream_tools {
                Some(Tools::Named(names)) => Some(names),
                Some(Tools::All(All::All)) | None => None,
            },
            forward_authorization: file.forward_authorization,
            admin,
            tokens,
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

/// Returns the demo event types. If callers have tenants, all tenants share them.
fn demo_events(has_tenants: bool) -> Result<Vec<file::Event>> {
    let mut demo: File = toml::from_str(starter::DEMO).map_err(Failure::failed)?;
    for event in &mut demo.events {
        event.tenant = has_tenants.then_some(Tenant::Flag(false));
    }
    Ok(demo.events)
}

/// Returns the file's JSON Schema, in draft 7, which TOML editors support best.
pub fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<File>()
}

impl Admin {
    /// Returns `admin.listen`. No other key's variable or file has to exist, so a command that talks to a server needs
    /// none of the server's other secrets.
    pub fn listen_in(path: &Path) -> Result<String> {
        Ok(Self::needing(path, |key| key == "admin.listen")?.listen)
    }

    /// Returns `admin.token`. As with `listen_in`, no other key's variable or file has to exist.
    pub fn token_in(path: &Path) -> Result<String> {
        Ok(Self::needing(path, |key| key == "admin.token")?.token)
    }

    fn needing(path: &Path, is_needed: fn(&str) -> bool) -> Result<Self> {
        let mut document = Document::read(path)?;
        document.is_needed = is_needed;
        document.admin(&document.parse::<File>()?.admin)
    }
}

/// Returns the path or the URL of the store, and whether the config has a `secret_key`. No other key's variable or file
/// has to exist.
pub fn store_in(path: &Path) -> Result<(String, bool)> {
    let mut document = Document::read(path)?;
    document.is_needed = |key| key == "store";
    let file: File = document.parse()?;
    Ok((document.store(&file)?, file.secret_key.is_some()))
}

impl Document {
    fn store(&self, file: &File) -> Result<String> {
        let store = self
            .optional("store", &file.store)?
            .unwrap_or_else(|| "data/events.db".into());
        // SQLAlchemy's URLs name a driver too, as in `postgresql+asyncpg://`.
        let scheme = store
            .split_once("://")
            .and_then(|(scheme, _)| scheme.split('+').next());
        match scheme {
            None => Ok(self.path(&store).to_string_lossy().into_owned()),
            Some("postgres" | "postgresql") if file.secret_key.is_some() => Ok(store),
            Some("postgres" | "postgresql") => {
                let advice = "is PostgreSQL, so add secret_key, the same on every node; make one with `openssl rand -base64 32`";
                Err(self.wrong("store", advice))
            }
            Some(_) => Err(self.wrong(
                "store",
                "must be the path of a SQLite file, or a postgres:// URL",
            )),
        }
    }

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
        let read_token = admin
            .read_token
            .as_ref()
            .map(|source| self.token("admin.read_token", source));
        let admin = Admin {
            listen: self.address("admin.listen", &admin.listen, "127.0.0.1:8081")?,
            token: self.token("admin.token", admin.token.as_ref().ok_or_else(missing)?)?,
            further_tokens: Vec::new(),
            publish_tokens: publish_tokens.collect::<Result<_>>()?,
            read_token: read_token.transpose()?,
        };
        let is_taken =
            |token: &String| *token == admin.token || admin.publish_tokens.contains(token);
        if admin.read_token.as_ref().is_some_and(is_taken) {
            return Err(self.wrong(
                "admin.read_token",
                "is another of the admin's tokens; give it one of its own",
            ));
        }
        Ok(admin)
    }

    fn key(&self, key: &str, source: &Option<Concealed>) -> Result<Option<String>> {
        use base64::Engine;
        let is_key = |text: &String| {
            let bytes = base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT.decode(text);
            bytes.is_ok_and(|bytes| bytes.len() == 32)
        };
        match self.optional(key, source)? {
            Some(text) if !is_key(&text) => Err(self.wrong(
                key,
                "must be the base64 of 32 bytes; make one with `openssl rand -base64 32`",
            )),
            text => Ok(text),
        }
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
        let proxy = self.optional("delivery.proxy", &delivery.proxy)?;
        let proxy = proxy.map(|text| text.parse()).transpose();
        settings.proxy =
            proxy.map_err(|error| self.error("delivery.proxy", format!("delivery.{error}")))?;
        settings.receiver_documents = delivery.receiver_documents;
        settings.log_attempts = delivery.log_attempts;
        settings.check().map_err(|error| match error.setting {
            "retention" => self.error("retention", error),
            setting => self.error(&format!("delivery.{setting}"), format!("delivery.{error}")),
        })?;
        Ok(settings)
    }
}
