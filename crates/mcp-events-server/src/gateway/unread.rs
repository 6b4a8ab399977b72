//! Bounds the answers of a stdio child that a caller has yet to read. The child cannot be slowed down for one caller, so
//! its answers wait in memory.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::stdio::Account;

/// Room for two of the largest answers.
const PER_CALLER: usize = 64 << 20;

#[derive(Clone, Default)]
pub(super) struct UnreadAnswers(Arc<Mutex<HashMap<Account, usize>>>);

struct Unread {
    text: String,
    account: Account,
    all: UnreadAnswers,
}

impl UnreadAnswers {
    /// Returns the text as bytes that count against the caller until they have been sent. `None` if they do not fit.
    pub(super) fn hold(&self, account: &Account, text: String) -> Option<Bytes> {
        let mut held = self.0.lock();
        let own = held.get(account).unwrap_or(&0) + text.len();
        if own > PER_CALLER {
            return None;
        }
        held.insert(account.clone(), own);
        Some(Bytes::from_owner(Unread {
            text,
            account: account.clone(),
            all: self.clone(),
        }))
    }
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let mut held = self.all.0.lock();
        if let Some(left @ 1..) = held.remove(&self.account).map(|it| it - self.text.len()) {
            held.insert(self.account.clone(), left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_does_not_read_is_refused_until_it_does_and_no_other_is() {
        let (unread, ann, bob) = (
            UnreadAnswers::default(),
            ("ann".into(), None),
            ("bob".into(), None),
        );
        let large = || "x".repeat(PER_CALLER / 2 + 1);
        let first = unread.hold(&ann, large()).unwrap();
        assert!(unread.hold(&ann, large()).is_none() && unread.hold(&bob, large()).is_some());
        drop(first);
        assert!(unread.hold(&ann, large()).is_some() && unread.0.lock().is_empty());
    }
}
