use super::*;
use crate::{LockRequest, Segment};

/// A workflow whose every event leaves a note.
#[derive(Serialize, Deserialize)]
struct Noting;

#[derive(Serialize, Deserialize)]
struct Event;

impl From<Refusal> for Event {
    fn from(_: Refusal) -> Self {
        Event
    }
}

impl Workflow for Noting {
    type Event = Event;
    type Signal = ();
    type Effect = ();
    type Outcome = ();
    type Context = ();
    type Summary = ();
    const LAYOUT: &'static str = "noting";

    fn begin(_: &Entry<Event>) -> Result<Self, IllegalEvent> {
        Ok(Noting)
    }
    fn apply(&mut self, _: &Entry<Event>) -> Result<Vec<Note>, IllegalEvent> {
        Ok(vec![note()])
    }
    fn uid(&self) -> &str {
        "uid"
    }
    fn attach(&self, (): &()) -> Event {
        Event
    }
    fn admit(&self, (): &(), _: Time) -> Result<Vec<Decision<Event>>, Refusal> {
        Ok(Vec::new())
    }
    fn decide(&self, _: Moment) -> Option<Decision<Event>> {
        None
    }
    fn effect(&self, _: &Address, (): &()) -> Option<()> {
        None
    }
    fn conclude(&self, _: &Address, _: &Ending<()>, _: Time) -> Option<Conclusion<Event>> {
        Some(Conclusion::Event(Event))
    }
    fn standing(&self, _: Activity) -> Standing {
        Standing::Working
    }
    fn summary(&self, _: Activity) {}
}

const NOW: Time = Time::UNIX_EPOCH;

fn note() -> Note {
    Note { key: "key".into(), text: None }
}

/// A run whose entry 2 has opened a wait for a lock at the root.
fn waiting_for_lock() -> Core<Noting> {
    let mut core = Core::create(Event, Actor::new("tester".into(), None), NOW).unwrap();
    let lock = LockRequest { name: "a".into(), within: vec!["b".into()], holder: Some("c".into()) };
    core.record(Decision::open(Event, Intent::Lock(lock), Presence::Patient), None, NOW).unwrap();
    core.take_batch();
    core
}

#[test]
fn a_busy_lock_keeps_the_place_in_the_queue_and_the_notes_of_its_event() {
    let changes = |ending| {
        let mut core = waiting_for_lock();
        core.conclude(&Address::default(), 2, &ending, NOW).unwrap();
        core.take_batch().shared
    };
    assert_eq!(changes(Ending::Busy { holder: "other".into() }), [SharedChange::Note(note())]);
    assert_eq!(
        changes(Ending::Deadlock { holder: "other".into() }),
        [SharedChange::Leave(Address::default()), SharedChange::Note(note())]
    );
}

#[test]
fn a_snapshot_with_another_layout_is_ignored() {
    let core = waiting_for_lock();
    let restore = |engine: u32, workflow: &str| {
        Core::<Noting>::restore(
            &crate::entry::encode(&(engine, workflow, &core.engine, &core.state)).unwrap(),
        )
    };
    assert_eq!(restore(ENGINE_LAYOUT, Noting::LAYOUT).unwrap().open(), core.open());
    assert!(restore(ENGINE_LAYOUT + 1, Noting::LAYOUT).is_none());
    assert!(restore(ENGINE_LAYOUT, "other").is_none());
}

#[test]
fn the_encoding_of_a_snapshot_changes_only_with_the_engine_layout() {
    let mut core = waiting_for_lock();
    for (segment, intent, presence) in [
        (Segment::Step("s".into()), Intent::Effect, Presence::Urgent),
        (Segment::Member("m".into()), Intent::Timer(NOW), Presence::Patient),
        (Segment::Part("p".into()), Intent::Alarm(NOW), Presence::Background),
    ] {
        core.record(Decision::open(Event, intent, presence).under(segment), None, NOW).unwrap();
    }
    let mut snapshot = Vec::new();
    core.snapshot(&mut snapshot).unwrap();
    let checksum = snapshot.iter().fold(0u64, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
    assert_eq!(
        (ENGINE_LAYOUT, checksum),
        (1, 14998888048055082603),
        "increase ENGINE_LAYOUT, and then update both numbers"
    );
}
