//! The `traceparent` header of [W3C Trace Context](https://www.w3.org/TR/trace-context/#traceparent-header).

/// Returns a `traceparent` in the form of version 00, or `None` if it is malformed.
///
/// The server records no span of its own, so the parent stays the publisher's span.
pub(crate) fn checked(text: &str) -> Option<String> {
    let mut parts = text.trim().split('-');
    let mut hex = |length: usize| {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        parts
            .next()
            .filter(|part| part.len() == length && part.bytes().all(is_digit))
    };
    let (version, trace, parent, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_zero = |id: &str| id.bytes().all(|digit| digit == b'0');
    // Only a later version may have further parts.
    let has_surplus = version == "00" && parts.next().is_some();
    let is_valid = version != "ff" && !is_zero(trace) && !is_zero(parent) && !has_surplus;
    is_valid.then(|| format!("00-{trace}-{parent}-{flags}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_kept() {
        let good = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
        for text in [
            good,
            &format!(" {good}\t"),
            &format!("cc{}-more", &good[2..]),
        ] {
            assert_eq!(checked(text).as_deref(), Some(good));
        }
        for text in [
            "",
            &good[..54],
            &good.to_uppercase(),
            &format!("{good}-more"),
            &format!("{good}\r\nx-evil: 1"),
            &format!("{good},{good}"),
            &format!("ff{}", &good[2..]),
            &good.replace("00f067aa0ba902b7", &"0".repeat(16)),
            &good.replace(&good[3..35], &"0".repeat(32)),
        ] {
            assert_eq!(checked(text), None, "{text}");
        }
    }
}
