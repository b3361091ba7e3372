"""Counts the log's labels for the metrics, on a thread of its own, so that no number of labels holds up a write."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from sufficio.errors import SufficioError
from sufficio.log.database import LogDatabase
from sufficio.log.label_tally import tally_labels
from sufficio.log.metrics import LogMetrics

_log = logging.getLogger(__name__)

_MEASURED_OVER = timedelta(hours=24)
# Another replica, or an import, may have stored labels.
_MOST_SECONDS_BETWEEN = 15.0


class TallyThread:
    def __init__(self, database: LogDatabase, metrics: LogMetrics, is_up: Callable[[], bool]) -> None:
        self._database, self._metrics, self._is_up = database, metrics, is_up
        self._has_news, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="sufficio-tally", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def note_news(self) -> None:
        self._has_news.set()

    def close(self, seconds: float) -> None:
        self._closing.set()
        self._has_news.set()
        self._thread.join(seconds)

    def _run(self) -> None:
        while not self._closing.is_set():
            self._has_news.clear()
            started = time.monotonic()
            try:
                if self._is_up():
                    self._metrics.set_tallies(tally_labels(self._database, datetime.now(UTC) - _MEASURED_OVER))
            except SufficioError as error:
                # The writer reports an outage, and a wait for one says nothing of what a tally costs.
                _log.debug("the labels were not counted: %s", error)
                started = time.monotonic()
            except Exception:
                _log.exception("the labels were not counted")
            # However many labels there are, counting them takes a small share of the database's time.
            if not self._closing.wait(max(1, 50 * (time.monotonic() - started))):
                self._has_news.wait(_MOST_SECONDS_BETWEEN)
