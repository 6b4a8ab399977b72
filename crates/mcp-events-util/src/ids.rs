//! Random tokens and ids, and the hex that they are written in.

/// Returns 192 random bits as hex, which is safe in a URL and in a shell.
pub fn random_token() -> String {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random number generator works");
    hex(&bytes)
}

/// A fresh `webhook-id`.
pub fn message_id() -> String {
    format!("msg_{}", random_token())
}

pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}
