"""Runs every wgmma probe on a GPU, and writes the records that the simulator is tested against.

It needs an sm_90 card and its driver, and no Python package.

    python3 record_wgmma.py --output wgmma_records.txt

After a line with the format's version and one with the device, each line of the file has a probe's
output in hexadecimal, and then the probe.
"""

import argparse
import ctypes
from pathlib import Path

from record import Gpu

FORMAT_VERSION = 1
THREADS = 128
SHARED_BYTES = 32 * 1024
FIELDS = ["$KEEP", "$SET", "$A", "$B", "$FORM"]


def module_text(probe: str) -> str:
    """The PTX module that runs a probe."""
    text = Path(__file__).with_name("wgmma.ptx").read_text()
    for name, field in zip(FIELDS, probe.split(" ", len(FIELDS) - 1), strict=True):
        text = text.replace(name, field)
    for count in (32, 64):
        registers = ", ".join(f"%d{index}" for index in range(count))
        text = text.replace(f"$D{count}", f"{{{registers}}}")
    return text


def run(gpu: Gpu, probe: str) -> bytes:
    """One word for each thread."""
    result = ctypes.create_string_buffer(4 * THREADS)
    outputs = gpu.allocate(len(result))
    gpu.launch(module_text(probe), (1, THREADS, SHARED_BYTES), [outputs])
    gpu.call("cuMemcpyDtoH_v2", result, outputs, ctypes.c_size_t(len(result)))
    gpu.call("cuMemFree_v2", outputs)
    return result.raw


def main() -> None:
    """Runs the probes and writes their records."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, required=True, help="the records file to write")
    output = parser.parse_args().output
    listing = Path(__file__).with_name("wgmma_probes.txt").read_text().splitlines()
    probes = [line for line in listing if line and not line.startswith("#")]
    gpu = Gpu()
    lines = [f"tile-sim-wgmma-records {FORMAT_VERSION}", f"device {gpu.describe()}"]
    lines += [f"{run(gpu, probe).hex()} {probe}" for probe in probes]
    output.write_text("\n".join(lines) + "\n")
    print(f"recorded {len(probes)} probes on {gpu.describe()}")


if __name__ == "__main__":
    main()
