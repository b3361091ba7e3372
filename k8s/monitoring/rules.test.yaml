# Run with `promtool test rules rules.test.yaml`. Values are a minute apart, and counters rise by the step given.
# How the sources' alerts behave from second to second is in tests/k8s/test_source_rules.py.
rule_files: [rules.yaml]
evaluation_interval: 1m
group_eval_order: [sufficio.console, sufficio.records, sufficio.drift, sufficio.sources, sufficio.labels, sufficio.service]
tests:
  - name: larger areas on two replicas, each with too few to tell
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+5x90}
      - {series: 'sufficio_area_rank_sum{model="m",version="v",pod="a"}', values: 0+3.5x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 2000+0x90}
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="b"}', values: 0+5x90}
      - {series: 'sufficio_area_rank_sum{model="m",version="v",pod="b"}', values: 0+3.5x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="b"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftUp
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: critical}
            exp_annotations:
              summary: "m needs larger MPS areas than its reference: its inputs may have degraded."
              runbook: "docs/runbook.md#sufficiompsdriftup"
              console: "http://localhost:8080/?model=m"
  - name: one replica alarms and the fleet is normal
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+5x90}
      - {series: 'sufficio_area_rank_sum{model="m",version="v",pod="a"}', values: 0+4x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 2000+0x90}
      - {series: 'sufficio_drift_alarm{model="m",version="v",pod="a",signal="mps_area",direction="larger"}', values: 1+0x90}
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="b"}', values: 0+100x90}
      - {series: 'sufficio_area_rank_sum{model="m",version="v",pod="b"}', values: 0+50x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="b"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftUp
        eval_time: 80m
        exp_alerts: []
  - name: larger areas, but too few
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+5x90}
      - {series: 'sufficio_area_rank_sum{model="m",version="v",pod="a"}', values: 0+4.5x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftUp
        eval_time: 80m
        exp_alerts: []
  - name: a significant shift that is too small to matter
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+1000x90}
      - {series: 'sufficio_area_rank_sum{model="m",version="v",pod="a"}', values: 0+580x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftUp
        eval_time: 80m
        exp_alerts: []
  - name: a shift that a small reference explains
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+100x90}
      - {series: 'sufficio_area_rank_sum{model="m",version="v",pod="a"}', values: 0+63x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 50+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftUp
        eval_time: 80m
        exp_alerts: []
  - name: larger areas, not yet for long enough
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+200x90}
      - {series: 'sufficio_area_rank_sum{model="m",version="v",pod="a"}', values: 0+160x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftUp
        eval_time: 4m
        exp_alerts: []
  - name: a shortcut on a tenth of the traffic
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+50x90}
      - {series: 'sufficio_area_rank_bucket{model="m",version="v",pod="a",le="0.1"}', values: 0+9x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 500+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftDown
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: critical}
            exp_annotations:
              summary: "m has too many very small MPS areas: a shortcut is suspected."
              runbook: "docs/runbook.md#sufficiompsdriftdown"
              console: "http://localhost:8080/?model=m"
  - name: a slight surplus of small areas
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+1000x90}
      - {series: 'sufficio_area_rank_bucket{model="m",version="v",pod="a",le="0.1"}', values: 0+140x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftDown
        eval_time: 80m
        exp_alerts: []
  - name: small areas, but too few
    interval: 1m
    input_series:
      - {series: 'sufficio_area_rank_count{model="m",version="v",pod="a"}', values: 0+4x90}
      - {series: 'sufficio_area_rank_bucket{model="m",version="v",pod="a",le="0.1"}', values: 0+2x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioMpsDriftDown
        eval_time: 80m
        exp_alerts: []
  - name: three times the band rate
    interval: 1m
    input_series:
      - {series: 'sufficio_margin_rank_count{model="m",version="v",pod="a"}', values: 0+20x90}
      - {series: 'sufficio_monitored_band_flagged_total{model="m",version="v",pod="a"}', values: 0+6x90}
      - {series: 'sufficio_reference_band_rate{model="m",version="v",pod="a"}', values: 0.1+0x90}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioBandRateHigh
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: warning}
            exp_annotations:
              summary: "m is near its decision boundary more often than its reference."
              runbook: "docs/runbook.md#sufficiobandratehigh"
              console: "http://localhost:8080/?model=m"
  - name: three times the band rate, from more of a class that is often in the band
    interval: 1m
    input_series:
      - {series: 'sufficio_margin_rank_count{model="m",version="v",pod="a"}', values: 0+20x90}
      - {series: 'sufficio_monitored_band_flagged_total{model="m",version="v",pod="a"}', values: 0+6x90}
      - {series: 'sufficio_monitored_band_expected_total{model="m",version="v",pod="a"}', values: 0+5x90}
      - {series: 'sufficio_reference_band_rate{model="m",version="v",pod="a"}', values: 0.1+0x90}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioBandRateHigh
        eval_time: 80m
        exp_alerts: []
  - name: a slightly higher band rate
    interval: 1m
    input_series:
      - {series: 'sufficio_margin_rank_count{model="m",version="v",pod="a"}', values: 0+1000x90}
      - {series: 'sufficio_monitored_band_flagged_total{model="m",version="v",pod="a"}', values: 0+160x90}
      - {series: 'sufficio_reference_band_rate{model="m",version="v",pod="a"}', values: 0.1+0x90}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioBandRateHigh
        eval_time: 80m
        exp_alerts: []
  - name: a high band rate in few predictions
    interval: 1m
    input_series:
      - {series: 'sufficio_margin_rank_count{model="m",version="v",pod="a"}', values: 0+4x90}
      - {series: 'sufficio_monitored_band_flagged_total{model="m",version="v",pod="a"}', values: 0+3x90}
      - {series: 'sufficio_reference_band_rate{model="m",version="v",pod="a"}', values: 0.1+0x90}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioBandRateHigh
        eval_time: 80m
        exp_alerts: []
  - name: a region loses its attribution
    interval: 1m
    input_series:
      - {series: 'sufficio_region_rank_count{model="m",version="v",pod="a",region="hat"}', values: 0+20x90}
      - {series: 'sufficio_region_rank_sum{model="m",version="v",pod="a",region="hat"}', values: 0+6x90}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioRegionShift
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, region: hat, severity: warning}
            exp_annotations:
              summary: "m has shifted its attribution in the region hat."
              runbook: "docs/runbook.md#sufficioregionshift"
              console: "http://localhost:8080/?model=m"
  - name: a region moves a little
    interval: 1m
    input_series:
      - {series: 'sufficio_region_rank_count{model="m",version="v",pod="a",region="hat"}', values: 0+1000x90}
      - {series: 'sufficio_region_rank_sum{model="m",version="v",pod="a",region="hat"}', values: 0+570x90}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioRegionShift
        eval_time: 80m
        exp_alerts: []
  - name: estimated accuracy falls from 90% to 75%
    interval: 1m
    input_series:
      - {series: 'sufficio_margin_rank_count{model="m",version="v",pod="a"}', values: 0+20x90}
      - {series: 'sufficio_error_risk_count{model="m",version="v",pod="a"}', values: 0+20x90}
      - {series: 'sufficio_error_risk_sum{model="m",version="v",pod="a"}', values: 0+5x90}
      - {series: 'sufficio_reference_estimated_accuracy{model="m",version="v",pod="a"}', values: 0.9+0x90}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioEstimatedAccuracyFalling
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: critical}
            exp_annotations:
              summary: "m has an estimated accuracy over 5 points under its reference's."
              runbook: "docs/runbook.md#sufficioestimatedaccuracyfalling"
              console: "http://localhost:8080/?model=m"
  - name: estimated accuracy falls by three points
    interval: 1m
    input_series:
      - {series: 'sufficio_margin_rank_count{model="m",version="v",pod="a"}', values: 0+1000x90}
      - {series: 'sufficio_error_risk_count{model="m",version="v",pod="a"}', values: 0+1000x90}
      - {series: 'sufficio_error_risk_sum{model="m",version="v",pod="a"}', values: 0+130x90}
      - {series: 'sufficio_reference_estimated_accuracy{model="m",version="v",pod="a"}', values: 0.9+0x90}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x90}
    alert_rule_test:
      - alertname: SufficioEstimatedAccuracyFalling
        eval_time: 80m
        exp_alerts: []
  - name: most searches are shed
    interval: 1m
    input_series:
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="OK"}', values: 0+100x90}
      - {series: 'sufficio_monitored_searches_total{model="m",version="v",pod="a",status="found"}', values: 0+20x90}
      - {series: 'sufficio_expected_searches_total{model="m",version="v",pod="a"}', values: 0+100x90}
    alert_rule_test:
      - alertname: SufficioAuditCoverageFalling
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: warning}
            exp_annotations:
              summary: "m gets under half of the searches that it should."
              runbook: "docs/runbook.md#sufficioauditcoveragefalling"
  - name: few searches, because of sampling
    interval: 1m
    input_series:
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="OK"}', values: 0+100x90}
      - {series: 'sufficio_monitored_searches_total{model="m",version="v",pod="a",status="found"}', values: 0+10x90}
      - {series: 'sufficio_expected_searches_total{model="m",version="v",pod="a"}', values: 0+10x90}
    alert_rule_test:
      - alertname: SufficioAuditCoverageFalling
        eval_time: 80m
        exp_alerts: []
  - name: a share of the CPU, when the traffic falls and every request gets a search
    interval: 1m
    input_series:
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="OK"}', values: 0+1000x59 59050+50x30}
      - {series: 'sufficio_monitored_searches_total{model="m",version="v",pod="a",status="found"}', values: 0+50x90}
      - {series: 'sufficio_expected_searches_total{model="m",version="v",pod="a"}', values: 0+50x90}
      - {series: 'sufficio_sample_rate{model="m",version="v",pod="a"}', values: 0.05+0x59 1+0x30}
    alert_rule_test:
      - alertname: SufficioAuditCoverageFalling
        eval_time: 80m
        exp_alerts: []
  - name: the search is off
    interval: 1m
    input_series:
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="OK"}', values: 0+100x90}
      - {series: 'sufficio_monitored_searches_total{model="m",version="v",pod="a",status="found"}', values: 0+0x90}
      - {series: 'sufficio_expected_searches_total{model="m",version="v",pod="a"}', values: 0+0x90}
    alert_rule_test:
      - alertname: SufficioAuditCoverageFalling
        eval_time: 80m
        exp_alerts: []
  - name: no reference
    interval: 1m
    input_series:
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 0+0x90}
    alert_rule_test:
      - alertname: SufficioNoReference
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: warning}
            exp_annotations:
              summary: "m has no reference for its version and search, so drift is not watched."
              runbook: "docs/runbook.md#sufficionoreference"
  - name: searches, and a reference with no areas
    interval: 1m
    input_series:
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 500+0x90}
      - {series: 'sufficio_sample_rate{model="m",version="v",pod="a"}', values: 1+0x90}
    alert_rule_test:
      - alertname: SufficioNoReference
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: warning}
            exp_annotations:
              summary: "m has no reference for its version and search, so drift is not watched."
              runbook: "docs/runbook.md#sufficionoreference"
  - name: a reference
    interval: 1m
    input_series:
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 500+0x90}
      - {series: 'sufficio_reference_areas{model="m",version="v",pod="a"}', values: 500+0x90}
      - {series: 'sufficio_sample_rate{model="m",version="v",pod="a"}', values: 1+0x90}
    alert_rule_test:
      - alertname: SufficioNoReference
        eval_time: 80m
        exp_alerts: []
  - name: a fifth of requests are refused
    interval: 1m
    input_series:
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="OK"}', values: 0+80x90}
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="RESOURCE_EXHAUSTED"}', values: 0+20x90}
    alert_rule_test:
      - alertname: SufficioErrors
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: critical}
            exp_annotations:
              summary: "Over 5% of requests fail for m."
              runbook: "docs/runbook.md#sufficioerrors"
  - name: callers' own mistakes, and a rare failure
    interval: 1m
    input_series:
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="OK"}', values: 0+80x90}
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="INVALID_ARGUMENT"}', values: 0+50x90}
      - {series: 'sufficio_requests_total{model="m",version="v",pod="a",code="INTERNAL"}', values: 0+3x90}
    alert_rule_test:
      - alertname: SufficioErrors
        eval_time: 80m
        exp_alerts: []
  - name: slow answers
    interval: 1m
    input_series:
      - {series: 'sufficio_request_duration_seconds_bucket{model="m",version="v",pod="a",le="2.5"}', values: 0+70x90}
      - {series: 'sufficio_request_duration_seconds_bucket{model="m",version="v",pod="a",le="5.0"}', values: 0+70x90}
      - {series: 'sufficio_request_duration_seconds_bucket{model="m",version="v",pod="a",le="10.0"}', values: 0+100x90}
      - {series: 'sufficio_request_duration_seconds_bucket{model="m",version="v",pod="a",le="+Inf"}', values: 0+100x90}
      - {series: 'sufficio_request_duration_seconds_count{model="m",version="v",pod="a"}', values: 0+100x90}
    alert_rule_test:
      - alertname: SufficioLatencyHigh
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: warning}
            exp_annotations:
              summary: "m takes over 5 seconds for more than 5% of its answers."
              runbook: "docs/runbook.md#sufficiolatencyhigh"
  - name: a rare slow answer
    interval: 1m
    input_series:
      - {series: 'sufficio_request_duration_seconds_bucket{model="m",version="v",pod="a",le="2.5"}', values: 0+99x90}
      - {series: 'sufficio_request_duration_seconds_bucket{model="m",version="v",pod="a",le="5.0"}', values: 0+99x90}
      - {series: 'sufficio_request_duration_seconds_bucket{model="m",version="v",pod="a",le="10.0"}', values: 0+100x90}
      - {series: 'sufficio_request_duration_seconds_bucket{model="m",version="v",pod="a",le="+Inf"}', values: 0+100x90}
      - {series: 'sufficio_request_duration_seconds_count{model="m",version="v",pod="a"}', values: 0+100x90}
    alert_rule_test:
      - alertname: SufficioLatencyHigh
        eval_time: 80m
        exp_alerts: []
  - name: the log is down
    interval: 1m
    input_series:
      - {series: 'sufficio_log_up{pod="a"}', values: 0+0x90}
    alert_rule_test:
      - alertname: SufficioLogDown
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The audit log takes no writes. Audits wait in memory, and feedback is refused."
              runbook: "docs/runbook.md#sufficiologdown"
  - name: the log restarts
    interval: 1m
    input_series:
      - {series: 'sufficio_log_up{pod="a"}', values: '1+0x77 0 0 0 1'}
    alert_rule_test:
      - alertname: SufficioLogDown
        eval_time: 80m
        exp_alerts: []
  - name: rows are dropped
    interval: 1m
    input_series:
      - {series: 'sufficio_log_dropped_total{pod="a",kind="audit"}', values: 0+5x90}
    alert_rule_test:
      - alertname: SufficioLogDropping
        eval_time: 80m
        exp_alerts:
          - exp_labels: {kind: audit, severity: warning}
            exp_annotations:
              summary: "The audit log's buffer is full, and audit rows are being lost."
              runbook: "docs/runbook.md#sufficiologdropping"
  - name: rows were dropped long ago
    interval: 1m
    input_series:
      - {series: 'sufficio_log_dropped_total{pod="a",kind="audit"}', values: 50+0x90}
    alert_rule_test:
      - alertname: SufficioLogDropping
        eval_time: 80m
        exp_alerts: []
  - name: a broken bundle
    interval: 1m
    input_series:
      - {series: 'sufficio_bundle_load_failed{model="m",pod="a"}', values: 1+0x90}
    alert_rule_test:
      - alertname: SufficioBundleLoadFailed
        eval_time: 80m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: "The bundle of m on disk cannot be loaded."
              runbook: "docs/runbook.md#sufficiobundleloadfailed"
  - name: a sound bundle
    interval: 1m
    input_series:
      - {series: 'sufficio_bundle_load_failed{model="m",pod="a"}', values: 0+0x90}
    alert_rule_test:
      - alertname: SufficioBundleLoadFailed
        eval_time: 80m
        exp_alerts: []
  - name: one camera of two is blurred, and it hurts
    interval: 1m
    input_series:
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="dock"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="input"}', values: 1+0x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="harm"}', values: 1+0x30}
      - {series: 'sufficio_source_cause{model="m",version="v",pod="a",source="dock",cause="blur"}', values: 1+0x30}
      - {series: 'sufficio_source_estimated_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.6+0x30}
      - {series: 'sufficio_source_normal_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.84+0x30}
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="gate"}', values: 0+60x30}
    alert_rule_test:
      - alertname: SufficioSourceBroken
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, source: dock, severity: critical}
            exp_annotations:
              summary: >-
                Source "dock" of m is broken (likely cause: blur; estimated accuracy 60% against 84%).
              runbook: "docs/runbook.md#sufficiosourcebroken"
              console: "http://localhost:8080/incident?model=m&source=dock"
      - alertname: SufficioDriftExplained
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, level: critical, severity: none}
            exp_annotations:
              summary: >-
                A source's alert accounts for any drift of m. This only inhibits other alerts.
              runbook: "docs/runbook.md#sufficiodriftexplained"
      - {alertname: SufficioManySourcesBroken, eval_time: 25m, exp_alerts: []}
      - {alertname: SufficioSourceChanged, eval_time: 25m, exp_alerts: []}
      - {alertname: SufficioShortcut, eval_time: 25m, exp_alerts: []}
  - name: the only camera, which has no name, is blank
    interval: 1m
    input_series:
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source=""}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="",signal="frozen"}', values: 1+0x30}
      - {series: 'sufficio_source_cause{model="m",version="v",pod="a",source="",cause="blank"}', values: 1+0x30}
      - {series: 'sufficio_source_estimated_accuracy{model="m",version="v",pod="a",source=""}', values: 0.84+0x30}
      - {series: 'sufficio_source_normal_accuracy{model="m",version="v",pod="a",source=""}', values: 0.84+0x30}
    alert_rule_test:
      - alertname: SufficioSourceBroken
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: >-
                The unnamed source of m is broken (likely cause: blank).
              runbook: "docs/runbook.md#sufficiosourcebroken"
              console: "http://localhost:8080/incident?model=m&source="
  - name: every camera changes, and two are broken
    interval: 1m
    input_series:
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="dock"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="input"}', values: 1+0x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="harm"}', values: 1+0x30}
      - {series: 'sufficio_source_cause{model="m",version="v",pod="a",source="dock",cause="dark"}', values: 1+0x30}
      - {series: 'sufficio_source_estimated_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.6+0x30}
      - {series: 'sufficio_source_normal_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.84+0x30}
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source=""}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="",signal="frozen"}', values: 1+0x30}
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="gate"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="gate",signal="input"}', values: 1+0x30}
      - {series: 'sufficio_source_cause{model="m",version="v",pod="a",source="gate",cause="dark"}', values: 1+0x30}
    alert_rule_test:
      - alertname: SufficioManySourcesBroken
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: >-
                Most sources of m have changed. Broken so far, with the likely cause: the unnamed source (unknown),
                "dock" (dark; estimated accuracy 60% against 84%).
              runbook: "docs/runbook.md#sufficiomanysourcesbroken"
              console: "http://localhost:8080/?model=m"
      - {alertname: SufficioSourceBroken, eval_time: 25m, exp_alerts: []}
      - {alertname: SufficioManySourcesChanged, eval_time: 25m, exp_alerts: []}
  - name: a shortcut on two cameras
    interval: 1m
    input_series:
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="dock"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="shortcut"}', values: 1+0x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="input"}', values: 1+0x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="harm"}', values: 1+0x30}
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="gate"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="gate",signal="shortcut"}', values: 1+0x30}
    alert_rule_test:
      - alertname: SufficioShortcut
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: >-
                A small mark that keeps coming back is deciding the answers of m: a shortcut, seen in "dock", "gate".
              runbook: "docs/runbook.md#sufficioshortcut"
              console: "http://localhost:8080/?model=m"
      - {alertname: SufficioSourceBroken, eval_time: 25m, exp_alerts: []}
  - name: one camera of two changes harmlessly
    interval: 1m
    input_series:
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="dock"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="input"}', values: 1+0x30}
      - {series: 'sufficio_source_cause{model="m",version="v",pod="a",source="dock",cause="colour"}', values: 1+0x30}
      - {series: 'sufficio_source_estimated_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.83+0x30}
      - {series: 'sufficio_source_normal_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.84+0x30}
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="gate"}', values: 0+60x30}
    alert_rule_test:
      - alertname: SufficioSourceChanged
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, source: dock, severity: warning}
            exp_annotations:
              summary: >-
                Source "dock" of m has changed, with no sign of harm (likely cause: colour).
              runbook: "docs/runbook.md#sufficiosourcechanged"
              console: "http://localhost:8080/incident?model=m&source=dock"
      - alertname: SufficioDriftExplained
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, level: warning, severity: none}
            exp_annotations:
              summary: >-
                A source's alert accounts for any drift of m. This only inhibits other alerts.
              runbook: "docs/runbook.md#sufficiodriftexplained"
      - {alertname: SufficioSourceBroken, eval_time: 25m, exp_alerts: []}
      - {alertname: SufficioManySourcesChanged, eval_time: 25m, exp_alerts: []}
  - name: every camera changes harmlessly
    interval: 1m
    input_series:
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="dock"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="input"}', values: 1+0x30}
      - {series: 'sufficio_source_cause{model="m",version="v",pod="a",source="dock",cause="bright"}', values: 1+0x30}
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="gate"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="gate",signal="mps_area"}', values: 1+0x30}
      - {series: 'sufficio_source_cause{model="m",version="v",pod="a",source="gate",cause="content"}', values: 1+0x30}
    alert_rule_test:
      - alertname: SufficioManySourcesChanged
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: >-
                Most sources of m have changed. With the likely cause, they are "dock" (bright), "gate" (content).
              runbook: "docs/runbook.md#sufficiomanysourceschanged"
              console: "http://localhost:8080/?model=m"
      - {alertname: SufficioSourceChanged, eval_time: 25m, exp_alerts: []}
      - {alertname: SufficioManySourcesBroken, eval_time: 25m, exp_alerts: []}
  - name: a new camera
    interval: 1m
    input_series:
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="dock"}', values: 0+60x30}
      - {series: 'sufficio_source_new{model="m",version="v",pod="a",source="dock"}', values: 1+0x30}
      - {series: 'sufficio_source_new{model="m",version="v",pod="a",source="gate"}', values: 0+0x30}
    alert_rule_test:
      - alertname: SufficioSourceNew
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, source: dock, severity: info}
            exp_annotations:
              summary: >-
                Source "dock" of m is not in its reference, so it has no normal of its own.
              runbook: "docs/runbook.md#sufficiosourcenew"
              console: "http://localhost:8080/source?model=m&source=dock"
      - {alertname: SufficioSourceChanged, eval_time: 25m, exp_alerts: []}
      - {alertname: SufficioDriftExplained, eval_time: 25m, exp_alerts: []}
  - name: a new camera that hurts
    interval: 1m
    input_series:
      - {series: 'sufficio_source_requests_total{model="m",version="v",pod="a",source="dock"}', values: 0+60x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="input"}', values: 1+0x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="harm"}', values: 1+0x30}
      - {series: 'sufficio_source_new{model="m",version="v",pod="a",source="dock"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: SufficioSourceNew, eval_time: 25m, exp_alerts: []}
  - name: labels convict a source that has since gone idle, and so the model
    interval: 1m
    input_series:
      - {series: 'sufficio_reference_accuracy{model="m",version="v",pod="a"}', values: 0.9+0x30}
      - {series: 'sufficio_harm_threshold{model="m",version="v",pod="a"}', values: 0.05+0x30}
      - {series: 'sufficio_labelled_accuracy_high{model="m",version="v",pod="a"}', values: 0.8+0x30}
      - {series: 'sufficio_source_labelled_accuracy_high{model="m",version="v",pod="a",source="dock"}', values: 0.7+0x30}
      - {series: 'sufficio_source_normal_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.95+0x2}
      - {series: 'sufficio_source_labelled_accuracy_high{model="m",version="v",pod="a",source="gate"}', values: 0.99+0x30}
      - {series: 'sufficio_source_normal_accuracy{model="m",version="v",pod="a",source="gate"}', values: 0.9+0x30}
    alert_rule_test:
      - alertname: SufficioMeasuredAccuracyLow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: warning}
            exp_annotations:
              summary: >-
                The last day's labels put the accuracy of m under its normal, for "dock" (at most 70%, against 95%).
              runbook: "docs/runbook.md#sufficiomeasuredaccuracylow"
              console: "http://localhost:8080/?model=m"
  - name: labels convict a source, and no source has a normal
    interval: 1m
    input_series:
      - {series: 'sufficio_reference_accuracy{model="m",version="v",pod="a"}', values: 0.9+0x30}
      - {series: 'sufficio_harm_threshold{model="m",version="v",pod="a"}', values: 0.05+0x30}
      - {series: 'sufficio_labelled_accuracy_high{model="m",version="v",pod="a"}', values: 0.95+0x30}
      - {series: 'sufficio_source_labelled_accuracy_high{model="m",version="v",pod="a",source="dock"}', values: 0.7+0x30}
    alert_rule_test:
      - alertname: SufficioMeasuredAccuracyLow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: warning}
            exp_annotations:
              summary: >-
                The last day's labels put the accuracy of m under its normal, for "dock" (at most 70%, against 90%).
              runbook: "docs/runbook.md#sufficiomeasuredaccuracylow"
              console: "http://localhost:8080/?model=m"
  - name: labels convict the model, and no one source
    interval: 1m
    input_series:
      - {series: 'sufficio_reference_accuracy{model="m",version="v",pod="a"}', values: 0.9+0x30}
      - {series: 'sufficio_harm_threshold{model="m",version="v",pod="a"}', values: 0.05+0x30}
      - {series: 'sufficio_labelled_accuracy_high{model="m",version="v",pod="a"}', values: 0.8+0x30}
      - {series: 'sufficio_source_labelled_accuracy_high{model="m",version="v",pod="a",source="dock"}', values: 0.9+0x30}
    alert_rule_test:
      - alertname: SufficioMeasuredAccuracyLow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {model: m, version: v, severity: warning}
            exp_annotations:
              summary: >-
                The last day's labels put the accuracy of m under its normal, for its sources together (at most 80%,
                against 90%).
              runbook: "docs/runbook.md#sufficiomeasuredaccuracylow"
              console: "http://localhost:8080/?model=m"
  - name: labels show a small fall, and a hard camera that is as it always was
    interval: 1m
    input_series:
      - {series: 'sufficio_reference_accuracy{model="m",version="v",pod="a"}', values: 0.9+0x30}
      - {series: 'sufficio_harm_threshold{model="m",version="v",pod="a"}', values: 0.05+0x30}
      - {series: 'sufficio_labelled_accuracy_high{model="m",version="v",pod="a"}', values: 0.87+0x30}
      - {series: 'sufficio_source_labelled_accuracy_high{model="m",version="v",pod="a",source="dock"}', values: 0.72+0x30}
      - {series: 'sufficio_source_normal_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.7+0x2}
    alert_rule_test:
      - {alertname: SufficioMeasuredAccuracyLow, eval_time: 25m, exp_alerts: []}
  - name: labels convict a camera that has paged
    interval: 1m
    input_series:
      - {series: 'sufficio_reference_accuracy{model="m",version="v",pod="a"}', values: 0.9+0x30}
      - {series: 'sufficio_harm_threshold{model="m",version="v",pod="a"}', values: 0.05+0x30}
      - {series: 'sufficio_labelled_accuracy_high{model="m",version="v",pod="a"}', values: 0.8+0x30}
      - {series: 'sufficio_source_labelled_accuracy_high{model="m",version="v",pod="a",source="dock"}', values: 0.7+0x30}
      - {series: 'sufficio_source_alarm{model="m",version="v",pod="a",source="dock",signal="harm"}', values: 1 1 1 0+0x27}
    alert_rule_test:
      - {alertname: SufficioMeasuredAccuracyLow, eval_time: 25m, exp_alerts: []}
  - name: low measured accuracy, with no labels at calibration
    interval: 1m
    input_series:
      - {series: 'sufficio_harm_threshold{model="m",version="v",pod="a"}', values: 0.05+0x30}
      - {series: 'sufficio_labelled_accuracy_high{model="m",version="v",pod="a"}', values: 0.5+0x30}
      - {series: 'sufficio_source_labelled_accuracy_high{model="m",version="v",pod="a",source="dock"}', values: 0.5+0x30}
      - {series: 'sufficio_source_normal_accuracy{model="m",version="v",pod="a",source="dock"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: SufficioMeasuredAccuracyLow, eval_time: 25m, exp_alerts: []}
  - name: estimated accuracy falls, where each source has its own estimate
    interval: 1m
    input_series:
      - {series: 'sufficio_margin_rank_count{model="m",version="v",pod="a"}', values: 0+20x30}
      - {series: 'sufficio_error_risk_count{model="m",version="v",pod="a"}', values: 0+20x30}
      - {series: 'sufficio_error_risk_sum{model="m",version="v",pod="a"}', values: 0+5x30}
      - {series: 'sufficio_reference_estimated_accuracy{model="m",version="v",pod="a"}', values: 0.9+0x30}
      - {series: 'sufficio_reference_images{model="m",version="v",pod="a"}', values: 2000+0x30}
      - {series: 'sufficio_source_estimated_accuracy{model="m",version="v",pod="a",source="dock"}', values: 0.9+0x30}
    alert_rule_test:
      - {alertname: SufficioEstimatedAccuracyFalling, eval_time: 25m, exp_alerts: []}
