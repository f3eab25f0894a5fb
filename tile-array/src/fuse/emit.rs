//! Traces the kernel of a spec.
//!
//! Its tiles have an axis for each tiled variable. It takes one pass over the reduced variables for each stage of
//! reductions, and a last one if it writes anything of their size.

use super::lower::{Expr, Role};
use super::spec::{Spec, stages};
use super::tiles::grid_order;
use crate::graph::{Map, lock, number, wide};
use rustc_hash::FxHashMap;
use std::sync::{Arc, LazyLock, Mutex};
use tile::Result;
use tile::dynamic::{
    self, AnyTile, AtomicOp, BinaryOp, CompareOp, Constant, Dim, ElemType, Kernel, MathOp, Param,
};

/// Equal specs share one.
pub fn kernel(spec: Spec) -> Result<Arc<Kernel>> {
    static KNOWN: LazyLock<Mutex<FxHashMap<Spec, Arc<Kernel>>>> = LazyLock::new(Mutex::default);
    let mut known = lock(&KNOWN);
    if let Some(kernel) = known.get(&spec) {
        return Ok(kernel.clone());
    }
    let own = spec.clone();
    let kernel = Arc::new(dynamic::kernel(&spec.name, spec.signature.clone(), move || body(&own))?);
    Ok(known.entry(spec).or_insert(kernel).clone())
}

type Step<'a> = dyn Fn(AnyTile, Vec<AnyTile>) -> Vec<AnyTile> + 'a;

/// A run-time loop over the starts of a variable's tiles.
#[tile::func]
fn fold(dim: Dim, size: &dyn Fn() -> usize, first: Vec<AnyTile>, step: &Step) -> Vec<AnyTile> {
    let mut carried = first;
    for start in dim.starts(size()) {
        carried = step(start, carried);
    }
    carried
}

#[derive(Clone)]
struct Scope<'a> {
    spec: &'a Spec,
    /// The variable of each axis of a tile.
    tiled: Vec<usize>,
    positions: Vec<Option<AnyTile>>,
    values: Vec<Option<AnyTile>>,
}

fn body(spec: &Spec) {
    let tiled = (0..spec.axes.len())
        .filter(|&var| spec.axes[var].tile > 1 && spec.axes[var].role != Role::Depth)
        .collect();
    let mut scope = Scope {
        spec,
        tiled,
        positions: vec![None; spec.axes.len()],
        values: vec![None; spec.exprs.len()],
    };
    let order = grid_order(&spec.axes);
    let (own, shared) = order.split_at(if order.len() > 3 { 2 } else { order.len() });
    for (axis, &var) in own.iter().enumerate() {
        scope.start(var, Dim(var).program_start(spec.axes[var].tile, axis));
    }
    let mut rest = (!shared.is_empty()).then(|| Dim(spec.axes.len()).program_start(1, 2));
    for &var in shared {
        scope.positions[var] = rest.map(|rest| rest.binary(BinaryOp::Rem, Dim(var).len()));
        rest = rest.map(|rest| rest.binary(BinaryOp::Div, Dim(var).len()));
    }

    let mut reduced =
        Vec::from_iter((0..spec.axes.len()).filter(|&var| spec.axes[var].role == Role::Reduced));
    reduced.sort_by_key(|&var| spec.axes[var].tile > 1);
    let stages = stages(&spec.exprs);
    let along = reduced.last().copied();
    if let Some(whole) = along.filter(|&var| spec.axes[var].is_whole) {
        scope.start(whole, index(0));
        reduced.clear();
    }
    for stage in 1..=stages.iter().copied().max().unwrap_or(0) {
        let folds = spec.exprs.iter().enumerate().filter_map(|(at, expr)| match *expr {
            Expr::Reduce(op, terms) if stages[at] == stage => Some((at, op, terms)),
            _ => None,
        });
        scope.reduce(&Vec::from_iter(folds), &reduced, along.unwrap_or_default());
    }
    let is_full =
        |at: usize| reduced.iter().any(|var| scope.dims(spec.writes[at].tensor).contains(var));
    let (full, once): (Vec<_>, Vec<_>) = (0..spec.writes.len()).partition(|&at| is_full(at));
    // Every load goes before the first store, which would hold back those after it.
    let write = |scope: &mut Scope, writes: &[usize]| {
        writes.iter().for_each(|&at| _ = scope.value(spec.writes[at].value));
        writes.iter().for_each(|&at| scope.write(at));
    };
    if !full.is_empty() {
        scope.sweep(&reduced, Vec::new(), &|scope, none| {
            write(scope, &full);
            none
        });
    }
    write(&mut scope, &once);
}

fn index(value: usize) -> AnyTile {
    AnyTile::constant(Constant::int(ElemType::I64, value as i128))
}

fn identity(op: BinaryOp, elem: ElemType) -> AnyTile {
    AnyTile::constant(match op {
        BinaryOp::Min if elem.is_int() => Constant::int(elem, elem.int_range().1),
        BinaryOp::Max if elem.is_int() => Constant::int(elem, elem.int_range().0),
        BinaryOp::Min => number(elem, f64::INFINITY),
        BinaryOp::Max => number(elem, f64::NEG_INFINITY),
        _ => number(elem, matches!(op, BinaryOp::Mul | BinaryOp::And).into()),
    })
}

impl<'a> Scope<'a> {
    fn sides(&self, keeps: impl Fn(usize) -> bool) -> Vec<usize> {
        self.tiled
            .iter()
            .map(|&var| if keeps(var) { self.spec.axes[var].tile } else { 1 })
            .collect()
    }

    fn start(&mut self, var: usize, start: AnyTile) {
        let tile = self.spec.axes[var].tile;
        let within = || {
            start.binary(BinaryOp::Add, AnyTile::arange(tile)).reshape(&self.sides(|it| it == var))
        };
        self.positions[var] = Some(if tile == 1 { start } else { within() });
    }

    fn position(&self, var: usize) -> AnyTile {
        self.positions[var].expect("a variable is used only within its loop")
    }

    fn is_present(&self, var: usize) -> AnyTile {
        self.position(var).compare(CompareOp::Lt, Dim(var).len())
    }

    fn tensor(&self, tensor: usize) -> (ElemType, &'a [usize]) {
        match &self.spec.signature.params[tensor] {
            Param::Input(elem, dims) | Param::Output(elem, dims) => (*elem, dims),
            Param::Scalar(_) => unreachable!("the tensors come first"),
        }
    }

    fn dims(&self, tensor: usize) -> &'a [usize] {
        self.tensor(tensor).1
    }

    fn indices(&mut self, tensor: usize, computed: &[usize]) -> Vec<AnyTile> {
        match computed {
            [] => self.dims(tensor).iter().map(|&var| self.position(var)).collect(),
            _ => computed.iter().map(|&it| self.value(it)).collect(),
        }
    }

    /// Loops over some variables, from the outermost, and carries some tiles.
    fn sweep(
        &mut self,
        vars: &[usize],
        carried: Vec<AnyTile>,
        step: &dyn Fn(&mut Scope, Vec<AnyTile>) -> Vec<AnyTile>,
    ) -> Vec<AnyTile> {
        let Some((&var, inner)) = vars.split_first() else { return step(self, carried) };
        fold(Dim(var), &|| self.spec.axes[var].tile, carried, &|start, carried| {
            let mut scope = self.clone();
            scope.start(var, start);
            scope.sweep(inner, carried, step)
        })
    }

    /// The reductions of one stage, whose tiles run `along` a variable. Without `loops`, one tile holds all of that.
    fn reduce(&mut self, folds: &[(usize, BinaryOp, usize)], loops: &[usize], along: usize) {
        let axis = self
            .tiled
            .iter()
            .position(|&var| var == along)
            .expect("the innermost reduced variable is tiled");
        let (all, kept) = (self.sides(|_| true), self.sides(|var| var != along));
        let folded = |scope: &mut Scope, &(_, op, terms): &(usize, BinaryOp, usize)| {
            let terms = scope.value(terms);
            scope
                .is_present(along)
                .select(terms, identity(op, terms.elem()))
                .broadcast(&all)
                .reduce(op, axis)
        };
        let totals = if loops.is_empty() {
            folds.iter().map(|it| folded(self, it)).collect()
        } else {
            let first = folds
                .iter()
                .map(|&(at, op, _)| identity(op, self.elem(at)).broadcast(&kept))
                .collect();
            self.sweep(loops, first, &|scope, totals| {
                folds
                    .iter()
                    .zip(totals)
                    .map(|(it, total)| total.binary(it.1, folded(scope, it)))
                    .collect()
            })
        };
        folds.iter().zip(totals).for_each(|(it, total)| self.values[it.0] = Some(total));
    }

    /// The type in which an expression is held.
    fn elem(&self, at: usize) -> ElemType {
        wide(match self.spec.exprs[at] {
            Expr::Position(_) | Expr::Number(_) => ElemType::I64,
            Expr::Literal(value) => value.elem,
            Expr::Scalar(_, elem) => elem,
            Expr::Map(_, ref types, _) => types[0],
            Expr::Load(tensor, _) | Expr::Dot(tensor, _) => self.tensor(tensor).0,
            Expr::Reduce(_, terms) => self.elem(terms),
        })
    }

    fn value(&mut self, at: usize) -> AnyTile {
        if let Some(known) = self.values[at] {
            return known;
        }
        let spec = self.spec;
        let value = match spec.exprs[at] {
            Expr::Position(var) => self.position(var),
            Expr::Literal(value) => AnyTile::constant(value),
            Expr::Number(number) => AnyTile::param(spec.first_number + number),
            Expr::Scalar(scalar, elem) => {
                let bits = match spec.has_table {
                    true => AnyTile::load(spec.first_scalar, &[index(scalar)]),
                    false => AnyTile::param(spec.first_scalar + scalar).bitcast(ElemType::U64),
                };
                if elem.is_float() {
                    bits.cast(elem.unsigned()).bitcast(elem)
                } else {
                    bits.cast(elem)
                }
            }
            Expr::Map(ref map, ref types, ref operands) => {
                apply(map, types, &Vec::from_iter(operands.iter().map(|&it| self.value(it))))
            }
            Expr::Load(tensor, ref computed) => {
                AnyTile::load(tensor, &self.indices(tensor, computed))
            }
            Expr::Dot(a, b) => self.product(at, [a, b]),
            Expr::Reduce(..) => unreachable!("its stage came earlier"),
        };
        *self.values[at].insert(value.cast(wide(value.elem())))
    }

    fn product(&self, at: usize, operands: [usize; 2]) -> AnyTile {
        let (depth, zeros) =
            (self.spec.axes.len() - 1, AnyTile::constant(number(self.elem(at), 0.0)));
        let tile = self.spec.axes[depth].tile;
        fold(Dim(depth), &|| tile, vec![zeros.broadcast(&self.sides(|_| true))], &|start, sums| {
            let along = start.binary(BinaryOp::Add, AnyTile::arange(tile));
            let [a, b] =
                [(operands[0], [1, tile]), (operands[1], [tile, 1])].map(|(tensor, sides)| {
                    let index = |&var: &usize| {
                        if var == depth { along.reshape(&sides) } else { self.position(var) }
                    };
                    AnyTile::load(tensor, &Vec::from_iter(self.dims(tensor).iter().map(index)))
                });
            vec![sums[0].add_dot(a, b)]
        })[0]
    }

    fn write(&mut self, at: usize) {
        let write = &self.spec.writes[at];
        let (elem, dims) = self.tensor(write.tensor);
        let (value, indices) = (
            self.value(write.value).cast(elem),
            self.indices(write.tensor, write.indices.as_deref().unwrap_or_default()),
        );
        if write.indices.is_none() {
            let is_scalar = !self.tiled.iter().any(|var| dims.contains(var));
            return if is_scalar { value.reshape(&[]) } else { value }
                .store(write.tensor, &indices);
        }
        let all = AnyTile::constant(Constant::int(ElemType::Bool, 1));
        let mask = self
            .tiled
            .iter()
            .fold(all, |mask, &var| mask.binary(BinaryOp::And, self.is_present(var)));
        value.atomic(AtomicOp::Add, write.tensor, &indices, mask);
    }
}

/// `types` has that of the result, and then those of the operands.
fn apply(map: &Map, types: &[ElemType], operands: &[AnyTile]) -> AnyTile {
    // What tells numbers apart sees them rounded, as they would be if they were stored.
    let rounded =
        || Vec::from_iter(operands.iter().zip(&types[1..]).map(|(it, &elem)| it.cast(elem)));
    match *map {
        Map::Unary(op) => operands[0].unary(op),
        Map::Binary(op) => operands[0].binary(op, operands[1]),
        Map::Compare(op) => rounded()[0].compare(op, rounded()[1]),
        // Its fast form is right to more digits than a float of 16 bits has, and compiles far sooner.
        Map::Math(op) => {
            AnyTile::math(op, op == MathOp::Sigmoid && types[0].bytes() <= 2, operands)
        }
        Map::Select => operands[0].select(operands[1], operands[2]),
        Map::Cast => operands[0].cast(types[0]),
        Map::Function(ref function) => AnyTile::map(&rounded(), &*function.body),
    }
}
