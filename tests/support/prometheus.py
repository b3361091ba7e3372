"""A real Prometheus and Alertmanager on loopback, as shipped, with a webhook that keeps what it is sent."""

import json
import re
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import yaml

from tests.support.images import ROOT
from tests.support.servers import fetch, free_port, program, started, wait_until

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"(\d+)([smhd])\b"


@dataclass
class Alertmanager:
    """Each alert in `delivered` also has `received` (Unix time), `receiver`, and `notification`, an index."""

    address: str
    notifications: list = field(default_factory=list)
    delivered: list = field(default_factory=list)

    def firing(self, name=None):
        return [a for a in self.delivered if a["status"] == "firing" and name in (None, a["labels"]["alertname"])]


@dataclass
class Monitoring(Alertmanager):
    url: str = ""

    def query(self, expression):
        status, body = fetch(f"{self.url}/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, body
        return json.loads(body)["data"]["result"]

    def value(self, expression):
        return sum(float(series["value"][1]) for series in self.query(expression))


@contextmanager
def alertmanager(folder, speedup=15):
    """The shipped configuration, with the webhook for its receivers, and its waits divided by `speedup`."""
    running = Alertmanager(f"127.0.0.1:{free_port()}")

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            arrival = {"received": time.time(), "receiver": message["receiver"]}
            index = len(running.notifications)
            running.notifications.append(message | arrival)
            running.delivered.extend([alert | arrival | {"notification": index} for alert in message["alerts"]])
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ExitStack() as stack:
        webhook = stack.enter_context(HTTPServer(("127.0.0.1", 0), Webhook))
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        stack.callback(webhook.shutdown)
        configuration = yaml.safe_load(_shipped("alertmanager.yaml", "group_wait|group_interval", speedup))
        hook = {"webhook_configs": [{"url": f"http://127.0.0.1:{webhook.server_port}/"}]}
        configuration["receivers"] = [
            {"name": receiver["name"]} | (hook if len(receiver) > 1 else {}) for receiver in configuration["receivers"]
        ]
        (folder / "manager.yaml").write_text(yaml.safe_dump(configuration))
        flags = "--config.file=manager.yaml", "--storage.path=manager", "--cluster.listen-address="
        stack.enter_context(_listening("prometheus-alertmanager", flags, running.address, folder))
        yield running


@contextmanager
def monitoring(folder, servers, speedup=15):
    """The shipped rules and Alertmanager configuration, on a faster clock. `speedup=1` leaves them as they are.

    The 15 seconds between scrapes, every `for`, the sources' windows and Alertmanager's waits all shrink alike, so
    alerts come in the same order. The other rules' windows stay, since they need a number of requests.
    """
    with alertmanager(folder, speedup) as manager:
        (folder / "rules.yaml").write_text(yaml.safe_dump(_rules(speedup)))
        targets = [server.metrics_url.split("/")[2] for server in servers]
        interval = _shortened("15s", speedup)
        configuration = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": ["rules.yaml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
            "scrape_configs": [{"job_name": "sufficio", "static_configs": [{"targets": targets}]}],
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(configuration))
        address = f"127.0.0.1:{free_port()}"
        flags = "--config.file=prometheus.yaml", "--storage.tsdb.path=series"
        with _listening("prometheus", flags, address, folder):
            running = Monitoring(**vars(manager), url=f"http://{address}")
            wait_until(lambda: running.value("sum(up)") == len(servers))
            yield running


@contextmanager
def _listening(name, flags, address, folder):
    with started([program(name), *flags, f"--web.listen-address={address}"], cwd=folder, stderr=subprocess.DEVNULL):
        wait_until(lambda: fetch(f"http://{address}/-/ready")[0] == 200)
        yield


def _rules(speedup):
    rules = yaml.safe_load(_shipped("rules.yaml", "for|interval", speedup))
    for rule in next(group["rules"] for group in rules["groups"] if group["name"] == "sufficio.sources"):
        # A bare number that is taken from a timestamp is in seconds.
        in_seconds = re.sub(r"(?<=- )\d+(?=\))", lambda match: f"{int(match[0]) / speedup:g}", rule["expr"])
        rule["expr"] = _shortened(in_seconds, speedup)
    return rules


def _shipped(name, keys, speedup):
    text = (ROOT / "k8s/monitoring" / name).read_text()
    return re.sub(rf"\b({keys}): {_DURATION}", lambda match: _shortened(match[0], speedup), text)


def _shortened(text, speedup):
    return re.sub(_DURATION, lambda match: f"{round(1000 * int(match[1]) * _SECONDS[match[2]] / speedup)}ms", text)
