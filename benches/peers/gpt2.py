#!/usr/bin/env python3
"""Greedy GPT-2 at batch 1: Tile's `gpt2` against `transformers`, eager and in a CUDA graph.

Each side decodes the same number of tokens after the same prompt, and none waits for the device
between tokens. The sides take turns, and the figure is the median. Tile's last logits are first
compared with those that `transformers` gives in f32 for Tile's tokens.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel, StaticCache  # type: ignore

ROOT = Path(__file__).resolve().parents[2]
RECORD = ROOT / "tile-apps/examples/gpt2/transformers.json"
PROMPT = "Alan Turing theorized that computers would one day become"
PROMPT_TOKENS = [36235, 39141, 18765, 1143, 326, 9061, 561, 530, 1110, 1716]
TINY = dict(vocab_size=131, n_positions=300, n_embd=32, n_layer=2, n_head=2)
# The largest error of a logit, as a share of the range of the logits.
TOLERANCE = {"f32": 1e-4, "bf16": 5e-2}
FLOORS = {"eager": 5.0, "graph": 1.2}


def seeded(config: GPT2Config) -> GPT2LMHeadModel:
    """The model with the weights of `gpt2 --random`: see `seeded` in its `weights.rs`."""
    model = GPT2LMHeadModel(config)
    for name, weight in model.transformer.named_parameters():
        seed = 0
        for byte in name.encode():
            seed = (seed * 31 + byte) % 2**32
        bits = torch.arange(weight.numel()) + seed
        for _ in range(3):
            bits = (bits ^ bits >> 16) * 0x45D9F3B % 2**32
        values = (bits.double() / 2**30 - 2) / config.n_embd**0.5
        is_gain = "ln_" in name and name.endswith("weight")
        weight.data.copy_((values + float(is_gain)).view_as(weight))
    return model.eval()


def last_logits(model: GPT2LMHeadModel, tokens: list[int]) -> torch.Tensor:
    return model(torch.tensor([tokens], device=model.device)).logits[0, -1].float().cpu()


def record(real: GPT2LMHeadModel) -> None:
    """Writes what Tile's tests compare with: greedy tokens, and a sample of the last logits."""
    tiny = seeded(GPT2Config(**TINY, bos_token_id=None, eos_token_id=None))
    cases = {
        "tiny": (tiny, [i * i % 131 for i in range(254)], 6, 1),
        "real": (real, PROMPT_TOKENS, 8, 500),
    }
    lines = []
    for name, (model, prompt, count, step) in cases.items():
        tokens = list(prompt)
        for _ in range(count):
            logits = last_logits(model, tokens)
            tokens.append(int(logits.argmax()))
        sample = [round(logit, 5) for logit in logits[::step].tolist()]
        case = dict(prompt=prompt, new=tokens[len(prompt) :], step=step, logits=sample)
        lines.append(f'  "{name}": {json.dumps(case)}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def run_tile(args: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [args.tile, PROMPT, f"--tokens={args.tokens}", f"--json={report}"]
        command += ["--bf16"] * (args.dtype == "bf16") + ["--random"] * args.random
        command += ["--model", args.model] if args.model else []
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(report.read_text())


class Decoder:
    """Decodes with a cache that grows, or replays a graph over one of fixed size."""

    def __init__(self, model: GPT2LMHeadModel, count: int, is_static: bool) -> None:
        self.model, self.count, self.is_static = model, count, is_static
        room = len(PROMPT_TOKENS) + count + 3
        self.slots = torch.arange(room, device=model.device)
        self.token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        self.position = torch.zeros_like(self.token)
        self.cache: Any = StaticCache(model.config, max_cache_len=room) if is_static else None
        self.advance: Callable[[], None] = self.step
        self.start()
        if is_static and model.device.type == "cuda":
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for _ in range(3):
                    self.step()
            torch.cuda.synchronize()
            with torch.cuda.graph(graph):
                self.step()
            self.advance = graph.replay

    def start(self) -> None:
        """Takes in the prompt, and chooses the first token."""
        if self.is_static:
            self.cache.reset()
        else:
            self.cache = DynamicCache(config=self.model.config)
        prompt = torch.tensor([PROMPT_TOKENS], device=self.model.device)
        logits = self.model(prompt, past_key_values=self.cache).logits
        self.token.copy_(logits[:, -1:].argmax(-1))
        self.position.fill_(len(PROMPT_TOKENS))

    def step(self) -> None:
        # Left to itself the model would make its mask with more kernels.
        mask = (self.slots <= self.position)[None, None] if self.is_static else None
        logits = self.model(
            self.token, past_key_values=self.cache, position_ids=self.position, attention_mask=mask
        ).logits
        self.token.copy_(logits.argmax(-1))
        self.position.add_(1)

    def tokens_per_second(self) -> float:
        self.start()
        self.token.item()
        began = time.perf_counter()
        for _ in range(self.count - 1):
            self.advance()
        self.token.item()
        return (self.count - 1) / (time.perf_counter() - began)


@torch.inference_mode()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tile", default=str(ROOT / "target/release/examples/gpt2"))
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--model", help="a folder; default: openai-community/gpt2 from the hub")
    weights.add_argument("--random", action="store_true", help="seeded weights, with no download")
    parser.add_argument("--dtype", choices=TOLERANCE, default="bf16")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--record", action="store_true", help=f"only rewrite {RECORD.name}")
    args = parser.parse_args()
    if args.tokens < 2 or args.rounds < 1:
        parser.error("a timing needs 2 tokens and 1 round")

    name = args.model or "openai-community/gpt2"
    model = seeded(GPT2Config()) if args.random else GPT2LMHeadModel.from_pretrained(name).eval()
    if args.record:
        record(model)
        return 0
    model.to("cuda" if torch.cuda.is_available() else "cpu")

    ours = run_tile(args)
    want = last_logits(model, ours["tokens"][:-1])
    error = float((torch.tensor(ours["logits"]) - want).abs().max() / (want.max() - want.min()))
    print(f"Tile on {ours['device']}: its logits are off by {error:.1e} of their range")
    if not error <= TOLERANCE[args.dtype]:
        return 1

    model.to(torch.bfloat16 if args.dtype == "bf16" else torch.float32)
    peers = {side: Decoder(model, args.tokens, side == "graph") for side in FLOORS}
    rates: dict[str, list[float]] = {side: [] for side in ["tile", *peers]}
    for _ in range(args.rounds):
        rates["tile"].append(run_tile(args)["tokens_per_second"])
        for side, decoder in peers.items():
            rates[side].append(decoder.tokens_per_second())
    median = {side: statistics.median(each) for side, each in rates.items()}
    print(f"tile   {median['tile']:8.1f} tokens/s")
    for side, floor in FLOORS.items():
        ratio = median["tile"] / median[side]
        print(f"{side:6} {median[side]:8.1f} tokens/s: Tile is {ratio:.2f} times it, floor {floor}")
    print("the peers' last tokens:", {side: each.token.item() for side, each in peers.items()})
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
