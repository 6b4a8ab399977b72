//! Compares a page's text with what was seen, and decides whether that wakes its subscriber.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use similar::{Algorithm, ChangeTag};

use super::number::only_number;
use super::text::{Page, Selector, tidy};

/// The most bytes of text. It is stored for each subscriber.
const MAX_TEXT: usize = 256 << 10;
/// The most characters of an event's `text` and `previous`, of its `diff`, and of one line in that.
const MAX_SHOWN: usize = 4000;
const MAX_DIFF: usize = 2000;
const MAX_LINE: usize = 300;
/// After this long, the diff is finished roughly.
const DIFF_TIME: Duration = Duration::from_millis(100);

/// The arguments of `page.changed`.
#[derive(Debug)]
pub struct PageWatch {
    url: String,
    /// The part of the page that counts.
    pub selector: Option<Selector>,
    contains: Option<String>,
    below: Option<f64>,
    above: Option<f64>,
}

/// What a watch has seen of a page. A stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PageState {
    /// `None` until the page has been read.
    pub text: Option<String>,
    /// Whether the subscriber has been told that its conditions hold.
    pub is_met: bool,
}

impl PageWatch {
    /// Reads arguments that fit the event type's schema.
    pub fn new(arguments: &Value) -> Result<Self, String> {
        let selector = arguments["selector"]
            .as_str()
            .map(Selector::new)
            .transpose();
        let watch = Self {
            url: arguments["url"].as_str().unwrap_or_default().into(),
            selector: selector.map_err(|problem| format!("selector {problem}"))?,
            contains: arguments["contains"].as_str().map(comparable),
            below: arguments["below"].as_f64(),
            above: arguments["above"].as_f64(),
        };
        if watch
            .below
            .zip(watch.above)
            .is_some_and(|(below, above)| below <= above)
        {
            return Err(
                "no number is both under below and over above; subscribe once for each".into(),
            );
        }
        Ok(watch)
    }

    /// Returns the text that counts. `page` is the parsed `body`, if that is HTML.
    pub fn text(
        selector: Option<&Selector>,
        body: &str,
        page: Option<&Page>,
    ) -> Result<String, String> {
        let text = match (page, selector) {
            (Some(page), _) => page.text(selector)?,
            (None, None) => tidy(body),
            (None, Some(_)) => return Err("it is not HTML, so leave the selector out".into()),
        };
        if text.len() > MAX_TEXT {
            return Err(format!(
                "its text is over {MAX_TEXT} bytes; pick a part with a selector"
            ));
        }
        Ok(text)
    }

    /// Takes in the page's present text, and returns the `data` of any event.
    pub fn update(&self, state: &mut PageState, text: String) -> Result<Option<Value>, String> {
        if let Some(selector) = self
            .selector
            .as_ref()
            .filter(|_| text.is_empty() && state.text.is_none())
        {
            return Err(format!(
                "the selector {:?} finds no visible text, and JavaScript is not run; pick a part that has some text now",
                selector.as_str()
            ));
        }
        // "Sold out" is below no limit. A number that is only uncertain changes nothing.
        let needs_number = self.below.or(self.above).is_some();
        state.is_met &= !needs_number || text.contains(|it: char| it.is_ascii_digit());
        let number = only_number(&text);
        let wakes = match self.is_met(&text, &number)? {
            Some(is_met) => !std::mem::replace(&mut state.is_met, is_met) && is_met,
            None => state.text.as_ref().is_some_and(|seen| *seen != text),
        };
        let data = wakes.then(|| {
            let previous = state.text.as_deref().filter(|seen| *seen != text);
            let is_long = |text: &str| text.chars().nth(MAX_SHOWN).is_some();
            let mut data = json!({
                "url": self.url,
                "text": format!("{text:.MAX_SHOWN$}"),
                "previous": previous.map(|it| format!("{it:.MAX_SHOWN$}")),
                "diff": previous.map(|previous| diff(previous, &text)),
                "truncated": is_long(&text) || previous.is_some_and(is_long),
            });
            if let Ok(number) = number {
                // A whole number is written without a point.
                data["number"] = number.to_string().parse().unwrap_or_default();
            }
            data
        });
        state.text = Some(text);
        Ok(data)
    }

    /// Whether all the conditions hold. `None` if there are none.
    fn is_met(&self, text: &str, number: &Result<f64, String>) -> Result<Option<bool>, String> {
        let has_words = self
            .contains
            .as_ref()
            .map(|words| comparable(text).contains(words));
        if has_words == Some(false) || (self.below.is_none() && self.above.is_none()) {
            return Ok(has_words);
        }
        let number = *number.as_ref().map_err(|cause| {
            format!("below and above need a text with one certain number, and {cause}: {:?}; choose a narrower selector, or use contains", format!("{text:.200}"))
        })?;
        Ok(Some(
            self.below.is_none_or(|it| number < it) && self.above.is_none_or(|it| number > it),
        ))
    }
}

fn comparable(text: &str) -> String {
    tidy(text)
        .replace('\n', " ")
        .replace(['’', '‘'], "'")
        .to_lowercase()
}

/// Lists the lines that went and came. A long line is shown from just before the place where the two texts part.
fn diff(old: &str, new: &str) -> String {
    let (old, new) = (Vec::from_iter(old.lines()), Vec::from_iter(new.lines()));
    let deadline = Some(Instant::now() + DIFF_TIME);
    let mut shown = String::new();
    for operation in similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
        let (_, went, came) = operation.as_tag_tuple();
        let common = match (old[went].first(), new[came].first()) {
            (Some(went), Some(came)) => went
                .chars()
                .zip(came.chars())
                .take_while(|(a, b)| a == b)
                .count(),
            _ => 0,
        };
        let mut last_tag = ChangeTag::Equal;
        for change in operation
            .iter_changes(&old, &new)
            .filter(|it| it.tag() != ChangeTag::Equal)
        {
            if shown.len() > MAX_DIFF {
                return shown + "…";
            }
            let is_first = std::mem::replace(&mut last_tag, change.tag()) != change.tag();
            let skipped = if is_first && common > MAX_LINE / 2 {
                common - 40
            } else {
                0
            };
            let mut rest = change.value().chars().skip(skipped);
            let part = String::from_iter(rest.by_ref().take(MAX_LINE));
            let dots = |is_cut: bool| if is_cut { "…" } else { "" };
            shown += &format!(
                "{} {}{part}{}\n",
                change.tag(),
                dots(skipped > 0),
                dots(rest.next().is_some())
            );
        }
    }
    shown.trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns, for each text in turn, whether it wakes the subscriber.
    fn wakes<const N: usize>(arguments: Value, texts: [&str; N]) -> [Result<bool, ()>; N] {
        let (watch, mut state) = (PageWatch::new(&arguments).unwrap(), PageState::default());
        texts.map(|text| {
            watch
                .update(&mut state, text.into())
                .map(|it| it.is_some())
                .map_err(drop)
        })
    }

    #[test]
    fn a_change_wakes_and_so_does_a_change_back() {
        assert_eq!(
            wakes(json!({}), ["a", "a", "b", "a"]),
            [false, false, true, true].map(Ok)
        );
    }

    #[test]
    fn a_condition_wakes_once_each_time_that_it_becomes_true() {
        let texts = ["$99", "$95", "$100", "$120", "99,50 €"];
        assert_eq!(
            wakes(json!({ "below": 100 }), texts),
            [true, false, false, false, true].map(Ok)
        );
        let texts = [
            "Sold out",
            "Back IN\nstock",
            "In stock: 3",
            "No",
            "in stock",
        ];
        assert_eq!(
            wakes(json!({ "contains": "in  stock" }), texts),
            [false, true, false, false, true].map(Ok)
        );
    }

    #[test]
    fn an_uncertain_number_is_neither_true_nor_false_and_no_number_or_text_is_false() {
        let texts = ["99", "1,120", "98", "Sold out", "79"];
        assert_eq!(
            wakes(json!({ "below": 100 }), texts),
            [Ok(true), Err(()), Ok(false), Err(()), Ok(true)]
        );
        let (arguments, texts) = (
            json!({ "contains": "outage", "selector": "ul" }),
            ["", "Outage", "", "Outage"],
        );
        assert_eq!(
            wakes(arguments, texts),
            [Err(()), Ok(true), Ok(false), Ok(true)]
        );
    }

    #[test]
    fn a_diff_is_short_and_shows_a_change_deep_in_a_long_line() {
        assert_eq!(diff("a\nb\nc", "a\nB\nc\nd"), "- b\n+ B\n+ d");
        let long = |word: &str| format!("{} {word} {}", "x".repeat(5000), "y".repeat(5000));
        let shown = diff(&long("open"), &long("closed"));
        assert!(shown.contains(" open ") && shown.contains(" closed ") && shown.len() < 700);
        assert!(diff("", &"line\n".repeat(10_000)).len() < MAX_DIFF + 20);
    }
}
