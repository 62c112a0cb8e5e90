groups:
  - name: waferscreen-service
    rules:
      - alert: WaferscreenDown
        expr: up{job="waferscreen"} == 0 or absent(up{job="waferscreen"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer.
          runbook: docs/guides/alerts.md#waferscreendown

      - alert: WaferscreenErrors
        # Probes and scrapes would hide the few requests of a quiet floor, so they are left out of the total.
        expr: >
          sum(rate(waferscreen_http_requests_total{status=~"5.."}[10m]))
          > 0.05 * (sum(rate(waferscreen_http_requests_total{route!~"/healthz|/readyz|/metrics"}[10m])) or vector(0))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: More than 5% of requests fail.
          runbook: docs/guides/alerts.md#waferscreenerrors

  - name: waferscreen-quality
    rules:
      - record: product:waferscreen_screens_per_expected:ratio6h
        # With fewer screens expected, the ratio is mostly chance.
        expr: >
          sum by (product) (increase(waferscreen_model_screens_total[6h]))
          / (sum by (product) (increase(waferscreen_expected_screens_total[6h])) >= 100)

      - alert: YieldOffTarget
        expr: product:waferscreen_screens_per_expected:ratio6h > 2 or product:waferscreen_screens_per_expected:ratio6h < 0.4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.product }} screens far more or fewer dies than its target yield allows."
          runbook: docs/guides/alerts.md#yieldofftarget

      - alert: InputDrift
        expr: max by (product) (waferscreen_input_drift) > 0.03
        labels: {severity: warning}
        annotations:
          summary: "Tests of {{ $labels.product }} have moved from their training centre."
          runbook: docs/guides/alerts.md#inputdrift

      - alert: ScoreDrift
        expr: max by (product) (waferscreen_score_drift) > 0.25
        labels: {severity: warning}
        annotations:
          summary: "The scores of {{ $labels.product }} no longer follow its calibration."
          runbook: docs/guides/alerts.md#scoredrift

      # In the next two, `unless` catches a count that was already above zero when it was first scraped.
      - alert: UnscoredDies
        expr: >
          sum by (product) (
            increase(waferscreen_stray_unscored_dies_total[1h]) > 0
            or (waferscreen_stray_unscored_dies_total > 0 unless waferscreen_stray_unscored_dies_total offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: "A wafer of {{ $labels.product }} is held for dies that could not be scored."
          runbook: docs/guides/alerts.md#unscoreddies

      - alert: DieTurnedBad
        expr: >
          sum by (product) (
            increase(waferscreen_dies_turned_bad_total[1h]) > 0
            or (waferscreen_dies_turned_bad_total > 0 unless waferscreen_dies_turned_bad_total offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: "A die of {{ $labels.product }} that an issued map shows as good must no longer ship."
          runbook: docs/guides/alerts.md#dieturnedbad
