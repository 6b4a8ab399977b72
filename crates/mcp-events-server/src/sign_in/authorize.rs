//! The authorization endpoint. GET shows the page, whose form POSTs the person's token to the same URL.
//!
//! There is no session or cookie, so every sign-in needs the token, and the request is checked again at the POST.
//! Anyone can register any redirect URI. So an error is shown with a link back to the client, and only a successful
//! sign-in redirects (RFC 9700, section 4.11.2).

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use http::header::{HOST, ORIGIN};
use http::{HeaderMap, StatusCode};
use mcp_events_util::web_url;
use url::Url;

use super::accounts::{Account, Kind};
use super::client::Client;
use super::documents::is_document_url;
use super::grant::{self, Grant};
use super::page::{Consent, ErrorPage};
use super::parameters::{Parameters, read_body};
use super::{OAuthError, SignIn, now, sha256};

/// An authorization request that has been checked.
struct Request {
    client_id: String,
    client: Client,
    code_challenge: String,
    redirect_uri: String,
    /// The redirect URI with the `state` and `iss` that every answer has.
    back: Url,
}

pub(super) async fn ask(
    State(sign_in): State<SignIn>,
    RawQuery(query): RawQuery,
) -> Result<Response, ErrorPage> {
    let query = query.unwrap_or_default();
    let request = sign_in.check_request(&query).await?;
    Ok(request.page(&sign_in, &query, None))
}

pub(super) async fn decide(
    State(sign_in): State<SignIn>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ErrorPage> {
    if !sign_in.is_from_our_page(&headers) {
        let error = OAuthError::new("invalid_request", "the form was sent from another site");
        return Err(sign_in.refuse(error, None));
    }
    let form = read_body(body).await;
    let form = Parameters::parse(&form.map_err(|error| sign_in.refuse(error, None))?);
    let query = query.unwrap_or_default();
    let request = sign_in.check_request(&query).await?;
    let token = form.required("token").unwrap_or_default().trim();
    let Some(account) = sign_in.accounts.read().of_token(token) else {
        sign_in.record("the token on the page is not one of auth.tokens with sign_in = true");
        let problem = "That token cannot sign in. Check that you copied all of it, and that it has sign_in = true.";
        let page = request.page(&sign_in, &query, Some(problem));
        return Ok((StatusCode::FORBIDDEN, page).into_response());
    };
    let code = sign_in.grant(&account, &request).await;
    let code = code.map_err(|error| sign_in.refuse(error, None))?;
    let mut back = request.back;
    back.query_pairs_mut().append_pair("code", &code);
    // This is a 303. With a 307, the browser would send the form, and so the token, on to the client.
    Ok(Redirect::to(back.as_str()).into_response())
}

impl SignIn {
    async fn check_request(&self, query: &str) -> Result<Request, ErrorPage> {
        let parameters = Parameters::parse(query.as_bytes());
        let request = self.identify(&parameters).await;
        let mut request = request.map_err(|error| self.refuse(error, None))?;
        let challenge = code_challenge(&parameters)
            .and_then(|challenge| parameters.check_resource(&self.site).map(|()| challenge));
        request.code_challenge =
            challenge.map_err(|error| self.refuse(error, Some(&request.back)))?;
        Ok(request)
    }

    /// Checks the client and its redirect URI. Until both are known to be good, no error may lead back to the client.
    async fn identify(&self, parameters: &Parameters) -> Result<Request, OAuthError> {
        let client_id = parameters.required("client_id")?;
        let client = self.client(client_id).await?;
        let asked = parameters.optional("redirect_uri")?;
        let mut back = client.redirect_uri(asked).ok_or_else(|| {
            let problem =
                "redirect_uri must be one that the client has listed, on HTTPS or loopback";
            OAuthError::new("invalid_request", problem)
        })?;
        let redirect_uri = back.to_string();
        let state = parameters.optional("state")?.map(|state| ("state", state));
        back.query_pairs_mut()
            .extend_pairs(state)
            .append_pair("iss", &self.site.issuer);
        Ok(Request {
            client_id: client_id.into(),
            client,
            code_challenge: String::new(),
            redirect_uri,
            back,
        })
    }

    async fn client(&self, id: &str) -> Result<Client, OAuthError> {
        if !is_document_url(id) {
            let problem = "client_id is neither registered here nor the URL of a metadata document";
            return Client::of_id(id).ok_or_else(|| OAuthError::new("invalid_client", problem));
        }
        self.documents.get(id).await.map_err(|cause| {
            self.record(&format!("a metadata document is not usable: {id:.200?}: {cause}"));
            let problem = "the client's metadata document is not usable; `mcp-events refusals` on the server says why";
            OAuthError::new("invalid_client", problem)
        })
    }

    /// Stores a grant, and returns its code.
    async fn grant(&self, account: &Account, request: &Request) -> Result<String, OAuthError> {
        let grant = Grant {
            client: sha256(&request.client_id),
            redirect_uri: request.redirect_uri.clone(),
            code_challenge: request.code_challenge.clone(),
            issued_at: now(),
            ..Grant::default()
        };
        let id = grant::create(&self.events, account, &grant).await?;
        if is_document_url(&request.client_id) {
            self.documents
                .keep(&request.client_id, &request.client)
                .await?;
        }
        grant::prune(&self.events, |_| true).await?;
        tracing::info!(
            principal = ?account.caller.principal(),
            client = ?request.client.name().unwrap_or_default(),
            at = %request.back.origin().ascii_serialization(),
            "a client was signed in"
        );
        Ok(account.issue(&self.site, Kind::Code, &id, 0))
    }

    /// Whether a form was posted by our own page, or by a program that is no browser.
    fn is_from_our_page(&self, headers: &HeaderMap) -> bool {
        let Some(origin) = headers.get(ORIGIN) else {
            return true;
        };
        let issuer = web_url(&self.site.issuer).map(|url| url.origin());
        origin.to_str().ok().and_then(web_url).is_some_and(|url| {
            Some(url.origin()) == issuer
                || headers.get(HOST).is_some_and(|it| it == url.authority())
        })
    }

    fn refuse(&self, error: OAuthError, back: Option<&Url>) -> ErrorPage {
        self.record(&error.description);
        ErrorPage {
            back: back.map(|back| Box::new(with_error(back, &error))),
            error,
        }
    }
}

impl Request {
    fn page(&self, sign_in: &SignIn, query: &str, problem: Option<&str>) -> Response {
        let denial = OAuthError::new("access_denied", "the sign-in was cancelled");
        let consent = Consent {
            server: &sign_in.site.issuer,
            name: self.client.name(),
            document: web_url(&self.client_id),
            cancel: with_error(&self.back, &denial),
            query,
            problem,
        };
        consent.into_response()
    }
}

/// Returns the PKCE challenge of a request for a code. Nothing else is offered, and there is no way around PKCE.
fn code_challenge(parameters: &Parameters) -> Result<String, OAuthError> {
    if parameters.required("response_type")? != "code" {
        let problem = "response_type must be code";
        return Err(OAuthError::new("unsupported_response_type", problem));
    }
    let challenge = parameters.required("code_challenge")?;
    let is_base64url = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_hash = challenge.len() == 43 && challenge.bytes().all(is_base64url);
    if parameters.optional("code_challenge_method")? != Some("S256") || !is_hash {
        let problem =
            "code_challenge_method must be S256, and code_challenge a SHA-256 hash in base64url";
        return Err(OAuthError::new("invalid_request", problem));
    }
    Ok(challenge.into())
}

fn with_error(back: &Url, error: &OAuthError) -> Url {
    let mut back = back.clone();
    back.query_pairs_mut()
        .append_pair("error", error.code)
        .append_pair("error_description", &error.description);
    back
}
