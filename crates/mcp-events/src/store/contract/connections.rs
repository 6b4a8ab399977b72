//! Tests of sources' connections.

use super::*;

contract!(connections_are_limited_listed_changed_and_deleted);

async fn connections_are_limited_listed_changed_and_deleted(store: Fixture) {
    for (id, source, tenant, is_added) in [
        ("c1", "s", "a", true),
        ("c2", "s", "a", true),
        ("c3", "s", "a", false),
        ("c4", "s", "b", true),
        ("c5", "t", "a", true),
    ] {
        let new = NewConnection {
            id: id.into(),
            source: source.into(),
            tenant: Tenant::new(tenant).unwrap(),
            secrets: vec![0],
            created_at: WallTime::EPOCH,
        };
        assert_eq!(
            store.add_connection(new, 2).await.unwrap(),
            is_added,
            "{id}"
        );
    }
    let ids = async |source: Option<&str>, tenant, before| {
        let query = ConnectionQuery {
            source: source.map(Into::into),
            tenant: Tenant::new(tenant),
            before,
            limit: 3,
        };
        Vec::from_iter(
            store
                .connections(query)
                .await
                .unwrap()
                .into_iter()
                .map(|it| it.id),
        )
    };
    assert_eq!(ids(Some("s"), "a", i64::MAX).await, ["c2", "c1"]);
    assert_eq!(ids(None, "", i64::MAX).await, ["c5", "c4", "c2"]);
    let second = store.connection("c2").await.unwrap().unwrap();
    assert_eq!(ids(None, "", second.key).await, ["c1"]);
    assert_eq!(store.count_connections("s").await.unwrap(), 3);

    for (is, is_swapped) in [(1, true), (2, false)] {
        let swapped = store.swap_connection_secrets("c4", vec![0], vec![is]).await;
        assert_eq!(swapped.unwrap(), is_swapped);
    }
    assert!(!store.delete_connection("t", "c4").await.unwrap());
    assert!(store.delete_connection("s", "c1").await.unwrap());
    assert_eq!(
        store
            .delete_connections_of(&Tenant::new("a").unwrap())
            .await
            .unwrap(),
        2
    );
    assert_eq!(store.connection("c4").await.unwrap().unwrap().secrets, [1]);
}
