//! The function that users call. It holds the staged body, a static description of the kernel, and
//! the attributes' expressions. Calling it only gathers its arguments.

use super::generics::Class;
use super::generics::{Generics, Source};
use super::params::{Axis, Kind, Param, mentions};
use super::{Kernel, config};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{GenericParam, Ident, ItemFn, Type, Visibility};

/// A name as the user would say it.
pub(super) fn label(name: &Ident) -> String {
    name.unraw().to_string()
}

pub(super) fn host() -> TokenStream {
    quote!(::tile::__rt::host)
}

pub(super) fn expand(kernel: Kernel) -> TokenStream {
    let host = host();
    let (definition, evaluate, trace) = (definition(&kernel), evaluate(&kernel), trace(&kernel));
    let rule = super::rule::expand(&kernel);
    let Kernel { mut function, params, generics, attributes: options, .. } = kernel;

    let extras =
        Vec::from_iter(generics.values.iter().filter(|value| value.source == Source::Argument));
    let extra_names = Vec::from_iter(extras.iter().map(|value| extra_name(&value.name)));
    let extra_types = extras.iter().map(|value| value.class.ty());
    let (declarations, args) = (params.iter().map(declaration), params.iter().map(argument));
    let lists = params.iter().enumerate().filter_map(|(position, param)| list(position, param));

    let (types, type_names) =
        (&generics.types, Vec::from_iter(generics.types.iter().map(|ty| &ty.ident)));
    let hidden_types =
        Vec::from_iter(type_names.iter().copied().filter(|name| !is_element(name, &params)));
    let hidden_labels = hidden_types.iter().copied().map(label);
    let predicates = predicates(&function, &generics);

    let (name, unsafety) = (function.sig.ident.clone(), function.sig.unsafety);
    let visibility = std::mem::replace(&mut function.vis, Visibility::Inherited);
    let attributes = std::mem::take(&mut function.attrs);
    crate::signature::stage(&mut function);
    // A parameter that only the attributes read is not unused.
    for name in params.iter().map(|param| &param.name).filter(|name| options.reads(name, &generics))
    {
        function.block.stmts.insert(0, syn::parse_quote!(let _ = &#name;));
    }
    function.sig.ident = Ident::new("__body", name.span());

    quote! {
        #(#attributes)*
        #[allow(non_snake_case, clippy::too_many_arguments, clippy::multiple_bound_locations)]
        #visibility #unsafety fn #name<'launch, #(#types),*>(
            #(#declarations,)* #(#extra_names: #extra_types),*
        ) -> ::tile::Launch<'launch, #name::Config>
        where #(#predicates),*
        {
            #function
            #[allow(unused_braces)]
            static __DEFINITION: #host::Definition = #definition;
            #[allow(unused_variables, unused_parens, clippy::unnecessary_cast)]
            let __instance = #host::Instance {
                definition: &__DEFINITION,
                types: #host::type_id::<(#(#type_names,)*)>(),
                type_names: || ::std::vec![#((#hidden_labels, ::core::any::type_name::<#hidden_types>())),*],
                evaluate: #evaluate,
                trace: #trace,
                rule: #rule,
            };
            ::tile::Launch::new(__instance, &[#(#args,)* #(#host::Arg::size(#extra_names as usize)),*])
                #(#lists)*
        }
    }
}

/// Whether a type parameter is the element type of an argument, and so shows in a tuning file already.
fn is_element(name: &Ident, params: &[Param]) -> bool {
    params.iter().any(|param| match &param.kind {
        Kind::Scalar(Type::Path(ty)) | Kind::Tensor { elem: Type::Path(ty), .. } => {
            ty.path.is_ident(name)
        }
        _ => false,
    })
}

/// The `where` clauses that concern only the type parameters.
pub(super) fn predicates(function: &ItemFn, generics: &Generics) -> Vec<TokenStream> {
    let all = function.sig.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    Vec::from_iter(all.map(ToTokens::to_token_stream).filter(|predicate| {
        !generics.values.iter().any(|value| mentions(predicate.clone(), &value.name))
    }))
}

/// The launcher's parameter for a generic one, whose own name may also be that of a constant.
pub(super) fn extra_name(generic: &Ident) -> Ident {
    let name = label(generic).to_lowercase();
    let is_keyword = syn::parse_str::<Ident>(&name).is_err();
    Ident::new(&if is_keyword { name + "_" } else { name }, Span::mixed_site())
}

/// A parameter of the launcher.
fn declaration(param: &Param) -> TokenStream {
    let ty = match &param.kind {
        Kind::Index => quote!(usize),
        Kind::Scalar(ty) => quote!(#ty),
        Kind::Tensor { elem, mutable: false, .. } if param.is_list => {
            quote!(&'launch [impl ::tile::argument::Input<#elem>])
        }
        Kind::Tensor { elem, mutable: true, .. } if param.is_list => {
            quote!(&'launch mut [impl ::tile::argument::Output<#elem>])
        }
        Kind::Tensor { elem, mutable, axes } => {
            let class = match (axes.as_ref().map(Vec::len), mutable) {
                (None, false) => quote!(Input<#elem>),
                (None, true) => quote!(Output<#elem>),
                (Some(rank), false) => quote!(Shaped<#elem, #rank>),
                (Some(rank), true) => quote!(ShapedMut<#elem, #rank>),
            };
            let mutability = mutable.then(|| quote!(mut));
            // With `impl`, a plain `None` would have no type.
            if param.optional {
                quote!(&'launch #mutability dyn ::tile::argument::#class)
            } else {
                quote!(&'launch #mutability (impl ::tile::argument::#class + ?Sized))
            }
        }
    };
    let name = &param.name;
    if param.optional { quote!(#name: ::core::option::Option<#ty>) } else { quote!(#name: #ty) }
}

/// The `Arg` for a parameter of the launcher.
fn argument(param: &Param) -> TokenStream {
    let (host, name) = (host(), &param.name);
    let arg = match &param.kind {
        Kind::Index => quote!(#host::Arg::size(#name)),
        Kind::Scalar(ty) => quote_spanned!(ty.span()=> #host::Arg::scalar::<#ty>(#name)),
        Kind::Tensor { elem, mutable, .. } if param.is_list => {
            quote!(#host::Arg::list::<#elem>(#mutable))
        }
        Kind::Tensor { elem, mutable: false, .. } => quote!(#host::Arg::input::<#elem>(#name)),
        Kind::Tensor { elem, mutable: true, .. } => quote!(#host::Arg::output::<#elem>(#name)),
    };
    if param.optional { quote!(#name.map_or(#host::Arg::ABSENT, |#name| #arg)) } else { arg }
}

/// The call that fills a list with its tensors, if the parameter is one.
fn list(position: usize, param: &Param) -> Option<TokenStream> {
    let (host, name) = (host(), &param.name);
    let Kind::Tensor { elem, mutable, .. } = &param.kind else { return None };
    let members = match mutable {
        true => quote!(#name.iter_mut().map(|member| #host::Arg::output::<#elem>(member))),
        false => quote!(#name.iter().map(|member| #host::Arg::input::<#elem>(member))),
    };
    param.is_list.then(|| quote!(.with_members(#position, &mut #members)))
}

fn definition(kernel: &Kernel) -> TokenStream {
    let (host, generics, module) = (host(), &kernel.generics, &kernel.function.sig.ident);
    let axis = |axis: &Axis| match axis {
        Axis::Fixed(extent) => quote!(#host::Axis::Fixed(#extent)),
        Axis::Named(name) => {
            let position = generics.position(name);
            quote!(#host::Axis::Generic(#position))
        }
    };
    let params = kernel.params.iter().map(|param| {
        let axes = match param.axes().map(|axes| axes.iter().map(axis)) {
            Some(axes) => quote!(::core::option::Option::Some(&[#(#axes),*])),
            None => quote!(::core::option::Option::None),
        };
        let name = label(&param.name);
        quote!(#host::Param { name: #name, axes: #axes })
    });
    let values = generics.values.iter().map(|value| value.class.describe(&value.name));
    let candidates = generics.fields.iter().map(config::candidates);
    let is_listed = |at: &usize| kernel.attributes.listed.contains(&generics.fields[*at].name);
    let listed = (0..generics.fields.len()).filter(is_listed);
    let (name, fast_math) = (label(module), kernel.attributes.fast_math);
    let (names_schedule, ignored) = (kernel.attributes.names("schedule"), &kernel.ignored);
    let compare =
        kernel.attributes.compare.as_ref().map_or(quote!(true), ToTokens::to_token_stream);
    let tolerance = match &kernel.attributes.tolerance {
        Some(tolerance) => quote!(::core::option::Option::Some((#tolerance) as f64)),
        None => quote!(::core::option::Option::None),
    };
    let derived = generics
        .derived
        .iter()
        .map(|(name, _, value)| format!("{} = {}", label(name), value.to_token_stream()));
    let grid = kernel.attributes.grid.to_token_stream().to_string();
    quote! {
        #host::Definition {
            name: #name,
            config_name: ::core::any::type_name::<#module::Config>,
            generics: &[#(#values),*],
            params: &[#(#params),*],
            fields: <#module::Config as #host::Config>::FIELDS,
            listed: &[#(#listed),*],
            candidates: || ::std::vec![#(#host::thinned(&mut #candidates, |value| value as usize)),*],
            names_schedule: #names_schedule,
            derived: &[#(#derived),*],
            grid: #grid,
            fast_math: #fast_math,
            compare: #compare,
            ignored: &[#(#ignored),*],
            tolerance: #tolerance,
            cache: #host::Cache::new(),
            generated: ::core::option::Option::None,
        }
    }
}

/// A closure that captures nothing: it binds each name that an expression may see, from its scope.
fn evaluate(kernel: &Kernel) -> TokenStream {
    let (host, Kernel { attributes, params, generics, .. }) = (host(), kernel);
    let scope = Ident::new("scope", Span::mixed_site());
    // `let N` would match a constant `N` of the user's, but it shadows a function.
    let names = generics.values.iter().map(|value| &value.name);
    let mut bindings = quote!(#(#[allow(dead_code)] fn #names() {})*);
    // `splits` is mostly 0, for the runtime's choice, so it would tell an expression nothing.
    let fields = generics.fields.iter().enumerate().filter(|(_, it)| it.class != Class::Splits);
    for (position, field) in fields {
        let (name, value) = (&field.name, field.class.decode(quote!(#scope.config[#position])));
        bindings.extend(quote!(let #name = #value;));
    }
    for (position, Param { name, optional, is_list, kind }) in params.iter().enumerate() {
        let read = match kind {
            Kind::Index => quote!(as_size()),
            Kind::Scalar(ty) => quote!(as_scalar::<#ty>()),
            Kind::Tensor { .. } if *is_list => quote!(as_list(#scope.args)),
            Kind::Tensor { .. } => quote!(as_layout()),
        };
        let unwrap = (!optional).then(|| quote!(.expect("the launcher passed this argument")));
        bindings.extend(quote!(let #name = #scope.args[#position].#read #unwrap;));
    }
    let mut extra = params.len();
    for (position, value) in generics.values.iter().enumerate() {
        let size = match value.source {
            Source::Config | Source::Derived => continue,
            Source::Axis => quote!(#scope.extents[#position]),
            Source::Argument => quote!(#scope.args[#extra].as_size().unwrap_or_default()),
        };
        extra += usize::from(value.source == Source::Argument);
        let (name, value) = (&value.name, value.class.decode(size));
        bindings.extend(quote!(let #name = #value;));
    }
    for (name, class, value) in &generics.derived {
        let ty = class.ty();
        bindings.extend(quote!(let #name: #ty = #value;));
    }

    let values = generics.values.iter().map(|value| &value.name);
    let grid = match &attributes.grid {
        Some(grid) => {
            quote_spanned!(grid.span()=> ::core::option::Option::Some(#host::Grid::axes(#grid)))
        }
        None => quote!(::core::option::Option::None),
    };
    let (key, keep) =
        (&attributes.key, attributes.keep.as_ref().map_or(quote!(true), |keep| quote!(#keep)));
    quote! {
        |#scope| {
            #bindings
            #host::Evaluated {
                generics: #host::Sizes::from_slice(&[#(#values as usize),*]),
                grid: #grid,
                key: #host::Sizes::from_slice(&[#((#key) as usize),*]),
                keep: #keep,
            }
        }
    }
}

/// A closure that runs the body on stand-ins for its parameters.
fn trace(kernel: &Kernel) -> TokenStream {
    let generics = kernel.function.sig.generics.params.iter().filter_map(|param| {
        let name = match param {
            GenericParam::Type(param) => &param.ident,
            GenericParam::Const(param) => &param.ident,
            GenericParam::Lifetime(_) => return None,
        };
        Some(match kernel.generics.position(name) {
            Some(position) => quote!(::tile::__rt::Param<#position>),
            None => quote!(#name),
        })
    });
    let args = kernel.params.iter().enumerate().map(|(position, param)| {
        let value = match &param.kind {
            Kind::Index => quote!(::tile::__rt::scalar_param::<i64>(#position)),
            Kind::Scalar(ty) => quote!(::tile::__rt::scalar_param::<#ty>(#position)),
            Kind::Tensor { .. } => quote!(::tile::__rt::tensor_param(#position)),
        };
        let optional = quote!(::tile::__rt::is_present(#position).then(|| #value));
        match (&param.kind, param.optional) {
            (Kind::Tensor { mutable: false, .. }, false) => quote!(&#value),
            (Kind::Tensor { mutable: true, .. }, false) => quote!(&mut #value),
            (Kind::Tensor { mutable: false, .. }, true) => quote!(#optional.as_ref()),
            (Kind::Tensor { mutable: true, .. }, true) => quote!(#optional.as_mut()),
            (_, false) => value,
            (_, true) => optional,
        }
    });
    // The launcher of an `unsafe` kernel is `unsafe` too, so its caller vouches for the body.
    let unsafety = kernel.function.sig.unsafety.map(|_| quote!(unsafe));
    quote!(|request| ::tile::__rt::trace(request, || #unsafety { __body::<#(#generics),*>(#(#args),*) }))
}
