"""Autograd and PyTorch's tracers see a call, or else it raises."""

from collections.abc import Callable
from typing import Any

import pytest
import tile_example as te

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore")


def exported(function: Any, x: Any) -> Any:
    class Module(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return function(x)

    return torch.export.export(Module(), (x,), strict=False).module()


# Each gives a function like its first argument, and may trace that on the second.
TRACERS: dict[str, Callable[[Any, Any], Any]] = {
    "jit.trace": lambda f, x: torch.jit.trace(lambda x: f(x), x),
    "make_fx": lambda f, x: make_fx(lambda x: f(x))(x),
    "pre-dispatch": lambda f, x: make_fx(lambda x: f(x), pre_dispatch=True)(x),
    "fake": lambda f, x: make_fx(lambda x: f(x), tracing_mode="fake")(x),
    "export": exported,
    "vmap": lambda f, x: lambda x: torch.vmap(f)(x[None])[0],
    "functionalize": lambda f, x: torch.func.functionalize(f),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_records_a_plain_call(tracer: str) -> None:
    example, x = torch.randn(2, 3, 4)
    close(TRACERS[tracer](te.softmax, example)(x), x.softmax(1))
    close(te.softmax(x), x.softmax(1))


def test_a_scalar_that_requires_grad_is_refused_while_autograd_records() -> None:
    a, y = torch.tensor(2.0, requires_grad=True), torch.ones(3)
    with pytest.raises(RuntimeError, match="`a` requires grad, and a scalar has no gradient"):
        te.saxpy(a, None, y)
    for mode in [torch.no_grad, torch.inference_mode]:
        with mode():
            te.saxpy(a, None, y)
    assert y.tolist() == [5] * 3


def test_a_leaf_that_requires_grad_is_not_overwritten() -> None:
    y = torch.ones(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        te.saxpy(1, None, y)
    assert y.tolist() == [1] * 3


def test_an_array_of_another_library_is_refused_while_autograd_records() -> None:
    x = torch.ones(2, 4, requires_grad=True)
    with pytest.raises(TypeError, match="`out` must be a tensor of PyTorch"):
        te.softmax(x, out=torch.ones(2, 4).numpy())


def test_a_tangent_is_never_dropped() -> None:
    x, tangent = torch.randn(2, 3, 4)
    for softmax in [te.softmax, te.softmax.torch_op()]:
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
            softmax(forward_ad.make_dual(x, tangent))
        with pytest.raises(RuntimeError, match="forward-mode"):
            torch.func.jvp(softmax, (x,), (tangent,))
    with forward_ad.dual_level():
        close(te.softmax(x), x.softmax(1))


@pytest.mark.parametrize("kernel", [te.softmax, lambda u: te.heat_step(u, 0.1)])
def test_a_second_derivative_is_refused(kernel: Any) -> None:
    x, dy = torch.randn(3, 4, requires_grad=True), torch.randn(3, 4)
    (dx,) = torch.autograd.grad(kernel(x), x, dy, create_graph=True)
    with pytest.raises(RuntimeError, match="has no second derivative"):
        (dx * x).sum().backward()


@pytest.mark.parametrize("by_kernel", [False, True])
def test_overwriting_what_a_backward_pass_needs_raises(by_kernel: bool) -> None:
    x, gate = torch.randn(3, 4, requires_grad=True), torch.randn(3, 4)
    y, z = te.gated_norm(x, gate, torch.ones(4)), te.softmax(x)
    for needed, result in [(gate, y), (z.detach(), z)]:
        te.saxpy(1, None, needed) if by_kernel else needed.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def test_an_autograd_function_may_call_kernels_in_both_modes() -> None:
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            y = te.softmax(x)
            ctx.save_for_backward(y)
            ctx.save_for_forward(y)
            return y

        # Softmax's Jacobian is symmetric.
        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            return te.softmax_backward(*ctx.saved_tensors, dy)

        jvp = backward

    x, dy = torch.randn(2, 3, 4)
    want = torch.func.jvp(lambda x: x.softmax(1), (x,), (dy,))[1]
    with forward_ad.dual_level():
        close(forward_ad.unpack_dual(Softmax.apply(forward_ad.make_dual(x, dy))).tangent, want)
    x.requires_grad_()
    close(torch.autograd.grad(Softmax.apply(x), x, dy)[0], want)

    def second(softmax: Any) -> Any:
        (dx,) = torch.autograd.grad(softmax(x), x, dy, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), x)

    close(second(Softmax.apply), second(lambda x: x.softmax(1)))


def test_autograd_notices_that_a_saved_tensor_was_overwritten() -> None:
    weight, saved = torch.ones(3, 4, requires_grad=True), torch.ones(3, 4)
    loss = (weight * saved).sum()
    te.softmax(torch.ones(2, 4), out=saved[1:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_an_output_of_a_kernel_that_ran_has_a_new_version() -> None:
    x, sums = torch.ones(8, dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
    with pytest.raises(ValueError, match="overlap"):
        te.chunk_sums(sums, sums, 1, 0)
    te.chunk_sums(x.numpy(), sums, 4, 0)
    with pytest.raises(AssertionError, match="too short"):
        te.chunk_sums(x, sums, 1, 0)
    assert (x._version, sums._version) == (0, 2)


def test_an_inference_tensor_has_no_version_to_raise() -> None:
    with torch.inference_mode():
        y = torch.ones(3)
        te.saxpy(1, None, y)
    assert y.tolist() == [2] * 3
