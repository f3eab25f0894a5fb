from typing import Any

import numpy as np
import pytest
import reference
import tile_example as te

jax = pytest.importorskip("jax", reason="JAX is not installed")


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> Any:
    try:
        return jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("JAX sees no GPU")


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("bfloat16", 1e-2)])
def test_each_output_is_a_new_jax_array(device: Any, dtype: str, tolerance: float) -> None:
    x = jax.device_put(reference.random(5, 37), device).astype(dtype)
    inputs = [x, x * 2]
    for x, y in zip(inputs, [te.softmax(x) for x in inputs]):
        assert isinstance(y, jax.Array) and (y.dtype, y.device) == (x.dtype, device)
        want = reference.softmax(np.asarray(x))
        np.testing.assert_allclose(np.asarray(y + 0, np.float64), want, rtol=tolerance)
    assert not jax.numpy.zeros(x.shape, dtype, device=device).any()


def test_an_array_is_never_written(device: Any) -> None:
    y = jax.numpy.ones(4, device=device)
    with pytest.raises(ValueError, match="`y` cannot be written: its library's arrays are immut"):
        te.saxpy(1, None, y)
    assert y.tolist() == [1] * 4


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_a_type_that_jax_narrows_is_refused() -> None:
    with pytest.raises(TypeError, match="`positions` must hold int64, and its library allocates"):
        te.row_extremes(jax.numpy.ones((2, 3)), True)


def gated_norm(x: Any, gate: Any, weight: Any) -> Any:
    return x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-6) * weight * jax.nn.silu(gate)


def loss(norm: Any, softmax: Any) -> Any:
    return lambda x, gate, weight: (softmax(norm(x, gate, weight)) * jax.numpy.cos(x)).sum()


TRANSFORMS = {
    "jit": jax.jit,
    "grad": lambda f: jax.value_and_grad(f, (0, 1, 2)),
    "grad of one": lambda f: jax.grad(f, 2),
    "jit of grad": lambda f: jax.jit(jax.grad(f, (0, 2))),
    "grad of jit": lambda f: jax.grad(jax.jit(f), (0, 2)),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(f), 1),
    "vmap": lambda f: lambda x, *rest: jax.vmap(f, (0, None, None))(batch(x), *rest),
    "vmap of grad": lambda f: (
        lambda x, *rest: jax.vmap(jax.grad(f, 2), (0, None, None))(batch(x), *rest)
    ),
    "grad of vmap": lambda f: jax.grad(
        lambda x, *rest: jax.vmap(f, (0, None, None))(batch(x), *rest).sum(), (0, 2)
    ),
}


def batch(x: Any) -> Any:
    return jax.numpy.stack([x, x * x, x + 1])


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformation_gives_what_it_does_of_jaxs_own_functions(device: Any, name: str) -> None:
    x = reference.random(5, 37)
    args = jax.device_put((x, x[::-1], reference.random(37)), device)
    got = TRANSFORMS[name](loss(te.gated_norm, te.softmax))(*args)
    want = TRANSFORMS[name](loss(gated_norm, jax.nn.softmax))(*args)
    for got, want in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_a_traced_output_starts_at_zero(device: Any) -> None:
    x = jax.numpy.ones((70, 100), "int32", device=device)
    for _ in range(3):
        assert jax.jit(lambda x: te.column_sums(x * 2) + 1)(x).tolist() == [141] * 100


def test_a_traced_call_that_does_not_fit_names_the_argument() -> None:
    x = jax.numpy.ones((2, 3))
    with pytest.raises(ValueError, match="`weight`"):
        jax.jit(te.gated_norm)(x, x, x[0, :2])


def test_a_traced_scalar_is_refused() -> None:
    with pytest.raises(TypeError, match="`alpha` is a tracer"):
        jax.grad(lambda alpha: te.heat_step(jax.numpy.ones((2, 3)), alpha).sum())(0.1)


def test_forward_mode_and_second_derivatives_are_refused() -> None:
    def energy(u: Any) -> Any:
        return (te.heat_step(u, 0.1) ** 2).sum()

    u = jax.numpy.ones((2, 3))
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jacfwd(energy)(u)
    with pytest.raises(TypeError, match="has no second derivative"):
        jax.grad(lambda u: jax.grad(energy)(u).sum())(u)
