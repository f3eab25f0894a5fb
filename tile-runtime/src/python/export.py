"""Makes the functions of a module of kernels, and their type stubs.

`native` is the `Kernel` of `kernel.rs`. A plain call goes straight to it. One that autograd or a
tracer must see comes back, and goes on to `torch_ops.py` or `jax_ops.py`, which load on first use.
"""

import keyword
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

# A tensor's element type and shape.
Like = tuple[str, tuple[Any, ...]]


class Param(NamedTuple):
    name: str
    # One for each overload.
    dtypes: list[str]
    is_optional: bool
    is_tensor: bool
    # A slice has none.
    rank: int | None
    is_mutable: bool
    # Whether a backward pass gets the tensor, and not only its shape.
    is_kept: bool

    @property
    def scalar_type(self) -> str:
        return (
            "bool" if self.dtypes[0] == "bool" else "float" if "float" in self.dtypes[0] else "int"
        )


class Sweep(list[dict[str, Any]]):
    """Each configuration's `config`, `seconds` and `skipped`. It prints as a table."""

    table = ""

    def __repr__(self) -> str:
        return self.table


def identifier(name: str) -> str:
    return name + "_" * keyword.iskeyword(name)


def dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


class Kernel:
    def __init__(self, native: Any, package: "Package") -> None:
        described = native.describe()
        self.native, self.package = native, package
        self.name: str = described["name"]
        self.doc = "\n".join(line.removeprefix(" ") for line in described["doc"].splitlines())
        self.params = [Param(identifier(name), *rest) for name, *rest in described["params"]]
        # The extents at each returned position: a tensor and its axis, or None and a number.
        self.returns: dict[int, list[tuple[int | None, int]]] = dict(described["returns"])
        self.fields: list[tuple[str, int, list[str] | None]] = described["fields"]
        self.required = [at for at in range(len(self.params)) if at not in self.returns]
        # torch.compile takes the result of such a function for a constant, and does not trace it.
        self.load_torch_ops = lambda: package.ops("torch", self) is None
        self.load_torch_ops._dynamo_marked_constant = True  # type: ignore[attr-defined]
        self.torch_ops: Any = None

    def pinned(self, config: Sequence[int]) -> Any:
        return self.native.pinned(config) if config else self.native

    def subject(self, at: int) -> str:
        return f"kernel `{self.name}`: `{self.params[at].name}`"

    def like(self, array: Any) -> Like:
        return dtype_name(array.dtype), tuple(array.shape)

    def likes(self, args: Sequence[Any]) -> list[Any]:
        """The arguments with a `Like` for each tensor, also for those that are to be allocated."""
        likes = [
            self.like(arg) if p.is_tensor and arg is not None else arg
            for p, arg in zip(self.params, args)
        ]
        overloads = list(range(len(self.params[0].dtypes)))
        for at, (param, like) in enumerate(zip(self.params, likes)):
            if not param.is_tensor or like is None and param.is_optional:
                continue
            if like is None:
                raise TypeError(f"{self.subject(at)} must be an array, and is None")
            if param.rank not in (None, len(like[1])):
                raise ValueError(
                    f"{self.subject(at)} must have rank {param.rank}, "
                    f"and its shape is {list(like[1])}"
                )
            wanted = dict.fromkeys(param.dtypes[overload] for overload in overloads)
            overloads = [it for it in overloads if param.dtypes[it] == like[0]]
            if not overloads:
                raise TypeError(
                    f"{self.subject(at)} must hold {' or '.join(wanted)}, and holds {like[0]}"
                )
        for at, extents in self.returns.items():
            if likes[at] is None:
                shape = tuple(axis if of is None else likes[of][1][axis] for of, axis in extents)
                likes[at] = self.params[at].dtypes[overloads[0]], shape
        return likes

    def results(self, args: Sequence[Any]) -> Any:
        results = tuple(args[at] for at in self.returns)
        return results[0] if len(results) == 1 else results or None

    def watched(self, config: tuple[int, ...], *args: Any) -> Any:
        """A call that autograd or a tracer must see."""
        torch = sys.modules.get("torch")
        if torch is not None and any(isinstance(arg, torch.Tensor) for arg in args):
            self.load_torch_ops()
            return self.torch_ops.call(config, args)
        if torch is not None and torch.compiler.is_dynamo_compiling():
            return self.pinned(config).call(*args)
        return self.package.ops("jax", self).call(config, args)

    def signature(self, annotate: Callable[[int], str] = lambda at: "") -> str:
        named = [param.name + annotate(at) for at, param in enumerate(self.params)]
        keywords = [f"{named[at]} = None" for at in self.returns]
        return ", ".join([named[at] for at in self.required] + ["*"] * bool(keywords) + keywords)

    def function(self, config: tuple[int, ...] = ()) -> Any:
        names, scope = ", ".join(param.name for param in self.params), {"__name__": __name__}
        source = FUNCTION.format(
            name=identifier(self.name), signature=self.signature(), names=names
        )
        made: dict[str, Any] = {}
        exec(compile(source, f"<tile: {self.name}>", "exec"), globals() | scope, made)
        native = self.pinned(config)
        function, bind = made["make"](native.call, self, config, sys.modules)
        function.__module__, function.__doc__ = self.package.name, self.doc or None
        function.__qualname__ = function.__name__ + ".with_config" * bool(config)

        def compiled(*args: Any, target: str | None = None, **named: Any) -> tuple[str, list[str]]:
            given = bind(*args, **named)
            wanted = [at for at, arg in enumerate(given) if getattr(arg, "requires_grad", False)]
            report, ptx = native.compiled(given, wanted, target)
            return report, ptx

        def sweep(*args: Any, **named: Any) -> Sweep:
            table, rows = native.sweep(bind(*args, **named))
            found = Sweep(
                {"config": self.named(it), "seconds": took, "skipped": why}
                for it, took, why in rows
            )
            found.table = table
            return found

        function.explain = lambda *args, **named: compiled(*args, **named)[0]
        function.ptx = lambda *args, **named: "\n".join(compiled(*args, **named)[1])
        function.sweep = sweep
        function.prepare = lambda *args, **named: self.named(native.prepare(bind(*args, **named)))
        function.with_config = lambda **fields: self.function(self.numbered(config, fields))
        function.torch_op = lambda: self.package.ops("torch", self).public
        return function

    def named(self, config: Sequence[int]) -> dict[str, Any]:
        def value(number: int, default: int, names: list[str] | None) -> Any:
            if names is None:
                return number
            return (
                bool(number)
                if "True" in names
                else names[number if number < len(names) else default]
            )

        return {field[0]: value(it, *field[1:]) for field, it in zip(self.fields, config)}

    def numbered(self, start: Sequence[int], fields: dict[str, Any]) -> tuple[int, ...]:
        config, known = (
            list(start) or [field[1] for field in self.fields],
            [field[0] for field in self.fields],
        )
        for name, value in fields.items():
            if name not in known:
                raise TypeError(
                    f"kernel `{self.name}` has no field `{name}`: it has {', '.join(known)}"
                )
            names = self.fields[known.index(name)][2]
            if str(value) not in names if names else not isinstance(value, int) or value < 0:
                allowed = " or ".join(names) if names else "a whole number"
                raise ValueError(
                    f"kernel `{self.name}`: `{name}` is {value!r}, and must be {allowed}"
                )
            config[known.index(name)] = names.index(str(value)) if names else value
        return tuple(config)

    def stub(self) -> str:
        first = next((at for at in self.required if self.params[at].is_tensor), None)
        has_like = bool(self.returns) and first is not None and not self.params[first].is_optional

        def annotate(at: int) -> str:
            param, is_like = self.params[at], has_like and (at == first or at in self.returns)
            kind = "_A" if is_like else "_Array" if param.is_tensor else param.scalar_type
            return f": {kind}" + " | None" * param.is_optional

        results = ["_A" if has_like else "Any"] * len(self.returns)
        result = (
            "None"
            if not results
            else results[0]
            if len(results) == 1
            else f"tuple[{', '.join(results)}]"
        )
        name, doc = identifier(self.name), self.doc.replace("\\", "\\\\").replace('"', '\\"')
        call = f"def __call__(self, {self.signature(annotate)}) -> {result}:"
        head = f"class _{name}(_Kernel):\n    {call}"
        return head + (f'\n        """{doc}"""' if doc else " ...") + f"\n\n{name}: _{name}\n"


# torch.compile traces this function, and must not meet the native call.
FUNCTION = """
def make(_tile_call, _tile_kernel, _tile_config, _tile_loaded):
    def {name}({signature}):
        if not ("torch" in _tile_loaded and _tile_loaded["torch"].compiler.is_dynamo_compiling()):
            _tile_result = _tile_call({names})
            if _tile_result is not NotImplemented:
                return _tile_result
        return _tile_kernel.watched(_tile_config, {names})

    def _tile_bind({signature}):
        return [{names}]

    _tile_bind.__qualname__ = {name}.__name__
    return {name}, _tile_bind
"""

STUBS = """\
# Generated by `type_stubs()`.
from os import PathLike
from typing import Any, Literal, Protocol, TypeVar

from typing_extensions import Self

class _Array(Protocol):
    def __dlpack__(self) -> object: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...

_A = TypeVar("_A", bound=_Array)

class _Kernel:
    def explain(self, *args: Any, target: str | None = None, **named: Any) -> str: ...
    def ptx(self, *args: Any, target: str | None = None, **named: Any) -> str: ...
    def sweep(self, *args: Any, **named: Any) -> list[dict[str, Any]]: ...
    def prepare(self, *args: Any, **named: Any) -> dict[str, Any]: ...
    def with_config(self, **fields: int | str) -> Self: ...
    def torch_op(self) -> Any: ...

def save_tuning(path: str | PathLike[str]) -> None: ...
def load_tuning(
    path: str | PathLike[str], on_miss: Literal["tune", "nearest", "fail"] = "tune"
) -> None: ...
def type_stubs() -> str: ...
"""


class Package:
    """A module of kernels."""

    def __init__(self, module: ModuleType, load: Callable[[str], Any], xla_handler: Any) -> None:
        self.module, self.name, self.load, self.xla_handler = (
            module,
            module.__name__,
            load,
            xla_handler,
        )
        self.namespace = "tile_" + "".join(
            c if c.isascii() and c.isalnum() else "_" for c in self.name
        )
        self.jax_ops: dict[Kernel, Any] = {}

    @property
    def build(self) -> int:
        """Tells this build from others, whose graphs a compiler may have cached."""
        path = getattr(self.module, "__file__", None)
        found = os.stat(path) if path and os.path.exists(path) else None
        return zlib.crc32(repr(found and (found.st_mtime_ns, found.st_size)).encode())

    def ops(self, library: str, kernel: Kernel) -> Any:
        if library == "torch":
            kernel.torch_ops = kernel.torch_ops or self.load("torch_ops").Operations(kernel)
            return kernel.torch_ops
        if kernel not in self.jax_ops:
            self.jax_ops[kernel] = self.load("jax_ops").Operations(kernel)
        return self.jax_ops[kernel]


def export(
    module: Any, natives: list[Any], load: Callable[[str], Any], xla_handler: Any
) -> dict[str, Any]:
    """What the module holds, by name."""
    package = Package(module, load, xla_handler)
    kernels = [Kernel(native, package) for native in natives]

    def type_stubs() -> str:
        """The text of this module's `.pyi` file."""
        return "\n".join([STUBS, *(kernel.stub() for kernel in kernels)])

    return {"type_stubs": type_stubs} | {
        identifier(kernel.name): kernel.function() for kernel in kernels
    }
