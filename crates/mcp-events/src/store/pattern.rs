//! Patterns that find a text in any case. Neither store's own `lower` knows more than ASCII everywhere.

/// For SQLite's `GLOB`.
pub(super) fn glob(text: &str) -> String {
    let letters: String = text
        .chars()
        .map(|letter| match cases(letter) {
            Some(class) => class,
            None if "*?[".contains(letter) => format!("[{letter}]"),
            None => storable(letter).to_string(),
        })
        .collect();
    format!("*{letters}*")
}

/// For PostgreSQL's `~`.
#[cfg(feature = "postgres")]
pub(super) fn regex(text: &str) -> String {
    text.chars()
        .map(|letter| match cases(letter) {
            Some(class) => class,
            None if letter.is_ascii_punctuation() => format!("\\{letter}"),
            None => storable(letter).to_string(),
        })
        .collect()
}

/// A class such as `[aA]`, if the letter has other cases.
fn cases(letter: char) -> Option<String> {
    let mut cases: Vec<char> = letter.to_lowercase().take(1).collect();
    if letter.to_uppercase().len() == 1 {
        cases.extend(letter.to_uppercase());
    }
    cases.retain(|&case| case != letter);
    (!cases.is_empty()).then(|| format!("[{letter}{}]", String::from_iter(cases)))
}

/// To SQLite a NUL ends the pattern, and to PostgreSQL it is an error.
fn storable(letter: char) -> char {
    if letter == '\0' {
        char::REPLACEMENT_CHARACTER
    } else {
        letter
    }
}
