//! Tests of the counts of usage.

use super::*;
use crate::time::Day;

contract!(each_event_is_counted_once_however_many_count_at_once);

async fn each_event_is_counted_once_however_many_count_at_once(store: Fixture) {
    let many = super::super::usage::STEP + 1;
    store.publish((0..many).map(|id| event("a", "t", id))).await;
    store.publish([event("a", "t", 0), event("", "t", 0)]).await;
    let head = store.latest().await.unwrap();
    tokio::try_join!(
        store.count_events_through(head),
        store.count_events_through(head)
    )
    .unwrap();

    let query = UsageQuery {
        tenant: None,
        from: (Day(0), String::new()),
        until: Day(i64::MAX),
        limit: 10,
    };
    let rows = store.usage(query).await.unwrap();
    let events = |tenant| {
        rows.iter()
            .filter(|it| it.tenant == tenant)
            .map(|it| it.events)
            .sum::<i64>()
    };
    assert_eq!([events("a"), events("")], [many as i64, 1]);
}
