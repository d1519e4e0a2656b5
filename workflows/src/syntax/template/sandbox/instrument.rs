//! Inserts the sandbox's checks into the instructions of a compiled template.

use std::collections::HashSet;

use minijinja::machinery::{
    Instruction::{self, *},
    Instructions,
};

use super::{
    calls::{FILTER, METHOD, TEST, needs_no_check},
    measure::text_length,
    objects::SET_ATTRIBUTE,
    operators::{ARE_LISTS, CHECK_NEW_VALUE, COMPARE, INDEX, JOIN, ORDER, READ_ALL, SCAN, SEARCH},
};

/// Tells MiniJinja to look a filter or a test up by its name each time.
const UNCACHED: u8 = !0;

pub fn each<'a, 's>(instructions: &'a Instructions<'s>) -> impl Iterator<Item = &'a Instruction<'s>> {
    (0..).map_while(|index| instructions.get(index))
}

pub fn with_checks<'s>(plain: &Instructions<'s>) -> Instructions<'s> {
    let targets: HashSet<u32> = each(plain).filter_map(|it| target(&mut it.clone()).copied()).collect();
    let mut code = Vec::new();
    // The new position of each original instruction.
    let mut starts = Vec::new();
    let mut follows_small_constant = false;
    for (index, instruction) in (0..).zip(each(plain)) {
        starts.push(code.len());
        let has_small_operand = follows_small_constant && !targets.contains(&index);
        code.extend(checked(instruction.clone(), has_small_operand, code.len() as u32));
        follows_small_constant = matches!(instruction, LoadConst(value) if value.as_object().is_none() && text_length(value) <= 256);
    }
    starts.push(code.len());
    // No check is inserted before a jump, so each original jump is found at its own start position.
    for &start in &starts {
        if let Some(target) = code.get_mut(start).and_then(target) {
            *target = starts[*target as usize] as u32;
        }
    }
    let mut instructions = Instructions::new(plain.name(), plain.source());
    for instruction in code {
        instructions.add(instruction);
    }
    instructions
}

fn target<'a>(instruction: &'a mut Instruction) -> Option<&'a mut u32> {
    match instruction {
        Iterate(to) | Jump(to) | JumpIfFalse(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) => Some(to),
        _ => None,
    }
}

/// Returns the instructions that replace one instruction. They will start at position `at`.
///
/// The match has no wildcard, so an instruction that a new MiniJinja adds cannot go unchecked.
fn checked(instruction: Instruction<'_>, has_small_operand: bool, at: u32) -> Vec<Instruction<'_>> {
    let filter = |name| ApplyFilter(name, Some(1), UNCACHED);
    let charge = |name, operands| vec![BuildTuple(Some(operands)), filter(name), UnpackList(operands)];
    let (before, after) = match instruction {
        Add if has_small_operand => (vec![], None),
        Eq | Ne => (charge(COMPARE, 2), None),
        Lt | Lte | Gt | Gte => (charge(ORDER, 2), None),
        In => (charge(SEARCH, 2), None),
        CompareAndPreserve(_) => ([charge(READ_ALL, 2), charge(ORDER, 2)].concat(), None),
        GetItem => (charge(INDEX, 2), None),
        PushLoop(_) | UnpackList(_) => (charge(SCAN, 1), None),
        Slice => (charge(SCAN, 4), Some(CHECK_NEW_VALUE)),
        BuildMap(pairs) => (charge(READ_ALL, 2 * pairs), Some(CHECK_NEW_VALUE)),
        MergeKwargs(maps) => (charge(READ_ALL, maps), None),
        BuildList(Some(_)) | BuildTuple(_) | Mul => (vec![], Some(CHECK_NEW_VALUE)),
        Add => {
            let choose = [BuildTuple(Some(2)), DupTop, PerformTest(ARE_LISTS, Some(1), UNCACHED)];
            let lists = [JumpIfFalse(at + 6), filter(JOIN), Jump(at + 9)];
            return [choose, lists, [UnpackList(2), Swap, Add]].concat();
        }
        SetAttr(name) => {
            return vec![LoadConst(name.into()), PerformTest(SET_ATTRIBUTE, Some(3), UNCACHED), DiscardTop];
        }
        ApplyFilter(name, ..) | PerformTest(name, ..) if needs_no_check(name) => (vec![], None),
        ApplyFilter(name, count, _) => {
            return call(name, count, |count| ApplyFilter(FILTER, count, UNCACHED));
        }
        PerformTest(name, count, _) => return call(name, count, |count| PerformTest(TEST, count, UNCACHED)),
        CallMethod(name, count) => return call(name, count, |count| ApplyFilter(METHOD, count, UNCACHED)),
        // The functions have their own checks.
        CallFunction(..) | CallObject(_) | BuildKwargs(_) => (vec![], None),
        // These read only values that were measured, and the fuel covers what they make.
        BuildList(None) | Emit | EmitRaw(_) | StringConcat | UnpackLists(_) => (vec![], None),
        Sub | Div | IntDiv | Rem | Pow | Neg | Not | LoadConst(_) | Lookup(_) | StoreLocal(_)
        | GetAttr(_) | PushWith | PopFrame | PopLoopFrame | PushDidNotIterate | PushAutoEscape
        | PopAutoEscape | BeginCapture(_) | EndCapture | DupTop | DiscardTop | Swap | FastRecurse
        | Iterate(_) | Jump(_) | JumpIfFalse(_) | JumpIfFalseOrPop(_) | JumpIfTrueOrPop(_) => (vec![], None),
    };
    before.into_iter().chain([instruction]).chain(after.map(filter)).collect()
}

/// Calls a check in place of `name`, which becomes one more argument.
fn call<'s>(
    name: &str,
    count: Option<u16>,
    check: impl Fn(Option<u16>) -> Instruction<'s>,
) -> Vec<Instruction<'s>> {
    match count {
        Some(count) => vec![LoadConst(name.into()), check(Some(count + 1))],
        // After `*args`, the count is on top of the stack.
        None => vec![LoadConst(name.into()), Swap, LoadConst(1.into()), Add, check(None)],
    }
}
