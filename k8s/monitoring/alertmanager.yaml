# A complete Alertmanager configuration. Put your pager and your ticket queue in the receivers.
route:
  receiver: tickets
  group_by: [alertname, namespace, model, source]
  group_wait: 1m
  group_interval: 5m
  repeat_interval: 24h
  routes:
    - matchers: ['severity="none"']
      receiver: nobody
    # The rules have already made one alert of one fault, so there is little to wait for.
    - matchers: ['severity="critical"']
      receiver: pages
      group_wait: 5s
      group_interval: 1m
      repeat_interval: 4h
    # A new line of cameras is one message.
    - matchers: ['severity="info"']
      group_by: [alertname, namespace, model]
      repeat_interval: 96h

# The drift alerts see the same fault later, and name no source. SufficioDriftExplained outlasts a source's alert.
inhibit_rules:
  - source_matchers: ['alertname=~"SufficioSourceBroken|SufficioManySourcesBroken|SufficioShortcut"']
    target_matchers: &drift_alerts
      - alertname=~"Sufficio(MpsDriftUp|MpsDriftDown|EstimatedAccuracyFalling|BandRateHigh|RegionShift)"
    equal: [namespace, model]
  - source_matchers: ['alertname="SufficioDriftExplained"', 'level="critical"']
    target_matchers: *drift_alerts
    equal: [namespace, model]
  - source_matchers: ['alertname=~"SufficioSourceChanged|SufficioManySourcesChanged|SufficioDriftExplained"']
    target_matchers: ['alertname=~"SufficioBandRateHigh|SufficioRegionShift"']
    equal: [namespace, model]

receivers:
  - name: pages
    webhook_configs: [{url: "https://pager.invalid/"}]
  - name: tickets
    webhook_configs: [{url: "https://tickets.invalid/"}]
  - name: nobody
