//! Signatures: `const` parameters become type-level names, and Rust's types their device forms.

use crate::body::{Body, Exit};
use crate::sizes::Sizes;
use crate::source;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{
    FnArg, GenericArgument, GenericParam, Generics, ItemFn, Pat, PatIdent, PatType, PathArguments,
    ReturnType, Type, TypeParam, TypeParamBound, WherePredicate, parse_quote, parse_quote_spanned,
};

const ELEMS: [&str; 17] = [
    "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f8e4m3", "f8e5m2", "f16",
    "bf16", "f32", "f64", "f4e2m1x2", "f8e8m0",
];
const ELEM_CLASSES: [&str; 5] = ["Elem", "Logical", "Num", "Int", "Float"];
const AXIS_CLASSES: [&str; 4] = ["Dim", "Block", "Axis", "Shape"];

pub(crate) fn text(tokens: impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}

/// Whether this is the name of an element type.
pub(crate) fn is_elem(name: impl ToTokens) -> bool {
    ELEMS.contains(&&*text(name))
}

/// Whether a parameter has one of these bounds, beside it or in the `where` clause.
pub(crate) fn is_bound(param: &TypeParam, generics: &Generics, names: &[&str]) -> bool {
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let later = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(on) if param.ident == text(&on.bounded_ty) => Some(&on.bounds),
        _ => None,
    });
    param.bounds.iter().chain(later.flatten()).any(|bound| {
        matches!(bound, TypeParamBound::Trait(bound)
            if bound.path.segments.last().is_some_and(|last| names.iter().any(|n| last.ident == n)))
    })
}

/// The names of the generic parameters that are element types.
fn generic_elems(generics: &Generics) -> Vec<String> {
    let elems = generics.type_params().filter(|param| is_bound(param, generics, &ELEM_CLASSES));
    elems.map(|param| param.ident.to_string()).collect()
}

/// The element type of the scalar that `ty` stands for. A `usize` is an index.
fn scalar(ty: &Type, elems: &[String]) -> Option<Type> {
    let name = text(ty);
    if name == "usize" {
        return Some(parse_quote_spanned!(ty.span()=> i64));
    }
    (elems.contains(&name) || is_elem(ty)).then(|| ty.clone())
}

/// Turns a Rust type into its device form. `elems` are the generic element types.
pub(crate) fn lower(ty: &mut Type, elems: &[String]) {
    if let Some(elem) = scalar(ty, elems) {
        *ty = parse_quote_spanned!(ty.span()=> ::tile::Scalar<#elem>);
        return;
    }
    match ty {
        Type::Reference(reference) => lower(&mut reference.elem, elems),
        Type::Group(group) => lower(&mut group.elem, elems),
        Type::Tuple(tuple) => tuple.elems.iter_mut().for_each(|ty| lower(ty, elems)),
        // A slice of tiles stays a slice.
        Type::Slice(slice) if !text(&slice.elem).contains('<') => {
            let elem = &slice.elem;
            *ty = parse_quote_spanned!(slice.span()=> ::tile::Tensor<#elem, ::tile::Flat>);
        }
        Type::Path(path) => {
            if let Some(last) = path.path.segments.last_mut().filter(|last| last.ident == "Option")
                && let PathArguments::AngleBracketed(list) = &mut last.arguments
                && let Some(GenericArgument::Type(inner)) = list.args.first_mut()
            {
                lower(inner, elems);
            }
        }
        _ => {}
    }
}

/// Whether some value in the function may have a type that only its callers know.
fn has_opaque_types(function: &ItemFn) -> bool {
    let generics = &function.sig.generics;
    let known = [&ELEM_CLASSES[..], &AXIS_CLASSES[..]].concat();
    generics.type_params().any(|param| !is_bound(param, generics, &known))
        || function.sig.receiver().is_some()
        || text(&function.sig.inputs).contains("impl ")
}

/// Rewrites a kernel, so that calling it records its IR.
pub(crate) fn stage(function: &mut ItemFn) {
    rewrite(function, Exit::Program);
}

/// Rewrites a function that kernels call.
pub(crate) fn stage_helper(function: &mut ItemFn) {
    rewrite(function, Exit::Caller);
}

fn rewrite(function: &mut ItemFn, exit: Exit) {
    let mut prologue = source::register(function);
    let elems = generic_elems(&function.sig.generics);
    let mut sizes = Sizes::of(&function.sig, exit == Exit::Caller);
    let mut body = Body::new(sizes.clone(), elems.clone(), has_opaque_types(function));
    let sig = &mut function.sig;
    body.is_unsafe = sig.unsafety.is_some();
    if let Some(keyword) = &sig.asyncness {
        body.refuse(keyword, "a kernel cannot be `async`: remove this, as launches do not block");
    }
    for input in &mut sig.inputs {
        match input {
            FnArg::Receiver(receiver) => body.bind_receiver(receiver),
            FnArg::Typed(PatType { pat, ty, .. }) => {
                body.bind(pat, matches!(&**ty, Type::Reference(r) if r.mutability.is_some()));
                sizes.visit_type_mut(ty);
                prologue.extend(lower_parameter(pat, ty, &elems, exit));
            }
        }
    }
    if let ReturnType::Type(_, ty) = &mut sig.output {
        sizes.visit_type_mut(ty);
        lower(ty, &elems);
    }
    sizes.visit_generics_mut(&mut sig.generics);
    let is_method = sig.receiver().is_some();
    for param in &mut sig.generics.params {
        let GenericParam::Const(constant) = param else { continue };
        let (name, ty) = (&constant.ident, &constant.ty);
        if sizes.axes.contains(name) {
            if !is_method {
                let message = "a function's `const` parameter is a size, and only a method's can be \
                               an axis: write a number, as in `HasAxis<1>`, or make this a method";
                body.refuse(name, message);
            }
            continue;
        }
        if !["usize", "bool"].contains(&&*text(ty)) {
            body.refuse(ty, "a `const` parameter is a size or a flag: write `usize` or `bool`");
        }
        let class = sizes.class(name);
        *param = parse_quote!(#name: #class);
    }
    let block = &function.block;
    let expanded = body.function(parse_quote!(#block), exit);
    let errors = body.errors();
    function.block.stmts = parse_quote!(#errors #prologue #expanded);
    // The expansion carries the user's spans, so lints would take it for the user's own code.
    function.attrs.push(parse_quote! {
        #[allow(non_camel_case_types, unreachable_code, unused_braces, unused_labels)]
    });
    function.attrs.push(parse_quote! {
        #[allow(unused_macros, unused_parens, clippy::all, clippy::pedantic, clippy::nursery)]
    });
}

/// Lowers a parameter's type, and gives what the body must do first to have a value of it.
fn lower_parameter(pat: &mut Pat, ty: &mut Type, elems: &[String], exit: Exit) -> TokenStream {
    match (scalar(ty, elems), pat) {
        // `impl Fill` takes a device scalar and a literal alike.
        (Some(elem), Pat::Ident(PatIdent { mutability, ident, .. })) if exit == Exit::Caller => {
            let mutability = mutability.take();
            *ty = parse_quote_spanned!(ty.span()=> impl ::tile::bounds::Fill<#elem, ()>);
            quote_spanned!(ident.span()=> let #mutability #ident = ::tile::scalar::<#elem>(#ident);)
        }
        _ => {
            lower(ty, elems);
            quote!()
        }
    }
}
