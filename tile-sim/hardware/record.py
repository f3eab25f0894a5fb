"""Runs every probe on a GPU, and writes the records that the simulator is tested against.

It needs an sm_90 or later card and its driver, and no Python package.

    python3 record.py --output records.txt
    python3 record.py --ptxas path/to/ptxas     # only checks that the probes assemble

The file has one record per line, with bytes in little-endian hexadecimal:

    tile-sim-records VERSION
    device NAME
    inputs SET BYTES_PER_THREAD HEX
    probe SET RESULT_TYPE BYTES_PER_THREAD HEX PTX
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

from probes import Probe, all_probes, input_sets

FORMAT_VERSION = 1
INPUT_BYTES = 40
OUTPUT_BYTES = 16
SHARED_BYTES = 512
WARP = 32


def module_text(probe: Probe) -> str:
    """The PTX module that runs a probe."""
    frame = Path(__file__).with_name("probe.ptx").read_text()
    return frame.replace("// PROBE", probe.ptx)


class Gpu:
    """The first CUDA device, through the driver's C interface."""

    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.device = ctypes.c_int()
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(self.device), 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self.device)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        """Calls a driver function, and raises if it fails."""
        status = getattr(self.driver, name)(*arguments)
        if status != 0:
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    def describe(self) -> str:
        """The card's name and the driver's CUDA version."""
        name, version = ctypes.create_string_buffer(256), ctypes.c_int()
        self.call("cuDeviceGetName", name, len(name), self.device)
        self.call("cuDriverGetVersion", ctypes.byref(version))
        return f"{name.value.decode()}, CUDA {version.value // 1000}.{version.value % 1000 // 10}"

    def allocate(self, size: int) -> ctypes.c_uint64:
        """The address of `size` new bytes on the device."""
        address = ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
        return address

    def launch(self, ptx: str, shape: tuple[int, int, int], buffers: list[ctypes.c_uint64]) -> None:
        """Runs the entry `probe` to its end. `shape` is blocks, threads and shared bytes."""
        blocks, threads, shared = shape
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"probe")
        params = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, shared, None, params, None)
        self.call("cuCtxSynchronize")
        self.call("cuModuleUnload", module)

    def run(self, probe: Probe, rows: list[bytes]) -> bytes:
        """Runs one thread per row of input, and returns the output words that the probe sets."""
        data = b"".join(row.ljust(INPUT_BYTES, b"\0") for row in rows)
        result = ctypes.create_string_buffer(OUTPUT_BYTES * len(rows))
        inputs, outputs = self.allocate(len(data)), self.allocate(len(result))
        self.call("cuMemcpyHtoD_v2", inputs, data, ctypes.c_size_t(len(data)))
        self.launch(module_text(probe), (len(rows) // WARP, WARP, SHARED_BYTES), [inputs, outputs])
        self.call("cuMemcpyDtoH_v2", result, outputs, ctypes.c_size_t(len(result)))
        self.call("cuMemFree_v2", inputs)
        self.call("cuMemFree_v2", outputs)
        starts = range(0, len(result), OUTPUT_BYTES)
        return b"".join(result.raw[start : start + 4 * probe.words] for start in starts)


def record(output: Path) -> None:
    """Runs the probes and writes their records."""
    gpu, sets = Gpu(), input_sets()
    lines = [f"tile-sim-records {FORMAT_VERSION}", f"device {gpu.describe()}"]
    lines += [f"inputs {name} {len(rows[0])} {b''.join(rows).hex()}" for name, rows in sets.items()]
    for probe in all_probes():
        try:
            result = gpu.run(probe, sets[probe.inputs])
        except RuntimeError as error:
            sys.exit(f"{probe.ptx}\n{error}")
        head = f"probe {probe.inputs} {probe.result} {4 * probe.words}"
        lines.append(f"{head} {result.hex()} {probe.ptx}")
    output.write_text("\n".join(lines) + "\n")
    print(f"recorded {len(all_probes())} probes on {gpu.describe()}")


def assemble(ptxas: Path) -> None:
    """Exits with the complaints of ptxas if it refuses a probe."""
    complaints = []
    with tempfile.TemporaryDirectory() as folder:
        for probe in all_probes():
            Path(folder, "probe.ptx").write_text(module_text(probe))
            command = [str(ptxas.resolve()), "-arch=sm_90", "probe.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                complaints.append(f"{probe.ptx}\n{done.stderr}")
    if complaints:
        sys.exit("\n".join(complaints))
    print(f"{len(all_probes())} probes assemble")


def main() -> None:
    """Does what the command line asks."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--output", type=Path, help="the records file to write")
    action.add_argument("--ptxas", type=Path, help="assemble with this ptxas, without a GPU")
    arguments = parser.parse_args()
    if arguments.ptxas:
        assemble(arguments.ptxas)
    else:
        record(arguments.output)


if __name__ == "__main__":
    main()
