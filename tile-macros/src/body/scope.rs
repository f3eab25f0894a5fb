//! The variables in scope, and which of them a branch or a loop may change.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::Expr;

/// How a variable was declared.
#[derive(Clone, Copy, Default)]
pub(super) struct Binding {
    /// With `mut`.
    pub is_mut: bool,
    /// As a `&mut` to something.
    pub is_mut_ref: bool,
    /// As a closure.
    pub is_closure: bool,
}

/// What a mention may do to a variable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Read,
    /// It is a method's receiver, is called, or is given to a macro.
    Unknown,
    /// It is assigned, or borrowed by `&mut`.
    Write,
    /// As `Write`, behind a `*`, a field or an index.
    WriteThrough,
}

/// The variables that a closure captures.
#[derive(Clone, Copy, Default)]
pub(super) struct Captures {
    /// How many variables were in scope around it.
    pub count: usize,
    /// Whether it may be an `FnMut`. If not, carrying a capture must not make it one.
    pub may_change: bool,
}

/// A point in the walk of a body.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub variables: usize,
    mentions: usize,
}

/// What the code since a mark does with the variables from before it.
#[derive(Default)]
pub(super) struct Outer {
    /// Those that it may change, each with the place to carry.
    pub carried: Vec<(Ident, TokenStream)>,
    /// The others.
    pub watched: Vec<(Ident, Binding)>,
}

#[derive(Default)]
pub(super) struct Scope {
    variables: Vec<(Ident, Binding)>,
    mentions: Vec<(usize, Ident, Access)>,
    pub captures: Captures,
}

impl Binding {
    pub fn new(is_mut: bool, is_mut_ref: bool) -> Binding {
        Binding { is_mut, is_mut_ref, is_closure: false }
    }
}

/// The variable that a place belongs to, and whether the place is more than its name.
pub(super) fn root(place: &Expr) -> Option<(&Ident, bool)> {
    let inner = match place {
        Expr::Path(path) => return Some((path.path.get_ident()?, false)),
        Expr::Paren(inner) => return root(&inner.expr),
        Expr::Group(inner) => return root(&inner.expr),
        Expr::Unary(unary) if matches!(unary.op, syn::UnOp::Deref(_)) => &unary.expr,
        Expr::Field(field) => &field.base,
        Expr::Index(index) => &index.expr,
        _ => return None,
    };
    Some((root(inner)?.0, true))
}

impl Scope {
    pub fn declare(&mut self, name: Ident, binding: Binding) {
        self.variables.push((name, binding));
    }

    /// Notes that the variable declared last is a closure.
    pub fn declared_closure(&mut self) {
        if let Some((_, binding)) = self.variables.last_mut() {
            binding.is_closure = true;
        }
    }

    pub fn binding(&self, name: &Ident) -> Option<Binding> {
        self.position(name).map(|position| self.variables[position].1)
    }

    fn position(&self, name: &Ident) -> Option<usize> {
        self.variables.iter().rposition(|(known, _)| known == name)
    }

    pub fn mention(&mut self, name: &Ident, access: Access) {
        if let Some(position) = self.position(name) {
            self.mentions.push((position, name.clone(), access));
        }
    }

    /// Notes what happens to a place, or to each place in a destructuring assignment.
    pub fn touch(&mut self, place: &Expr, access: Access) {
        match (place, root(place)) {
            (Expr::Tuple(all), _) => all.elems.iter().for_each(|place| self.touch(place, access)),
            (Expr::Array(all), _) => all.elems.iter().for_each(|place| self.touch(place, access)),
            (Expr::Struct(all), _) => all.fields.iter().for_each(|f| self.touch(&f.expr, access)),
            (Expr::Call(all), _) if access == Access::Write => {
                all.args.iter().for_each(|place| self.touch(place, access));
            }
            (_, Some((name, true))) if access == Access::Write => {
                self.mention(name, Access::WriteThrough);
            }
            (_, Some((name, _))) => self.mention(name, access),
            _ => {}
        }
    }

    /// For the arguments of a macro, which may do anything with them.
    pub fn mention_all(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.mention_all(group.stream()),
                TokenTree::Ident(name) => self.mention(&name, Access::Unknown),
                _ => {}
            }
        }
    }

    pub fn mark(&self) -> Mark {
        Mark { variables: self.variables.len(), mentions: self.mentions.len() }
    }

    /// Forgets the variables declared since a mark.
    pub fn leave(&mut self, mark: Mark) {
        self.variables.truncate(mark.variables);
    }

    pub fn outer(&self, mark: Mark) -> Outer {
        let mut strongest: Vec<Option<(&Ident, Access)>> = vec![None; mark.variables];
        for (position, name, access) in &self.mentions[mark.mentions..] {
            if let Some(slot) = strongest.get_mut(*position)
                && slot.is_none_or(|(_, known)| known < *access)
            {
                *slot = Some((name, *access));
            }
        }
        let mut outer = Outer::default();
        for (position, found) in strongest.into_iter().enumerate() {
            let Some((name, access)) = found else { continue };
            let binding = self.variables[position].1;
            let is_free = position >= self.captures.count || self.captures.may_change;
            let is_suspect = access == Access::Unknown || binding.is_mut_ref;
            let may_change = access >= Access::Write || (is_free && is_suspect);
            let place = if may_change && binding.is_mut {
                quote!(#name)
            } else if may_change && binding.is_mut_ref {
                quote_spanned!(name.span()=> *#name)
            } else if access == Access::WriteThrough {
                // Only a `&mut` can be written through without `mut`.
                quote_spanned!(name.span()=> *#name)
            } else {
                outer.watched.push((name.clone(), binding));
                continue;
            };
            outer.carried.push((name.clone(), place));
        }
        outer
    }
}
