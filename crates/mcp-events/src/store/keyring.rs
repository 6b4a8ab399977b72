//! The keys that a store has had, and moving it from one to the next.
//!
//! The earlier keys stay in the store, sealed under the present one. So that one is all that a node must be
//! given, from the first start with both: secrets that have yet to be sealed again still open, and cursors and
//! `webhook-id`s go on being made with the oldest key.

use async_trait::async_trait;

use super::keys::{MasterKey, open_sealed, seal};
use super::{Key, OpenError, Result, SubscriptionParams};

const PURPOSE: &str = "earlier keys";

#[async_trait]
pub(crate) trait Rekeying: Send + Sync + 'static {
    /// Brings this node's key into force, once every live node has it.
    async fn take_up_key(&self) -> Result<KeyState>;
    /// Each comes with the sealed secret that it replaces, and is left out if a refresh has changed that.
    async fn replace_secrets(
        &self,
        resealed: Vec<(Key, Vec<u8>, SubscriptionParams)>,
    ) -> Result<()>;
    async fn finish_resealing(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyState {
    /// Some node has only an earlier key, so that is still used.
    #[cfg_attr(
        not(feature = "postgres"),
        allow(dead_code, reason = "only PostgreSQL has nodes")
    )]
    Waiting,
    /// It is in force, and some secrets may be sealed under an earlier one.
    Resealing,
    Settled,
}

/// The keys of the settings.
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

/// What a store says of its keys.
#[derive(Default)]
pub(super) struct KeyRecords {
    /// The fingerprint of the key that seals. `None` for a new store.
    pub(super) in_force: Option<Vec<u8>>,
    /// A key's fingerprint, with the keys before it sealed under it.
    pub(super) keyrings: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(crate) struct Keyring {
    pub(super) own: MasterKey,
    /// Oldest first.
    pub(super) earlier: Vec<MasterKey>,
}

impl Keyring {
    /// Fails unless the key in force is `own`, one before it, or `previous`.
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

    /// The earlier keys as the store keeps them. `None` if there are none.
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

    /// The numbers of the earlier keys.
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
