//! One listener for all the event types that come by webhook.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use mcp_events::webhook::{Received, Secret};
use mcp_events_util::exit::Result;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use url::Url;

use super::follower::Progress;
use crate::{Callback, CallbackFlags};

/// Starts the listener, and returns each subscription's callback URL. Each gets its own path, because a `gap` or
/// `terminated` envelope does not name its event type.
pub(super) async fn serve(
    flags: &CallbackFlags,
    secret: &Secret,
    event_types: Vec<Arc<Progress>>,
) -> Result<Vec<Url>> {
    if event_types.is_empty() {
        return Ok(Vec::new());
    }
    let (listener, url) = flags.bind().await?;
    let mut urls = vec![url; event_types.len()];
    if event_types.len() > 1 {
        for (index, url) in urls.iter_mut().enumerate() {
            url.set_path(&format!("{}/{index}", url.path().trim_end_matches('/')));
        }
    }
    let routers: Arc<[Router]> = event_types
        .into_iter()
        .map(|progress| router(secret, progress))
        .collect();
    let by_path = async move |request: Request| {
        let index = request
            .uri()
            .path()
            .rsplit('/')
            .next()
            .and_then(|it| it.parse::<usize>().ok());
        let router = index
            .and_then(|index| routers.get(index))
            .unwrap_or(&routers[0]);
        router.clone().oneshot(request).await
    };
    tokio::spawn(listener.serve(Router::new().fallback(by_path), CancellationToken::new()));
    Ok(urls)
}

fn router(secret: &Secret, progress: Arc<Progress>) -> Router {
    let callback = Callback {
        secret: secret.clone(),
        wrong_echo: false,
    };
    callback.router(move |received, line| match received {
        Received::Message(message) => progress.take_webhook(message, line),
        Received::Challenge(_) | Received::Duplicate => true,
    })
}
