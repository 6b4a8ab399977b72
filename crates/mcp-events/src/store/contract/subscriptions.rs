//! Tests of subscriptions, from their grant to their erasure.

use super::*;

contract!(
    the_limit_and_the_verification_are_each_tenants_own,
    an_earlier_request_does_not_undo_a_later_one,
    an_expired_subscription_starts_again_under_a_new_key,
    a_subscription_ends_once,
    erasing_a_tenant_leaves_the_others,
);

/// Returns how many live subscriptions ann has, and whether her callback is verified.
async fn allowance(store: &Fixture, tenant: &str) -> (usize, bool) {
    let SubscriptionParams { tenant, url, .. } = params(tenant, "");
    let found = store.allowance("ann", tenant.as_ref(), &url).await.unwrap();
    (found.count, found.verified_at.is_some())
}

async fn the_limit_and_the_verification_are_each_tenants_own(store: Fixture) {
    for tenant in ["a", "", "b"] {
        assert_eq!(allowance(&store, tenant).await, (0, false));
        let numbered = |number: u8| params(tenant, &format!("{tenant}{number}"));
        store.start(numbered(1)).await;
        store.start(numbered(2)).await;
        assert!(matches!(
            store.subscribe(numbered(3)).await,
            Granted::OverCap
        ));
        assert!(matches!(
            store.subscribe(numbered(2)).await,
            Granted::Refreshed(_)
        ));
        assert_eq!(allowance(&store, tenant).await, (2, true));
    }
    let mut tenants = store.tenants_of("ann", false).await.unwrap();
    tenants.sort();
    assert_eq!(tenants, ["", "a", "b"].map(Tenant::new));
}

async fn an_earlier_request_does_not_undo_a_later_one(store: Fixture) {
    let earlier = store.number_request().await.unwrap();
    store.start(params("a", "s")).await;
    let stale = SubscriptionParams {
        secret: vec![2],
        ..params("a", "s")
    };
    assert!(matches!(
        store.subscribe_as(earlier, stale).await,
        Granted::Superseded
    ));
    let live = store.live("s", WallTime::now()).await.unwrap().unwrap();
    assert_eq!(
        (live.params.secret, live.params.tenant),
        (vec![1], Tenant::new("a"))
    );
}

async fn an_expired_subscription_starts_again_under_a_new_key(store: Fixture) {
    let expired = |id| SubscriptionParams {
        expires_at: Some(WallTime(1)),
        ..params("a", id)
    };
    let (first, other) = (
        store.start(expired("s")).await,
        store.start(expired("other")).await,
    );
    assert!(store.live("s", WallTime::now()).await.unwrap().is_none());
    let again = store.subscribe(params("a", "s")).await;
    assert!(
        matches!(again, Granted::Started { stored, replaced } if stored.key > other && replaced == Some(first))
    );
    assert_eq!(store.expire(WallTime::now()).await.unwrap(), [other]);
    assert_eq!(allowance(&store, "a").await.0, 1);
}

async fn a_subscription_ends_once(store: Fixture) {
    let key = store.start(params("a", "s")).await;
    for expected in [1, 0] {
        let ended = store
            .end(vec![(key, EndReason::Revoked)], WallTime::now())
            .await
            .unwrap();
        assert_eq!(ended.len(), expected);
        assert!(
            ended
                .iter()
                .all(|(it, _)| it.params.secret == [1] && it.params.tenant == Tenant::new("a"))
        );
        assert_eq!(allowance(&store, "a").await.0, 0);
    }
}

async fn erasing_a_tenant_leaves_the_others(store: Fixture) {
    let mut endings = Vec::new();
    for tenant in ["a", "b", ""] {
        endings.push((
            store.start(params(tenant, tenant)).await,
            EndReason::Unsubscribed,
        ));
    }
    let accounts = AccountFilter {
        principal: None,
        tenant: Tenant::new("a"),
    };
    assert_eq!(
        store
            .unended(&accounts, Key::BEFORE_ALL, 10)
            .await
            .unwrap()
            .len(),
        1
    );
    store.end(endings, WallTime::now()).await.unwrap();
    for expected in [1, 0] {
        assert_eq!(store.delete_ended(&accounts).await.unwrap(), expected);
    }
    for (tenant, is_verified) in [("a", false), ("b", true), ("", true)] {
        assert_eq!(allowance(&store, tenant).await, (0, is_verified));
    }
    assert_eq!(store.tenants_of("ann", true).await.unwrap().len(), 2);
}
