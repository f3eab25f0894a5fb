//! Tile's intermediate representation, its optimiser and its reference interpreter.
