//! A request written out for an operator, with a line of shell that sends it again.

use http::HeaderValue;
use http::header::{CONTENT_LENGTH, HOST};

use super::Target;
use super::headers::{Message, signed_headers};
use crate::time::WallTime;
use crate::{egress, report};

/// Linux gives a program no argument of 128 KiB or more.
const MAX_ARGUMENT: usize = (128 << 10) - 1;

/// Rebuilds the request that the webhook client sent for these arguments.
pub(super) fn describe(
    target: &Target,
    message: Message<'_>,
    body: String,
    signed_at: WallTime,
) -> report::Request {
    let mut headers = signed_headers(target, message, body.as_bytes(), signed_at);
    egress::identify(&mut headers, &target.callback);
    headers.insert(CONTENT_LENGTH, body.len().into());
    let text = |value: &HeaderValue| value.to_str().unwrap_or_default().to_owned();

    let url = target.callback.expose();
    let mut curl = format!("curl -ig --path-as-is {}", quoted(&url));
    // Leave `Host` and `Content-Length` to curl, so that the command still works after its URL or body is edited.
    for (name, value) in headers
        .iter()
        .filter(|(name, _)| ![HOST, CONTENT_LENGTH].contains(name))
    {
        curl += &format!(" -H {}", quoted(&format!("{name}: {}", text(value))));
    }
    curl += &match body.len() {
        ..=MAX_ARGUMENT => format!(" --data-binary {}", quoted(&body)),
        _ => format!(" --data-binary @<(printf %s {})", quoted(&body)),
    };
    let headers = headers
        .iter()
        .map(|(name, value)| (name.to_string(), text(value)))
        .collect();
    report::Request {
        url,
        headers,
        body,
        curl,
    }
}

/// Quotes text for a shell. Characters that could break the line, control a terminal or reorder the text are written
/// as `$'\xNN'`. The text log would otherwise escape them, which changes the signed bytes.
fn quoted(text: &str) -> String {
    let is_unsafe = |it: char| {
        it.is_control()
            || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    let mut line = String::from("'");
    for character in text.chars() {
        match character {
            '\'' => line += r"'\''",
            _ if is_unsafe(character) => line.extend(
                character
                    .to_string()
                    .bytes()
                    .map(|byte| format!(r"'$'\x{byte:02x}''")),
            ),
            _ => line.push(character),
        }
    }
    line + "'"
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_quoted_text_back_unchanged() {
        let text = "it's $(false) `false` \\n\n\t\u{9b}31m é\u{2028}\u{202e}\u{2066}\u{ffff}";
        assert!(quoted(text).chars().all(|it| matches!(it, ' '..='~' | 'é')));
        let script = format!("printf %s {}", quoted(text));
        let output = std::process::Command::new("bash")
            .args(["-c", &script])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), text);
    }
}
