//! A grant is one client's sign-in to one account. Its code and tokens work only while the store has it.

use mcp_events::{Entry, Events, OperationError};
use serde::{Deserialize, Serialize};

use super::accounts::{Account, Kind};
use super::{documents, now};

const PREFIX: &str = "grant/";
/// When an account has this many grants, a further sign-in ends the one that has gone longest without a refresh.
const MAX_PER_ACCOUNT: usize = 100;
/// For this many seconds after a refresh, repeating it gives the same refresh token. Programs that share one sign-in,
/// such as two terminals of a coding agent, are known to refresh with the same token several minutes apart.
const GRACE: u64 = 15 * 60;

/// A stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Grant {
    /// A hash of the client's id.
    pub(super) client: String,
    pub(super) redirect_uri: String,
    pub(super) code_challenge: String,
    /// The serial number of the newest refresh token. It is 0 until the code is redeemed.
    pub(super) newest: u64,
    /// The serial number of the refresh token that was exchanged for the newest.
    pub(super) previous: u64,
    /// When the code or the newest refresh token was issued, in Unix seconds.
    pub(super) issued_at: u64,
}

impl Grant {
    /// Exchanges the code for the first refresh token. Returns false if it has been exchanged before.
    pub(super) fn redeem(&mut self, now: u64) -> bool {
        let is_first = self.newest == 0;
        if is_first {
            (self.newest, self.issued_at) = (1, now);
        }
        is_first
    }

    /// Exchanges a refresh token for the next. Returns false if the token has been superseded, which shows that two
    /// parties hold this grant's tokens (RFC 9700, section 4.14.2).
    ///
    /// A token stays good until its successor is used, since the reply that held the successor may have been lost.
    /// Using it again supersedes that successor, so a theft still shows when the other party next refreshes.
    pub(super) fn rotate(&mut self, serial: u64, now: u64) -> bool {
        if serial == self.previous && now < self.issued_at + GRACE {
            return true;
        }
        // A serial number can be above the newest if a failover has lost the latest writes.
        let is_good = serial == self.previous || serial >= self.newest;
        if is_good {
            (self.previous, self.newest) = (serial, serial.max(self.newest) + 1);
            self.issued_at = now;
        }
        is_good
    }

    fn expires_at(&self) -> u64 {
        let kind = match self.newest {
            0 => Kind::Code,
            _ => Kind::Refresh,
        };
        self.issued_at + kind.lifetime() + GRACE
    }
}

pub(super) async fn read(
    events: &Events,
    account: &Account,
    id: &str,
) -> Result<Option<Entry<Grant>>, OperationError> {
    events.key_values().get(&key(account, id)).await
}

/// Stores a new grant, and returns its id.
pub(super) async fn create(
    events: &Events,
    account: &Account,
    grant: &Grant,
) -> Result<String, OperationError> {
    let values = events.key_values();
    let mut own = values.list::<Grant>(&key(account, "")).await?;
    own.sort_by_key(|it| std::cmp::Reverse(it.value.expires_at()));
    for surplus in own.iter().skip(MAX_PER_ACCOUNT - 1) {
        values.delete(&surplus.key).await?;
    }
    let id = mcp_events_util::ids::random_token();
    values.put(&key(account, &id), 0, grant).await?;
    Ok(id)
}

/// Deletes the grants that have expired or whose account is gone, and the metadata documents that only they used.
pub(super) async fn prune(
    events: &Events,
    has_account: impl Fn(&str) -> bool,
) -> Result<(), OperationError> {
    let mut clients = Vec::new();
    for Entry { key, value, .. } in events.key_values().list::<Grant>(PREFIX).await? {
        if key.split('/').nth(1).is_some_and(&has_account) && now() < value.expires_at() {
            clients.push(value.client);
        } else {
            events.key_values().delete(&key).await?;
        }
    }
    documents::keep_only(events, &clients).await
}

fn key(account: &Account, id: &str) -> String {
    format!("{PREFIX}{}/{id}", account.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Redeems a code at time 0, and then refreshes with each serial number at each time. Returns the serial number
    /// that each refresh gives.
    fn refreshes<const N: usize>(steps: [(u64, u64); N]) -> [Option<u64>; N] {
        let mut grant = Grant::default();
        assert!(grant.redeem(0) && !grant.redeem(0));
        steps.map(|(serial, now)| grant.rotate(serial, now).then_some(grant.newest))
    }

    #[test]
    fn a_token_is_dead_once_its_successor_has_been_used() {
        assert_eq!(
            refreshes([(1, 1), (2, 2), (1, 3)]),
            [Some(2), Some(3), None]
        );
    }

    #[test]
    fn two_refreshes_at_once_get_the_same_token() {
        let steps = [(1, 100), (1, 101), (2, 5000)];
        assert_eq!(refreshes(steps), [Some(2), Some(2), Some(3)]);
    }

    #[test]
    fn a_lost_reply_can_be_made_good_much_later_and_more_than_once() {
        let steps = [(1, 100), (1, 90_000), (1, 180_000), (4, 180_001)];
        assert_eq!(refreshes(steps), [Some(2), Some(3), Some(4), Some(5)]);
    }

    #[test]
    fn a_thief_who_passes_for_a_client_with_a_lost_reply_is_found_at_the_next_refresh() {
        let steps = [(1, 100), (1, 100 + GRACE), (2, 3700)];
        assert_eq!(refreshes(steps), [Some(2), Some(3), None]);
    }

    #[test]
    fn a_store_that_has_gone_back_in_time_takes_the_newest_token() {
        assert_eq!(refreshes([(7, 100), (1, 101)]), [Some(8), None]);
    }
}
