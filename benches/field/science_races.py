"""Science and data: `src/science.rs` beside CUDA C, torch.compile and PyTorch. See `race.py`.

`cuda_c` is the kernel that one writes first. A runner `cuda_c_*` has one textbook trick more.
"""

import math
from collections.abc import Callable
from typing import Any

import science as k
import torch
import torch.nn.functional as F
from race import DEVICE, GPU, Race, Runner, main, size, workload
from rivals.cuda_c import cuda, cuda_source
from torch import Tensor

f32, f64, i32, u8 = torch.float32, torch.float64, torch.int32, torch.uint8


def rand(*shape: int, dtype: torch.dtype = f32) -> Tensor:
    if dtype == u8:
        return torch.randint(0, 256, shape, dtype=u8, device=DEVICE)
    return torch.rand(shape, dtype=dtype, device=DEVICE)


def empty(*shape: int, dtype: torch.dtype = f32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def inductor(function: Runner) -> Any:
    return torch.compile(function, dynamic=False) if GPU else None


def up(n: int, by: int) -> int:
    return -(-n // by)


def into(out: Tensor, launch: Callable[[Tensor], object]) -> Tensor:
    launch(out)
    return out


def star(u: Tensor, centre: float, weights: list[float]) -> Tensor:
    r, n = len(weights), u.shape[0]
    padded = F.pad(u, (r,) * 6)

    def at(z: int, y: int, x: int) -> Tensor:
        return padded[r + z : r + z + n, r + y : r + y + n, r + x : r + x + n]

    out = centre * u
    for d, weight in enumerate(weights, 1):
        out = out + weight * (
            at(-d, 0, 0) + at(d, 0, 0) + at(0, -d, 0) + at(0, d, 0) + at(0, 0, -d) + at(0, 0, d)
        )
    return out


def star_race(
    dtype: torch.dtype,
    centre: float,
    weights: list[float],
    tiles: dict[str, Runner],
    side: int = 512,
) -> Race:
    n, real = size(side, 16 + side % 2), "double" if dtype == f64 else "float"

    def run(marching: bool, depth: int) -> Runner:
        source = cuda_source(
            "star_stencil",
            T=real,
            R=len(weights),
            CENTRE=centre,
            WEIGHTS=", ".join(map(str, weights)),
            MARCHING=int(marching),
        )
        return lambda u: into(
            torch.empty_like(u),
            lambda out: cuda(source, (up(n, 64), up(n, 4), depth), (64, 4), u, out, n),
        )

    def reference(u: Tensor) -> Tensor:
        return star(u, centre, weights)

    runners = {
        "cuda_c": run(False, n),
        "cuda_c_marching": run(True, up(n, 32)),
        "inductor": inductor(reference),
    }
    return Race(lambda: (rand(n, n, n, dtype=dtype),), reference, tiles | runners, 1e-5)


@workload
def stencil7_f64() -> Race:
    return star_race(f64, 0.4, [0.1], {"tile": k.stencil7})


@workload
def stencil25_f32() -> Race:
    weights = [1.6, -0.2, 0.025396825, -0.0017857143]
    return star_race(
        f32, -8.541667, weights, {"tile": k.stencil25, "tile_contorted": k.stencil25_contorted}
    )


@workload
def stencil25_f32_odd_511() -> Race:
    return star_race(
        f32, -8.541667, [1.6, -0.2, 0.025396825, -0.0017857143], {"tile": k.stencil25}, 511
    )


@workload
def lbm_d2q9() -> Race:
    n, omega = size(4096, 32), 1.2
    cx, cy = [0, 1, 0, -1, 0, 1, -1, -1, 1], [0, 0, 1, 0, -1, 1, 1, -1, -1]
    weights = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4

    def reference(f: Tensor) -> Tensor:
        p = [f[q].roll((cy[q], cx[q]), (0, 1)) for q in range(9)]
        rho = sum(p)
        ux, uy = (sum(c[q] * p[q] for q in range(9) if c[q]) / rho for c in (cx, cy))
        rest = 1 - 1.5 * (ux * ux + uy * uy)
        cu = [cx[q] * ux + cy[q] * uy for q in range(9)]
        calm = [weights[q] * rho * (rest + 3 * cu[q] + 4.5 * cu[q] * cu[q]) for q in range(9)]
        return torch.stack([p[q] + omega * (calm[q] - p[q]) for q in range(9)])

    source = cuda_source("lbm")
    runners = {
        "tile": lambda f: k.lbm(f, omega),
        "cuda_c": lambda f: into(
            torch.empty_like(f),
            lambda out: cuda(source, (n // 256, n), (256,), f, out, n, n, omega),
        ),
        "inductor": inductor(reference),
    }
    return Race(lambda: (rand(9, n, n) + 0.5,), reference, runners, 1e-5)


@workload
def spmv_power_law() -> Race:
    n = size(1 << 21, 200)

    def make() -> tuple[Any, ...]:
        lengths = (4 / (1 - rand(n)) ** (1 / 1.3)).clamp(max=size(20000, 150)).long()
        rows = torch.repeat_interleave(lengths)
        columns = (rows + torch.randint(-5000, 5000, rows.shape, device=DEVICE)) % n
        columns = ((rows * n + columns).sort().values % n).int()
        offsets, values = F.pad(lengths.cumsum(0), (1, 0)).int(), rand(len(rows)) - 0.5
        matrix = torch.sparse_csr_tensor(offsets, columns, values, (n, n))
        return offsets, columns, values, rand(n), rows.int(), [matrix]

    def reference(
        o: Tensor, c: Tensor, v: Tensor, x: Tensor, rows: Tensor, m: list[Tensor]
    ) -> Tensor:
        return torch.zeros_like(x).index_add_(0, rows, v * x[c])

    source = cuda_source("spmv")
    runners = {
        "tile": lambda o, c, v, x, *_: into(empty(n), lambda y: k.spmv(o, c, v, x, y)),
        "tile_contorted": lambda o, c, v, x, *_: into(
            torch.zeros_like(x), lambda y: k.spmv_contorted(o, c, v, x, y)
        ),
        "cuda_c": lambda o, c, v, x, *_: into(
            empty(n), lambda y: cuda(source, (n // 4,), (128,), o, c, v, x, y, n)
        ),
        "torch": lambda o, c, v, x, rows, m: m[0] @ x,
    }
    return Race(make, reference, runners, 1e-4)


@workload
def mandelbrot() -> Race:
    n, limit = size(4096, 32), size(500, 50)
    source = cuda_source("mandelbrot")

    # Rounding changes the time of a pixel on the border, so only the first rows, which miss it, are
    # compared.
    def top(image: Tensor) -> Tensor:
        return image[: n // 16]

    def reference(_: Tensor) -> Tensor:
        line = torch.arange(n, device=DEVICE) * (3 / n)
        c = top(torch.complex(*torch.broadcast_tensors(line - 2, line[:, None] - 1.5)))
        z, count = torch.zeros_like(c), torch.zeros(c.shape, dtype=i32, device=DEVICE)
        for _ in range(8):
            count += z.abs() <= 2
            z = z * z + c
        return count

    runners = {
        "tile": lambda out: top(into(out, lambda out: k.mandelbrot(out, 3 / n, limit))),
        "tile_contorted": lambda out: top(
            into(out, lambda out: k.mandelbrot_contorted(out, 3 / n, limit))
        ),
        "cuda_c": lambda out: top(
            into(out, lambda out: cuda(source, (n // 16, n // 16), (16, 16), out, n, 3 / n, limit))
        ),
    }
    return Race(lambda: (empty(n, n, dtype=i32),), reference, runners, 0.3)


@workload
def black_scholes_f64() -> Race:
    n, rate, vol = size(1 << 24, 500), 0.02, 0.3

    def reference(s: Tensor, strike: Tensor, t: Tensor) -> tuple[Tensor, ...]:
        spread = vol * t.sqrt()
        d1 = ((s / strike).log() + (rate + 0.5 * vol * vol) * t) / spread

        def cdf(d: Tensor) -> Tensor:
            return 0.5 + 0.5 * torch.erf(d * math.sqrt(0.5))

        owed = strike * (-rate * t).exp()
        call = s * cdf(d1) - owed * cdf(d1 - spread)
        return call, call - s + owed

    source = cuda_source("black_scholes")

    def cuda_c(*inputs: Tensor) -> tuple[Tensor, ...]:
        import numpy

        outs = empty(n, dtype=f64), empty(n, dtype=f64)
        cuda(
            source, (n // 256,), (256,), *inputs, *outs, n, numpy.float64(rate), numpy.float64(vol)
        )
        return outs

    def make() -> tuple[Tensor, ...]:
        return (
            5 + 25 * rand(n, dtype=f64),
            1 + 99 * rand(n, dtype=f64),
            0.25 + 10 * rand(n, dtype=f64),
        )

    runners = {
        "tile": lambda *x: k.black_scholes(*x, rate, vol),
        "cuda_c": cuda_c,
        "inductor": inductor(reference),
    }
    return Race(make, reference, runners, 1e-6)


@workload
def monte_carlo() -> Race:
    n, steps = size(1 << 20, 4096), size(256, 8)
    vol = 0.3 / math.sqrt(steps)
    drift = 0.02 / steps - vol * vol / 2

    def reference(like: Tensor) -> Tensor:
        paths = 100 * (drift + vol * torch.randn(steps, n, device=like.device)).cumsum(0).exp()
        return (paths.mean(0) - 100).clamp_min(0).mean()

    def run(sincos: str) -> Runner:
        source = cuda_source("monte_carlo", SINCOS=sincos)
        return lambda out: into(
            out,
            lambda out: cuda(source, (n // 256,), (256,), out, n, 7, steps // 4, drift, vol),
        ).mean()

    runners = {
        "tile": lambda out: into(
            out, lambda out: k.monte_carlo(out, 7, steps // 4, drift, vol)
        ).mean(),
        "tile_contorted": lambda out: into(
            out, lambda out: k.monte_carlo_contorted(out, 7, steps // 4, drift, vol)
        ).mean(),
        "cuda_c": run("sincosf"),
        "cuda_c_fast_sincos": run("__sincosf"),
        "torch": reference,
    }
    return Race(lambda: (empty(n),), reference, runners, size(0.01, 0.1))


@workload
def kmeans_assign() -> Race:
    n, count = size(1 << 20, 100), size(256, 40)

    def make() -> tuple[Tensor, ...]:
        centres = rand(count, 64)
        return centres[torch.randint(count, (n,), device=DEVICE)] + 0.1 * rand(n, 64), centres

    def reference(p: Tensor, c: Tensor) -> Tensor:
        return torch.addmm((c * c).sum(1), p, c.T, alpha=-2).argmin(1)

    source = cuda_source("kmeans_assign")
    runners = {
        "tile": k.kmeans_assign,
        "cuda_c": lambda p, c: into(
            empty(n, dtype=torch.int64),
            lambda out: cuda(source, (n // 128,), (128,), p, c, out, n, count),
        ),
        "inductor": inductor(reference),
        "torch": reference,
    }
    return Race(make, reference, runners, 0)


def group_race(groups: int) -> Race:
    n = size(100_000_000, 5000)

    def fresh() -> Tensor:
        return torch.zeros(groups, device=DEVICE)

    plain = cuda_source("group_sum")
    shared = cuda_source("group_sum_shared")
    runners = {
        "tile": lambda keys, v: into(fresh(), lambda sums: k.group_sum(keys, v, sums)),
        "cuda_c": lambda keys, v: into(
            fresh(), lambda sums: cuda(plain, (up(n, 256),), (256,), keys, v, sums, n)
        ),
    }
    if groups == 100:
        runners["tile_contorted"] = lambda keys, v: into(
            fresh(), lambda sums: k.group_sum_contorted(keys, v, sums)
        )
        runners["cuda_c_shared"] = lambda keys, v: into(
            fresh(), lambda sums: cuda(shared, (2112,), (256,), keys, v, sums, n)
        )
    elif GPU:
        runners["tile_contorted"] = lambda keys, v: into(
            fresh(), lambda sums: k.group_sum_red(keys, v, sums, sums.data_ptr())
        )
    runners["torch"] = lambda keys, v: fresh().index_add_(0, keys, v)

    def make() -> tuple[Tensor, ...]:
        return (torch.randint(groups, (n,), dtype=i32, device=DEVICE), rand(n))

    return Race(
        make, lambda keys, v: fresh().double().index_add_(0, keys, v.double()), runners, 5e-3
    )


@workload
def group_sum_1m_keys() -> Race:
    return group_race(size(1_000_000, 1000))


@workload
def hash_sum_1m_keys() -> Race:
    n, groups, room = size(100_000_000, 2000), size(1_000_000, 100), size(1 << 21, 256)
    source = cuda_source("hash_sum")

    def table(insert: Runner) -> Runner:
        def run(keys: Tensor, values: Tensor) -> Tensor:
            slots, sums = (
                torch.full((room,), -1, dtype=i32, device=DEVICE),
                torch.zeros(room, device=DEVICE),
            )
            insert(keys, values, slots, sums)
            return (sums * (slots % 16)).sum()  # The same for any order of the slots.

        return run

    def make() -> tuple[Tensor, ...]:
        names = torch.randint(2**31 - 1, (groups,), dtype=i32, device=DEVICE)
        return names[torch.randint(groups, (n,), device=DEVICE)], rand(n)

    runners = {
        "tile": table(k.hash_sum),
        "tile_closure": table(k.hash_sum_closure),
        "cuda_c": table(lambda *x: cuda(source, (up(n, 256),), (256,), *x, n, room - 1)),
    }
    return Race(make, lambda keys, values: (values * (keys % 16)).sum(), runners, 1e-5)


@workload
def warp_rgb_u8() -> Race:
    n = size(4096, 32)
    cos, sin, left, top = 0.9 * math.cos(0.2), 0.9 * math.sin(0.2), 0.15 * n, -0.03 * n

    def reference(image: Tensor) -> Tensor:
        u = torch.arange(n, device=image.device, dtype=f32)
        sx, sy = cos * u - sin * u[:, None] + left, sin * u + cos * u[:, None] + top
        i, j = sy.floor().int(), sx.floor().int()
        fy, fx = (sy - sy.floor())[..., None], (sx - sx.floor())[..., None]

        def at(i: Tensor, j: Tensor) -> Tensor:
            inside = (i >= 0) & (i < n) & (j >= 0) & (j < n)
            return image[i.clamp(0, n - 1), j.clamp(0, n - 1)].float() * inside[..., None]

        upper, lower = at(i, j).lerp(at(i, j + 1), fx), at(i + 1, j).lerp(at(i + 1, j + 1), fx)
        return (upper.lerp(lower, fy) + 0.5).to(u8)

    source = cuda_source("warp_image")
    how = cos, sin, left, top
    runners = {
        "tile": lambda x: into(torch.empty_like(x), lambda out: k.warp(x, out, *how)),
        "cuda_c": lambda x: into(
            torch.empty_like(x),
            lambda out: cuda(source, (n // 32, n // 8), (32, 8), x, out, n, *how),
        ),
        "inductor": inductor(reference),
    }
    return Race(lambda: (rand(n, n, 3, dtype=u8),), reference, runners, 0.005)


def median_race(dtype: torch.dtype) -> Race:
    n = size(8192, 32)

    def reference(x: Tensor) -> Tensor:
        line = torch.arange(n, device=x.device)
        near = [(line + d).clamp(0, n - 1) for d in (-1, 0, 1)]
        rows = [[x[i[:, None], j] for j in near] for i in near]

        def middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
            return a.minimum(b).maximum(a.maximum(b).minimum(c))

        least, most = (
            lambda a, b, c: a.minimum(b).minimum(c),
            lambda a, b, c: a.maximum(b).maximum(c),
        )

        def each(f: Runner) -> list[Tensor]:
            return [f(*row) for row in rows]

        return middle(most(*each(least)), middle(*each(middle)), least(*each(most)))

    stored, computed = ("unsigned char", "int") if dtype == u8 else ("float", "float")
    source = cuda_source("median", T=stored, V=computed)
    runners = {
        "tile": k.median,
        "tile_contorted": k.median_contorted,
        "cuda_c": lambda x: into(
            torch.empty_like(x), lambda out: cuda(source, (n // 64, n // 4), (64, 4), x, out, n)
        ),
        "inductor": inductor(reference),
    }
    return Race(lambda: (rand(n, n, dtype=dtype),), reference, runners, 0)


@workload
def median3_u8() -> Race:
    return median_race(u8)


@workload
def median3_f32() -> Race:
    return median_race(f32)


@workload
def product_4x4() -> Race:
    n = size(1 << 22, 70)

    def reference(a: Tensor, b: Tensor) -> Tensor:
        return (a[..., None] * b[:, None]).sum(2)

    source = cuda_source("product_4x4")
    runners = {
        "tile": k.product4,
        "cuda_c": lambda a, b: into(
            torch.empty_like(a), lambda out: cuda(source, (n // 128,), (128,), a, b, out, n)
        ),
        "inductor": inductor(reference),
        "torch": torch.bmm,
    }
    return Race(lambda: (rand(n, 4, 4), rand(n, 4, 4)), reference, runners, 1e-5)


@workload
def solve_4x4() -> Race:
    n = size(1 << 22, 70)
    source = cuda_source("solve_4x4")

    def make() -> tuple[Any, ...]:
        a, x = rand(n, 4, 4) + 4 * torch.eye(4, device=DEVICE), rand(n, 4)
        return a, (a * x[:, None]).sum(2), [x]

    runners = {
        "tile": lambda a, b, _: k.solve4(a, b),
        "cuda_c": lambda a, b, _: into(
            torch.empty_like(b), lambda out: cuda(source, (n // 128,), (128,), a, b, out, n)
        ),
    }
    return Race(make, lambda a, b, x: x[0], runners, 1e-5)


def channels_race(dtype: torch.dtype) -> Race:
    n, pixels = size(128, 2), size(512 * 512, 320)

    def reference(x: Tensor) -> Tensor:
        return x.transpose(1, 2).contiguous()

    source = cuda_source("channels_last", T="unsigned char" if dtype == u8 else "float")
    runners = {
        "tile": k.channels_last,
        "tile_contorted": lambda x: into(
            empty(n, pixels * 3, dtype=dtype), lambda out: k.channels_last_contorted(x, out)
        ),
        "cuda_c": lambda x: into(
            empty(n, pixels, 3, dtype=dtype),
            lambda out: cuda(source, (pixels // 256, n), (256,), x, out, pixels),
        ),
        "inductor": inductor(reference),
        "torch": reference,
    }
    return Race(lambda: (rand(n, 3, pixels, dtype=dtype),), reference, runners, 0)


@workload
def nchw_to_nhwc_f32() -> Race:
    return channels_race(f32)


@workload
def nchw_to_nhwc_u8() -> Race:
    return channels_race(u8)


@workload
def row_sum_3() -> Race:
    n = size(1 << 25, 700)

    def reference(x: Tensor) -> Tensor:
        return x.sum(1)

    source = cuda_source("row_sum_3")
    runners = {
        "tile": k.row_sum3,
        "cuda_c": lambda x: into(
            empty(n), lambda out: cuda(source, (n // 256,), (256,), x, out, n)
        ),
        "inductor": inductor(reference),
        "torch": reference,
    }
    return Race(lambda: (rand(n, 3),), reference, runners, 1e-6)


def distance_race(n: int, depth: int) -> Race:
    def formula(a: Tensor, b: Tensor) -> Tensor:
        return (a[:, None] - b).square().sum(2).sqrt()

    source = cuda_source("distances", D=depth)
    runners = {
        "tile": k.distances,
        "tile_contorted": k.distances_contorted,
        "cuda_c": lambda a, b: into(
            empty(n, n), lambda out: cuda(source, (n // 16, n // 16), (16, 16), a, b, out, n)
        ),
        "inductor": inductor(formula),
        "torch": torch.cdist,  # By a matrix product, which is less exact for near points.
    }
    return Race(lambda: (rand(n, depth), rand(n, depth)), formula, runners, 2e-3)


@workload
def distances_3d() -> Race:
    return distance_race(size(8192, 40), 3)


@workload
def distances_64d() -> Race:
    return distance_race(size(4096, 40), 64)


@workload
def group_sum_100_keys() -> Race:
    return group_race(100)


@workload
def matmul_f64() -> Race:
    n = size(4096, 48)
    return Race(
        lambda: (rand(n, n, dtype=f64), rand(n, n, dtype=f64)),
        torch.mm,
        {"tile": k.dgemm, "torch": torch.mm},
        1e-6,
    )


if __name__ == "__main__":
    main()
