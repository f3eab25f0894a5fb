//! Turns PTX text into decoded kernels, or refuses it with a line and a reason.
//!
//! Parsing is one pass without recursion, so no text can exhaust the stack or the parser's time.
//! This file reads what lies outside a kernel's braces.

mod body;
mod collective;
mod hopper;
mod instruction;
mod lexer;
mod memory;
pub(crate) mod opcode;
mod operand;
mod scope;

use rustc_hash::FxHashMap;

use self::body::Body;
use self::lexer::{Token, Tokens};
use crate::arch::{Arch, Target};
use crate::fault::{ParseError, SourceLine};
use crate::program::Kernel;
use crate::program::hopper::MAX_CLUSTER;
use crate::types::Type;

/// The newest PTX version whose manual the simulator follows.
const NEWEST_VERSION: (u32, u32) = (9, 1);

/// A failure of the parser. Most are about the token just read, and get its line at the end.
enum Failure {
    Here(String),
    Located(ParseError),
}

impl From<String> for Failure {
    fn from(message: String) -> Failure {
        Failure::Here(message)
    }
}

/// A `.loc`, whose file may be declared later.
struct Location {
    file: u32,
    line: u32,
    ptx_line: u32,
}

/// The bytes of a parameter within the launch's parameters.
type Params<'a> = FxHashMap<&'a str, std::ops::Range<usize>>;

/// What the module declares outside its kernels.
struct Declarations<'a> {
    target: Target,
    files: FxHashMap<u32, String>,
    /// Each names the start of dynamic shared memory.
    shared_arrays: Vec<&'a str>,
}

pub(crate) fn module(text: &str) -> Result<(Target, Vec<Kernel>), ParseError> {
    let mut tokens = Tokens::new(text)?;
    items(&mut tokens).map_err(|failure| match failure {
        Failure::Here(message) => ParseError { line: tokens.line(), message },
        Failure::Located(error) => error,
    })
}

fn items(tokens: &mut Tokens<'_>) -> Result<(Target, Vec<Kernel>), Failure> {
    let target = header(tokens)?;
    let mut module =
        Declarations { target, files: FxHashMap::default(), shared_arrays: Vec::new() };
    let mut entries: Vec<(Kernel, Vec<Location>)> = Vec::new();
    loop {
        match tokens.next() {
            Token::End => break,
            Token::Word(".file") => {
                let (index, path) = (tokens.count()?, tokens.text()?);
                if module.files.insert(index, path).is_some() {
                    return Err(format!("file {index} is declared twice").into());
                }
                while tokens.eat_symbol(',') {
                    tokens.count()?;
                }
            }
            Token::Word(".pragma") => pragma(tokens)?,
            Token::Word(".extern") => module.shared_arrays.push(shared_array(tokens)?),
            Token::Word(directive @ (".visible" | ".entry")) => {
                if directive == ".visible" {
                    tokens.expect(Token::Word(".entry"))?;
                }
                let name = tokens.name()?;
                if entries.iter().any(|(kernel, _)| kernel.name == name) {
                    return Err(format!("entry `{name}` is defined twice").into());
                }
                let mut kernel = Kernel { name: name.to_owned(), ..Kernel::default() };
                let params = parameters(tokens, &mut kernel, target)?;
                performance_directives(tokens, &mut kernel)?;
                entries.push(Body::parse(tokens, &module, params, kernel)?);
            }
            other => return Err(format!("unsupported directive {other}").into()),
        }
    }
    let mut kernels = Vec::new();
    for (mut kernel, locations) in entries {
        for Location { file, line, ptx_line } in locations {
            let Some(path) = module.files.get(&file) else {
                let message = format!("`.loc` names file {file}, which no `.file` declares");
                return Err(Failure::Located(ParseError { line: ptx_line, message }));
            };
            kernel.sources.push(SourceLine { file: path.clone(), line });
        }
        kernels.push(kernel);
    }
    Ok((target, kernels))
}

fn header(tokens: &mut Tokens<'_>) -> Result<Target, String> {
    tokens.expect(Token::Word(".version"))?;
    let token = tokens.next();
    let number = if let Token::Number(text) = token { text.split_once('.') } else { None };
    let version = number
        .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
        .filter(|&version| version <= NEWEST_VERSION)
        .ok_or_else(|| format!("unsupported PTX version {token}"))?;
    tokens.expect(Token::Word(".target"))?;
    let name = tokens.name()?;
    let arch = Arch::from_name(name).ok_or_else(|| format!("unsupported target `{name}`"))?;
    let target = Target { arch, exclusive: name.ends_with('a'), version };
    if version < target.first_version() {
        let (major, minor) = target.first_version();
        return Err(format!("target {target} needs PTX {major}.{minor}"));
    }
    tokens.expect(Token::Word(".address_size"))?;
    tokens.expect(Token::Number("64"))?;
    Ok(target)
}

fn pragma(tokens: &mut Tokens<'_>) -> Result<(), String> {
    tokens.text()?;
    while tokens.eat_symbol(',') {
        tokens.text()?;
    }
    tokens.expect_symbol(';')
}

fn alignment(tokens: &mut Tokens<'_>) -> Result<Option<usize>, String> {
    if !tokens.eat(Token::Word(".align")) {
        return Ok(None);
    }
    match tokens.count()? {
        bytes if bytes.is_power_of_two() && bytes <= 1024 => Ok(Some(bytes as usize)),
        bytes => Err(format!("alignment {bytes} is not a power of two up to 1024")),
    }
}

/// The type in a declaration.
fn declared_type(tokens: &mut Tokens<'_>) -> Result<Type, String> {
    let token = tokens.next();
    let name = if let Token::Word(word) = token { word.strip_prefix('.') } else { None };
    name.and_then(Type::from_name)
        .filter(|ty| ty.is_movable() || matches!(name, Some("pred" | "f16" | "f16x2")))
        .ok_or_else(|| format!("unsupported type {token}"))
}

fn shared_array<'a>(tokens: &mut Tokens<'a>) -> Result<&'a str, String> {
    tokens.expect(Token::Word(".shared"))?;
    alignment(tokens)?;
    declared_type(tokens)?;
    let name = tokens.name()?;
    "[];".chars().try_for_each(|symbol| tokens.expect_symbol(symbol))?;
    Ok(name)
}

fn parameters<'a>(
    tokens: &mut Tokens<'a>,
    kernel: &mut Kernel,
    target: Target,
) -> Result<Params<'a>, String> {
    // The limits that ptxas enforces.
    let max_bytes = if target.version < (8, 1) { 4352 } else { 32_764 };
    let mut params = Params::default();
    tokens.expect_symbol('(')?;
    while !tokens.eat_symbol(')') {
        if !params.is_empty() {
            tokens.expect_symbol(',')?;
        }
        tokens.expect(Token::Word(".param"))?;
        let align = alignment(tokens)?;
        let ty = declared_type(tokens)?;
        if ty == Type::PRED {
            return Err("a parameter cannot be a predicate".to_owned());
        }
        if tokens.eat(Token::Word(".ptr")) {
            tokens.eat(Token::Word(".global"));
            alignment(tokens)?;
        }
        let name = tokens.name()?;
        let mut bytes = ty.bytes();
        if tokens.eat_symbol('[') {
            bytes = bytes.saturating_mul(tokens.count()? as usize);
            tokens.expect_symbol(']')?;
        }
        let start = kernel.param_bytes.next_multiple_of(align.unwrap_or(1).max(ty.bytes()));
        kernel.param_bytes = start.saturating_add(bytes);
        if kernel.param_bytes > max_bytes {
            return Err(format!("the parameters take more than {max_bytes} bytes"));
        }
        if params.insert(name, start..kernel.param_bytes).is_some() {
            return Err(format!("parameter `{name}` is declared twice"));
        }
    }
    Ok(params)
}

fn performance_directives(tokens: &mut Tokens<'_>, kernel: &mut Kernel) -> Result<(), String> {
    fn block(tokens: &mut Tokens<'_>) -> Result<[u32; 3], String> {
        let mut sizes = [tokens.count()?, 1, 1];
        for size in &mut sizes[1..] {
            if tokens.eat_symbol(',') {
                *size = tokens.count()?;
            }
        }
        Ok(sizes)
    }
    loop {
        match tokens.next() {
            Token::Word(".reqntid") => kernel.required_block = Some(block(tokens)?),
            Token::Word(".maxntid") => {
                kernel.max_threads = block(tokens)?.into_iter().reduce(u32::saturating_mul);
            }
            Token::Word(".explicitcluster")
                if tokens.peek() == Token::Word(".reqnctapercluster") => {}
            Token::Word(".reqnctapercluster") => match block(tokens)? {
                [blocks @ 1..=MAX_CLUSTER, 1, 1] => kernel.cluster = Some(blocks),
                other => return Err(format!("a cluster of {other:?} is not modelled")),
            },
            Token::Word(".maxnreg") => kernel.max_registers = Some(tokens.count()?),
            Token::Word(".minnctapersm") => {
                tokens.count()?;
            }
            Token::Word(".pragma") => pragma(tokens)?,
            Token::Symbol('{') => return Ok(()),
            other => return Err(format!("expected the kernel's `{{`, found {other}")),
        }
        if kernel.required_block.is_some() && kernel.max_threads.is_some() {
            return Err("`.reqntid` and `.maxntid` exclude each other".to_owned());
        }
    }
}
