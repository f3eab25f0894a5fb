from typing import Any

import numpy as np
import pytest
import tile_example as te

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

close = torch.testing.assert_close
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])


@devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_an_output_is_a_tensor_like_the_input(device: str, dtype: Any) -> None:
    x = torch.randn(38, 6, device=device, dtype=dtype)[1:, 1:].T
    close(te.softmax(x), x.softmax(1))
    assert te.softmax(x[:0]).shape == (0, 37)


@devices
def test_a_tensor_is_written_in_place(device: str) -> None:
    y = torch.zeros(5, device=device)
    te.saxpy(2, torch.ones(3, device=device), y[1:4])
    assert y.tolist() == [0, 2, 2, 2, 0]


@devices
def test_a_returned_tensor_starts_at_zero(device: str) -> None:
    x = torch.ones(70, 100, dtype=torch.int32, device=device)
    for _ in range(3):
        torch.full((100,), 7, dtype=torch.int32, device=device)
        assert te.column_sums(x).tolist() == [70] * 100


def test_libraries_mix() -> None:
    out = np.zeros((2, 4), np.float32)
    assert (te.softmax(torch.ones(2, 4), out=out) == 0.25).all()


@pytest.mark.parametrize("library_has_c_functions", [True, False])
def test_tensors_without_plain_memory_are_refused(library_has_c_functions: bool) -> None:
    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    x = torch.ones(2, 4).as_subclass(torch.Tensor if library_has_c_functions else Older)
    assert (te.softmax(x, out=torch.zeros_like(x)) == 0.25).all()
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(3, 4)[1:]
    freed = x.repeat(2, 1)[2:]
    freed.untyped_storage().resize_(0)
    for bad in [x.to("meta"), torch.ones(2, 4).to_sparse(), (x * 1j).conj().imag, fake, freed]:
        with pytest.raises((BufferError, ValueError), match="`x`"):
            te.softmax(bad, out=x)
    with pytest.raises(ValueError, match="`out`.*overlap itself"):
        te.softmax(x, out=torch.zeros(4).expand(2, 4))


@gpu
def test_the_kernel_runs_on_the_current_stream_without_waiting() -> None:
    y = torch.zeros(1000, device="cuda")
    te.saxpy(0, None, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        y.fill_(1)
        te.saxpy(2, None, y)
        assert not stream.query()
        assert (y == 3).all()


@gpu
def test_each_replay_of_a_graph_clears_a_returned_tensor() -> None:
    x = torch.ones(70, 100, dtype=torch.int32, device="cuda")
    te.column_sums(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        sums = te.column_sums(x)
    for _ in range(3):
        graph.replay()
        assert sums.tolist() == [70] * 100


@gpu
def test_compiled_cuda_graphs() -> None:
    compiled = torch.compile(lambda x: te.softmax(x * 2), mode="reduce-overhead")
    for x in torch.randn(4, 5, 36, device="cuda"):
        close(compiled(x), (x * 2).softmax(1))


@gpu
def test_tuning_in_a_capture_is_refused() -> None:
    x = torch.zeros(2, 5000, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x += 1
        with pytest.raises(RuntimeError, match="tuning cannot be part of a graph"):
            te.softmax(x)
    graph.replay()
    assert (x == 1).all()


@gpu
def test_devices_must_agree() -> None:
    with pytest.raises(ValueError, match="`out` is on the host, and `x` is on cuda:0"):
        te.softmax(torch.ones(2, 4, device="cuda:0"), out=torch.ones(2, 4))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="PyTorch sees fewer than two GPUs")
def test_the_current_gpu_stays_current() -> None:
    x = torch.randn(5, 37, device="cuda:1")
    y = te.softmax(x)
    assert torch.cuda.current_device() == 0
    close(y, x.softmax(1))
