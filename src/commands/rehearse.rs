//! `rehearse`: a definition on a simulated fleet. Of the real world it only reads the store: the times of earlier
//! runs, the standing budgets, and which members are out.

use chrono::SubsecRound;
use rollbook_simulator::{MemberOut, RehearsalOptions, StoreLimits, Timings, rehearse};
use rollbook_workflows::{
    definition::{Count, Definition},
    kinds::budget::StandingBudget,
    load::Reading,
    members::{Member, Source},
};

use super::{Invocation, definitions::proposal};
use crate::{
    cli::Rehearse,
    limits::TIMED_RUNS,
    operations::{BudgetRecord, MemberQuery},
    prelude::*,
    terminal,
};

/// A budget that keeps to the same limits, and checks nothing.
fn without_checks(
    BudgetRecord { name, scope, max_unavailable, max_per, members, .. }: BudgetRecord,
) -> StandingBudget {
    let member = |(id, values): (String, std::collections::BTreeMap<String, String>)| Member {
        id,
        fields: values.into_iter().map(|(field, value)| (field, value.into())).collect(),
    };
    StandingBudget {
        name,
        members: Source::List(members.into_iter().map(member).collect()),
        scope: Some(scope),
        max_unavailable: Count::Number(max_unavailable),
        min_available: None,
        max_per,
        health: None,
        allow: None,
    }
}

impl Invocation {
    pub(super) async fn rehearse(&self, Rehearse { file, members, seed }: Rehearse) -> Result<(), Error> {
        let mut findings = Vec::new();
        for draft in proposal(file, Members::default()).read(Reading::ToRehearse)? {
            let definition = draft.submission.definition;
            if definition.body.traits().is_standing {
                return Err(Error::Usage(
                    "a budget has no steps to rehearse; submit it, and rehearse a rollout of its members"
                        .into(),
                ));
            }
            let (timings, limits) = (self.timings(&definition).await?, self.limits().await?);
            let (members, now) = (members as usize, Utc::now().trunc_subsecs(0));
            findings.push(rehearse(&definition, &RehearsalOptions { seed, members, timings, limits, now }));
        }
        self.print_each(&findings, terminal::rehearsal::render)
    }

    async fn limits(&self) -> Result<StoreLimits, Error> {
        let client = self.client().await?;
        let out = client.members(&MemberQuery { out: true, ..MemberQuery::default() }).await?.into_iter();
        Ok(StoreLimits {
            budgets: client.budgets().await?.into_iter().map(without_checks).collect(),
            out: out
                .map(|it| MemberOut { scope: it.scope, id: it.id, holder: it.holder.unwrap_or_default() })
                .collect(),
        })
    }

    async fn timings(&self, definition: &Definition) -> Result<Timings, Error> {
        let timings = RefCell::new(Timings::default());
        let client = self.client().await?;
        let (name, kind) = (Some(definition.name.clone()), Some(definition.kind().to_owned()));
        let learn = |lines: Vec<Line>| {
            lines.iter().for_each(|line| timings.borrow_mut().learn(line));
            Ok(())
        };
        let query = RunQuery { name, kind, limit: Some(TIMED_RUNS), ..RunQuery::default() };
        for run in client.runs(&query).await?.runs {
            if let Err(error) =
                client.read_history(&run.id.0, HistoryQuery::default(), false, true, &learn).await
            {
                tracing::warn!("{error}");
            }
        }
        Ok(timings.take())
    }
}
