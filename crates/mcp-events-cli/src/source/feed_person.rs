//! A person in a feed, who is often written as a name and an address in one text.

use feed_rs::model::Person;

/// feed-rs cuts one byte off between an address and a name, and panics if the character there has more.
pub(super) fn mended(text: &str) -> String {
    let Some((left, right)) = text.split_once('@') else {
        return text.into();
    };
    let is_of_address = |it: char| it.is_ascii_alphanumeric() || "._%+-:".contains(it);
    let before = left.trim_end_matches(is_of_address);
    let after = right.trim_start_matches(is_of_address);
    let (user, domain) = (&left[before.len()..], &right[..right.len() - after.len()]);
    if user.is_empty() || !domain.contains('.') {
        return text.into();
    }
    let is_wide_mark = |it: char| !it.is_ascii() && !it.is_alphanumeric();
    match (
        before.strip_suffix(is_wide_mark),
        after.strip_prefix(is_wide_mark),
    ) {
        (Some(name), Some(rest)) => format!("{name} ({user}@{domain}){rest}"),
        (Some(name), None) => format!("{name} {user}@{domain}{after}"),
        (None, Some(_)) => format!("{before}{user}@{domain} {after}"),
        (None, None) => text.into(),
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
