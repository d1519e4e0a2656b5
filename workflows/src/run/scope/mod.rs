//! What a part of a run can see of its surroundings, and how its calls become requests.

mod destination;
mod secrets;

use std::{any::Any, cell::RefCell, path::PathBuf, sync::Arc};

use chrono::TimeDelta;

use super::Selection;
use crate::{
    aws::Accounts,
    definition::{Contents, StoredFiles},
    effect::{Effect, PrivateCopy, ProviderOperation},
    limits::{LONGEST_VARIABLE_BYTES, TEMPLATE_WORK},
    members::variable_name,
    permits::{all_permits_resource, permit_resource},
    prelude::*,
    provider::Provider,
    steps::NodeContext,
    syntax::template::{
        Variables,
        budget::{self, RESULT_UNITS, WorkBudget},
    },
};

/// What the process that drives a run adds to it. None of this is part of the run's state.
#[derive(Clone, Default)]
pub struct Context {
    /// The name of its host.
    pub host: String,
    /// Reads one of its environment variables. A step that acts for another run needs this for that run's secrets.
    pub variable: Option<fn(&str) -> Option<String>>,
    /// The values of the run's secrets.
    pub secrets: BTreeMap<String, String>,
    /// The AWS accounts that the run has recorded, and those that this process is the first to find.
    pub accounts: Accounts,
    /// What the process lacks to do the run's work, in words.
    pub lacking: Option<String>,
    /// Whether the world is simulated. Its values are made up, so a host may be a mere number.
    pub is_simulated: bool,
    /// The files that the run's steps send to hosts. Each set is from one definition of the run.
    pub files: Vec<Arc<Contents>>,
    /// The address at which people reach this process's web page, if it is a server that knows that.
    pub public_url: Option<String>,
}

impl Context {
    pub(crate) fn file(&self, hash: &str) -> Result<&Arc<[u8]>, String> {
        let found = self.files.iter().find_map(|contents| contents.get(hash).ok());
        found.ok_or_else(|| format!("the run's file {hash} is missing from the store"))
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        (&self.host, &self.secrets, &self.accounts, &self.lacking)
            == (&other.host, &other.secrets, &other.accounts, &other.lacking)
            && self.files.iter().map(Arc::as_ptr).eq(other.files.iter().map(Arc::as_ptr))
    }
}

/// Facts about the run as a whole.
#[derive(Clone, Copy)]
pub struct RunFacts<'a> {
    pub id: &'a str,
    pub uid: &'a str,
    /// The folder in which commands run. If `files` has a private copy, it is a path within that.
    pub folder: &'a str,
    pub selection: &'a Selection,
    pub purpose: Purpose,
    pub secrets: &'a [String],
    pub files: Option<&'a StoredFiles>,
    /// See [`Run::submitters`](super::Run::submitters).
    pub submitters: &'a [String],
    pub accounts: &'a Accounts,
    /// The host of the process that last took the run up.
    pub host: &'a str,
    /// The run's own time, by which every wait is measured.
    pub now: Time,
    /// When the run was last given a definition.
    pub submitted: Time,
    /// How far the system clock is ahead of `now`, since the clock was stepped.
    pub clock_offset: TimeDelta,
    /// The sequence number of the event that recorded the last step of the clock.
    pub clock_stepped: u64,
    /// True in a plan, which makes none of the changes that later observations would see.
    pub is_planning: bool,
    /// The sequence number of the last event.
    pub head: u64,
    /// The sequence number of the last restart or operator's request. The world may have changed before that event
    /// without the run seeing it, so earlier observations are stale.
    pub epoch: u64,
    /// The event with which the present process took the run up.
    pub attached: Stamp,
    pub ignore_windows: bool,
    /// The sequence number of the last event that says that the store refused a commit for its checked notes.
    pub outdated: u64,
    /// When a person has let the run go past the freezes that were then in force.
    pub freeze_broken: Option<Time>,
    /// The `permit run` whose permits the run shares.
    pub under: Option<&'a str>,
    pub has_ended: bool,
    /// True while the run winds up to go on with another definition.
    pub is_redefined: bool,
    /// True if a hold's lease was found to have run out, so that the next renewal takes it again.
    pub has_lapsed_lease: bool,
}

impl<'a> RunFacts<'a> {
    /// The facts of a run that no process has taken up.
    pub fn new(submission: &'a Submission, host: &'a str, now: Time) -> Self {
        let Submission { id, uid, selection, purpose, definition, .. } = submission;
        Self {
            id,
            uid,
            folder: submission.needed_folder().unwrap_or_default(),
            selection,
            purpose: *purpose,
            secrets: &definition.secrets,
            files: definition.files.as_ref(),
            submitters: &[],
            accounts: Accounts::NONE,
            host,
            now,
            submitted: now,
            clock_offset: TimeDelta::zero(),
            clock_stepped: 0,
            is_planning: false,
            head: 0,
            epoch: 0,
            attached: Stamp::default(),
            ignore_windows: false,
            outdated: 0,
            freeze_broken: None,
            under: submission.under.as_deref(),
            has_ended: false,
            is_redefined: false,
            has_lapsed_lease: false,
        }
    }

    /// The files in a copy of which commands run, if they do.
    pub fn private_files(&self) -> Option<StoredFiles> {
        self.files.filter(|files| files.has_private_copy).cloned()
    }

    /// What the system clock shows. It is for calendars, and for times that others have written.
    pub fn wall_clock(&self) -> Time {
        self.now + self.clock_offset
    }
}

/// The outputs of finished steps.
pub trait Outputs {
    fn stdout(&self, step: &str) -> Option<&str>;
}

/// What one node of a run can see of the nodes above it.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub run: &'a RunFacts<'a>,
    pub params: &'a BTreeMap<String, String>,
    pub member: Option<&'a Member>,
    /// The steps of the nearest graph, then those of a rollout's `around`.
    pub outputs: [Option<&'a dyn Outputs>; 2],
    /// False if this machine, or one above it, is rolling back or winding up.
    pub is_going_forward: bool,
    /// The fleet that the nearest machine has locked.
    pub fleet: Option<&'a str>,
    pub caller: Option<&'a Caller<'a>>,
    /// The nearest rollout over Kubernetes nodes. This is only needed to render an effect.
    pub cluster: Option<&'a NodeContext<'a>>,
    /// The UID of the Kubernetes cluster that calls about nodes must go to, if a machine has settled on one.
    pub cluster_uid: Option<&'a str>,
    /// What the nearest machine passes down to actions of its own. They get it back with [`Scope::extension`].
    pub extension: Option<&'a dyn Any>,
}

/// The `use` step that a child runs as.
pub struct Caller<'a> {
    pub scope: Scope<'a>,
    pub env: &'a BTreeMap<String, Template>,
    pub folder: &'a str,
}

impl<'a> Scope<'a> {
    pub fn new(run: &'a RunFacts<'a>, params: &'a BTreeMap<String, String>) -> Self {
        Self {
            run,
            params,
            member: None,
            outputs: [None; 2],
            is_going_forward: true,
            fleet: None,
            caller: None,
            cluster: None,
            cluster_uid: None,
            extension: None,
        }
    }

    pub fn extension<T: Any>(&self) -> Option<&'a T> {
        self.extension?.downcast_ref()
    }

    /// This scope, with the outputs of one more graph in front.
    pub fn within(self, graph: &'a dyn Outputs) -> Self {
        Self { outputs: [Some(graph), self.outputs[0]], ..self }
    }

    /// The fleets that this machine's ancestors have locked.
    pub fn inherited_fleets(&self) -> Vec<String> {
        let callers = std::iter::successors(self.caller, |caller| caller.scope.caller);
        callers.filter_map(|caller| caller.scope.fleet.map(str::to_owned)).collect()
    }

    /// The fleets that this machine's ancestors have locked, the permits of the members that it runs for, and those
    /// of the `permit run` that waits for this run.
    pub fn kept_while_waiting(&self) -> Vec<String> {
        let callers = std::iter::successors(self.caller, |caller| caller.scope.caller);
        let members = BTreeSet::from_iter(callers.filter_map(|caller| Some(&caller.scope.member?.id)));
        let permits = members.into_iter().map(|id| permit_resource(self.run.id, id));
        self.inherited_fleets()
            .into_iter()
            .chain(permits)
            .chain(self.run.under.map(all_permits_resource))
            .collect()
    }

    /// Names the holders of permits that keep to one limit by themselves: a node group and its zones.
    pub fn team(&self) -> Option<String> {
        self.cluster_uid.and(self.fleet).map(|fleet| format!("{} {fleet}", self.run.uid))
    }

    /// What the run is for. A child always runs once, even if its kind can loop.
    pub fn purpose(&self) -> Purpose {
        if self.caller.is_some() { Purpose::Once } else { self.run.purpose }
    }

    /// The presence of a timer or a poll. It is urgent within a member, so that a process does not leave a member
    /// half done.
    pub fn presence_of_wait(&self) -> Presence {
        if self.member.is_some() { Presence::Urgent } else { Presence::Patient }
    }

    /// Evaluates something over this scope's variables.
    pub fn evaluate<T, E: ToString>(
        &self,
        secrets: Option<&BTreeMap<String, String>>,
        evaluate: impl FnOnce(&Variables) -> Result<T, E>,
    ) -> Result<T, String> {
        let steps = |name: &str| self.outputs.iter().flatten().find_map(|graph| graph.stdout(name));
        let variables = Variables { params: self.params, member: self.member, secrets, steps: &steps };
        evaluate(&variables).map_err(|error| error.to_string())
    }

    /// Renders a template whose result is stored, and which therefore sees no secrets.
    pub fn render(&self, template: &Template) -> Result<String, String> {
        self.evaluate(None, |variables| template.render(variables))
    }

    pub fn folder(&self) -> PathBuf {
        match self.caller {
            Some(caller) if caller.folder.is_empty() => caller.scope.folder(),
            Some(caller) => caller.scope.folder().join(caller.folder),
            None => self.run.folder.into(),
        }
    }
}

/// A question about the open work at an address. All three share one walk down the tree, which is `consult`.
#[derive(Clone, Copy)]
pub enum WorkQuery<'a> {
    /// Which effect is to be carried out?
    Effect(&'a Address, &'a Context),
    /// Does the work change something, and through which channel? A part whose work only reads gives no reply.
    Lookup,
    /// What does this ending of the work mean?
    Conclusion(&'a Ending<Outcome>),
}

pub enum WorkReply {
    Effect(EffectRequest),
    Conclusion(Conclusion<Event>),
}

impl From<Channel> for WorkReply {
    fn from(channel: Channel) -> Self {
        Self::Effect(EffectRequest::Lookup(channel))
    }
}

impl WorkQuery<'_> {
    /// The reply of a part whose work is one effect, and always ends in an event.
    pub fn reply<E: Into<Event>>(
        self,
        scope: Scope,
        work: impl FnOnce(Renderer) -> Rendered,
        conclude: impl FnOnce(&Ending<Outcome>) -> Option<E>,
    ) -> Option<WorkReply> {
        let conclude = |ending: &Ending<Outcome>| Some(Conclusion::Event(conclude(ending)?.into()));
        self.reply_with(scope, |renderer| renderer.effect(work), conclude)
    }

    /// The reply of a part that makes its own effect request and its own conclusion.
    pub fn reply_with(
        self,
        scope: Scope,
        effect: impl FnOnce(Renderer) -> EffectRequest,
        conclude: impl FnOnce(&Ending<Outcome>) -> Option<Conclusion<Event>>,
    ) -> Option<WorkReply> {
        match self {
            Self::Conclusion(ending) => conclude(ending).map(WorkReply::Conclusion),
            Self::Lookup => None,
            Self::Effect(at, context) => Some(WorkReply::Effect(effect(Renderer::new(scope, at, context)))),
        }
    }
}

/// The work that a call was rendered to, or why it could not be rendered.
pub type Rendered = Result<Work, String>;

/// Turns calls into requests. It has the values of the run's secrets, so nothing that it makes may be stored.
#[derive(Clone, Copy)]
pub struct Renderer<'a> {
    pub scope: Scope<'a>,
    pub context: &'a Context,
    pub at: &'a Address,
    pub env: Option<&'a BTreeMap<String, Template>>,
    /// The sequence number from which the effect's idempotency key is made.
    pub key: u64,
    pub attempt: u32,
    /// Collects what templates make of secrets, so that those forms are masked too.
    pub sensitive: Option<&'a RefCell<BTreeSet<String>>>,
}

impl<'a> Renderer<'a> {
    pub fn new(scope: Scope<'a>, at: &'a Address, context: &'a Context) -> Self {
        Self { scope, context, at, env: None, key: 0, attempt: 1, sensitive: None }
    }

    pub fn effect(self, work: impl FnOnce(Renderer) -> Rendered) -> EffectRequest {
        self.effect_in("", work)
    }

    /// An effect request whose commands run in `folder`, which is relative to the definition's folder.
    pub fn effect_in(self, folder: &str, work: impl FnOnce(Renderer) -> Rendered) -> EffectRequest {
        let sensitive = RefCell::default();
        let work = match work(Renderer { sensitive: Some(&sensitive), ..self }) {
            Ok(work @ (Work::Change(_) | Work::Settled(_))) => work,
            // Without its secrets or its folder a read would fail, and say nothing about the fleet.
            _ if self.context.lacking.is_some() => Work::Settled(Outcome::NotStarted),
            Ok(work) => work,
            Err(error) => Work::Settled(Outcome::failed(error)),
        };
        let folder = if folder.is_empty() { self.scope.folder() } else { self.scope.folder().join(folder) };
        let (secrets, accounts) = (self.context.secrets.clone(), self.context.accounts.clone());
        let sensitive = sensitive.take().into_iter().collect();
        let run = self.scope.run;
        let private_copy = run.private_files().map(|files| PrivateCopy {
            run: run.id.to_owned(),
            uid: run.uid.to_owned(),
            files,
        });
        EffectRequest::One(Effect { folder, private_copy, secrets, sensitive, accounts, work }.into())
    }

    /// A call to a provider.
    pub fn provide(self, provider: &Provider, operation: Result<ProviderOperation, String>) -> EffectRequest {
        self.effect_in(&provider.folder, |renderer| {
            let operation = operation?;
            let kind = match operation {
                ProviderOperation::List(_) | ProviderOperation::Search { .. } => {
                    |request| Work::List(request, Default::default())
                }
                ProviderOperation::Validate(_) => Work::Read,
                _ => Work::Change,
            };
            let target = Target::Provider(provider.backend.clone().into(), operation.into());
            Ok(kind(renderer.request_to(target, provider.timeout)?))
        })
    }

    pub fn request(&self, call: &Call, timeout: Period) -> Result<Request, String> {
        let _budget = WorkBudget::open(TEMPLATE_WORK);
        self.request_to(call.target(self)?, timeout)
    }

    pub fn request_to(&self, target: Target, timeout: Period) -> Result<Request, String> {
        let is_command = matches!(target, Target::Local { .. } | Target::Ssh { .. } | Target::Provider(..));
        let mut env = if is_command { self.variables()? } else { BTreeMap::new() };
        if let Some(member) = self.scope.member {
            member.refuse_mention(&target, &env)?;
        }
        for (name, _) in env.extract_if(.., |name, value| name.len() + value.len() > LONGEST_VARIABLE_BYTES) {
            if !name.starts_with("MEMBER_") || target.mentions(&name) {
                return Err(too_long_for_a_variable(&name));
            }
        }
        // A health check of the whole fleet holds a copy of these for each member.
        let shared =
            env.iter().filter(|(name, _)| !name.starts_with("MEMBER_")).map(|(_, value)| value.len());
        budget::spend((shared.sum::<usize>() + target.command_bytes()).saturating_mul(RESULT_UNITS))
            .map_err(|_| "its command and its variables are too large to prepare for so many members")?;
        Ok(Request { env, target, timeout })
    }

    pub fn key(&self) -> String {
        format!("{}-{}", self.scope.run.uid, self.key)
    }

    pub fn text(&self, template: &Template) -> Result<String, String> {
        let render = |secrets: &BTreeMap<String, String>| {
            self.scope.evaluate(Some(secrets), |variables| template.render(variables))
        };
        let text = render(&self.context.secrets)?;
        if let Some(sensitive) = self.sensitive
            && template.as_str().contains("secrets")
        {
            sensitive.borrow_mut().extend(secrets::derived_parts(&text, &self.context.secrets, render));
        }
        Ok(text)
    }

    fn variables(&self) -> Result<BTreeMap<String, String>, String> {
        let params =
            self.scope.params.iter().map(|(name, value)| (variable_name("PARAM", name), value.clone()));
        let own = [
            ("ROLLBOOK_RUN", self.scope.run.id.to_owned()),
            ("ROLLBOOK_STEP", self.at.step().unwrap_or_default()),
            ("ROLLBOOK_KEY", self.key()),
            ("ROLLBOOK_ATTEMPT", self.attempt.to_string()),
        ];
        let mut variables: BTreeMap<_, _> = params
            .chain(self.scope.member.into_iter().flat_map(Member::variables))
            .chain(own.map(|(name, value)| (name.to_owned(), value)))
            .collect();
        self.add_env(&mut variables)?;
        Ok(variables)
    }

    /// Adds the `env` of each `use` step above this one, outermost first, and then its own.
    fn add_env(&self, variables: &mut BTreeMap<String, String>) -> Result<(), String> {
        if let Some(caller) = self.scope.caller {
            Renderer { scope: caller.scope, env: Some(caller.env), ..*self }.add_env(variables)?;
        }
        for (name, template) in self.env.into_iter().flatten() {
            variables.insert(name.clone(), self.text(template)?);
        }
        Ok(())
    }
}

pub fn too_long_for_a_variable(name: &str) -> String {
    format!(
        "{name} is longer than 128 KiB, which no program can be given as a variable; pass the value in a file"
    )
}
