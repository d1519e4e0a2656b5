//! Carries out each command: reads its arguments, prints its result and returns its exit code.

mod client;
mod definitions;
mod exec;
mod foreground;
mod init;
mod inspect;
mod interrupts;
mod logs;
mod maintenance;
mod operate;
mod permits;
mod rehearse;
mod runbooks;
mod transfer;

use serde_json::json;

use self::{client::Client, interrupts::Interrupts};
use crate::{
    cli::{Cli, Command, Options, PermitCommand, StoreCommand},
    operations::{Action, MemberQuery, Rerun, Unfreeze},
    prelude::*,
    remote::Remote,
    server::{Server, Settings},
    terminal::{Printer, note},
};

/// What every command can use. The store is only opened by the commands that need it.
struct Invocation {
    options: Options,
    printer: Printer,
    missing_store: MissingStore,
    client: tokio::sync::OnceCell<Client>,
}

/// What a command does where there is no store.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MissingStore {
    /// The command creates the store.
    Create,
    /// The command creates the store and says so, since a mistyped `--store` has none of the budgets and permits.
    CreateAndMention,
    /// The command finds no runs and says why, since `--store` may be mistyped.
    Mention,
    /// The command needs no store.
    Ignore,
}

impl MissingStore {
    fn of(command: &Command) -> Self {
        match command {
            Command::Serve(_) => Self::Create,
            Command::Run { .. }
            | Command::Exec(_)
            | Command::Submit(_)
            | Command::Destroy(_)
            | Command::Permit(PermitCommand::Acquire { .. } | PermitCommand::Run { .. })
            | Command::Freeze { .. } => Self::CreateAndMention,
            Command::Plan { .. } | Command::Rehearse(_) => Self::Ignore,
            _ => Self::Mention,
        }
    }
}

impl Invocation {
    async fn client(&self) -> Result<&Client, Error> {
        let Options { store, connection, .. } = &self.options;
        let open = async || match &connection.server {
            Some(url) => Remote::new(url, connection, store.as_deref()).map(Client::Server),
            None if self.missing_store == MissingStore::Create => {
                Service::open(store.as_deref()).await.map(Client::Store)
            }
            None => {
                let service = Service::open_existing(store.as_deref()).await?;
                if service.is_placeholder() && self.missing_store == MissingStore::CreateAndMention {
                    let location = Location::of(store.as_deref())?;
                    note(format!(
                        "note: there was no store in {location}, so this one is new, and has no earlier runs or budgets"
                    ));
                    service.close().await;
                    return Service::open(store.as_deref()).await.map(Client::Store);
                }
                if service.is_placeholder() && self.missing_store == MissingStore::Mention {
                    let location = Location::of(store.as_deref())?;
                    note(format!("There is no store in {location}. The first run makes it."));
                }
                Ok(Client::Store(service))
            }
        };
        self.client.get_or_try_init(open).await
    }

    /// The store, for a command that no server can carry out.
    async fn service(&self) -> Result<&Service, Error> {
        match self.client().await? {
            Client::Store(service) => Ok(service),
            Client::Server(_) => Err(needs_store()),
        }
    }

    async fn serve(&self, settings: Settings) -> Result<(), Error> {
        let service = self.service().await?.clone();
        let mut interrupts = Interrupts::new()?;
        let server = Server::bind(service, settings, self.options.store.as_deref()).await?;
        let (url, token_file) = (server.url(), server.token_file());
        // A server keeps running even if nobody reads its output.
        drop(self.printer.print(&json!({"url": url, "token_file": token_file}), || url.to_owned()));
        server.run(async || _ = interrupts.next().await).await
    }
}

fn needs_store() -> Error {
    Error::Usage("this command does not work through a server; give --store".into())
}

pub async fn execute(Cli { command, options }: Cli) -> Result<Exit, Error> {
    let (printer, missing_store) = (Printer { json: options.json }, MissingStore::of(&command));
    let call = Invocation { options, printer, missing_store, client: Default::default() };
    let result = dispatch(&call, command).await;
    if let Some(Client::Store(service)) = call.client.get() {
        service.close().await;
    }
    result
}

async fn dispatch(call: &Invocation, command: Command) -> Result<Exit, Error> {
    match command {
        Command::Run { start, stay } => return call.run(start, stay.wait).await,
        Command::Exec(exec) => return Box::pin(call.exec(exec)).await,
        Command::Rerun { operator, failed, id, stay } => {
            let rerun = Rerun { failed, id, under: permits::inherited_permit(), reason: operator.why.reason };
            return Box::pin(call.rerun(&operator.run.run, rerun, stay.wait)).await;
        }
        Command::Destroy(destroy) => return call.destroy(destroy).await,
        Command::Resume(resume) => return call.resume(resume).await,
        Command::Wait { run, stay } => return call.wait(&run.run, stay.wait).await,
        Command::Rollback { operator, plan, yes, ignore_windows } => {
            return call.rollback(operator, plan, yes, ignore_windows).await;
        }
        Command::Permit(command) => return Box::pin(call.permit(command)).await,
        Command::Members { ids, scope, out, failed } => {
            let ids = (!ids.is_empty()).then(|| ids.join(","));
            call.members(MemberQuery { ids, scope, out, failed }).await
        }
        Command::Freeze { until, fleet, why } => {
            Box::pin(call.freeze(until.as_deref(), fleet, why.reason)).await
        }
        Command::Unfreeze { fleet, why } => {
            Box::pin(call.unfreeze(Unfreeze { fleet, reason: why.reason })).await
        }
        Command::Init { template } => call.init(template),
        Command::Validate(file) => call.validate(file),
        Command::Plan { source, members, folder } => call.plan(source, members, folder).await,
        Command::Runbooks => call.runbooks().await,
        Command::Rehearse(rehearse) => call.rehearse(rehearse).await,
        Command::Submit(start) => call.submit(start).await,
        Command::Graph { file, format } => call.graph(file, format).await,
        Command::Serve(settings) => call.serve(settings).await,
        Command::Store(StoreCommand::Check { salvage }) => return call.check(salvage.as_deref()).await,
        Command::Store(StoreCommand::Prune { older_than, dry_run }) => {
            Box::pin(call.prune(older_than, dry_run)).await
        }
        Command::Store(StoreCommand::Export) => Box::pin(call.export()).await,
        Command::Store(StoreCommand::Import) => Box::pin(call.import()).await,
        Command::Manifests(options) => call.manifests(options),
        Command::Schema => call.schema(),
        Command::Completions { shell } => call.completions(shell),
        Command::Manpages { folder } => call.manpages(&folder),
        Command::List { all } => call.list(all).await,
        Command::Status { run, at } => call.status(&run.run, at.as_deref()).await,
        Command::History { run, place, brief, follow } => {
            call.history(run.as_deref(), place, brief, follow).await
        }
        Command::Logs { run, step, member, follow } => {
            let query = LogQuery { step, member, after: None };
            if follow {
                Box::pin(call.follow_logs(&run.run, query)).await
            } else {
                call.logs(&run.run, query).await
            }
        }
        Command::Report { run, format } => Box::pin(call.report(&run.run, format)).await,
        Command::Pause(operator) => call.operate(operator, Action::Pause, Order::default()).await,
        Command::Cancel(operator) => call.operate(operator, Action::Cancel, Order::default()).await,
        Command::Release { operator, place, all, forget } => {
            let order = Order { member: place.member, step: place.step, all, forget, ..Order::default() };
            call.operate(operator, Action::Release, order).await
        }
        Command::Approve { answer, yes } => return Box::pin(call.approve(answer, yes)).await,
        Command::Reject(answer) => call.answer(Verb::Reject, answer).await,
        Command::Retry(answer) => call.answer(Verb::Retry, answer).await,
        Command::Skip(answer) => call.answer(Verb::Skip, answer).await,
    }
    .map(|()| Exit::Success)
}
