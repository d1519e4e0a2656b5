//! A request for permits by hand, as its run stores it. These types are part of the stored format.

use crate::{permits::ProcessId, prelude::*};

/// Permits that a person takes, all or none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HandPermit {
    /// The members' ids.
    pub members: Vec<String>,
    /// The scope of those ids. The default scope is empty.
    pub scope: String,
    /// Whether it waits for them. Otherwise the run fails if it cannot have them at once.
    pub waits: bool,
    /// True if the permits go back unless whoever asked says, within a minute, that they are still there to use them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub must_confirm: bool,
    /// For `permit run`, the name of the program. The command line runs it, and says when it starts and ends.
    pub program: Option<String>,
}

/// What the holder of permits that were taken by hand can tell their run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermitOrder {
    /// Whoever asked for the permits is still there to use them.
    Confirm,
    /// The command is running. It counts as running for as long as any of these processes is.
    Running(Vec<ProcessId>),
    /// The command has ended with this exit status. The permits go back if that is 0.
    Exited(u8),
    /// Give permits back.
    Release {
        /// Whose.
        members: Vec<String>,
        /// True if the command is known to have ended, although nobody has recorded that.
        has_command_ended: bool,
    },
}

impl HandPermit {
    /// The kind, and the name of its runs.
    pub const KIND: &str = "permit";

    /// The definition of its run.
    pub fn definition(self) -> Definition {
        Definition::bare(Self::KIND.into(), Body::HandPermit(self.into()))
    }
}

impl Spec for HandPermit {
    /// A freeze holds it up when it asks for its permits, and not before.
    fn traits(&self) -> KindTraits {
        KindTraits { is_standing: true, starts_in_freeze: true, ..KindTraits::named(Self::KIND) }
    }

    fn lock(&self) -> Option<String> {
        None
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        Vec::new()
    }
}

/// It has no steps, and no file from which it could be planned.
impl Preview for HandPermit {
    fn plan(&self, _: &mut Planner, _: &Address, _: Scope, _: Certainty) {}
}
