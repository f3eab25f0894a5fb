"""A kernel under JAX's transformations, as calls of the handler in `xla/`."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
from jax.custom_derivatives import SymbolicZero


@functools.cache
def target(package: Any) -> str:
    """The handler's name. Each build has its own, as XLA keeps the first that a name is given."""
    name = f"{package.namespace}_{package.build}"
    for platform in ("cpu", "CUDA"):
        jax.ffi.register_ffi_target(
            name, package.xla_handler(platform == "CUDA"), platform=platform
        )
    return name


class Operations:
    def __init__(self, kernel: Any) -> None:
        self.kernel, self.target = kernel, target(kernel.package)

    def refuse_second_derivative(self) -> NoReturn:
        raise TypeError(
            f"kernel `{self.kernel.name}` has no second derivative: write its backward pass as a "
            "kernel, and call that from a `jax.custom_vjp`"
        )

    def call(self, config: Sequence[int], given: Sequence[Any]) -> Any:
        kernel, args = self.kernel, list(given)
        for at, (param, arg) in enumerate(zip(kernel.params, given)):
            if param.is_mutable and arg is not None:
                raise ValueError(
                    f"{kernel.subject(at)} cannot be written: its library's arrays are immutable"
                )
            if param.is_tensor and arg is not None:
                args[at] = jax.numpy.asarray(arg)
            elif isinstance(arg, jax.core.Tracer):
                raise TypeError(
                    f"{kernel.subject(at)} is a tracer, and a scalar must be known while "
                    "tracing: make it static, or make that parameter a `Tensor`"
                )
        likes, native = kernel.likes(args), kernel.pinned(config)
        inputs = [
            at for at, param in enumerate(kernel.params) if param.is_tensor and args[at] is not None
        ]
        outputs = sorted(kernel.returns)
        for at in outputs:
            if (narrowed := jax.dtypes.canonicalize_dtype(likes[at][0]).name) != likes[at][0]:
                raise TypeError(
                    f"{kernel.subject(at)} must hold {likes[at][0]}, "
                    f"and its library allocates {narrowed} for that"
                )

        def run(
            operands: Sequence[Any],
            results: Sequence[Any],
            wanted: list[int],
            seeded: list[int] | None,
        ) -> Any:
            types = [
                jax.ShapeDtypeStruct(shape, jax.numpy.dtype(dtype)) for dtype, shape in results
            ]
            call = jax.ffi.ffi_call(self.target, types, vmap_method="sequential")
            once = jax.custom_jvp(
                functools.partial(call, call=native.for_xla(likes, wanted, seeded))
            )
            once.defjvp(lambda *_: self.refuse_second_derivative())
            return once(*operands)

        @jax.custom_vjp
        def function(*operands: Any) -> tuple[Any, ...]:
            return tuple(run(operands, [likes[at] for at in outputs], [], None))

        def forward(*primals: Any) -> tuple[tuple[Any, ...], Any]:
            wanted = [
                at
                for at, primal in zip(inputs, primals)
                if primal.perturbed and "float" in likes[at][0]
            ]
            operands, saved = (
                [primal.value for primal in primals],
                ("uint8", (native.most_saved_bytes(likes, wanted),)),
            )
            *results, saved = run(operands, [*(likes[at] for at in outputs), saved], wanted, None)
            tensors = dict(zip(inputs, operands)) | dict(zip(outputs, results))
            kept = [tensors[at] for at in sorted(tensors) if kernel.params[at].is_kept]
            # The keys of a dictionary are static.
            return tuple(results), (kept, saved, dict.fromkeys(wanted))

        def backward(residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
            kept, saved, wanted = residuals
            seeds = {
                at: seed
                for at, seed in zip(outputs, cotangents)
                if not isinstance(seed, SymbolicZero) and "float" in likes[at][0]
            }
            results = run(
                [*kept, saved, *seeds.values()],
                [likes[at] for at in wanted],
                list(wanted),
                list(seeds),
            )
            gradients = dict(zip(wanted, results))
            return tuple(gradients.get(at) for at in inputs)

        function.defvjp(forward, backward, symbolic_zeros=True)
        return kernel.results(dict(zip(outputs, function(*(args[at] for at in inputs)))))
