"""Ends the demo in the console."""

import threading
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urljoin

from sufficio.cli.console import run_console
from sufficio.console.visits import link
from sufficio.incidents.incident import Incident
from sufficio.server.settings import Address, ServerSettings


def open_console(log: Path, incidents: Sequence[Incident]) -> None:
    """Serves the log on a free loopback port, and opens a browser on the worst incident."""
    page = link("incident", model=incidents[0].model, source=incidents[0].sources[0]) if incidents else link("")

    def announce(url: str) -> None:
        print(f"\nThe console is open on the incident, until Ctrl-C: {urljoin(url, page)}", flush=True)
        # A browser that runs in the terminal would not return, and no page would be served meanwhile.
        threading.Thread(target=webbrowser.open, args=[urljoin(url, page)], daemon=True).start()

    # Not `of`, so that the user's own token and certificates stay out of it.
    run_console(ServerSettings.model_construct(log=str(log)), Address("127.0.0.1", 0), announce)
