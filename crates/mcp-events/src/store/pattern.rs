//! Case-insensitive substring search that gives the same result in memory, in SQLite and in PostgreSQL. The databases'
//! own `lower` is not used, because it cannot be relied on beyond ASCII.
//!
//! One letter matches exactly one letter, since `GLOB` can express no more than that. So `ss` does not match `ß`.

/// Whether `text` contains `part`, ignoring case.
pub(crate) fn contains(text: &str, part: &str) -> bool {
    let mut rests = text.char_indices().map(|(start, _)| &text[start..]);
    part.is_empty() || rests.any(|rest| starts_with(rest, part))
}

fn starts_with(text: &str, part: &str) -> bool {
    let mut letters = text.chars();
    part.chars().all(|wanted| {
        letters
            .next()
            .is_some_and(|letter| cases(storable(wanted)).contains(&letter))
    })
}

/// Returns a pattern for SQLite's `GLOB` that matches whatever contains `text`, ignoring case.
pub(super) fn glob(text: &str) -> String {
    let letters: String = text
        .chars()
        .map(|letter| match class(letter) {
            Some(class) => class,
            None if "*?[".contains(letter) => format!("[{letter}]"),
            None => storable(letter).to_string(),
        })
        .collect();
    format!("*{letters}*")
}

/// Returns a pattern for PostgreSQL's `~` that matches whatever contains `text`, ignoring case.
#[cfg(feature = "postgres")]
pub(super) fn regex(text: &str) -> String {
    text.chars()
        .map(|letter| match class(letter) {
            Some(class) => class,
            None if letter.is_ascii_punctuation() => format!("\\{letter}"),
            None => storable(letter).to_string(),
        })
        .collect()
}

/// Returns a character class such as `[aA]`, if the letter has other cases.
fn class(letter: char) -> Option<String> {
    let mut cases = cases(letter).to_vec();
    cases.sort_unstable();
    cases.dedup();
    (cases.len() > 1).then(|| format!("[{}]", String::from_iter(cases)))
}

/// Returns the letters that `letter` matches, including itself. The array may have repeats.
fn cases(letter: char) -> [char; 3] {
    // Sigma has a second lower case, for the end of a word.
    const SIGMAS: [char; 3] = ['Σ', 'σ', 'ς'];
    if SIGMAS.contains(&letter) {
        return SIGMAS;
    }
    let lower = letter.to_lowercase().next().unwrap_or(letter);
    let mut uppers = letter.to_uppercase();
    let upper = match (uppers.next(), uppers.next()) {
        (Some(upper), None) => upper,
        _ => letter,
    };
    [letter, lower, upper]
}

/// Replaces NUL, which would end the pattern in SQLite and is an error in PostgreSQL.
fn storable(letter: char) -> char {
    if letter == '\0' {
        char::REPLACEMENT_CHARACTER
    } else {
        letter
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Deliveries;

    #[test]
    fn a_part_of_a_principal_finds_the_same_in_memory_and_in_the_store() {
        let store = rusqlite::Connection::open_in_memory().unwrap();
        for (principal, part, is_found) in [
            ("auth0|Ünal", "üNAL", true),
            ("οδος", "ΟΔΟΣ", true),
            ("ΟΔΟΣ", "ς", true),
            ("οδος", "σ", true),
            ("straße", "STRAßE", true),
            ("straße", "STRASSE", false),
            ("STRASSE", "straße", false),
            ("ada", "adam", false),
        ] {
            let filter = Deliveries {
                principal_contains: Some(part.into()),
                ..Deliveries::default()
            };
            let in_memory = filter.is_part_of_principal(principal);
            let in_store: bool = store
                .query_row("SELECT ? GLOB ?", (principal, glob(part)), |row| row.get(0))
                .unwrap();
            assert_eq!(
                (in_memory, in_store),
                (is_found, is_found),
                "{part} in {principal}"
            );
        }
    }
}
