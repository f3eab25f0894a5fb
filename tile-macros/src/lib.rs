//! `#[tile::jit]` and its companions. A body is rewritten in place: rustc checks the result, and
//! running it records the IR. The macros know no types, and nothing of what an operation means.

mod body;
mod closure;
mod kernel;
mod print;
mod shapes;
mod signature;
mod sizes;
mod source;
mod value;

use proc_macro::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Error, parse_macro_input, parse_quote};

/// Makes a kernel of a function. Calling it gives a `Launch`, and a module of the same name holds its
/// `Config`.
///
/// | Option | Meaning |
/// |---|---|
/// | `grid = n`, `grid = [x, y, z]` | How many programs run. Without it, `program_tile` decides. |
/// | `BM = 64` | Makes a `const` parameter a `Config` field with this default. |
/// | `fast_math` | Uses the fast form of every function. |
#[proc_macro_attribute]
pub fn jit(options: TokenStream, item: TokenStream) -> TokenStream {
    let function = shapes::parse_function(item.into());
    let expanded = function.and_then(|function| kernel::expand(options.into(), function));
    expanded.unwrap_or_else(Error::into_compile_error).into()
}

/// Lets a function that kernels call use comparisons, casts and control flow on device values.
///
/// In its signature, element types and `usize` are device scalars, and `&[T]` is a tensor. Calls are
/// inlined while tracing. A function that only does arithmetic on tiles needs no attribute.
#[proc_macro_attribute]
pub fn func(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = match shapes::parse_function(item.into()) {
        Ok(function) => function,
        Err(error) => return error.into_compile_error().into(),
    };
    signature::stage_helper(&mut function);
    let error = (!options.is_empty()).then(|| {
        let options = proc_macro2::TokenStream::from(options);
        Error::new_spanned(options, "`func` takes no options: write `#[tile::func]`")
            .into_compile_error()
    });
    quote!(#error #function).into()
}

/// Gives a closure outside a kernel the rules of [`func`](macro@func), so that it can compare, cast and
/// branch: `x.map(tile::closure!(|v| v > 0.0))`.
#[proc_macro]
pub fn closure(closure: TokenStream) -> TokenStream {
    closure::expand(parse_macro_input!(closure)).into()
}

/// Lists candidates for a kernel's `const` parameters, `warps` and `stages`, as in `BM = [64, 128]`,
/// or whole configurations, as in `configs = [Config { BM: 64, warps: 4 }, Config { BM: 128, warps: 8 }]`.
///
/// The first launch for each `key = [..]` times the combinations that `keep = ..` accepts, and
/// compares their outputs, within `tolerance = ..` or not at all with `compare = false`.
/// `ignore = [scratch]` leaves the named tensors out of the comparison. With no lists, it searches
/// sizes of its own for the `const` parameters that nothing else gives a value.
#[proc_macro_attribute]
pub fn autotune(options: TokenStream, item: TokenStream) -> TokenStream {
    defer(quote!(autotune), options.into(), item)
}

/// Computes `const` parameters on the host, as in `#[tile::derive(BN = snug(N))]`.
#[proc_macro_attribute]
pub fn derive(options: TokenStream, item: TokenStream) -> TokenStream {
    defer(quote!(derive), options.into(), item)
}

/// Gives a kernel its own backward pass, as in `#[tile::gradient(backward(out, d_out, d_x).launch(stream))]`.
///
/// The expression is a `tile::Result<()>`. It sees `stream`, each parameter, and each tensor's gradient as
/// `d_NAME`. It reads those of the outputs, and writes those of the inputs, which start at zero.
#[proc_macro_attribute]
pub fn gradient(options: TokenStream, item: TokenStream) -> TokenStream {
    defer(quote!(gradient), options.into(), item)
}

/// Exports a kernel to Python, as in `#[tile::python(T = [f32, f64], returns = [y])]`.
///
/// | Option | Meaning |
/// |---|---|
/// | `T = [f32, f64]` | The types to build for a type parameter. The arrays of a call choose one. |
/// | `returns = [y]` | Outputs that are returned, and allocated unless they are given by keyword. |
#[proc_macro_attribute]
pub fn python(options: TokenStream, item: TokenStream) -> TokenStream {
    defer(quote!(python), options.into(), item)
}

/// Makes a crate the Python module of some exported kernels, as in
/// `tile::python_module!(name: softmax, heat::step)`.
#[proc_macro]
pub fn python_module(input: TokenStream) -> TokenStream {
    parse_macro_input!(input with kernel::python::module).into()
}

/// Attributes expand from the top. One written above `jit` moves itself below, for `jit` to read.
fn defer(name: impl ToTokens, options: proc_macro2::TokenStream, item: TokenStream) -> TokenStream {
    let mut function = match shapes::parse_function(item.into()) {
        Ok(function) => function,
        Err(error) => return error.into_compile_error().into(),
    };
    let is_jit = |path: &syn::Path| path.segments.last().is_some_and(|last| last.ident == "jit");
    if !function.attrs.iter().any(|attribute| is_jit(attribute.path())) {
        return quote!(::core::compile_error!("only a kernel takes this: add `#[tile::jit]`");)
            .into();
    }
    function.attrs.push(parse_quote!(#[tile::#name(#options)]));
    function.into_token_stream().into()
}

/// Lets run-time loops and branches carry a struct or an enum whose fields are `Value`s.
#[proc_macro_derive(Value)]
pub fn value(item: TokenStream) -> TokenStream {
    value::derive(&parse_macro_input!(item)).unwrap_or_else(Error::into_compile_error).into()
}

/// A shape with numbers in it, as in `shape![BM, 64, 1]`. Rust cannot parse `(BM, 64)` as a type.
///
/// Under `jit` and `func`, `{ (BM, 64, 1) }` means the same.
#[proc_macro]
pub fn shape(axes: TokenStream) -> TokenStream {
    sizes::shape(parse_macro_input!(axes with Punctuated::parse_terminated)).into()
}

/// Prints a line from the device, once for each program that reaches it.
///
/// `{}` and `{name}` take tiles, scalars and compile-time values: `tile::print!("{i}: {}", x + 1)`.
#[proc_macro]
pub fn print(arguments: TokenStream) -> TokenStream {
    let arguments = parse_macro_input!(arguments with Punctuated::parse_terminated);
    print::expand(arguments).unwrap_or_else(Error::into_compile_error).into()
}

/// Calls the named macro with the list of knobs. Only the runtime uses it.
#[doc(hidden)]
#[proc_macro]
pub fn with_knobs(callback: TokenStream) -> TokenStream {
    kernel::knobs::pass_to(&parse_macro_input!(callback)).into()
}
