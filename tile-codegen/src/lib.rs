//! Tile's code generator, from IR to PTX.
