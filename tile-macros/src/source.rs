//! Keeps a function's text, so that reports can quote the line that an instruction came from.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ItemFn;

/// The statement that starts every traced function. It also counts the depth of calls.
pub(crate) fn register(function: &ItemFn) -> TokenStream {
    let (line, text) = text(function).unwrap_or_default();
    let file = quote_spanned!(function.block.brace_token.span.open()=> ::core::file!());
    let enter = quote_spanned! {function.sig.fn_token.span=>
        ::tile::__rt::Call::enter(#file, #line, #text)
    };
    quote!(let __call = #enter;)
}

/// The first line and the text. Stable Rust cannot join spans, so each token is put in its place.
fn text(function: &ItemFn) -> Option<(u32, String)> {
    if !proc_macro::is_available() {
        return None;
    }
    let signature = function.sig.to_token_stream().into_iter().map(|token| token.span());
    let spans = signature.chain([function.block.brace_token.span.join()]).map(Span::unwrap);
    let first = function.sig.fn_token.span.unwrap().line();
    let (mut text, mut line, mut column) = (String::new(), first, 1);
    for span in spans {
        if (span.line(), span.column()) < (line, column) {
            continue;
        }
        if span.line() > line {
            text.push_str(&"\n".repeat(span.line() - line));
            column = 1;
        }
        text.push_str(&" ".repeat(span.column() - column));
        text.push_str(&span.source_text()?);
        (line, column) = (span.end().line(), span.end().column());
    }
    Some((u32::try_from(first).ok()?, text))
}
