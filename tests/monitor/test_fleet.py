"""Two servers, a real Prometheus and Alertmanager, and a webhook."""

import json
import re
import time

import numpy as np

from sufficio_client import Client
from tests.support.images import ROOT
from tests.support.prometheus import monitoring
from tests.support.servers import running_server, wait_until
from tests.support.traffic import scene, scenes


def test_clean_traffic_pages_nobody_and_a_broken_camera_pages_once(calibrated, tmp_path):
    arguments = calibrated, "--log", tmp_path / "log.db", "--threads", 1
    with (
        running_server(*arguments) as first,
        running_server(*arguments) as second,
        monitoring(tmp_path, [first, second]) as fleet,
        Client([first.address, second.address]) as client,
    ):
        labels = {client.audit(image).request_id: colour for image, colour in map(scene, range(1000, 1200))}
        for request_id, colour in labels.items():
            client.feedback(request_id, colour)
        wait_until(lambda: fleet.value("sum(sufficio_area_rank_count)") == 200)
        wait_until(lambda: fleet.value("model:sufficio_areas:increase15m") >= 200)
        # A few more evaluations, in which any alert would become pending.
        time.sleep(3)
        assert (fleet.query("ALERTS"), fleet.delivered) == ([], [])
        assert min(server.metric("sufficio_area_rank_count") for server in (first, second)) > 80

        for _ in range(20):
            client.audit(np.zeros((48, 48, 3), np.uint8), source='dock "3"')
        (page,) = wait_until(fleet.firing)
        labels = [page["labels"][name] for name in ("alertname", "model", "source", "severity")]
        assert labels == ["SufficioSourceBroken", "colours", 'dock "3"', "critical"]
        assert "likely cause: blank" in page["annotations"]["summary"]
        for image in scenes(2000, 200, "faded"):
            client.audit(image, source='dock "3"')
        # The model's own drift alert fires too, and the source's page holds it back.
        wait_until(lambda: fleet.query('ALERTS{alertname="SufficioMpsDriftUp",alertstate="firing"}'))
        time.sleep(3)
        assert (fleet.firing(), fleet.query('ALERTS{alertname="SufficioMpsDriftDown"}')) == ([page], [])
        assert fleet.value('sufficio_drift_alarm{model="colours",signal="mps_area",direction="larger"}') == 2

        dashboard = json.loads((ROOT / "k8s/monitoring/dashboard.json").read_text())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
        queries.append(re.fullmatch(r"label_values\((\w+), model\)", dashboard["templating"]["list"][1]["query"])[1])
        assert len(queries) > 20
        for query in queries:
            series = fleet.query(
                query.replace("$model", "colours").replace("$source", ".*").replace("$__rate_interval", "1m")
            )
            assert series, query
            assert "NaN" not in {each["value"][1] for each in series}, query

        exposed = first.metrics_text()
        used = set(re.findall(r"(?<![:\w])sufficio_\w+", (ROOT / "k8s/monitoring/rules.yaml").read_text()))
        assert {name for name in used if not re.search(rf"^{name}\b", exposed, re.MULTILINE)} == set()
        names = set(re.findall(r"# TYPE (\S+)", exposed))
        documented = (ROOT / "docs/metrics.md").read_text()
        assert [
            name for name in names if not name.startswith("sufficio_process_") and f"`{name}`" not in documented
        ] == []
