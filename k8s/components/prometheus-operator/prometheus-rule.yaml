# Made by `make rules` from k8s/monitoring/rules.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sufficio
  labels: {app.kubernetes.io/name: sufficio}
spec:
  groups:
    - name: sufficio.records
      rules:
        - record: model:sufficio_reference_images:min
          expr: min by (namespace, model, version) (sufficio_reference_images > 0)
        - record: model:sufficio_reference_areas:min
          expr: min by (namespace, model, version) (sufficio_reference_areas)
        - record: model:sufficio_areas:increase15m
          expr: sum by (namespace, model, version) (increase(sufficio_area_rank_count[15m]))
        - record: model:sufficio_areas:increase1h
          expr: sum by (namespace, model, version) (increase(sufficio_area_rank_count[1h]))
        - record: model:sufficio_predictions:increase15m
          expr: sum by (namespace, model, version) (increase(sufficio_margin_rank_count[15m]))
        - record: model:sufficio_area_rank:mean15m
          expr: >-
            sum by (namespace, model, version) (increase(sufficio_area_rank_sum[15m]))
            / (model:sufficio_areas:increase15m > 0)
        - record: model:sufficio_low_areas:ratio1h
          expr: >-
            sum by (namespace, model, version) (increase(sufficio_area_rank_bucket{le="0.1"}[1h]))
            / (model:sufficio_areas:increase1h > 0)
        - record: model:sufficio_band:ratio15m
          expr: >-
            sum by (namespace, model, version) (increase(sufficio_monitored_band_flagged_total[15m]))
            / (model:sufficio_predictions:increase15m > 0)
        # For the classes that are being predicted. A server that lacks this counter has only the reference's own rate.
        - record: model:sufficio_band_expected:ratio15m
          expr: >-
            sum by (namespace, model, version) (increase(sufficio_monitored_band_expected_total[15m]))
            / (sum by (namespace, model, version)
            (increase(sufficio_margin_rank_count[15m]) and sufficio_monitored_band_expected_total) > 0)
            or avg by (namespace, model, version) (sufficio_reference_band_rate)
        - record: region:sufficio_ranks:increase30m
          expr: sum by (namespace, model, version, region) (increase(sufficio_region_rank_count[30m]))
        - record: region:sufficio_rank:mean30m
          expr: >-
            sum by (namespace, model, version, region) (increase(sufficio_region_rank_sum[30m]))
            / (region:sufficio_ranks:increase30m > 0)
        - record: model:sufficio_estimated_accuracy:ratio15m
          expr: >-
            1 - sum by (namespace, model, version) (increase(sufficio_error_risk_sum[15m]))
            / (sum by (namespace, model, version) (increase(sufficio_error_risk_count[15m])) > 0)
        # A ratio of sums is right whether replicas share a log, and so report the same counts, or each has its own.
        - record: model:sufficio_measured_accuracy:ratio24h
          expr: >-
            sum by (namespace, model, version) (sufficio_labelled_right_audits)
            / sum by (namespace, model, version) (sufficio_labelled_audits)
        - record: model:sufficio_answers:increase30m
          expr: sum by (namespace, model, version) (increase(sufficio_requests_total{code="OK"}[30m]))
        - record: model:sufficio_coverage:ratio30m
          expr: >-
            sum by (namespace, model, version) (increase(sufficio_monitored_searches_total[30m]))
            / (model:sufficio_answers:increase30m > 0)
        - record: model:sufficio_errors:increase5m
          expr: >-
            sum by (namespace, model, version)
            (increase(sufficio_requests_total{code=~"INTERNAL|UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
        - record: model:sufficio_latency_seconds:p95_5m
          expr: >-
            histogram_quantile(0.95,
            sum by (namespace, model, version, le) (increase(sufficio_request_duration_seconds_bucket[5m])))

    - name: sufficio.drift
      rules:
        - alert: SufficioMpsDriftUp
          expr: >-
            model:sufficio_area_rank:mean15m > 0.6
            and model:sufficio_areas:increase15m >= 100
            and model:sufficio_area_rank:mean15m - 0.5
            > 4 * sqrt((1 / model:sufficio_areas:increase15m + 1 / model:sufficio_reference_areas:min) / 12)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.model }} needs larger MPS areas than its reference: its inputs may have degraded."
            runbook: docs/runbook.md#sufficiompsdriftup
        - alert: SufficioMpsDriftDown
          expr: >-
            model:sufficio_low_areas:ratio1h > 0.15
            and model:sufficio_areas:increase1h >= 300
            and model:sufficio_low_areas:ratio1h - 0.1
            > 3.5 * sqrt((1 / model:sufficio_areas:increase1h + 1 / model:sufficio_reference_areas:min) * 0.09)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.model }} has too many very small MPS areas: a shortcut is suspected."
            runbook: docs/runbook.md#sufficiompsdriftdown
        - alert: SufficioBandRateHigh
          expr: >-
            model:sufficio_band:ratio15m - model:sufficio_band_expected:ratio15m > 0.1
            and model:sufficio_predictions:increase15m >= 100
            and model:sufficio_band:ratio15m - model:sufficio_band_expected:ratio15m
            > 4 * sqrt((1 / model:sufficio_predictions:increase15m + 1 / model:sufficio_reference_images:min)
            * model:sufficio_band:ratio15m * (1 - model:sufficio_band:ratio15m))
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} is near its decision boundary more often than its reference."
            runbook: docs/runbook.md#sufficiobandratehigh
        - alert: SufficioRegionShift
          expr: >-
            abs(region:sufficio_rank:mean30m - 0.5) > 0.1
            and region:sufficio_ranks:increase30m >= 100
            and abs(region:sufficio_rank:mean30m - 0.5)
            > 4.5 * sqrt((1 / region:sufficio_ranks:increase30m
            + on (namespace, model, version) group_left 1 / model:sufficio_reference_images:min) / 12)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} has shifted its attribution in the region {{ $labels.region }}."
            runbook: docs/runbook.md#sufficioregionshift
        # A risk's standard deviation is taken as 0.2.
        - alert: SufficioEstimatedAccuracyFalling
          expr: >-
            avg by (namespace, model, version) (sufficio_reference_estimated_accuracy)
            - model:sufficio_estimated_accuracy:ratio15m > 0.05
            and model:sufficio_predictions:increase15m >= 100
            and avg by (namespace, model, version) (sufficio_reference_estimated_accuracy)
            - model:sufficio_estimated_accuracy:ratio15m
            > 4 * 0.2 * sqrt(1 / model:sufficio_predictions:increase15m + 1 / model:sufficio_reference_images:min)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.model }} has an estimated accuracy over 5 points under its reference's."
            runbook: docs/runbook.md#sufficioestimatedaccuracyfalling

    - name: sufficio.service
      rules:
        - alert: SufficioAuditCoverageFalling
          expr: >-
            model:sufficio_coverage:ratio30m < 0.5 * avg by (namespace, model, version) (sufficio_sample_rate)
            and model:sufficio_answers:increase30m * avg by (namespace, model, version) (sufficio_sample_rate) >= 100
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} gets under half of the searches that it should."
            runbook: docs/runbook.md#sufficioauditcoveragefalling
        - alert: SufficioNoReference
          expr: >-
            avg by (namespace, model, version) (sufficio_reference_images == bool 0) >= 0.5
            or (avg by (namespace, model, version) (sufficio_sample_rate) > 0 unless model:sufficio_reference_areas:min)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} has no reference for its version and search, so drift is not watched."
            runbook: docs/runbook.md#sufficionoreference
        - alert: SufficioErrors
          expr: >-
            model:sufficio_errors:increase5m
            / sum by (namespace, model, version) (increase(sufficio_requests_total[5m])) > 0.05
            and model:sufficio_errors:increase5m >= 10
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "Over 5% of requests fail for {{ or $labels.model \"the server\" }}."
            runbook: docs/runbook.md#sufficioerrors
        - alert: SufficioLatencyHigh
          expr: >-
            model:sufficio_latency_seconds:p95_5m > 5
            and sum by (namespace, model, version) (increase(sufficio_request_duration_seconds_count[5m])) >= 50
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} takes over 5 seconds for more than 5% of its answers."
            runbook: docs/runbook.md#sufficiolatencyhigh
        - alert: SufficioLogDown
          expr: avg by (namespace) (sufficio_log_up) < 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The audit log takes no writes. Audits wait in memory, and feedback is refused."
            runbook: docs/runbook.md#sufficiologdown
        - alert: SufficioLogDropping
          expr: sum by (namespace, kind) (increase(sufficio_log_dropped_total[10m])) > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "The audit log's buffer is full, and {{ $labels.kind }} rows are being lost."
            runbook: docs/runbook.md#sufficiologdropping
        - alert: SufficioBundleLoadFailed
          expr: sum by (namespace, model) (sufficio_bundle_load_failed) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The bundle of {{ $labels.model }} on disk cannot be loaded."
            runbook: docs/runbook.md#sufficiobundleloadfailed
