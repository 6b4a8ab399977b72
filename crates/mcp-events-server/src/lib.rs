//! The running server: the library's engine, with the config's listeners, sign-in and upstream around it.
//!
//! This crate is a part of the `mcp-events` binary. Its API may change in any release.

#![allow(missing_docs, reason = "only the workspace uses this crate")]
#![allow(
    missing_debug_implementations,
    reason = "many of its types hold secrets"
)]

mod admin;
mod auth;
mod child;
pub mod config;
mod dashboard;
mod gateway;
mod hook;
mod intake;
pub mod poll;
mod problem;
mod public;
mod sign_in;
mod sources;
mod tls;

use std::sync::Arc;

use mcp_events::{Events, OperationError};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::net::{self, Listener};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::auth::{Auth, SignInRule};
use self::sign_in::SignIn;
use self::sources::{ByName, Sources, Surroundings, Watcher};
use self::tls::{Certificates, Renewer};
use crate::config::{Config, Tls, UpstreamConfig};
use crate::poll::Upstream;

pub struct Server {
    /// Where this machine reaches each listener.
    pub url: String,
    pub admin_url: String,
    /// Where clients reach the public listener, with no slash at its end.
    pub base_url: String,
    events: Events,
    auth: Auth,
    sign_in: SignIn,
    /// `None` if the public listener is plain HTTP.
    certificates: Option<Arc<Certificates>>,
    sources: Sources,
    /// The config in force, to go back to if a reload fails.
    config: Config,
    stop: CancellationToken,
    listeners: TaskTracker,
    /// Stops the pollers and any child. They are stopped only after the requests in progress have finished.
    stop_background: CancellationToken,
    background: TaskTracker,
}

impl Server {
    pub async fn start(config: Config) -> Result<Self> {
        // Opening the store brings this config into force on every node. So whatever else can fail comes first.
        let certificates = config.tls.as_ref().map(|_| Arc::<Certificates>::default());
        let public = Listener::bind(&config.listen, config.listen_setting).await?;
        let public = public.with_tls(certificates.as_ref().map(Certificates::server_config));
        let local = match &config.also_listen {
            Some(address) => Some(Listener::bind(address, "listen").await?),
            None => None,
        };
        let admin = Listener::bind(&config.admin.listen, "admin.listen").await?;
        if let Some(UpstreamConfig::Url(url)) = &config.upstream {
            // The gateway's client cannot be built on a machine with no root certificates.
            net::client([url])?;
        }
        let local_url = local.as_ref().unwrap_or(&public).url();
        let base_url = config
            .public_url
            .as_ref()
            .map_or(local_url.as_str(), |url| url.as_str().trim_end_matches('/'));
        let resource = format!("{base_url}/mcp");
        let (auth, admin_runtime) = (Auth::new(&config, &resource)?, admin_runtime()?);
        let by_name = ByName::new(sources::by_name(&config.sources).into());
        let builder = builder(&config, &auth, by_name.clone())?;
        let events = builder.open().await.map_err(Failure::of_store)?;
        let sign_in = auth.start_sign_in(&events, base_url);
        sign_in.forget_removed().await;

        let (stop, listeners, admin_url) =
            (CancellationToken::new(), TaskTracker::new(), admin.url());
        let (stop_background, background) = (CancellationToken::new(), TaskTracker::new());
        let upstream = config
            .upstream
            .as_ref()
            .map(|it| Upstream::start(it, &stop_background, &background));
        let surroundings = Surroundings {
            base_url: base_url.into(),
            upstream: upstream.clone(),
            stop: stop_background.clone(),
            tasks: background.clone(),
        };
        let sources = Sources::new(&events, by_name, surroundings);
        let routers = (
            public::router(
                &config, &events, &auth, &sign_in, &sources, upstream, resource,
            )?,
            admin::router(&events, &auth, &sources, certificates.clone()),
        );
        tracing::info!(
            "serving MCP at {}://{}/mcp, and the admin API at http://{}",
            public.scheme(),
            public.address,
            admin.address
        );
        sources::warn_of_downtime(&events, &config.sources).await;
        sources.set(&config.sources);
        match config.tls.clone().zip(certificates.clone()) {
            Some((Tls::Files(certificate), certificates)) => certificates.set(certificate),
            Some((Tls::Acme(acme), certificates)) => {
                let renewer = Renewer {
                    events: events.clone(),
                    certificates,
                    acme,
                };
                background.spawn(
                    stop_background
                        .clone()
                        .run_until_cancelled_owned(renewer.run()),
                );
            }
            None => {}
        }
        if let Some(local) = local {
            listeners.spawn(local.serve(routers.0.clone(), stop.clone()));
        }
        listeners.spawn(public.serve(routers.0, stop.clone()));
        listeners.spawn_on(admin.serve(routers.1, stop.clone()), admin_runtime.handle());
        Ok(Self {
            base_url: base_url.into(),
            url: local_url,
            admin_url,
            events,
            auth,
            sign_in,
            certificates,
            sources,
            config,
            stop,
            listeners,
            stop_background,
            background,
        })
    }

    /// Resolves once clients can connect, which with ACME is when the first certificate has come.
    pub async fn reachable(&self) {
        if let Some(certificates) = &self.certificates {
            certificates.ready().await;
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Applies the new config's event types, sources, tokens and certificate files, and logs the outcome. If that
    /// fails, the old config stays.
    pub async fn reload(&mut self, config: Result<Config>) {
        const UNCHANGED: &str = "not reloaded, so the old event types, sources and tokens stay";
        let config = match config {
            Ok(config) => config,
            Err(failure) => return tracing::error!("{UNCHANGED}: {failure}"),
        };
        self.auth.set(&config);
        let outcome = match self.events.reload(config.catalog.clone()).await {
            outcome @ (Ok(_) | Err(OperationError::Unfinished { .. })) => outcome,
            Err(error) => {
                self.auth.set(&self.config);
                return tracing::error!("{UNCHANGED}: {error}");
            }
        };
        // A script may wait for the log line, so everything else changes first.
        self.sources.set(&config.sources);
        self.sign_in.forget_removed().await;
        if let (Some(Tls::Files(certificate)), Some(certificates)) =
            (&config.tls, &self.certificates)
        {
            certificates.set(certificate.clone());
        }
        self.config = config;
        match outcome {
            Ok(ended) => tracing::info!(
                "reloaded the event types, sources and tokens, which ended {ended} subscriptions; other keys need a restart"
            ),
            Err(unfinished) => tracing::error!("reloaded: {unfinished}"),
        }
    }

    /// Resolves if delivery has stopped for good. The process must then exit, so that its supervisor starts it again.
    pub async fn failed(&self) -> Failure {
        Failure::failed(self.events.failed().await)
    }

    /// Finishes the requests and attempts under way, and closes the store.
    pub async fn stop(self) {
        self.events.begin_shutdown();
        self.stop.cancel();
        self.listeners.close();
        self.listeners.wait().await;
        self.stop_background.cancel();
        self.background.close();
        self.background.wait().await;
        self.events.shutdown().await;
        tracing::info!("stopped");
    }
}

/// Builds a separate runtime for the admin listener, so that a publish does not queue behind a burst of deliveries. The
/// runtime is never dropped, because the connections that it opens go into shared pools.
fn admin_runtime() -> Result<&'static Runtime> {
    let threads = Handle::current().metrics().num_workers().div_ceil(2);
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("admin")
        .enable_all()
        .build();
    Ok(Box::leak(Box::new(runtime.map_err(Failure::failed)?)))
}

/// Opens a config's store with no listener, no source and no delivery.
pub async fn open_without_delivery(config: &Config) -> Result<Events> {
    // No token is presented, so the tokens' audience does not matter.
    let auth = Auth::new(config, "")?;
    let by_name = ByName::new(sources::by_name(&config.sources).into());
    let builder = builder(config, &auth, by_name)?.without_delivery();
    builder.open().await.map_err(Failure::of_store)
}

fn builder(config: &Config, auth: &Auth, sources: ByName) -> Result<mcp_events::Builder> {
    // Raise the limit on open files first, because the library sizes delivery by that limit.
    net::allow_many_files();
    let mut builder = Events::builder(&config.store, config.catalog.clone(), auth.clone())
        .watcher(Watcher::new(sources))
        .settings(config.settings.clone());
    if let Some(key) = &config.secret_key {
        builder = builder.secret_key(key);
    }
    if let Some(key) = &config.previous_secret_key {
        builder = builder.previous_secret_key(key);
    }
    if let Some(hook) = &config.hook {
        builder = builder.authorizer(hook::Hook::new(hook.clone())?);
    }
    Ok(builder)
}

/// For `cargo fuzz`: runs the parsers of what a child or an upstream says.
#[cfg(fuzzing)]
pub fn fuzz_reply(text: &str) {
    child::id_in(text);
    gateway::challenge::parameter(text, "scope");
}
