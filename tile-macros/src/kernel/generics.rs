//! Sorts a kernel's generic parameters into those that stay Rust's, and those that become values.

use super::attributes::{Attributes, remove};
use super::knobs::{self, Knob};
use super::params::{Axis, Kind, Param, is_named, mentions};
use crate::signature::is_bound;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, Expr, GenericParam, Ident, Result, TypeParam, parse_quote};

pub(super) struct Generics {
    /// Element types and the like, which the launcher is generic over.
    pub(super) types: Vec<TypeParam>,
    /// The others, in the order declared.
    pub(super) values: Vec<Value>,
    /// The fields of the `Config`, ending in the knobs.
    pub(super) fields: Vec<Field>,
    /// The derived values, each after those that it mentions.
    pub(super) derived: Vec<(Ident, Class, Expr)>,
}

pub(super) struct Value {
    pub(super) name: Ident,
    pub(super) class: Class,
    pub(super) source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Dim,
    Size,
    Flag,
    Schedule,
    Splits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Config,
    Derived,
    Axis,
    Argument,
}

pub(super) struct Field {
    pub(super) name: Ident,
    pub(super) class: Class,
    pub(super) candidates: Expr,
}

impl Class {
    /// Its type on the host.
    pub(super) fn ty(self) -> TokenStream {
        match self {
            Class::Flag => quote!(bool),
            Class::Schedule => quote!(::tile::Schedule),
            _ => quote!(usize),
        }
    }

    /// A value of that type, from the `usize` that the runtime keeps.
    pub(super) fn decode(self, size: TokenStream) -> TokenStream {
        match self {
            Class::Flag => quote!(#size != 0),
            Class::Schedule => quote!(::tile::__rt::host::schedule(#size)),
            _ => size,
        }
    }

    /// The runtime's description of a name of this class.
    pub(super) fn describe(self, name: &Ident) -> TokenStream {
        let name = super::launcher::label(name);
        let class = match self {
            Class::Dim => quote!(Dim),
            Class::Size => quote!(Size),
            Class::Flag => quote!(Flag),
            Class::Schedule => quote!(Schedule),
            Class::Splits => quote!(Splits),
        };
        quote!(::tile::__rt::host::Generic { name: #name, class: ::tile::__rt::host::Class::#class })
    }
}

impl Generics {
    /// Takes from the attributes all that they say about generic parameters.
    pub(super) fn resolve(
        generics: &syn::Generics,
        params: &[Param],
        attributes: &mut Attributes,
    ) -> Result<Generics> {
        let axes = params.iter().flat_map(|param| param.axes().unwrap_or_default());
        let named = Vec::from_iter(axes.filter_map(|axis| match axis {
            Axis::Named(name) => Some(name),
            Axis::Fixed(_) => None,
        }));
        let (mut types, mut values, mut fields, mut derived) = (vec![], vec![], vec![], vec![]);
        let mut open = Vec::new();
        for param in &generics.params {
            let (name, class) = match param {
                GenericParam::Const(param) if is_named(&param.ty, "bool") => {
                    (&param.ident, Class::Flag)
                }
                GenericParam::Const(param) => (&param.ident, Class::Size),
                GenericParam::Type(param) if is_bound(param, generics, &["Dim"]) => {
                    (&param.ident, Class::Dim)
                }
                GenericParam::Type(param) if is_bound(param, generics, &["Block"]) => {
                    (&param.ident, Class::Size)
                }
                GenericParam::Type(TypeParam { ident, .. }) if named.contains(&ident) => {
                    let message = format!("`{ident}` names an axis: write `{ident}: Dim`");
                    return Err(Error::new(ident.span(), message));
                }
                GenericParam::Type(param) => {
                    types.push(param.clone());
                    continue;
                }
                GenericParam::Lifetime(_) => continue,
            };
            let source = if let Some(candidates) = remove(&mut attributes.candidates, name) {
                fields.push(Field { name: name.clone(), class, candidates });
                Source::Config
            } else if let Some(value) = remove(&mut attributes.derived, name) {
                derived.push((name.clone(), class, value));
                Source::Derived
            } else if named.contains(&name) {
                Source::Axis
            } else if attributes.is_automatic && class == Class::Size {
                open.push(fields.len());
                fields.push(Field { name: name.clone(), class, candidates: parse_quote!([]) });
                Source::Config
            } else {
                Source::Argument
            };
            values.push(Value { name: name.clone(), class, source });
        }

        if attributes.is_automatic {
            // One open size may be a vector's length. Three are a matmul's tile, and two may be.
            let sizes: Expr = match open.len() {
                1 => parse_quote!([128, 1, 2, 4, 8, 16, 32, 64, 256, 512, 1024, 2048, 4096]),
                _ => parse_quote!([64, 16, 32, 128, 256]),
            };
            open.iter().for_each(|&at| fields[at].candidates = sizes.clone());
            if attributes.keep.is_none() && open.len() > 1 {
                // A tile of more than 128 elements for each thread spills, and is slow to compile.
                let names = Vec::from_iter(open.iter().map(|&at| &fields[at].name));
                let areas = names
                    .iter()
                    .enumerate()
                    .flat_map(|(at, a)| names[..at].iter().map(move |b| quote!(#a * #b)));
                attributes.keep = Some(parse_quote!(#(#areas <= 4096 * warps)&&*));
            }
            if attributes.key.is_empty() {
                attributes.key = every_size(&values, params);
            }
        }
        for Knob { name, class, default, alternatives, least_open_sizes, .. } in knobs::all() {
            let name = Ident::new(name, Span::call_site());
            let is_tuned = attributes.is_automatic && open.len() >= least_open_sizes;
            let alternatives = if is_tuned { alternatives } else { &[] };
            let candidates = remove(&mut attributes.candidates, &name)
                .unwrap_or_else(|| parse_quote!([#default #(, #alternatives)*]));
            fields.push(Field { name, class, candidates });
        }
        if let Some((name, _)) = attributes.candidates.iter().chain(&attributes.derived).next() {
            let message =
                format!("`{name}` is not an option here, nor a `const` parameter of this kernel");
            return Err(Error::new(name.span(), message));
        }
        Ok(Generics { types, values, fields, derived: in_order(derived)? })
    }

    /// The position of a name among `values`.
    pub(super) fn position(&self, name: &Ident) -> Option<usize> {
        self.values.iter().position(|value| value.name == *name)
    }
}

/// Each extent that is known only at launch.
fn every_size(values: &[Value], params: &[Param]) -> Vec<Expr> {
    let dims = values.iter().filter(|value| value.class == Class::Dim).map(|value| &value.name);
    let is_slice =
        |param: &&Param| matches!(param.kind, Kind::Tensor { axes: None, .. }) && !param.optional;
    let slices = params.iter().filter(is_slice).map(|param| &param.name);
    dims.map(|name| parse_quote!(#name))
        .chain(slices.map(|name| parse_quote!(#name.len())))
        .collect()
}

fn in_order(mut pending: Vec<(Ident, Class, Expr)>) -> Result<Vec<(Ident, Class, Expr)>> {
    let mut ordered = Vec::new();
    while let Some((first, ..)) = pending.first() {
        let is_ready = |(.., value): &(Ident, Class, Expr)| {
            !pending.iter().any(|(name, ..)| mentions(value.to_token_stream(), name))
        };
        let Some(ready) = pending.iter().position(is_ready) else {
            return Err(Error::new(first.span(), format!("`{first}` is derived from itself")));
        };
        ordered.push(pending.remove(ready));
    }
    Ok(ordered)
}
