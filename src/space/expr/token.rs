//! Splits an expression into tokens.

use super::ExprError;
use crate::Value;

/// The longest symbols come first, so that `**` is not read as two `*`.
const SYMBOLS: [&str; 24] = [
    "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%", "<", ">", "&", "|",
    "^", "~", "(", ")", "[", "]", ",",
];
const KEYWORDS: [&str; 7] = ["and", "or", "not", "in", "if", "else", "for"];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token<'a> {
    Literal(Value),
    Name(&'a str),
    /// An operator, a bracket or a keyword.
    Symbol(&'static str),
    End,
}

/// Each token with its byte offset. The last is [`Token::End`].
pub(super) fn tokenize(text: &str) -> Result<Vec<(Token<'_>, usize)>, ExprError> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        let (token, length) = first_token(rest).map_err(|cause| ExprError::new(at, cause))?;
        tokens.push((token, at));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, text.len()));
    Ok(tokens)
}

fn first_token(text: &str) -> Result<(Token<'_>, usize), String> {
    if text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit()) {
        return number(text);
    }
    for (foreign, python) in [("&&", "and"), ("||", "or")] {
        if text.starts_with(foreign) {
            return Err(format!("write `{python}` for `{foreign}`"));
        }
    }
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
        return Ok((Token::Symbol(symbol), symbol.len()));
    }
    match text.chars().next().unwrap_or_default() {
        quote @ ('"' | '\'') => string(&text[1..], quote),
        'a'..='z' | 'A'..='Z' | '_' => Ok(word(text)),
        '=' => Err("write `==` to compare".into()),
        '!' => Err("write `not` for `!`".into()),
        other => Err(format!("unexpected `{other}`")),
    }
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

fn word(text: &str) -> (Token<'_>, usize) {
    let word = &text[..text.find(|c| !is_word_char(c)).unwrap_or(text.len())];
    let token = match KEYWORDS.iter().find(|keyword| **keyword == word) {
        Some(keyword) => Token::Symbol(keyword),
        None if matches!(word, "True" | "False") => Token::Literal((word == "True").into()),
        None => Token::Name(word),
    };
    (token, word.len())
}

fn number(text: &str) -> Result<(Token<'_>, usize), String> {
    let radix = match text.get(..2) {
        Some("0x" | "0X") => 16,
        Some("0b" | "0B") => 2,
        _ => 10,
    };
    let continues = |&(at, c): &(usize, char)| {
        is_word_char(c) || radix == 10 && "+-".contains(c) && text[..at].ends_with(['e', 'E'])
    };
    let length = text.char_indices().take_while(continues).count();
    let written = &text[..length];
    let digits = written[if radix == 10 { 0 } else { 2 }..].replace('_', "");
    let value = if !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix)) {
        let whole = i64::from_str_radix(&digits, radix);
        Value::Int(whole.map_err(|_| format!("{written} overflows 64 bits"))?)
    } else {
        let real = digits.parse().ok().filter(|real: &f64| radix == 10 && real.is_finite());
        Value::Float(real.ok_or_else(|| format!("`{written}` is not a number"))?)
    };
    Ok((Token::Literal(value), length))
}

/// Reads a string from just after its opening quote.
fn string(text: &str, quote: char) -> Result<(Token<'_>, usize), String> {
    let mut content = String::new();
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match c {
            _ if c == quote => return Ok((Token::Literal(content.into()), at + 2)),
            '\\' => match chars.next() {
                Some((_, escaped @ ('\\' | '"' | '\''))) => content.push(escaped),
                _ => return Err("only quotes and backslashes can be escaped".into()),
            },
            _ => content.push(c),
        }
    }
    Err("the string is not closed".into())
}
