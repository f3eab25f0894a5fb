//! Tile's devices, arrays, launches and autotuner.
