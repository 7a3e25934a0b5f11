# Prometheus alert rules for a receiver that is built with the `metrics` feature.
groups:
  - name: sent-webhook
    rules:
      # Version 1 is disabled after ten failures in a row, so this does not wait.
      - alert: SentWebhookFailingDeliveries
        expr: |
          sum(increase(sent_webhook_requests_total{outcome=~"failed|abandoned|in_progress|store_unavailable|tenant_unavailable|layer_missing|timestamp_too_old|timestamp_in_future"}[5m])) >= 5
        labels: { severity: page }
        annotations:
          summary: Deliveries are failing, and ten in a row disable a version 1 webhook.

      # With little traffic, the failures in a row are further apart.
      - alert: SentWebhookNoDeliverySucceeds
        expr: |
          sum(increase(sent_webhook_requests_total{outcome!~"handled|duplicate"}[30m])) >= 4
          and sum(increase(sent_webhook_requests_total{outcome=~"handled|duplicate"}[30m])) == 0
        labels: { severity: page }
        annotations:
          summary: Requests arrive, and for half an hour none has succeeded.

      # A wrong secret, or a proxy that drops headers. Strangers cause these too, so it needs silence as well.
      - alert: SentWebhookRefusingEverything
        expr: |
          sum(increase(sent_webhook_requests_total{outcome=~"signature_mismatch|missing_header|malformed_header|unknown_tenant"}[10m])) >= 3
          and sum(increase(sent_webhook_requests_total{outcome=~"handled|duplicate"}[10m])) == 0
        labels: { severity: page }
        annotations:
          summary: Every request is refused. Version 2 is reportedly disabled after an hour of this.

      # Sent counts an answer that comes after its timeout as a failure. The shortest is 5 seconds.
      - alert: SentWebhookSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(sent_webhook_request_duration_seconds_bucket[5m]))) > 2.5
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Answers are close to Sent's timeout.

      # Requests that never arrive leave no count. Fit the window to your quietest hours.
      - alert: SentWebhookSilent
        expr: |
          (sum(increase(sent_webhook_requests_total{outcome="handled"}[2h])) or vector(0)) == 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: No event has arrived. The receiver may be unreachable, or the webhook disabled.

      # With an ordered worker, a job also waits while an earlier one of its contact is retried.
      - alert: SentWebhookBacklog
        expr: max(sent_webhook_oldest_due_job_age_seconds) > 300
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Events are stored, but wait too long for a worker.

      - alert: SentWebhookDeadJobs
        expr: max(sent_webhook_inbox_jobs{state="dead"}) > 0
        labels: { severity: ticket }
        annotations:
          summary: Jobs are out of attempts. See `sent-webhook inbox list --state dead`.

      # These requests were handled, so a retry or a replay of them runs the handler again.
      - alert: SentWebhookNotDeduplicating
        expr: sum(increase(sent_webhook_unchecked_requests_total[10m])) > 0
        labels: { severity: page }
        annotations:
          summary: The dedupe store fails. It may be down, full or a replica, or refuse our keys.

      # The gauges keep their last values meanwhile, so the rules on them cannot be trusted.
      - alert: SentWebhookGaugesUnreadable
        expr: sum(increase(sent_webhook_gauge_failures_total[2m])) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The inbox cannot be read. Its database may be down, or its table locked.

      # A first start or a rebuild on a large inbox can take this long too.
      - alert: SentWebhookLedgerBehind
        expr: max(sent_webhook_ledger_lag_seconds) > 60
        for: 10m
        labels: { severity: page }
        annotations:
          summary: The ledger lacks events. Open it in a process whose role may write to it.

      # Leave this out if you work jobs only with `drain`.
      - alert: SentWebhookNoWorker
        expr: sum(sent_webhook_workers) == 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Events are stored, and no process works them.

      - alert: SentWebhookOutcomesOverdue
        expr: max(sent_webhook_overdue_outcomes) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Tracked messages are due, and no process raises their outcomes.

      - alert: SentWebhookVoiceFallbacks
        expr: sum(increase(sent_webhook_voice_questions_total{outcome="failed"}[10m])) > 0
        labels: { severity: page }
        annotations:
          summary: Callers get the fallback, because the voice handler fails or is too slow.

      # No worker has an API key, or its calls keep failing. A campaign may take longer by design.
      - alert: SentWebhookSendsOverdue
        expr: |
          max(sent_webhook_oldest_due_send_age_seconds{kind="single"}) > 300
          or max(sent_webhook_oldest_due_send_age_seconds{kind="campaign"}) > 4 * 3600
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Sends are due, and do not leave. See `sent-webhook outbox list --state queued`.

      # After a refusal, the key is tried again every 15 minutes.
      - alert: SentWebhookApiKeyRefused
        expr: sum(increase(sent_webhook_api_calls_total{result="key_refused"}[20m])) > 0
        labels: { severity: page }
        annotations:
          summary: Sent refuses an API key, so its sends are paused.
