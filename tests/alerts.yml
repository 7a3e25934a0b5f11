# For `promtool test rules`: each fault begins after half an hour, and only then does its alert fire.
rule_files: [../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'sent_webhook_unchecked_requests_total', values: 0x30 1x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SentWebhookNotDeduplicating"})', eval_time: 30m, exp_samples: [] }
      - expr: count(ALERTS{alertname="SentWebhookNotDeduplicating", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{ value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'sent_webhook_gauge_failures_total', values: 0x30 4+4x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SentWebhookGaugesUnreadable"})', eval_time: 30m, exp_samples: [] }
      - expr: count(ALERTS{alertname="SentWebhookGaugesUnreadable", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'sent_webhook_ledger_lag_seconds', values: 1x30 61+60x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SentWebhookLedgerBehind"})', eval_time: 30m, exp_samples: [] }
      - expr: count(ALERTS{alertname="SentWebhookLedgerBehind", alertstate="firing"})
        eval_time: 45m
        exp_samples: [{ value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'sent_webhook_workers', values: 1x30 0x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SentWebhookNoWorker"})', eval_time: 30m, exp_samples: [] }
      - expr: count(ALERTS{alertname="SentWebhookNoWorker", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'sent_webhook_voice_questions_total{outcome="failed"}', values: 0x30 1x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SentWebhookVoiceFallbacks"})', eval_time: 30m, exp_samples: [] }
      - expr: count(ALERTS{alertname="SentWebhookVoiceFallbacks", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{ value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'sent_webhook_overdue_outcomes', values: 0x30 7x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SentWebhookOutcomesOverdue"})', eval_time: 30m, exp_samples: [] }
      - expr: count(ALERTS{alertname="SentWebhookOutcomesOverdue", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'sent_webhook_oldest_due_send_age_seconds{kind="single"}', values: 0x30 60+60x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SentWebhookSendsOverdue"})', eval_time: 30m, exp_samples: [] }
      - expr: count(ALERTS{alertname="SentWebhookSendsOverdue", alertstate="firing"})
        eval_time: 45m
        exp_samples: [{ value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'sent_webhook_api_calls_total{result="key_refused"}', values: 0x30 1x30 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="SentWebhookApiKeyRefused"})', eval_time: 30m, exp_samples: [] }
      - expr: count(ALERTS{alertname="SentWebhookApiKeyRefused", alertstate="firing"})
        eval_time: 45m
        exp_samples: [{ value: 1 }]
