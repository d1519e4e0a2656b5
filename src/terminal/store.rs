//! What `store check` and `store prune` say.

use indicatif::HumanBytes;

use super::{columns, lines, section};
use crate::{
    operations::{Checked, Pruning, Salvage, Trimmed},
    prelude::*,
};

fn runs(count: usize) -> String {
    format!("{count} {}", if count == 1 { "run" } else { "runs" })
}

pub fn checked(checked: &Checked) -> String {
    let Checked { findings, unreadable, salvage, .. } = checked;
    let is_mended = findings.is_usable() && salvage.is_none();
    let replayed = format!("{} with {} events", runs(checked.runs), checked.events);
    let verdict = match salvage {
        Some(Salvage { folder, .. }) => {
            let folder = folder.display();
            format!("{folder} has {replayed}. Use it in place of the original, which is unchanged.")
        }
        None if !findings.is_usable() => {
            "The store is damaged, and was left as it is. Restore a backup, or copy the intact parts to \
             a new store with: rollbook store check --salvage DIR"
                .into()
        }
        None if !unreadable.is_empty() => {
            format!("{} cannot be read. Replayed {replayed}.", runs(unreadable.len()))
        }
        None if !findings.damage.is_empty() => format!("The damage is repaired. Replayed {replayed}."),
        None if findings.segments > 0 => {
            let size = HumanBytes(findings.bytes);
            format!("The store is sound. Read {size} of log, and replayed {replayed}.")
        }
        None => format!("The store is sound. Replayed {replayed}."),
    };
    let rebuilt = if is_mended { ", and was rebuilt" } else { "" };
    let index = findings.index.iter().map(|problem| format!("the index {problem}{rebuilt}"));
    let unlocked = salvage.iter().flat_map(|salvage| &salvage.unlocked);
    let unlocked = unlocked
        .map(|lock| format!("{lock} is unlocked, since nothing is left of the run that was changing it"));
    let sections = [
        section("Damage", lines(findings.damage.iter().map(ToString::to_string))),
        section("Lost", lines(findings.losses.iter().map(|loss| format!("run {} {loss}", loss.run)))),
        section("Set aside", salvage.as_ref().map(set_aside).unwrap_or_default()),
        section("Unreadable", lines(unreadable.iter().map(|it| format!("{}: {}", it.run, it.error)))),
        section("Notes", lines(index.chain(unlocked).chain(findings.notes.iter().cloned()))),
    ];
    format!("{}\n{verdict}", sections.concat()).trim_start().to_owned()
}

fn set_aside(salvage: &Salvage) -> String {
    lines(salvage.set_aside.iter().flat_map(|aside| {
        let run = &aside.run;
        let line = match aside.state {
            State::Waiting => {
                format!("run {run} starts nothing more, and waits for you: rollbook status {run}")
            }
            state => format!("run {run} had ended ({state}), and cannot be rolled back"),
        };
        let holds = aside.holds.iter().map(|hold| {
            let member = hold.member.as_ref().map(|member| format!(" on {member}")).unwrap_or_default();
            format!("  its hold {}{member} may be in force", hold.step)
        });
        [line].into_iter().chain(holds)
    }))
}

pub fn pruning(pruning: &Pruning, age: Period) -> String {
    let Pruning { dry_run, pruned, trimmed, kept, recent, unfinished } = pruning;
    let kept = columns("  ", kept.iter().map(|kept| [kept.id.to_string(), kept.reason.clone()]));
    let listed = if *dry_run { lines(pruned.iter().map(ToString::to_string)) } else { String::new() };
    let mut verdict = format!("{} {}.", if *dry_run { "Would prune" } else { "Pruned" }, runs(pruned.len()));
    for Trimmed { run, events } in trimmed {
        let verb = if *dry_run { "Would drop" } else { "Dropped" };
        verdict += &format!(" {verb} the {events} oldest events of {run}, which has not ended.");
    }
    if *recent > 0 {
        verdict += &format!(" Kept {} that ended within {age} (see --older-than).", runs(*recent));
    }
    if *unfinished > 0 {
        let have = if *unfinished == 1 { "has" } else { "have" };
        verdict += &format!(" Kept {} that {have} not ended.", runs(*unfinished));
    }
    (section("To prune", listed) + &section("Kept", kept) + "\n" + &verdict).trim_start().to_owned()
}
