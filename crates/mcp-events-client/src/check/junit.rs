//! A report as JUnit XML, which CI systems show as test results.

use std::time::Duration;

use super::row::{Row, Status};

pub(super) fn render(subject: &str, rows: &[Row], elapsed: Duration) -> String {
    let failures = rows.iter().filter(|row| row.fails_the_run).count();
    let skipped = rows
        .iter()
        .filter(|row| row.status == Status::Skip && !row.fails_the_run)
        .count();
    let cases: String = rows.iter().map(|row| case(subject, row)).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="mcp-events check {subject}" tests="{}" failures="{failures}" skipped="{skipped}" time="{:.3}">
{cases}  </testsuite>
</testsuites>
"#,
        rows.len(),
        elapsed.as_secs_f64(),
    )
}

fn case(subject: &str, row: &Row) -> String {
    let detail = escape(&row.detail);
    let outcome = if row.fails_the_run {
        let lines = row.finding.iter().flat_map(|finding| finding.lines());
        let evidence: String = lines
            .map(|(label, text)| format!("{label}: {}\n", escape(text)))
            .collect();
        format!(r#"<failure message="{detail}">{evidence}</failure>"#)
    } else if row.status == Status::Skip {
        format!(r#"<skipped message="{detail}"/>"#)
    } else {
        format!("<system-out>{detail}</system-out>")
    };
    format!(
        "    <testcase classname=\"{subject}\" name=\"{}\">{outcome}</testcase>\n",
        row.name
    )
}

/// Escapes XML markup. A row's text has already been cleaned of the characters that XML forbids.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
