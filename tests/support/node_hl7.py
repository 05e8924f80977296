"""A RIS on loopback: python-hl7's MLLP server."""

import asyncio
import threading
from contextlib import suppress

from hl7.mllp import start_hl7_server

from support.peers import LOOPBACK


class Ris:
    """``answer(message)`` gives the acknowledgement, or None to hang up."""

    def __init__(self):
        self.messages = []
        self.answer = lambda message: message.create_ack()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(start_hl7_server(self._serve, LOOPBACK, 0, encoding="utf-8"))
        port = self._server.sockets[0].getsockname()[1]
        self.destination = {"name": "ris", "kind": "hl7", "host": LOOPBACK, "port": port}
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    async def _serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            message = await reader.readmessage()
            self.messages.append(message)
            answer = self.answer(message)
            if answer:
                writer.writemessage(answer)
                await writer.drain()
        writer.close()

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._loop.call_later, 0.05, self._loop.stop)
            self._thread.join()
            self._server.close()
            self._loop.close()


def observations(message):
    return {str(obx[3][0][0]): message.unescape(str(obx[5])) for obx in message.segments("OBX")}
