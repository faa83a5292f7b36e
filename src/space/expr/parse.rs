//! Builds an expression's tree, with Python's precedence.

use super::arithmetic::{Binary, Unary};
use super::function::Function;
use super::token::{Token, tokenize};
use super::{ExprError, MAX_NESTING, Object};

/// A part of an expression. Each `usize` is a byte offset for error messages, unless it says
/// otherwise. Runs of operators are flat, so the depth of the tree is that of the nesting.
#[derive(Debug, Clone)]
pub(super) enum Node {
    Constant(Object),
    /// An index into the expression's names.
    Name(usize),
    /// A comprehension's variable, counted from the outermost.
    Local(usize),
    Unary(Unary, Box<Node>, usize),
    Not(Box<Node>),
    Arithmetic(Box<Node>, Vec<(Binary, Node, usize)>),
    Compare(Box<Node>, Vec<(Comparison, Node, usize)>),
    And(Vec<Node>),
    Or(Vec<Node>),
    /// The condition, and the results if it is true and if it is false.
    Conditional(Box<[Node; 3]>),
    Call(Function, Vec<Node>, usize),
    List(Vec<Node>, usize),
    /// The element, the list that the variable runs over, and the condition.
    Comprehension(Box<[Node; 3]>, usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Comparison {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    In,
    NotIn,
}

const COMPARISONS: [(&str, Comparison); 8] = [
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("in", Comparison::In),
    ("not", Comparison::NotIn),
];

/// The binary operators by precedence, from lowest to highest.
const LEVELS: [&[(&str, Binary)]; 6] = [
    &[("|", Binary::Or)],
    &[("^", Binary::Xor)],
    &[("&", Binary::And)],
    &[("<<", Binary::ShiftLeft), (">>", Binary::ShiftRight)],
    &[("+", Binary::Add), ("-", Binary::Subtract)],
    &[("*", Binary::Multiply), ("/", Binary::Divide), ("//", Binary::Floor), ("%", Binary::Modulo)],
];

const SIGNS: [(&str, Unary); 3] = [("-", Unary::Minus), ("+", Unary::Plus), ("~", Unary::Invert)];

/// A whole expression.
#[derive(Debug, Clone)]
pub(super) struct SyntaxTree {
    pub root: Node,
    /// The free names in order of appearance, each with the offset of its first use.
    pub names: Vec<(String, usize)>,
    /// If the root is an unbracketed `and`, the offset of each operand but the first.
    pub clause_starts: Vec<usize>,
}

pub(super) fn parse(text: &str) -> Result<SyntaxTree, ExprError> {
    let tokens = tokenize(text)?;
    let mut parser = Parser { tokens, next: 0, depth: 0, names: Vec::new(), locals: Vec::new() };
    let root = parser.conditional()?;
    if *parser.peek() != Token::End {
        return Err(parser.expected("an operator"));
    }
    let is_and = matches!(root, Node::And(_));
    let clause_starts = if is_and { unbracketed_ands(&parser.tokens) } else { Vec::new() };
    Ok(SyntaxTree { root, names: parser.names, clause_starts })
}

fn unbracketed_ands(tokens: &[(Token<'_>, usize)]) -> Vec<usize> {
    let (mut open, mut offsets) = (0, Vec::new());
    for (token, at) in tokens {
        match token {
            Token::Symbol("(" | "[") => open += 1,
            Token::Symbol(")" | "]") => open -= 1,
            Token::Symbol("and") if open == 0 => offsets.push(*at),
            _ => {}
        }
    }
    offsets
}

type Parsed = Result<Node, ExprError>;

struct Parser<'a> {
    tokens: Vec<(Token<'a>, usize)>,
    next: usize,
    depth: usize,
    names: Vec<(String, usize)>,
    locals: Vec<&'a str>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next].0
    }

    fn offset(&self) -> usize {
        self.tokens[self.next].1
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let found = matches!(self.peek(), Token::Symbol(next) if *next == symbol);
        self.next += usize::from(found);
        found
    }

    fn eat_any<T: Copy>(&mut self, operators: &[(&str, T)]) -> Option<(T, usize)> {
        let at = self.offset();
        operators.iter().find(|(symbol, _)| self.eat(symbol)).map(|&(_, operator)| (operator, at))
    }

    fn expect(&mut self, symbol: &str) -> Result<(), ExprError> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn expected(&self, wanted: &str) -> ExprError {
        let found = match self.peek() {
            Token::Literal(value) => format!("`{value}`"),
            Token::Name(text) | Token::Symbol(text) => format!("`{text}`"),
            Token::End => "the end".into(),
        };
        ExprError::new(self.offset(), format!("expected {wanted} but found {found}"))
    }

    fn deepen(&mut self) -> Result<(), ExprError> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            let cause = format!("nesting deeper than the limit of {MAX_NESTING} levels");
            return Err(ExprError::new(self.offset(), cause));
        }
        Ok(())
    }

    fn nested(&mut self, rule: fn(&mut Self) -> Parsed) -> Parsed {
        self.deepen()?;
        let node = rule(self)?;
        self.depth -= 1;
        Ok(node)
    }

    fn conditional(&mut self) -> Parsed {
        let chosen = self.or()?;
        if !self.eat("if") {
            return Ok(chosen);
        }
        let condition = self.or()?;
        self.expect("else")?;
        Ok(Node::Conditional(Box::new([condition, chosen, self.nested(Self::conditional)?])))
    }

    fn or(&mut self) -> Parsed {
        self.joined("or", |parser| parser.joined("and", Self::not, Node::And), Node::Or)
    }

    fn joined(
        &mut self,
        word: &str,
        operand: fn(&mut Self) -> Parsed,
        join: fn(Vec<Node>) -> Node,
    ) -> Parsed {
        let first = operand(self)?;
        if !self.eat(word) {
            return Ok(first);
        }
        let mut operands = vec![first, operand(self)?];
        while self.eat(word) {
            operands.push(operand(self)?);
        }
        Ok(join(operands))
    }

    fn not(&mut self) -> Parsed {
        if self.eat("not") {
            return Ok(Node::Not(self.nested(Self::not)?.into()));
        }
        let first = self.arithmetic(0)?;
        let mut rest = Vec::new();
        while let Some((comparison, at)) = self.eat_any(&COMPARISONS) {
            if comparison == Comparison::NotIn {
                self.expect("in")?;
            }
            rest.push((comparison, self.arithmetic(0)?, at));
        }
        Ok(if rest.is_empty() { first } else { Node::Compare(first.into(), rest) })
    }

    /// Reads operands joined by the operators of `LEVELS[loosest..]`.
    fn arithmetic(&mut self, loosest: usize) -> Parsed {
        let mut node = self.signed()?;
        for level in (loosest..LEVELS.len()).rev() {
            let mut rest = Vec::new();
            while let Some((operator, at)) = self.eat_any(LEVELS[level]) {
                rest.push((operator, self.arithmetic(level + 1)?, at));
            }
            if !rest.is_empty() {
                node = Node::Arithmetic(node.into(), rest);
            }
        }
        Ok(node)
    }

    fn signed(&mut self) -> Parsed {
        if let Some((sign, at)) = self.eat_any(&SIGNS) {
            return Ok(Node::Unary(sign, self.nested(Self::signed)?.into(), at));
        }
        let base = self.indexed()?;
        let Some((power, at)) = self.eat_any(&[("**", Binary::Power)]) else {
            return Ok(base);
        };
        Ok(Node::Arithmetic(base.into(), vec![(power, self.nested(Self::signed)?, at)]))
    }

    fn indexed(&mut self) -> Parsed {
        let (mut node, depth) = (self.atom()?, self.depth);
        while let Some((index, at)) = self.eat_any(&[("[", Function::Index)]) {
            self.deepen()?;
            node = Node::Call(index, vec![node, self.conditional()?], at);
            self.expect("]")?;
        }
        self.depth = depth;
        Ok(node)
    }

    fn atom(&mut self) -> Parsed {
        let (token, at) = self.tokens[self.next].clone();
        if self.eat("(") {
            return self.nested(Self::parenthesised);
        } else if self.eat("[") {
            return self.items("]", at).map(folded);
        }
        match token {
            Token::Literal(value) => {
                self.next += 1;
                Ok(Node::Constant(value.into()))
            }
            Token::Name(name) => {
                self.next += 1;
                if self.eat("(") { self.call(name, at) } else { Ok(self.variable(name, at)) }
            }
            _ => Err(self.expected("a value")),
        }
    }

    fn parenthesised(&mut self) -> Parsed {
        let at = self.offset();
        if self.eat(")") {
            return Ok(folded(Node::List(Vec::new(), at)));
        }
        let first = self.conditional()?;
        if self.eat(",") {
            return Ok(folded(Node::List(self.more_items(vec![first], ")")?, at)));
        }
        self.expect(")").map(|()| first)
    }

    fn call(&mut self, name: &str, at: usize) -> Parsed {
        let function = Function::named(name).map_err(|cause| ExprError::new(at, cause))?;
        let arguments = match self.items(")", at)? {
            Node::List(arguments, _) => arguments,
            comprehension => vec![comprehension],
        };
        if !function.takes(arguments.len()) {
            let cause = format!("`{name}` cannot take {} values", arguments.len());
            return Err(ExprError::new(at, cause));
        }
        Ok(Node::Call(function, arguments, at))
    }

    fn variable(&mut self, name: &str, at: usize) -> Node {
        if let Some(local) = self.locals.iter().rposition(|known| *known == name) {
            return Node::Local(local);
        }
        let known = self.names.iter().position(|(known, _)| known == name);
        Node::Name(known.unwrap_or_else(|| {
            self.names.push((name.into(), at));
            self.names.len() - 1
        }))
    }

    /// Reads the list or the comprehension between brackets, and the closing bracket.
    fn items(&mut self, close: &str, at: usize) -> Parsed {
        self.deepen()?;
        let items = match self.loop_variable() {
            Some(variable) => self.comprehension(variable, close)?,
            None => Node::List(self.more_items(Vec::new(), close)?, at),
        };
        self.depth -= 1;
        Ok(items)
    }

    fn more_items(&mut self, mut items: Vec<Node>, close: &str) -> Result<Vec<Node>, ExprError> {
        while !self.eat(close) {
            items.push(self.conditional()?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    /// Looks ahead for a `for` within the current brackets, since the element comes before it.
    fn loop_variable(&self) -> Option<&'a str> {
        let mut open = 0usize;
        for pair in self.tokens[self.next..].windows(2) {
            match (&pair[0].0, &pair[1].0) {
                (Token::Symbol("(" | "["), _) => open += 1,
                (Token::Symbol(")" | "]"), _) => open = open.checked_sub(1)?,
                (Token::Symbol("for"), Token::Name(name)) if open == 0 => return Some(name),
                _ => {}
            }
        }
        None
    }

    fn comprehension(&mut self, variable: &'a str, close: &str) -> Parsed {
        self.locals.push(variable);
        let element = self.conditional()?;
        self.locals.pop();
        let at = self.offset();
        self.expect("for")?;
        if *self.peek() != Token::Name(variable) {
            return Err(self.expected("a name"));
        }
        self.next += 1;
        self.expect("in")?;
        let source = self.or()?;
        self.locals.push(variable);
        let condition = if self.eat("if") { self.or()? } else { Node::Constant(true.into()) };
        self.locals.pop();
        self.expect(close)?;
        Ok(Node::Comprehension(Box::new([element, source, condition]), at))
    }
}

/// A list of constants is built once, not on every evaluation.
fn folded(node: Node) -> Node {
    let Node::List(items, _) = &node else { return node };
    let constants = items.iter().map(|item| match item {
        Node::Constant(object) => Some(object.clone()),
        _ => None,
    });
    let objects: Option<_> = constants.collect();
    objects.map_or(node, |objects| Node::Constant(Object::List(objects)))
}
