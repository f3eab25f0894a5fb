//! `#[derive(Value)]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Fields, Result};

pub(crate) fn derive(item: &DeriveInput) -> Result<TokenStream> {
    let arms: Vec<TokenStream> = match &item.data {
        Data::Struct(data) => vec![arm(quote!(Self), &data.fields, quote!())],
        Data::Enum(data) => (0u64..)
            .zip(&data.variants)
            .map(|(index, variant)| {
                let name = &variant.ident;
                arm(quote!(Self::#name), &variant.fields, quote!(parts.fixed(#index);))
            })
            .collect(),
        Data::Union(data) => {
            let message = "a kernel cannot carry a union: write a struct";
            return Err(Error::new(data.union_token.span, message));
        }
    };
    let name = &item.ident;
    let (params, arguments, bounds) = item.generics.split_for_impl();
    Ok(quote! {
        impl #params ::tile::Value for #name #arguments #bounds {
            fn visit(&mut self, parts: &mut ::tile::__rt::Parts<'_>) {
                match *self { #(#arms)* }
            }
        }
    })
}

fn arm(path: TokenStream, fields: &Fields, first: TokenStream) -> TokenStream {
    let (members, parts) = (fields.members(), quote!(parts));
    let name = |(index, field): (usize, &syn::Field)| {
        format_ident!("field{index}", span = field.ty.span())
    };
    let names: Vec<_> = fields.iter().enumerate().map(name).collect();
    let visits =
        names.iter().map(|name| quote_spanned!(name.span()=> ::tile::Value::visit(#name, #parts);));
    quote!(#path { #(#members: ref mut #names),* } => { #first #(#visits)* })
}
