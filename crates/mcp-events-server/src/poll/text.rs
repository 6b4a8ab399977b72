//! Turns the bytes of an answer into text.

use std::io::Read;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use mime::Mime;

use super::too_large;

/// What [`decompress`] can undo.
pub(crate) const ACCEPTED_ENCODINGS: &str = "gzip";
/// How far into a document its own declaration of a charset is sought, as in browsers.
const PROLOGUE: usize = 1024;

/// Undoes a body's `Content-Encoding`. The limit applies to the result.
pub(crate) fn decompress(headers: &HeaderMap, body: Bytes, limit: usize) -> Result<Bytes, String> {
    let coding = headers
        .get(CONTENT_ENCODING)
        .and_then(|it| it.to_str().ok());
    let decoder: Box<dyn Read> = match coding.unwrap_or_default().to_ascii_lowercase().as_str() {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(&*body)),
        "deflate" => Box::new(ZlibDecoder::new(&*body)),
        other if ["br", "zstd", "compress"].contains(&other) || other.contains(',') => {
            return Err(format!(
                "the answer has the Content-Encoding {other:.32}, which was not asked for and cannot be read"
            ));
        }
        _ => return Ok(body),
    };
    let mut plain = Vec::new();
    match decoder.take(limit as u64 + 1).read_to_end(&mut plain) {
        Ok(size) if size > limit => Err(too_large(limit)),
        Ok(_) => Ok(plain.into()),
        Err(error) => Err(format!("the answer cannot be decompressed: {error}")),
    }
}

/// Decodes an answer by its BOM, or else by the charset that the headers or the document declare. Valid UTF-8 is taken
/// as such, since many servers declare a charset without looking at what they send.
pub(crate) fn decode(headers: &HeaderMap, bytes: &[u8]) -> String {
    let (by_bom, bytes) = match Encoding::for_bom(bytes) {
        Some((encoding, length)) => (Some(encoding), &bytes[length..]),
        None => (None, bytes),
    };
    let by_header = declared_in_headers(headers);
    // In UTF-16 and ISO-2022-JP, any text may look like valid UTF-8.
    let unlike_ascii = by_header.filter(|it| !it.is_ascii_compatible());
    let candidates = [
        by_bom,
        unlike_ascii,
        Some(UTF_8),
        by_header,
        declared_within(bytes),
    ];
    let decode =
        |it: &'static Encoding| it.decode_without_bom_handling_and_without_replacement(bytes);
    if let Some(text) = candidates.into_iter().flatten().find_map(decode) {
        return text.into_owned();
    }
    // Windows-1252 has a character for every byte, so a change in any byte is still seen.
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text += &WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0;
    }
    text
}

fn declared_in_headers(headers: &HeaderMap) -> Option<&'static Encoding> {
    let kind: Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
    Encoding::for_label(kind.get_param(mime::CHARSET)?.as_str().as_bytes())
}

/// Returns the charset in XML's declaration, or in HTML's `meta`.
fn declared_within(bytes: &[u8]) -> Option<&'static Encoding> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(PROLOGUE)]).to_lowercase();
    let start = Some(start.trim_start()).filter(|it| it.starts_with('<'))?;
    let (_, rest) = start
        .split_once("encoding=")
        .or(start.split_once("charset="))?;
    let label = rest
        .trim_start_matches(['"', '\''])
        .split(['"', '\'', ' ', ';', '/', '>'])
        .next()?;
    Encoding::for_label(label.as_bytes()).filter(|it| it.is_ascii_compatible())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_decoded_as_declared_and_no_byte_is_lost() {
        for (kind, bytes, text) in [
            ("text/csv; charset=windows-1251", &b"\xe4\xe0"[..], "да"),
            ("text/csv; Charset=\"KOI8-R\"", b"\xc4\xc1", "да"),
            ("text/csv; charset=iso-8859-1", "да".as_bytes(), "да"),
            ("text/csv; charset=utf-16le", b"a\0b\0", "ab"),
            ("text/csv", b"\xff\xfea\0", "a"),
            ("text/csv", b"\xef\xbb\xbfa", "a"),
            (
                "text/html",
                b"<meta charset=cp1251>\xe4",
                "<meta charset=cp1251>д",
            ),
            (
                "text/xml; charset=utf-8",
                b"<?xml encoding='koi8-r'?>\xc4",
                "<?xml encoding='koi8-r'?>д",
            ),
            ("text/csv; charset=unknown", b"\xd0\xb4 a\xe9", "д aé"),
        ] {
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, kind.parse().unwrap())]);
            assert_eq!(decode(&headers, bytes), text, "{kind}");
        }
    }
}
