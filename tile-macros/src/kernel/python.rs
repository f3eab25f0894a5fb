//! `#[tile::python]`: the description from which the runtime makes a Python function, and a module of those.

use super::Kernel;
use super::attributes::{is_named, parse_list};
use super::generics::{Class, Source};
use super::launcher::{extra_name, label, predicates};
use super::params::{Axis, Kind, Param, mentions};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, ItemFn, Meta, Path, Result, Token, parse_quote};

/// What the attribute says: lists of types for type parameters, and `returns`.
pub(super) struct Options(Vec<(Ident, Vec<Expr>)>);

fn rt() -> TokenStream {
    quote!(::tile::__rt::python)
}

impl Options {
    /// Takes the attribute off a function, if it has one.
    pub(super) fn take(function: &mut ItemFn) -> Result<Option<Options>> {
        let (mut lists, mut is_exported) = (Vec::<(Ident, _)>::new(), false);
        for attribute in function.attrs.extract_if(.., |attribute| is_named(attribute, "python")) {
            is_exported = true;
            let Meta::List(options) = attribute.meta else { continue };
            for option in parse_list(options.tokens)? {
                let Meta::NameValue(syn::MetaNameValue { path, value: Expr::Array(list), .. }) =
                    &option
                else {
                    let message = "expected a list, as in `T = [f32, f64]` or `returns = [y]`";
                    return Err(Error::new_spanned(option, message));
                };
                let name = path.require_ident()?.clone();
                if lists.iter().any(|(known, _)| *known == name) {
                    return Err(Error::new(name.span(), format!("`{name}` is given twice")));
                }
                lists.push((name, Vec::from_iter(list.elems.iter().cloned())));
            }
        }
        Ok(is_exported.then_some(Options(lists)))
    }

    fn remove(&mut self, name: &str) -> Vec<Expr> {
        let found = self.0.extract_if(.., |(known, _)| known == name);
        found.flat_map(|(_, list)| list).collect()
    }
}

pub(super) fn expand(kernel: &Kernel, mut options: Options) -> Result<TokenStream> {
    let (rt, signature) = (rt(), &kernel.function.sig);
    if let Some(unsafety) = signature.unsafety {
        let message = "Python cannot vouch for an `unsafe` kernel: put an `unsafe` block inside";
        return Err(Error::new_spanned(unsafety, message));
    }
    if let Some(list) = kernel.params.iter().find(|param| param.is_list) {
        let message = "Python cannot pass a list of tensors: export a kernel that takes one tensor";
        return Err(Error::new(list.name.span(), message));
    }
    let params = launcher_params(kernel);
    let returned = returned(&params, options.remove("returns"))?;
    let returns = returned.iter().map(|&at| describe_returned(&params, &returned, at));
    let returns = returns.collect::<Result<Vec<_>>>()?;
    let choices = type_choices(kernel, &mut options)?;
    if let Some((name, _)) = options.0.first() {
        let message = format!("`{name}` is neither `returns` nor a type parameter of this kernel");
        return Err(Error::new(name.span(), message));
    }

    let described = params.iter().enumerate().map(|(at, param)| {
        let (name, optional) = (label(&param.name), param.optional || returned.contains(&at));
        let kind = match (&param.kind, param.axes().map(<[_]>::len)) {
            (Kind::Tensor { mutable, .. }, Some(rank)) => {
                quote!(Tensor { rank: ::core::option::Option::Some(#rank), mutable: #mutable })
            }
            (Kind::Tensor { mutable, .. }, None) => {
                quote!(Tensor { rank: ::core::option::Option::None, mutable: #mutable })
            }
            (Kind::Index, _) => quote!(Size),
            _ => quote!(Scalar),
        };
        quote!(#rt::Param { name: #name, kind: #rt::Kind::#kind, optional: #optional })
    });
    let docs = kernel.function.attrs.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => Some(&doc.value),
        _ => None,
    });
    let (module, name, overload) =
        (&signature.ident, label(&signature.ident), overload(kernel, &params));

    Ok(quote! {
        #[allow(non_snake_case, clippy::multiple_bound_locations)]
        impl #rt::Export for #module::Config {
            fn function() -> &'static #rt::Function {
                #overload
                static __FUNCTION: #rt::Function = #rt::Function {
                    name: #name,
                    doc: ::core::concat!(#(#docs, "\n"),*),
                    params: &[#(#described),*],
                    overloads: &[#(__overload::<#choices>()),*],
                    returns: &[#(#returns),*],
                    sweep: #rt::sweep::<#module::Config>,
                };
                &__FUNCTION
            }
        }
    })
}

/// The kernel's parameters, and then the extra ones for its generics.
fn launcher_params(kernel: &Kernel) -> Vec<Param> {
    let extras = kernel.generics.values.iter().filter(|value| value.source == Source::Argument);
    let extras = extras.map(|value| {
        let kind = match value.class {
            Class::Flag => Kind::Scalar(parse_quote!(bool)),
            _ => Kind::Index,
        };
        let mut name = extra_name(&value.name).to_string();
        while kernel.params.iter().any(|param| param.name == name) {
            name.push('_');
        }
        Param { name: Ident::new(&name, Span::call_site()), optional: false, is_list: false, kind }
    });
    kernel.params.iter().cloned().chain(extras).collect()
}

/// The positions of the parameters that `returns` lists.
fn returned(params: &[Param], list: Vec<Expr>) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in list {
        let position = params.iter().position(|param| {
            matches!(&name, Expr::Path(path) if path.path.is_ident(&param.name))
                && matches!(param.kind, Kind::Tensor { mutable: true, axes: Some(_), .. })
                && !param.optional
        });
        let message = "`returns` lists parameters that are `&mut Tensor`, each once";
        let position = position.filter(|at| !positions.contains(at));
        positions.push(position.ok_or_else(|| Error::new_spanned(name, message))?);
    }
    Ok(positions)
}

fn describe_returned(params: &[Param], returned: &[usize], at: usize) -> Result<TokenStream> {
    let rt = rt();
    let extent = |axis: &Axis| {
        let name = match axis {
            Axis::Fixed(extent) => return Ok(quote!(#rt::Extent::Fixed(#extent))),
            Axis::Named(name) => name,
        };
        let given = params.iter().enumerate();
        let mut given = given.filter(|(at, param)| !param.optional && !returned.contains(at));
        let like = given.find_map(|(at, param)| {
            let is_it = |axis: &Axis| matches!(axis, Axis::Named(other) if other == name);
            param.axes()?.iter().position(is_it).map(|axis| quote!(#rt::Extent::Like(#at, #axis)))
        });
        let tensor = &params[at].name;
        let message = format!(
            "`{tensor}` cannot be allocated, as no tensor that is always given has the axis \
             `{name}`: take it out of `returns`"
        );
        like.ok_or_else(|| Error::new(name.span(), message))
    };
    let extents = params[at].axes().unwrap_or_default().iter().map(extent);
    let extents = extents.collect::<Result<Vec<_>>>()?;
    Ok(quote!(#rt::Returned { param: #at, extents: &[#(#extents),*] }))
}

/// Every combination of the listed types, as generic arguments.
fn type_choices(kernel: &Kernel, options: &mut Options) -> Result<Vec<TokenStream>> {
    let mut choices = vec![TokenStream::new()];
    for name in kernel.generics.types.iter().map(|param| &param.ident) {
        let types = options.remove(&name.to_string());
        let is_held = kernel.params.iter().any(|param| {
            matches!(&param.kind, Kind::Tensor { elem, .. } if mentions(elem.to_token_stream(), name))
        });
        if types.is_empty() {
            let message = format!("list its types: `#[tile::python({name} = [f32, f64])]`");
            return Err(Error::new(name.span(), message));
        } else if types.len() > 1 && !is_held {
            let message = format!("no tensor holds `{name}`, so none can choose it: list one type");
            return Err(Error::new(name.span(), message));
        }
        let longer = choices.iter().flat_map(|list| types.iter().map(move |ty| quote!(#list #ty,)));
        choices = longer.collect();
    }
    Ok(choices)
}

/// A function that gives the `Overload` for the kernel's type parameters.
fn overload(kernel: &Kernel, params: &[Param]) -> TokenStream {
    let rt = rt();
    let elems = params.iter().map(|param| match &param.kind {
        Kind::Index => quote!(u64),
        Kind::Scalar(elem) | Kind::Tensor { elem, .. } => quote!(#elem),
    });
    let args = params.iter().map(|param| {
        let rank = param.axes().map_or(1, <[_]>::len);
        match &param.kind {
            _ if param.optional => quote!(::core::option::Option::None),
            Kind::Index => quote!(0),
            Kind::Scalar(ty) => quote!(<#ty as #rt::Element>::from_low_bits(0)),
            Kind::Tensor { elem, mutable, .. } => {
                let mutability = mutable.then(|| quote!(mut));
                quote!(&#mutability ::tile::placeholder::<#elem, #rank>([0; #rank]))
            }
        }
    });
    let (name, types) = (&kernel.function.sig.ident, &kernel.generics.types);
    let type_names = Vec::from_iter(types.iter().map(|ty| &ty.ident));
    let predicates = predicates(&kernel.function, &kernel.generics);
    quote! {
        const fn __overload<#(#types),*>() -> #rt::Overload
        where #(#type_names: 'static,)* #(#predicates),*
        {
            #rt::Overload {
                elems: const { &[#(<#elems as #rt::Element>::TYPE),*] },
                instance: || #rt::instance(#name::<#(#type_names),*>(#(#args),*)),
            }
        }
    }
}

/// Expands `tile::python_module!(name: kernel, ..)`.
pub(crate) fn module(input: ParseStream) -> Result<TokenStream> {
    let (rt, name, _) = (rt(), input.parse::<Ident>()?, input.parse::<Token![:]>()?);
    let kernels = Punctuated::<Path, Token![,]>::parse_terminated(input)?;
    let exports = kernels
        .iter()
        .map(|kernel| quote_spanned!(kernel.span()=> <#kernel::Config as #rt::Export>));
    let name = label(&name);
    Ok(quote! {
        #[#rt::pyo3::pymodule]
        #[pyo3(crate = "::tile::__rt::python::pyo3", name = #name)]
        fn __python_module(
            __module: &#rt::pyo3::Bound<'_, #rt::pyo3::types::PyModule>,
        ) -> #rt::pyo3::PyResult<()> {
            #rt::export(__module, &[#(#exports::function()),*])
        }
    })
}
