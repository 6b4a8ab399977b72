//! A person in a feed, who is often written as a name and an address in one text.

use feed_rs::model::Person;

/// feed-rs cuts one byte off between an address and a name, and panics if the character there has more.
pub(super) fn repaired(text: &str) -> String {
    text.match_indices('@')
        .find_map(|(at, _)| spaced(&text[..at], &text[at + 1..]))
        .unwrap_or_else(|| text.into())
}

/// Joins the two sides of an `@`. `None` unless it is in an address that a wide mark touches.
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
