import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from sufficio.console.app import listening
from sufficio.server.settings import Address, ServerSettings
from tests.support.browser import HOSTILE
from tests.support.cameras import FIRST, SECOND, THIRD
from tests.support.lines import line_of


def on_another_thread(coroutine):
    """Playwright has an event loop running on this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


@pytest.fixture(scope="session")
def run_async():
    return on_another_thread


@pytest.fixture(scope="session")
def console():
    @contextmanager
    def running(log, **settings):
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        server = listening(ServerSettings.of(log=str(log), **settings), Address("127.0.0.1", 0))
        try:
            yield asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
        finally:
            asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
            loop.call_soon_threadsafe(loop.stop)

    return running


@pytest.fixture(scope="session")
def stage_faults(watched):
    """One camera is sound, one is covered in speckles, and one gets a stamp. A fourth has a hostile name."""

    async def stage(log):
        async with line_of(watched, log, log_images="sample") as line:
            await line.send_all(30, sample_rate=None)
            await line.send(3, FIRST, source=HOSTILE, request_id=HOSTILE)
            await line.send(2, FIRST, source="")
            await line.send(1, FIRST, source="", request_id="known", sample_rate=None)
            for _ in range(30):
                await line.send(1, SECOND, "stamp", defective=False, sample_rate=None)
                await line.send(1, FIRST, sample_rate=None)
            await line.send(60, THIRD, "green speckles", defective=False, sample_rate=None)

    return lambda log: on_another_thread(stage(log))


@pytest.fixture(scope="session")
def staged(stage_faults, tmp_path_factory):
    stage_faults(log := tmp_path_factory.mktemp("staged") / "log.db")
    return log


@pytest.fixture
def faults_log(staged, tmp_path):
    with closing(sqlite3.connect(staged)) as original, closing(sqlite3.connect(tmp_path / "faults.db")) as copy:
        original.backup(copy)
    return tmp_path / "faults.db"


@pytest.fixture
def page(browser):
    """Checks, on leaving, that no page fetched from elsewhere or logged an error."""
    page, problems = browser.new_page(), []
    page.on(
        "request",
        lambda request: request.url.startswith(("data:", "http://127.0.0.1:")) or problems.append(request.url),
    )
    page.on("console", lambda message: "status of 4" in message.text or problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    yield page
    page.close()
    assert problems == []
