import re
import subprocess

import pytest
import yaml

from tests.k8s.chart import render
from tests.support.images import ROOT
from tests.support.servers import program

RULES = yaml.safe_load((ROOT / "k8s/monitoring/rules.yaml").read_text())
ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"] if "alert" in rule}
CASES = yaml.safe_load((ROOT / "k8s/monitoring/rules.test.yaml").read_text())["tests"]


@pytest.mark.parametrize("arguments", [("check", "rules", "rules.yaml"), ("test", "rules", "rules.test.yaml")])
def test_promtool_passes(arguments):
    result = subprocess.run(
        [program("promtool"), *arguments], cwd=ROOT / "k8s/monitoring", capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", ALERTS)
def test_each_alert_has_a_duration_both_tests_and_a_runbook_entry(name):
    checks = [check for case in CASES for check in case["alert_rule_test"] if check["alertname"] == name]
    assert {bool(check["exp_alerts"]) for check in checks} == {True, False}
    assert ("for" in ALERTS[name], "sufficio_drift_alarm" in ALERTS[name]["expr"]) == (True, False)
    assert ALERTS[name]["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
    entry = re.search(
        rf"^## {name}\n(.*?)(?=^## |\Z)", (ROOT / "docs/runbook.md").read_text(), re.DOTALL | re.MULTILINE
    )
    # An alert with a link starts from its page, and any other from a command.
    assert ("Open the link" if "console" in ALERTS[name]["annotations"] else "```sh") in entry[1]


def test_the_consoles_address_is_in_one_place():
    assert (ROOT / "k8s/monitoring/rules.yaml").read_text().count("http://") == 1


@pytest.mark.parametrize("file", ["rules.yaml", "dashboard.json"])
def test_picked_labels_never_pass_for_accuracy(file):
    assert not re.findall(r"sufficio_labelled_(?:right_)?audits", (ROOT / "k8s/monitoring" / file).read_text())


def test_the_prometheus_rule_is_the_rules_file():
    resource = yaml.safe_load((ROOT / "k8s/components/prometheus-operator/prometheus-rule.yaml").read_text())
    assert resource["spec"] == RULES, "run `make manifests`"


def test_the_adapters_rule_gives_the_gpu_autoscaler_each_pods_own_queue(server, tmp_path):
    (rule,) = yaml.safe_load((ROOT / "k8s/monitoring/prometheus-adapter.yaml").read_text())["rules"]["custom"]
    (metric,) = render({"gpu": {"enabled": True}})["HorizontalPodAutoscaler", "sufficio"]["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]
    assert re.search(rule["name"]["matches"], rule["seriesQuery"].partition("{")[0])
    used = set(re.findall(r"sufficio_\w+", rule["seriesQuery"] + rule["metricsQuery"]))
    assert used <= {sample.name for sample in server.samples()}
    query = rule["metricsQuery"].replace("<<.GroupBy>>", "pod").replace("<<.LabelMatchers>>", 'namespace="audit"')
    queues = {("audit", "full"): (60, 10), ("audit", "idle"): (0, 0), ("other", "full"): (5, 5)}
    series = [
        {"series": f'sufficio_queued_{kind}{{namespace="{namespace}",pod="{pod}"}}', "values": f"{count}+0x8"}
        for (namespace, pod), counts in queues.items()
        for kind, count in zip(("searches", "predictions"), counts, strict=True)
    ]
    samples = [{"labels": '{pod="full"}', "value": 70}, {"labels": '{pod="idle"}', "value": 0}]
    check = {"expr": query, "eval_time": "2m", "exp_samples": samples}
    case = {"interval": "15s", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yaml"], check=True)
