//! Shows the checks' verdicts, as a table with live progress or as JSON. A JUnit file can be written beside either.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use mcp_events_util::exit::{Failure, Result};
use mcp_events_util::mask::Mask;
use mcp_events_util::terminal::say;
use serde_json::json;

use super::row::{Finding, Row, Status};
use super::{About, Stop, Verdict, junit};

const CONNECTION: About = About {
    name: "connection",
    expected: "An answer that follows the protocol",
    remedy: "Check the URL, the credentials and the event type, and that the other side is running",
};

#[derive(Debug, clap::Args)]
pub struct ReportFlags {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write the report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fail if a check that could have run was skipped
    #[arg(long)]
    strict: bool,
}

pub struct Report {
    subject: &'static str,
    flags: ReportFlags,
    junit: Option<File>,
    pub(super) mask: Mask,
    progress: ProgressBar,
    started: Instant,
    rows: Vec<Row>,
}

impl Report {
    /// Starts a report. The JUnit file is created now, so that a bad path fails before the run, and so that an earlier
    /// run's report cannot be mistaken for this run's.
    pub fn new(subject: &'static str, flags: ReportFlags, mask: Mask) -> Result<Self> {
        let create = |path: &PathBuf| {
            File::create(path).map_err(|error| {
                Failure::usage(format!("cannot write {}: {error}", path.display()))
            })
        };
        let junit = flags.junit.as_ref().map(create).transpose()?;
        let (progress, started) = (ProgressBar::hidden(), Instant::now());
        Ok(Self {
            subject,
            flags,
            junit,
            mask,
            progress,
            started,
            rows: Vec::new(),
        })
    }

    /// Prints the heading and returns the progress bar, which the caller advances as each check ends. With `--json`,
    /// nothing is printed and the bar is hidden.
    pub(super) fn begin(&mut self, heading: &str, checks: usize) -> ProgressBar {
        if !self.flags.json {
            say(format_args!("{}\n", style(self.mask.clean(heading)).bold()));
            let template = ProgressStyle::with_template(
                "{spinner:.cyan} {pos}/{len} checks, {elapsed} {wide_msg:.dim}",
            );
            self.progress = ProgressBar::new(checks as u64)
                .with_style(template.expect("the template is valid"));
            self.progress.enable_steady_tick(Duration::from_millis(100));
        }
        self.progress.clone()
    }

    pub(super) fn add(&mut self, about: About, verdict: Verdict) {
        let row = self.row(about, verdict);
        if !self.flags.json {
            let (status, detail) = match row.status {
                Status::Pass => (style("pass").green(), style(&row.detail).dim()),
                Status::Fail => (style("FAIL").red().bold(), style(&row.detail)),
                Status::Skip => (style("skip").yellow(), style(&row.detail)),
            };
            self.progress
                .suspend(|| say(format_args!("  {status}  {:<19} {detail}", row.name)));
        }
        self.rows.push(row);
    }

    /// Ends a run that could not start, and returns the cause as the error. The JSON and JUnit reports, if asked for,
    /// show a single failed check named `connection`.
    pub(super) fn abort(mut self, cause: impl ToString) -> Result {
        let failure = self.mask.failure(cause);
        self.rows.push(self.row(
            CONNECTION,
            Err(Stop::unanswered("the opening requests", &failure)),
        ));
        self.write_for_programs().and(Err(failure))
    }

    pub(super) fn finish(mut self) -> Result {
        self.progress.finish_and_clear();
        if !self.flags.json {
            self.write_findings();
        }
        self.write_for_programs()?;
        match (
            self.count(Status::Fail),
            self.rows.iter().filter(|row| row.fails_the_run).count(),
        ) {
            (0, 0) => Ok(()),
            (0, skipped) => Err(Failure::failed(format!(
                "{skipped} of the checks could not run, which --strict does not allow"
            ))),
            (failed, _) => Err(Failure::failed(format!("{failed} of the checks failed"))),
        }
    }

    fn row(
        &self,
        About {
            name,
            expected,
            remedy,
        }: About,
        verdict: Verdict,
    ) -> Row {
        let (status, detail, finding, fails_the_run) = match verdict {
            Ok(detail) => (Status::Pass, detail, None, false),
            Err(Stop::Excused(reason)) => (Status::Skip, reason, None, false),
            Err(Stop::Skip(reason)) => (Status::Skip, reason, None, self.flags.strict),
            Err(Stop::Fail {
                problem,
                sent,
                received,
                remedy: particular,
            }) => {
                let remedy = particular.unwrap_or(remedy);
                let (sent, received) = (self.mask.clean(&sent), self.mask.clean(&received));
                (
                    Status::Fail,
                    problem,
                    Some(Finding {
                        sent,
                        received,
                        expected,
                        remedy,
                    }),
                    true,
                )
            }
        };
        Row {
            name,
            status,
            detail: self.mask.clean(&detail),
            finding,
            fails_the_run,
        }
    }

    fn write_findings(&self) {
        for (row, finding) in self
            .rows
            .iter()
            .filter_map(|row| Some((row, row.finding.as_ref()?)))
        {
            say(format_args!(
                "\n{} {}",
                style(format!("{}:", row.name)).red().bold(),
                row.detail
            ));
            for (label, text) in finding.lines() {
                say(format_args!(
                    "  {} {text}",
                    style(format!("{label:>8}")).dim()
                ));
            }
        }
        let [passed, failed, skipped] =
            [Status::Pass, Status::Fail, Status::Skip].map(|status| self.count(status));
        say(format_args!(
            "\n{passed} passed, {failed} failed, {skipped} skipped, in {:.1?}",
            self.started.elapsed()
        ));
    }

    fn write_for_programs(&mut self) -> Result {
        if self.flags.json {
            let [passed, failed, skipped] =
                [Status::Pass, Status::Fail, Status::Skip].map(|status| self.count(status));
            let report = json!({ "checks": self.rows, "passed": passed, "failed": failed, "skipped": skipped });
            say(format_args!("{report:#}"));
        }
        let Some(file) = &mut self.junit else {
            return Ok(());
        };
        let written = file
            .write_all(junit::render(self.subject, &self.rows, self.started.elapsed()).as_bytes());
        written.map_err(|error| Failure::failed(format!("cannot write the JUnit report: {error}")))
    }

    fn count(&self, status: Status) -> usize {
        self.rows.iter().filter(|row| row.status == status).count()
    }
}
