//! `tile::print!`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token};

pub(crate) fn expand(arguments: Punctuated<Expr, Token![,]>) -> Result<TokenStream> {
    let whole = arguments.span();
    let mut arguments = arguments.into_iter();
    let Some(Expr::Lit(ExprLit { lit: Lit::Str(format), .. })) = arguments.next() else {
        return Err(Error::new(whole, "start with a format string: `tile::print!(\"{}\", x)`"));
    };
    let (mut named, mut unnamed) = (Vec::new(), Vec::new());
    for argument in arguments {
        match argument {
            Expr::Assign(assign) => named.push((assign.left.to_token_stream(), *assign.right)),
            value => unnamed.push(value),
        }
    }
    let mut unnamed = unnamed.into_iter();
    let (pieces, holes) = split(&format)?;
    let mut values = Vec::new();
    for hole in holes {
        let value = if hole.is_empty() {
            let missing = || Error::new(format.span(), "give one argument for each `{}`");
            unnamed.next().ok_or_else(missing)?.into_token_stream()
        } else if let Some((_, value)) = named.iter().find(|(name, _)| name.to_string() == hole) {
            value.into_token_stream()
        } else if syn::parse_str::<Ident>(&hole).is_ok() {
            Ident::new(&hole, format.span()).into_token_stream()
        } else {
            let message = format!("a kernel prints `{{}}` and `{{name}}`, not `{{{hole}}}`");
            return Err(Error::new(format.span(), message));
        };
        values.push(quote_spanned!(value.span()=> ::tile::bounds::Printable::printed(&(#value))));
    }
    if let Some(extra) = unnamed.next() {
        return Err(Error::new_spanned(extra, "add a `{}` for this argument"));
    }
    Ok(quote!(::tile::__rt::print(&[#(#pieces),*], &[#(#values),*])))
}

/// The text around the holes, and what each hole holds.
fn split(format: &LitStr) -> Result<(Vec<String>, Vec<String>)> {
    let unmatched = || Error::new(format.span(), "write `{{` or `}}` to print a brace");
    let (text, mut pieces, mut holes) = (format.value(), Vec::new(), Vec::new());
    let (mut rest, mut piece) = (text.as_str(), String::new());
    while let Some(at) = rest.find(['{', '}']) {
        let (brace, after) = rest[at..].split_at(1);
        piece.push_str(&rest[..at]);
        if let Some(after) = after.strip_prefix(brace) {
            piece.push_str(brace);
            rest = after;
        } else {
            let hole = after.split_once('}').filter(|_| brace == "{").ok_or_else(unmatched)?;
            holes.push(hole.0.trim_end_matches(":?").to_string());
            pieces.push(std::mem::take(&mut piece));
            rest = hole.1;
        }
    }
    pieces.push(piece + rest);
    Ok((pieces, holes))
}
