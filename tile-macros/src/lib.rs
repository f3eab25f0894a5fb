//! The attribute macros of Tile.
