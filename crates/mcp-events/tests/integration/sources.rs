//! The handle for a source.

use mcp_events::report::{Paging, RefusalFilter};
use mcp_events::{Catalog, Events, NewEvent, StaticTokens};
use serde_json::json;

#[tokio::test]
async fn a_sources_event_that_does_not_fit_the_catalog_is_noted_as_a_refusal() {
    let directory = tempfile::tempdir().unwrap();
    let store = directory.path().join("events.db").display().to_string();
    let events = Events::builder(store, Catalog::new([]).unwrap(), StaticTokens::default());
    let events = events.open().await.unwrap();

    let event = NewEvent::new("unknown", &json!({})).unwrap();
    let published = events.source("code").publish(vec![event]).await;
    assert!(published.is_err());

    let (filter, paging) = (RefusalFilter::default(), Paging::default());
    let refusals = events.refusals(&filter, &paging).await.unwrap().items;
    assert_eq!(refusals.len(), 1);
    assert_eq!(refusals[0].source.as_deref(), Some("code"));
    assert!(refusals[0].cause.contains("no event type"), "{refusals:?}");
}
