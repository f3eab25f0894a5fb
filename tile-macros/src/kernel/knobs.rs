//! The knobs: the fields that every `Config` ends in, which steer the compiler.
//!
//! [`all`] is their only list. Each but `splits` sets the field of its name in the code generator's `Options`.
//! The runtime gets the list from [`pass_to`], and derives its checks and `Launch`'s methods from it.

use super::generics::Class;
use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Expr, Ident, parse_quote};

pub(super) struct Knob {
    pub(super) name: &'static str,
    pub(super) class: Class,
    pub(super) doc: &'static str,
    /// Older tuning files leave a new knob out, so their winners get this.
    pub(super) default: Expr,
    /// A condition on its value, and the words that follow "must be" in an error.
    valid: Option<(Expr, &'static str)>,
    /// What a bare `#[tile::autotune]` tries after the default.
    pub(super) alternatives: &'static [usize],
    /// How many of a kernel's sizes must be open for that.
    pub(super) least_open_sizes: usize,
}

pub(super) fn all() -> Vec<Knob> {
    vec![
        Knob {
            name: "schedule",
            class: Class::Schedule,
            doc: "Which techniques of Hopper and later cards the compiler uses, such as warp specialisation and \
                  ping-pong. A kernel that does not fit under a pinned schedule fails, and does not \
                  take a simpler one.",
            default: parse_quote!(<::tile::Schedule as ::core::default::Default>::default()),
            valid: None,
            alternatives: &[],
            least_open_sizes: 0,
        },
        Knob {
            name: "warps",
            class: Class::Size,
            doc: "The warps of one program: a power of two up to 32.",
            default: parse_quote!(4),
            // A block has at most 1024 threads.
            valid: Some((
                parse_quote!(warps.is_power_of_two() && warps <= 32),
                "a power of two from 1 to 32",
            )),
            alternatives: &[2, 8],
            least_open_sizes: 0,
        },
        Knob {
            name: "stages",
            class: Class::Size,
            doc: "The stages of the pipeline that feeds a loop: from 1 to 8.",
            default: parse_quote!(3),
            valid: Some((parse_quote!((1..=8).contains(&stages)), "from 1 to 8")),
            alternatives: &[2, 4],
            least_open_sizes: 2,
        },
        Knob {
            name: "splits",
            class: Class::Splits,
            doc: "Among how many blocks each program of the last wave splits its first loop, where it can: \
                  up to 256. With 1 none does, and with 0 the runtime chooses for each launch.",
            default: parse_quote!(0),
            valid: Some((parse_quote!(splits <= tile_ir::split::MAX_PARTS), "at most 256")),
            alternatives: &[],
            least_open_sizes: 0,
        },
    ]
}

pub(super) fn named(name: &Ident) -> Option<Knob> {
    all().into_iter().find(|knob| name == knob.name)
}

/// Calls a macro with a row for each knob: `#[doc = ".."] name: Type => option, if condition, "words";`.
pub(crate) fn pass_to(callback: &Ident) -> TokenStream {
    let rows = all().into_iter().map(|Knob { name, class, doc, valid, .. }| {
        let name = Ident::new(name, Span::call_site());
        // The runtime cannot name the crate `tile`.
        let ty = if class == Class::Schedule { quote!(crate::Schedule) } else { class.ty() };
        let valid = valid.map(|(condition, words)| quote!(, if #condition, #words));
        let option = (class != Class::Splits).then(|| quote!(=> #name));
        quote!(#[doc = #doc] #name: #ty #option #valid;)
    });
    quote!(#callback! { #(#rows)* })
}
