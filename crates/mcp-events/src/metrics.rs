//! What the server counts, for Prometheus. No label holds a user's text, so the number of series is fixed.

use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};

use crate::protocol::json;
use crate::report::Status;

const SECONDS: [f64; 16] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0, 600.0, 3600.0,
    36_000.0,
];

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) published: IntCounter,
    pub(crate) failed_challenges: IntCounter,
    /// Delivery attempts, indexed by `Status as usize`.
    pub(crate) attempts: [IntCounter; 3],
    pub(crate) attempt_duration: Histogram,
    pub(crate) delivery_latency: Histogram,
    pub(crate) subscriptions: Gauge,
    pub(crate) failing_subscriptions: Gauge,
    /// Labelled with what paused them: `config` or `hook`.
    pub(crate) paused_subscriptions: GaugeVec,
    pub(crate) streams: Gauge,
    pub(crate) oldest_waiting: Gauge,
    pub(crate) lag: Gauge,
    pub(crate) store_up: Gauge,
    pub(crate) rejected_sql_events: IntCounter,
    pub(crate) hook: HookMetrics,
    /// Token checks, labelled `accepted`, `refused` or `outage`.
    pub(crate) sign_ins: IntCounterVec,
    /// Subscriptions that have ended, labelled with the `EndReason`.
    pub(crate) endings: IntCounterVec,
}

#[derive(Clone)]
pub(crate) struct HookMetrics(IntCounterVec);

impl HookMetrics {
    /// Counts one question to the authorization hook. `None` means that the hook gave no answer.
    pub(crate) fn count(&self, answer: Option<bool>) {
        let result = match answer {
            Some(true) => "allowed",
            Some(false) => "denied",
            None => "outage",
        };
        self.0.with_label_values(&[result]).inc();
    }
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let named = |name: &str, help: &str| Opts::new(name, help).namespace("mcp_events");
        let counter = |name, help| register(&registry, IntCounter::with_opts(named(name, help)));
        let gauge = |name, help| register(&registry, Gauge::with_opts(named(name, help)));
        let histogram = |name, help| {
            register(
                &registry,
                Histogram::with_opts(
                    HistogramOpts::from(named(name, help)).buckets(SECONDS.into()),
                ),
            )
        };
        let attempts = IntCounterVec::new(
            named("attempts_total", "Attempts, by what came of them."),
            &["status"],
        );
        let attempts = register(&registry, attempts);
        // Each series is created at zero, so that an alert on its increase sees the first increment.
        let counters = |name, help, label, values: &[&str]| {
            let counters = register(&registry, IntCounterVec::new(named(name, help), &[label]));
            for value in values {
                counters.with_label_values(&[value]).reset();
            }
            counters
        };
        Self {
            lag: gauge(
                "lag_seconds",
                "Since the oldest event was stored that waits for this node, and not for its callback.",
            ),
            store_up: gauge("store_up", "1 while the store takes writes, and else 0."),
            rejected_sql_events: counter(
                "rejected_sql_events_total",
                "Events that were published in SQL, and rejected. They are in mcp_events.rejected.",
            ),
            hook: HookMetrics(counters(
                "hook_questions_total",
                "Questions to the authorization hook, by what came of them.",
                "result",
                &["allowed", "denied", "outage"],
            )),
            sign_ins: counters(
                "sign_ins_total",
                "Requests with a token, by what came of checking it.",
                "result",
                &["accepted", "refused", "outage"],
            ),
            endings: counters(
                "endings_total",
                "Webhook subscriptions that ended, by cause.",
                "cause",
                &[
                    "unsubscribed",
                    "expired",
                    "revoked",
                    "event_type_removed",
                    "input_schema_changed",
                    "payload_schema_changed",
                    "abandoned",
                ],
            ),
            published: counter(
                "published_total",
                "Events that this node stored, less duplicates.",
            ),
            failed_challenges: counter(
                "failed_challenges_total",
                "Callbacks that did not pass their challenge.",
            ),
            attempts: [Status::Delivered, Status::Failed, Status::GivenUp]
                .map(|status| attempts.with_label_values(&[json::word(status)])),
            attempt_duration: histogram("attempt_duration_seconds", "How long each attempt took."),
            delivery_latency: histogram(
                "delivery_latency_seconds",
                "From storing an event to delivering it.",
            ),
            subscriptions: gauge(
                "subscriptions",
                "Live subscriptions that this node delivers to.",
            ),
            failing_subscriptions: gauge(
                "failing_subscriptions",
                "Those of them whose latest attempt failed.",
            ),
            paused_subscriptions: register(
                &registry,
                GaugeVec::new(
                    named(
                        "paused_subscriptions",
                        "Those of them that are paused, by what does not allow them.",
                    ),
                    &["cause"],
                ),
            ),
            streams: gauge("streams", "Open streams."),
            oldest_waiting: gauge(
                "oldest_waiting_delivery_age_seconds",
                "Since the oldest event that this node has yet to deliver was stored. Zero if there is none.",
            ),
            registry,
        }
    }

    pub(crate) fn render(&self) -> String {
        TextEncoder
            .encode_to_string(&self.registry.gather())
            .unwrap_or_default()
    }
}

fn register<T: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<T>,
) -> T {
    let registered =
        metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    registered.expect("the names are valid and distinct")
}
