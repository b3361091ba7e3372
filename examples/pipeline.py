"""Exports a model, calibrates it, serves it some traffic and reports on that, all from Python.

After `make demo`: python examples/pipeline.py timm:resnet18.a1_in1k sufficio-demo/washers-reference
"""

import subprocess
import sys
from pathlib import Path

import sufficio
from sufficio_client import Client

source, images = sys.argv[1], Path(sys.argv[2])
folder = Path("sufficio-example")

exported = sufficio.export(source, output=folder / "model")
print(f"Exported version {exported.version}, with {len(exported.labels)} classes")

calibrated = sufficio.calibrate(exported.bundle, images)
print(f"Calibrated {calibrated.search_id} from {calibrated.images} images")

# In production the server is already running, and the report reads its log.
ports = ["--grpc", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
command = [sys.executable, "-m", "sufficio", "serve", exported.bundle, "--log", folder / "log.db", *ports]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        # It prints "Ready: gRPC on HOST:PORT, ...".
        with Client(server.stdout.readline().split()[3].rstrip(",")) as client:
            for file in sorted(images.rglob("*")):
                if file.suffix.lower() in (".jpg", ".jpeg", ".png"):
                    client.audit(file, source="example")
    finally:
        server.terminate()

report = sufficio.report(log=folder / "log.db", output=folder / "report.html")
print(f"Wrote {report.file} on {report.audits} audits. Alarms: {', '.join(report.alarms) or 'none'}")
for finding in report.findings:
    print(finding)
