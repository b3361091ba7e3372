# A plain Prometheus rules file. `make manifests` copies it into the chart and the PrometheusRule.
# Drift alerts add up every replica's counters. Each needs a minimum count, an effect size, a duration, and several
# standard errors of the window and the reference together. Without drift a rank is uniform: mean 1/2, variance 1/12.
groups:
  # The console's address as people open it, with no slash at the end. Every alert's link starts with it.
  - name: sufficio.console
    rules:
      - record: console:sufficio_url:info
        expr: vector(1)
        labels: {url: "http://localhost:8080"}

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
      # Only the sources' counts leave out the labels that somebody picked.
      - record: model:sufficio_measured_accuracy:ratio24h
        expr: >-
          sum by (namespace, model, version) (sufficio_source_labelled_right_audits)
          / (sum by (namespace, model, version) (sufficio_source_labelled_audits) > 0)
      - record: model:sufficio_answers:increase30m
        expr: sum by (namespace, model, version) (increase(sufficio_requests_total{code="OK"}[30m]))
      # Not from the sample rate, which under a share of the CPU moves with the traffic, and differs between replicas.
      - record: model:sufficio_expected_searches:increase30m
        expr: sum by (namespace, model, version) (increase(sufficio_expected_searches_total[30m]))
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
          console: &model_page >-
            {{ range query "console:sufficio_url:info" }}{{ .Labels.url }}{{ end -}}
            /?model={{ urlquery $labels.model }}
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
          console: *model_page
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
          console: *model_page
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
          console: *model_page
      # A risk's standard deviation is taken as 0.2. A mere change in the mix of classes can set this off, so it is left
      # to references that cannot estimate each source's accuracy.
      - alert: SufficioEstimatedAccuracyFalling
        expr: >-
          avg by (namespace, model, version) (sufficio_reference_estimated_accuracy)
          - model:sufficio_estimated_accuracy:ratio15m > 0.05
          and model:sufficio_predictions:increase15m >= 100
          and avg by (namespace, model, version) (sufficio_reference_estimated_accuracy)
          - model:sufficio_estimated_accuracy:ratio15m
          > 4 * 0.2 * sqrt(1 / model:sufficio_predictions:increase15m + 1 / model:sufficio_reference_images:min)
          unless on (namespace, model, version) last_over_time(sufficio_source_estimated_accuracy[15m])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has an estimated accuracy over 5 points under its reference's."
          runbook: docs/runbook.md#sufficioestimatedaccuracyfalling
          console: *model_page

  # One fault is one alert, so these add up replicas and versions, and keep the cause out of their labels.
  # Each alert has two halves. It starts from what is raised now, so `for` ignores a blip. Once it is firing, which it
  # reads from ALERTS, it goes on from what was raised lately, so a restart or a flap does not end it.
  - name: sufficio.sources
    interval: 5s
    rules:
      # The ranges keep a failed scrape from looking like fresh traffic.
      - record: replica:sufficio_source_last_request:timestamp
        expr: >-
          (timestamp(sufficio_source_requests_total)
          unless sufficio_source_requests_total == last_over_time(sufficio_source_requests_total[5m] offset 30s))
          or (last_over_time(replica:sufficio_source_last_request:timestamp[5m]) and sufficio_source_requests_total)
      - record: source:sufficio_last_request:timestamp
        expr: max by (namespace, model, source) (last_over_time(replica:sufficio_source_last_request:timestamp[5m]))
      # Only requests can clear an alarm, so a replica is ignored once the source's traffic has moved to others.
      - record: replica:sufficio_source_left_behind:timestamp
        expr: >-
          replica:sufficio_source_last_request:timestamp
          < on (namespace, model, source) group_left () (source:sufficio_last_request:timestamp - 120)
      - record: source:sufficio_active:timestamp
        expr: >-
          source:sufficio_last_request:timestamp
          >= on (namespace, model) group_left ()
          (max by (namespace, model) (source:sufficio_last_request:timestamp) - 600)
      - record: source:sufficio_alarm:raised
        expr: >-
          max by (namespace, model, source, signal)
          (sufficio_source_alarm == 1 unless ignoring (signal) replica:sufficio_source_left_behind:timestamp)
      - record: source:sufficio_alert:firing
        expr: >-
          max by (namespace, model, source, alert) (label_replace(
          ALERTS{alertstate="firing", alertname=~"Sufficio(Source(Broken|Changed)|ManySources.+|Shortcut)"},
          "alert", "$1", "alertname", "Sufficio(.+)"))

      # A rare shortcut may take a restarted replica many hundreds of requests to find again.
      - record: source:sufficio_shortcut:held
        expr: >-
          max without (signal) (source:sufficio_alarm:raised{signal="shortcut"}
          or (max_over_time(source:sufficio_alarm:raised{signal="shortcut"}[1h])
          and on (namespace, model) source:sufficio_alert:firing{alert="Shortcut"}))
      - record: source:sufficio_broken:raised
        expr: >-
          max without (signal) (source:sufficio_alarm:raised{signal="frozen"}
          or (source:sufficio_alarm:raised{signal="harm"} unless ignoring (signal) source:sufficio_shortcut:held))
      # After a restart, harm comes back more slowly than the input alarm, so it gets longer while the inputs are wrong.
      - record: source:sufficio_broken:held
        expr: >-
          max_over_time(source:sufficio_broken:raised[20m])
          and ignoring (signal) max_over_time(source:sufficio_alarm:raised{signal=~"input|harm|frozen"}[5m])
      # A shortcut shrinks the areas of sources on which it has not been confirmed yet.
      - record: source:sufficio_changed:raised
        expr: >-
          max without (signal) (source:sufficio_alarm:raised{signal=~"input|harm|frozen"}
          or (source:sufficio_alarm:raised{signal="mps_area"}
          unless on (namespace, model) source:sufficio_alert:firing{alert="Shortcut"}))
      - record: source:sufficio_changed:held
        expr: max_over_time(source:sufficio_changed:raised[10m])
      - record: model:sufficio_most_sources_changed:count
        expr: >-
          count by (namespace, model)
          (max_over_time(source:sufficio_changed:raised[1m]) and source:sufficio_active:timestamp) >= 2
          > count by (namespace, model) (source:sufficio_active:timestamp) / 2
      - record: source:sufficio_paged:raised
        expr: >-
          max without (alert) (source:sufficio_alert:firing{alert="SourceBroken"})
          or (source:sufficio_changed:held
          and on (namespace, model) source:sufficio_alert:firing{alert="ManySourcesBroken"})
          or (source:sufficio_shortcut:held and on (namespace, model) source:sufficio_alert:firing{alert="Shortcut"})
      # The milder signals take longest to clear, and must not open a ticket for what a page has just dealt with.
      - record: source:sufficio_paged:held
        expr: max_over_time(source:sufficio_paged:raised[15m])
      - record: source:sufficio_changed_unpaged:raised
        expr: max_over_time(source:sufficio_changed:raised[3m]) unless source:sufficio_paged:held

      # For the alerts' text.
      - record: source:sufficio_cause:replicas
        expr: >-
          count by (namespace, model, source, cause)
          (sufficio_source_cause unless ignoring (cause) replica:sufficio_source_left_behind:timestamp)
      - record: source:sufficio_cause:likeliest
        expr: >-
          topk by (namespace, model, source) (1, sum_over_time(source:sufficio_cause:replicas[20s]))
          or on (namespace, model, source)
          topk by (namespace, model, source) (1, sum_over_time(source:sufficio_cause:replicas[20m]))
      - record: source:sufficio_harmed_accuracy:percent
        expr: >-
          100 * min by (namespace, model, source)
          (sufficio_source_estimated_accuracy unless replica:sufficio_source_left_behind:timestamp)
          and ignoring (signal) max_over_time(source:sufficio_alarm:raised{signal="harm"}[20m])
      - record: source:sufficio_normal_accuracy:percent
        expr: 100 * avg by (namespace, model, source) (sufficio_source_normal_accuracy)

      - alert: SufficioSourceBroken
        expr: >-
          (source:sufficio_broken:raised unless on (namespace, model)
          (model:sufficio_most_sources_changed:count or source:sufficio_alert:firing{alert="ManySourcesBroken"}))
          or (source:sufficio_broken:held and ignoring (alert) source:sufficio_alert:firing{alert="SourceBroken"})
        for: 20s
        labels: {severity: critical}
        annotations:
          summary: >-
            {{- $of := printf "namespace=%q,model=%q,source=%q" $labels.namespace $labels.model $labels.source -}}
            {{ with $labels.source }}Source {{ printf "%.100q" . }}{{ else }}The unnamed source{{ end }}
            of {{ $labels.model }} is broken (likely cause:
            {{ with printf "source:sufficio_cause:likeliest{%s}" $of | query }}{{ first . | label "cause" }}
            {{- else }}unknown{{ end }}
            {{- with printf "source:sufficio_harmed_accuracy:percent{%s}" $of | query }}; estimated accuracy
            {{ first . | value | printf "%.0f%%" }}
            {{- with printf "source:sufficio_normal_accuracy:percent{%s}" $of | query }} against
            {{ first . | value | printf "%.0f%%" }}{{ end }}{{ end }}).
          runbook: docs/runbook.md#sufficiosourcebroken
          # The source (other) stands for many, so it gets the model's page.
          console: &incident_page >-
            {{ range query "console:sufficio_url:info" }}{{ .Labels.url }}{{ end -}}
            /{{ if ne $labels.source "(other)" }}incident{{ end }}?model={{ urlquery $labels.model }}
            {{- if ne $labels.source "(other)" }}&source={{ urlquery $labels.source }}{{ end }}
      - alert: SufficioManySourcesBroken
        expr: >-
          (count by (namespace, model)
          (source:sufficio_broken:raised unless ignoring (alert) source:sufficio_alert:firing{alert="SourceBroken"})
          and model:sufficio_most_sources_changed:count)
          or (count by (namespace, model)
          (source:sufficio_broken:held unless ignoring (alert) source:sufficio_alert:firing{alert="SourceBroken"})
          and max_over_time(model:sufficio_most_sources_changed:count[5m])
          and ignoring (alert) source:sufficio_alert:firing{alert="ManySourcesBroken"})
        for: 20s
        labels: {severity: critical}
        annotations:
          summary: >-
            {{- $model := printf "namespace=%q,model=%q" $labels.namespace $labels.model -}}
            Most sources of {{ $labels.model }} have changed. Broken so far, with the likely cause:
            {{- range $i, $each := printf "source:sufficio_broken:held{%s}" $model | query | sortByLabel "source" }}
            {{- if lt $i 10 }}{{ if $i }},{{ end }}
            {{ with $each.Labels.source }}{{ printf "%.100q" . }}{{ else }}the unnamed source{{ end }}
            {{- $of := printf "%s,source=%q" $model $each.Labels.source }}
            ({{ with printf "source:sufficio_cause:likeliest{%s}" $of | query }}{{ first . | label "cause" }}
            {{- else }}unknown{{ end }}
            {{- with printf "source:sufficio_harmed_accuracy:percent{%s}" $of | query }}; estimated accuracy
            {{ first . | value | printf "%.0f%%" }}
            {{- with printf "source:sufficio_normal_accuracy:percent{%s}" $of | query }} against
            {{ first . | value | printf "%.0f%%" }}{{ end }}{{ end }})
            {{- else if eq $i 10 }} and more{{ end }}{{ end }}.
          runbook: docs/runbook.md#sufficiomanysourcesbroken
          console: *model_page
      # One for a model, since a rare shortcut is confirmed on its sources one by one.
      - alert: SufficioShortcut
        expr: count by (namespace, model) (source:sufficio_shortcut:held)
        for: 20s
        labels: {severity: critical}
        annotations:
          summary: >-
            {{- $model := printf "namespace=%q,model=%q" $labels.namespace $labels.model -}}
            A small mark that keeps coming back is deciding the answers of {{ $labels.model }}: a shortcut, seen in
            {{- range $i, $each := printf "source:sufficio_shortcut:held{%s}" $model | query | sortByLabel "source" }}
            {{- if lt $i 10 }}{{ if $i }},{{ end }}
            {{ with $each.Labels.source }}{{ printf "%.100q" . }}{{ else }}the unnamed source{{ end }}
            {{- else if eq $i 10 }} and more{{ end }}{{ end }}.
          runbook: docs/runbook.md#sufficioshortcut
          console: *model_page
      # Ten minutes is long enough for harm to show first, even at one image every five seconds over two replicas.
      - alert: SufficioSourceChanged
        expr: >-
          (source:sufficio_changed_unpaged:raised unless on (namespace, model)
          (model:sufficio_most_sources_changed:count or source:sufficio_alert:firing{alert="ManySourcesChanged"}))
          or ((source:sufficio_changed:held unless source:sufficio_paged:held)
          and ignoring (alert) source:sufficio_alert:firing{alert="SourceChanged"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{- $of := printf "namespace=%q,model=%q,source=%q" $labels.namespace $labels.model $labels.source -}}
            {{ with $labels.source }}Source {{ printf "%.100q" . }}{{ else }}The unnamed source{{ end }}
            of {{ $labels.model }} has changed, with no sign of harm (likely cause:
            {{ with printf "source:sufficio_cause:likeliest{%s}" $of | query }}{{ first . | label "cause" }}
            {{- else }}unknown{{ end }}).
          runbook: docs/runbook.md#sufficiosourcechanged
          console: *incident_page
      - alert: SufficioManySourcesChanged
        expr: >-
          (count by (namespace, model) (source:sufficio_changed_unpaged:raised
          unless ignoring (alert) source:sufficio_alert:firing{alert="SourceChanged"})
          and max_over_time(model:sufficio_most_sources_changed:count[2m]))
          or (count by (namespace, model) (source:sufficio_changed:held unless source:sufficio_paged:held)
          and max_over_time(model:sufficio_most_sources_changed:count[9m])
          and ignoring (alert) source:sufficio_alert:firing{alert="ManySourcesChanged"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{- $model := printf "namespace=%q,model=%q" $labels.namespace $labels.model -}}
            Most sources of {{ $labels.model }} have changed. With the likely cause, they are
            {{- range $i, $each := printf "source:sufficio_changed:held{%s}" $model | query | sortByLabel "source" }}
            {{- if lt $i 10 }}{{ if $i }},{{ end }}
            {{ with $each.Labels.source }}{{ printf "%.100q" . }}{{ else }}the unnamed source{{ end }}
            {{- $of := printf "%s,source=%q" $model $each.Labels.source }}
            ({{ with printf "source:sufficio_cause:likeliest{%s}" $of | query }}{{ first . | label "cause" }}
            {{- else }}unknown{{ end }})
            {{- else if eq $i 10 }} and more{{ end }}{{ end }}.
          runbook: docs/runbook.md#sufficiomanysourceschanged
          console: *model_page
      - alert: SufficioSourceNew
        expr: >-
          max by (namespace, model, source) (max_over_time(sufficio_source_new[5m])) == 1
          unless source:sufficio_paged:held
        for: 10m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ with $labels.source }}Source {{ printf "%.100q" . }}{{ else }}The unnamed source{{ end }}
            of {{ $labels.model }} is not in its reference, so it has no normal of its own.
          runbook: docs/runbook.md#sufficiosourcenew
          console: >-
            {{ range query "console:sufficio_url:info" }}{{ .Labels.url }}{{ end -}}
            /{{ if ne $labels.source "(other)" }}source{{ end }}?model={{ urlquery $labels.model }}
            {{- if ne $labels.source "(other)" }}&source={{ urlquery $labels.source }}{{ end }}
      # For Alertmanager, not for people. The drift alerts' windows still hold a fault after its page has resolved, and
      # a drift warning can be quicker than a source's ticket.
      - alert: SufficioDriftExplained
        expr: >-
          max by (namespace, model, level) (label_replace(
          max_over_time(ALERTS{alertstate="firing", alertname=~"Sufficio((Many)?Sources?Broken|Shortcut)"}[1h])
          or max_over_time(ALERTS{alertstate="firing", alertname=~"Sufficio(Many)?Sources?Changed"}[30m])
          or ALERTS{alertstate="pending", alertname=~"Sufficio(Many)?Sources?Changed"},
          "level", "$1", "severity", "(.+)"))
        for: 0s
        labels: {severity: none}
        annotations:
          summary: "A source's alert accounts for any drift of {{ $labels.model }}. This only inhibits other alerts."
          runbook: docs/runbook.md#sufficiodriftexplained

  - name: sufficio.labels
    interval: 1m
    rules:
      - record: model:sufficio_reference_accuracy:percent
        expr: 100 * avg by (namespace, model, version) (sufficio_reference_accuracy)
      - record: model:sufficio_harm_threshold:percent
        expr: 100 * max by (namespace, model, version) (sufficio_harm_threshold)
      - record: source:sufficio_calibrated_accuracy:percent
        expr: >-
          100 * avg by (namespace, model, version, source) (sufficio_source_normal_accuracy)
          and on (namespace, model, version) model:sufficio_reference_accuracy:percent
      # Labels come late, when an idle source's series may have gone. Its own normal is remembered, since the whole
      # reference's accuracy would be unfair to a hard camera; that stands in only where no source has a normal.
      - record: source:sufficio_expected_accuracy:percent
        expr: >-
          last_over_time(source:sufficio_calibrated_accuracy:percent[3d])
          or on (namespace, model, version)
          (group by (namespace, model, version, source) (sufficio_source_labelled_accuracy_high)
          * on (namespace, model, version) group_left () model:sufficio_reference_accuracy:percent)
      # The tally holds a fault for a day, so what has paged in that time is left out.
      - record: source:sufficio_paged_today:raised
        expr: max_over_time(source:sufficio_paged:raised[1d])
      - record: source:sufficio_low_measured_accuracy:percent
        expr: >-
          100 * min by (namespace, model, version, source) (sufficio_source_labelled_accuracy_high)
          < (source:sufficio_expected_accuracy:percent
          - on (namespace, model, version) group_left () model:sufficio_harm_threshold:percent)
          unless on (namespace, model, source) source:sufficio_paged_today:raised
      - record: model:sufficio_low_measured_accuracy:percent
        expr: >-
          100 * min by (namespace, model, version) (sufficio_labelled_accuracy_high)
          < model:sufficio_reference_accuracy:percent - model:sufficio_harm_threshold:percent
          unless on (namespace, model) source:sufficio_paged_today:raised
      # One for a model, since the labels convict the whole and its sources at different times.
      - alert: SufficioMeasuredAccuracyLow
        expr: >-
          min by (namespace, model, version) (max_over_time(model:sufficio_low_measured_accuracy:percent[5m])
          or max_over_time(source:sufficio_low_measured_accuracy:percent[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{- $model := printf "namespace=%q,model=%q,version=%q" $labels.namespace $labels.model $labels.version -}}
            The last day's labels put the accuracy of {{ $labels.model }} under its normal, for
            {{- $low := printf "source:sufficio_low_measured_accuracy:percent{%s}" $model | query }}{{ if $low }}
            {{- range $i, $each := sortByLabel "source" $low }}
            {{- if lt $i 10 }}{{ if $i }},{{ end }}
            {{ with $each.Labels.source }}{{ printf "%.100q" . }}{{ else }}the unnamed source{{ end }}
            {{- $of := printf "%s,source=%q" $model $each.Labels.source }}
            (at most {{ printf "%.0f%%" $each.Value }}
            {{- with printf "source:sufficio_expected_accuracy:percent{%s}" $of | query }}, against
            {{ first . | value | printf "%.0f%%" }}{{ end }})
            {{- else if eq $i 10 }} and more{{ end }}{{ end }}.
            {{- else }} its sources together (at most {{ printf "%.0f%%" $value }}
            {{- with printf "model:sufficio_reference_accuracy:percent{%s}" $model | query }}, against
            {{ first . | value | printf "%.0f%%" }}{{ end }}).{{ end }}
          runbook: docs/runbook.md#sufficiomeasuredaccuracylow
          console: *model_page

  - name: sufficio.service
    rules:
      - alert: SufficioAuditCoverageFalling
        expr: >-
          model:sufficio_coverage:ratio30m
          < 0.5 * model:sufficio_expected_searches:increase30m / model:sufficio_answers:increase30m
          and model:sufficio_expected_searches:increase30m >= 100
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
