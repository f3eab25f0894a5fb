//! Control flow. The rules:
//!
//! 1. Each `if`, loop, labelled block and function with a `return` opens a `Join`. It carries the
//!    outer variables that its body could change, and watches the others for hidden state.
//! 2. Each arm, loop body and function body is a labelled Rust block, a *region*. A jump records
//!    itself, then breaks out of the innermost region only. So it has type `!`, as in Rust, and
//!    tracing goes on with the other arm.
//! 3. A `Join` that nothing reached breaks out of the region around it.
//! 4. A jump saves its *target's* variables. They are named by a `macro_rules!` defined at the
//!    target, whose hygiene sees past any shadowing at the jump.
//! 5. `while` is a loop around an `if`; `&&`, `||` and a `match` on numbers are `if`s.
//! 6. A range in the head of a `for` is a run-time loop. Any other iterator unrolls.
//! 7. Any other `match`, and `if let`, stay Rust's own, decided while tracing.

use super::literal::{Literal, adapt, lift, literal, tail};
use super::loops::Head;
use super::scope::{Captures, Mark, Watched};
use super::untyped::Untyped;
use super::{Body, Exit, call, macros, matching};
use crate::sizes::is_capitals;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{
    BinOp, Block, Expr, ExprBlock, ExprClosure, ExprIf, Ident, Label, Lifetime, parse_quote_spanned,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Function(Exit),
    Loop,
    Block,
}

/// Somewhere a jump can go.
pub(super) struct Target {
    kind: Kind,
    label: Option<Lifetime>,
    names: Names,
    pub jumps: usize,
    pub breaks: usize,
}

/// The local names of one `Join`.
#[derive(Clone)]
pub(super) struct Names {
    pub join: Ident,
    pub mode: Ident,
    pub vars: Ident,
}

/// Whether a condition binds variables.
pub(super) fn has_let(expr: &Expr) -> bool {
    match expr {
        Expr::Let(_) => true,
        Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
            has_let(&both.left) || has_let(&both.right)
        }
        _ => false,
    }
}

/// A name of the macro's own, which errors show at the user's token.
fn located(name: &Ident, span: Span) -> Ident {
    Ident::new(&name.to_string(), name.span().located_at(span))
}

/// Makes `__value` the result of a join.
fn give(mode: &Ident, span: Span) -> TokenStream {
    let mode = located(mode, span);
    quote_spanned!(span=> ::tile::bounds::Carries::give(#mode, __value))
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::PLACEHOLDER)
}

pub(super) fn take_block(block: &mut Block) -> Expr {
    let block = Block { brace_token: block.brace_token, stmts: std::mem::take(&mut block.stmts) };
    Expr::Block(ExprBlock { attrs: Vec::new(), label: None, block })
}

/// A cheap span for a body: `Spanned` would print all of it.
fn start(body: &Expr) -> Span {
    match body {
        Expr::Block(body) => body.block.brace_token.span.join(),
        _ => body.span(),
    }
}

/// Whether every path through an arm ends in a literal or a constant.
fn yields_constant(arm: &Expr) -> bool {
    match tail(arm) {
        Some(Expr::If(ExprIf { then_branch, else_branch: Some((_, otherwise)), .. })) => {
            let last = then_branch.stmts.last();
            matches!(last, Some(syn::Stmt::Expr(last, None)) if yields_constant(last))
                && yields_constant(otherwise)
        }
        Some(Expr::Path(path)) if path.path.get_ident().is_some_and(is_capitals) => true,
        last => last.and_then(literal).is_some(),
    }
}

impl Body {
    pub(super) fn local(&mut self, name: &str) -> Ident {
        self.fresh += 1;
        format_ident!("__{name}{}", self.fresh)
    }

    pub(super) fn names(&mut self, span: Span) -> Names {
        let mut mode = self.local("mode");
        mode.set_span(span);
        Names { join: self.local("join"), mode, vars: self.local("vars") }
    }

    /// The macro that names what the code since `mark` carries, the calls that watch the rest, and the
    /// macro's list.
    pub(super) fn carry(&self, mark: Mark, names: &Names) -> [TokenStream; 3] {
        let (outer, Names { mode, vars, .. }) = (self.scope.outer(mark), names);
        let (mut lenses, mut carried) = (quote!(), Vec::new());
        for (name, place) in &outer.carried {
            let (label, lens) = (name.to_string(), format_ident!("{vars}_{}", carried.len()));
            let mode = located(mode, name.span());
            // The macro's uses cannot fail, so that an error comes once, at the user's token.
            lenses.extend(
                quote_spanned!(name.span()=> let #lens = ::tile::bounds::Carries::lens(#mode, &#place);),
            );
            let place = quote_spanned!(name.span()=> &mut #place);
            carried.push(quote!(::tile::__rt::Carried(#label, &mut #lens.on(#place))));
        }
        let list = quote!(#(#carried,)*);
        let define = quote!(#lenses macro_rules! #vars { () => { &mut [#list] } });
        [define, self.watch(&outer.watched, names), list]
    }

    /// The calls that look for hidden state in variables that a join does not carry.
    pub(super) fn watch(
        &self,
        watched: &[Watched],
        Names { join, mode, .. }: &Names,
    ) -> TokenStream {
        let calls = watched.iter().map(|Watched { name, place, is_closure }| {
            // What a closure holds is inferred too late for a probe.
            if *is_closure && !self.has_opaque_types {
                let mode = located(mode, name.span());
                return quote_spanned!(name.span()=> ::tile::bounds::Calls::check(#mode, &#name););
            }
            let label = name.to_string();
            let probe = quote!(::tile::__rt::Probe::of(&#place));
            let is_frozen =
                if self.has_opaque_types { quote!(true) } else { quote!(#probe.is_frozen()) };
            quote!(#join.watch(#label, ::core::any::type_name_of_val(&#place), #is_frozen);)
        });
        calls.collect()
    }

    /// Traces `body` and, unless it jumps away, arrives at its join.
    fn region(&mut self, mut body: Expr, names: &Names, kind: Kind) -> TokenStream {
        let span = start(&body);
        let label = Lifetime::new(&format!("'{}", self.local("region")), Span::call_site());
        let outer = self.region.replace(label.clone());
        self.visit_expr_mut(&mut body);
        self.region = outer;
        let Names { join, mode, vars } = names;
        let arrive = if kind == Kind::Loop {
            quote_spanned!(span=> #join.end_iteration(__value, #vars!()))
        } else {
            let result = give(mode, span);
            quote_spanned!(span=> #join.arrive(#result, #vars!()))
        };
        quote_spanned!(span=> #label: { let __value = #body; #arrive; })
    }

    /// A region that jumps may name.
    pub(super) fn target(
        &mut self,
        kind: Kind,
        label: Option<&Label>,
        names: &Names,
        body: Expr,
    ) -> (TokenStream, Target) {
        let label = label.map(|label| label.name.clone());
        self.targets.push(Target { kind, label, names: names.clone(), jumps: 0, breaks: 0 });
        let region = self.region(body, names, kind);
        (region, self.targets.pop().expect("the walk pops what it pushes"))
    }

    pub(super) fn leave(&self) -> TokenStream {
        match &self.region {
            Some(label) => quote!(break #label),
            None => quote!(::tile::__rt::never_returns()),
        }
    }

    pub(super) fn close(&self, Names { join, vars, .. }: &Names, span: Span) -> TokenStream {
        let leave = self.leave();
        quote_spanned! {span=>
            match #join.close(#vars!()) {
                ::core::option::Option::Some(__value) => __value,
                ::core::option::Option::None => #leave,
            }
        }
    }

    /// The body of a function or closure.
    pub(crate) fn function(&mut self, mut body: Expr, exit: Exit) -> TokenStream {
        if self.source.is_empty() {
            (self.source, self.is_kernel) = (body.to_token_stream(), exit == Exit::Program);
        }
        lift(&mut body, &adapt);
        let outer = (std::mem::take(&mut self.targets), self.region.take());
        let loops_outside_macro = std::mem::take(&mut self.loops_outside_macro);
        let returns =
            macros::names(body.to_token_stream(), &Ident::new("return", Span::call_site()));
        let expanded = if exit == Exit::Program {
            let (label, names) =
                (Lifetime::new("'__kernel", Span::call_site()), self.names(Span::call_site()));
            let kind = Kind::Function(exit);
            self.targets.push(Target { kind, label: None, names, jumps: 0, breaks: 0 });
            self.region = Some(label.clone());
            self.visit_expr_mut(&mut body);
            quote!(#label: { #body })
        } else if returns {
            self.block(Kind::Function(exit), None, body)
        } else {
            self.visit_expr_mut(&mut body);
            body.into_token_stream()
        };
        (self.targets, self.region) = outer;
        self.loops_outside_macro = loops_outside_macro;
        expanded
    }

    fn block(&mut self, kind: Kind, label: Option<&Label>, body: Expr) -> TokenStream {
        let span = start(&body);
        let (mark, names) = (self.scope.mark(), self.names(span));
        let (region, _) = self.target(kind, label, &names, body);
        let ([define, watch, _], close) = (self.carry(mark, &names), self.close(&names, span));
        let Names { join, mode, .. } = names;
        quote_spanned!(span=> ({
            let #mode = ::tile::bounds::RunTime;
            #define
            let mut #join = ::tile::__rt::Join::block();
            #watch
            #region
            #close
        }))
    }

    fn closure(&mut self, closure: &mut ExprClosure, may_change: bool) -> TokenStream {
        let mark = self.scope.mark();
        let captures = Captures { count: mark.variables, may_change };
        let outer = std::mem::replace(&mut self.scope.captures, captures);
        closure.inputs.iter_mut().for_each(|input| self.bind(input, false));
        let mut body = take(&mut closure.body);
        // Nothing else decides the type of a closure that only gives a literal.
        if tail(&body).and_then(literal).is_some() && may_change {
            body = parse_quote_spanned!(body.span()=> ::core::convert::identity(#body));
        }
        let body = self.function(body, Exit::Caller);
        let changed = self.scope.changed(mark, may_change).map(Ident::to_string);
        let note = changed.map(|name| quote!(::tile::__rt::change_capture(#name);));
        *closure.body = Expr::Verbatim(quote_spanned!(closure.or2_token.span=> { #note #body }));
        self.scope.captures = outer;
        self.scope.leave(mark);
        closure.to_token_stream()
    }

    /// Rewrites `expr` if it is a closure, knowing that it cannot change its captures.
    pub(super) fn fixed_closure(&mut self, expr: &mut Expr) {
        if let Expr::Closure(closure) = expr {
            *expr = Expr::Verbatim(self.closure(closure, false));
        }
    }

    /// `stage` marks the arms whose type follows the condition's. In the others a literal adapts.
    fn branch(&mut self, mut cond: Expr, mut arms: [Expr; 2], stage: [bool; 2]) -> TokenStream {
        let span = cond.span();
        self.visit_expr_mut(&mut cond);
        let (mark, names) = (self.scope.mark(), self.names(span));
        let Names { join, mode, vars } = &names;
        for (arm, stage) in arms.iter_mut().zip(stage) {
            if !stage {
                lift(arm, &adapt);
            } else if let Some(Literal::Integer) = tail(arm).and_then(literal) {
                if let Some(Untyped::Wide) = tail(arm).and_then(|last| self.classify(last)) {
                    lift(arm, &|last, _| {
                        let untyped = super::untyped::exact(last);
                        quote_spanned!(last.span()=> #untyped.settle_at(#mode))
                    });
                }
                *arm = parse_quote_spanned!(start(arm)=> ::tile::__rt::Keep::keep(#mode, #arm));
            } else {
                *arm = parse_quote_spanned!(start(arm)=> ::tile::bounds::Stage::stage(#mode, #arm));
            }
        }
        let decide = call("Condition", "decide", &cond, &cond, quote!(#cond));
        let [yes, no] = arms.map(|arm| self.region(arm, &names, Kind::Block));
        let ([define, watch, _], close) = (self.carry(mark, &names), self.close(&names, span));
        quote_spanned!(span=> ({
            let (#mode, __decision) = #decide;
            #define
            let mut #join = ::tile::__rt::Join::branch(__decision, #vars!());
            #watch
            if #join.enter(true, #vars!()) { #yes }
            if #join.enter(false, #vars!()) { #no }
            #close
        }))
    }

    fn jump(
        &mut self,
        keyword: &str,
        label: Option<&Lifetime>,
        value: Option<Box<Expr>>,
        span: Span,
    ) -> TokenStream {
        let mut value = value.map_or(parse_quote_spanned!(span=> ()), |value| *value);
        lift(&mut value, &adapt);
        self.visit_expr_mut(&mut value);
        let leave = self.leave();
        let is_named = |target: &&mut Target| match (keyword, label) {
            ("return", _) => matches!(target.kind, Kind::Function(_)),
            (_, None) => target.kind == Kind::Loop,
            ("continue", _) if target.kind != Kind::Loop => false,
            _ => target.label.as_ref() == label,
        };
        let mut inside_macro = self.targets.iter_mut().skip(self.loops_outside_macro);
        let is_inside = inside_macro.any(|target| is_named(&target));
        if self.loops_outside_macro > 0 && !is_inside && keyword != "return" && label.is_none() {
            let message = format!(
                "this `{keyword}` could mean a loop of the macro's own: give your loop a label, and \
                 write `{keyword} 'label`"
            );
            return syn::Error::new(span, message).into_compile_error();
        }
        let Some(target) = self.targets.iter_mut().rfind(is_named) else {
            let message =
                format!("`{keyword}` must be inside its loop, and cannot leave a closure");
            return syn::Error::new(span, message).into_compile_error();
        };
        target.jumps += 1;
        target.breaks += usize::from(keyword == "break");
        let Names { join, mode, vars } = &target.names;
        let record = match (target.kind, keyword) {
            (Kind::Function(Exit::Program), _) => {
                quote_spanned!(span=> ::tile::__rt::exit(__value))
            }
            (_, "continue") => quote_spanned!(span=> #join.skip_iteration(__value, #vars!())),
            _ => {
                let result = give(mode, span);
                quote_spanned!(span=> #join.jump(#result, #vars!()))
            }
        };
        quote_spanned!(span=> ({ let __value = #value; #record; #leave }))
    }

    /// The expansion of `expr`, if it is control flow.
    pub(super) fn control_flow(&mut self, expr: &mut Expr) -> Option<TokenStream> {
        let binds = has_let(expr);
        let tokens = match expr {
            Expr::If(test) if !has_let(&test.cond) => {
                let otherwise = match test.else_branch.take() {
                    Some((_, otherwise)) => *otherwise,
                    None => parse_quote_spanned!(test.if_token.span=> {}),
                };
                let arms = [take_block(&mut test.then_branch), otherwise];
                let stage = arms.iter().all(yields_constant);
                self.branch(take(&mut test.cond), arms, [stage; 2])
            }
            Expr::Binary(both) if matches!(both.op, BinOp::And(_)) && !binds => {
                let arms = [take(&mut both.right), parse_quote_spanned!(both.op.span()=> false)];
                self.branch(take(&mut both.left), arms, [true, false])
            }
            Expr::Binary(either) if matches!(either.op, BinOp::Or(_)) => {
                let arms = [parse_quote_spanned!(either.op.span()=> true), take(&mut either.right)];
                self.branch(take(&mut either.left), arms, [false, true])
            }
            Expr::Match(test) => {
                let subject = self.local("subject");
                let mut chain = matching::to_branches(test, &subject)?;
                self.visit_expr_mut(&mut chain);
                chain.into_token_stream()
            }
            Expr::ForLoop(each) => {
                let head = Head::For(Box::new(((*each.pat).clone(), take(&mut each.expr))));
                let body = take_block(&mut each.body);
                self.repeat(each.label.as_ref(), head, body, each.for_token.span)
            }
            Expr::Loop(repeat) => {
                let body = take_block(&mut repeat.body);
                self.repeat(repeat.label.as_ref(), Head::Forever, body, repeat.loop_token.span)
            }
            Expr::While(repeat) => self.repeat_while(repeat),
            Expr::Block(ExprBlock { label: Some(label), block, .. }) => {
                let mut body = take_block(block);
                lift(&mut body, &adapt);
                self.block(Kind::Block, Some(label), body)
            }
            Expr::Break(jump) => {
                self.jump("break", jump.label.as_ref(), jump.expr.take(), jump.break_token.span)
            }
            Expr::Continue(jump) => {
                self.jump("continue", jump.label.as_ref(), None, jump.continue_token.span)
            }
            Expr::Return(jump) => {
                self.jump("return", None, jump.expr.take(), jump.return_token.span)
            }
            Expr::Closure(closure) => return Some(self.closure(closure, true)),
            _ => return None,
        };
        // As statements these need no semicolon, and as operands no parentheses: a `match` is both.
        let span =
            tokens.clone().into_iter().next().map_or(Span::call_site(), |first| first.span());
        Some(quote_spanned!(span=> match () { () => #tokens }))
    }
}
