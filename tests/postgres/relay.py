"""A TCP relay in front of the scratch cluster, which can cut a connection around a COMMIT."""

import asyncio
import contextlib
import re


class Relay:
    """`cut(n, how)` decides for the nth commit of a write: "before" it reaches the server, "after", or None."""

    def __init__(self, cluster):
        self.cut = lambda number: None
        self.cuts = 0
        self._port = cluster.port
        self._commits = 0
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._server.wait_closed()

    def url(self, store):
        port = self._server.sockets[0].getsockname()[1]
        return re.sub(r":\d+/", f":{port}/", store)

    async def _serve(self, client, to_client):
        self._tasks.add(asyncio.current_task())
        writing = losing = False

        async def answers():
            with contextlib.suppress(OSError):
                while (data := await server.read(2**16)) and not (losing and b"COMMIT\0" in data):
                    to_client.write(b"" if losing else data)
            to_client.close()

        with contextlib.closing(to_client), contextlib.suppress(OSError, asyncio.CancelledError):
            server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
            self._tasks.add(asyncio.create_task(answers()))
            with contextlib.closing(to_server):
                while data := await client.read(2**16):
                    writing |= b"INSERT INTO receipts" in data
                    if writing and b"COMMIT\0" in data:
                        writing, self._commits = False, self._commits + 1
                        how = self.cut(self._commits)
                        self.cuts += how is not None
                        if how == "before":
                            return
                        losing = how == "after"
                    writing &= b"ROLLBACK\0" not in data
                    to_server.write(data)
