//! Lists and maps of steps, and who may read whose output.

use std::cell::RefCell;

use super::{Calls, WrittenGate, WrittenStep, step};
use crate::{
    load::{Read, value},
    prelude::*,
    rollout::HEALTH_STEP,
    steps::{Cycle, Dag, ONLY_IF_STEP, dag::StepIndex, definition::StepsError},
    syntax::yaml::Content,
};

/// The fix for a field that means nothing in a list of steps.
pub const AS_A_MAP: &str = "remove it, or write the steps as a map from names to steps";

/// Steps that have been loaded one by one, and not yet checked against each other.
#[derive(Default)]
pub struct UncheckedSteps {
    steps: Vec<Step>,
    /// For each step, the places of its name and of its needs.
    spans: Vec<(Span, Vec<Span>)>,
    /// Each read of a step's output, with the step that does the reading.
    reads: Vec<(StepIndex, Read)>,
}

impl UncheckedSteps {
    /// Loads a list or a map of steps, none of which may have a reserved name.
    pub fn load(
        library: &mut Library,
        place: Place,
        node: &Node,
        reserved: &[&str],
    ) -> Result<Self, Problem> {
        let written: Vec<(Option<Text>, &Node)> = match &node.content {
            Content::List(items) => items.iter().map(|item| (None, item)).collect(),
            Content::Map(entries) => {
                let key = |key: &str, span| Some(Text { value: key.to_owned(), span });
                entries.iter().map(|entry| (key(&entry.key, entry.key_span), &entry.value)).collect()
            }
            Content::Scalar(..) => {
                return Err(node.expected("a list or a map of steps").suggest("write `- run: COMMAND`"));
            }
        };
        if written.is_empty() {
            return Err(node.span.problem("there are no steps").suggest("add one, such as `- run: COMMAND`"));
        }
        library.count_steps(written.len(), node.span)?;
        let mut draft = Self::default();
        let reads = RefCell::default();
        let mut uses: HashMap<&str, usize> = HashMap::new();
        for target in written.iter().filter_map(|(_, node)| node.get("use")?.text()) {
            *uses.entry(target).or_default() += 1;
        }
        for (key, node) in written {
            let before = library.steps();
            if node.text().is_some() {
                let fix = if key.is_some() {
                    "write `NAME: {run: COMMAND}`, or a list of `- run: COMMAND`"
                } else {
                    "write `- run: COMMAND`"
                };
                return Err(node.expected("a step").suggest(fix));
            }
            let step: WrittenStep = node.read()?;
            let (name, needs) = draft.name_and_needs(key, &step, node.span)?;
            if reserved.contains(&&*name) {
                let problem = name.span.problem(format!("the name `{name}` is reserved in a rolling update"));
                return Err(problem.suggest("choose another name"));
            }
            let step =
                step::load(library, place.in_step(&reads), value::name(&name, name.span)?, &step, node)?;
            draft.push(step, name.span, needs, reads.take());
            // The first use of a definition shows how many steps its other uses will add, so the limit is checked
            // early.
            if let Some(times) = node.get("use").and_then(|target| uses.remove(target.text()?)) {
                library.foresee_steps((library.steps() - before).saturating_mul(times - 1), node.span)?;
            }
        }
        Ok(draft)
    }

    fn name_and_needs(
        &self,
        key: Option<Text>,
        step: &WrittenStep,
        span: Span,
    ) -> Result<(Text, Vec<Text>), Problem> {
        if let Some(key) = key {
            refuse("name", step.name.as_ref().map(|name| name.span), "in a map, a step's name is its key")?;
            let mut seen = HashSet::new();
            let needs = step.needs.iter().flat_map(|needs| Several::as_slice(needs));
            return Ok((key, needs.filter(|need| seen.insert(&need.value)).cloned().collect()));
        }
        refuse("needs", step.needs.as_ref().map(|needs| needs.span), "a list runs in order")
            .map_err(|problem| problem.suggest(AS_A_MAP))?;
        let text = |value| Text { value, span };
        let name = step.name.clone().unwrap_or_else(|| text(format!("step-{}", self.steps.len() + 1)));
        Ok((name, Vec::from_iter(self.steps.last().map(|before| text(before.name.clone())))))
    }

    fn push(&mut self, step: Step, name_span: Span, needs: Vec<Text>, reads: Vec<Read>) {
        let (needs, spans) = needs.into_iter().map(|need| (need.value, need.span)).unzip();
        self.reads.extend(reads.into_iter().map(|read| (self.steps.len(), read)));
        self.spans.push((name_span, spans));
        self.steps.push(Step { needs, ..step });
    }

    /// Refuses the steps that have no place in `prepare`, which holds no permit and is not rolled back.
    pub fn restrict_to_preparation(&mut self) -> Result<(), Problem> {
        for (step, (span, _)) in self.steps.iter_mut().zip(&self.spans) {
            if let Action::Call(Call::Copy(copy)) = &mut step.task.action
                && std::mem::take(&mut copy.keeps_backup)
            {
                step.undo = None;
            }
            let fault = match &step.task.action {
                Action::Reboot(_) | Action::Use(_) | Action::Call(Call::Node(_)) => {
                    "may take its member out of service"
                }
                _ if step.release.is_some() => "takes a hold",
                _ if step.undo.is_some() => "has an `undo`, which no rollback would run",
                _ => continue,
            };
            let problem =
                span.problem(format!("`prepare` runs on all members at once, and this step {fault}"));
            return Err(problem.suggest("move it to `each`"));
        }
        Ok(())
    }

    /// Adds the step for a rolling update's `only_if`, which is written at `span`, before all the other steps.
    pub fn put_only_if_first(&mut self, action: Action, span: Span) {
        for (step, (_, need_spans)) in
            self.steps.iter_mut().zip(&mut self.spans).filter(|(step, _)| step.needs.is_empty())
        {
            step.needs.push(ONLY_IF_STEP.into());
            need_spans.push(span);
        }
        self.push(
            Step::plain(ONLY_IF_STEP, Task::idempotent(action, None, Retry::NEVER)),
            span,
            Vec::new(),
            Vec::new(),
        );
    }

    /// Adds a rollout's health gate after all the other steps.
    pub fn push_health(&mut self, place: Place, gate: &Spanned<WrittenGate>) -> Result<(), Problem> {
        let reads = RefCell::default();
        let (action, timeout) = Calls::default().gate(place.in_step(&reads), gate, None)?;
        let task =
            Task { action, timeout: Some(timeout), retry: Retry::NEVER, on_unknown: OnUnknown::Repeat };
        self.push_gate(task, gate.span, reads.take());
        Ok(())
    }

    /// Adds a health gate that is loaded already after all the other steps.
    pub fn push_gate(&mut self, task: Task, span: Span, reads: Vec<Read>) {
        let needed: HashSet<&String> = self.steps.iter().flat_map(|step| &step.needs).collect();
        let ends = self.steps.iter().filter(|step| !needed.contains(&step.name));
        let needs = ends.map(|step| Text { value: step.name.clone(), span }).collect();
        self.push(Step::plain(HEALTH_STEP, task), span, needs, reads);
    }

    /// Checks the graph. Its steps may also read those of `outer`, which have all ended before they start.
    pub fn finish(self, outer: &mut Steps) -> Result<Steps, Problem> {
        let Self { steps, spans, reads } = self;
        let outline = steps.iter().map(|step| (step.name.clone(), step.needs.clone())).collect::<Vec<_>>();
        let mut steps = Steps::try_from(steps).map_err(|error| explain(&error, &outline, &spans))?;
        let mut inner_reads = Vec::new();
        for (reader, read) in &reads {
            let name = &read.step;
            let (graph, source) = match (steps.find(name), outer.find(name)) {
                (Some(source), _) => {
                    if source != *reader || !read.after_own_step {
                        inner_reads.push((source, *reader, read));
                    }
                    (&mut steps, source)
                }
                (None, Some(source)) => (&mut *outer, source),
                (None, None) => {
                    let names = steps.iter().chain(outer.iter()).map(|step| step.name.as_str());
                    return Err(read.span.problem(format!("there is no step `{name}`")).choose(name, names));
                }
            };
            if !graph[source].traits().has_output {
                let problem = read.span.problem(format!("the step `{name}` has no output"));
                return Err(problem.suggest("only `run`, `ssh`, `script`, `copy` and `http` steps have one"));
            }
            graph.export(source);
        }
        let Some((source, reader, read)) = first_too_early(steps.dag(), inner_reads) else {
            return Ok(steps);
        };
        let (name, reader_name) = (&read.step, &steps[reader].name);
        let message = format!("`{reader_name}` reads the output of `{name}`, but does not run after it");
        let problem = read.span.problem(message);
        if source == reader {
            return Err(problem.suggest("only a step's `undo` and `release` can read its own output"));
        }
        Err(problem.suggest(format!("add `{name}` to its `needs`, or in a list put `{name}` first")))
    }
}

fn explain(error: &StepsError, outline: &[(String, Vec<String>)], spans: &[(Span, Vec<Span>)]) -> Problem {
    let name = |step: StepIndex| outline[step].0.as_str();
    match *error {
        StepsError::Duplicate(step) => spans[step]
            .0
            .problem(format!("two steps are named `{}`", name(step)))
            .suggest("rename one of them"),
        StepsError::Missing { step, need } => {
            let missing = &outline[step].1[need];
            let message = format!("`{}` needs `{missing}`, but there is no such step", name(step));
            let others = (0..outline.len()).filter(|&other| other != step).map(name);
            spans[step].1[need].problem(message).choose(missing, others).or_suggest("remove it")
        }
        StepsError::Cycle(Cycle(ref ring)) => {
            const SHOWN: usize = 20;
            let first = ring.first().copied().unwrap_or_default();
            let mut names: Vec<&str> = ring.iter().take(SHOWN).map(|&step| name(step)).collect();
            names.extend((ring.len() > SHOWN).then_some("…").into_iter().chain([name(first)]));
            let need = outline[first].1.iter().position(|need| need == names[1]);
            let span = need.map_or(spans[first].0, |need| spans[first].1[need]);
            let problem =
                span.problem(format!("the steps need each other in a cycle: {}", names.join(" -> ")));
            problem.suggest("remove one of these `needs`")
        }
    }
}

/// Finds a read, given as `(source, reader, _)`, whose source is not an ancestor of its reader.
///
/// A search from each reader would be quadratic in a long chain. This follows a batch of sources at once, one bit
/// each, over only the part of the order that lies between them and their readers.
fn first_too_early<T: Copy>(
    dag: &Dag,
    mut reads: Vec<(StepIndex, StepIndex, T)>,
) -> Option<(StepIndex, StepIndex, T)> {
    if reads.is_empty() {
        return None;
    }
    let order = dag.order();
    let mut rank = vec![0; order.len()];
    order.iter().enumerate().for_each(|(index, &step)| rank[step] = index);
    reads.sort_by_key(|&(source, ..)| rank[source]);
    let by_source: Vec<_> = reads.chunk_by(|a, b| a.0 == b.0).collect();
    by_source.chunks(u128::BITS as usize).find_map(|batch| {
        let start = rank[batch[0][0].0];
        let all_reads = batch.iter().copied().flatten();
        let end = all_reads.map(|&(source, reader, _)| rank[source].max(rank[reader])).max()?;
        let slot = |step: StepIndex| rank[step].checked_sub(start);
        // For each step, the sources that it is or follows.
        let mut follows = vec![0u128; end - start + 1];
        batch.iter().enumerate().for_each(|(bit, reads)| follows[rank[reads[0].0] - start] = 1 << bit);
        for (index, &step) in order[start..=end].iter().enumerate() {
            follows[index] |=
                dag.parents(step).filter_map(slot).fold(0, |bits, parent| bits | follows[parent]);
        }
        batch.iter().enumerate().find_map(|(bit, reads)| {
            let in_time = |reader| slot(reader).is_some_and(|reader| follows[reader] & 1 << bit != 0);
            reads.iter().copied().find(|&(source, reader, _)| source == reader || !in_time(reader))
        })
    })
}
