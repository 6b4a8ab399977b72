//! Tests of checkpoints, and of what an operator reads from them.

use super::*;
use crate::report::StateFilter;

contract!(
    spilled_retries_come_back_soonest_first,
    a_given_up_delivery_is_listed_until_it_is_resent,
    a_closed_digest_is_found_by_position_and_by_id,
    a_checkpoint_after_the_end_leaves_the_queue_as_it_was,
);

async fn subscribed(store: &Fixture) -> Key {
    store.publish((1..=5).map(|id| event("a", "t", id))).await;
    store.start(params("a", "s")).await
}

async fn spilled_retries_come_back_soonest_first(store: Fixture) {
    let key = subscribed(&store).await;
    let retry = |position, due| Retry {
        position: Position(position),
        attempts: 1,
        due: WallTime(due),
    };
    let spilled = vec![(key, vec![retry(1, 30), retry(2, 20), retry(3, 10)])];
    store
        .save(
            5,
            Checkpoint {
                spilled,
                ..Checkpoint::default()
            },
        )
        .await;
    let query = SpillQuery {
        key,
        due_by: WallTime(25),
        limit: 10,
    };
    let page = store.spill(query).await.unwrap();
    assert_eq!(page.retries, [retry(3, 10), retry(2, 20)]);
    assert_eq!(
        page.rest.map(|it| (it.lowest.0, it.next_due.0)),
        Some((1, 30))
    );
    let reloaded = vec![(key, Position(3))];
    store
        .save(
            5,
            Checkpoint {
                reloaded,
                ..Checkpoint::default()
            },
        )
        .await;
    assert_eq!(store.spill(query).await.unwrap().retries, [retry(2, 20)]);
}

async fn a_given_up_delivery_is_listed_until_it_is_resent(store: Fixture) {
    let (key, position) = (subscribed(&store).await, Position(2));
    let missed = vec![MissedDelivery {
        key,
        position,
        kind: MissKind::GivenUp,
        cause: "410".into(),
        at: WallTime::now(),
    }];
    store
        .save(
            5,
            Checkpoint {
                missed,
                ..Checkpoint::default()
            },
        )
        .await;
    let count = async |tenant, id: &str| {
        let filter = Deliveries {
            tenant: Tenant::new(tenant),
            event_id: Some(id.into()),
            ..Deliveries::default()
        };
        store
            .given_up(filter, Order::Resending, 10)
            .await
            .unwrap()
            .len()
    };
    assert_eq!(
        [
            count("a", "2").await,
            count("b", "2").await,
            count("a", "3").await
        ],
        [1, 0, 0]
    );
    let resent = vec![(key, position)];
    store
        .save(
            5,
            Checkpoint {
                resent,
                ..Checkpoint::default()
            },
        )
        .await;
    assert_eq!(count("a", "2").await, 0);
}

async fn a_closed_digest_is_found_by_position_and_by_id(store: Fixture) {
    let key = subscribed(&store).await;
    let digest = Digest {
        id: "d".into(),
        first: Position(2),
        through: Position(4),
        closed_at: WallTime(7),
        withheld: vec![Position(3)],
    };
    let digests = vec![(key, digest.clone())];
    store
        .save(
            5,
            Checkpoint {
                digests,
                ..Checkpoint::default()
            },
        )
        .await;
    assert_eq!(store.digest(key, Position(4)).await.unwrap(), Some(digest));
    assert_eq!(
        store.find_digest("d").await.unwrap(),
        Some((key, Position(2)))
    );
}

async fn a_checkpoint_after_the_end_leaves_the_queue_as_it_was(store: Fixture) {
    let key = subscribed(&store).await;
    let reaching = |position| Checkpoint {
        queues: vec![(key, Some(QueueRecord::starting_after(Position(position))))],
        ..Checkpoint::default()
    };
    store.save(5, reaching(2)).await;
    store
        .end(vec![(key, EndReason::Unsubscribed)], WallTime::now())
        .await
        .unwrap();
    store.save(5, reaching(4)).await;
    let search = Search {
        principal: None,
        principal_contains: Some("NN".into()),
        tenant: Tenant::new("a"),
        name: None,
        state: StateFilter::Ended,
        event_id: Some("3".into()),
        before: Key(i64::MAX),
        limit: 10,
    };
    let listed = store.search(search).await.unwrap().remove(0);
    assert_eq!(listed.queue, Some(QueueRecord::starting_after(Position(2))));
    assert_eq!(
        (listed.sought, listed.end.unwrap().position),
        (Some(Position(3)), Position(5))
    );
}
