import re
import subprocess

import pytest
import yaml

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
    assert resource["spec"] == RULES, "run `make rules`"
