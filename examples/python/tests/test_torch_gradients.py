"""A kernel under autograd and `torch.compile` gives what PyTorch's own operations do."""

from typing import Any

import pytest
import tile_example as te

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from tile_example.train import train  # noqa: E402

F, close = torch.nn.functional, torch.testing.assert_close
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])


class Plain:
    """The kernels in PyTorch."""

    @staticmethod
    def gated_norm(x, gate, weight):
        return F.rms_norm(x, weight.shape, weight, 1e-6) * F.silu(gate)

    @staticmethod
    def softmax(x):
        return x.softmax(1)

    @staticmethod
    def heat_step(u, alpha, out=None):
        p = F.pad(u, (1, 1, 1, 1))
        y = u + alpha * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)
        return y if out is None else out.copy_(y)

    @staticmethod
    def saxpy(a, x, y):
        y.add_(a * x)

    @staticmethod
    def row_extremes(x, greatest):
        return tuple(x.max(1))


def chain(ops, x, gate, weight):
    return (ops.softmax(ops.heat_step(ops.gated_norm(x, gate, weight), 0.1)) * x.cos()).sum()


def twice(ops, x, gate, weight):
    return ops.gated_norm(x, x, weight).sum() + ops.gated_norm(gate.T, x.T, x[:, 0]).square().sum()


def in_place(ops, x, gate, weight):
    y = x * weight
    ops.saxpy(3.0, gate[1], y[2])
    ops.heat_step(gate[:2], 0.2, out=y[3:])
    return y.sin().sum()


def into_a_constant(ops, x, gate, weight):
    y = torch.ones_like(weight)
    ops.saxpy(2.0, weight, y)
    return (y * y * x * gate).sum()


def with_integers(ops, x, gate, weight):
    values, positions = ops.row_extremes(x * gate, True)
    return (values * weight[positions]).sum()


def inputs(device: str, rows: int = 5) -> list[Any]:
    return [
        torch.randn(*shape, device=device, requires_grad=True)
        for shape in [(rows, 37), (rows, 37), (37,)]
    ]


def agree(ours: Any, loss: Any, args: list[Any]) -> None:
    got, want = ours(te, *args), loss(Plain, *args)
    wanted = [arg for arg in args if arg.requires_grad]
    close(got, want, rtol=1e-4, atol=1e-4)
    close(torch.autograd.grad(got, wanted), torch.autograd.grad(want, wanted), rtol=1e-4, atol=1e-4)


@devices
@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("loss", [chain, twice, in_place, into_a_constant, with_integers])
def test_values_and_gradients(device: str, backend: str | None, loss: Any) -> None:
    agree(
        torch.compile(loss, fullgraph=True, backend=backend) if backend else loss,
        loss,
        inputs(device),
    )


@devices
def test_inductor_takes_a_whole_graph_at_any_size(device: str) -> None:
    def loss(*args: Any) -> Any:
        return chain(*args) + in_place(*args)

    agree(torch.compile(loss, fullgraph=True), loss, inputs(device))
    compiled = torch.compile(chain, fullgraph=True, dynamic=True)
    for rows in [5, 11]:
        agree(compiled, chain, inputs(device, rows))


@devices
def test_a_compiled_graph_writes_its_input(device: str) -> None:
    def step(x: Any, y: Any) -> Any:
        te.saxpy(1, x, y)
        return te.softmax(x * 2) + y

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    for x in torch.randn(3, 2, 4, device=device):
        y = torch.ones(2, 4, device=device)
        close((compiled(x, y), y), ((x * 2).softmax(1) + x + 1, x + 1))


@devices
@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(device: str, wanted: int) -> None:
    agree(chain, chain, [arg.requires_grad_(at == wanted) for at, arg in enumerate(inputs(device))])


@devices
def test_no_rows_give_the_weight_a_gradient_of_zero(device: str) -> None:
    x, gate, weight = inputs(device, 0)
    te.gated_norm(x, gate, weight).sum().backward()
    assert x.grad.shape == (0, 37) and not weight.grad.any()


def test_a_backward_pass_may_run_again_and_under_other_transformations() -> None:
    args = inputs("cpu")
    want, loss = torch.autograd.grad(chain(Plain, *args), args), chain(te, *args)
    again = torch.utils.checkpoint.checkpoint(chain, te, *args, use_reentrant=False)
    for each in [loss, loss, again]:
        close(torch.autograd.grad(each, args, retain_graph=True), want)
    close(torch.func.grad(chain, (1, 2, 3))(te, *args), want)
    per_sample = torch.vmap(torch.func.grad(chain, 3), (None, 0, None, None))
    batch = [torch.randn(3, 5, 37), *args[1:]]
    close(per_sample(te, *batch), per_sample(Plain, *batch))


@devices
def test_the_operations_keep_pytorchs_rules(device: str) -> None:
    x, gate, weight = inputs(device)
    cases = [
        (te.softmax.torch_op().default, (x.T,)),
        (te.gated_norm.torch_op().default, (x, gate, weight)),
        (te.saxpy.torch_op().default, (2.0, weight.detach(), torch.ones_like(weight))),
    ]
    for op, args in cases:
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@devices
def test_the_example_learns(device: str) -> None:
    losses = train(30, device)
    assert losses[-1] < losses[0] / 5


@gpu
def test_a_cuda_graph_replays_both_passes() -> None:
    args = inputs("cuda")

    def step(ops: Any) -> Any:
        loss = chain(ops, *args)
        return loss.detach(), torch.autograd.grad(loss, args)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(te)
    with torch.cuda.graph(graph):
        got = step(te)
    for arg in args:
        arg.detach().normal_()
    graph.replay()
    close(got, step(Plain), rtol=1e-4, atol=1e-4)


@gpu
def test_compiled_cuda_graphs_train() -> None:
    compiled = torch.compile(chain, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        agree(compiled, chain, inputs("cuda"))
