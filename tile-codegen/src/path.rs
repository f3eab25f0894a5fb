//! Names for the branches of lowering, so that tests can prove that they reached each one.

macro_rules! paths {
    ($($path:ident,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Path { $($path,)* }

        /// Every name that [`Output::paths`](crate::Output::paths) can hold.
        pub const PATHS: &[&str] = &[$(stringify!($path),)*];
    };
}

paths! {
    LoadScalar,
    LoadVector,
    LoadWidened,
    LoadReused,
    LoadRagged,
    StoreScalar,
    StoreVector,
    StoreRagged,
    AddressWide,
    AtomicNative,
    AtomicLoop,
    ShareFromOwners,
    GlobalBarrier,
    ConvertSelect,
    ConvertShared,
    ConvertRounds,
    ReshapeRegisters,
    ReshapeShared,
    Slice,
    Concat,
    GatherShuffle,
    GatherShared,
    Scatter,
    FoldRegisters,
    FoldLanes,
    FoldWarps,
    FoldOrdered,
    Scan,
    DotHalf,
    DotHalfTuring,
    DotTf32,
    DotInt8,
    DotFp8,
    DotFma,
    OperandRegisters,
    OperandStaged,
    OperandHoisted,
    Ldmatrix,
    LdmatrixTransposed,
    RingAsync,
    RingSync,
    RingOneSlot,
    CounterWide,
    InlinePtx,
    MaskSkipped,
    WgmmaShared,
    WgmmaRegisters,
    WgmmaTransposed,
    WgmmaLingers,
    StreamLoad,
    StreamStore,
    Stmatrix,
    PersistentPlain,
    PersistentBanded,
    PersistentPaired,
    Turns,
}
