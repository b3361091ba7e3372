# Values for prometheus-adapter's Helm chart, which give the GPU autoscaler its metric: each pod's audits that wait or
# run, over the last minute. Prometheus must label series with `namespace` and `pod`, as the ServiceMonitor does.
rules:
  custom:
    - seriesQuery: sufficio_queued_searches{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^sufficio_queued_searches$, as: sufficio_queued_audits}
      metricsQuery: >-
        sum by (<<.GroupBy>>) (avg_over_time(sufficio_queued_searches{<<.LabelMatchers>>}[1m])
        + avg_over_time(sufficio_queued_predictions{<<.LabelMatchers>>}[1m]))
