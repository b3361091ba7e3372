"""A real Prometheus and Alertmanager on loopback, with a webhook that keeps what it is sent."""

import json
import re
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import yaml

from tests.support.images import ROOT
from tests.support.servers import fetch, free_port, program, started, wait_until


@dataclass
class Monitoring:
    url: str
    delivered: list

    def query(self, expression):
        status, body = fetch(f"{self.url}/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, body
        return json.loads(body)["data"]["result"]

    def value(self, expression):
        return sum(float(series["value"][1]) for series in self.query(expression))


@contextmanager
def monitoring(folder, servers):
    """The shipped rules, with each `for` cut from minutes to tenths of that many seconds. Windows stay as they are."""
    delivered = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            delivered.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with ExitStack() as stack:
        webhook = stack.enter_context(HTTPServer(("127.0.0.1", 0), Webhook))
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        stack.callback(webhook.shutdown)
        manager, prometheus = (f"127.0.0.1:{free_port()}" for _ in range(2))
        rules = (ROOT / "k8s/monitoring/rules.yaml").read_text()
        (folder / "rules.yaml").write_text(re.sub(r"for: (\d+)m", r"for: \g<1>00ms", rules))
        route = {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
        receiver = {"name": "hook", "webhook_configs": [{"url": f"http://127.0.0.1:{webhook.server_port}/"}]}
        (folder / "manager.yaml").write_text(yaml.safe_dump({"route": route, "receivers": [receiver]}))
        targets = [server.metrics_url.split("/")[2] for server in servers]
        configuration = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager]}]}]},
            "scrape_configs": [{"job_name": "sufficio", "static_configs": [{"targets": targets}]}],
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(configuration))
        commands = {
            manager: [
                program("prometheus-alertmanager"),
                "--config.file=manager.yaml",
                "--storage.path=manager",
                "--cluster.listen-address=",
            ],
            prometheus: [program("prometheus"), "--config.file=prometheus.yaml", "--storage.tsdb.path=series"],
        }
        for address, command in commands.items():
            stack.enter_context(
                started([*command, f"--web.listen-address={address}"], cwd=folder, stderr=subprocess.DEVNULL)
            )
            wait_until(lambda address=address: fetch(f"http://{address}/-/ready")[0] == 200)
        running = Monitoring(f"http://{prometheus}", delivered)
        wait_until(lambda: running.value("sum(up)") == len(servers))
        yield running
