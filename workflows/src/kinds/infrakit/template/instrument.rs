//! Sends each value in a template through [`CHARGE`], and all that it prints through [`PRINT`].

use gotmpl::parse::{CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr};

use super::functions::{CHARGE, PRINT};

/// The units of work that an argument of a command counts for, apart from its text.
const ARGUMENT_UNITS: usize = 16;

pub fn list(list: &mut ListNode) {
    for node in &mut list.nodes {
        match node {
            Node::List(inner) => self::list(inner),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                pipe(&mut branch.pipe);
                self::list(&mut branch.body);
                branch.else_body.iter_mut().for_each(self::list);
            }
            Node::Action(action) => {
                pipe(&mut action.pipe);
                if action.pipe.decl.is_empty() {
                    let args = vec![Expr::Identifier(action.pos, PRINT.into())];
                    action.pipe.commands.push(CommandNode { pos: action.pos, args });
                }
            }
            _ => {}
        }
    }
}

fn pipe(pipe: &mut PipeNode) {
    let declared = length(&pipe.decl);
    for mut command in std::mem::take(&mut pipe.commands) {
        let cost = charge(command.pos, declared + command.args.iter().map(fixed_cost).sum::<usize>());
        for (position, arg) in command.args.iter_mut().enumerate() {
            argument(arg, position > 0);
        }
        pipe.commands.extend([command, cost]);
    }
}

/// Charges for the values that are passed to a function. A command's first operand needs no charge here, because it
/// becomes the command's result, which is already charged for.
fn argument(expr: &mut Expr, is_passed: bool) {
    match expr {
        Expr::Pipe(_, inner) => pipe(inner),
        Expr::Chain(_, inner, _) => argument(inner, false),
        _ => {}
    }
    if is_passed && matches!(expr, Expr::Dot(_) | Expr::Field(..) | Expr::Variable(..) | Expr::Chain(..)) {
        let pos = expr.pos();
        let read = CommandNode { pos, args: vec![std::mem::replace(expr, Expr::Nil(pos))] };
        let commands = vec![read, charge(pos, 0)];
        *expr = Expr::Pipe(pos, PipeNode { pos, decl: Vec::new(), commands, is_assign: false });
    }
}

fn fixed_cost(expr: &Expr) -> usize {
    ARGUMENT_UNITS
        + match expr {
            Expr::String(_, text) => text.len(),
            Expr::Variable(_, name, path) => name.len() + length(path),
            Expr::Field(_, path) | Expr::Chain(_, _, path) => length(path),
            _ => 0,
        }
}

fn length(names: &[SmolStr]) -> usize {
    names.iter().map(|name| name.len()).sum()
}

fn charge(pos: Pos, units: usize) -> CommandNode {
    CommandNode {
        pos,
        args: vec![Expr::Identifier(pos, CHARGE.into()), Expr::Number(pos, Number::Int(units as i64))],
    }
}
