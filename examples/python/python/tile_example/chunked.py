"""The heat equation on a chunked Dask array. Run this module to see it on a local cluster."""

from typing import Any

import dask.array as da
from distributed import Client, LocalCluster

from . import heat_step


def chunk_step(chunk: Any, alpha: float) -> Any:
    # A chunk from another process may lie at any byte of the message that brought it.
    is_aligned = getattr(chunk.flags, "aligned", True)
    return heat_step(chunk if is_aligned else chunk.copy(), alpha)


def heat(plate: da.Array, alpha: float, steps: int) -> da.Array:
    """The plate after some steps. Before each, a chunk gets one row or column of each neighbour."""
    for _ in range(steps):
        # The plate's own edges get nothing: the kernel loads what is beyond them as zero.
        plate = plate.map_overlap(chunk_step, depth=1, boundary="none", meta=plate, alpha=alpha)
    return plate


def local_cluster(workers: int) -> LocalCluster:
    """Worker processes that listen on the loopback interface only."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        # Even with no dashboard the scheduler serves HTTP, by default on every interface.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def main() -> None:
    plate = da.ones((512, 512), chunks=256, dtype="float32")
    with local_cluster(2) as cluster, Client(cluster):
        print(f"mean temperature after 10 steps: {heat(plate, 0.2, 10).mean().compute():.6f}")


if __name__ == "__main__":
    main()
