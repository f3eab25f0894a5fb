import os

import numpy as np
import pytest
import reference
import tile_example as te

pytest.importorskip("distributed", reason="Dask is not installed")

import dask.array as da
import psutil
from distributed import Client
from tile_example.chunked import chunk_step, heat, local_cluster


def test_chunks_on_a_cluster_give_the_unchunked_result() -> None:
    plate = whole = expected = reference.random(45, 70)
    for _ in range(3):
        whole, expected = te.heat_step(whole, 0.2), reference.heat_step(expected, 0.2)

    with local_cluster(2) as cluster, Client(cluster) as client:
        ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in ours for socket in process.net_connections()]
        assert {it.laddr.ip for it in sockets if it.status == "LISTEN"} == {"127.0.0.1"}

        got = heat(da.from_array(plate, chunks=(20, 32)), 0.2, 3).compute()
        workers = client.run(lambda dask_worker: (os.getpid(), dask_worker.state.executed_count))

    assert len({pid for pid, tasks in workers.values() if tasks > 0} - {os.getpid()}) == 2
    np.testing.assert_array_equal(got, whole, strict=True)
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_chunk_may_be_misaligned() -> None:
    plate = reference.random(4, 6)
    chunk = np.frombuffer(b"x" + plate.tobytes(), np.float32, offset=1).reshape(4, 6)
    assert not chunk.flags.aligned
    np.testing.assert_allclose(chunk_step(chunk, 0.2), reference.heat_step(plate, 0.2), atol=1e-5)
