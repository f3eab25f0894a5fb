//! Splits PTX text into tokens, and offers a cursor over them.

use std::fmt;

use crate::fault::ParseError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A name, directive or opcode, with any dots in it.
    Word(&'a str),
    Number(&'a str),
    /// A string without its quotes, escapes untouched.
    Text(&'a str),
    Symbol(char),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Token::Word(text) | Token::Number(text) => write!(f, "`{text}`"),
            Token::Text(text) => write!(f, "\"{text}\""),
            Token::Symbol(symbol) => write!(f, "`{symbol}`"),
            Token::End => write!(f, "the end of the text"),
        }
    }
}

/// A cursor over the tokens of a text. Past the last token it yields [`Token::End`].
pub(super) struct Tokens<'a> {
    tokens: Vec<(Token<'a>, u32)>,
    position: usize,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

/// The length of the word at the start of `text`. A double colon joins, as in `L2::128B`.
fn word_len(text: &[u8]) -> usize {
    let mut len = 1;
    loop {
        match text[len..] {
            [b':', b':', ..] => len += 2,
            [byte, ..] if is_word_byte(byte) => len += 1,
            _ => return len,
        }
    }
}

/// The length of the number at the start of `text`, with the signed exponent of `1.5e-3`.
fn number_len(text: &[u8]) -> usize {
    let len = word_len(text);
    let is_decimal = text[..len - 1].iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    match text[len - 1..] {
        [b'e' | b'E', b'+' | b'-', ..] if is_decimal => len + word_len(&text[len..]),
        _ => len,
    }
}

/// The length of the string at the start of `text`, with both quotes.
fn string_len(text: &[u8]) -> Option<usize> {
    let mut len = 1;
    loop {
        match text.get(len..)? {
            [] | [b'\n', ..] | [b'\\', b'\n', ..] => return None,
            [b'"', ..] => return Some(len + 1),
            [b'\\', ..] => len += 2,
            _ => len += 1,
        }
    }
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Result<Tokens<'a>, ParseError> {
        let newlines = |text: &str| text.bytes().filter(|&byte| byte == b'\n').count() as u32;
        let error = |line, message: &str| ParseError { line, message: message.to_owned() };
        // Some versions of ptxas refuse these even in a comment, and a NUL ends the driver's text.
        if let Some(at) = text.bytes().position(|byte| !byte.is_ascii() || byte == 0) {
            return Err(error(1 + newlines(&text[..at]), "PTX must be ASCII text without NUL"));
        }
        let (mut tokens, mut rest, mut line) = (Vec::new(), text, 1u32);
        loop {
            let bytes = rest.as_bytes();
            let (token, len) = match *bytes {
                [] => break,
                [b'\n', ..] => {
                    line = line.saturating_add(1);
                    (None, 1)
                }
                [b' ' | b'\t' | b'\r', ..] => (None, 1),
                [b'/', b'/', ..] => (None, rest.find('\n').unwrap_or(rest.len())),
                [b'/', b'*', ..] => {
                    let end =
                        rest[2..].find("*/").ok_or_else(|| error(line, "unclosed comment"))?;
                    line = line.saturating_add(newlines(&rest[..end + 2]));
                    (None, end + 4)
                }
                [b'"', ..] => {
                    let len = string_len(bytes).ok_or_else(|| error(line, "unclosed string"))?;
                    (Some(Token::Text(&rest[1..len - 1])), len)
                }
                [b'0'..=b'9', ..] => {
                    let len = number_len(bytes);
                    (Some(Token::Number(&rest[..len])), len)
                }
                [byte, ..] if is_word_byte(byte) || byte == b'%' => {
                    let len = word_len(bytes);
                    (Some(Token::Word(&rest[..len])), len)
                }
                [byte, ..] => (Some(Token::Symbol(byte.into())), 1),
            };
            tokens.extend(token.map(|token| (token, line)));
            rest = &rest[len..];
        }
        Ok(Tokens { tokens, position: 0 })
    }

    pub fn peek(&self) -> Token<'a> {
        self.tokens.get(self.position).map_or(Token::End, |entry| entry.0)
    }

    pub fn next(&mut self) -> Token<'a> {
        let token = self.peek();
        self.position = (self.position + 1).min(self.tokens.len());
        token
    }

    /// The line of the token that was taken last.
    pub fn line(&self) -> u32 {
        self.tokens.get(self.position.saturating_sub(1)).map_or(1, |entry| entry.1)
    }

    /// Skips the tokens that remain on the current line.
    pub fn skip_line(&mut self) {
        let line = self.line();
        self.position += self.tokens[self.position..].iter().take_while(|e| e.1 == line).count();
    }

    /// The number of comma-separated elements before the next `}` or `;`.
    pub fn elements_ahead(&self) -> usize {
        let ahead = self.tokens[self.position..].iter().map(|entry| entry.0);
        let list = ahead.take_while(|token| !matches!(token, Token::Symbol('}' | ';')));
        1 + list.filter(|&token| token == Token::Symbol(',')).count()
    }

    /// Takes the next token if it is `token`.
    pub fn eat(&mut self, token: Token<'_>) -> bool {
        let found = self.peek() == token;
        if found {
            self.next();
        }
        found
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.eat(Token::Symbol(symbol))
    }

    pub fn expect(&mut self, token: Token<'_>) -> Result<(), String> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(format!("expected {token}, found {}", self.peek()))
        }
    }

    pub fn expect_symbol(&mut self, symbol: char) -> Result<(), String> {
        self.expect(Token::Symbol(symbol))
    }

    /// A name that is not a directive.
    pub fn name(&mut self) -> Result<&'a str, String> {
        match self.next() {
            Token::Word(name) if !name.contains(['.', ':']) => Ok(name),
            other => Err(format!("expected a name, found {other}")),
        }
    }

    /// The contents of a string, with `\\` and `\"` resolved.
    pub fn text(&mut self) -> Result<String, String> {
        match self.next() {
            Token::Text(text) => Ok(text.replace("\\\"", "\"").replace("\\\\", "\\")),
            other => Err(format!("expected a string, found {other}")),
        }
    }

    /// A non-negative integer that fits 32 bits.
    pub fn count(&mut self) -> Result<u32, String> {
        let token = self.next();
        let value = if let Token::Number(text) = token { integer(text) } else { None };
        value
            .and_then(|value| value.try_into().ok())
            .ok_or_else(|| format!("expected a 32-bit number, found {token}"))
    }
}

/// The value of a decimal, hexadecimal, binary or octal literal.
pub(super) fn integer(text: &str) -> Option<u64> {
    let text = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', _, ..] => (&text[1..], 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}
