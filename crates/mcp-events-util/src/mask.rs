//! Makes text from another server or program safe to show: masks secrets, removes control characters,
//! and limits length.

use url::Url;

use crate::exit::Failure;
use crate::terminal::plain;

const MAX_CHARS: usize = 800;
/// A shorter secret is not masked, because it would match ordinary words.
const MIN_SECRET: usize = 4;
/// A part of a URL's path or query that is at least this long is treated as a link token, and masked.
const MIN_LINK: usize = 16;
/// The text after one of these prefixes is masked, even if it is not a known secret.
const PREFIXES: [&str; 2] = ["whsec_", "Bearer "];

#[derive(Clone, Debug)]
pub struct Mask(Vec<String>);

impl Mask {
    pub fn new(
        secrets: impl IntoIterator<Item = String>,
        urls: impl IntoIterator<Item = Url>,
    ) -> Self {
        let mut hidden: Vec<_> = secrets
            .into_iter()
            .map(|text| text.trim().replace("whsec_", ""))
            .collect();
        for url in urls {
            let parts = url[url::Position::BeforePath..].split(['/', '?', '&', '=']);
            hidden.extend(
                parts
                    .filter(|part| part.len() >= MIN_LINK)
                    .chain(url.password())
                    .map(str::to_owned),
            );
        }
        hidden.retain(|secret| secret.len() >= MIN_SECRET);
        Self(hidden)
    }

    /// Returns the text masked, made plain and truncated. It masks before it truncates, so no part of a secret is left.
    pub fn clean(&self, text: &str) -> String {
        let text = self.hide(text);
        match text.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => format!("{}… ({} bytes in all)", plain(&text[..end]), text.len()),
            None => plain(&text),
        }
    }

    /// Returns the start of a text, for a message to quote. Like `clean`, it masks before it truncates.
    pub fn start_of(&self, text: &str, max_chars: usize) -> String {
        self.hide(text).chars().take(max_chars).collect()
    }

    pub fn failure(&self, failure: impl ToString) -> Failure {
        Failure::failed(self.clean(&failure.to_string()))
    }

    fn hide(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.0 {
            text = text.replace(secret, "***");
        }
        for prefix in PREFIXES {
            text = hide_after(prefix, &text);
        }
        text
    }
}

fn hide_after(prefix: &str, text: &str) -> String {
    let mut pieces = text.split(prefix);
    let mut hidden = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest =
            piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+/=-_.~".contains(c));
        hidden += prefix;
        if rest.len() < piece.len() {
            hidden += "***";
        }
        hidden += rest;
    }
    hidden
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_links_and_unknown_secrets_are_masked() {
        let mask = Mask::new(
            ["t0ken".into()],
            ["http://host/mcp/0123456789abcdef".parse().unwrap()],
        );
        let text = r#"t0ken /mcp/0123456789abcdef "whsec_AA+/=" Bearer a.b, whsec_ prefix"#;
        assert_eq!(
            mask.clean(text),
            r#"*** /mcp/*** "whsec_***" Bearer ***, whsec_ prefix"#
        );
    }

    #[test]
    fn a_secret_that_straddles_the_cut_leaves_no_trace() {
        let text = format!("{}swordfish{}", "é".repeat(MAX_CHARS - 5), "é".repeat(50));
        assert!(
            !Mask::new(["swordfish".into()], [])
                .clean(&text)
                .contains("sw")
        );
    }
}
