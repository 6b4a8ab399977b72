//! Key rotation: the secret keys that a store has had, and moving the store from one key to the next.
//!
//! The earlier keys stay in the store, sealed under the present key. So after one start with both the old and the new
//! key, a node needs only the new key. It can still open secrets that have not been resealed yet. Cursors and
//! `webhook-id`s are always made with the oldest key, so a rotation does not change them.

use async_trait::async_trait;

use super::keys::{MasterKey, open_sealed, seal};
use super::{Key, OpenError, Result, SubscriptionParams};

const PURPOSE: &str = "earlier keys";

#[async_trait]
pub(crate) trait Rekeying: Send + Sync + 'static {
    /// Brings this node's key into force if every live node has it, and returns how far the rotation has come.
    async fn take_up_key(&self) -> Result<KeyState>;
    /// Saves secrets that have been resealed under the new key. Each item has the subscription's key, the sealed secret
    /// to replace, and parameters that hold the resealed secrets. A subscription is skipped if a refresh has changed
    /// its secret meanwhile.
    async fn replace_secrets(
        &self,
        resealed: Vec<(Key, Vec<u8>, SubscriptionParams)>,
    ) -> Result<()>;
    /// Records that every secret is now sealed under this node's key.
    async fn finish_resealing(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyState {
    /// Some node has only an earlier key, so secrets are still sealed under that key.
    #[cfg_attr(
        not(feature = "postgres"),
        allow(dead_code, reason = "only PostgreSQL has nodes")
    )]
    Waiting,
    /// The new key is in force, but some secrets may still be sealed under an earlier key.
    Resealing,
    Settled,
}

/// The keys that the operator gave as `secret_key` and `previous_secret_key`.
#[derive(Default)]
pub(crate) struct GivenKeys {
    pub(super) own: Option<MasterKey>,
    pub(super) previous: Option<MasterKey>,
}

impl GivenKeys {
    pub(crate) fn parse(
        own: Option<&str>,
        previous: Option<&str>,
    ) -> std::result::Result<Self, OpenError> {
        let parse = |setting: &str, text: Option<&str>| {
            let key = text.map(str::parse::<MasterKey>).transpose();
            key.map_err(|problem| OpenError::Settings(format!("{setting} {problem}")))
        };
        let given = Self {
            own: parse("secret_key", own)?,
            previous: parse("previous_secret_key", previous)?,
        };
        if given.previous.is_some() && (given.own.is_none() || given.own == given.previous) {
            return Err(OpenError::Settings(
                "previous_secret_key needs a new secret_key; make one with `openssl rand -base64 32`".into(),
            ));
        }
        Ok(given)
    }
}

/// What a store has recorded about its keys.
#[derive(Default)]
pub(super) struct KeyRecords {
    /// The fingerprint of the key that seals new secrets. `None` for a new store.
    pub(super) in_force: Option<Vec<u8>>,
    /// Pairs of a key's fingerprint and the keys that came before that key, sealed under it.
    pub(super) keyrings: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(crate) struct Keyring {
    pub(super) own: MasterKey,
    /// Oldest first.
    pub(super) earlier: Vec<MasterKey>,
}

impl Keyring {
    /// Builds the keyring from the given keys and the store's records. Fails unless the key in force is `own`, a key
    /// that came before `own`, or `previous`.
    pub(super) fn open(
        own: MasterKey,
        previous: Option<MasterKey>,
        records: &KeyRecords,
    ) -> std::result::Result<Self, OpenError> {
        let Some(in_force) = &records.in_force else {
            let earlier = Vec::from_iter(previous);
            return Ok(Self { own, earlier });
        };
        let mut earlier = records.keys_before(&own)?;
        let is_known = earlier
            .iter()
            .chain([&own])
            .any(|it| it.fingerprint() == *in_force);
        match previous {
            None if is_known => {}
            None => return Err(OpenError::WrongKey),
            Some(previous) if is_known && earlier.contains(&previous) => {}
            Some(previous) if previous.fingerprint() == *in_force => {
                earlier = records.keys_before(&previous)?;
                earlier.push(previous);
            }
            Some(_) => return Err(OpenError::WrongPreviousKey),
        }
        Ok(Self { own, earlier })
    }

    /// Returns the earlier keys sealed under `own`, as the store keeps them. `None` if there are no earlier keys.
    pub(super) fn sealed(&self) -> Option<Vec<u8>> {
        let keys: Vec<u8> = self.earlier.iter().flat_map(|key| key.0).collect();
        (!keys.is_empty()).then(|| seal(&self.own.sealer(PURPOSE), "", &keys))
    }
}

impl KeyRecords {
    fn keys_before(&self, key: &MasterKey) -> std::result::Result<Vec<MasterKey>, OpenError> {
        let fingerprint = key.fingerprint();
        let Some((_, sealed)) = self.keyrings.iter().find(|(it, _)| *it == fingerprint) else {
            return Ok(Vec::new());
        };
        let keys = open_sealed(&key.sealer(PURPOSE), "", sealed)
            .ok_or_else(|| OpenError::Damaged("its earlier keys cannot be read".into()))?;
        Ok(keys.as_chunks().0.iter().copied().map(MasterKey).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u8) -> MasterKey {
        MasterKey([number; 32])
    }

    /// Opens and saves the keyring as a starting node would. Returns the numbers of the earlier keys.
    fn open(records: &mut KeyRecords, own: u8, previous: Option<u8>) -> Option<Vec<u8>> {
        let ring = Keyring::open(key(own), previous.map(key), records).ok()?;
        let row = ring.sealed().map(|sealed| (ring.own.fingerprint(), sealed));
        records.keyrings.extend(row);
        Some(ring.earlier.iter().map(|it| it.0[0]).collect())
    }

    #[test]
    fn a_new_key_needs_the_one_in_force_once_and_then_opens_alone() {
        let records = &mut KeyRecords {
            in_force: Some(key(1).fingerprint()),
            keyrings: Vec::new(),
        };
        assert_eq!(open(records, 2, None), None);
        assert_eq!(open(records, 2, Some(9)), None);
        assert_eq!(open(records, 1, Some(2)), None, "the two are swapped");
        assert_eq!(open(records, 2, Some(1)), Some(vec![1]));
        assert_eq!(open(records, 2, None), Some(vec![1]));
        assert_eq!(open(records, 1, None), Some(vec![]), "the move is not over");

        records.in_force = Some(key(2).fingerprint());
        assert_eq!(open(records, 1, None), None);
        assert_eq!(open(records, 3, Some(1)), None);
        assert_eq!(open(records, 3, Some(2)), Some(vec![1, 2]));
    }
}
