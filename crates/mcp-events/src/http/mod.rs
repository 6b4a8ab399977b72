//! The tower layer, which wraps an MCP service (the inner service). It answers `events/*` and the read tools itself,
//! adds events to the inner service's capabilities, and passes all other requests through.

mod admission;
mod allowlist;
mod batch;
mod budget;
mod check;
mod cors;
mod event_frame;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod inner;
mod layer;
mod listen;
mod methods;
mod reply;
mod request;
mod session;
mod standalone;
mod tools;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::ORIGIN;
use http::{Method, Request, Response};
use http_body_util::Full;
use http_body_util::combinators::UnsyncBoxBody;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service};

pub use self::check::{CheckedRequest, check_mirrored, check_request};
use self::inner::Inner;
pub use self::layer::EventsLayer;
use self::request::{Call, Message};
use self::session::Session;
use self::standalone::Standalone;
use self::tools::Clashes;
use crate::access::Caller;
use crate::protocol::Error;
use crate::time::WallTime;

type Body = UnsyncBoxBody<Bytes, BoxError>;
type InnerService = BoxCloneSyncService<Request<Full<Bytes>>, Response<Body>, Infallible>;

/// An MCP endpoint with events. Mount it at the endpoint's path, for every HTTP method.
#[derive(Clone, Debug)]
pub struct EventsService(Arc<Endpoint>);

#[derive(Debug)]
struct Endpoint {
    layer: EventsLayer,
    inner: InnerService,
    clashes: Clashes,
}

impl<B> Service<Request<B>> for EventsService
where
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<UnsyncBoxBody<Bytes, BoxError>>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let endpoint = self.0.clone();
        Box::pin(async move { Ok(endpoint.serve(request).await) })
    }
}

impl Endpoint {
    async fn serve<B>(self: Arc<Self>, request: Request<B>) -> Response<Body>
    where
        B: http_body::Body<Error: Into<BoxError>>,
    {
        let (head, body) = request.into_parts();
        let base = match admission::check_site(&self.layer, &head) {
            Ok(base) => base,
            Err(unadmitted) => return unadmitted.into_response(),
        };
        let origin = head.headers.get(ORIGIN).cloned();
        let mut response = match cors::preflight(&head) {
            Some(response) => response,
            None => match admission::admit(&self.layer, &base, head, body).await {
                Ok((caller, request, _room)) => self.serve_admitted(caller, request).await,
                Err(unadmitted) => unadmitted.into_response(),
            },
        };
        if let Some(origin) = origin {
            cors::allow(origin, response.headers_mut());
        }
        response
    }

    async fn serve_admitted(
        self: Arc<Self>,
        caller: Caller,
        mut request: Request<Bytes>,
    ) -> Response<Body> {
        let keys = &self.layer.events.engine().keys;
        let Some(session) = Session::open(keys, &caller, request.headers_mut()) else {
            return session::not_found();
        };
        // A GET opens the session's stream of notifications, which never ends by itself. Cut the stream off when the
        // caller's token expires.
        let time_left = caller
            .time_left()
            .filter(|_| request.method() == Method::GET);
        let mut response = if batch::is_batch(&request) {
            Box::pin(batch::serve(self.clone(), caller, request)).await
        } else {
            self.clone().serve_one(caller, request).await
        };
        session.seal(response.headers_mut());
        match time_left {
            Some(time_left) => response.map(|body| reply::ended_after(time_left, body)),
            None => response,
        }
    }

    async fn serve_one(self: Arc<Self>, caller: Caller, request: Request<Bytes>) -> Response<Body> {
        let began = WallTime::now();
        let inner = Inner {
            service: self.inner.clone(),
            request,
        };
        let message = Some(&inner.request).filter(|request| request.method() == Method::POST);
        let Some(message) = message.and_then(|request| Message::parse(request.body()).ok()) else {
            return inner.forward().await;
        };
        let is_ours = match message.method.as_str() {
            "server/discover" | "initialize" | "tools/list" | "subscriptions/listen" => true,
            "tools/call" => message
                .name()
                .is_some_and(|name| tools::NAMES.contains(&name.as_str())),
            method => method.starts_with("events/"),
        };
        if message.id.is_none() && message.method.starts_with("events/") {
            // Drop an `events/*` message with no id. It could hold a webhook secret, which the inner service must not
            // see.
            return reply::empty_response(http::StatusCode::ACCEPTED);
        }
        if message.id.is_none() {
            return inner.notify().await;
        }
        if !is_ours {
            return inner.forward().await;
        }
        let call = match Call::new(&message, inner.request.headers(), &self.layer.dialects) {
            Ok(call) => call,
            Err(refused) => {
                self.record_refusal(&caller, began, &message, &refused.error);
                return refused.response;
            }
        };
        let (engine, reply) = (self.layer.events.engine(), call.reply.clone());
        let answer = match call.method.as_str() {
            "server/discover" | "initialize" => Ok(inner.introduce(&call).await),
            "tools/list" => Ok(tools::list(self, inner, call).await),
            "tools/call" => tools::call(&self, &caller, inner, &call).await,
            "subscriptions/listen" => listen::open(engine, caller, inner, &call).await,
            method => {
                let headers = inner.request.headers();
                let required = self
                    .layer
                    .dialects
                    .requires_routing_headers(&call.client(headers));
                match method {
                    "events/list" => methods::list(&engine, &caller, &call, headers),
                    "events/subscribe" | "events/unsubscribe" | "events/poll" | "events/stream" => {
                        let answer =
                            methods::call(&engine, caller.clone(), &call, headers, required);
                        let answer = answer.await;
                        answer.inspect_err(|error| {
                            self.record_refusal(&caller, began, &message, error)
                        })
                    }
                    _ => Err(Error::MethodNotFound),
                }
            }
        };
        answer.unwrap_or_else(|error| reply.error(&error))
    }

    fn record_refusal(
        &self,
        caller: &Caller,
        began: WallTime,
        message: &Message<'_>,
        error: &Error,
    ) {
        let wants_events = matches!(
            message.method.as_str(),
            "events/subscribe" | "events/poll" | "events/stream"
        );
        // Skip a failed challenge: the engine has already recorded it, with the full cause that the client is not told.
        if wants_events && !matches!(error, Error::Callback(_)) {
            let (engine, name) = (&self.layer.events.engine(), message.name());
            engine.record_refused_request(caller, began, name.as_deref(), &error.to_string());
        }
    }
}
