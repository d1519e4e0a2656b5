//! `use`: runs another definition as a child of this step.

use std::path::PathBuf;

use crate::{
    kinds::WrittenDocument,
    prelude::*,
    syntax::{
        forms::{Either, Later},
        yaml::Content,
    },
};

/// A definition that runs as one step of another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Child {
    /// The definition.
    pub definition: Definition,
    /// Its folder, relative to its parent's. It is empty for an inline one.
    pub folder: String,
    /// Parameters that depend on a member or on a step's output, and so are rendered as the step starts.
    pub params: BTreeMap<String, Template>,
}

/// The value of `use`: the name of a file or a document, or a definition.
pub type WrittenUse = Later<Either<Text, WrittenDocument>>;

/// Loads the definition that a step's `use` names or contains.
pub fn load(written: &WrittenUse, step: &mut StepLoader) -> Result<Action, Problem> {
    let (library, place, target) = (&mut *step.library, step.place, written.node(step.node));
    let params = step.written.params.as_ref().map_or(&[][..], |params| &params.0);
    let folder = &place.scope.folder;
    let inline = || Document { node: target.clone(), label: step.name.to_owned(), folder: folder.clone() };
    let (document, way) = match target.content {
        Content::Scalar(..) => library.resolve(&place.fixed(&target.read()?)?, folder)?,
        _ => (inline(), PathBuf::new()),
    };
    let mut given = Vec::new();
    let mut late = BTreeMap::new();
    for (name, text) in params {
        let checked = place.stored().check(text)?;
        if checked.value.is_none() {
            late.insert(name.to_string(), checked.template);
        }
        given.push((name, checked.value));
    }
    let caller = Includer::Parent { place, target: target.span, params: &given };
    let definition = library.enter(&document, target.span, caller)?;
    Ok(Action::Use(Child { definition, folder: way.to_string_lossy().into_owned(), params: late }.into()))
}

/// The child's own events are decided by its machine. See [`StepState::decide`].
impl Perform for Child {
    fn traits(&self) -> ActionTraits<'_> {
        let child = self.definition.body.traits();
        let base = ActionTraits {
            default_timeout: None,
            never_unknown: Some("each of the child's steps has its own"),
            // A plan asks the child's own steps whether they can be undone.
            is_undone_by_kind: true,
            ..ActionTraits::change("use")
        };
        match child.as_child {
            ChildRole::Independent | ChildRole::SharesHolds => base,
            ChildRole::ChangesHold => ActionTraits {
                keyword: child.name,
                is_disruptive: false,
                repeat: Repeat::BeforeEachDisruption,
                ..base
            },
        }
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        let params = self.params.iter().map(|(name, value)| Ok((name.clone(), attempt.scope.render(value)?)));
        Ok(Start { params: params.collect::<Result<_, String>>()?, ..Start::expiring(attempt.deadline()) })
    }

    fn effect(&self, _: Attempt, _: Renderer) -> Option<EffectRequest> {
        None
    }

    fn conclude(&self, _: Attempt, _: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        Some(Conclusion::Event(JobEvent::Expired {}))
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        None
    }
}
