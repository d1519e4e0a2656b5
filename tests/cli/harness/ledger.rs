//! What the commands did, in their own words.

use std::{collections::BTreeSet, ops::Deref};

use super::{Bed, until};

pub struct Ledger(Vec<String>);

impl Deref for Ledger {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl Ledger {
    pub fn count(&self, line: &str) -> usize {
        self.iter().filter(|other| *other == line).count()
    }

    /// The members that had this act, in order, such as `"a b c"`.
    pub fn members(&self, act: &str) -> String {
        let prefix = format!("{act} ");
        self.iter().filter_map(|line| line.strip_prefix(&prefix)).collect::<Vec<_>>().join(" ")
    }

    /// The acts that this member had, in order, such as `"drain patch enable"`.
    pub fn acts(&self, member: &str) -> String {
        let suffix = format!(" {member}");
        self.iter().filter_map(|line| line.strip_suffix(&suffix)).collect::<Vec<_>>().join(" ")
    }

    /// The most members that were ever between the two acts at once.
    pub fn peak(&self, from: &str, to: &str) -> usize {
        let (mut between, mut peak) = (BTreeSet::new(), 0);
        for (act, member) in self.iter().filter_map(|line| line.split_once(' ')) {
            if act == from {
                between.insert(member);
            } else if act == to {
                between.remove(member);
            }
            peak = peak.max(between.len());
        }
        peak
    }

    #[track_caller]
    pub fn assert_order(&self, earlier: &str, later: &str) {
        let last = self.iter().rposition(|line| line == earlier);
        let first = self.iter().position(|line| line == later);
        assert!(last.is_some() && last < first, "`{earlier}` should come before `{later}`");
    }
}

impl Bed {
    pub fn ledger(&self) -> Ledger {
        Ledger(self.read("ledger").lines().map(String::from).collect())
    }

    /// Asserts the whole ledger, with its lines joined by commas.
    #[track_caller]
    pub fn saw(&self, lines: &str) {
        assert_eq!(self.ledger().join(", "), lines);
    }

    pub fn clear_ledger(&self) {
        self.touch("ledger");
    }

    #[track_caller]
    pub fn await_line(&self, line: &str) {
        until(&format!("`{line}` in the ledger"), || self.ledger().count(line) > 0);
    }

    /// Makes the act that writes this line stay, once it has written it.
    pub fn stall(&self, line: &str) {
        self.touch(&format!("stalled/{line}"));
    }

    pub fn unstall(&self, line: &str) {
        self.remove(&format!("stalled/{line}"));
    }

    /// Makes the act that writes this line fail, once it has written it.
    pub fn spoil(&self, line: &str) {
        self.touch(&format!("broken/{line}"));
    }

    pub fn mend(&self, line: &str) {
        self.remove(&format!("broken/{line}"));
    }
}
