//! The control flow of a trace, as the body ran into it: blocks, jumps and variables.

use tile_ir::{Arena, InstId, Loc, Type, Value, id};

id!(
    /// Carries a value out of a construct, or round a loop.
    Var
);
id!(
    /// The end of a block or a loop.
    Label
);

/// What lies between an [`Event::Open`] and its [`Event::End`]. A value defined there is used only
/// there.
#[derive(Clone, Debug)]
pub(crate) enum Construct {
    /// Two arms, with an [`Event::Else`] between them. `only` names the arm that reaches its end, if
    /// just one does.
    If { condition: Value, only: Option<bool> },
    /// Something that a jump can leave early.
    Block(Label),
    /// Runs as [`tile_ir::Op::For`] does.
    For { exit: Label, bounds: [Value; 3], counter: Value },
    /// Runs until a jump leaves it.
    Loop(Label),
    /// The scalar region of an instruction, which is known once the region is complete.
    Closure(Option<InstId>),
}

/// One step of a trace. Values and instructions are those of the draft.
///
/// Every path sets a variable anew before it arrives where the variable is read, unless nothing in
/// the loop around that place sets it at all.
#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// A place that was kept for an event, and not needed.
    Nothing,
    Inst(InstId),
    Set(Vec<(Var, Value)>),
    /// Defines each value as what its variable holds.
    Get(Vec<(Value, Var)>),
    /// Goes to the end of a construct around it.
    Jump(Label),
    Open(Construct, Loc),
    Else,
    End,
}

/// A whole trace.
#[derive(Debug, Default)]
pub(crate) struct Record {
    pub events: Vec<Event>,
    pub vars: Arena<Var, Type>,
    /// How many labels there are.
    pub labels: usize,
    /// The loops, and the positions among the values that they carry, that become a `usize`.
    pub carried_usizes: Vec<(Label, usize)>,
    /// A variable that a closure has changed since the last iteration of a loop ended.
    pub changed_capture: Option<&'static str>,
}
