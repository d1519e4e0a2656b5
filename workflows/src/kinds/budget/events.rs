//! What can happen to a standing budget's run. This type is part of the stored format.

use crate::prelude::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BudgetEvent {
    Listing {},
    Failed {
        error: String,
    },
    Dropped {},
    /// The budget is in the ledger, with what others need to make its checks.
    Published {
        scope: String,
        submission: Box<Submission>,
    },
    /// The runs under way are being made to notice it.
    Announcing {},
    Announced {},
    /// A person confirms that a member which is no longer listed is gone.
    Confirmed {
        gone: Vec<String>,
    },
    Withdrawn {},
}

impl Describe for BudgetEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Listing {} => Description::Routine("listing the members"),
            Self::Failed { error } => news(format!("could not be put into force: {error}")),
            Self::Dropped {} => Description::Routine("no longer being put into force"),
            Self::Published { .. } => Description::Routine("stored for those who ask for permits"),
            Self::Announcing {} => Description::Routine("telling the runs under way"),
            Self::Announced {} => news("in force"),
            Self::Confirmed { gone } => news(format!(
                "confirmed as removed, and not counted while they are not listed: {}",
                some_of(gone.iter())
            )),
            Self::Withdrawn {} => news("no longer in force"),
        }
    }
}
