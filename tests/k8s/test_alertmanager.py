"""The shipped Alertmanager configuration in a real Alertmanager, alone and behind a real Prometheus."""

import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from tests.support.prometheus import alertmanager, monitoring
from tests.support.servers import fetch, wait_until

DRIFT_PAGES = ["MpsDriftUp", "MpsDriftDown", "EstimatedAccuracyFalling"]
DRIFT_TICKETS = ["BandRateHigh", "RegionShift"]


def alert(name, severity, model, **labels):
    return {"labels": {"alertname": f"Sufficio{name}", "severity": severity, "namespace": "n", "model": model} | labels}


def send(manager, alerts):
    url, headers = f"http://{manager.address}/api/v2/alerts", {"Content-Type": "application/json"}
    assert fetch(url, json.dumps(alerts).encode(), headers)[0] == 200


def test_alerts_are_routed_grouped_and_inhibited(tmp_path):
    # Each model has one of these, and all the drift alerts.
    pages = {"SourceBroken": {"source": "dock"}, "ManySourcesBroken": {}, "Shortcut": {}}
    tickets = {"SourceChanged": {"source": "dock"}, "ManySourcesChanged": {}}
    sources = [alert(name, "critical", name, **labels) for name, labels in pages.items()]
    sources += [alert(name, "warning", name, **labels) for name, labels in tickets.items()]
    sources += [alert("DriftExplained", "none", f"after-{level}", level=level) for level in ("critical", "warning")]
    sources += [alert("SourceNew", "info", "plain", source=source) for source in "abc"]
    sources += [alert("SourceBroken", "critical", "plain", namespace="other", source=source) for source in "ab"]
    models = [*pages, *tickets, "after-critical", "after-warning", "plain"]
    others = [alert(name, "critical", model, version="v") for model in models for name in [*DRIFT_PAGES, "Errors"]]
    others += [alert(name, "warning", model, version="v") for model in models for name in DRIFT_TICKETS]

    expected = [("pages", name, name) for name in pages] + [("tickets", name, name) for name in tickets]
    expected += [("tickets", "SourceNew", "plain"), *[("pages", "SourceBroken", "plain")] * 2]
    expected += [("pages", "Errors", model) for model in models]
    expected += [("pages", name, model) for name in DRIFT_PAGES for model in [*tickets, "after-warning", "plain"]]
    expected += [("tickets", name, "plain") for name in DRIFT_TICKETS]
    with alertmanager(tmp_path, speedup=30) as manager:
        send(manager, sources)
        wait_until(lambda: manager.firing("SufficioSourceBroken"))
        send(manager, others)
        wait_until(lambda: manager.firing("SufficioRegionShift") and len(manager.notifications) >= len(expected))
        time.sleep(1)
    groups = [(each["receiver"], each["groupLabels"]) for each in manager.notifications]
    got = [(receiver, labels["alertname"].removeprefix("Sufficio"), labels["model"]) for receiver, labels in groups]
    assert sorted(got) == sorted(expected)
    assert len(manager.firing("SufficioSourceNew")) == 3


def test_a_fault_on_two_replicas_is_one_page_and_then_its_resolution(tmp_path):
    name, registry = 'dock "7"\\\n<b>{é}', CollectorRegistry()
    labels = "model", "version", "source"
    requests = Counter("sufficio_source_requests", "", labels, registry=registry)
    alarm = Gauge("sufficio_source_alarm", "", [*labels, "signal"], registry=registry)
    cause = Gauge("sufficio_source_cause", "", [*labels, "cause"], registry=registry)
    for source in (name, "", "gate"):
        requests.labels("m", "v", source).inc()
    replicas = [start_http_server(0, "127.0.0.1", registry)[0] for _ in range(2)]
    servers = [SimpleNamespace(metrics_url=f"http://127.0.0.1:{each.server_port}/metrics") for each in replicas]
    try:
        with monitoring(tmp_path, servers, speedup=30) as fleet:
            began = time.time()
            cause.labels("m", "v", name, "blur").set(1)
            for signal in ("input", "harm"):
                alarm.labels("m", "v", name, signal).set(1)
            (page,) = wait_until(fleet.firing)
            alarm.clear()
            wait_until(lambda: len(fleet.delivered) > 1)
    finally:
        for each in replicas:
            each.shutdown()
            each.server_close()
    assert page["labels"] == {"alertname": "SufficioSourceBroken", "model": "m", "source": name, "severity": "critical"}
    assert page["annotations"]["summary"] == r'Source "dock \"7\"\\\n<b>{é}" of m is broken (likely cause: blur).'
    link = urlsplit(page["annotations"]["console"])
    assert (link.netloc, link.path) == ("localhost:8080", "/incident")
    assert parse_qs(link.query) == {"model": ["m"], "source": [name]}
    assert began < page["received"] < fleet.delivered[1]["received"]
    sent = [(each["notification"], each["receiver"], each["status"]) for each in fleet.delivered]
    assert sent == [(0, "pages", "firing"), (1, "pages", "resolved")]
