"""A node in a new process, which imports what ``mmga serve`` does. Only its worker imports the toy analyser.

As it ends it prints whom it reached and which large libraries it loaded.
"""

import json
import os
import pickle
import pkgutil
import subprocess
import sys

from support.shared import IMPORT_PATH

HEAVY = {"torch", "imagecodecs", "highdicom", "cv2", "scipy", "fastapi", "celery"}


class Toy:
    def __reduce__(self):
        return pkgutil.resolve_name, ("support.node_toy:ToyAnalyser",)


def start_node(settings, *, env=None, **options):
    """``options`` are those of :class:`subprocess.Popen`."""
    env = os.environ | {"PYTHONPATH": IMPORT_PATH} | (env or {})
    command = [sys.executable, "-m", __name__, pickle.dumps(settings).hex()]
    return subprocess.Popen(command, env=env, text=True, **options)


if __name__ == "__main__":
    import mmga.admin.cli
    import mmga.admin.console.process  # noqa: F401
    from mmga.scp.node import serve

    peers = set()
    sys.addaudithook(lambda event, args: event in ("socket.connect", "socket.sendto") and peers.add(args[1]))
    serve(pickle.loads(bytes.fromhex(sys.argv[1])), analyser=Toy())
    json.dump({"peers": list(peers), "heavy": sorted(HEAVY & set(sys.modules))}, sys.stdout)
