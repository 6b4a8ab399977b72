//! Handles a person in a feed, who is often written as a name and an email address in one text.

use feed_rs::model::Person;

/// Replaces or pads a multi-byte mark beside an email address. feed-rs cuts one byte between an address and a name, and
/// panics if the character there is longer.
pub(super) fn repaired(text: &str) -> String {
    text.match_indices('@')
        .find_map(|(at, _)| spaced(&text[..at], &text[at + 1..]))
        .unwrap_or_else(|| text.into())
}

/// Rejoins the two sides of an `@`, with ASCII characters around the address. Returns `None` unless the `@` is in an
/// address that has a multi-byte mark next to it.
fn spaced(left: &str, right: &str) -> Option<String> {
    let is_of_address = |it: char| it.is_ascii_alphanumeric() || "._%+-:".contains(it);
    let before = left.trim_end_matches(is_of_address);
    let after = right.trim_start_matches(is_of_address);
    let (user, domain) = (&left[before.len()..], &right[..right.len() - after.len()]);
    if user.is_empty() || !domain.contains('.') {
        return None;
    }
    let is_wide_mark = |it: char| !it.is_ascii() && !it.is_alphanumeric();
    match (
        before.strip_suffix(is_wide_mark),
        after.strip_prefix(is_wide_mark),
    ) {
        (Some(name), Some(rest)) => Some(format!("{name} ({user}@{domain}){rest}")),
        (Some(name), None) => Some(format!("{name} {user}@{domain}{after}")),
        (None, Some(_)) => Some(format!("{before}{user}@{domain} {after}")),
        (None, None) => None,
    }
}

pub(super) fn name(person: &Person) -> Option<&str> {
    let Some(name) = &person.name else {
        return person.email.as_deref();
    };
    // RSS writes `jo@example.com (Jo Bloggs)`, and the library keeps the brackets.
    let within_brackets = name
        .strip_prefix(['(', '（'])
        .and_then(|it| it.strip_suffix([')', '）']));
    Some(within_brackets.unwrap_or(name))
}
