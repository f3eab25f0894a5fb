//! Loops, by the rules of [`super::flow`]: their heads, and the places that their items borrow.

use super::flow::{Kind, Names, has_let, take_block};
use super::literal::widen;
use super::{Body, call, is_plain_name, macros, matching};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Expr, ExprWhile, Ident, Label, Pat, RangeLimits, parse_quote, parse_quote_spanned};

/// The methods that a run-time range has.
const STEPPING: [&str; 5] = ["step_by", "rev", "enumerate", "from", "until"];

/// How a loop gets its iterations.
pub(super) enum Head {
    For(Box<(Pat, Expr)>),
    /// Decided when its condition is, whose mode has this name.
    While(Ident),
    WhileLet,
    Forever,
}

/// Whether a pattern plainly matches every value.
fn always_matches(pat: &Pat) -> bool {
    match pat {
        Pat::Wild(_) => true,
        Pat::Ident(name) => name.subpat.is_none() && matching::is_variable(&name.ident),
        Pat::Reference(inner) => always_matches(&inner.pat),
        Pat::Tuple(all) => all.elems.iter().all(always_matches),
        _ => false,
    }
}

/// The variables of a pattern that the head plainly binds to a `&mut`, as `iter_mut()` does.
fn borrowed_items(head: &Expr, pat: &Pat) -> Vec<Ident> {
    let Expr::MethodCall(call) = head else { return Vec::new() };
    match (&*call.method.to_string(), pat) {
        ("iter_mut" | "chunks_mut", Pat::Ident(name)) if is_plain_name(pat) => {
            vec![name.ident.clone()]
        }
        ("rev" | "skip" | "take" | "step_by", _) => borrowed_items(&call.receiver, pat),
        ("enumerate", Pat::Tuple(pair)) if pair.elems.len() == 2 => {
            borrowed_items(&call.receiver, &pair.elems[1])
        }
        ("zip", Pat::Tuple(pair)) if pair.elems.len() == 2 => {
            let sides = [&*call.receiver].into_iter().chain(&call.args).zip(&pair.elems);
            sides.flat_map(|(side, pat)| borrowed_items(side, pat)).collect()
        }
        _ => Vec::new(),
    }
}

/// Replaces the range at the root of `(a..b).step_by(s)`, and says whether there is one.
fn stage_range(head: &mut Expr) -> bool {
    match head {
        Expr::Paren(inner) => stage_range(&mut inner.expr),
        Expr::Group(inner) => stage_range(&mut inner.expr),
        Expr::MethodCall(call) if STEPPING.iter().any(|name| call.method == name) => {
            stage_range(&mut call.receiver)
        }
        Expr::Range(range) => {
            let Some(start) = &mut range.start else { return false };
            let span = range.limits.span();
            let is_closed = matches!(range.limits, RangeLimits::Closed(_));
            widen(start);
            *head = match &mut range.end {
                Some(end) => {
                    widen(end);
                    parse_quote_spanned!(span=> ::tile::Steps::range(#start, #end, #is_closed))
                }
                None => parse_quote_spanned!(span=> ::tile::Steps::range_from(#start)),
            };
            true
        }
        _ => false,
    }
}

/// Makes a loop carry the places that it writes through its items, besides the variables in `carried`.
/// Gives what goes before the loop, at the start of an iteration, at its end, and after the loop.
fn carry_slots(slots: &[Ident], carried: &TokenStream, names: &Names) -> [TokenStream; 4] {
    let Names { join, vars, .. } = names;
    let (kept, labels) =
        (format_ident!("{vars}_slots"), Vec::from_iter(slots.iter().map(Ident::to_string)));
    let now = quote!(#(::tile::__rt::Carried(#labels, &mut &mut *#slots),)*);
    [
        quote!(let mut #kept = ::tile::__rt::Slots::default();),
        quote! {
            macro_rules! #vars { () => { &mut [#carried #now] } }
            #join.open_slots(&mut #kept, &mut [#now]);
        },
        quote!(#join.close_slots(&mut #kept, &mut [#now]); #(#kept.keep(#labels, &mut *#slots);)*),
        quote!(macro_rules! #vars { () => { &mut #kept.after(&mut [#carried]) } }),
    ]
}

impl Body {
    pub(super) fn repeat(
        &mut self,
        label: Option<&Label>,
        head: Head,
        body: Expr,
        span: Span,
    ) -> TokenStream {
        let (mut pat, mut setup, mut own_breaks) = (parse_quote!(()), quote!(), 1);
        let mut borrowed = Vec::new();
        let (is_for, mut untyped, mut may_unroll) = (matches!(head, Head::For(_)), None, false);
        let items = match head {
            Head::For(head) => {
                let mut items;
                ((pat, items), own_breaks) = (*head, 0);
                borrowed = borrowed_items(&items, &pat);
                may_unroll = !stage_range(&mut items);
                untyped = self.untyped_item(&items, &pat);
                self.visit_expr_mut(&mut items);
                items.into_token_stream()
            }
            Head::While(timing) => {
                setup = quote!(let #timing = ::core::default::Default::default(););
                quote!(::tile::__rt::Iterations(#timing))
            }
            Head::WhileLet => quote!(::tile::__rt::Iterations(::tile::bounds::CompileTime)),
            Head::Forever => quote!(::tile::__rt::Iterations(::tile::bounds::RunTime)),
        };
        let (mark, names) = (self.scope.mark(), self.names(span));
        self.bind(&mut pat, false);
        if let Some((name, class)) = untyped {
            self.scope.declared_untyped(&name, class);
        }
        borrowed.iter().for_each(|name| self.scope.declared_mut_ref(name));
        let inside = self.scope.mark();
        let (region, target) = self.target(Kind::Loop, label, &names, body);
        let [define, watch, carried] = self.carry(mark, &names);
        let Names { join, mode, vars } = &names;
        let mut iterator =
            quote_spanned!(span=> ::tile::__rt::Items::items(__items, #join.counter()));
        let [mut before, mut iteration_start, mut iteration_end, mut after] =
            [(); 4].map(|()| quote!());
        if may_unroll && target.jumps > 0 {
            let (slots, others) = self.scope.items(mark, inside, &borrowed);
            if !slots.is_empty() {
                [before, iteration_start, iteration_end, after] =
                    carry_slots(&slots, &carried, &names);
            }
            iteration_start.extend(self.watch(&others, &names));
            iterator = quote_spanned!(span=> #join.watch_items(#iterator));
        }
        // An unrolled loop that is jumped to carries like a run-time one: the jump may be run-time.
        let carrier = if target.jumps > own_breaks {
            quote!(::tile::bounds::RunTime)
        } else {
            quote_spanned!(span=> __mode)
        };
        let finish = is_for.then(|| quote_spanned!(span=> #join.exhaust(#vars!());));
        let close = if is_for || target.breaks > 0 {
            self.close(&names, span)
        } else {
            let leave = self.leave();
            quote_spanned!(span=> let _: ::core::option::Option<()> = #join.close(#vars!()); #leave)
        };
        let begin = call("Iterate", "plan", &items, &items, items.clone());
        quote_spanned!(span=> ({
            #setup
            // A `match` keeps the temporaries of the head alive, as `for` does.
            match #begin { (__mode, __plan, __items) => {
                let #mode = #carrier;
                #define
                let mut #join = ::tile::__rt::Join::repeat(__plan, #vars!());
                #watch
                #before
                for #pat in #iterator {
                    #join.open_iteration();
                    #iteration_start
                    #region
                    let __goes_on = #join.close_iteration(#vars!());
                    #iteration_end
                    if !__goes_on { break; }
                }
                #after
                #finish
                #close
            } }
        }))
    }

    /// `while let Some(item) = items.next()` as the head of a `for`, which unlike it can take jumps.
    fn as_for(&self, ExprWhile { cond, body, .. }: &ExprWhile) -> Option<Head> {
        let Expr::Let(test) = &**cond else { return None };
        let (Pat::TupleStruct(some), Expr::MethodCall(next)) = (&*test.pat, &*test.expr) else {
            return None;
        };
        let Expr::Path(items) = &*next.receiver else { return None };
        let (items, item) = (items.path.get_ident()?, some.elems.first()?);
        let has =
            |name: &str| macros::names(body.to_token_stream(), &Ident::new(name, items.span()));
        let is_plain = some.path.is_ident("Some") && next.method == "next" && always_matches(item);
        if !is_plain
            || !(has("break") || has("continue"))
            || macros::names(body.to_token_stream(), items)
        {
            return None;
        }
        // If only its declaration also names it, nothing sees where the loop leaves it.
        let is_last_use = self.scope.binding(items).is_some_and(|own| own.is_mut)
            && macros::count(self.source.clone(), items) == 2;
        let items = if is_last_use {
            parse_quote_spanned!(items.span()=> { let _ = &mut #items; #items })
        } else {
            parse_quote_spanned!(items.span()=> #items.by_ref())
        };
        Some(Head::For(Box::new((item.clone(), items))))
    }

    pub(super) fn repeat_while(&mut self, repeat: &ExprWhile) -> TokenStream {
        let (ExprWhile { label, cond, body, .. }, span) = (repeat, repeat.while_token.span);
        if let Some(head) = self.as_for(repeat) {
            return self.repeat(label.as_ref(), head, take_block(&mut body.clone()), span);
        }
        let (head, cond) = if has_let(cond) {
            (Head::WhileLet, quote!(#cond))
        } else {
            let timing = self.local("timing");
            let cond = call("Condition", "timed", cond, cond, quote!(#cond, #timing));
            (Head::While(timing), cond)
        };
        let body = parse_quote_spanned!(span=> { if #cond #body else { break } });
        self.repeat(label.as_ref(), head, body, span)
    }
}
