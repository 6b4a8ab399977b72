//! What the secret key is used for: sealing secrets and session ids, cursors, the ids of webhooks and connections, and
//! signing audit records.

use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use aws_lc_rs::{aead, cipher, constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT as BASE64, URL_SAFE_NO_PAD};

use super::epochs::{Epochs, Place};
use super::{Keyring, SubscriptionParams};
use crate::crypto;
use crate::protocol::{Event, Position};
use crate::webhook::Secret;

const SIZED: &str = "the input has the size that the algorithm takes";

/// The one key from which the others are derived.
#[derive(Clone, PartialEq)]
pub(crate) struct MasterKey(pub(super) [u8; 32]);

impl MasterKey {
    pub(super) fn generate() -> Self {
        Self(crypto::random())
    }

    pub(super) fn expose(&self) -> String {
        BASE64.encode(self.0)
    }

    /// Returns a value that identifies the key without revealing it. The store keeps the fingerprint, to recognise a
    /// wrong key before anything is written with that key.
    pub(super) fn fingerprint(&self) -> Vec<u8> {
        self.derive("fingerprint").as_ref().to_vec()
    }

    pub(super) fn sealer(&self, purpose: &str) -> aead::LessSafeKey {
        let key = aead::UnboundKey::new(&aead::AES_256_GCM, self.derive(purpose).as_ref());
        aead::LessSafeKey::new(key.expect(SIZED))
    }

    fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, &self.0),
            purpose.as_bytes(),
        )
    }
}

impl FromStr for MasterKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = BASE64
            .decode(text.trim())
            .ok()
            .and_then(|bytes| bytes.try_into().ok());
        bytes
            .map(Self)
            .ok_or("must be the base64 of 32 bytes; make one with `openssl rand -base64 32`")
    }
}

pub(crate) struct Keys {
    /// The keys for sealing secrets, each with the fingerprint of its master key. This node's own key comes first, and
    /// the oldest key last.
    secrets: Vec<(Vec<u8>, aead::LessSafeKey)>,
    /// The index in `secrets` of the key that seals new secrets.
    in_force: AtomicUsize,
    webhook_ids: hmac::Key,
    connection_ids: hmac::Key,
    audit_records: hmac::Key,
    cursor_sealer: cipher::EncryptingKey,
    cursor_opener: cipher::DecryptingKey,
    epochs: Epochs,
}

impl Keys {
    /// Derives the keys from a keyring. This node's own key seals new secrets, until [`adopt`](Self::adopt) chooses
    /// another.
    pub(super) fn new(ring: &Keyring, epochs: Epochs) -> Self {
        let master = ring.earlier.first().unwrap_or(&ring.own);
        let cursors =
            || cipher::UnboundCipherKey::new(&cipher::AES_256, master.derive("cursors").as_ref());
        let newest_first = ring.earlier.iter().chain([&ring.own]).rev();
        Self {
            secrets: newest_first
                .map(|key| (key.fingerprint(), key.sealer("secrets")))
                .collect(),
            in_force: AtomicUsize::new(0),
            webhook_ids: hmac::Key::new(hmac::HMAC_SHA256, master.derive("webhook ids").as_ref()),
            connection_ids: hmac::Key::new(
                hmac::HMAC_SHA256,
                master.derive("connection ids").as_ref(),
            ),
            audit_records: hmac::Key::new(
                hmac::HMAC_SHA256,
                master.derive("audit records").as_ref(),
            ),
            cursor_sealer: cursors().and_then(cipher::EncryptingKey::ecb).expect(SIZED),
            cursor_opener: cursors().and_then(cipher::DecryptingKey::ecb).expect(SIZED),
            epochs,
        }
    }

    #[cfg(fuzzing)]
    pub(crate) fn example() -> Self {
        Self::new(
            &Keyring {
                own: MasterKey([7; 32]),
                earlier: Vec::new(),
            },
            Epochs::new(1, []),
        )
    }

    /// Seals with the key that has this fingerprint from now on. Returns false if this node does not have that key.
    #[cfg(feature = "postgres")]
    pub(super) fn adopt(&self, fingerprint: &[u8]) -> bool {
        let place = self.secrets.iter().position(|(it, _)| it == fingerprint);
        place
            .inspect(|&place| self.in_force.store(place, Ordering::Relaxed))
            .is_some()
    }

    /// Returns the fingerprint of this node's own key.
    #[cfg(feature = "postgres")]
    pub(super) fn fingerprint(&self) -> &[u8] {
        &self.secrets[0].0
    }

    pub(crate) fn has_earlier(&self) -> bool {
        self.secrets.len() > 1
    }

    /// Encrypts bytes with the key in force. They can be decrypted only with the same `context`.
    pub(crate) fn encrypt(&self, context: &str, bytes: &[u8]) -> Vec<u8> {
        let (_, key) = &self.secrets[self.in_force.load(Ordering::Relaxed)];
        seal(key, context, bytes)
    }

    pub(crate) fn decrypt(&self, context: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let mut keys = self.secrets.iter();
        keys.find_map(|(_, key)| open_sealed(key, context, sealed))
    }

    /// Encrypts a subscription's secret. The result is bound to the subscription's id, so it is of no use if it is
    /// copied to another row.
    pub(crate) fn seal(&self, subscription: &str, secret: &Secret) -> Vec<u8> {
        self.encrypt(subscription, secret.key())
    }

    pub(crate) fn unseal(&self, subscription: &str, sealed: &[u8]) -> Option<Secret> {
        Secret::from_key(self.decrypt(subscription, sealed)?).ok()
    }

    /// Returns the subscription parameters with their secrets resealed under the key in force. `None` if the secret is
    /// already under this node's own key, or if a secret cannot be opened.
    pub(crate) fn resealed(&self, mut params: SubscriptionParams) -> Option<SubscriptionParams> {
        if open_sealed(&self.secrets[0].1, &params.id, &params.secret).is_some() {
            return None;
        }
        let previous = params.previous_secret.as_mut().map(|(sealed, _)| sealed);
        for sealed in previous.into_iter().chain([&mut params.secret]) {
            *sealed = self.seal(&params.id, &self.unseal(&params.id, sealed)?);
        }
        Some(params)
    }

    /// Returns the `webhook-id` of a delivery. The id is derived and not stored, so it is the same on every retry and
    /// after a crash. The event's time of receipt keeps the id unique when a restored backup uses a position a second
    /// time.
    pub(crate) fn webhook_id(&self, subscription: &str, event: &Event) -> String {
        let message = [
            subscription.as_bytes(),
            &event.position.0.to_be_bytes(),
            &event.received_at.0.to_be_bytes(),
        ];
        let tag = hmac::sign(&self.webhook_ids, &message.concat());
        format!("msg_{}", URL_SAFE_NO_PAD.encode(&tag.as_ref()[..18]))
    }

    /// Makes the id of a new connection: random bytes and their MAC. So a made-up id needs no read of the store.
    pub(crate) fn new_connection_id(&self) -> String {
        self.connection_id(&crypto::random_id()[..20])
    }

    pub(crate) fn is_connection_id(&self, id: &str) -> bool {
        let random = id.strip_prefix("con_").and_then(|it| it.get(..20));
        random.is_some_and(|random| {
            let expected = self.connection_id(random);
            constant_time::verify_slices_are_equal(expected.as_bytes(), id.as_bytes()).is_ok()
        })
    }

    fn connection_id(&self, random: &str) -> String {
        let tag = hmac::sign(&self.connection_ids, random.as_bytes());
        let tag = tag.as_ref()[..6].iter().map(|byte| format!("{byte:02x}"));
        format!("con_{random}{}", String::from_iter(tag))
    }

    /// Returns an audit record with its MAC in front, in base64.
    pub(crate) fn sign_record(&self, record: &[u8]) -> String {
        let tag = hmac::sign(&self.audit_records, record);
        URL_SAFE_NO_PAD.encode([tag.as_ref(), record].concat())
    }

    /// Returns the record that [`sign_record`](Self::sign_record) signed, or `None` if the MAC is wrong.
    pub(crate) fn verify_record(&self, signed: &str) -> Option<Vec<u8>> {
        let bytes = URL_SAFE_NO_PAD.decode(signed).ok()?;
        let (tag, record) = bytes.split_at_checked(hmac::HMAC_SHA256.tag_len())?;
        hmac::verify(&self.audit_records, record, tag).ok()?;
        Some(record.into())
    }

    /// Returns the cursor for a position: the epoch and the position, encrypted as one AES block.
    ///
    /// The encryption hides how busy other tenants are. It also means that an altered cursor decrypts to an unknown
    /// epoch, and not to another valid position.
    pub(crate) fn cursor(&self, position: Position) -> String {
        let mut block = [self.epochs.current.to_be_bytes(), position.0.to_be_bytes()];
        self.cursor_sealer
            .encrypt(block.as_flattened_mut())
            .expect(SIZED);
        URL_SAFE_NO_PAD.encode(block.as_flattened())
    }

    /// Returns the place in the log that a cursor stands for. `None` if the cursor is garbled, or was made with another
    /// key.
    pub(crate) fn place(&self, cursor: &str) -> Option<Place> {
        let mut block: [u8; 16] = URL_SAFE_NO_PAD.decode(cursor).ok()?.try_into().ok()?;
        self.cursor_opener
            .decrypt(&mut block, cipher::DecryptionContext::None)
            .ok()?;
        let epoch = i64::from_be_bytes(*block.first_chunk()?);
        let position = Position(i64::from_be_bytes(*block.last_chunk()?));
        self.epochs.locate(epoch, position)
    }
}

/// Encrypts bytes with AES-256-GCM, and returns a random nonce followed by the ciphertext. The result opens only with
/// the same `context`.
pub(super) fn seal(key: &aead::LessSafeKey, context: &str, bytes: &[u8]) -> Vec<u8> {
    let nonce = crypto::random::<{ aead::NONCE_LEN }>();
    let mut sealed = bytes.to_vec();
    let unique = aead::Nonce::assume_unique_for_key(nonce);
    key.seal_in_place_append_tag(unique, aead::Aad::from(context), &mut sealed)
        .expect(SIZED);
    [&nonce[..], &sealed].concat()
}

pub(super) fn open_sealed(
    key: &aead::LessSafeKey,
    context: &str,
    sealed: &[u8],
) -> Option<Vec<u8>> {
    let (nonce, sealed) = sealed.split_first_chunk()?;
    let nonce = aead::Nonce::assume_unique_for_key(*nonce);
    let mut buffer = sealed.to_vec();
    let bytes = key.open_in_place(nonce, aead::Aad::from(context), &mut buffer);
    bytes.ok().map(|bytes| bytes.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::CURSOR_LENGTH;

    fn keys(master: &MasterKey) -> Keys {
        let ring = Keyring {
            own: master.clone(),
            earlier: Vec::new(),
        };
        Keys::new(&ring, Epochs::new(1, []))
    }

    #[test]
    fn a_sealed_secret_opens_only_for_its_subscription_and_key() {
        let (ours, theirs) = (keys(&MasterKey::generate()), keys(&MasterKey::generate()));
        let secret = Secret::generate();
        let sealed = ours.seal("sub_a", &secret);
        assert_eq!(ours.unseal("sub_a", &sealed), Some(secret));
        assert_eq!(ours.unseal("sub_b", &sealed), None);
        assert_eq!(theirs.unseal("sub_a", &sealed), None);
    }

    #[test]
    fn no_single_change_to_a_cursor_gives_another_position() {
        let keys = keys(&MasterKey::generate());
        let cursor = keys.cursor(Position(42));
        assert_eq!(
            (cursor.len(), keys.place(&cursor).map(|it| it.position)),
            (CURSOR_LENGTH, Some(Position(42)))
        );
        for (index, replacement) in
            (0..CURSOR_LENGTH).flat_map(|index| ["A", "Q", "é", ""].map(|c| (index, c)))
        {
            let garbled = format!("{}{replacement}{}", &cursor[..index], &cursor[index + 1..]);
            assert!(
                garbled == cursor || keys.place(&garbled).is_none(),
                "{garbled}"
            );
        }
    }
}
