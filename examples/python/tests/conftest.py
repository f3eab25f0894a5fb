import os
import tempfile

# No test may find a winner that an earlier run has left.
_cache = tempfile.TemporaryDirectory()
os.environ["TILE_CACHE_DIR"] = _cache.name
