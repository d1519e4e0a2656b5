//! The dependency scheduler: a fixed graph, and a count of what each node still waits for.

use petgraph::{
    Direction::{self, Incoming, Outgoing},
    algo::{astar, kosaraju_scc, toposort},
    graph::{DiGraph, NodeIndex},
};

use crate::prelude::*;

/// A node's position in the list that its graph was built from. Positions are never stored in a log.
pub type StepIndex = usize;

/// A dependency graph without cycles.
#[derive(Debug, Clone, Default)]
pub struct Dag(DiGraph<(), ()>);

/// Nodes that depend on each other in a ring: each needs the next, and the last needs the first.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the dependencies form a cycle")]
pub struct Cycle(pub Vec<StepIndex>);

impl Dag {
    /// Builds a graph from what each node needs. Every need must be a position in `needs`.
    pub fn new(needs: &[Vec<StepIndex>]) -> Result<Self, Cycle> {
        let mut graph = DiGraph::with_capacity(needs.len(), needs.len());
        for _ in needs {
            graph.add_node(());
        }
        for (node, parents) in needs.iter().enumerate() {
            for &parent in parents {
                graph.add_edge(NodeIndex::new(parent), NodeIndex::new(node), ());
            }
        }
        let dag = Self(graph);
        if toposort(&dag.0, None).is_ok() { Ok(dag) } else { Err(dag.cycle()) }
    }

    fn cycle(&self) -> Cycle {
        let ring_through = |start: NodeIndex, component: &[NodeIndex]| {
            let child = self.0.neighbors(start).find(|child| component.contains(child))?;
            let (_, path) = astar(&self.0, child, |node| node == start, |_| 1, |_| 0)?;
            Some(path.into_iter().rev().map(NodeIndex::index).collect())
        };
        let ring = kosaraju_scc(&self.0).iter().find_map(|nodes| ring_through(*nodes.iter().min()?, nodes));
        Cycle(ring.unwrap_or_default())
    }

    /// The nodes that `node` needs.
    pub fn parents(&self, node: StepIndex) -> impl Iterator<Item = StepIndex> {
        self.neighbours(node, Incoming)
    }

    /// The nodes that need `node`.
    pub fn children(&self, node: StepIndex) -> impl Iterator<Item = StepIndex> {
        self.neighbours(node, Outgoing)
    }

    fn neighbours(&self, node: StepIndex, direction: Direction) -> impl Iterator<Item = StepIndex> {
        self.0.neighbors_directed(NodeIndex::new(node), direction).map(NodeIndex::index)
    }

    /// Every node that one of `nodes` needs, directly or through others.
    pub fn ancestors(&self, nodes: impl IntoIterator<Item = StepIndex>) -> BTreeSet<StepIndex> {
        let mut found = BTreeSet::new();
        let mut open: Vec<StepIndex> = nodes.into_iter().collect();
        while let Some(node) = open.pop() {
            open.extend(self.parents(node).filter(|&parent| found.insert(parent)));
        }
        found
    }

    /// The order in which the nodes would run one at a time.
    pub fn order(&self) -> Vec<StepIndex> {
        let mut schedule = Scheduler::new(self);
        let mut order = Vec::with_capacity(self.0.node_count());
        while let Some(node) = schedule.next() {
            schedule.pass(self, node);
            order.push(node);
        }
        order
    }
}

/// One pass through a [`Dag`]. Each edge is visited twice in all, however wide a join is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Scheduler {
    counts: Vec<Counts>,
    ready: BTreeSet<StepIndex>,
    unpassed: usize,
}

/// What a node still waits for. A snapshot has one for each step of each member, so it is stored without field names.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "(u32, u32, bool)", into = "(u32, u32, bool)")]
struct Counts {
    unpassed_parents: u32,
    uncleared_children: u32,
    passed: bool,
}

impl From<(u32, u32, bool)> for Counts {
    fn from((unpassed_parents, uncleared_children, passed): (u32, u32, bool)) -> Self {
        Self { unpassed_parents, uncleared_children, passed }
    }
}

impl From<Counts> for (u32, u32, bool) {
    fn from(counts: Counts) -> Self {
        (counts.unpassed_parents, counts.uncleared_children, counts.passed)
    }
}

impl Scheduler {
    /// A pass in which nothing has started.
    pub fn new(dag: &Dag) -> Self {
        let counts_of = |node| Counts {
            unpassed_parents: dag.parents(node).count() as u32,
            uncleared_children: dag.children(node).count() as u32,
            passed: false,
        };
        let counts: Vec<Counts> = (0..dag.0.node_count()).map(counts_of).collect();
        let ready = (0..counts.len()).filter(|&node| counts[node].unpassed_parents == 0).collect();
        Self { unpassed: counts.len(), counts, ready }
    }

    /// The first node that waits for nothing and has not been taken.
    pub fn next(&self) -> Option<StepIndex> {
        self.ready.first().copied()
    }

    /// Marks a node as started.
    pub fn take(&mut self, node: StepIndex) {
        // An emptied set keeps its memory, and there is one for each member of a fleet.
        if self.ready.remove(&node) && self.ready.is_empty() {
            self.ready = BTreeSet::new();
        }
    }

    /// Makes a node ready again, if it has not passed and waits for nothing.
    pub fn put_back(&mut self, node: StepIndex) {
        if !self.counts[node].passed && self.counts[node].unpassed_parents == 0 {
            self.ready.insert(node);
        }
    }

    /// Lets a node's children go on. Returns the nodes that this makes [clear](Self::is_clear).
    pub fn pass(&mut self, dag: &Dag, node: StepIndex) -> Vec<StepIndex> {
        if std::mem::replace(&mut self.counts[node].passed, true) {
            return Vec::new();
        }
        self.take(node);
        self.unpassed -= 1;
        for child in dag.children(node) {
            self.counts[child].unpassed_parents -= 1;
            self.put_back(child);
        }
        let mut cleared = Vec::from_iter(self.is_clear(node).then_some(node));
        let mut visited = 0;
        while let Some(&child) = cleared.get(visited) {
            visited += 1;
            for parent in dag.parents(child) {
                self.counts[parent].uncleared_children -= 1;
                cleared.extend(self.is_clear(parent).then_some(parent));
            }
        }
        cleared
    }

    /// True if a node has passed, and so has every node that depends on it.
    pub fn is_clear(&self, node: StepIndex) -> bool {
        self.counts[node].passed && self.counts[node].uncleared_children == 0
    }

    /// How many nodes have not passed.
    pub fn unpassed(&self) -> usize {
        self.unpassed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_waits_for_all_its_parents_and_clears_them() {
        let dag = Dag::new(&[vec![], vec![0], vec![0], vec![1, 2]]).unwrap();
        let mut schedule = Scheduler::new(&dag);
        assert!(schedule.pass(&dag, 0).is_empty());
        schedule.take(1);
        schedule.pass(&dag, 2);
        assert_eq!(schedule.next(), None);
        schedule.pass(&dag, 1);
        assert_eq!(schedule.next(), Some(3));
        assert_eq!(BTreeSet::from_iter(schedule.pass(&dag, 3)), BTreeSet::from([0, 1, 2, 3]));
        assert_eq!(schedule.unpassed(), 0);
    }

    #[test]
    fn a_cycle_is_named_in_the_order_of_its_needs() {
        assert_eq!(Dag::new(&[vec![], vec![2], vec![3, 0], vec![1]]).unwrap_err(), Cycle(vec![1, 2, 3]));
        assert_eq!(Dag::new(&[vec![0]]).unwrap_err(), Cycle(vec![0]));
    }
}
