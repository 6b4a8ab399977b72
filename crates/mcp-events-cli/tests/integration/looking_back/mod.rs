//! Looking back with no event id, and after a restart.

mod agreement;
mod events;
mod failures;
mod outcomes;
mod refusals;

fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// A moment that is later than all that has happened, and earlier than all that will.
async fn moment() -> String {
    crate::support::outlast(1).await;
    let now = jiff::Timestamp::now().to_string();
    crate::support::outlast(1).await;
    now
}
