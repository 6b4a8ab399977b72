//! The metrics of sources. Only a configured name becomes a label.

use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, TextEncoder};

pub(super) struct Metrics {
    requests: IntCounterVec,
    polls: IntCounterVec,
    up: IntGaugeVec,
    polled_at: IntGaugeVec,
}

impl Metrics {
    pub(super) fn new() -> Self {
        const VALID: &str = "the names are valid";
        let options = |name: &str, help: &str| Opts::new(format!("mcp_events_source_{name}"), help);
        let counter = |name, help| {
            IntCounterVec::new(options(name, help), &["source", "result"]).expect(VALID)
        };
        let gauge = |name, help| IntGaugeVec::new(options(name, help), &["source"]).expect(VALID);
        Self {
            requests: counter(
                "requests_total",
                "Webhooks from sources: stored, ignored as a kind that no event type takes, held_back as a stranger's, or refused.",
            ),
            polls: counter("polls_total", "Polls by this node: ok or failed."),
            up: gauge(
                "poll_up",
                "1 if the last poll worked, and 0 if not. Only the node that polls has it.",
            ),
            polled_at: gauge(
                "last_poll_timestamp_seconds",
                "When the last poll ended. Only the node that polls has it.",
            ),
        }
    }

    pub(super) fn request(&self, source: &str, result: &str) {
        self.requests.with_label_values(&[source, result]).inc();
    }

    pub(super) fn polled(&self, source: &str, is_ok: bool) {
        self.polls
            .with_label_values(&[source, "ok"])
            .inc_by(is_ok.into());
        self.polls
            .with_label_values(&[source, "failed"])
            .inc_by((!is_ok).into());
        self.up.with_label_values(&[source]).set(is_ok.into());
        self.polled_at
            .with_label_values(&[source])
            .set(jiff::Timestamp::now().as_second());
    }

    pub(super) fn no_longer_polled(&self, source: &str) {
        for gauge in [&self.up, &self.polled_at] {
            gauge.remove_label_values(&[source]).unwrap_or_default();
        }
    }

    pub(super) fn text(&self) -> String {
        let families = [
            self.requests.collect(),
            self.polls.collect(),
            self.up.collect(),
            self.polled_at.collect(),
        ];
        // The encoder refuses a family that has no series yet.
        let families = Vec::from_iter(
            families
                .into_iter()
                .flatten()
                .filter(|it| !it.get_metric().is_empty()),
        );
        TextEncoder.encode_to_string(&families).unwrap_or_default()
    }
}
