//! The host side of a kernel: a function of the same name that returns a `Launch`, and a module of
//! the same name (a different namespace) that holds its `Config`.
//!
//! A generic parameter that is a size, a flag or a `Dim` gets its value from the first of: `autotune`
//! or a default in `jit` (it is then a `Config` field), `derive`, the extent of a tensor axis that it
//! names, or an extra argument at the end of the call.

mod attributes;
mod config;
mod generics;
mod launcher;
mod params;

use attributes::Attributes;
use generics::Generics;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, ItemFn, Result, ReturnType};

/// A kernel's function, understood.
struct Kernel {
    function: ItemFn,
    attributes: Attributes,
    params: Vec<params::Param>,
    generics: Generics,
}

/// Expands `#[tile::jit(options)]`, with the `autotune` and `derive` attributes below it.
pub(crate) fn expand(options: TokenStream, mut function: ItemFn) -> Result<TokenStream> {
    if let ReturnType::Type(_, ty) = &function.sig.output {
        let message = "a kernel returns nothing: store the result in a `&mut` tensor";
        return Err(Error::new_spanned(ty, message));
    }
    let mut attributes = Attributes::take(options, &mut function)?;
    let params = params::parse(&function.sig)?;
    let generics = Generics::resolve(&function.sig.generics, &params, &mut attributes)?;
    let kernel = Kernel { function, attributes, params, generics };
    let (config, launcher) = (config::expand(&kernel), launcher::expand(kernel));
    Ok(quote!(#config #launcher))
}
