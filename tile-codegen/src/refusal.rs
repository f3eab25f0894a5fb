//! Why an access misses a fast path, and what the user can do about it. `explain()` prints these.

use std::fmt;

macro_rules! refusals {
    ($($name:ident: $reason:literal, $remedy:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Refusal { $($name,)* }

        impl Refusal {
            #[cfg(test)]
            pub const ALL: &[Refusal] = &[$(Refusal::$name,)*];

            fn text(self) -> (&'static str, &'static str) {
                match self { $(Refusal::$name => ($reason, $remedy),)* }
            }
        }
    };
}

refusals! {
    // What a tensor map cannot describe.
    NotMatrix: "the tile is not a matrix of numbers", "index two axes by spans";
    Masked: "it has a mask", "leave the mask out where the tensor's own bounds do";
    Gathered: "its indices are not one span for each axis of the tile",
        "index by spans where the rows are adjacent";
    NoUnitStride: "no axis of the tile has a stride of 1", "make the tensor contiguous";
    Misaligned: "its rows do not start at multiples of 16 bytes", "pad the rows to such a pitch";
    UnalignedStart: "its span may start between multiples of 16 bytes",
        "compute the start as a multiple of the span's length";
    Unmappable: "the view is empty, reversed or too large for a tensor map",
        "pass a forward view with at most 5 axes, of at most 2^30 positions";
    OddTile: "the tile is not a multiple of 8 rows of 32 bytes", "round its sizes up";
    NonZeroFill: "its fill is not zero", "load with zeros, and select afterwards";
    RaggedRowEnd: "its rows do not end at multiples of 16 bytes", "store to padded rows";
    NegativeIndex: "an index may be negative", "clamp the span's start with `max(0)`";

    // What keeps a load from a producer warp.
    Schedule: "the schedule has no producer warp", "use `Schedule::Roles` or a later one";
    TooManyWarps: "a producer warp does not fit beside 32 others", "use at most 16 warps";
    Lists: "the kernel takes a list of tensors", "launch it once for each";
    TooFewRegisters: "a producer warp would take registers that the accumulators need",
        "use smaller tiles or 4 warps";
    TooManyExits: "the kernel has too many returns and assertions", "merge their conditions";
    PositionFromTile: "its position depends on a dot, a float reduction, a carried tile or a `&mut` tensor",
        "compute it from scalars, spans and read-only tables";
    ControlFromTile: "a branch, loop or return before it depends on a dot, a float reduction or a `&mut` tensor",
        "decide from scalars and read-only tables";
    NothingInLoop: "no load in a loop needs a producer warp", "none is needed";
    GivesPosition: "another load's position or condition depends on it", "none is needed";

    // What keeps a load from any pipeline.
    Written: "the kernel may store to its tensor before it", "read one tensor and write another";
    Synchronized: "its tensor is `&mut`, and the kernel may synchronise by atomics or inline PTX",
        "pass the tensor as `&`";
    PositionUnknownAhead: "its position depends on the previous iteration's results",
        "compute it from the counter, carried scalars and read-only tables";
    MayNotRun: "it is not known ahead whether it runs", "load before the branch";
    OneStage: "there is one stage", "use 2 or more";
    OuterLoop: "its loop holds another loop", "none is needed unless the inner loop is short";
    Realigned: "its loop has misaligned rows", "pad the rows to a multiple of 16 bytes";
    ComputeBound: "its loop waits for arithmetic, and not for memory", "none is needed";
    Stencil: "its tensor is also loaded at neighbouring positions", "none is needed";
    TooLarge: "its loop's tiles would take too many registers", "use smaller tiles or more warps";

    // What keeps a store from TMA.
    StoreMayRepeat: "two iterations may write the same place", "index one axis by the loop's own span";
    OtherAccess: "the kernel has another access to its tensor", "write to a tensor of its own";
    NotAccumulator: "the tile is not in the layout of a dot's result", "none is needed";
    NoRoom: "the stages leave no shared memory for it", "use fewer stages";
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (reason, remedy) = self.text();
        write!(f, "{reason} (remedy: {remedy})")
    }
}

/// `Ok` if the condition holds.
pub fn require(holds: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(otherwise) }
}

#[cfg(test)]
mod tests;
