//! Shapes with numbers in them.
//!
//! rustc parses an item before its attributes see it, and `(N, 3)` is no type. The error stands
//! whatever the macro then does. It comes with the hint to write `{ (N, 3) }`, so that form is a shape
//! here, and the form without braces adds no error of its own.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Expr, GenericArgument, ItemFn, Result, Stmt, parse_quote_spanned};

/// Turns the generic argument `{ (N, 3) }` into `shape![N, 3]`.
pub(crate) fn unbrace(argument: &mut GenericArgument) {
    let GenericArgument::Const(Expr::Block(block)) = argument else { return };
    let [Stmt::Expr(Expr::Tuple(tuple), None)] = &block.block.stmts[..] else { return };
    let sizes = tuple.elems.iter().map(|size| match size {
        Expr::Path(_) | Expr::Lit(_) | Expr::Block(_) | Expr::Group(_) => size.to_token_stream(),
        arithmetic => quote!({ #arithmetic }),
    });
    *argument = parse_quote_spanned!(tuple.span()=> ::tile::shape![#(#sizes),*]);
}

/// Parses the function under an attribute, also if rustc has refused a shape in it.
pub(crate) fn parse_function(item: TokenStream) -> Result<ItemFn> {
    syn::parse2(item.clone()).or_else(|error| syn::parse2(add_braces(item)).map_err(|_| error))
}

/// Follows rustc's hint for each tuple that is no type, and stands first or last between `<` and `>`.
fn add_braces(tokens: TokenStream) -> TokenStream {
    let tokens = Vec::from_iter(tokens);
    let is_mark = |at: usize, marks: &str| matches!(tokens.get(at), Some(TokenTree::Punct(mark)) if marks.contains(mark.as_char()));
    let mend = |(at, token): (usize, &TokenTree)| {
        let TokenTree::Group(group) = token else { return token.clone() };
        let before = at.wrapping_sub(1);
        let is_argument = is_mark(before, "<,") && is_mark(at + 1, ">")
            || is_mark(before, "<") && is_mark(at + 1, ",");
        let is_refused = || syn::parse2::<GenericArgument>(group.to_token_stream()).is_err();
        let mut mended = match group.delimiter() {
            Delimiter::Parenthesis if is_argument && is_refused() => {
                Group::new(Delimiter::Brace, group.to_token_stream())
            }
            delimiter => Group::new(delimiter, add_braces(group.stream())),
        };
        mended.set_span(group.span());
        mended.into()
    };
    tokens.iter().enumerate().map(mend).collect()
}
