//! Splits a stream of JSON into its objects, which may be one to a line, indented, or in arrays.
//!
//! A JSON parser stops at the first error. This splitter only finds where each object ends. So an object that is broken
//! or too large does not lose the others, and only one unfinished object is held in memory.

use std::io::BufRead;

use serde::de::IgnoredAny;

/// The bytes that are skipped between objects: a byte order mark, a comma, the separator of `jq --seq`,
/// and white space.
const FILLER: &[u8] = b"\xef\xbb\xbf,\x1e \t\r\n";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Object {
    /// The line on which the object begins.
    pub(super) line: usize,
    /// The object's JSON, or the rest of a sentence that says why it was refused.
    pub(super) text: Result<String, String>,
}

/// Reads stdin to its end, and gives each object to `take`. Stops early if `take` returns `None`.
pub(super) fn read_stdin(
    max_bytes: usize,
    mut take: impl FnMut(Object) -> Option<()>,
) -> Option<()> {
    let (mut stdin, mut splitter) = (std::io::stdin().lock(), Splitter::new(max_bytes));
    loop {
        let bytes = match stdin.fill_buf() {
            Ok([]) => return splitter.finish().into_iter().try_for_each(take),
            Ok(bytes) => bytes,
            Err(error) => return take(splitter.failure(format!("cannot be read: {error}"))),
        };
        let length = bytes.len();
        splitter.feed(bytes).into_iter().try_for_each(&mut take)?;
        stdin.consume(length);
    }
}

pub(super) struct Splitter {
    max_bytes: usize,
    line: usize,
    is_line_start: bool,
    /// The line on which the array of objects began, while it is open.
    array: Option<usize>,
    open: Option<Open>,
    found: Vec<Object>,
}

/// An object that has begun and not yet ended, or any other text that stands where an object should be.
struct Open {
    line: usize,
    bytes: Vec<u8>,
    is_object: bool,
    depth: usize,
    quoting: Quoting,
    /// Whether a value must come next, in which case a `{` begins a nested object.
    awaits_value: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Outside,
    Inside,
    AfterBackslash,
}

impl Splitter {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            line: 1,
            is_line_start: true,
            array: None,
            open: None,
            found: Vec::new(),
        }
    }

    /// Takes more input, and returns the objects that end within it.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Object> {
        for &byte in bytes {
            self.take(byte);
            self.is_line_start = byte == b'\n';
            self.line += usize::from(byte == b'\n');
        }
        std::mem::take(&mut self.found)
    }

    pub(super) fn finish(mut self) -> Vec<Object> {
        self.close();
        if let Some(line) = self.array {
            let text = Err("begins an array that never ends, so the input may be cut short".into());
            self.found.push(Object { line, text });
        }
        self.found
    }

    /// Returns a failure at the line that the splitter has reached.
    pub(super) fn failure(&self, problem: String) -> Object {
        Object {
            line: self.line,
            text: Err(problem),
        }
    }

    fn take(&mut self, byte: u8) {
        if self
            .open
            .as_ref()
            .is_some_and(|open| self.ends_before(open, byte))
        {
            self.close();
        }
        if self.open.is_none() {
            match (byte, self.array) {
                (b'[', None) => return self.array = Some(self.line),
                (b']', Some(_)) => return self.array = None,
                _ if FILLER.contains(&byte) => return,
                _ => {}
            }
        }
        let open = self.open.get_or_insert_with(|| Open::new(self.line, byte));
        open.follow(byte);
        if open.bytes.len() <= self.max_bytes {
            open.bytes.push(byte);
        }
        if open.is_object && open.depth == 0 {
            self.close();
        }
    }

    fn ends_before(&self, open: &Open, byte: u8) -> bool {
        match (open.is_object, self.array) {
            // A `{` that starts a line where no value is due means that this object was cut short, and
            // the next has begun.
            (true, _) => self.is_line_start && byte == b'{' && !open.awaits_value,
            (false, Some(_)) => {
                open.depth == 0 && open.quoting == Quoting::Outside && b",]\n".contains(&byte)
            }
            (false, None) => byte == b'\n',
        }
    }

    fn close(&mut self) {
        let Some(Open { line, bytes, .. }) = self.open.take() else {
            return;
        };
        let text = self.checked(&bytes);
        let is_broken = text.is_err() && bytes.len() <= self.max_bytes;
        self.found.push(Object { line, text });
        if !is_broken {
            return;
        }
        // An object that was cut after a colon or a comma swallows the lines after it. Recover each of those lines that
        // is a whole object.
        for (bytes, line) in bytes.split(|&byte| byte == b'\n').zip(line..).skip(1) {
            if bytes.starts_with(b"{")
                && let text @ Ok(_) = self.checked(bytes)
            {
                self.found.push(Object { line, text });
            }
        }
    }

    fn checked(&self, bytes: &[u8]) -> Result<String, String> {
        if bytes.len() > self.max_bytes {
            let limit = self.max_bytes;
            return Err(format!(
                "is over {limit} bytes, which is too large to deliver; send a summary"
            ));
        }
        let text = std::str::from_utf8(bytes)
            .map_err(|_| "is not UTF-8")?
            .trim();
        match serde_json::from_str::<IgnoredAny>(text) {
            Ok(_) => Ok(text.into()),
            Err(error) => Err(format!("is not JSON: {error}")),
        }
    }
}

impl Open {
    fn new(line: usize, first: u8) -> Self {
        let is_object = first == b'{';
        Self {
            line,
            bytes: Vec::new(),
            is_object,
            depth: 0,
            quoting: Quoting::Outside,
            awaits_value: false,
        }
    }

    fn follow(&mut self, byte: u8) {
        match (self.quoting, byte) {
            // No string spans lines.
            (_, b'\n') | (Quoting::Inside, b'"') => self.quoting = Quoting::Outside,
            (Quoting::Inside, b'\\') => self.quoting = Quoting::AfterBackslash,
            (Quoting::Inside | Quoting::AfterBackslash, _) => self.quoting = Quoting::Inside,
            (Quoting::Outside, b' ' | b'\t' | b'\r') => {}
            (Quoting::Outside, _) => {
                self.awaits_value = b":[,".contains(&byte);
                match byte {
                    b'"' => self.quoting = Quoting::Inside,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                    _ => {}
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns each object's `n`. For a refused object, it returns the line number, negated.
    fn split(input: &str) -> Vec<i64> {
        let mut splitter = Splitter::new(200);
        let mut found: Vec<Object> = input
            .as_bytes()
            .chunks(3)
            .flat_map(|bytes| splitter.feed(bytes))
            .collect();
        found.extend(splitter.finish());
        let number = |object: &Object| match &object.text {
            Ok(text) => text.parse::<Value>().unwrap()["n"].as_i64().unwrap_or(0),
            Err(_) => -(object.line as i64),
        };
        found.iter().map(number).collect()
    }

    #[test]
    fn every_layout_gives_the_same_objects() {
        let [one, two] = [1, 2].map(|n| json!({ "n": n, "text": "}\"]\\", "inner": [{ "n": 9 }] }));
        let both = json!([one, two]);
        for input in [
            format!("\u{feff}{one}\r\n\r\n{two}"),
            format!("{one}{two}"),
            format!("{one:#}\n{two:#}\n"),
            format!("{both}"),
            format!("{both:#}").replace("  ", ""),
            format!("[{one}]\n[]\n[{two:#}]"),
        ] {
            assert_eq!(split(&input), [1, 2], "{input}");
        }
        assert_eq!(split(" \n[]\n"), [0; 0]);
    }

    #[test]
    fn what_is_broken_costs_no_other_object() {
        let long = format!(r#"{{"n":"{}"}}"#, "x".repeat(300));
        for broken in [
            "nonsense",
            "{",
            r#"{"n":5"#,
            r#"{"n":"#,
            r#"{"n":"cut"#,
            r#"{"n":[1,"#,
            &long,
        ] {
            let input = format!("{{\"n\":1}}\n{broken}\n{{\"n\":2}}\n{{\"n\":3}}\n");
            assert_eq!(split(&input), [1, -2, 2, 3], "{broken}");
        }
        assert_eq!(
            split("{\n  \"n\": oops,\n  \"inner\": [\n    {\"n\":9}\n  ]\n}\n{\"n\":2}"),
            [-1, 2]
        );
        assert_eq!(split("[{\"n\":1},\n{\"n\":2},"), [1, 2, -1]);
    }
}
