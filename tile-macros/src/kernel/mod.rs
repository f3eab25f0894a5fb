//! The host side of a kernel: a function of the same name that returns a `Launch`, and a module of
//! the same name (a different namespace) that holds its `Config`.
//!
//! A generic parameter that is a size, a flag or a `Dim` gets its value from the first of: `autotune`
//! or a default in `jit` (it is then a `Config` field), `derive`, the extent of a tensor axis that it
//! names, or an extra argument at the end of the call.

mod attributes;
mod config;
mod generics;
pub(crate) mod knobs;
mod launcher;
mod listed;
mod params;
pub(crate) mod python;
mod rule;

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
    /// The tensors that the tuner does not compare.
    ignored: Vec<String>,
    /// The expression in `#[tile::gradient]`.
    rule: Option<syn::Expr>,
}

/// Expands `#[tile::jit(options)]`, with the `autotune`, `derive`, `gradient` and `python` attributes below it.
pub(crate) fn expand(options: TokenStream, mut function: ItemFn) -> Result<TokenStream> {
    if let ReturnType::Type(_, ty) = &function.sig.output {
        let message = "a kernel returns nothing: store the result in a `&mut` tensor";
        return Err(Error::new_spanned(ty, message));
    }
    let mut attributes = Attributes::take(options, &mut function)?;
    let export = python::Options::take(&mut function)?;
    let params = params::parse(&function.sig)?;
    let generics = Generics::resolve(&function.sig.generics, &params, &mut attributes)?;
    params::check_lists(&params, &generics)?;
    let ignored = attributes.ignored_tensors(&params)?;
    let rule = rule::take(&mut function, &params)?;
    let kernel = Kernel { function, attributes, params, generics, ignored, rule };
    let export = export.map(|options| python::expand(&kernel, options)).transpose()?;
    let (config, launcher) = (config::expand(&kernel), launcher::expand(kernel));
    Ok(quote!(#config #launcher #export))
}

#[cfg(test)]
mod tests {
    /// The error for a kernel with these options of `jit`.
    fn error(options: &str, function: &str) -> String {
        let function = syn::parse_str(&format!("{function} {{}}")).unwrap();
        super::expand(options.parse().unwrap(), function).unwrap_err().to_string()
    }

    #[test]
    fn mistakes_in_attributes_say_what_to_write() {
        for (options, attribute, says) in [
            ("A = [1, 2]", "", "belongs in `#[tile::autotune(..)]`"),
            ("key = [A]", "", "belongs in `#[tile::autotune(..)]`"),
            ("fast_math = true", "", "write `fast_math` alone"),
            ("fast", "", "expected `name = value`"),
            ("C = 1", "", "`C` is not an option here"),
            ("A = 1", "#[tile::autotune(A = [2])]", "`A` is given twice"),
            ("", "#[tile::autotune(grid = 1)]", "belongs in `#[tile::jit(..)]`"),
            ("", "#[tile::autotune(A = 1)]", "put this in `[..]`"),
            ("", "#[tile::autotune(A = [])]", "at least one candidate"),
            ("", "#[tile::autotune(key = A)]", "write `key = [M, N]`"),
            ("configs = 1", "", "belongs in `#[tile::autotune(..)]`"),
            ("", "#[tile::autotune(configs = [])]", "one configuration or more"),
            ("", "#[tile::autotune(configs = [(A = 1, B = 2)])]", "`configs = [Config { BM: 64"),
            ("", "#[tile::autotune(configs = [Config { A: 1, A: 2 }])]", "`A` is given twice"),
            ("", "#[tile::autotune(configs = [Config { A: 1 }], A = [2])]", "`A` has a list"),
            ("", "#[tile::autotune(configs = [Config { A: 1, ..x }])]", "remove `..`"),
            ("", "#[tile::autotune(configs = [Config { C: 1 }])]", "`C` is not an option here"),
            ("", "#[tile::autotune(configs = [Config { A: 1 }, Config {}])]", "has no `A`"),
            ("", "#[tile::derive(A = B + 1, B = A * 2)]", "`A` is derived from itself"),
        ] {
            let message =
                error(options, &format!("{attribute} fn k<const A: usize, const B: usize>()"));
            assert!(message.contains(says), "{options} {attribute}: {message}");
        }
    }

    #[test]
    fn only_an_output_can_be_ignored() {
        for (ignored, says) in [
            ("[z]", "`z` is not among this kernel's `&mut` tensors: [y]"),
            ("[y, x]", "`x` is not among"),
            ("y", "write `ignore = [scratch]`"),
        ] {
            let kernel = "fn k(x: &[f32], y: &mut [f32])";
            let message = error("", &format!("#[tile::autotune(ignore = {ignored})] {kernel}"));
            assert!(message.contains(says), "{ignored}: {message}");
        }
    }

    #[test]
    fn mistakes_in_exports_say_what_to_write() {
        let kernel = "fn k<T, U, M: Dim, N: Dim>(x: &Tensor<T, (M,)>, y: &mut Tensor<T, (N,)>)";
        for (options, says) in [
            ("T = f32", "expected a list"),
            ("T = [f32]", "`#[tile::python(U = [f32, f64])]`"),
            ("T = [f32], T = [f64]", "`T` is given twice"),
            ("T = [f32], U = [i32, i64]", "no tensor holds `U`"),
            ("T = [f32], U = [i32], V = [i32]", "`V` is neither"),
            ("returns = [x]", "that are `&mut Tensor`"),
            ("returns = [y, y]", "each once"),
            ("returns = [y]", "has the axis `N`"),
        ] {
            let message = error("", &format!("#[tile::python({options})] {kernel}"));
            assert!(message.contains(says), "{options}: {message}");
        }
        assert!(error("", "#[tile::python] unsafe fn k()").contains("cannot vouch"));
    }

    #[test]
    fn mistakes_in_signatures_say_what_to_write() {
        for (function, says) in [
            ("fn k() -> f32", "returns nothing"),
            ("fn k(&self)", "remove `self`"),
            ("fn k((a, b): (f32, f32))", "one name"),
            ("fn k(x: Vec<f32>)", "a kernel takes numbers"),
            ("fn k(x: &f32)", "a kernel takes numbers"),
            ("fn k<N: Dim>(x: Tensor<f32, (N,)>)", "write `&` or `&mut`"),
            ("fn k<N: Dim>(x: &Tensor<f32, N>)", "`(N,)`"),
            ("fn k<N: Dim>(x: &[Tensor<f32, (N,)>])", "write `&TensorList<T, N>`"),
            ("fn k(x: &mut [&mut [f32]])", "write `&TensorList<T, N>`"),
            ("fn k<N: Dim>(x: Option<&TensorList<f32, N>>)", "cannot be an `Option`"),
            ("fn k<const N: usize>(x: &TensorList<f32, N>)", "its own length"),
            ("fn k<M: Dim, N: Dim>(x: &TensorList<f32, M>, y: &TensorList<f32, N>)", "`M` too"),
            ("fn k<N: Dim>(x: &TensorList<f32, N>, y: &Tensor<f32, (N,)>)", "`N` differs"),
            ("#[tile::python] fn k<N: Dim>(x: &TensorList<f32, N>)", "Python cannot pass a list"),
            ("fn k<N>(x: &Tensor<f32, (N,)>)", "write `N: Dim`"),
            ("fn k(x: &Tensor<f32, shape![2, 2, 2, 2, 2, 2, 2]>)", "at most 6 axes"),
            ("fn k<const D: usize>(x: &Tensor<f32, shape![{ 2 * D }]>)", "`#[tile::derive(..)]`"),
        ] {
            let message = error("", function);
            assert!(message.contains(says), "{function}: {message}");
        }
    }
}
