//! Random and derived identifiers.

use aws_lc_rs::{digest, rand};

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::fill(&mut bytes).expect("the system's random number generator works");
    bytes
}

/// Returns 128 random bits, in hex.
pub(crate) fn random_id() -> String {
    format!("{:032x}", u128::from_be_bytes(random()))
}

/// Hashes `parts` to the first 128 bits of SHA-256, in hex. Each part is prefixed with its length, so that
/// `["ab", "c"]` and `["a", "bc"]` get different ids.
pub(crate) fn derived_id(parts: &[&str]) -> String {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    let hash = context.finish();
    let head = hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes");
    format!("{:032x}", u128::from_be_bytes(*head))
}
