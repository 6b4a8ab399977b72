//! The config file's shape. What is absent takes the library's default.
//!
//! The doc comments here are what an editor shows for each key, through `mcp-events schema`.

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
    /// The public listener, which is plain HTTP unless `[tls]` is set. The default is `127.0.0.1:8080`.
    pub(super) listen: Option<Concealed>,
    /// How clients reach the public listener, without `/mcp`.
    pub(super) public_url: Option<Concealed>,
    /// Pages that may call `/mcp` from a browser, beside those of loopback and `public_url`.
    #[serde(default)]
    pub(super) allowed_origins: Vec<String>,
    /// A SQLite file, or a `postgres://` URL. The default is `data/events.db`.
    pub(super) store: Option<Concealed>,
    /// Base64 of 32 bytes, which encrypts subscribers' secrets. With SQLite, the default is made in `<store>.key`.
    pub(super) secret_key: Option<Concealed>,
    /// With a new `secret_key`, the one that the store has now. After one start with both it can be taken out.
    pub(super) previous_secret_key: Option<Concealed>,
    /// Forces one dialect. The default is `auto`.
    #[serde(default, deserialize_with = "dialect_or_auto")]
    #[schemars(
        schema_with = "dialect_or_auto_schema",
        skip_serializing_if = "Option::is_none"
    )]
    pub(super) dialect: Option<Dialect>,
    /// Dialects by the start of a client's name or User-Agent. The longest match wins, even over `dialect`.
    #[serde(default)]
    pub(super) client_dialects: BTreeMap<String, Dialect>,
    /// How long events are kept. The default is `7d`.
    pub(super) retention: Option<Span>,
    /// The URL of an MCP server to stand in front of.
    pub(super) upstream: Option<Concealed>,
    /// In place of `upstream`: a program and its arguments, for an MCP server that speaks stdio.
    pub(super) upstream_command: Option<Vec<String>>,
    /// The upstream's tools that callers can list and call, or `all`, which adds its resources and prompts.
    /// Required with `upstream_command`.
    pub(super) upstream_tools: Option<Tools>,
    /// Variables for `upstream_command`. It also gets ours, less those that hold our secrets.
    #[serde(default)]
    pub(super) upstream_env: BTreeMap<String, Concealed>,
    /// How long a call to `upstream_command` may go with neither an answer nor progress. The default is 2 minutes.
    pub(super) upstream_timeout: Option<Span>,
    /// Passes the caller's OAuth token to the upstream.
    #[serde(default)]
    pub(super) forward_authorization: bool,
    /// TLS on the public listener.
    #[serde(default)]
    pub(super) tls: Tls,
    /// The private listener, where your app publishes.
    #[serde(default)]
    #[schemars(!default)]
    pub(super) admin: Admin,
    /// Who may subscribe. It needs a token or an issuer.
    #[serde(default)]
    #[schemars(!default)]
    pub(super) auth: Auth,
    /// How webhooks are sent, and how long subscriptions live.
    #[serde(default)]
    pub(super) delivery: Delivery,
    /// What one principal or request may use.
    #[serde(default)]
    pub(super) limits: Limits,
    /// The event types.
    #[serde(default)]
    pub(super) events: Vec<Event>,
    /// Other services' webhooks, and what is polled, taken as events.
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
    /// An address at which the authority can reach you.
    pub(super) acme_email: Option<String>,
    /// The authority's directory URL. The default is Let's Encrypt's.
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
    /// Its address. The default is `127.0.0.1:8081`.
    pub(super) listen: Option<Concealed>,
    /// The bearer token for the whole admin API.
    #[schemars(required)]
    pub(super) token: Option<Concealed>,
    /// A bearer token that can only publish. Give this one to your app.
    pub(super) publish_token: Option<Concealed>,
    /// A bearer token that can only GET.
    pub(super) read_token: Option<Concealed>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Auth {
    /// Static bearer tokens.
    #[serde(default)]
    pub(super) tokens: Vec<Token>,
    /// An OAuth issuer whose tokens are accepted.
    pub(super) oauth: Option<OAuth>,
    /// Your endpoint that decides who sees events with hook access.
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
    /// Whose it is.
    pub(super) principal: String,
    /// The tenant whose events it sees.
    pub(super) tenant: Option<Scalar>,
    /// The scopes that it has.
    #[serde(default)]
    pub(super) scopes: Vec<String>,
    /// Whether it also works as `/mcp/<token>`.
    #[serde(default)]
    pub(super) link: bool,
    /// Whether its holder can sign a client in with OAuth, by pasting it on this server's page.
    #[serde(default)]
    pub(super) sign_in: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OAuth {
    /// Exactly as in the tokens' `iss`. HTTPS, unless it is on loopback.
    pub(super) issuer: Concealed,
    /// What `aud` must hold. The default is `public_url` with `/mcp`.
    pub(super) audience: Option<Concealed>,
    /// The signing keys. The default is the `jwks_uri` of the issuer's metadata.
    pub(super) jwks_url: Option<Concealed>,
    /// Where opaque tokens are checked. It needs `client_id` and `client_secret`.
    pub(super) introspection_url: Option<Concealed>,
    /// The client that may introspect tokens.
    pub(super) client_id: Option<Concealed>,
    /// That client's secret.
    pub(super) client_secret: Option<Concealed>,
    /// Scopes that every OAuth token needs.
    #[serde(default)]
    pub(super) required_scopes: Vec<String>,
    /// Put before each scope that is advertised, and not looked for in tokens. Microsoft Entra needs it.
    #[serde(default)]
    pub(super) scope_prefix: String,
    /// Advertised as they are, and not required, such as `offline_access`.
    #[serde(default)]
    pub(super) extra_scopes: Vec<String>,
    /// The claim that names the principal. The default is `sub`.
    pub(super) principal_claim: Option<String>,
    /// The claim that names the caller's tenant, such as `org_id`.
    pub(super) tenant_claim: Option<String>,
    /// Who may sign in: `everyone`, or values by claim, such as `{ email = ["ada@example.com"] }`. One match is enough.
    #[schemars(required)]
    pub(super) allow: Option<Allow>,
    /// The longest lifetime that a caller with a token of the issuer is granted. The default is `24h`.
    pub(super) max_ttl: Option<Span>,
    /// Accepts an introspection answer with no `aud`. Any app of the same issuer can then act as its users here.
    #[serde(default)]
    pub(super) dangerously_accept_tokens_for_other_apps: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Hook {
    /// Where questions are POSTed.
    pub(super) url: Concealed,
    /// The `whsec_` secret that signs them.
    pub(super) secret: Concealed,
    /// How long an answer is used. The default is `60s`.
    pub(super) cache: Option<Span>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Delivery {
    /// How long a callback has to answer, up to `1h`. The default is `10s`.
    pub(super) timeout: Option<Span>,
    /// The wait after each failed attempt. The default is seven waits, from `5s` to `6h`.
    pub(super) retry: Option<Vec<Span>>,
    /// A subscription's lifetime when the client asks for none. The default is `24h`.
    pub(super) default_ttl: Option<Span>,
    /// The shortest lifetime that is granted. The default is `1m`.
    pub(super) min_ttl: Option<Span>,
    /// The longest lifetime that is granted, or `never`. The default is `30d`.
    pub(super) max_ttl: Option<Limit>,
    /// How long a replaced secret goes on signing. The default is `10m`.
    pub(super) rotation_grace: Option<Span>,
    /// How long a callback fails before delivery waits for a refresh. The default is `12h`.
    pub(super) suspend_after: Option<Span>,
    /// How long a callback fails before a subscription with no expiry is ended. The default is `7d`.
    pub(super) abandon_after: Option<Span>,
    /// Exact origins that are exempt from the HTTPS and address rules. For development.
    pub(super) trusted_origins: Vec<String>,
    /// Private CIDRs that callbacks may be in.
    #[schemars(with = "Vec<String>")]
    pub(super) allowed_networks: Vec<IpNet>,
    /// A PEM file that is trusted for callbacks, beside the system's roots.
    pub(super) extra_ca: Option<String>,
    /// An HTTP proxy for callbacks, such as `http://proxy.internal:3128`.
    pub(super) proxy: Option<Concealed>,
    /// In the SEP-3415 dialect, a callback that its origin's receiver document lists gets no challenge.
    pub(super) receiver_documents: bool,
    /// Logs every attempt whole. For development.
    pub(super) log_attempts: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Limits {
    /// Live webhook subscriptions. The default is 1000.
    pub(super) subscriptions_per_principal: Option<usize>,
    /// Open streams. The default is 100.
    pub(super) streams_per_principal: Option<usize>,
    /// Challenges to callbacks, for each principal. The default is 60.
    pub(super) challenges_per_minute: Option<usize>,
    /// The largest body at `/mcp`. The default is 4 MiB.
    pub(super) request_bytes: Option<usize>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Event {
    /// Up to 128 letters, digits or `. _ - : /`.
    pub(super) name: String,
    /// A model reads it to choose an event type.
    #[serde(default)]
    pub(super) description: String,
    /// Who may see its events.
    #[schemars(required)]
    pub(super) access: Option<Access>,
    /// A caller needs all of them.
    #[serde(default)]
    pub(super) scopes: Vec<String>,
    /// The top-level payload field that names the tenant, whose callers alone see the event. `false` shares it
    /// among all tenants. Required once a caller can have a tenant.
    pub(super) tenant: Option<Tenant>,
    /// With hook access: the top-level payload fields that say what an event is about.
    pub(super) resource: Option<Vec<String>>,
    /// Whether it has cursors and can be polled. The default is true.
    pub(super) replay: Option<bool>,
    /// Lists a second type, `<name>.digest`, which sends many of these events in one webhook.
    pub(super) digest: Option<Digest>,
    /// How arguments are compared with `data`. Any other must equal the payload field of its name.
    #[serde(default)]
    pub(super) filters: BTreeMap<String, Filter>,
    /// The JSON Schema of a subscriber's arguments: a table, or the path of a JSON file.
    #[schemars(extend("type" = ["object", "string"]))]
    pub(super) input_schema: Option<Value>,
    /// The JSON Schema of `data`: a table, or the path of a JSON file.
    #[schemars(extend("type" = ["object", "string"]))]
    pub(super) payload_schema: Option<Value>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    /// Letters, digits, `_` and `-`. It ends the source's URL, and starts the names of its event types.
    pub(super) name: String,
    /// Whose signatures and built-in event types it takes.
    pub(super) provider: Provider,
    /// The secret of its webhooks. While one is being changed, a list of the two.
    pub(super) secret: Option<Secrets>,
    /// In place of `secret` and `tenant`: each tenant gets a URL and a secret of its own, through the admin API.
    #[serde(default)]
    pub(super) connections: bool,
    /// With the provider `hmac`: how the sender signs.
    pub(super) signature: Option<Signature>,
    /// With the provider `poll` or `feed`: what to ask, and how often.
    pub(super) poll: Option<Poll>,
    /// For GitHub: fetches the deliveries that failed, as when the server was down. GitHub never sends them again.
    pub(super) catch_up: Option<CatchUp>,
    /// Points to a list, each item of which is mapped as a body of its own. `""` is the whole body.
    pub(super) items: Option<Pointer>,
    /// Where a body has its id. A webhook with the same id again is a repeat.
    pub(super) id: Option<Place>,
    /// Where a webhook has its kind, which mappings choose by.
    pub(super) kind: Option<Place>,
    /// When it expects to hear. It brings the event types `<name>.silent` and `<name>.resumed`.
    pub(super) expect: Option<Expect>,
    /// With the provider `web` or `clock`: the shortest period that a subscriber gets. The default is `1m`.
    pub(super) min_every: Option<Span>,
    /// Only these of its event types exist. Leave out the source's name, as in `["issue.*"]`.
    pub(super) types: Option<Vec<String>>,
    /// Whether all its event types have digests, unless a mapping of your own says otherwise.
    pub(super) digest: Option<bool>,
    /// Who may see its events.
    #[schemars(required)]
    pub(super) access: Option<Access>,
    /// A caller needs all of them.
    #[serde(default)]
    pub(super) scopes: Vec<String>,
    /// The tenant that its events and event types belong to. `false` shares them among all tenants. Required
    /// once a caller can have a tenant, unless the source has `connections`.
    pub(super) tenant: Option<Tenant>,
    /// For GitHub and GitLab: whether what outsiders write on a public repository or project reaches agents.
    pub(super) strangers: Option<Strangers>,
    /// For GitHub and GitLab: logins that are no strangers, whatever the provider says of them.
    pub(super) trusted: Option<Vec<String>>,
    /// Takes Slack's direct messages and GitLab's confidential items.
    #[serde(default)]
    pub(super) include_private: bool,
    /// JSON Pointers to what is removed from a body before anything is stored. A step may be `*` for any name, or
    /// `**` for any depth.
    #[serde(default)]
    pub(super) omit: Vec<Pointer>,
    /// With hook access: the fields that say what an event is about.
    pub(super) resource: Option<Vec<String>>,
    /// The principals who may see its events. Required with audience access.
    pub(super) audience: Option<Vec<String>>,
    /// Fields for all of its event types.
    #[serde(default)]
    pub(super) fields: BTreeMap<String, Field>,
    /// Filters for each of its event types that has their field.
    #[serde(default)]
    pub(super) filters: BTreeMap<String, SourceFilter>,
    /// Event types of your own. One replaces a built-in one of the same name.
    #[serde(default)]
    pub(super) events: Vec<Mapping>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Poll {
    /// From the start of one poll to the start of the next. The default is `1m`, and for a feed `5m`.
    pub(super) every: Option<Span>,
    /// When a poll is cut off. The default is `every`, but from `10s` to `1m`.
    pub(super) timeout: Option<Span>,
    /// A URL to GET.
    pub(super) url: Option<Concealed>,
    /// Headers for the URL, or for the upstream.
    #[serde(default)]
    pub(super) headers: BTreeMap<String, Concealed>,
    /// A program and its arguments, whose stdout is the answer. No shell reads them.
    pub(super) command: Option<Vec<String>>,
    /// A stdio MCP server of the source's own, as a program and its arguments. `tool` or `resource` is asked of it
    /// in place of the upstream, and it is served to nobody.
    pub(super) server: Option<Vec<String>>,
    /// Variables for the command or the server. It also gets ours, less those that hold our secrets.
    #[serde(default)]
    pub(super) env: BTreeMap<String, Concealed>,
    /// A tool of the upstream to call.
    pub(super) tool: Option<String>,
    /// The tool's arguments.
    pub(super) arguments: Option<serde_json::Map<String, Value>>,
    /// The URI of a resource of the upstream to read.
    pub(super) resource: Option<String>,
    /// JSON Pointers to what does not count as a change of an item. A step may be `*`.
    #[serde(default)]
    pub(super) ignore: Vec<Pointer>,
    /// A CSS selector. The visible text of that part of an HTML answer takes the answer's place.
    pub(super) selector: Option<String>,
    /// Each line of the answer, or of the text at `items`, is an item.
    #[serde(default)]
    pub(super) lines: bool,
    /// The most pages of a list that one poll reads, by `Link: rel="next"` within the same origin. The default is 10.
    pub(super) pages: Option<usize>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Expect {
    /// The longest time between two reports.
    pub(super) every: Option<Span>,
    /// In place of `every`: the times by which a report has come, as a cron line.
    pub(super) cron: Option<String>,
    /// The IANA zone of `cron`, such as `Europe/Paris`.
    pub(super) time_zone: Option<String>,
    /// How much later is still in time. The default is a tenth of `every`, and none for `cron`.
    pub(super) grace: Option<Span>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CatchUp {
    /// The repository that has the webhook, as `owner/name`.
    pub(super) repository: Option<String>,
    /// In place of `repository`: the organization that has the webhook.
    pub(super) organization: Option<String>,
    /// A token that may read its webhooks.
    pub(super) token: Concealed,
    /// The default is `https://api.github.com`.
    pub(super) api_url: Option<String>,
    /// How often to look. The default is `5m`.
    pub(super) every: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Access {
    /// Any signed-in caller.
    Authenticated,
    /// Only the principals that each event names.
    Audience,
    /// Your app decides, through `auth.hook`.
    Hook,
}
