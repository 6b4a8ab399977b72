# Prometheus rules for mcp-events. They expect the admin listeners to be scraped under the job `mcp-events`.
# `page` is for what holds up everyone, and `ticket` for what can wait. One user's dead callback raises neither.
groups:
  - name: mcp-events
    rules:
      - alert: McpEventsNodeDown
        expr: up{job="mcp-events"} == 0
        for: 2m
        labels: { severity: page }
        annotations: { summary: The node does not answer. }

      - alert: McpEventsStoreDown
        expr: mcp_events_store_up == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: The store takes no writes. Publishes are refused. }

      - alert: McpEventsBehind
        expr: mcp_events_lag_seconds > 60
        for: 5m
        labels: { severity: page }
        annotations: { summary: Events wait for this node and not for their callbacks. }

      - alert: McpEventsHookDown
        expr: |
          sum without (result) (rate(mcp_events_hook_questions_total{result="outage"}[5m]))
            > 0.25 * sum without (result) (rate(mcp_events_hook_questions_total[5m]))
        for: 2m
        labels: { severity: page }
        annotations: { summary: The authorization hook fails. Its event types wait. }

      - alert: McpEventsSignInDown
        expr: |
          sum without (result) (rate(mcp_events_sign_ins_total{result="outage"}[5m]))
            > 0.25 * sum without (result) (rate(mcp_events_sign_ins_total[5m]))
        for: 2m
        labels: { severity: page }
        annotations: { summary: Tokens cannot be checked. Subscriptions expire unless they are refreshed. }

      - alert: McpEventsIssuerDown
        expr: mcp_events_issuer_up == 0
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: The OAuth issuer fails. Its known keys work for a day. }

      - alert: McpEventsMostCallbacksFail
        expr: |
          mcp_events_failing_subscriptions >= 10
            and mcp_events_failing_subscriptions > 0.5 * mcp_events_subscriptions
        for: 10m
        labels: { severity: page }
        annotations: { summary: Most callbacks fail. Look at the proxy and at name lookups. }

      - alert: McpEventsSqlRejected
        expr: increase(mcp_events_rejected_sql_events_total[1h]) > 0
        labels: { severity: ticket }
        annotations: { summary: Events that were published in SQL are in mcp_events.rejected. }

      - alert: McpEventsDeployEndedSubscriptions
        expr: increase(mcp_events_endings_total{cause=~"event_type_removed|.*_schema_changed"}[1h]) > 0
        labels: { severity: ticket }
        annotations: { summary: A change of config ended subscriptions. Their clients were told. }

      # ACME renews with a third of the lifetime left, which for a certificate of 45 days is 15.
      - alert: McpEventsCertificateExpiring
        expr: mcp_events_tls_expiry_timestamp_seconds - time() < 7 * 24 * 3600
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: The TLS certificate is missing or ends within a week. The log says why it was not renewed. }

      # A hook that refuses a few users is at work. One that refuses many has probably broken.
      - alert: McpEventsSubscriptionsPaused
        expr: |
          mcp_events_paused_subscriptions{cause="config"} > 0
            or mcp_events_paused_subscriptions{cause="hook"} > ignoring (cause) group_left () 0.1 * mcp_events_subscriptions
        for: 5m
        labels: { severity: page }
        annotations: { summary: ChatGPT's subscriptions are paused. Mend the config or the hook before they expire. }
