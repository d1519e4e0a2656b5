//! Runs Jinja so that no template can overflow the stack, hang or take all of the memory.
//!
//! MiniJinja's fuel counts instructions and the bytes that they allocate. It does not see that a list may hold
//! another many times over, or that a loop may nest lists without end. So two more rules are kept here:
//!
//! - Each value is measured when it is made, and refused if it is too large or too deep.
//! - An instruction that reads through a value is first charged to the [budget](super::budget).

mod calls;
mod instrument;
mod measure;
mod objects;
mod operators;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, Value,
    machinery::{self, CodeGenerator, Instruction, Instructions},
};

pub(crate) use self::measure::measure_value;
use super::{
    ENVIRONMENT,
    budget::{Exhausted, RESULT_UNITS, WorkBudget},
};
use crate::limits::{TEMPLATE_FUEL, TEMPLATE_WORK};

/// An identity filter. The compiler folds constant expressions without any limit, and a filter stops it from
/// folding.
pub const NOT_CONSTANT: &str = "_not_constant";

/// The inserted checks use fuel too, so a template gets three times the documented amount.
const FUEL: u64 = 3 * TEMPLATE_FUEL;

/// The units of work that one unit of fuel stands for.
const FUEL_UNITS: usize = 16;

/// Sets the fuel, and adds the checks that a [`Program`] calls.
pub fn install(environment: &mut Environment<'static>) {
    environment.set_fuel(Some(FUEL));
    environment.add_filter(NOT_CONSTANT, |value: Value| value);
    // `debug()` prints every variable, including secrets.
    environment.remove_global("debug");
    calls::install(environment);
    objects::install(environment);
    operators::install(environment);
}

self_cell::self_cell!(
    /// The instructions of a template or a condition, with the checks among them.
    pub struct Program {
        owner: String,
        #[covariant]
        dependent: Instructions,
    }
);

impl Program {
    pub fn of_template(source: &str) -> Result<Self, Error> {
        Self::compile(source, |source, generator| {
            machinery::parse(source, "", ENVIRONMENT.syntax().clone())
                .map(|tree| generator.compile_stmt(&tree))
        })
    }

    pub fn of_condition(source: &str) -> Result<Self, Error> {
        Self::compile(source, |source, generator| {
            machinery::parse_expr(source).map(|tree| generator.compile_expr(&tree))
        })
    }

    fn compile(
        source: &str,
        generate: impl for<'s> FnOnce(&'s str, &mut CodeGenerator<'s>) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        Self::try_new(source.to_owned(), |source| {
            let mut generator = CodeGenerator::new("", source);
            generate(source, &mut generator)?;
            Ok(instrument::with_checks(&generator.finish().0))
        })
    }

    /// Renders a template.
    pub fn render(&self, context: Value) -> Result<String, Error> {
        let mut text = String::new();
        self.run(context, &mut text)?;
        measure::check_size(text.len())?;
        measure::spend(text.len() * RESULT_UNITS)?;
        Ok(text)
    }

    /// Evaluates a condition.
    pub fn evaluate(&self, context: Value) -> Result<Value, Error> {
        self.run(context, &mut String::new()).map(Option::unwrap_or_default)
    }

    fn run(&self, context: Value, text: &mut String) -> Result<Option<Value>, Error> {
        measure::spend(0)?;
        let budget = WorkBudget::open(TEMPLATE_WORK);
        // MiniJinja panics on a few arguments, such as a step of -2^63.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let (blocks, mut output) = (BTreeMap::new(), machinery::make_string_output(text));
            let instructions = self.borrow_dependent();
            machinery::eval(&ENVIRONMENT, instructions, context, &blocks, &mut output, AutoEscape::None)
                .map(|(value, state)| (value, state.fuel_levels().map_or(0, |(fuel_used, _)| fuel_used)))
        }));
        drop(budget);
        let outcome = outcome.unwrap_or_else(|_| Err(invalid_operation("an argument is out of range")));
        let fuel_used = match &outcome {
            Ok((_, fuel_used)) => *fuel_used,
            // An error does not report the fuel used, so assume all of it if the template could have used that
            // much.
            Err(error) if error.kind() == ErrorKind::OutOfFuel || self.has_loop() => FUEL,
            Err(_) => 0,
        };
        measure::spend(fuel_used as usize * FUEL_UNITS)?;
        outcome.map(|(value, _)| value)
    }

    fn has_loop(&self) -> bool {
        instrument::each(self.borrow_dependent()).any(|it| matches!(it, Instruction::Iterate(_)))
    }
}

fn invalid_operation(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

impl From<Exhausted> for Error {
    fn from(_: Exhausted) -> Self {
        ErrorKind::OutOfFuel.into()
    }
}
