//! `#[tile::gradient]`: a closure that binds the names which the user's expression mentions, and evaluates it.

use super::Kernel;
use super::attributes::is_named;
use super::generics::Source;
use super::launcher::{host, label};
use super::params::{Kind, Param, mentions};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, Expr, Ident, ItemFn, Result};

/// Takes the attribute off a function, if it has one.
pub(super) fn take(function: &mut ItemFn, params: &[Param]) -> Result<Option<Expr>> {
    let found =
        Vec::from_iter(function.attrs.extract_if(.., |attribute| is_named(attribute, "gradient")));
    let Some(attribute) = found.first() else { return Ok(None) };
    let is_taken = |name: &Ident| params.iter().any(|param| param.name == *name);
    let mut names =
        params.iter().flat_map(|param| [seed_name(param), gradient_name(param)]).flatten();
    if let Some(second) = found.get(1) {
        return Err(Error::new_spanned(second, "a kernel has one rule for its gradient"));
    } else if let Some(name) =
        names.find(is_taken).or(Some(format_ident!("stream")).filter(is_taken))
    {
        let message = format!("the rule needs the name `{name}`: give that parameter another");
        return Err(Error::new_spanned(attribute, message));
    }
    attribute.parse_args().map(Some)
}

fn seed_name(param: &Param) -> Option<Ident> {
    matches!(param.kind, Kind::Tensor { mutable: true, .. })
        .then(|| format_ident!("d_{}", label(&param.name)))
}

fn gradient_name(param: &Param) -> Option<Ident> {
    let Kind::Tensor { mutable, .. } = param.kind else { return None };
    Some(format_ident!("d_{}{}", label(&param.name), if mutable { "_before" } else { "" }))
}

/// An `Option` of the runtime's `Rule`.
pub(super) fn expand(kernel: &Kernel) -> TokenStream {
    let (host, Some(rule)) = (host(), &kernel.rule) else {
        return quote!(::core::option::Option::None);
    };
    let scope = Ident::new("scope", Span::mixed_site());
    let used = |name: Option<Ident>| name.filter(|name| mentions(rule.to_token_stream(), name));
    let (mut bindings, mut mentioned) = (TokenStream::new(), Vec::new());
    for (at, param) in kernel.params.iter().enumerate().filter(|(_, param)| !param.is_list) {
        let names = [Some(param.name.clone()), seed_name(param), gradient_name(param)].map(used);
        let [value, seed, gradient] = names.each_ref().map(Option::is_some);
        mentioned.push(quote!(#host::Mentions { value: #value, seed: #seed, gradient: #gradient }));
        let lists = [(quote!(args), false), (quote!(seeds), false), (quote!(gradients), true)];
        for (name, (list, is_written)) in names.iter().zip(lists) {
            bindings.extend(
                name.iter().map(|name| binding(name, param, quote!(#scope.#list[#at]), is_written)),
            );
        }
    }
    // An extra argument goes by the name of its `const` parameter.
    let extras = kernel.generics.values.iter().filter(|value| value.source == Source::Argument);
    for (at, value) in (kernel.params.len()..).zip(extras) {
        let (name, value) = (
            &value.name,
            value.class.decode(quote!(#scope.args[#at].as_size().unwrap_or_default())),
        );
        bindings.extend(quote!(#[allow(dead_code)] fn #name() {} let #name = #value;));
    }
    let stream = format_ident!("stream");
    quote!(::core::option::Option::Some(#host::Rule {
        mentions: &[#(#mentioned),*],
        run: |#scope| {
            let #stream = #scope.stream;
            #bindings
            #rule
        },
    }))
}

/// Binds a name to an argument, in the form that a launcher takes for a parameter like this.
fn binding(name: &Ident, param: &Param, arg: TokenStream, is_written: bool) -> TokenStream {
    let unwrap = (!param.optional).then(|| quote!(.expect("the pullback passed this argument")));
    let elem = match &param.kind {
        Kind::Index => return quote!(let #name = #arg.as_size() #unwrap;),
        Kind::Scalar(ty) => return quote!(let #name = #arg.as_scalar::<#ty>() #unwrap;),
        Kind::Tensor { elem, .. } => elem,
    };
    let rank = param.axes().map_or(1, <[_]>::len);
    match (is_written, param.optional) {
        (false, false) => quote!(let #name = &#arg.as_view::<#elem, #rank>() #unwrap;),
        (true, false) => quote!(let #name = &mut #arg.as_view_mut::<#elem, #rank>() #unwrap;),
        (false, true) => quote! {
            let #name = #arg.as_view::<#elem, #rank>();
            let #name = #name.as_ref().map(|it| it as &dyn ::tile::argument::Shaped<#elem, #rank>);
        },
        (true, true) => quote! {
            let mut #name = #arg.as_view_mut::<#elem, #rank>();
            let #name = #name.as_mut().map(|it| it as &mut dyn ::tile::argument::ShapedMut<#elem, #rank>);
        },
    }
}
