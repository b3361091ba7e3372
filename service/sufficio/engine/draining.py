"""Ends a stopping server's tasks."""

import asyncio
from collections.abc import Iterable
from typing import Any


async def finish_or_cancel(running: Iterable[asyncio.Task[Any]], seconds: float) -> None:
    if tasks := list(running):
        await asyncio.wait(tasks, timeout=max(seconds, 0))
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
