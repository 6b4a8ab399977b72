//! The config file's shape. What is absent takes the library's default.
//!
//! The doc comments here are what an editor shows for each key, and what docs/reference/config.md says of it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use mcp_events::{Dialect, Filter};
use mcp_events_sources::{
    Digest, Field, Mapping, Place, Pointer, Provider, Signature, SourceFilter, Strangers,
};
use mcp_events_util::span::Span;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::values::{
    Allow, Concealed, Limit, Scalar, Secrets, Tenant, Tools, dialect_or_auto,
    dialect_or_auto_schema,
};

/// The config of an mcp-events server. Paths are relative to this file.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "mcp-events.toml")]
pub(super) struct File {
    /// The address of the public listener, which serves `/mcp` and the sources. It is plain HTTP unless `[tls]` is set.
    /// The default is `127.0.0.1:8080`.
    pub(super) listen: Option<Concealed>,
    /// The URL at which clients reach the public listener, without `/mcp`. Requests to `/mcp` for any other host than
    /// this one or loopback are refused.
    pub(super) public_url: Option<Concealed>,
    /// The origins of web pages that may call `/mcp` from a browser. Loopback and `public_url` always may.
    #[serde(default)]
    pub(super) allowed_origins: Vec<String>,
    /// The path of a SQLite file, or a `postgres://` URL. The default is `data/events.db`.
    pub(super) store: Option<Concealed>,
    /// The key that encrypts the secrets in the store, as the base64 of 32 bytes. The store does not open without it.
    /// PostgreSQL requires it. For SQLite, the server makes a key in `<store>.key`.
    pub(super) secret_key: Option<Concealed>,
    /// The old key, while you move the store to a new `secret_key`.
    pub(super) previous_secret_key: Option<Concealed>,
    /// Forces one dialect of the protocol on all clients. The default is `auto`.
    #[serde(default, deserialize_with = "dialect_or_auto")]
    #[schemars(
        schema_with = "dialect_or_auto_schema",
        skip_serializing_if = "Option::is_none"
    )]
    pub(super) dialect: Option<Dialect>,
    /// Forces a dialect on each client whose name or User-Agent starts with a key of this table, as in `{ my-agent =
    /// "sep-3415" }`. The longest match wins, even over `dialect`.
    #[serde(default)]
    pub(super) client_dialects: BTreeMap<String, Dialect>,
    /// How long events are kept for delivery, replay, finding duplicates and the read tools. The default is `7d`.
    pub(super) retention: Option<Span>,
    /// The URL of an MCP server of yours. Clients get its tools beside your events.
    pub(super) upstream: Option<Concealed>,
    /// In place of `upstream`, the program and arguments of an MCP server that speaks stdio.
    pub(super) upstream_command: Option<Vec<String>>,
    /// A list of the upstream's tools that callers may use, or `"all"`, which also serves its resources and prompts. It
    /// is required with `upstream_command`. With `upstream`, the default is `"all"`.
    pub(super) upstream_tools: Option<Tools>,
    /// Environment variables for `upstream_command`. The program also inherits the server's environment, except for the
    /// variables that hold the server's secrets.
    #[serde(default)]
    pub(super) upstream_env: BTreeMap<String, Concealed>,
    /// How long a call to `upstream_command` may go with neither an answer nor progress. The default is `2m`.
    pub(super) upstream_timeout: Option<Span>,
    /// Passes the caller's OAuth token to the upstream.
    #[serde(default)]
    pub(super) forward_authorization: bool,
    /// HTTPS on the public listener. Give either `cert` and `key`, or `acme`.
    #[serde(default)]
    pub(super) tls: Tls,
    /// The private listener, which has the admin API and the dashboard. It is always plain HTTP.
    #[serde(default)]
    #[schemars(!default)]
    pub(super) admin: Admin,
    /// Who may subscribe. The config needs at least one token, or an OAuth issuer.
    #[serde(default)]
    #[schemars(!default)]
    pub(super) auth: Auth,
    /// How webhooks are sent, and how long subscriptions live.
    #[serde(default)]
    pub(super) delivery: Delivery,
    /// What one principal or request may use.
    #[serde(default)]
    pub(super) limits: Limits,
    /// An event type that your app publishes.
    #[serde(default)]
    pub(super) events: Vec<Event>,
    /// A source of events: another service's webhooks, something to poll, or whatever subscribers ask to watch.
    #[serde(default)]
    pub(super) sources: Vec<Source>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Tls {
    /// A PEM file with the certificate, followed by its chain. It is read again at a reload.
    pub(super) cert: Option<String>,
    /// A PEM file with the certificate's private key.
    pub(super) key: Option<String>,
    /// Gets and renews a certificate for the host of `public_url`. This accepts the authority's terms of service.
    #[serde(default)]
    pub(super) acme: bool,
    /// An email address at which the certificate authority can reach you.
    pub(super) acme_email: Option<String>,
    /// The directory URL of the certificate authority. The default is Let's Encrypt's.
    pub(super) acme_directory: Option<String>,
}

impl Tls {
    pub(super) fn is_on(&self) -> bool {
        self.acme || self.cert.is_some()
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Admin {
    /// The listener's address. The default is `127.0.0.1:8081`.
    pub(super) listen: Option<Concealed>,
    /// The bearer token for the whole admin API.
    #[schemars(required)]
    pub(super) token: Option<Concealed>,
    /// A bearer token that can only publish and list the event types. Give this token to your app.
    pub(super) publish_token: Option<Concealed>,
    /// A bearer token that can change nothing. It can read everything, including every tenant's events.
    pub(super) read_token: Option<Concealed>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Auth {
    /// A caller with a fixed bearer token.
    #[serde(default)]
    pub(super) tokens: Vec<Token>,
    /// An identity provider whose OAuth tokens are accepted.
    pub(super) oauth: Option<OAuth>,
    /// An endpoint of yours that decides who sees the events of types with `access = "hook"`.
    pub(super) hook: Option<Hook>,
}

impl Auth {
    /// Whether any caller can have a tenant.
    pub(super) fn has_tenants(&self) -> bool {
        self.tokens.iter().any(|token| token.tenant.is_some())
            || self
                .oauth
                .as_ref()
                .is_some_and(|it| it.tenant_claim.is_some())
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with token and principal")]
pub(super) struct Token {
    /// The bearer token. Make one with `openssl rand -hex 32`.
    pub(super) token: Concealed,
    /// The name of the user whose token this is.
    pub(super) principal: String,
    /// The tenant that the user belongs to.
    pub(super) tenant: Option<Scalar>,
    /// The scopes that the user has.
    #[serde(default)]
    pub(super) scopes: Vec<String>,
    /// Makes the token work in the secret URL `<public_url>/mcp/<token>` too.
    #[serde(default)]
    pub(super) link: bool,
    /// Lets the user sign a client in with OAuth, by pasting the token on this server's page.
    #[serde(default)]
    pub(super) sign_in: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OAuth {
    /// The provider's URL, exactly as in its tokens' `iss`, with any trailing slash. It must be HTTPS, unless it is on
    /// loopback.
    pub(super) issuer: Concealed,
    /// What a token's `aud` must hold. The default is `<public_url>/mcp`.
    pub(super) audience: Option<Concealed>,
    /// The URL of the signing keys. The default is the `jwks_uri` in the issuer's metadata.
    pub(super) jwks_url: Option<Concealed>,
    /// The URL at which opaque tokens are checked. It needs `client_id` and `client_secret`.
    pub(super) introspection_url: Option<Concealed>,
    /// The id of a client that may introspect tokens.
    pub(super) client_id: Option<Concealed>,
    /// The secret of the client that introspects tokens.
    pub(super) client_secret: Option<Concealed>,
    /// Scopes that every OAuth token needs.
    #[serde(default)]
    pub(super) required_scopes: Vec<String>,
    /// A prefix for the scopes that the server advertises. Tokens have the scopes without it. Microsoft Entra needs
    /// this.
    #[serde(default)]
    pub(super) scope_prefix: String,
    /// Scopes that clients should ask for, but that the server does not require, such as `offline_access`.
    #[serde(default)]
    pub(super) extra_scopes: Vec<String>,
    /// The claim that names the user. Choose a claim that users cannot change. The default is `sub`.
    pub(super) principal_claim: Option<String>,
    /// The claim that names the caller's tenant, such as `org_id`.
    pub(super) tenant_claim: Option<String>,
    /// Who may sign in: `"everyone"`, or a table of claims and their values, such as `{ email = ["ada@example.com"] }`.
    /// One match is enough.
    #[schemars(required)]
    pub(super) allow: Option<Allow>,
    /// The longest lifetime of a subscription or a stream that is made with an OAuth token. The default is `24h`.
    pub(super) max_ttl: Option<Span>,
    /// Accepts an introspection answer with no `aud`. Any app of the same issuer can then act as its users here.
    #[serde(default)]
    pub(super) dangerously_accept_tokens_for_other_apps: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Hook {
    /// The URL to which the server POSTs its questions.
    pub(super) url: Concealed,
    /// The `whsec_` secret that signs the questions.
    pub(super) secret: Concealed,
    /// How long the server remembers an answer. The default is `60s`.
    pub(super) cache: Option<Span>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Delivery {
    /// How long a callback has to answer, up to `1h`. The default is `10s`.
    pub(super) timeout: Option<Span>,
    /// The wait after each failed attempt. The default is `["5s", "30s", "2m", "10m", "30m", "2h", "6h"]`.
    pub(super) retry: Option<Vec<Span>>,
    /// A subscription's lifetime when the client asks for none. The default is `24h`.
    pub(super) default_ttl: Option<Span>,
    /// The shortest lifetime that a subscription is granted. The default is `1m`.
    pub(super) min_ttl: Option<Span>,
    /// The longest lifetime that a subscription is granted. `"never"` also allows subscriptions that do not expire. The
    /// default is `30d`.
    pub(super) max_ttl: Option<Limit>,
    /// How long webhooks are also signed with the old secret, after a subscriber has sent a new one. The default is
    /// `10m`.
    pub(super) rotation_grace: Option<Span>,
    /// How long a callback may keep failing before delivery stops until the subscriber refreshes. The default is `12h`.
    pub(super) suspend_after: Option<Span>,
    /// How long a callback may keep failing before a subscription with no expiry is ended. The default is `7d`.
    pub(super) abandon_after: Option<Span>,
    /// Exact origins that the server may call although they are private or plain HTTP. Use this only in development,
    /// because subscribers of a `web` source can read pages there.
    pub(super) trusted_origins: Vec<String>,
    /// Private networks in which callbacks may be, as CIDRs. Subscribers of a `web` source can read HTTPS pages there
    /// too.
    #[schemars(with = "Vec<String>")]
    pub(super) allowed_networks: Vec<IpNet>,
    /// A PEM file of certificate authorities to trust for callbacks, beside those of the system.
    pub(super) extra_ca: Option<String>,
    /// An HTTP proxy for callbacks and watched pages, as `http://host:port` or `http://user:password@host:port`.
    pub(super) proxy: Option<Concealed>,
    /// Skips the challenge of a SEP-3415 callback that its origin lists in `/.well-known/mcp-webhook-receiver.json`.
    pub(super) receiver_documents: bool,
    /// Logs each attempt with its URL, signature and body. Use this only in development.
    pub(super) log_attempts: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Limits {
    /// How many webhook subscriptions a user may have in each tenant, and also how many watched pages, feeds and times.
    /// The default is 1000.
    pub(super) subscriptions_per_principal: Option<usize>,
    /// How many streams a user may have open on each node. The default is 100.
    pub(super) streams_per_principal: Option<usize>,
    /// How many callbacks a user may have verified in a minute, on each node. The default is 60.
    pub(super) challenges_per_minute: Option<usize>,
    /// The largest request body at `/mcp`, in bytes. The default is 4194304, which is 4 MiB.
    pub(super) request_bytes: Option<usize>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Event {
    /// The type's name, of up to 128 letters, digits or `. _ - : /`.
    pub(super) name: String,
    /// What the event means. A model reads this to choose among the types.
    #[serde(default)]
    pub(super) description: String,
    /// Who may see the events.
    #[schemars(required)]
    pub(super) access: Option<Access>,
    /// The scopes that a caller needs. The type is hidden from a caller who lacks any of them.
    #[serde(default)]
    pub(super) scopes: Vec<String>,
    /// The top-level field of `data` that names each event's tenant, or `false` to share the type among all tenants. It
    /// is required once any caller can have a tenant.
    pub(super) tenant: Option<Tenant>,
    /// The top-level fields of `data` that the hook is asked about. It is required with `access = "hook"`.
    pub(super) resource: Option<Vec<String>>,
    /// With `false`, the type has no cursors and cannot be polled. Its events are still stored and retried. The default
    /// is `true`.
    pub(super) replay: Option<bool>,
    /// `true` adds a second type, `<name>.digest`, which sends many events in one webhook. So does `{ latest_by =
    /// ["ticket_id"] }`, whose digests list only the latest event for each value of those fields.
    pub(super) digest: Option<Digest>,
    /// How one of a subscriber's arguments is compared with `data`. An argument with no filter must equal the field of
    /// the same name.
    #[serde(default)]
    pub(super) filters: BTreeMap<String, Filter>,
    /// The JSON Schema of a subscriber's arguments, as a table or the path of a JSON file. By default there are no
    /// arguments.
    #[schemars(extend("type" = ["object", "string"]))]
    pub(super) input_schema: Option<Value>,
    /// The JSON Schema of `data`, as a table or the path of a JSON file. It may be just as pydantic or zod prints it,
    /// but a `$ref` is never fetched. By default any object fits.
    #[schemars(extend("type" = ["object", "string"]))]
    pub(super) payload_schema: Option<Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    /// The source's name, of letters, digits, `_` and `-`. It ends the source's URL, and starts the names of its event
    /// types.
    pub(super) name: String,
    /// Which service sends the events, or how they are fetched.
    pub(super) provider: Provider,
    /// The secret of the source's webhooks. While you change it, list the old and the new. A list may have four.
    pub(super) secret: Option<Secrets>,
    /// Gives each tenant a URL and a secret of its own, which your app makes through the admin API. It takes the place
    /// of `secret` and `tenant`, and rules out `expect` and `catch_up`.
    #[serde(default)]
    pub(super) connections: bool,
    /// How the sender signs its webhooks, for the provider `hmac`.
    pub(super) signature: Option<Signature>,
    /// What to poll and how often, for the providers `poll` and `feed`. Give one of `url`, `command`, `tool` and
    /// `resource`.
    pub(super) poll: Option<Poll>,
    /// Fetches the deliveries that GitHub could not make, such as while the server was down.
    pub(super) catch_up: Option<CatchUp>,
    /// A JSON Pointer to a list in the body. Each item of the list is then treated as a body of its own. `""` is the
    /// whole body.
    pub(super) items: Option<Pointer>,
    /// Where each body has its id: a JSON Pointer, or `{ header = "Name" }`. A webhook whose id was seen within
    /// `retention` is dropped. For a poll, the default is `/id`.
    pub(super) id: Option<Place>,
    /// Where each webhook has its kind, by which mappings choose: a JSON Pointer, or `{ header = "Name" }`.
    pub(super) kind: Option<Place>,
    /// When the source should be heard from. This adds the event types `<name>.silent` and `<name>.resumed`.
    pub(super) expect: Option<Expect>,
    /// The shortest time between two checks or two alarms, for the providers `web` and `clock`. It may be from `10ms`
    /// to `24h`, and the default is `1m`.
    pub(super) min_every: Option<Span>,
    /// Keeps only these of the source's event types, such as `["issue.*"]`. A shorter list is easier for a model to
    /// choose from.
    pub(super) types: Option<Vec<String>>,
    /// `true` gives all the source's event types a digest, and `false` takes the built-in digests away.
    pub(super) digest: Option<bool>,
    /// Who may see the source's events.
    #[schemars(required)]
    pub(super) access: Option<Access>,
    /// The scopes that a caller needs to see the source's event types.
    #[serde(default)]
    pub(super) scopes: Vec<String>,
    /// The tenant that the source belongs to, or `false` to share it among all tenants. It is required once any caller
    /// can have a tenant, unless the source has `connections`.
    pub(super) tenant: Option<Tenant>,
    /// Whether what outsiders write on a public GitHub repository or GitLab project reaches agents.
    pub(super) strangers: Option<Strangers>,
    /// GitHub or GitLab logins that count as members, whatever the provider says of them.
    pub(super) trusted: Option<Vec<String>>,
    /// Also takes Slack's direct messages and GitLab's confidential items. Every subscriber then sees them.
    #[serde(default)]
    pub(super) include_private: bool,
    /// JSON Pointers to what is removed from each body before it is stored, such as `["/users/*/email"]`. The step `*`
    /// is any name or index, and `**` is any depth. With `items`, each pointer starts at an item.
    #[serde(default)]
    pub(super) omit: Vec<Pointer>,
    /// The fields of `data` that the hook is asked about. It is required with `access = "hook"`.
    pub(super) resource: Option<Vec<String>>,
    /// The principals who may see the source's events. It is required with `access = "audience"`.
    pub(super) audience: Option<Vec<String>>,
    /// A field that all the source's event types get.
    #[serde(default)]
    pub(super) fields: BTreeMap<String, Field>,
    /// An argument that all the source's event types get, if they have its field.
    #[serde(default)]
    pub(super) filters: BTreeMap<String, SourceFilter>,
    /// A mapping, which makes an event type of your own from the source's bodies. It replaces a built-in type of the
    /// same name.
    #[serde(default)]
    pub(super) events: Vec<Mapping>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Poll {
    /// The time from the start of one poll to the start of the next. The default is `1m`, and for a feed `5m`.
    pub(super) every: Option<Span>,
    /// How long a poll may take. The default is `every`, but at least `10s` and at most `1m`.
    pub(super) timeout: Option<Span>,
    /// A URL to GET.
    pub(super) url: Option<Concealed>,
    /// Headers to send to the URL, or to an upstream that has a URL.
    #[serde(default)]
    pub(super) headers: BTreeMap<String, Concealed>,
    /// A program and its arguments. Its stdout is the answer, if it exits 0. No shell reads the arguments.
    pub(super) command: Option<Vec<String>>,
    /// The program and arguments of a stdio MCP server for `tool` or `resource`. Callers get none of its tools. The
    /// default is the upstream.
    pub(super) server: Option<Vec<String>>,
    /// Environment variables for `command` or `server`, as with `upstream_env`.
    #[serde(default)]
    pub(super) env: BTreeMap<String, Concealed>,
    /// The name of an MCP tool to call.
    pub(super) tool: Option<String>,
    /// The tool's arguments.
    pub(super) arguments: Option<serde_json::Map<String, Value>>,
    /// The URI of an MCP resource to read.
    pub(super) resource: Option<String>,
    /// JSON Pointers to the parts of an item whose changes do not count. A step may be `*`.
    #[serde(default)]
    pub(super) ignore: Vec<Pointer>,
    /// A CSS selector. Only the visible text of that part of an HTML page counts.
    pub(super) selector: Option<String>,
    /// Treats each line of the answer, or of the text at `items`, as an item.
    #[serde(default)]
    pub(super) lines: bool,
    /// How many pages of a list one poll reads, by following `Link: rel="next"` within the origin. The default is 10,
    /// and the most is 1000.
    pub(super) pages: Option<usize>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Expect {
    /// The longest time between two reports.
    pub(super) every: Option<Span>,
    /// In place of `every`, a cron line of the times by which a report must have come.
    pub(super) cron: Option<String>,
    /// The IANA time zone of `cron`, such as `Europe/Paris`.
    pub(super) time_zone: Option<String>,
    /// How late a report may be. The default is a tenth of `every`, and nothing with `cron`.
    pub(super) grace: Option<Span>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CatchUp {
    /// The repository that has the webhook, as `owner/name`.
    pub(super) repository: Option<String>,
    /// In place of `repository`, the organization that has the webhook.
    pub(super) organization: Option<String>,
    /// A GitHub token that may read the webhooks.
    pub(super) token: Concealed,
    /// The API of a GitHub Enterprise Server. The default is `https://api.github.com`.
    pub(super) api_url: Option<String>,
    /// How often to look for failed deliveries. The default is `5m`.
    pub(super) every: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Access {
    /// Any caller who has signed in.
    Authenticated,
    /// Only the principals in each event's audience.
    Audience,
    /// Whoever your app allows, through `auth.hook`.
    Hook,
}
