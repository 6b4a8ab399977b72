//! Calling a tool of the upstream, or reading one of its resources.

use mcp_events::Dialect;
use mcp_events_client::Client;
use mcp_events_util::json::Members;
use serde_json::Value;
use url::Url;

use super::{Fetcher, MAX_QUOTE, Upstream};

impl Fetcher {
    /// Sends a request to the upstream. Returns a tool's structured content if it has any, or else the
    /// text of the answer.
    pub(super) async fn ask_upstream(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<String, String> {
        let result = match self.upstream.clone() {
            Some(Upstream::Child(child)) => {
                let params = Members::parse(&params.to_string()).unwrap_or_default();
                let result = async { child.link().await?.ask(method, params).await };
                let whose = if self.poll_config.server.is_some() {
                    "the source's server"
                } else {
                    "the upstream"
                };
                result.await.map_err(|cause| format!("{whose} {cause}"))?
            }
            Some(Upstream::Url(url)) => self.call(url, method, params).await?,
            None => return Err("the upstream was added after the start; restart the server".into()),
        };
        let blocks = result["content"]
            .as_array()
            .or(result["contents"].as_array());
        if result["isError"] == true {
            return Err(format!(
                "the tool failed: {}",
                self.mask
                    .start_of(&text(blocks.map_or(&[], |it| it)), MAX_QUOTE)
            ));
        }
        match (&result["structuredContent"], blocks) {
            (Value::Null, Some(blocks)) if self.poll_config.lines => Ok(text(blocks)),
            (Value::Null, Some(blocks)) => Ok(list(blocks).unwrap_or_else(|| text(blocks))),
            (Value::Null, None) => Err(format!(
                "the upstream's answer has no content: {}",
                self.mask.start_of(&result.to_string(), MAX_QUOTE)
            )),
            (structured, _) => Ok(structured.to_string()),
        }
    }

    async fn call(&mut self, url: Url, method: &str, params: Value) -> Result<Value, String> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => {
                let mut session =
                    Client::over(self.client(&url, false)?, url, None, Dialect::Sep3415);
                session.token_setting = "poll.headers";
                session
                    .connect()
                    .await
                    .map_err(|failure| failure.to_string())?;
                session
            }
        };
        session.timeout = self.poll_config.timeout;
        let exchange = session
            .call(method, params)
            .await
            .map_err(|failure| failure.to_string())?;
        // Keep the session only after a success. After a failure, the upstream may have restarted and forgotten it.
        if exchange.status.is_success() {
            self.session = Some(session);
        }
        exchange
            .result()
            .cloned()
            .map_err(|failure| failure.to_string())
    }
}

/// Joins the blocks into a JSON array, if each holds a JSON object and there is not exactly one. Python's SDK gives
/// each item of an untyped list its own block.
fn list(blocks: &[Value]) -> Option<String> {
    let objects = blocks.iter().map(|block| {
        block["text"]
            .as_str()
            .filter(|text| Members::parse(text).is_some())
    });
    let objects = objects
        .collect::<Option<Vec<_>>>()
        .filter(|all| all.len() != 1)?;
    Some(format!("[{}]", objects.join(",")))
}

/// Joins the text of the blocks with line breaks. A block that is not text, such as an image, is written as its JSON.
fn text(blocks: &[Value]) -> String {
    let text = |block: &Value| {
        let text = block["text"]
            .as_str()
            .or(block["resource"]["text"].as_str());
        text.map_or_else(|| block.to_string(), str::to_owned)
    };
    Vec::from_iter(blocks.iter().map(text)).join("\n")
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use http::StatusCode;
    use http::header::AUTHORIZATION;
    use mcp_events_sources::{PollConfig, Provider, SourceConfig, Target};
    use mcp_events_util::net::Listener;
    use serde_json::json;
    use tokio_util::sync::CancellationToken;

    use super::*;

    /// Returns the error of a poll whose upstream gives this answer to every request.
    async fn cause(status: StatusCode, answer: Value) -> String {
        let listener = Listener::bind("127.0.0.1:0", "the test").await.unwrap();
        let upstream = Upstream::Url(listener.url().parse().unwrap());
        let router = Router::new().fallback(async move || (status, axum::Json(answer)));
        tokio::spawn(listener.serve(router, CancellationToken::new()));
        let mut poll_config = PollConfig::new(Target::Resource("status://now".into()));
        poll_config
            .headers
            .insert(AUTHORIZATION, "swordfish".parse().unwrap());
        let source = SourceConfig::new("it", Provider::Poll, mcp_events::Access::Authenticated);
        let source = source.polled(poll_config.clone()).unwrap();
        let (stop, tasks) = Default::default();
        let mut fetcher = Fetcher::new(&source, &poll_config, Some(upstream), &stop, &tasks);
        fetcher
            .ask_upstream("resources/read", json!({}))
            .await
            .unwrap_err()
    }

    #[tokio::test]
    async fn a_secret_at_the_end_of_a_quoted_answer_is_masked() {
        let secret_at = |start: usize| format!("{}swordfish", "x".repeat(start));
        for result in [
            json!({ "isError": true, "content": [{ "text": secret_at(MAX_QUOTE - 5) }] }),
            json!({ "a": secret_at(MAX_QUOTE - 5 - r#"{"a":""#.len()) }),
        ] {
            let cause = cause(StatusCode::OK, json!({ "result": result })).await;
            assert!(cause.contains("x***"), "{cause}");
        }
    }

    #[tokio::test]
    async fn a_401_advises_the_polls_headers() {
        let cause = cause(StatusCode::UNAUTHORIZED, json!({})).await;
        assert!(cause.ends_with("in poll.headers"), "{cause}");
    }
}
