//! Rewrites a body, so that running it records IR. This file has the walk, and expressions.

mod flow;
mod literal;
mod locals;
mod loops;
mod macros;
mod matching;
mod scope;
mod statics;
mod untyped;

use crate::signature::text;
use crate::sizes::Sizes;
use literal::{adapt, comparison, lift, literal, widen};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use scope::{Access, Binding, Scope};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Arm, BinOp, Block, Error, Expr, ExprBinary, ExprPath, Ident, Item, Lifetime, Local, Macro, Pat,
    PatIdent, PatType, Receiver, Stmt, Type,
};
use untyped::assigns;

/// Methods whose closure cannot change its captures.
const COLLECTIVES: [&str; 5] = ["reduce", "scan", "scan_rev", "map_elementwise", "inline_ptx"];
/// Rust's own numbers, to which it casts a literal itself.
const PRIMITIVES: [&str; 12] =
    ["i8", "i16", "i32", "i64", "isize", "u8", "u16", "u32", "u64", "usize", "f32", "f64"];
/// Types that change behind `&`, where no branch or loop could see it.
const CELLS: [&str; 6] = ["Cell", "RefCell", "UnsafeCell", "OnceCell", "Mutex", "RwLock"];

/// Where a function's `return` goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// It ends the program.
    Program,
    Caller,
}

/// The state of the walk.
#[derive(Default)]
pub(crate) struct Body {
    sizes: Sizes,
    /// The generic parameters that are element types.
    elems: Vec<String>,
    /// Whether some types are generic beyond the language's own traits.
    has_opaque_types: bool,
    scope: Scope,
    targets: Vec<flow::Target>,
    /// The label of the innermost arm, loop body or function body.
    region: Option<Lifetime>,
    /// How many of the targets lie outside the macro whose arguments are being rewritten.
    loops_outside_macro: usize,
    is_kernel: bool,
    pub(crate) is_unsafe: bool,
    /// The whole body, as written.
    source: TokenStream,
    /// What goes before the current statement.
    static_checks: TokenStream,
    fresh: usize,
    errors: TokenStream,
}

impl Body {
    pub(crate) fn new(sizes: Sizes, elems: Vec<String>, has_opaque_types: bool) -> Body {
        Body { sizes, elems, has_opaque_types, ..Body::default() }
    }

    pub(crate) fn refuse(&mut self, tokens: impl ToTokens, message: &str) {
        self.errors.extend(Error::new_spanned(tokens, message).into_compile_error());
    }

    pub(crate) fn errors(self) -> TokenStream {
        self.errors
    }

    /// Declares the variables of a pattern.
    pub(crate) fn bind(&mut self, pat: &mut Pat, is_mut_ref: bool) {
        match pat {
            Pat::Ident(name) if is_mut_ref => {
                let binding = Binding::new(name.mutability.is_some(), is_mut_ref);
                self.scope.declare(name.ident.clone(), binding);
            }
            Pat::Type(PatType { pat, ty, .. }) => {
                self.sizes.visit_type_mut(ty);
                self.bind(pat, matches!(&**ty, Type::Reference(r) if r.mutability.is_some()));
            }
            _ => self.visit_pat_mut(pat),
        }
    }

    pub(crate) fn bind_receiver(&mut self, receiver: &Receiver) {
        let (is_mut, is_ref) = (receiver.mutability.is_some(), receiver.reference.is_some());
        let binding = Binding::new(is_mut && !is_ref, is_mut && is_ref);
        self.scope.declare(Ident::new("self", receiver.self_token.span), binding);
    }

    /// Notes what an expression does to variables, and adapts its literals while they are plain.
    fn prepare(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Assign(assign) => {
                self.scope.touch(&assign.left, Access::Write);
                lift(&mut assign.right, &adapt);
            }
            Expr::Binary(binary) if assigns(binary.op) => {
                self.scope.touch(&binary.left, Access::Write);
            }
            Expr::Reference(reference) if reference.mutability.is_some() => {
                self.scope.touch(&reference.expr, Access::Write);
            }
            Expr::Struct(value) => value.fields.iter_mut().for_each(|f| lift(&mut f.expr, &adapt)),
            Expr::Cast(cast) => {
                widen(&mut cast.expr);
                if let Some(settled) = self.settle(&mut cast.expr, true) {
                    *cast.expr = Expr::Verbatim(settled);
                }
            }
            Expr::Call(call) => {
                self.scope.touch(&call.func, Access::Unknown);
                let name = text(&call.func);
                if ["scalar", "full"].contains(&name.split(' ').next().unwrap_or_default()) {
                    call.args.iter_mut().for_each(|value| self.keep_untyped(value));
                }
            }
            Expr::MethodCall(call) => {
                self.scope.touch(&call.receiver, Access::Unknown);
                let first_value = first_value(&call.method).unwrap_or(usize::MAX);
                call.args.iter_mut().skip(first_value).for_each(|value| self.keep_untyped(value));
                call.args.iter_mut().for_each(widen);
                if let Some(list) = &mut call.turbofish {
                    self.sizes.method_arguments(&call.method, list);
                }
                if COLLECTIVES.iter().any(|name| call.method == name) {
                    let mark = self.scope.mark();
                    call.args.iter_mut().for_each(|argument| self.fixed_closure(argument));
                    // Its closure is an `FnMut`, so that it can store, and rustc would not object.
                    if call.method == "map_elementwise"
                        && let Some(name) = self.scope.changed(mark, false).cloned()
                    {
                        let message = format!(
                            "this closure runs on each element, so it cannot change `{name}`: give \
                             the value as its result, or store it in a tensor"
                        );
                        self.refuse(name, &message);
                    }
                }
            }
            Expr::Match(test) if test.arms.iter().any(|arm| borrows_mutably(&arm.pat)) => {
                self.scope.touch(&test.expr, Access::Write);
            }
            Expr::Try(inner) => self.refuse(
                inner.question_token,
                "`?` would leave the kernel half traced: use `if` and `return`, or `tile::assert!`",
            ),
            Expr::Async(block) => self.refuse(
                block.async_token,
                "a kernel cannot hold `async` code: write a plain block",
            ),
            _ => {}
        }
    }

    fn rewrite(&mut self, expr: &mut Expr) -> Option<TokenStream> {
        if let Some(settled) = self.settle(expr, false) {
            return Some(settled);
        }
        if literal(expr).is_some() {
            return None;
        }
        self.check_statics(expr);
        if let Some(name) = dereferenced(expr).filter(|_| !self.is_unsafe) {
            self.scope.mention(name, Access::ReadThrough);
            return None;
        }
        let has_untyped_operand = match expr {
            Expr::Cast(cast) if is_plain_cast(cast) => return None,
            Expr::Binary(binary) => self.beside_operand(binary),
            Expr::MethodCall(call) => self.beside_receiver(call),
            _ => None,
        };
        if has_untyped_operand.is_some() {
            return has_untyped_operand;
        }
        self.prepare(expr);
        visit_mut::visit_expr_mut(self, expr);
        match expr {
            Expr::Path(path) => self.sizes.value(path.path.get_ident()?),
            Expr::Cast(cast) if matches!(*cast.ty, Type::Path(_) | Type::Group(_)) => {
                let (value, ty) = (&cast.expr, &cast.ty);
                (!is_variant(value))
                    .then(|| quote_spanned!(ty.span()=> ::tile::bounds::As::<#ty>::convert(#value)))
            }
            Expr::Binary(binary) => operator(binary),
            _ => None,
        }
    }
}

/// Calls a trait's method. To rustc the call reaches from the start of `first` to the end of `last`,
/// so that an error underlines what the user wrote.
fn call(
    class: &str,
    method: &str,
    first: &dyn ToTokens,
    last: &dyn ToTokens,
    arguments: TokenStream,
) -> TokenStream {
    let span = |token: Option<TokenTree>| token.map_or(Span::call_site(), |token| token.span());
    let start = span(first.to_token_stream().into_iter().next());
    let end = span(last.to_token_stream().into_iter().last());
    let (class, method) = (Ident::new(class, start), Ident::new(method, start));
    let arguments = quote_spanned!(end=> (#arguments));
    quote_spanned!(start=> ::tile::bounds::#class::#method #arguments)
}

fn operator(ExprBinary { left, op, right, .. }: &mut ExprBinary) -> Option<TokenStream> {
    if let Some((class, method)) = comparison(*op) {
        // The left side spans as much as the call, so that rustc reports a mismatch once.
        let end = right.to_token_stream().into_iter().last().map_or(op.span(), |last| last.span());
        let whole = quote_spanned!(end=> (#left));
        let sides =
            [quote_spanned!(left.span()=> &#whole), quote_spanned!(right.span()=> &(#right))];
        return Some(call(class, method, left, right, quote!(#(#sides),*)));
    }
    // On numbers Rust evaluates the right side of `+=` first. On other types it starts on the left.
    if assigns(*op) && has_index(left) {
        return Some(quote_spanned!(op.span()=> (match (#right) { __right => #left #op __right })));
    }
    if !matches!(op, BinOp::And(_) | BinOp::Or(_)) && literal(left).is_some() {
        **left = Expr::Verbatim(quote_spanned!(left.span()=> ::tile::bounds::Number(#left)));
    }
    None
}

/// The name in `*name`.
fn dereferenced(expr: &Expr) -> Option<&Ident> {
    let Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }) = expr else {
        return None;
    };
    let Expr::Path(path) = &**expr else { return None };
    path.path.get_ident()
}

/// Whether finding a place runs code.
fn has_index(place: &Expr) -> bool {
    match place {
        Expr::Index(_) | Expr::Call(_) | Expr::MethodCall(_) => true,
        Expr::Field(field) => has_index(&field.base),
        Expr::Paren(inner) => has_index(&inner.expr),
        Expr::Unary(inner) => has_index(&inner.expr),
        _ => false,
    }
}

/// From which argument on one of the language's methods takes elements.
fn first_value(method: &Ident) -> Option<usize> {
    match &*method.to_string() {
        "select" => Some(0),
        "store" | "load_or" | "scatter" | "scatter_add" => Some(1),
        name => name.starts_with("atomic_").then_some(1),
    }
}

/// Whether it casts literals to one of Rust's numbers, which Rust does best itself.
fn is_plain_cast(cast: &syn::ExprCast) -> bool {
    let is_number =
        matches!(literal(&cast.expr), Some(literal::Literal::Integer | literal::Literal::Float));
    is_number && PRIMITIVES.contains(&&*text(&cast.ty))
}

/// The attributes of a statement that is rewritten whole.
fn attributes(expr: &mut Expr) -> Option<&mut Vec<syn::Attribute>> {
    match expr {
        Expr::Block(own) => Some(&mut own.attrs),
        Expr::Break(own) => Some(&mut own.attrs),
        Expr::Continue(own) => Some(&mut own.attrs),
        Expr::ForLoop(own) => Some(&mut own.attrs),
        Expr::If(own) => Some(&mut own.attrs),
        Expr::Loop(own) => Some(&mut own.attrs),
        Expr::Match(own) => Some(&mut own.attrs),
        Expr::Return(own) => Some(&mut own.attrs),
        Expr::While(own) => Some(&mut own.attrs),
        _ => None,
    }
}

/// Whether it looks like `Mode::Fast`.
fn is_variant(expr: &Expr) -> bool {
    let Expr::Path(path) = expr else { return false };
    let last = path.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
    last.starts_with(char::is_uppercase) && last.contains(char::is_lowercase)
}

/// Whether a pattern is one name, without `mut` or `ref`.
fn is_plain_name(pat: &Pat) -> bool {
    matches!(pat, Pat::Ident(PatIdent { mutability: None, by_ref: None, subpat: None, .. }))
}

fn borrows_mutably(pat: &Pat) -> bool {
    text(pat).contains("ref mut ")
}

impl VisitMut for Body {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let mark = self.scope.mark();
        // What a `let` in a condition binds lasts until the end of the `if`.
        let binds = flow::has_let(expr);
        if let Some(tokens) = self.control_flow(expr).or_else(|| self.rewrite(expr)) {
            *expr = Expr::Verbatim(tokens);
        }
        if !binds {
            self.scope.leave(mark);
        }
    }

    fn visit_expr_if_mut(&mut self, test: &mut syn::ExprIf) {
        let mark = self.scope.mark();
        self.visit_expr_mut(&mut test.cond);
        self.visit_block_mut(&mut test.then_branch);
        self.scope.leave(mark);
        if let Some((_, otherwise)) = &mut test.else_branch {
            self.visit_expr_mut(otherwise);
        }
    }

    fn visit_expr_let_mut(&mut self, test: &mut syn::ExprLet) {
        if borrows_mutably(&test.pat) {
            self.scope.touch(&test.expr, Access::Write);
        }
        self.visit_expr_mut(&mut test.expr);
        self.bind(&mut test.pat, false);
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let mark = self.scope.mark();
        let outer = std::mem::take(&mut self.static_checks);
        for mut statement in std::mem::take(&mut block.stmts) {
            self.visit_stmt_mut(&mut statement);
            let checks = std::mem::take(&mut self.static_checks);
            // A statement under `#[cfg]` may name what does not exist.
            if !checks.is_empty() && !text(&statement).replace(' ', "").starts_with("#[cfg(") {
                block.stmts.push(Stmt::Expr(Expr::Verbatim(checks), None));
            }
            block.stmts.push(statement);
        }
        self.static_checks = outer;
        self.scope.leave(mark);
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Expr(expr, _) => {
                let attributes = attributes(expr).map(std::mem::take).unwrap_or_default();
                self.visit_expr_mut(expr);
                if !attributes.is_empty() {
                    *expr = Expr::Verbatim(quote!(#(#attributes)* #expr));
                }
            }
            Stmt::Macro(call) => {
                let given = call.mac.tokens.clone();
                self.macro_call(&mut call.mac);
                self.scope.guess_declarations(given);
            }
            Stmt::Item(Item::Macro(syn::ItemMacro { ident: Some(name), mac, .. })) => {
                self.scope.define_macro(name.clone(), mac.tokens.clone());
                mac.tokens = macros::check_shifts(mac.tokens.clone());
            }
            _ => visit_mut::visit_stmt_mut(self, statement),
        }
    }

    fn visit_expr_unsafe_mut(&mut self, code: &mut syn::ExprUnsafe) {
        let outer = std::mem::replace(&mut self.is_unsafe, true);
        self.visit_block_mut(&mut code.block);
        self.is_unsafe = outer;
    }

    fn visit_arm_mut(&mut self, arm: &mut Arm) {
        let mark = self.scope.mark();
        visit_mut::visit_arm_mut(self, arm);
        self.scope.leave(mark);
    }

    fn visit_pat_mut(&mut self, pat: &mut Pat) {
        if !matches!(pat, Pat::Lit(_) | Pat::Range(_) | Pat::Path(_) | Pat::Const(_)) {
            visit_mut::visit_pat_mut(self, pat);
        }
    }

    fn visit_pat_ident_mut(&mut self, pat: &mut PatIdent) {
        if self.sizes.value(&pat.ident).is_some() {
            self.refuse(&pat.ident, "a `const` parameter is not a pattern: compare with `==`");
        }
        let (is_mut, is_ref) = (pat.mutability.is_some(), pat.by_ref.is_some());
        let binding = Binding::new(is_mut && !is_ref, is_mut && is_ref);
        self.scope.declare(pat.ident.clone(), binding);
        visit_mut::visit_pat_ident_mut(self, pat);
    }

    fn visit_local_mut(&mut self, local: &mut Local) {
        self.declare(local);
    }

    fn visit_expr_path_mut(&mut self, path: &mut ExprPath) {
        if let Some(name) = path.path.get_ident() {
            self.scope.mention(name, Access::Read);
        }
        let count = path.path.segments.len();
        for (position, segment) in path.path.segments.iter_mut().enumerate() {
            if position + 1 == count {
                self.sizes.function_arguments(segment);
            } else if CELLS.iter().any(|cell| segment.ident == cell) {
                let message = "a kernel cannot hold this type, as it would change once, while \
                               tracing, however often the device runs the code: use `let mut`";
                self.refuse(&segment.ident, message);
            } else {
                self.sizes.visit_path_segment_mut(segment);
            }
        }
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        self.visit_expr_mut(&mut field.expr);
        field.colon_token.get_or_insert_default();
    }

    /// The length is a real constant, which a `const` parameter is not.
    fn visit_expr_repeat_mut(&mut self, array: &mut syn::ExprRepeat) {
        self.visit_expr_mut(&mut array.expr);
        let len = array.len.to_token_stream();
        if self.sizes.parameters().any(|name| macros::names(len.clone(), name)) {
            let message = "a `const` parameter is known only while tracing: write `vec![x; n]`";
            self.refuse(&array.len, message);
            *array.len = Expr::Verbatim(quote!(1));
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        self.macro_call(call);
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        self.sizes.visit_type_mut(ty);
    }

    // These are ordinary Rust.
    fn visit_angle_bracketed_generic_arguments_mut(
        &mut self,
        _: &mut syn::AngleBracketedGenericArguments,
    ) {
    }
    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
    fn visit_expr_const_mut(&mut self, _: &mut syn::ExprConst) {}
    fn visit_item_mut(&mut self, _: &mut Item) {}
}
