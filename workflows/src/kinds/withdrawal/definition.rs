//! A withdrawal as a run stores it, and the steps that run one.

use crate::{
    kinds::{contract::ChildRole, sync::target_lock},
    prelude::*,
    steps::Child,
};

/// Takes the member at hand out of a sync's target, or lets it back in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Withdrawal {
    /// The sync's name.
    pub sync: String,
    /// Whether this is the release.
    pub is_return: bool,
    /// Whether the member has been replaced, so that all who lack an entry are added. Only with `is_return`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enrolls: bool,
}

impl Spec for Withdrawal {
    fn traits(&self) -> KindTraits {
        let name = if self.enrolls { "enroll" } else { "withdraw" };
        KindTraits { as_child: ChildRole::ChangesHold, ..KindTraits::named(name) }
    }

    fn lock(&self) -> Option<String> {
        Some(target_lock(&self.sync))
    }

    /// It uses the provider and the AWS accounts that its sync has recorded.
    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        Vec::new()
    }
}

impl Preview for Withdrawal {
    /// Its step is in the plan already, and what it removes depends on the member.
    fn plan(&self, _: &mut Planner, _: &Address, _: Scope, _: Certainty) {}
}

impl Withdrawal {
    fn into_task(self, timeout: Option<Period>) -> Task {
        let definition = Definition::bare(self.sync.replace('/', "-"), Body::Withdrawal(self.into()));
        let child = Child::inline(definition);
        Task { action: Action::Use(child.into()), timeout, retry: Retry::NEVER, on_unknown: OnUnknown::Ask }
    }
}

impl Step {
    /// The step whose hold keeps the member at hand out of a sync's target.
    pub(crate) fn withdraw(name: &str, sync: &str, timeout: Option<Period>) -> Self {
        let task =
            |is_return| Withdrawal { sync: sync.to_owned(), is_return, enrolls: false }.into_task(timeout);
        Self { release: Some(task(true).into()), ..Self::plain(name, task(false)) }
    }

    /// The steps that go before a node's drain and after its replacement's gate, if it is in a sync.
    ///
    /// Enrolling is not left to the release of the withdrawal, which must also work when the replacement is bad.
    pub(crate) fn handover(sync: Option<&str>) -> [Option<Self>; 2] {
        let enroll = |sync: &str| Withdrawal { sync: sync.to_owned(), is_return: true, enrolls: true };
        [
            sync.map(|sync| Self::withdraw("withdraw", sync, None)),
            sync.map(|sync| Self::plain("enroll", enroll(sync).into_task(None))),
        ]
    }
}
