"""CT instances in, findings out. No sockets and no database."""

import os
import tempfile

# Torch makes this folder as its compiler is imported, though nothing here is compiled. Name one that exists.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", tempfile.gettempdir())
