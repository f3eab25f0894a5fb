"""The workloads of `bench_arrays.rs` in CuPy, PyTorch and JAX. CuPy's are not fused."""

import math
from collections.abc import Callable
from typing import Any

EXPRESSIONS = (
    "chain transposed stencil standardise column_norms bias_gelu softmax layer_norm".split()
)
EXPRESSIONS += ["linear_gelu", "embedding"]
STEPS = ["mlp_step", "transformer_step"]
SOLVES = ["lu_solve", "cholesky_solve"]
DEPTH, RATE = 16, 1e-3

Call = Callable[[], Any]


class Library:
    """CuPy's way, which the others change where they differ."""

    xp: Any

    @staticmethod
    def named(name: str) -> "Library":
        return {"cupy": Library, "torch": Torch, "jax": Jax}[name]()

    def __init__(self) -> None:
        import cupy

        self.xp = cupy

    def normal(self, *shape: int, half: bool = False) -> Any:
        return self.xp.random.standard_normal(shape, "f").astype("e" if half else "f")

    def integers(self, end: int, *shape: int) -> Any:
        return self.xp.random.randint(0, end, shape, "i")

    def wait(self, result: Any) -> None:
        self.xp.cuda.Device().synchronize()

    def size(self, result: Any) -> float:
        return float(abs(result.astype("f")).mean())

    def compiled(self, function: Any) -> Any:
        return function

    def captured(self, call: Call) -> Call:
        return call

    def pad(self, x: Any) -> Any:
        return self.xp.pad(x, 1)

    def gelu(self, x: Any) -> Any:
        return 0.5 * x * (1 + self.xp.tanh(0.7978846 * (x + 0.044715 * x * x * x)))

    def softmax(self, x: Any) -> Any:
        weights = self.xp.exp(x - x.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def normalised(self, x: Any) -> Any:
        return (x - x.mean(1, keepdims=True)) / self.xp.sqrt(x.var(1, keepdims=True) + 1e-5)

    def stencil(self, x: Any) -> Any:
        p = self.pad(x)
        return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - x * 4

    def prepare(self, name: str) -> Call:
        xp = self.xp
        makers = {
            "x": lambda: self.normal(8192, 8192),
            "r": lambda: self.normal(32768, 4096, half=True),
            "b": lambda: self.normal(4096, half=True),
            "m": lambda: self.normal(4096, 4096, half=True),
            "i": lambda: self.integers(32768, 32768),
            "s": lambda: self.normal(1024),
        }
        expressions: dict[str, tuple[str, Any]] = {
            "chain": ("xxx", lambda x, y, z: xp.tanh(x * y + z) * 0.5 + xp.exp(x)),
            "transposed": ("xx", lambda x, y: x * 2 + y.T),
            "stencil": ("x", self.stencil),
            "standardise": ("x", lambda x: (x - x.mean()) / x.std()),
            "column_norms": ("xx", lambda x, y: xp.sqrt(((x - y) ** 2).sum(0))),
            "bias_gelu": ("rb", lambda x, bias: self.gelu(x + bias)),
            "softmax": ("r", lambda x: self.softmax(x * 2)),
            "layer_norm": ("rb", lambda x, gain: self.normalised(x) * gain),
            "linear_gelu": ("mmb", lambda a, b, bias: self.gelu(a @ b * 0.015625 + bias)),
            "embedding": ("rib", lambda table, ids, bias: table[ids] * 2 + bias),
            "small": ("s", lambda x: xp.tanh(x * 2 + 1)),
        }
        kinds, function = expressions[name]
        args, compiled = [makers[kind]() for kind in kinds], self.compiled(function)
        return lambda: compiled(*args)


class Training(Library):
    """What PyTorch and JAX share. `nn` has their functions for networks."""

    nn: Any

    def cross_entropy(self, logits: Any, labels: Any) -> Any:
        raise NotImplementedError

    def attend(self, q: Any, k: Any, v: Any) -> Any:
        raise NotImplementedError

    def trainer(self, weights: list[Any], loss: Any) -> Call:
        raise NotImplementedError

    def prepare(self, name: str) -> Call:
        if name not in STEPS:
            return super().prepare(name)
        return self.trainer(*(self.mlp() if name == "mlp_step" else self.transformer()))

    def mlp(self) -> tuple[list[Any], Any]:
        x, labels = self.normal(256, 784), self.integers(10, 256)
        weights = []
        for inputs, outputs in [(784, 512), (512, 256), (256, 10)]:
            weights += [self.normal(inputs, outputs) * 0.04, self.normal(outputs) * 0]

        def loss(w: list[Any]) -> Any:
            hidden = self.nn.relu(self.nn.relu(x @ w[0] + w[1]) @ w[2] + w[3])
            return self.cross_entropy(hidden @ w[4] + w[5], labels)

        return weights, loss

    def transformer(self) -> tuple[list[Any], Any]:
        xp, passages, half = self.xp, self.integers(96, 8, 65), DEPTH // 2

        def matrix(inputs: int, outputs: int) -> Any:
            return self.normal(inputs, outputs) * 0.5 / math.sqrt(inputs)

        def gain() -> Any:
            return self.normal(64) * 0 + 1

        weights = [self.normal(96, 64) * 0.5, gain(), matrix(64, 96)]
        for _ in range(2):
            weights += [
                gain(),
                matrix(64, 192),
                matrix(64, 64),
                gain(),
                matrix(64, 256),
                matrix(256, 64),
            ]
        angles = xp.arange(64).reshape(64, 1, 1) * 1000.0 ** (-xp.arange(half) / half)
        sin, cos = xp.sin(angles), xp.cos(angles)

        def rotary(x: Any) -> Any:
            a, b = x[..., :half], x[..., half:]
            return xp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

        def norm(x: Any, gain: Any) -> Any:
            return x * ((x * x).mean(-1)[..., None] + 1e-5) ** -0.5 * gain

        def loss(w: list[Any]) -> Any:
            x = w[0][passages[:, :-1]]
            for first, qkv, mix, second, up, down in (w[3:9], w[9:15]):
                heads = (norm(x, first) @ qkv).reshape(8, 64, 4, 3, DEPTH)
                q, k, v = (heads[:, :, :, part] for part in range(3))
                x = x + self.attend(rotary(q), rotary(k), v).reshape(x.shape) @ mix
                x = x + self.gelu(norm(x, second) @ up) @ down
            logits = norm(x, w[1]) @ w[2]
            return self.cross_entropy(logits.reshape(512, 96), passages[:, 1:].reshape(512))

        return weights, loss


class Torch(Training):
    def __init__(self) -> None:
        import torch

        self.xp, self.nn = torch, torch.nn.functional
        torch.set_default_device("cuda")
        torch.backends.cuda.preferred_linalg_library("cusolver")
        torch.cuda.set_stream(torch.cuda.Stream())

    def normal(self, *shape: int, half: bool = False) -> Any:
        return self.xp.randn(shape, dtype=self.xp.half if half else self.xp.float)

    def integers(self, end: int, *shape: int) -> Any:
        return self.xp.randint(end, shape)

    def wait(self, result: Any) -> None:
        self.xp.cuda.synchronize()

    def size(self, result: Any) -> float:
        return float(result.detach().float().abs().mean())

    def compiled(self, function: Any) -> Any:
        return self.xp.compile(function, dynamic=False)

    def captured(self, call: Call) -> Call:
        call()
        graph = self.xp.cuda.CUDAGraph()
        with self.xp.cuda.graph(graph, stream=self.xp.cuda.current_stream()):
            call()
        return lambda: graph.replay()

    def pad(self, x: Any) -> Any:
        return self.nn.pad(x, (1, 1, 1, 1))

    def gelu(self, x: Any) -> Any:
        return self.nn.gelu(x, approximate="tanh")

    def softmax(self, x: Any) -> Any:
        return x.softmax(1)

    def normalised(self, x: Any) -> Any:
        return self.nn.layer_norm(x, x.shape[1:])

    def cross_entropy(self, logits: Any, labels: Any) -> Any:
        return self.nn.cross_entropy(logits, labels)

    def attend(self, q: Any, k: Any, v: Any) -> Any:
        heads = (it.transpose(1, 2) for it in (q, k, v))
        return self.nn.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)

    def trainer(self, weights: list[Any], loss: Any) -> Call:
        weights, loss = [it.requires_grad_() for it in weights], self.compiled(loss)
        optimizer = self.xp.optim.AdamW(weights, RATE, fused=True, capturable=True)

        def step() -> Any:
            optimizer.zero_grad()
            loss(weights).backward()
            optimizer.step()
            return weights[0]

        return step

    def prepare(self, name: str) -> Call:
        if name not in SOLVES:
            return super().prepare(name)
        a, b, linalg = self.normal(4096, 4096), self.normal(4096, 1), self.xp.linalg
        positive = a @ a.T / 4096 + self.xp.eye(4096)
        if name == "lu_solve":
            return lambda: linalg.solve_ex(positive, b)[0]
        return lambda: self.xp.cholesky_solve(b, linalg.cholesky_ex(positive)[0])


class Jax(Training):
    def __init__(self) -> None:
        import jax

        # Its default would round the operands of `f32` products, as no other here does.
        jax.config.update("jax_default_matmul_precision", "float32")
        self.jax, self.xp, self.nn, self.draws = jax, jax.numpy, jax.nn, 0

    def key(self) -> Any:
        self.draws += 1
        return self.jax.random.key(self.draws)

    def normal(self, *shape: int, half: bool = False) -> Any:
        return (
            self.jax.random.normal(self.key(), shape)
            .astype("e" if half else "f")
            .block_until_ready()
        )

    def integers(self, end: int, *shape: int) -> Any:
        return self.jax.random.randint(self.key(), shape, 0, end)

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)

    def compiled(self, function: Any) -> Any:
        return self.jax.jit(function)

    def cross_entropy(self, logits: Any, labels: Any) -> Any:
        return (
            -(self.nn.log_softmax(logits) * self.nn.one_hot(labels, logits.shape[1])).sum(1).mean()
        )

    def attend(self, q: Any, k: Any, v: Any) -> Any:
        return self.nn.dot_product_attention(q, k, v, is_causal=True)

    def trainer(self, weights: list[Any], loss: Any) -> Call:
        import optax

        optimizer = optax.adamw(RATE, weight_decay=0.01)

        def update(state: list[Any]) -> list[Any]:
            changes, moments = optimizer.update(self.jax.grad(loss)(state[0]), state[1], state[0])
            return [optax.apply_updates(state[0], changes), moments]

        state, compiled = [weights, optimizer.init(weights)], self.jax.jit(update, donate_argnums=0)

        def step() -> Any:
            state[:] = compiled(state)
            return state[0][0]

        return step
