# promtool test rules alerts.test.yml. A check with no exp_alerts expects silence.
rule_files: [../../docker/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a restart is quiet and an outage is not
    interval: 1m
    input_series:
      - {series: 'up{job="waferscreen"}', values: 1 0 1 1 0 0 0 0}
    alert_rule_test:
      - eval_time: 1m
        alertname: WaferscreenDown
      - eval_time: 7m
        alertname: WaferscreenDown
        exp_alerts:
          - exp_labels: {job: waferscreen, severity: critical}
            exp_annotations:
              summary: The service does not answer.
              runbook: docs/guides/alerts.md#waferscreendown

  - name: a target that is gone is down
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: WaferscreenDown
        exp_alerts:
          - exp_labels: {job: waferscreen, severity: critical}
            exp_annotations:
              summary: The service does not answer.
              runbook: docs/guides/alerts.md#waferscreendown

  - name: probes do not hide errors
    interval: 1m
    input_series:
      - {series: 'waferscreen_http_requests_total{route="/healthz",status="200"}', values: 0+600x30}
      - {series: 'waferscreen_http_requests_total{route="/v1/dies",status="200"}', values: 0+4x30}
      - {series: 'waferscreen_http_requests_total{route="/v1/dies",status="503"}', values: 0x15 1+1x14}
    alert_rule_test:
      - eval_time: 15m
        alertname: WaferscreenErrors
      - eval_time: 30m
        alertname: WaferscreenErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: More than 5% of requests fail.
              runbook: docs/guides/alerts.md#waferscreenerrors

  - name: too many screens, once there are enough dies to tell
    interval: 1m
    input_series:
      - {series: 'waferscreen_model_screens_total{product="a"}', values: 0+30x30}
      - {series: 'waferscreen_expected_screens_total{product="a"}', values: 0+10x30}
      - {series: 'waferscreen_model_screens_total{product="on target"}', values: 0+12x30}
      - {series: 'waferscreen_expected_screens_total{product="on target"}', values: 0+10x30}
    alert_rule_test:
      - eval_time: 9m
        alertname: YieldOffTarget
      - eval_time: 30m
        alertname: YieldOffTarget
        exp_alerts:
          - exp_labels: {product: a, severity: warning}
            exp_annotations:
              summary: a screens far more or fewer dies than its target yield allows.
              runbook: docs/guides/alerts.md#yieldofftarget

  - name: too few screens
    interval: 1m
    input_series:
      - {series: 'waferscreen_model_screens_total{product="a"}', values: 0+2x30}
      - {series: 'waferscreen_expected_screens_total{product="a"}', values: 0+10x30}
      - {series: 'waferscreen_model_screens_total{product="on target"}', values: 0+12x30}
      - {series: 'waferscreen_expected_screens_total{product="on target"}', values: 0+10x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: YieldOffTarget
        exp_alerts:
          - exp_labels: {product: a, severity: warning}
            exp_annotations:
              summary: a screens far more or fewer dies than its target yield allows.
              runbook: docs/guides/alerts.md#yieldofftarget

  - name: drift on one replica is enough
    interval: 1m
    input_series:
      - {series: 'waferscreen_input_drift{product="a",instance="1"}', values: 0.01 0.08}
      - {series: 'waferscreen_input_drift{product="a",instance="2"}', values: 0 0}
      - {series: 'waferscreen_score_drift{product="a"}', values: 0.1 0.4}
    alert_rule_test:
      - eval_time: 0m
        alertname: InputDrift
      - eval_time: 0m
        alertname: ScoreDrift
      - eval_time: 1m
        alertname: InputDrift
        exp_alerts:
          - exp_labels: {product: a, severity: warning}
            exp_annotations:
              summary: Tests of a have moved from their training centre.
              runbook: docs/guides/alerts.md#inputdrift
      - eval_time: 1m
        alertname: ScoreDrift
        exp_alerts:
          - exp_labels: {product: a, severity: warning}
            exp_annotations:
              summary: The scores of a no longer follow its calibration.
              runbook: docs/guides/alerts.md#scoredrift

  - name: one event alerts for an hour
    interval: 1m
    input_series:
      - {series: 'waferscreen_stray_unscored_dies_total{product="a"}', values: 0x70 40x70}
      - {series: 'waferscreen_dies_turned_bad_total{product="a"}', values: 0x70 1x70}
    alert_rule_test:
      - eval_time: 70m
        alertname: UnscoredDies
      - eval_time: 70m
        alertname: DieTurnedBad
      - eval_time: 72m
        alertname: UnscoredDies
        exp_alerts:
          - exp_labels: {product: a, severity: warning}
            exp_annotations:
              summary: A wafer of a is held for dies that could not be scored.
              runbook: docs/guides/alerts.md#unscoreddies
      - eval_time: 72m
        alertname: DieTurnedBad
        exp_alerts:
          - exp_labels: {product: a, severity: critical}
            exp_annotations:
              summary: A die of a that an issued map shows as good must no longer ship.
              runbook: docs/guides/alerts.md#dieturnedbad
      - eval_time: 140m
        alertname: UnscoredDies
      - eval_time: 140m
        alertname: DieTurnedBad

  - name: an event before the first scrape is not lost
    interval: 1m
    input_series:
      - {series: 'waferscreen_stray_unscored_dies_total{product="a"}', values: 40x5}
      - {series: 'waferscreen_dies_turned_bad_total{product="a"}', values: 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: UnscoredDies
        exp_alerts:
          - exp_labels: {product: a, severity: warning}
            exp_annotations:
              summary: A wafer of a is held for dies that could not be scored.
              runbook: docs/guides/alerts.md#unscoreddies
      - eval_time: 5m
        alertname: DieTurnedBad
        exp_alerts:
          - exp_labels: {product: a, severity: critical}
            exp_annotations:
              summary: A die of a that an issued map shows as good must no longer ship.
              runbook: docs/guides/alerts.md#dieturnedbad
