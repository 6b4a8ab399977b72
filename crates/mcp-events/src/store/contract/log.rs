//! Tests of the log, and of what polled sources have seen.

use std::time::Duration;

use super::*;

contract!(
    an_id_is_a_duplicate_only_within_its_type_and_tenant,
    an_identity_gives_a_repeat_the_first_id,
    a_state_that_returns_is_no_repeat,
    a_scan_reads_exactly_its_scope_in_either_direction,
    a_read_stops_at_its_size_in_bytes,
    an_erased_event_keeps_only_its_position,
    retention_never_passes_the_checkpoint,
    a_poll_from_an_old_version_stores_nothing,
);

async fn everything(store: &Fixture) -> LogPage {
    let scan = Scan::forward(Scope::All, Position::START, Position::MAX, 100);
    store.read(scan).await.unwrap()
}

async fn an_id_is_a_duplicate_only_within_its_type_and_tenant(store: Fixture) {
    let events = || {
        [("a", "t"), ("b", "t"), ("", "t"), ("a", "u"), ("a", "t")]
            .map(|(tenant, name)| event(tenant, name, "e"))
    };
    assert_eq!(
        store.publish(events()).await,
        [false, false, false, false, true]
    );
    assert_eq!(store.publish(events()).await, [true; 5]);
    assert_eq!(positions(&everything(&store).await), [1, 2, 3, 4]);
    for (tenant, name, position) in [
        ("b", "t", Some(2)),
        ("c", "t", Some(3)),
        ("", "t", Some(3)),
        ("b", "u", None),
    ] {
        let found = store
            .find(name, "e", Tenant::new(tenant).as_ref())
            .await
            .unwrap();
        assert_eq!(
            found.map(|(event, _)| event.position.0),
            position,
            "{tenant} {name}"
        );
    }
}

async fn an_identity_gives_a_repeat_the_first_id(store: Fixture) {
    for (id, earlier) in [("first", None), ("second", Some("first"))] {
        let identified = Unstored {
            identity: Some(Identity {
                key: "same".into(),
                subject: None,
                state: None,
            }),
            ..event("a", "t", id)
        };
        let appended = store.append(vec![identified]).await.unwrap().remove(0);
        assert_eq!(
            (appended.is_duplicate, appended.earlier_id.as_deref()),
            (earlier.is_some(), earlier)
        );
    }
}

async fn a_state_that_returns_is_no_repeat(store: Fixture) {
    // Each is an event's id, its identity, the state that it reports, and whether it is a duplicate.
    let history = [
        ("0", "on", None, false),
        ("1", "off", Some("off"), false),
        ("2", "on", Some("on"), false),
        ("3", "on too", Some("on"), false),
        ("4", "on", Some("on"), true),
        ("5", "on too", Some("on"), true),
        ("1", "off", Some("off"), true),
        ("6", "on", Some("on"), true),
        ("7", "off", Some("off"), false),
    ];
    let identified =
        |tenant: &str, (id, key, state, _): (&str, &str, Option<&str>, bool)| Unstored {
            identity: Some(Identity {
                key: format!("{tenant} {key}"),
                subject: state.map(|_| tenant.into()),
                state: state.map(Into::into),
            }),
            ..event(tenant, "t", id)
        };
    for step in history {
        let appended = store.append(vec![identified("a", step)]).await.unwrap();
        assert_eq!(appended[0].is_duplicate, step.3, "{step:?}");
    }
    let batch = Vec::from_iter(history[..6].iter().map(|step| identified("b", *step)));
    for (appended, step) in store.append(batch).await.unwrap().iter().zip(history) {
        assert_eq!(appended.is_duplicate, step.3, "{step:?}");
    }
}

async fn a_scan_reads_exactly_its_scope_in_either_direction(store: Fixture) {
    let mut random = fastrand::Rng::with_seed(1);
    let partitions = Vec::from_iter(
        ["", "a", "b"]
            .into_iter()
            .flat_map(|tenant| [(tenant, "t"), (tenant, "u")]),
    );
    let log = Vec::from_iter((0..200).map(|_| *random.choice(&partitions).unwrap()));
    let events = log
        .iter()
        .zip(0..)
        .map(|(&(tenant, name), id)| event(tenant, name, id));
    store.publish(events.collect::<Vec<_>>()).await;
    assert_eq!(
        store.event_names(&Tenant::new("a").unwrap()).await.unwrap(),
        ["t", "u"]
    );

    for _ in 0..100 {
        let mut chosen = partitions.clone();
        let scope = match random.u8(..4) {
            0 => Scope::All,
            1 => {
                chosen.retain(|&(_, name)| name == "u");
                Scope::Type("u".into())
            }
            _ => {
                chosen.retain(|_| random.bool());
                let partition = |&(tenant, name): &(&str, &str)| Partition {
                    tenant: Tenant::new(tenant),
                    name: name.into(),
                };
                Scope::Partitions(chosen.iter().map(partition).collect())
            }
        };
        let (after, through) = (random.i64(0..100), random.i64(100..=200));
        let scan = Scan {
            newest_first: random.bool(),
            ..Scan::forward(
                scope,
                Position(after),
                Position(through),
                random.usize(1..80),
            )
        };
        let mut expected = Vec::from_iter(
            (after + 1..=through).filter(|&it| chosen.contains(&log[it as usize - 1])),
        );
        if scan.newest_first {
            expected.reverse();
        }
        let (read, searched) = (
            store.read(scan.clone()).await,
            store.search_log(scan.clone(), None).await,
        );
        for log_page in [read.unwrap(), searched.unwrap()] {
            assert_eq!(
                positions(&log_page),
                expected[..scan.limit.min(expected.len())],
                "{scan:?}"
            );
            // A page that is exactly full may or may not be marked as cut.
            assert!(
                expected.len() == scan.limit || log_page.cut == (expected.len() > scan.limit),
                "{scan:?}"
            );
        }
    }
}

async fn a_read_stops_at_its_size_in_bytes(store: Fixture) {
    let large = |id| {
        let mut large = event("a", "t", id);
        large.event.data = json!({ "text": "x".repeat(LogPage::MAX_BYTES / 4) }).to_string();
        large
    };
    store.publish((0..6).map(large)).await;
    let own = Scope::Partitions(Partition::visible_to(Tenant::new("a"), "t").collect());
    for scope in [Scope::All, own] {
        let log_page = store
            .read(Scan::forward(scope, Position::START, Position::MAX, 100))
            .await
            .unwrap();
        assert_eq!(
            (positions(&log_page), log_page.cut),
            (vec![1, 2, 3, 4], true)
        );
    }
}

async fn an_erased_event_keeps_only_its_position(store: Fixture) {
    store
        .publish([event("a", "t", "e"), event("b", "t", "e")])
        .await;
    let first = store.pick(vec![Position(1)]).await.unwrap().events;
    assert_eq!(store.tombstone(first).await.unwrap(), 1);
    let events = everything(&store).await.events;
    assert!(events[0].is_erased() && events[0].tenant.is_none() && !events[1].is_erased());
    let scan = Scan::forward(Scope::All, Position::START, Position::MAX, 100);
    assert_eq!(positions(&store.search_log(scan, None).await.unwrap()), [2]);
    assert_eq!(
        store
            .publish([event("a", "t", "e"), event("b", "t", "e")])
            .await,
        [false, true]
    );
}

async fn retention_never_passes_the_checkpoint(store: Fixture) {
    store.publish((0..5).map(|id| event("", "t", id))).await;
    let later = WallTime::now() + Duration::from_secs(10);
    assert_eq!(
        store.position_before(WallTime::EPOCH).await.unwrap(),
        Position(0)
    );
    assert_eq!(store.position_before(later).await.unwrap(), Position(5));
    store.save(1, Checkpoint::default()).await;
    assert_eq!(
        store.trim(later).await.unwrap().through,
        Position(0),
        "usage has counted none"
    );
    store.count_events().await.unwrap();
    for routed in [3, 5] {
        store.save(routed, Checkpoint::default()).await;
        assert_eq!(store.trim(later).await.unwrap().through, Position(routed));
        let log_page = everything(&store).await;
        assert_eq!(
            (positions(&log_page), log_page.trimmed.0),
            (Vec::from_iter(routed + 1..=5), routed)
        );
    }
    // After the log has been emptied, its event ids are forgotten, but positions do not start again.
    assert_eq!(store.publish([event("", "t", 0)]).await, [false]);
    assert_eq!(store.latest().await.unwrap(), Position(6));
}

async fn a_poll_from_an_old_version_stores_nothing(store: Fixture) {
    for (version, item, is_stored) in [(0, 1, true), (0, 2, false), (1, 3, true)] {
        let change = SeenChange {
            source: "s".into(),
            version,
            note: String::new(),
            items: vec![(item, Some(9))],
        };
        let appended = store.append_seen(change, vec![event("", "t", item)]).await;
        assert_eq!(appended.unwrap().is_some(), is_stored);
    }
    let mut seen = store.seen("s", None).await.unwrap().unwrap();
    seen.items.sort();
    assert_eq!((seen.version, seen.items), (2, vec![(1, 9), (3, 9)]));
    assert!(store.seen("s", Some(2)).await.unwrap().is_none());
    assert_eq!(store.latest().await.unwrap(), Position(2));
}
