"""A worker process. Its one argument is its end of the channel, and it lives until the front process closes that."""

import asyncio
import os
import socket
import sys

from sufficio.engine.processes.worker_side import WorkerSide


async def _serve(descriptor: int) -> None:
    # The inherited one stays open to the very end, so that the front sees it close only once there is an exit status.
    connection, side = socket.socket(fileno=os.dup(descriptor)), WorkerSide()
    await asyncio.get_running_loop().connect_accepted_socket(lambda: side.channel, connection)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
