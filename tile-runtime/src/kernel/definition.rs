//! What `#[tile::jit]` tells the runtime about a kernel. Only its expansions use this.

pub use super::config::{Config, ShowConfig, Sizes};
pub use super::rule::{Mentions, Rule, RuleScope};
pub use crate::kernel::cache::Cache;
pub use crate::knobs::schedule;
// Unlike `TypeId::of` it takes a closure that borrows, which the library can then refuse in its own words.
pub use typeid::of as type_id;

use crate::Arg;
use std::any::TypeId;
use tile_ir::{Kernel, Request};

/// All that the instances of a kernel's function share. It lives in a static.
pub struct Definition {
    /// The function's name.
    pub name: &'static str,
    /// The full name of its `Config`, which tells it from its namesakes.
    pub config_name: fn() -> &'static str,
    /// Its `Dim` and `const` parameters, in the order declared.
    pub generics: &'static [Generic],
    /// Its parameters, in the order declared. In a call, extra arguments for generics follow them, and
    /// then the members of lists.
    pub params: &'static [Param],
    /// The fields of its `Config`. Its `const` parameters come first, and then the knobs.
    pub fields: &'static [Generic],
    /// The fields that `configs` gives. Their lists of candidates are its columns.
    pub listed: &'static [usize],
    /// The candidates for each field.
    pub candidates: fn() -> Vec<Vec<usize>>,
    /// Whether an attribute gives `schedule`, which pins it.
    pub names_schedule: bool,
    /// The text of each `name = expression` in `derive`.
    pub derived: &'static [&'static str],
    /// The text of `grid`, or none.
    pub grid: &'static str,
    /// Whether it has `fast_math`.
    pub fast_math: bool,
    /// Whether the tuner compares its candidates' outputs.
    pub compare: bool,
    /// The tensors that it leaves out of that.
    pub ignored: &'static [&'static str],
    /// By how much outputs may differ, if it says.
    pub tolerance: Option<f64>,
    /// Its variants and the tuner's winners.
    pub cache: Cache,
    /// What stands for the functions of its instance, if it was made at run time.
    pub generated: Option<Box<dyn Generated>>,
}

/// A kernel that has no function.
pub trait Generated: Send + Sync {
    /// As [`Instance::evaluate`].
    fn evaluate(&self, scope: &Scope) -> Evaluated;
    /// As [`Instance::trace`].
    fn trace(&self, request: &Request) -> tile_ir::Result<Kernel>;
}

/// A name for a definition that is made at run time.
pub(crate) fn leaked(text: &str) -> &'static str {
    text.to_owned().leak()
}

impl Definition {
    /// One that has no function. Its fields are the `tuned` ones and then the knobs, with a list of candidates for each.
    pub(crate) fn generated(
        name: &str,
        generics: Vec<Generic>,
        params: Vec<Param>,
        (tuned, lists): (Vec<Generic>, Vec<Vec<usize>>),
        source: Box<dyn Generated>,
    ) -> Definition {
        let knob = |name| match name {
            "schedule" => Generic { name, class: Class::Schedule },
            "splits" => Generic { name, class: Class::Splits },
            _ => Generic { name, class: Class::Size },
        };
        let cache = Cache::new();
        cache.space.get_or_init(|| super::space::Space::new(lists, &[]));
        Definition {
            name: leaked(name),
            config_name: || "",
            generics: generics.leak(),
            params: params.leak(),
            fields: [tuned, crate::knobs::Knobs::NAMES.map(knob).into()].concat().leak(),
            listed: &[],
            candidates: Vec::new,
            names_schedule: false,
            derived: &[],
            grid: "",
            fast_math: false,
            compare: true,
            ignored: &[],
            tolerance: None,
            cache,
            generated: Some(source),
        }
    }

    /// The path of the module or function that it is in, from the crate's name on.
    pub(crate) fn module(&self) -> &'static str {
        let config = (self.config_name)();
        config.rsplitn(3, "::").last().unwrap_or(config)
    }
}

/// A generic parameter, or a field of a `Config`.
#[derive(Clone, Copy)]
pub struct Generic {
    /// Its name.
    pub name: &'static str,
    /// Its class.
    pub class: Class,
}

/// What a [`Generic`] holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// An extent that is known at launch.
    Dim,
    /// A `usize` that is known while compiling.
    Size,
    /// A `bool` that is known while compiling.
    Flag,
    /// A `Schedule`, by its position among all.
    Schedule,
    /// A count of splits, where 0 leaves the choice to the runtime.
    Splits,
}

/// A parameter of the function.
pub struct Param {
    /// Its name.
    pub name: &'static str,
    /// The axes of a `Tensor`. A slice or a scalar has `None`.
    pub axes: Option<&'static [Axis]>,
}

/// An axis in a parameter's type.
#[derive(Clone, Copy)]
pub enum Axis {
    /// It names this one of [`Definition::generics`].
    Generic(usize),
    /// It has this extent.
    Fixed(usize),
}

/// A kernel's function with its element types chosen.
#[derive(Clone, Copy)]
pub struct Instance {
    /// The kernel.
    pub definition: &'static Definition,
    /// A tuple of its type parameters.
    pub types: TypeId,
    /// Each type parameter that no argument's type shows, with the name of its value.
    pub type_names: fn() -> Vec<(&'static str, &'static str)>,
    /// Evaluates the attributes' expressions.
    pub evaluate: fn(&Scope) -> Evaluated,
    /// Runs the body.
    pub trace: fn(&Request) -> tile_ir::Result<Kernel>,
    /// What `#[tile::gradient]` says, if it is there.
    pub rule: Option<Rule>,
}

impl Instance {
    /// Its definition lasts as long as the process, as every other does.
    pub(crate) fn generated(definition: Definition) -> Instance {
        Instance {
            definition: Box::leak(Box::new(definition)),
            types: type_id::<()>(),
            type_names: Vec::new,
            evaluate: |_| unreachable!("its definition is generated"),
            trace: |_| unreachable!("its definition is generated"),
            rule: None,
        }
    }

    #[inline]
    pub(crate) fn evaluate(&self, scope: &Scope) -> Evaluated {
        match &self.definition.generated {
            None => (self.evaluate)(scope),
            Some(generated) => generated.evaluate(scope),
        }
    }

    pub(crate) fn trace(&self, request: &Request) -> tile_ir::Result<Kernel> {
        match &self.definition.generated {
            None => (self.trace)(request),
            Some(generated) => generated.trace(request),
        }
    }
}

/// What the attributes' expressions can see.
pub struct Scope<'a> {
    /// The call's arguments.
    pub args: &'a [Arg<'a>],
    /// For each generic parameter, the extent of the axes that it names, or else 0. For the length
    /// of a list's members it is the greatest.
    pub extents: &'a [usize],
    /// The values of a `Config`'s fields.
    pub config: &'a [usize],
}

/// What those expressions give for one configuration.
#[derive(PartialEq)]
pub struct Evaluated {
    /// The value of each generic parameter.
    pub generics: Sizes,
    /// `grid`, if there is one.
    pub grid: Option<[usize; 3]>,
    /// `key`.
    pub key: Sizes,
    /// `keep`.
    pub keep: bool,
}

/// Gives a list in `#[tile::autotune]` its type.
pub fn candidates<T>(list: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    list.into_iter()
}

/// The values of such a list. Of more than 2^16, every second, fourth or eighth and so on is taken.
pub fn thinned<T>(list: &mut dyn Iterator<Item = T>, to_size: fn(T) -> usize) -> Vec<usize> {
    let (mut values, mut stride) = (Vec::from_iter(list.next().map(to_size)), 1);
    while let Some(value) = list.nth(stride - 1) {
        values.push(to_size(value));
        if values.len() > 1 << 16 {
            values = values.into_iter().step_by(2).collect();
            stride *= 2;
        }
    }
    values
}

/// The value of `grid = ..`.
#[diagnostic::on_unimplemented(
    message = "a grid is a `usize`, or an array of one to three, and not `{Self}`"
)]
pub trait Grid {
    /// The programs on each axis.
    fn axes(self) -> [usize; 3];
}

impl Grid for usize {
    #[inline]
    fn axes(self) -> [usize; 3] {
        [self, 1, 1]
    }
}

impl<const N: usize> Grid for [usize; N] {
    #[inline]
    fn axes(self) -> [usize; 3] {
        const { assert!(N <= 3, "a grid has at most three axes") };
        std::array::from_fn(|axis| self.get(axis).copied().unwrap_or(1))
    }
}
