"""Times the report and every page of the console on a million audits, in SQLite and in PostgreSQL.

The SQLite log is kept, and takes 5 GB. PostgreSQL has its default settings, on the same cores.
"""

import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager

from benchmarks.common import publish, sufficio
from benchmarks.monitoring import large_log
from benchmarks.monitoring.staging import FOLDER
from sufficio.log.database import LogDatabase
from sufficio.log.queries import AuditQuery, read_audits
from tests.support.postgres import running_postgres

_TRIES = 3


@contextmanager
def console(location):
    command = [sys.executable, "-m", "sufficio", "console", "--log", location, "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def pages(location):
    with closing(LogDatabase.open(location)) as database:
        audit = next(read_audits(database, AuditQuery(), limit=1))
    broken, sound = (f"source={large_log.source_name(number)}" for number in (0, large_log.SOURCES - 1))
    return {
        "fleet": "",
        "incident": f"incident?{broken}",
        "source": f"source?{sound}",
        "labelling": f"label?{broken}",
        "requests": "requests",
        "requests, with a filter that none passes": "requests?risk=100&band=in&class=1",
        "request by id": f"find?q={audit.request_id}",
        "request by hash": f"find?q={audit.image_hash[:12]}",
        "comparison": "compare",
    }


def seconds(action):
    """The slowest of a few tries, the first one included."""
    times = []
    for _ in range(_TRIES):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return round(max(times), 2)


def measure(location):
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with console(location) as url:
        figures = {
            name: seconds(lambda path=path: browser.open(url + path).read()) for name, path in pages(location).items()
        }
    return figures | {"report": seconds(lambda: sufficio("report", "--log", location, "-o", FOLDER / "large.html"))}


def main():
    if not (file := FOLDER / "large.db").exists():
        (partial := file.with_suffix(".partial")).unlink(missing_ok=True)
        large_log.fill(str(partial))
        partial.rename(file)
    figures = {"audits": large_log.AUDITS, "sources": large_log.SOURCES, "sqlite": measure(str(file))}
    with running_postgres() as postgres:
        large_log.fill(location := postgres.new_database())
        publish("console-speed", figures | {"postgresql": measure(location)})


if __name__ == "__main__":
    main()
