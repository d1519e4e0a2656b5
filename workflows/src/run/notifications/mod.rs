//! Notifications. They are events of their run, so one that was raised is delivered at least once.
//!
//! A notification has one delivery for each receiver that wants it. A delivery goes from `Ready` to `Sending`. After
//! a failure it goes through `Failed` and `Delayed` back to `Ready`. None of this holds the run itself up.

mod events;

pub(crate) use self::events::NotificationEvent;
use self::events::{Notification, NotifiedWait};
use super::{Run, report::Question};
use crate::{
    definition::Occasion,
    limits::{NOTICE_WAITS, UNDELIVERED_NOTICES},
    prelude::*,
};

/// The retries of one delivery, which last about a day.
const RETRY: Retry = Retry { attempts: 36, backoff: Period::seconds(1), max_backoff: Period::seconds(3600) };
/// The attempts that a foreground process waits for. Later ones are left to a server or to `resume`.
const PROMPT_ATTEMPTS: u32 = 3;
const TIMEOUT: Period = Period::seconds(30);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Delivery {
    notice: Notification,
    raised: Stamp,
    call: Call,
    stage: DeliveryStage,
    /// The last event of this delivery.
    since: Stamp,
    failures: u32,
    error: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum DeliveryStage {
    Ready,
    Sending,
    Failed(Time),
    Delayed,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Notifications {
    /// By the last part of their addresses.
    deliveries: BTreeMap<String, Delivery>,
    /// The ids of the waits that have been announced.
    told: BTreeSet<String>,
    has_told_end: bool,
    is_dropping: bool,
}

fn name_at(at: &Address) -> Option<&str> {
    if let [Segment::Part(name)] = &at.0[..] { Some(name) } else { None }
}

impl Notifications {
    pub fn apply(&mut self, def: &Definition, entry: &Entry<Event>, event: &NotificationEvent) -> Applied {
        let stamp = Stamp { seq: entry.seq, time: entry.time };
        let name = match (event, name_at(&entry.at)) {
            (NotificationEvent::Raised(notice), _) => {
                self.raise(def, notice, stamp);
                return Ok(());
            }
            (NotificationEvent::Dropped {}, None) => {
                self.is_dropping = true;
                return Ok(());
            }
            (_, name) => name.unwrap_or_default(),
        };
        let delivery = self.deliveries.get_mut(name).ok_or_else(|| illegal("the notifications"))?;
        delivery.since = stamp;
        match event {
            NotificationEvent::Sending {} => delivery.stage = DeliveryStage::Sending,
            NotificationEvent::Failed { error, retry_at: Some(until) } => {
                delivery.stage = DeliveryStage::Failed(*until);
                delivery.error = error.clone();
                delivery.failures += 1;
            }
            NotificationEvent::Delayed {} => delivery.stage = DeliveryStage::Delayed,
            NotificationEvent::Due {} => delivery.stage = DeliveryStage::Ready,
            _ => _ = self.deliveries.remove(name),
        }
        Ok(())
    }

    fn raise(&mut self, def: &Definition, notice: &Notification, raised: Stamp) {
        self.told.clone_from(&notice.open);
        self.has_told_end = notice.occasions.contains(&Occasion::Ends);
        self.is_dropping = false;
        for (number, receiver) in (1..).zip(&def.notify) {
            if receiver.on.iter().any(|occasion| notice.occasions.contains(occasion)) {
                let (notice, call) = (notice.clone(), receiver.call.clone());
                let (stage, error) = (DeliveryStage::Ready, String::new());
                let delivery = Delivery { notice, raised, call, stage, since: raised, failures: 0, error };
                self.deliveries.insert(format!("notification {}.{number}", raised.seq), delivery);
            }
        }
    }

    /// Called while the run goes on, so that its next end is announced.
    pub fn forget_end(&mut self) {
        self.has_told_end = false;
    }

    pub fn is_empty(&self) -> bool {
        self.deliveries.is_empty()
    }

    /// True if a process should stay to deliver them, even if the run itself has nothing to do.
    pub fn are_pressing(&self) -> bool {
        let is_pressing = |it: &Delivery| it.stage != DeliveryStage::Delayed || it.failures < PROMPT_ATTEMPTS;
        self.deliveries.values().any(|it| is_pressing(it) || self.is_dropping)
    }

    fn decide(&self, attached: Stamp, leaving: bool) -> Option<Decision> {
        self.deliveries.iter().find_map(|(name, delivery)| {
            let open = |event, intent| Decision::open(event, intent, Presence::Background);
            let decision = match delivery.stage {
                DeliveryStage::Sending => return None,
                DeliveryStage::Delayed if self.is_dropping => {
                    Decision::abandon(NotificationEvent::Dropped {})
                }
                _ if self.is_dropping => Decision::record(NotificationEvent::Dropped {}),
                DeliveryStage::Ready if !leaving => open(NotificationEvent::Sending {}, Intent::Effect),
                DeliveryStage::Failed(until) => open(NotificationEvent::Delayed {}, Intent::Timer(until)),
                // A new process tries again at once, because it may have been started to fix the cause.
                DeliveryStage::Delayed if attached.seq > delivery.since.seq => {
                    Decision::abandon(NotificationEvent::Due {})
                }
                DeliveryStage::Ready | DeliveryStage::Delayed => return None,
            };
            Some(decision.under(Segment::Part(name.clone())))
        })
    }

    pub fn report(&self, report: &mut Report) {
        for delivery in self.deliveries.values().filter(|delivery| delivery.failures >= PROMPT_ATTEMPTS) {
            report.tell(delivery.raised, format!("a notification is undelivered: {}", delivery.error));
        }
    }
}

impl Delivery {
    fn work(&self, def: &Definition, renderer: Renderer) -> Result<Work, String> {
        let renderer = Renderer { key: self.raised.seq, attempt: self.failures + 1, ..renderer };
        let Notification { occasions, state, text, waits, .. } = &self.notice;
        let id = renderer.scope.run.id;
        let link = renderer.context.public_url.as_ref().map(|server| {
            format!("{server}/#/runs/{}", String::from_iter(form_urlencoded::byte_serialize(id.as_bytes())))
        });
        let text = link.as_ref().map_or(text.clone(), |link| format!("{text}\n{link}"));
        let mut payload = json!({
            "id": id, "name": def.name, "kind": def.kind(), "state": state, "on": occasions,
            "seq": self.raised.seq, "time": self.raised.time, "text": text, "waits": waits,
        });
        if let Some(link) = &link {
            payload["url"] = link.as_str().into();
        }
        let mut request = renderer.request(&self.call, TIMEOUT)?;
        match &mut request.target {
            Target::Http { headers, body, .. } => {
                if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("Content-Type")) {
                    headers.push(("Content-Type".into(), "application/json".into()));
                }
                *body = Some(payload.to_string());
            }
            Target::Local { stdin, .. } => {
                *stdin = Some(format!("{payload}\n"));
                request.env.insert("ROLLBOOK_STATE".into(), state.to_string());
                request.env.insert("ROLLBOOK_TEXT".into(), text);
                request.env.extend(link.map(|link| ("ROLLBOOK_URL".into(), link)));
            }
            _ => return Err("this kind of call cannot notify".into()),
        }
        Ok(Work::Change(request))
    }

    fn conclude(&self, ending: &Ending<Outcome>, now: Time) -> NotificationEvent {
        let error = match ending {
            Ending::Outcome(Outcome::Done(_)) => return NotificationEvent::Delivered {},
            Ending::Outcome(Outcome::Unknown { reason, .. }) => reason.clone(),
            Ending::Outcome(failed @ Outcome::Failed { .. }) => failed.error_message(),
            _ => return NotificationEvent::Due {},
        };
        NotificationEvent::Failed { error, retry_at: RETRY.delay(self.failures + 1).map(|delay| now + delay) }
    }
}

impl Run {
    /// Gives the request of the delivery that is open at an address, or says what its outcome means.
    pub(super) fn consult_delivery(&self, scope: Scope, at: &Address, query: WorkQuery) -> Option<WorkReply> {
        let delivery = self.notifications.deliveries.get(name_at(at)?)?;
        if let WorkQuery::Lookup = query {
            return Some(delivery.call.channel().into());
        }
        let failed = |error| Work::Settled(Outcome::failed(error));
        let work = |renderer: Renderer| Ok(delivery.work(self.definition(), renderer).unwrap_or_else(failed));
        query.reply(scope, work, |ending| Some(delivery.conclude(ending, scope.run.now)))
    }
    /// The next decision about notifications. It is called only when the machine has nothing to decide, so that no
    /// transient state is announced.
    pub(super) fn notify(&self, now: Time, leaving: bool) -> Option<Decision> {
        let notice = match self.definition().notify[..] {
            [] => None,
            _ if self.owes_end() => self.notice_of_end(),
            _ => self.notice_of_waits(now),
        };
        let raised = notice.map(|notice| Decision::record(NotificationEvent::Raised(notice.into())));
        raised.or_else(|| self.notifications.decide(self.attached.unwrap_or_default(), leaving))
    }

    /// True if the run has ended and has yet to raise the notification for that.
    pub(super) fn owes_end(&self) -> bool {
        !self.definition().notify.is_empty() && self.ended().is_some() && !self.notifications.has_told_end
    }

    fn notice_of_end(&self) -> Option<Notification> {
        let (id, state) = (&self.submission.id, self.ended()?);
        let cause =
            if matches!(state, State::Failed | State::RolledBack) { self.machine.cause() } else { None };
        let report = self.report(Detail::All, self.last.time);
        let (failed, skipped) = self.failed_and_skipped(&self.machine.summary(self.definition()));
        let still_changed = self.still_changed(report.reversals).len();
        let counts = [
            (failed + skipped, "members failed or skipped"),
            (still_changed, "changes that were not undone"),
            (report.holds.len(), "holds in force"),
        ];
        let remarks =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("; {what}: {count}"));
        let cause_text = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        let text = format!("Run {id} has ended, {state}{cause_text}{}", remarks.collect::<String>());
        let has_failed = cause.is_some() || state == State::Succeeded && failed + skipped > 0;
        let occasions = if has_failed { vec![Occasion::Fails, Occasion::Ends] } else { vec![Occasion::Ends] };
        Some(Notification { occasions, state, text, waits: Vec::new(), open: BTreeSet::new() })
    }

    fn notice_of_waits(&self, now: Time) -> Option<Notification> {
        let is_degraded = self.convergence() == Convergence::Degraded;
        let is_stuck =
            self.lacking().is_some() || self.is_blocked_by_holds() || self.machine.is_halted_by_failure();
        let flags = self.status_flags();
        let is_asking = is_stuck || flags.waiting;
        let is_backed_up = self.notifications.deliveries.len() >= UNDELIVERED_NOTICES;
        if !(is_asking || is_degraded || flags.holding) || self.ended().is_some() || is_backed_up {
            return None;
        }
        let mut questions = self.own_report(Detail::Waits, now).questions;
        questions.retain(|question| !question.is_optional);
        if !is_asking && !is_degraded {
            // Only failures are worth announcing, such as a release that failed between windows and stops nothing.
            questions.retain(|question| question.is_failure);
        }
        if !is_stuck && !is_degraded && questions.iter().any(|question| !question.answers.is_empty()) {
            // Waits that take no answer, such as a closed window, pass by themselves.
            questions.retain(|question| !question.answers.is_empty());
        }
        let open = questions.iter().map(|question| question.wait.id.clone()).collect();
        questions.retain(|question| !self.notifications.told.contains(&question.wait.id));
        self.explain_approvals(questions.get_mut(..1)?);
        let first = &questions.first()?.wait;
        let facts =
            String::from_iter(first.approval.iter().flat_map(|it| it.lines()).map(|line| line + "\n"));
        let more =
            if questions.len() > 1 { format!(" (and {} more)", questions.len() - 1) } else { String::new() };
        let text = format!(
            "Run {} needs attention: {}{more}\n{facts}{}",
            self.submission.id, first.reason, first.fix
        );
        let has_failed = is_degraded || questions.iter().any(|question| question.is_failure);
        let occasions = [is_asking.then_some(Occasion::Waits), has_failed.then_some(Occasion::Fails)];
        let brief = |Question { wait, .. }| NotifiedWait { id: wait.id, reason: wait.reason, fix: wait.fix };
        Some(Notification {
            occasions: occasions.into_iter().flatten().collect(),
            state: if is_asking { State::Waiting } else { State::Running },
            text,
            waits: questions.into_iter().take(NOTICE_WAITS).map(brief).collect(),
            open,
        })
    }
}
