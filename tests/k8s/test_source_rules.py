"""Faults played through the sources' rules by promtool, at the shipped pace. Times are in seconds."""

import json
import subprocess
from urllib.parse import urlencode

import pytest
import yaml

from tests.support.images import ROOT
from tests.support.servers import program

RULES = yaml.safe_load((ROOT / "k8s/monitoring/rules.yaml").read_text())
GROUP = next(group for group in RULES["groups"] if group["name"] == "sufficio.sources")
MONITOR = yaml.safe_load((ROOT / "k8s/components/prometheus-operator/service-monitor.yaml").read_text())
SCRAPE = int(MONITOR["spec"]["endpoints"][0]["interval"].removesuffix("s"))
MINUTE, END = 60, 100 * 60
CAMERAS = [f"cam{index}" for index in range(5)]
FIRING = 'ALERTS{alertstate="firing",severity!="none"}'
AWKWARD_NAMES = ['a"b\\', "{x=~'.*'}", "{{ $labels }}", "two\nlines", "<script>é</script>", "%s `id`&a=#+", "(other)"]


def spans(start, stop=END):
    return [(start, stop)]


def camera(
    source, pods="ab", *, traffic=((0, END),), down=(), unscraped=(), every=1, causes=None, version="v", **alarms
):
    """One source's series on each replica. Alarms, causes, traffic and downtime are lists of (start, stop)."""

    def within(moment, periods):
        return any(start <= moment < stop for start, stop in periods)

    def requests(moment):
        restarted = max([stop for _, stop in down if stop <= moment], default=0)
        return sum(max(0, min(moment, stop) - max(start, restarted)) for start, stop in traffic) // (every * len(pods))

    def series(name, value_at, **labels):
        values = [
            "stale" if within(moment, [*down, *unscraped]) else value_at(moment) for moment in range(0, END, SCRAPE)
        ]
        for pod in pods:
            fixed = {"namespace": "n", "model": "m", "version": version, "pod": pod, "source": source}
            pairs = ",".join(f"{key}={json.dumps(value)}" for key, value in (fixed | labels).items() if value)
            yield {"series": f"sufficio_source_{name}{{{pairs}}}", "values": " ".join(map(str, values))}

    found = list(series("requests_total", requests))
    for signal, periods in alarms.items():
        found += series("alarm", lambda moment, periods=periods: int(within(moment, periods)), signal=signal)
    for cause, periods in (causes or {}).items():
        found += series("cause", lambda moment, periods=periods: 1 if within(moment, periods) else "stale", cause=cause)
    return found


def plant(*faulty, healthy=CAMERAS[1:]):
    return [series for each in (*faulty, *map(camera, healthy)) for series in each]


def expect(expression, moment, alerts):
    """Alerts are written `Name` or `Name/source`."""
    samples = []
    for alert in set(alerts):
        name, _, source = alert.partition("/")
        labels = f'alertname="Sufficio{name}"' + (f',source="{source}"' if source else "")
        samples.append({"labels": f"{{{labels}}}", "value": alerts.count(alert)})
    return {"expr": f"sum by (alertname, source) ({expression})", "eval_time": f"{moment}s", "exp_samples": samples}


@pytest.fixture
def play(tmp_path):
    """Checks every time that an alert began to fire, what is firing at given moments, and an alert's text."""

    def run(series, notified, firing_at=None, until=30 * MINUTE, texts=()):
        began = f"count_over_time(({FIRING} unless {FIRING} offset {GROUP['interval']})[{until}s:{GROUP['interval']}])"
        checks = [expect(began, until, notified), *(expect(FIRING, *each) for each in (firing_at or {}).items())]
        case = {"interval": f"{SCRAPE}s", "input_series": series, "promql_expr_test": checks, "alert_rule_test": texts}
        document = {"rule_files": ["rules.yaml"], "evaluation_interval": GROUP["interval"], "tests": [case]}
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [RULES["groups"][0], GROUP]}))
        (tmp_path / "test.yaml").write_text(yaml.safe_dump(document))
        command = [program("promtool"), "test", "rules", "test.yaml"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def text(name, moment, *labels_and_summaries):
    def link(labels):
        source = labels.get("source", "")
        if name != "SourceBroken" or source == "(other)":
            return "http://localhost:8080/?model=m"
        return f"http://localhost:8080/incident?{urlencode({'model': 'm', 'source': source})}"

    runbook = f"docs/runbook.md#sufficio{name.lower()}"
    alerts = [
        {
            "exp_labels": {"namespace": "n", "model": "m", "severity": "critical"} | labels,
            "exp_annotations": {"summary": summary, "runbook": runbook, "console": link(labels)},
        }
        for labels, summary in labels_and_summaries
    ]
    return {"alertname": f"Sufficio{name}", "eval_time": f"{moment}s", "exp_alerts": alerts}


def test_many_signals_replicas_and_causes_give_one_page_that_resolves_and_leaves_no_ticket(play):
    causes = {"noise": spans(15, 120), "blur": spans(120, 600)}
    fault = camera("cam0", input=spans(15, 630), harm=spans(60, 600), mps_area=spans(90, 1800), causes=causes)
    page = ["SourceBroken/cam0"]
    said = {"source": "cam0"}, 'Source "cam0" of m is broken (likely cause: blur).'
    texts = [text("SourceBroken", moment, said) for moment in (150, 900)]
    play(plant(fault), page, {75: [], 80: page, 900: page, 940: []}, 50 * MINUTE, texts)


def test_a_page_goes_out_within_45_seconds_of_its_alarm():
    route = yaml.safe_load((ROOT / "k8s/monitoring/alertmanager.yaml").read_text())["route"]
    wait = next(each["group_wait"] for each in route["routes"] if each.get("receiver") == "pages")
    pages = [rule["for"] for rule in GROUP["rules"] if rule.get("labels") == {"severity": "critical"}]
    delays = [SCRAPE + sum(int(each.removesuffix("s")) for each in (GROUP["interval"], page, wait)) for page in pages]
    assert len(delays) == 3
    assert max(delays) <= 45


@pytest.mark.parametrize("signal", ["harm", "frozen", "shortcut", "input"])
@pytest.mark.parametrize("count", [1, 5])
def test_a_blip_of_one_scrape_tells_nobody(play, signal, count):
    blips = (camera(name, **{signal: [(60, 75), (120, 135)]}) for name in CAMERAS[:count])
    play(plant(*blips, healthy=CAMERAS[count:]), [], until=15 * MINUTE)


def test_blips_of_harm_and_of_a_shortcut_hide_no_other_alert(play):
    changed = camera("cam0", input=spans(0), harm=spans(300, 315))
    harmed = camera("cam1", input=spans(120), harm=spans(120), shortcut=spans(60, 75))
    alerts = ["SourceChanged/cam0", "SourceBroken/cam1"]
    play(plant(changed, harmed, healthy=CAMERAS[2:]), alerts, {140: alerts[1:], 600: alerts})


@pytest.mark.parametrize(("count", "page"), [(1, "SourceBroken/cam0"), (5, "ManySourcesBroken")])
def test_a_restart_of_every_replica_on_a_slow_line_does_not_end_a_page(play, count, page):
    alarms = {"input": [(100, 900), (1120, END)], "harm": [(600, 900), (1620, END)]}
    faults = (camera(name, every=5, down=spans(900, 1020), **alarms) for name in CAMERAS[:count])
    play(plant(*faults, healthy=CAMERAS[count:]), [page], {1610: [page]}, 40 * MINUTE)


def test_a_rollout_of_a_new_version_does_not_page_again(play):
    old = camera("cam0", frozen=spans(60), down=spans(600))
    new = camera("cam0", "cd", version="w", frozen=spans(630), down=spans(0, 570))
    play(plant(old, new), ["SourceBroken/cam0"], {1200: ["SourceBroken/cam0"]})


@pytest.mark.parametrize(("signal", "alert"), [("frozen", "SourceBroken/cam0"), ("input", "SourceChanged/cam0")])
def test_a_flapping_alarm_is_one_alert(play, signal, alert):
    flaps = [(start, start + 45) for start in range(0, 1200, 180)]
    play(plant(camera("cam0", **{signal: flaps})), [alert], {1100: [alert], 1800: []})


def test_a_replica_that_lost_the_traffic_holds_no_alarm_even_once_the_line_stops(play):
    left = camera("cam0", "a", frozen=spans(60), traffic=spans(0, 300))
    current = camera("cam0", "b", frozen=spans(60, 400), traffic=spans(0, 900))
    play(plant(left, current), ["SourceBroken/cam0"], {780: [], 1800: []})


def test_failed_scrapes_do_not_revive_the_alarm_of_a_replica_that_lost_the_traffic(play):
    left = camera("cam0", "a", frozen=spans(60), traffic=spans(0, 300), unscraped=spans(900, 960))
    current = camera("cam0", "b", frozen=spans(60, 400), unscraped=spans(1500, 1560))
    play(plant(left, current), ["SourceBroken/cam0"], {1000: [], 1560: []})


def test_a_camera_that_breaks_and_falls_silent_goes_on_paging(play):
    fault = camera("cam0", frozen=spans(60), traffic=spans(0, 70))
    play(plant(fault), ["SourceBroken/cam0"], {1800: ["SourceBroken/cam0"]})


def test_a_replica_with_little_of_the_traffic_still_counts(play):
    sparse = camera("cam0", "a", every=90, frozen=spans(600))
    play(plant(sparse, camera("cam0", "b")), ["SourceBroken/cam0"], {620: ["SourceBroken/cam0"]})


def test_cameras_that_break_together_and_recover_in_turn_are_one_page(play):
    faults = (
        camera(name, input=spans(15 + 15 * (i > 1), 600 + 45 * i), harm=spans(30 + 15 * i, 600 + 45 * i))
        for i, name in enumerate(CAMERAS)
    )
    play(plant(*faults, healthy=[]), ["ManySourcesBroken"], {50: ["ManySourcesBroken"], 1100: []}, 40 * MINUTE)


def test_a_camera_that_stays_broken_after_the_rest_recover_gets_its_own_page(play):
    faults = (camera(name, frozen=spans(60, END if name == "cam0" else 300)) for name in CAMERAS)
    play(plant(*faults, healthy=[]), ["ManySourcesBroken", "SourceBroken/cam0"], {720: ["SourceBroken/cam0"]})


def test_two_cameras_of_five_are_two_pages_but_two_of_three_active_are_one(play):
    faults = [camera(name, frozen=spans(900)) for name in CAMERAS[:2]]
    play(plant(*faults, healthy=CAMERAS[2:]), ["SourceBroken/cam0", "SourceBroken/cam1"])
    idle = [camera(name, traffic=spans(0, 60)) for name in CAMERAS[3:]]
    play(plant(*faults, *idle, healthy=["cam2"]), ["ManySourcesBroken"])


def test_a_harmless_change_to_all_does_not_page_again_for_a_camera_that_was_broken(play):
    others = (camera(name, input=spans(300)) for name in CAMERAS[1:])
    alerts = ["SourceBroken/cam0", "ManySourcesChanged"]
    play(plant(camera("cam0", frozen=spans(60)), *others, healthy=[]), alerts, {1200: alerts})


def test_cameras_that_change_minutes_apart_are_one_ticket(play):
    changes = (camera(name, input=spans(120 * i, 1200 + 60 * i)) for i, name in enumerate(CAMERAS))
    play(plant(*changes, healthy=[]), ["ManySourcesChanged"], {900: ["ManySourcesChanged"], 2100: []}, 40 * MINUTE)


def test_a_page_takes_over_from_a_ticket(play):
    ticket, page = ["SourceChanged/cam0"], ["SourceBroken/cam0"]
    play(plant(camera("cam0", input=spans(0), harm=spans(900))), ticket + page, {600: ticket, 930: page})


def test_a_shortcut_that_spreads_and_outlasts_a_restart_is_one_page(play):
    first = camera("cam0", shortcut=spans(60, 600), input=spans(60), harm=spans(75, 3000), down=spans(600, 660))
    second = camera("cam1", shortcut=[(300, 600), (3000, 3300)], down=spans(600, 660))
    unconfirmed = camera("cam2", mps_area=spans(120))
    play(plant(first, second, unconfirmed, healthy=CAMERAS[3:]), ["Shortcut"], {2900: ["Shortcut"]}, 60 * MINUTE)


def test_a_shortcut_resolves_and_does_not_hide_a_frozen_camera(play):
    fault = camera("cam0", shortcut=spans(60, 120), frozen=spans(300, 360))
    play(plant(fault), ["Shortcut", "SourceBroken/cam0"], {3700: ["Shortcut"], 3730: []}, 65 * MINUTE)


def test_a_source_is_text_and_finds_its_own_cause(play):
    kinds = "blur", "noise", "dark", "bright", "contrast", "colour", "size", "blank"
    causes = dict(zip([*AWKWARD_NAMES, ""], kinds, strict=True))
    faults = [camera(name, frozen=spans(0), causes={cause: spans(0)}) for name, cause in causes.items()]
    quoted = {name: json.dumps(name, ensure_ascii=False) for name in AWKWARD_NAMES}
    each = [({"source": n}, f"Source {quoted[n]} of m is broken (likely cause: {causes[n]}).") for n in AWKWARD_NAMES]
    each.append(({}, "The unnamed source of m is broken (likely cause: blank)."))
    play(plant(*faults, healthy="12345678"), [], until=15, texts=[text("SourceBroken", 60, *each)])

    listed = ", ".join(f"{quoted.get(name, 'the unnamed source')} ({causes[name]})" for name in sorted(causes))
    summary = f"Most sources of m have changed. Broken so far, with the likely cause: {listed}."
    play(plant(*faults, healthy=[]), [], until=15, texts=[text("ManySourcesBroken", 60, ({}, summary))])


def test_a_list_of_sources_stops_at_ten(play):
    names = list("abcdefghijkl")
    summary = "A small mark that keeps coming back is deciding the answers of m: a shortcut, seen in "
    summary += ", ".join(f'"{name}"' for name in names[:10]) + " and more."
    faults = (camera(name, shortcut=spans(0)) for name in names)
    play(plant(*faults, healthy=[]), ["Shortcut"], until=60, texts=[text("Shortcut", 60, ({}, summary))])
