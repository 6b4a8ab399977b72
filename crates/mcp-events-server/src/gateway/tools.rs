//! What the gateway must know of a stdio child's tools in order to serve a call.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use mcp_events_util::json::Members;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::versions::needs_wrapping;
use crate::child::Link;

/// How long a call waits for the gateway to list the tools. A child that is slower still gets the call.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Tools {
    by_name: Mutex<HashMap<String, Arc<Tool>>>,
    listed: OnceCell<()>,
}

#[derive(Default)]
pub(super) struct Tool {
    /// Whether its output is of a kind that only the stateless protocol allows.
    pub(super) is_wrapped: bool,
    /// The header that mirrors each argument with `x-mcp-header`, and the path to that argument.
    headers: Vec<(String, Vec<String>)>,
}

impl Tools {
    /// Notes the tools in a result of `tools/list`. Every list that passes through is noted, so a tool that changes is
    /// known as its callers know it.
    pub(super) fn note(&self, result: &Value) {
        for tool in result["tools"].as_array().into_iter().flatten() {
            let mut known = Tool {
                is_wrapped: needs_wrapping(&tool["outputSchema"]),
                headers: Vec::new(),
            };
            known.find_headers(&tool["inputSchema"], &[]);
            let name = tool["name"].as_str().unwrap_or_default();
            self.by_name.lock().insert(name.into(), known.into());
        }
    }

    /// Returns a tool. The first time that no list has shown one, this asks the child for its tools.
    pub(super) async fn get(&self, link: &Arc<Link>, name: &str) -> Arc<Tool> {
        let known = || self.by_name.lock().get(name).cloned();
        if known().is_none() {
            let list = async || {
                timeout(LIST_TIMEOUT, self.list(link))
                    .await
                    .unwrap_or_default()
            };
            self.listed.get_or_init(list).await;
        }
        known().unwrap_or_default()
    }

    async fn list(&self, link: &Arc<Link>) {
        let mut params = Members::default();
        while let Ok(result) = link.ask("tools/list", params.clone()).await {
            self.note(&result);
            if result["nextCursor"].is_null() {
                break;
            }
            params.set("cursor", &result["nextCursor"]);
        }
    }
}

impl Tool {
    fn find_headers(&mut self, schema: &Value, path: &[String]) {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let path = [path, std::slice::from_ref(name)].concat();
            self.find_headers(property, &path);
            if let Some(header) = property["x-mcp-header"].as_str() {
                self.headers.push((format!("Mcp-Param-{header}"), path));
            }
        }
    }

    /// Checks that a stateless call's headers say what its arguments say, since a proxy may have acted on the headers.
    pub(super) fn check_headers(
        &self,
        headers: &HeaderMap,
        params: &Members,
    ) -> Result<(), String> {
        for (header, path) in &self.headers {
            let (name, parents) = path.split_last().expect("a path has a step");
            let parent = parents
                .iter()
                .fold(params.object("arguments"), |it, step| it.object(step));
            mcp_events::check_mirrored(headers, header, &parent.get(name).unwrap_or_default())?;
        }
        Ok(())
    }
}
