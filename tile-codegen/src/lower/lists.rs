//! Lists of tensors: one launch for tensors of many lengths, often called multi-tensor apply.
//!
//! The grid is the members' grids one after another, on axis 0. Lengths of 5, 0 and 9 in tiles of 4 give:
//!
//! ```text
//! block        0 1 2 3 4      row   first  programs  len
//! member       0 0 2 2 2       0      0       2       5
//! program_id   0 1 0 1 2       1      2       0       0
//!                              2      2       3       9
//! ```
//!
//! A block finds its row by binary search, and reads from it what would otherwise be parameters. The
//! rest of lowering sees an ordinary tensor, and guards each access by that tensor's own length.

use super::Lowerer;
use crate::analysis::range::Range;
use crate::facts::{ListFacts, MAX_BLOCKS};
use crate::output::{Param, TableColumn};
use crate::thread::{Class, Node, Opcode, Operand, Reg, Space, Ty, Val};
use tile_ir::{CompareOp, ElemType};

const COLUMN_BYTES: usize = 8;

/// The member that this block works on.
#[derive(Clone, Copy)]
pub(super) struct Member {
    /// Its position, in 32 bits.
    index: Reg,
    /// The address of its row.
    row: Reg,
}

impl Lowerer<'_> {
    /// Finds the last row whose first program is not after this block. That one has programs, since
    /// a row without any starts where the next does. The grid is not folded.
    pub(super) fn find_member(&mut self, lists: &ListFacts) {
        let table = self.param(Param::Table, Class::B64);
        let table = self.b.op(Opcode::CvtaToGlobal, &[table.into()]);
        let row_bytes = (TableColumn::Addresses as usize + lists.tensors.len()) * COLUMN_BYTES;
        let row_of = |this: &mut Self, index: Val| {
            let row = this.b.op(Opcode::MadWide, &[index, Val::Imm(row_bytes as i64), table]);
            this.b.reg(row, Class::B64)
        };
        let block = self.block_id(0);
        let block = self.b.narrow(block);
        let members = self.param(Param::Members, Class::B32);

        // The row is among the `left` from `low` on.
        let low = self.b.variable(Val::Imm(0), Class::B32);
        let left = self.b.variable(members.into(), Class::B32);
        self.b.open(true);
        self.b.settle(&[low, left]);
        let half = self.b.op(Opcode::Shr(Ty::U32), &[left.into(), Val::Imm(1)]);
        let middle = self.b.op(Opcode::Add(Ty::S32), &[low.into(), half]);
        let row = row_of(self, middle);
        let first = self.column(row, TableColumn::FirstProgram as usize, Class::B32);
        let is_reached = self.b.integer_compare(CompareOp::Le, ElemType::I32, first.into(), block);
        let next_low = self.b.op(Opcode::Selp(Ty::B32), &[middle, low.into(), is_reached]);
        let next_left = self.b.op(Opcode::Sub(Ty::S32), &[left.into(), half]);
        let again = self.b.integer_compare(CompareOp::Gt, ElemType::I32, next_left, Val::Imm(1));
        let again = self.b.reg(again, Class::Pred);
        self.b.assign(&[low, left], &[next_low, next_left]);
        let body = self.b.close();
        self.b.push(Node::Loop { body, again });
        self.b.settle(&[low]);

        let row = row_of(self, low.into());
        self.member = Some(Member { index: low, row });
        let first = self.column(row, TableColumn::FirstProgram as usize, Class::B32);
        let position = self.b.op(Opcode::Sub(Ty::S32), &[block, first.into()]);
        let position = self.b.described(position, Range::new(0, MAX_BLOCKS[0] - 1), 0);
        let programs = self.column(row, TableColumn::Programs as usize, Class::B32);
        let programs = self.b.atom(programs, Range::new(1, MAX_BLOCKS[0]), 0);
        let (zero, one) = (Val::Imm(0), Val::Imm(1));
        self.programs = Some(([position, zero, zero], [programs, one, one]));
    }

    /// The low 32 or 64 bits of a parameter, if each member has its own.
    pub(super) fn member_param(&mut self, param: Param, class: Class) -> Option<Reg> {
        let (lists, Member { index, row }) = (self.plan.facts.lists.as_ref()?, self.member?);
        let column = match param {
            Param::Scalar(id) if id == lists.index && class == Class::B32 => return Some(index),
            Param::Scalar(id) if id == lists.index => {
                return Some(self.b.pure(Opcode::Cvt(Ty::U64, Ty::U32), &[index.into()]));
            }
            Param::Extent(id) if id == lists.len => TableColumn::Len as usize,
            Param::Address(id) => {
                TableColumn::Addresses as usize
                    + lists.tensors.iter().position(|&list| list == id)?
            }
            _ => return None,
        };
        Some(self.column(row, column, class))
    }

    /// Nothing writes the table during a launch, so a read of it may move or be shared.
    fn column(&mut self, row: Reg, column: usize, class: Class) -> Reg {
        let place = Operand::Global(row, (column * COLUMN_BYTES) as i64);
        self.b.pure(Opcode::Ld(Space::ReadOnly, class.into()), &[place])
    }
}
