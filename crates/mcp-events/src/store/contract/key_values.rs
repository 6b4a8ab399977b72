//! Tests of the key-value table.

use super::*;

contract!(
    a_value_is_replaced_only_at_the_version_that_was_read,
    a_range_of_keys_is_read_in_the_order_of_their_bytes,
);

fn row(key: &str, version: i64, value: u8) -> KeyValue {
    KeyValue {
        key: key.into(),
        version,
        value: vec![0, value],
    }
}

async fn a_value_is_replaced_only_at_the_version_that_was_read(store: Fixture) {
    for (version, value, is_stored) in [(0, 1, true), (0, 2, false), (1, 3, true), (1, 4, false)] {
        let swapped = store.swap_value(row("a", version, value)).await;
        assert_eq!(swapped.unwrap(), is_stored, "{value}");
    }
    assert_eq!(store.values("a", "a").await.unwrap(), [row("a", 2, 3)]);

    store.delete_value("a").await.unwrap();
    assert!(!store.swap_value(row("a", 2, 5)).await.unwrap());
    assert_eq!(store.values("a", "a").await.unwrap(), []);
}

async fn a_range_of_keys_is_read_in_the_order_of_their_bytes(store: Fixture) {
    for key in ["b", "a/é", "a/b", "a/B", "ab", "a"] {
        store.swap_value(row(key, 0, 0)).await.unwrap();
    }
    let found = store.values("a/", "a/\u{10ffff}").await.unwrap();
    let keys = Vec::from_iter(found.iter().map(|it| &it.key));
    assert_eq!(keys, ["a/B", "a/b", "a/é"]);
}
