//! Derives an error's level, and the project and environment, which an alert's body gives only indirectly.

use serde_json::{Value, json};

use super::{at_least, list};

pub(super) fn derive(body: &Value) -> Value {
    let event = &body["data"]["event"];
    let level = body["data"]["issue"]["level"]
        .as_str()
        .or(event["level"].as_str());
    // The event has its project only as a number. Its URL ends /projects/<organization>/<project>/events/<id>/.
    let project = event["url"]
        .as_str()
        .and_then(|url| url.split_once("/projects/")?.1.split('/').nth(1));
    let tag = list(&event["tags"])
        .iter()
        .find(|tag| tag[0] == "environment");
    json!({
        "level_at_least": level.and_then(at_least),
        "project": project,
        "environment": event["environment"].as_str().or(tag.and_then(|tag| tag[1].as_str())),
    })
}
