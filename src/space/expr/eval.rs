//! Computes the value of an expression's tree.

use super::parse::{Comparison, Node};
use super::{Cause, ExprError, ItemBudget, MAX_ITEMS, Object};

type Evaluated = Result<Object, ExprError>;

/// One evaluation. `lookup` gives the value of a name from its index.
pub(super) struct Interpreter<'a> {
    lookup: &'a dyn Fn(usize) -> Object,
    locals: Vec<Object>,
    budget: ItemBudget,
}

impl<'a> Interpreter<'a> {
    pub(super) fn new(lookup: &'a dyn Fn(usize) -> Object) -> Self {
        Self { lookup, locals: Vec::new(), budget: ItemBudget(MAX_ITEMS) }
    }

    pub(super) fn eval(&mut self, node: &Node) -> Evaluated {
        match node {
            Node::Constant(object) => Ok(object.clone()),
            Node::Name(index) => Ok((self.lookup)(*index)),
            Node::Local(index) => Ok(self.locals[*index].clone()),
            Node::Unary(sign, operand, at) => {
                let operand = self.eval(operand)?;
                locate(*at, operand.scalar().and_then(|value| Ok(sign.apply(value)?.into())))
            }
            Node::Not(operand) => Ok((!self.eval(operand)?.is_true()).into()),
            Node::Arithmetic(first, rest) => {
                rest.iter().try_fold(self.eval(first)?, |left, (operator, right, at)| {
                    let right = self.eval(right)?;
                    locate(*at, left.combine(*operator, &right, &mut self.budget))
                })
            }
            Node::Compare(first, rest) => self.chain(first, rest),
            Node::And(operands) => self.until(false, operands),
            Node::Or(operands) => self.until(true, operands),
            Node::Conditional(parts) => {
                let holds = self.eval(&parts[0])?.is_true();
                self.eval(&parts[if holds { 1 } else { 2 }])
            }
            Node::Call(function, arguments, at) => {
                let arguments = self.each(arguments, *at)?;
                locate(*at, function.call(&arguments, &mut self.budget))
            }
            Node::List(items, at) => Ok(Object::List(self.each(items, *at)?.into())),
            Node::Comprehension(parts, at) => self.comprehension(parts, *at),
        }
    }

    /// Evaluates with short-circuiting. Returns the first operand whose truth is `decisive`, or
    /// else the last.
    pub(super) fn until(&mut self, decisive: bool, operands: &[Node]) -> Evaluated {
        let mut last = Object::from(!decisive);
        for operand in operands {
            last = self.eval(operand)?;
            if last.is_true() == decisive {
                break;
            }
        }
        Ok(last)
    }

    fn each(&mut self, nodes: &[Node], at: usize) -> Result<Vec<Object>, ExprError> {
        locate(at, self.budget.spend(nodes.len()))?;
        nodes.iter().map(|node| self.eval(node)).collect()
    }

    fn chain(&mut self, first: &Node, rest: &[(Comparison, Node, usize)]) -> Evaluated {
        let mut left = self.eval(first)?;
        for (comparison, right, at) in rest {
            let right = self.eval(right)?;
            if !locate(*at, self.compare(&left, *comparison, &right))? {
                return Ok(false.into());
            }
            left = right;
        }
        Ok(true.into())
    }

    fn compare(&mut self, left: &Object, how: Comparison, right: &Object) -> Result<bool, Cause> {
        Ok(match how {
            Comparison::Less => left.order(right)?.is_lt(),
            Comparison::LessOrEqual => left.order(right)?.is_le(),
            Comparison::Greater => left.order(right)?.is_gt(),
            Comparison::GreaterOrEqual => left.order(right)?.is_ge(),
            Comparison::Equal => left.equals(right, &mut self.budget)?,
            Comparison::NotEqual => !left.equals(right, &mut self.budget)?,
            Comparison::In => right.contains(left, &mut self.budget)?,
            Comparison::NotIn => !right.contains(left, &mut self.budget)?,
        })
    }

    fn comprehension(&mut self, [element, source, condition]: &[Node; 3], at: usize) -> Evaluated {
        let source = self.eval(source)?;
        let mut results = Vec::new();
        for item in locate(at, source.items())? {
            locate(at, self.budget.spend(1))?;
            self.locals.push(item.clone());
            if self.eval(condition)?.is_true() {
                results.push(self.eval(element)?);
            }
            self.locals.pop();
        }
        Ok(Object::List(results.into()))
    }
}

fn locate<T>(at: usize, result: Result<T, Cause>) -> Result<T, ExprError> {
    result.map_err(|cause| ExprError::new(at, cause))
}
