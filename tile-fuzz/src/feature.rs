//! The ways in which a generated loop differs from a plain matmul or attention loop.

macro_rules! features {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Something that a pipeliner must handle in a loop.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Feature {
            $($(#[$doc])* $name,)*
        }

        impl Feature {
            /// Every feature.
            pub const ALL: &[Feature] = &[$(Feature::$name),*];
        }
    };
}

features! {
    /// The position is carried, and advances by no constant.
    IrregularPosition,
    /// The position is carried, and each block's entry in a table names the next block.
    LinkedPosition,
    /// Each iteration loads its position from a table.
    TablePosition,
    /// The position is an integer reduction of a small table.
    ReducedPosition,
    /// Each iteration gathers its rows through a table, as paged attention does.
    PagedRows,
    /// An operand's rows are gathered once for all iterations, as an expert's tokens are.
    RoutedRows,
    /// Gathered rows have a mask.
    RowMask,
    /// A table says which block of an operand a program takes, as for an expert's weights.
    TableStart,
    /// A table says how many iterations a program makes.
    TableEnd,
    /// A loop over a convolution's taps holds the loop over its channels.
    Nested,
    /// The loop is under an `If`.
    UnderIf,
    /// The dots and their loads are under an `If` in the loop.
    HoldsIf,
    /// Some programs exit before the loop.
    ExitBefore,
    /// Some programs exit in the loop.
    ExitInside,
    /// Some programs exit after the loop.
    ExitAfter,
    /// A `While` that tests at its end, and has no `If` inside.
    DoWhile,
    /// The `While` that Rust's `while` becomes.
    While,
    /// The `While` that a `for` with a `break` becomes.
    ForWithBreak,
    /// A condition compares the iteration's number with a scalar.
    ScalarCondition,
    /// A condition comes from a table.
    TableCondition,
    /// A condition comes from a reduction of the accumulator.
    AccumulatorCondition,
    /// Each iteration loads a scalar that feeds no dot.
    ScalarLoad,
    /// The same for a row vector.
    RowLoad,
    /// The same for a column vector.
    ColumnLoad,
    /// The same for a whole tile.
    TileLoad,
    /// What one iteration loads, the next one uses.
    CarriedLoad,
    /// Each product is scaled into a second accumulator.
    ScaledProduct,
    /// The loop has no dot.
    NoDot,
    /// Three dots, as for the gradient of attention's queries.
    ThreeDots,
    /// Four dots, as for the gradients of attention's keys and values.
    FourDots,
    /// One tile is both the keys and the values.
    KeysAreValues,
    /// The values are a slice of the keys' columns.
    ValuesSliceKeys,
    /// An operand's load has a fill other than zero.
    NonZeroFill,
    /// An operand is mutable, and is stored to after the loop.
    StoreAfter,
    /// A side of the product is 48, 80, 96, 160 or 192.
    UnevenSide,
    /// The loop is split among blocks.
    Split,
    /// The left operand has one row.
    OneRow,
}
