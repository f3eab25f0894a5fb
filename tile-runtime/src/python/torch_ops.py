"""A kernel in PyTorch: its place in autograd, and its operations in `torch.library`.

The public operation is composite. It comes down to three, each with a fake implementation:

| Operation | Does |
|---|---|
| `_NAME_launch` | Writes the outputs in place. Nothing needs a gradient. |
| `_NAME_forward` | Gives new outputs, and the bytes that it has saved |
| `_NAME_backward` | Gives the gradients |

Where nothing traces, their functions are called directly, which is quicker.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._guards import detect_fake_mode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode

# It keeps the operations alive. It is shared, so that a rebuilt module replaces its own.
LIBRARIES: dict[str, Any] = vars(sys).setdefault("_tile_torch_libraries", {})
REGISTERING = threading.Lock()
# In the place of a number of saved bytes: as many as it takes.
AS_NEEDED = -1


def is_traced(args: Sequence[Any]) -> bool:
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or any(isinstance(arg, Tensor) and arg._python_dispatch for arg in args)
    )


def is_under_func_grad() -> bool:
    """`torch.func.grad` takes an `autograd.Function` only from outside an operation."""
    innermost = torch._C._functorch.peek_interpreter_stack()
    return innermost is not None and innermost.key() == torch._C._functorch.TransformType.Grad


def hiding_sizes(like: Tensor) -> contextlib.AbstractContextManager[None]:
    """A tracer that does not look inside the public operation never meets the saved bytes."""
    mode = detect_fake_mode([like])
    if mode is None or mode.shape_env is None or get_proxy_mode() is not None:
        return contextlib.nullcontext()
    return mode.shape_env.ignore_fresh_unbacked_symbols()


def allocator(like: Tensor) -> Callable[[Any], Tensor]:
    return lambda size: torch.empty(size, dtype=torch.uint8, device=like.device)


def empty(like: tuple[str, Any], device: torch.device) -> Tensor:
    return torch.empty(like[1], dtype=getattr(torch, like[0]), device=device)


def first_tensor(args: Sequence[Any]) -> Tensor:
    return next(arg for arg in args if isinstance(arg, Tensor))


class Operations:
    def __init__(self, kernel: Any) -> None:
        self.kernel, self.build = kernel, kernel.package.build
        self.mutable = [at for at, param in enumerate(kernel.params) if param.is_mutable]
        namespace, name = kernel.package.namespace, kernel.name
        with REGISTERING:
            if earlier := LIBRARIES.pop(f"{namespace}::{name}", None):
                earlier._destroy()
            self.library = LIBRARIES[f"{namespace}::{name}"] = torch.library.Library(
                namespace, "FRAGMENT"
            )
            self.define()
        ops = getattr(torch.ops, namespace)
        self.public = getattr(ops, name)
        self.launch_op, self.forward_op, self.backward_op = (
            getattr(ops, f"_{name}_{part}").default for part in ("launch", "forward", "backward")
        )

    def declare(
        self, positions: Sequence[int], writes: bool, is_optional: bool = False
    ) -> list[str]:
        def declared(at: int) -> str:
            param = self.kernel.params[at]
            kind = "Tensor" if param.is_tensor else param.scalar_type.replace("int", "SymInt")
            kind += f"(a{at}!)" * (param.is_mutable and writes)
            is_required = not param.is_optional or writes and at in self.kernel.returns
            return (
                f"{kind}{'?' * (not is_required or is_optional and param.is_tensor)} {param.name}"
            )

        return [declared(at) for at in positions]

    def define(self) -> None:
        kernel, name, every = self.kernel, self.kernel.name, range(len(self.kernel.params))
        hidden = ["*", "int[] tile_config=[]", "int tile_build=0"]
        results = f"({', '.join(['Tensor'] * len(kernel.returns))})"
        composite = [(name, self.declare(kernel.required, True), results, self.run_new)]
        if kernel.returns:
            composite.append((f"{name}.into", self.declare(every, True), "()", self.run_into))
        for op, params, result, function in composite:
            self.library.define(f"{op}({', '.join(params + hidden)}) -> {result}")
            self.library.impl(op, function, "CompositeImplicitAutograd")

        forward = "int[] tile_wanted, SymInt tile_room"
        backward = "str tile_dtypes, SymInt[] tile_shapes, Tensor tile_saved, "
        backward += "Tensor?[] tile_seeds, int[] tile_wanted"
        leaves: list[tuple[str, list[str], str, str, Any, Any]] = [
            (
                "launch",
                self.declare(every, True),
                "int[] tile_fresh",
                "()",
                self.launch,
                lambda *args: None,
            ),
            (
                "forward",
                self.declare(every, False),
                forward,
                "Tensor[]",
                self.forward,
                self.fake_forward,
            ),
            (
                "backward",
                self.declare(every, False, True),
                backward,
                "Tensor[]",
                self.backward,
                self.fake_backward,
            ),
        ]
        for part, params, more, result, real, fake in leaves:
            op = f"_{name}_{part}"
            schema = f"{op}({', '.join(params)}, {more}, int[] tile_config) -> {result}"
            self.library.define(schema, tags=torch.Tag.pt2_compliant_tag)
            self.library.impl(op, real, "CompositeExplicitAutograd")
            torch.library.register_fake(f"{kernel.package.namespace}::{op}", fake, lib=self.library)

    def call(self, config: Sequence[int], given: Sequence[Any]) -> Any:
        """A plain call. torch.compile traces this."""
        kernel, args = self.kernel, list(given)
        for at, param in enumerate(kernel.params):
            if param.is_tensor and args[at] is not None and not isinstance(args[at], Tensor):
                raise TypeError(
                    f"{kernel.subject(at)} must be a tensor of PyTorch, which records this call"
                )
            if not param.is_tensor and isinstance(args[at], Tensor):
                if (
                    args[at].requires_grad
                    and torch.is_grad_enabled()
                    or not torch.compiler.is_compiling()
                    and has_tangent(args[at])
                ):
                    raise RuntimeError(
                        f"{kernel.subject(at)} requires grad, and a scalar has no gradient: "
                        "make that parameter a `Tensor`"
                    )
                args[at] = args[at].item()
        if not torch.compiler.is_compiling():
            self.refuse_tangents(args)
            if not is_traced(args) or is_under_func_grad():
                return kernel.results(self.run(config, args))
        missing = [at for at in kernel.returns if args[at] is None]
        if len(missing) == len(kernel.returns):
            required = [args[at] for at in kernel.required]
            return self.public.default(*required, tile_config=list(config), tile_build=self.build)
        likes, device = kernel.likes(args), first_tensor(args).device
        for at in missing:
            args[at] = empty(likes[at], device).zero_()
        self.public.into(*args, tile_config=list(config), tile_build=self.build)
        return kernel.results(args)

    def refuse_tangents(self, args: Sequence[Any]) -> None:
        for at, arg in enumerate(args):
            if isinstance(arg, Tensor) and has_tangent(arg):
                raise RuntimeError(
                    f"{self.kernel.subject(at)} may have a tangent, and a kernel has no "
                    "forward-mode derivative: use reverse mode, or a `Function` that has `jvp`"
                )

    def run_new(self, *given: Any, tile_config: Sequence[int] = (), tile_build: int = 0) -> Any:
        named = dict(zip(self.kernel.required, given))
        args = [named.get(at) for at in range(len(self.kernel.params))]
        self.refuse_tangents(args)
        return self.kernel.results(self.run(tile_config, args))

    def run_into(self, *args: Any, tile_config: Sequence[int] = (), tile_build: int = 0) -> None:
        self.refuse_tangents(args)
        self.run(tile_config, list(args))

    def run(self, config: Sequence[int], args: list[Any]) -> list[Any]:
        """Gives the arguments, with what it has allocated."""
        kernel, traced = self.kernel, is_traced(args)
        wanted = [
            at for at, arg in enumerate(args) if isinstance(arg, Tensor) and arg.requires_grad
        ]
        likes, device = kernel.likes(args), first_tensor(args).device
        outputs = [at for at in self.mutable if likes[at] is not None]
        if not (
            wanted and torch.is_grad_enabled() and any("float" in likes[at][0] for at in outputs)
        ):
            fresh = [at for at in kernel.returns if args[at] is None]
            args = [empty(likes[at], device) if at in fresh else arg for at, arg in enumerate(args)]
            with torch.no_grad():
                (self.launch_op if traced else self.launch)(*args, fresh, list(config))
            return args
        room = AS_NEEDED
        sizes = [
            size
            for param, like in zip(kernel.params, likes)
            for size in (like[1] if param.is_tensor and like else [like])
        ]
        if traced and all(size is None or type(size) in (int, float, bool) for size in sizes):
            room = kernel.pinned(config).most_saved_bytes(likes, wanted)
        with hiding_sizes(first_tensor(args)) if traced else contextlib.nullcontext():
            results = Forward.apply(Record(self, config, likes, wanted, room), *args)
        for at, result in zip(outputs, results):
            args[at] = result if args[at] is None else args[at].copy_(result)
        return args

    def launch(self, *args: Any) -> None:
        *given, fresh, config = args
        self.kernel.pinned(config).launch(given, fresh)

    def outputs(self, given: Sequence[Any]) -> dict[int, Tensor]:
        likes, device = self.kernel.likes(given), first_tensor(given).device
        return {at: empty(likes[at], device) for at in self.mutable if likes[at] is not None}

    def forward(self, *args: Any) -> list[Tensor]:
        *given, wanted, room, config = args
        outputs = self.outputs(given)
        fresh = [at for at in outputs if given[at] is None]
        for at, output in outputs.items():
            given[at] = output if at in fresh else output.copy_(given[at])
        room = None if room == AS_NEEDED else room
        saved = self.kernel.pinned(config).forward(
            given, fresh, wanted, room, allocator(first_tensor(given))
        )
        return [*outputs.values(), saved]

    def fake_forward(self, *args: Any) -> list[Tensor]:
        *given, _, room, _ = args
        size = torch.library.get_ctx().new_dynamic_size() if room == AS_NEEDED else room
        return [*self.outputs(given).values(), allocator(first_tensor(given))(size)]

    def unpacked(self, given: Sequence[Any], dtypes: str, shapes: Sequence[Any]) -> list[Any]:
        """The arguments, with a type and a shape for each tensor that was not kept."""
        args, sizes = list(given), iter(shapes)
        for entry in dtypes.split():
            at, dtype, rank = entry.split(":")
            args[int(at)] = dtype, tuple(next(sizes) for _ in range(int(rank)))
        return args

    def fake_backward(self, *args: Any) -> list[Tensor]:
        *given, dtypes, shapes, saved, _, wanted, _ = args
        given = self.unpacked(given, dtypes, shapes)
        likes = (
            self.kernel.like(given[at]) if isinstance(given[at], Tensor) else given[at]
            for at in wanted
        )
        return [empty(like, saved.device) for like in likes]

    def backward(self, *args: Any) -> list[Tensor]:
        *given, dtypes, shapes, saved, seeds, wanted, config = args
        gradients, params = self.fake_backward(*args), self.kernel.params
        seeded = [
            (at, (seed.contiguous() if params[at].rank is None else seed).resolve_neg())
            for at, seed in zip(self.mutable, seeds)
            if seed is not None
        ]
        given, native = self.unpacked(given, dtypes, shapes), self.kernel.pinned(config)
        native.backward(given, saved, seeded, list(zip(wanted, gradients)), allocator(saved))
        return gradients


def has_tangent(tensor: Tensor) -> bool:
    if forward_ad._current_level < 0 or not torch._C._is_fwd_grad_enabled():
        return False
    # `torch.func.jvp` hides an operation's tangents from it, and takes its derivative for 0.
    is_hidden = torch._C._dispatch_tls_is_dispatch_key_excluded(
        torch._C.DispatchKey.AutogradFunctionality
    )
    return bool(is_hidden or forward_ad.unpack_dual(tensor).tangent is not None)


class Record:
    """What the two passes of one call share, apart from tensors."""

    def __init__(
        self, ops: Operations, config: Sequence[int], likes: list[Any], wanted: list[int], room: int
    ) -> None:
        self.ops, self.config, self.likes, self.wanted, self.room = (
            ops,
            list(config),
            likes,
            wanted,
            room,
        )
        self.outputs = [at for at in ops.mutable if likes[at] is not None]
        self.tensors = [
            at
            for at, param in enumerate(ops.kernel.params)
            if param.is_tensor and likes[at] is not None
        ]
        self.kept = [at for at in self.tensors if ops.kernel.params[at].is_kept]


class Pass(torch.autograd.Function):
    @classmethod
    def vmap(cls, info: Any, axes: Sequence[int | None], *args: Any) -> tuple[Any, int]:
        """Runs once for each of a batch."""
        each = (
            cls.apply(
                *(arg if axis is None else arg.select(axis, at) for arg, axis in zip(args, axes))
            )
            for at in range(info.batch_size)
        )
        return tuple(torch.stack(results) for results in zip(*each)), 0


class Forward(Pass):
    @staticmethod
    def forward(record: Record, *args: Any) -> tuple[Tensor, ...]:
        run = record.ops.forward_op if is_traced(args) else record.ops.forward
        return tuple(run(*args, record.wanted, record.room, record.config))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.record, *args = inputs
        tensors = dict(enumerate(args)) | dict(zip(ctx.record.outputs, output))
        ctx.save_for_backward(output[-1], *(tensors[at] for at in ctx.record.kept))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        record = ctx.record
        by_position = dict(zip(record.outputs, seeds))
        given = [by_position.get(at) for at in record.ops.mutable]
        # With `create_graph`, a second derivative must meet a node that refuses it.
        link = [torch.empty(0, requires_grad=True)] if torch.is_grad_enabled() else []
        gradients = dict(
            zip(record.wanted, Backward.apply(record, *given, *ctx.saved_tensors, *link))
        )
        return None, *(gradients.get(at) for at in range(len(record.likes)))


class Backward(Pass):
    @staticmethod
    def forward(record: Record, *tensors: Any) -> tuple[Tensor, ...]:
        count = len(record.ops.mutable)
        seeds, saved, kept = (
            list(tensors[:count]),
            tensors[count],
            dict(zip(record.kept, tensors[count + 1 :])),
        )
        args = [
            kept.get(at) if at in record.tensors else like for at, like in enumerate(record.likes)
        ]
        others = {at: record.likes[at] for at in record.tensors if at not in kept}
        dtypes = " ".join(f"{at}:{dtype}:{len(shape)}" for at, (dtype, shape) in others.items())
        shapes = [size for _, shape in others.values() for size in shape]
        run = record.ops.backward_op if is_traced(tensors) else record.ops.backward
        return tuple(run(*args, dtypes, shapes, saved, seeds, record.wanted, record.config))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.name = inputs[0].ops.kernel.name

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> None:
        raise RuntimeError(
            f"kernel `{ctx.name}` has no second derivative: write its backward pass as a kernel, "
            "and call that from a `torch.autograd.Function`"
        )
