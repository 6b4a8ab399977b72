//! Finds the one number in a text such as `1.120,00 €`, without knowing the page's language.

const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];
/// How the words that multiply a number begin.
const MULTIPLIERS: [&str; 14] = [
    "thousand", "million", "milliard", "billion", "trillion", "lakh", "crore", "千", "万", "萬",
    "亿", "億", "만", "억",
];

/// Returns the text's number. The error says why there is none that is certain.
pub(super) fn only_number(text: &str) -> Result<f64, String> {
    let (mut found, mut rest) = (None, text);
    while let Some(start) = rest.find(|it: char| it.is_ascii_digit()) {
        let (before, written) = rest.split_at(start);
        let (written, after) = written.split_at(length(written));
        let size = match before
            .strip_suffix('.')
            .filter(|it| !it.ends_with(|it: char| it.is_alphanumeric() || it == '.'))
        {
            Some(_) => parse(&format!("0.{written}")),
            None if is_whole_price(before, written, after) => ungrouped(written)
                .and_then(|it| parse(&it))
                .or_else(|| parse(written)),
            None => parse(written),
        };
        let size = size.filter(|_| !has_multiplier(before, after));
        let size =
            size.ok_or_else(|| format!("{written:.40} could be read in more than one way"))?;
        let number = if is_negative(before) { -size } else { size };
        if found.replace(number).is_some_and(|other| other != number) {
            return Err("it has several numbers".into());
        }
        rest = after;
    }
    found.ok_or_else(|| "it has no number".into())
}

/// Returns the length of the number with which a text begins. A space counts only before a group of three digits.
fn length(text: &str) -> usize {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let mut end = digits(text);
    while let Some(mark) = text[end..].chars().next() {
        let group = digits(&text[end + mark.len_utf8()..]);
        match (mark, group) {
            ('.' | ',', 1..) | (' ' | '\'' | '’', 3) => end += mark.len_utf8() + group,
            _ => break,
        }
    }
    end
}

/// Reads digits with marks between them. Returns `None` if they have no meaning, or two.
fn parse(written: &str) -> Option<f64> {
    let is_mark = |it: char| !it.is_ascii_digit();
    let as_whole = ungrouped(written);
    let as_decimal = written.rfind(is_mark).and_then(|at| {
        let (whole, fraction) = written.split_at(at);
        let point = fraction
            .chars()
            .next()
            .filter(|it| ".,".contains(*it) && !whole.contains(*it))?;
        Some(format!(
            "{}.{}",
            ungrouped(whole)?,
            fraction.trim_start_matches(point)
        ))
    });
    as_whole
        .xor(as_decimal)?
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite())
}

/// Removes the marks from a whole number that is grouped in thousands, or in lakhs as `1,20,000` is.
fn ungrouped(written: &str) -> Option<String> {
    let Some(mark) = written.chars().find(|it| !it.is_ascii_digit()) else {
        return Some(written.into());
    };
    let groups = Vec::from_iter(written.split(mark));
    let [first, middle @ .., last] = &groups[..] else {
        return None;
    };
    let has_middle_of = |size| middle.iter().all(|it| it.len() == size);
    let is_grouped = first.len() <= 3
        && !first.starts_with('0')
        && last.len() == 3
        && (has_middle_of(3) || (mark == ',' && has_middle_of(2)));
    Some(groups.concat())
        .filter(|digits| is_grouped && digits.bytes().all(|it| it.is_ascii_digit()))
}

/// Whether what stands round a number shows that it has no fraction, as in `$1,299`, `12,800円` or `1.299,-`. Fuel has
/// three decimals in `$3.459`, `1,799 €` and `R$ 5,899`, so those stay ambiguous.
fn is_whole_price(before: &str, written: &str, after: &str) -> bool {
    let before = before.trim_end();
    let commas_group = (before.ends_with(['$', '£', '¥', '￥', '₹', '₩'])
        && !before.ends_with("R$"))
        || after.starts_with(['円', '원']);
    (commas_group && !written.contains('.'))
        || [",-", ",–", ".-", ".–"]
            .iter()
            .any(|it| after.starts_with(it))
}

/// Whether a number is followed by a word such as `k` or `million`. After a currency sign, `m` is no metre.
fn has_multiplier(before: &str, after: &str) -> bool {
    let word = after
        .trim_start()
        .split(|it: char| !it.is_alphabetic())
        .next()
        .unwrap_or_default();
    let is_money = before.trim_end().ends_with(CURRENCIES);
    let lower = word.to_lowercase();
    matches!(word, "M" | "B")
        || (is_money && matches!(word, "m" | "b"))
        || [
            "k", "bn", "tn", "cr", "md", "mil", "mio", "mld", "mln", "mn", "mrd", "tsd",
        ]
        .contains(&lower.as_str())
        || MULTIPLIERS.iter().any(|it| lower.starts_with(it))
}

/// Whether a minus sign stands right before a number or its currency sign, and is no hyphen or dash.
fn is_negative(before: &str) -> bool {
    let signed = before
        .trim_end_matches('.')
        .trim_end_matches(CURRENCIES)
        .strip_suffix(['-', '−']);
    signed.is_some_and(|it| !it.ends_with(char::is_alphanumeric))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_in_any_convention() {
        for (text, number) in [
            ("$1,120.00", 1120.0),
            ("1.120,00 €", 1120.0),
            ("1 120,5 kr", 1120.5),
            ("CHF 1’120.–", 1120.0),
            ("1,120,000", 1_120_000.0),
            ("Rs.1,20,000", 120_000.0),
            ("Now only 99.", 99.0),
            ("99,-", 99.0),
            ("0.125", 0.125),
            ("1234,567", 1234.567),
            ("$.99", 0.99),
            ("−3,5 °C", -3.5),
            ("-$5", -5.0),
            ("Price - 5", 5.0),
            ("12 km", 12.0),
            ("1.2 m", 1.2),
            ("Price...89", 89.0),
            ("$1,299", 1299.0),
            ("$12,99", 12.99),
            ("12,800円", 12800.0),
            ("1.299,- €", 1299.0),
            ("$9.99\n$9.99", 9.99),
        ] {
            assert_eq!(only_number(text), Ok(number), "{text}");
        }
    }

    #[test]
    fn whatever_is_read_has_the_texts_digits() {
        let pieces = ["", "1", "234", ".", ",", " ", "’", "−", "€", "$", "円", "m"];
        for mut choice in 0..pieces.len().pow(5) {
            let mut next = || (pieces[choice % pieces.len()], choice /= pieces.len()).0;
            let text = [next(), next(), next(), next(), next()].concat();
            if let Ok(number) = only_number(&text) {
                let digits = |text: &str| text.replace(|it| !('1'..='9').contains(&it), "");
                let (written, read) = (digits(&text), digits(&number.to_string()));
                // The same number can be written more than once.
                assert_eq!(written.replace(&read, ""), "", "{text} gave {number}");
            }
        }
    }

    #[test]
    fn a_number_that_is_not_certain_is_not_guessed() {
        for text in [
            "1,120",
            "1.120 €",
            "1.2.3",
            "1,12,0",
            "1.2k",
            "£1.2m",
            "1,2 Mrd. €",
            "12万円",
            "$3.459",
            "R$ 5,899",
            "1,799 €",
            "3 million",
            "was 120, now 99",
            "4 50",
            "2026-10-01",
            "5-10",
            "Sold out",
        ] {
            assert!(only_number(text).is_err(), "{text}");
        }
    }
}
