//! `use`: runs another definition as a child of this step.

use std::path::PathBuf;

use crate::{
    definition::ParamRule,
    kinds::WrittenDocument,
    load::GivenParam,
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
    /// The `choices` and patterns of those parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<String, ParamRule>,
}

impl Child {
    /// A child that a kind makes up, which runs in its parent's folder.
    pub(crate) fn inline(definition: Definition) -> Self {
        Self { definition, folder: String::new(), params: BTreeMap::new(), rules: BTreeMap::new() }
    }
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
        let checked = place.stored().used_as(ParamUse::Data).check(text)?;
        if checked.value.is_none() {
            late.insert(name.to_string(), checked.template);
        }
        given.push(GivenParam { name, value: checked.value, from_caller: place.caller_values(text, false) });
    }
    let caller = Includer::Parent { place, target: target.span, params: &given };
    let definition = library.enter(&document, target.span, caller)?;
    let ruled = library.params.iter().filter(|it| late.contains_key(&it.name) && !is_default(&it.rule));
    let rules = ruled.map(|param| (param.name.clone(), param.rule.clone())).collect();
    Ok(Action::Use(
        Child { definition, folder: way.to_string_lossy().into_owned(), params: late, rules }.into(),
    ))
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
        let params = self.params.iter().map(|(name, template)| {
            let value = attempt.scope.render(template)?;
            self.rules.get(name).map_or(Ok(()), |rule| rule.check(name, &value))?;
            Ok((name.clone(), value))
        });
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
