# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a dead callback, a few failed questions and ordinary endings raise nothing
    interval: 1m
    input_series:
      - { series: 'up{job="mcp-events"}', values: 1x20 }
      - { series: 'mcp_events_store_up', values: 1x20 }
      - { series: 'mcp_events_issuer_up', values: 1x20 }
      - { series: 'mcp_events_oldest_waiting_delivery_age_seconds', values: 0+60x20 }
      - { series: 'mcp_events_lag_seconds', values: 0x20 }
      - { series: 'mcp_events_subscriptions', values: 1x20 }
      - { series: 'mcp_events_failing_subscriptions', values: 1x20 }
      - { series: 'mcp_events_hook_questions_total{result="allowed"}', values: 0+100x20 }
      - { series: 'mcp_events_hook_questions_total{result="outage"}', values: 0+1x20 }
      - { series: 'mcp_events_rejected_sql_events_total', values: 3x20 }
      - { series: 'mcp_events_endings_total{cause="expired"}', values: 0+9x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: a node that is gone
    interval: 1m
    input_series:
      - { series: 'up{job="mcp-events"}', values: 1x10 0x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpEventsNodeDown"}', value: 1 }

  - name: a store that is away
    interval: 1m
    input_series:
      - { series: 'mcp_events_store_up', values: 1x10 0x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpEventsStoreDown"}', value: 1 }

  - name: a hook that is down puts its events behind
    interval: 1m
    input_series:
      - { series: 'mcp_events_lag_seconds', values: 0+60x20 }
      - { series: 'mcp_events_hook_questions_total{result="allowed"}', values: 500x20 }
      - { series: 'mcp_events_hook_questions_total{result="outage"}', values: 0+30x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpEventsBehind"}', value: 1 }
          - { labels: '{alertname="McpEventsHookDown"}', value: 1 }

  - name: an issuer that is down
    interval: 1m
    input_series:
      - { series: 'mcp_events_issuer_up', values: 0x20 }
      - { series: 'mcp_events_sign_ins_total{result="accepted"}', values: 0+1x20 }
      - { series: 'mcp_events_sign_ins_total{result="outage"}', values: 0+5x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpEventsIssuerDown"}', value: 1 }
          - { labels: '{alertname="McpEventsSignInDown"}', value: 1 }

  - name: no way out
    interval: 1m
    input_series:
      - { series: 'mcp_events_subscriptions', values: 100x20 }
      - { series: 'mcp_events_failing_subscriptions', values: 90x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpEventsMostCallbacksFail"}', value: 1 }

  - name: one rejected row, and a deploy that broke a type
    interval: 1m
    input_series:
      - { series: 'mcp_events_rejected_sql_events_total', values: 0x10 1x10 }
      - { series: 'mcp_events_endings_total{cause="input_schema_changed"}', values: 0x10 4x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpEventsSqlRejected"}', value: 1 }
          - { labels: '{alertname="McpEventsDeployEndedSubscriptions"}', value: 1 }

  - name: a config that pauses one subscription, and a hook that refuses many
    interval: 1m
    input_series:
      - { series: 'mcp_events_subscriptions{instance="a"}', values: 100x20 }
      - { series: 'mcp_events_paused_subscriptions{instance="a",cause="config"}', values: 1x20 }
      - { series: 'mcp_events_paused_subscriptions{instance="a",cause="hook"}', values: 2x20 }
      - { series: 'mcp_events_subscriptions{instance="b"}', values: 100x20 }
      - { series: 'mcp_events_paused_subscriptions{instance="b",cause="hook"}', values: 50x20 }
    promql_expr_test:
      - expr: count by (alertname, instance, cause) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpEventsSubscriptionsPaused",instance="a",cause="config"}', value: 1 }
          - { labels: '{alertname="McpEventsSubscriptionsPaused",instance="b",cause="hook"}', value: 1 }

  - name: a certificate with a day left, and one with a month
    interval: 1m
    input_series:
      - { series: 'mcp_events_tls_expiry_timestamp_seconds{instance="a"}', values: 86400x20 }
      - { series: 'mcp_events_tls_expiry_timestamp_seconds{instance="b"}', values: 2592000x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpEventsCertificateExpiring",instance="a"}', value: 1 }
