//! Getting and renewing a certificate by ACME (RFC 8555).
//!
//! The challenge is TLS-ALPN-01, which the public listener answers itself, so only port 443 has to be open. The leader
//! orders the certificate. The challenge and the certificate go through the store, since the authority's request may
//! reach any node.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Error, HttpClient,
    Identifier, NewAccount, NewOrder, OrderStatus, Problem, RetryPolicy,
};
use jiff::Timestamp;
use mcp_events::Events;
use mcp_events_util::backoff::Backoff;
use mcp_events_util::net;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;
use tower::BoxError;

use super::{Certificate, Certificates};
use crate::config::Acme;

/// How often each node reads the store.
const INTERVAL: Duration = Duration::from_secs(1);
/// The pauses after failed orders double from the first to the longest. Let's Encrypt allows five failed validations in
/// an hour, and one more every twelve minutes.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PATIENCE: RetryPolicy = RetryPolicy::new().timeout(Duration::from_secs(120));

/// A stored format: the state for one host name at one authority.
#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The credentials of the account, as `instant_acme` writes them, and the email address that it was made with.
    account: Option<Value>,
    email: Option<String>,
    /// The hash that answers the challenge under way.
    challenge: Option<[u8; 32]>,
    /// The certificate chain and its private key, in PEM.
    pem: Option<(String, String)>,
}

impl State {
    fn certificate(&self) -> Option<Certificate> {
        let (chain, key) = self.pem.as_ref()?;
        Certificate::from_pem(chain, key).ok()
    }
}

pub(crate) struct Renewer {
    pub(crate) events: Events,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) acme: Acme,
}

impl Renewer {
    pub(crate) async fn run(self) {
        tokio::join!(self.follow(), self.renew());
    }

    /// Keeps the listener's certificate and challenge as the store has them.
    async fn follow(&self) {
        let mut known = None;
        loop {
            // A store that fails is reported by the engine, and the listener keeps what it has.
            if let Ok((version, state)) = self.read().await
                && known.replace(version) != Some(version)
            {
                let answer = state
                    .challenge
                    .and_then(|hash| answer(&self.acme.domain, &hash).ok());
                *self.certificates.challenge.write() = answer;
                if let Some(certificate) = state.certificate() {
                    self.certificates.set(certificate);
                }
            }
            sleep(INTERVAL).await;
        }
    }

    async fn renew(&self) {
        let Acme {
            domain, directory, ..
        } = &self.acme;
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            let mut pause = INTERVAL;
            if self.is_due().await {
                tracing::info!("asking {directory} for a certificate for {domain}");
                match self.order().await {
                    Ok(()) => backoff.reset(),
                    Err(error) => {
                        pause = backoff.next_pause();
                        let (cause, minutes) = (self.explain(&error), pause.as_secs() / 60);
                        tracing::error!(
                            "cannot get a certificate for {domain}: {cause}. The next try is in {minutes} min"
                        );
                    }
                }
            }
            sleep(pause).await;
        }
    }

    async fn is_due(&self) -> bool {
        let is_due = |it: Option<Certificate>| it.is_none_or(|it| it.is_due(Timestamp::now()));
        // The listener's copy is asked first, which spares the store. It may not have the newest certificate yet.
        let current = self.certificates.current.borrow().clone();
        self.events.is_leader()
            && is_due(current)
            && self
                .read()
                .await
                .is_ok_and(|(_, state)| is_due(state.certificate()))
    }

    async fn order(&self) -> Result<(), BoxError> {
        let account = self.account().await?;
        let names = [Identifier::Dns(self.acme.domain.clone())];
        let mut order = match account.new_order(&NewOrder::new(&names)).await {
            Err(Error::Api(problem))
                if matches!(kind(&problem), "accountDoesNotExist" | "unauthorized") =>
            {
                self.update(|state| state.account = None).await?;
                self.account()
                    .await?
                    .new_order(&NewOrder::new(&names))
                    .await?
            }
            order => order?,
        };
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Valid {
                continue;
            }
            let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
            let mut challenge = challenge.ok_or("the authority does not offer TLS-ALPN-01")?;
            let hash = challenge.key_authorization().digest().as_ref().try_into()?;
            self.update(|state| state.challenge = Some(hash)).await?;
            // Wait until every node has read the challenge.
            sleep(2 * INTERVAL).await;
            challenge.set_ready().await?;
        }
        let status = order.poll_ready(&PATIENCE).await;
        if !matches!(status, Ok(OrderStatus::Ready)) {
            // Only the challenge says why a validation failed.
            let mut order = account.order(order.url().into()).await?;
            if let Some(authorization) = order.authorizations().next().await.transpose()?
                && let Some(problem) = authorization
                    .challenges
                    .iter()
                    .find_map(|it| it.error.clone())
            {
                return Err(Error::Api(problem).into());
            }
            return Err(format!("the order is {:?}", status?).into());
        }
        let key = order.finalize().await?;
        let chain = order.poll_certificate(&PATIENCE).await?;
        let certificate = Certificate::from_pem(&chain, &key);
        let certificate =
            certificate.map_err(|(part, problem)| format!("the new {part} {problem}"))?;
        // An authority issues only a few certificates a week for one name, so nothing from here on leads to a new order.
        let pem = Some((chain, key));
        while let Err(cause) = self
            .update(|state| (state.challenge, state.pem) = (None, pem.clone()))
            .await
        {
            tracing::error!(%cause, "cannot store the new certificate yet");
            sleep(10 * INTERVAL).await;
        }
        if certificate.is_due(Timestamp::now()) {
            tracing::error!("the new certificate seems old already; check this machine's clock");
            sleep(24 * LONGEST_PAUSE).await;
        }
        Ok(())
    }

    /// Returns the stored account, or makes one.
    async fn account(&self) -> Result<Account, BoxError> {
        let Acme {
            email, directory, ..
        } = &self.acme;
        let client = net::client_builder(true)
            .user_agent(concat!("mcp-events/", env!("CARGO_PKG_VERSION")))
            .timeout(REQUEST_TIMEOUT);
        let builder =
            Account::builder_with_http(Box::new(Http(client.build().map_err(net::cause)?)));
        let (_, state) = self.read().await?;
        if let Some(credentials) = state.account.filter(|_| state.email == *email) {
            return Ok(builder
                .from_credentials(serde_json::from_value(credentials)?)
                .await?);
        }
        let contact = email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = contact.as_deref();
        let new = NewAccount {
            contact: contact.as_slice(),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) = builder.create(&new, directory.to_string(), None).await?;
        let credentials = serde_json::to_value(credentials)?;
        self.update(|state| (state.account, state.email) = (Some(credentials), email.clone()))
            .await?;
        Ok(account)
    }

    /// Says what went wrong, and what most likely caused it.
    fn explain(&self, error: &BoxError) -> String {
        let Some(Error::Api(problem)) = error.downcast_ref() else {
            return error.to_string();
        };
        let domain = &self.acme.domain;
        let advice = match kind(problem) {
            "dns" => format!(
                "DNS has no address for {domain}, so add an A or AAAA record that points to this host"
            ),
            "connection" => format!(
                "port 443 is closed, so open it in the firewall, and check that DNS points {domain} to this host"
            ),
            "tls" | "unauthorized" | "incorrectResponse" | "malformed" => format!(
                "the authority did not reach this server, so check that DNS points {domain} to this host, that port 443 is open, and that no proxy or CDN ends TLS in front of it"
            ),
            "caa" => "a CAA record in DNS forbids this authority".into(),
            "rejectedIdentifier" => {
                "the authority does not issue for this name, which must be public".into()
            }
            "invalidContact" | "unsupportedContact" => {
                "the authority does not take tls.acme_email".into()
            }
            "rateLimited" => {
                "there have been too many tries, so wait, and keep the store between starts".into()
            }
            _ => "the authority refused".into(),
        };
        format!(
            "{advice}. It said {:?}",
            problem.detail.as_deref().unwrap_or(kind(problem))
        )
    }

    async fn read(&self) -> Result<(i64, State), BoxError> {
        let entry = self.events.key_values().get(&self.key()).await?;
        Ok(entry.map(|it| (it.version, it.value)).unwrap_or_default())
    }

    async fn update(&self, change: impl FnOnce(&mut State)) -> Result<(), BoxError> {
        let (version, mut state) = self.read().await?;
        change(&mut state);
        match self
            .events
            .key_values()
            .put(&self.key(), version, &state)
            .await?
        {
            true => Ok(()),
            false => Err("another node is ordering it too".into()),
        }
    }

    fn key(&self) -> String {
        format!("acme/{}/{}", self.acme.domain, self.acme.directory)
    }
}

/// Returns the last part of a problem's type, such as `dns`.
fn kind(problem: &Problem) -> &str {
    let urn = problem.r#type.as_deref().unwrap_or_default();
    urn.rsplit(':').next().unwrap_or_default()
}

/// Makes the self-signed certificate that answers a challenge.
fn answer(domain: &str, hash: &[u8; 32]) -> Result<Arc<CertifiedKey>, BoxError> {
    let mut params = rcgen::CertificateParams::new([domain.into()])?;
    params.custom_extensions = vec![rcgen::CustomExtension::new_acme_identifier(hash)];
    let key = rcgen::KeyPair::generate()?;
    let chain = vec![params.self_signed(&key)?.into()];
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key.into())?;
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

/// Lets `instant_acme` use our HTTP client, in place of a second one of its own.
struct Http(reqwest::Client);

impl HttpClient for Http {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let client = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let request = client.request(head.method, head.uri.to_string());
            let reply = request
                .headers(head.headers)
                .body(body.to_bytes())
                .send()
                .await;
            let reply = reply.map_err(|error| {
                let cause = format!("the authority cannot be reached; check tls.acme_directory and this host's outbound HTTPS: {}", net::cause(error));
                Error::Other(cause.into())
            })?;
            Ok(http::Response::from(reply).into())
        })
    }
}
