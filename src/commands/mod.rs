//! Each command: its arguments in, its result printed, its exit code out.

mod definitions;
mod desk;
mod foreground;
mod inspect;
mod interrupts;
mod operate;
mod rehearse;
mod transfer;
mod upkeep;

use rollbook_workflows::run::Verb;
use serde_json::json;

use self::{desk::Desk, interrupts::Interrupts};
use crate::{
    cli::{Cli, Command, Options, StoreCommand},
    error::{Error, Exit},
    operations::{Action, Book, Location, Order},
    remote::Remote,
    server::{Server, Settings},
    terminal::{Printer, note},
};

/// What every command has at hand. The store is only opened by those that need it.
struct Call {
    options: Options,
    printer: Printer,
    absence: Absence,
    desk: tokio::sync::OnceCell<Desk>,
}

/// What a command does where there is no store.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Absence {
    /// It makes one.
    Create,
    /// It finds no runs, and says why, since `--store` may be mistyped.
    Mention,
    /// It needs none.
    Ignore,
}

impl Absence {
    fn of(command: &Command) -> Self {
        match command {
            Command::Run { .. } | Command::Submit(_) | Command::Destroy(_) | Command::Serve(_) => {
                Self::Create
            }
            Command::Plan { .. } | Command::Rehearse(_) => Self::Ignore,
            _ => Self::Mention,
        }
    }
}

impl Call {
    async fn desk(&self) -> Result<&Desk, Error> {
        let Options { store, connection, .. } = &self.options;
        let open = async || match &connection.server {
            Some(url) => Remote::new(url, connection, store.as_deref()).map(Desk::Server),
            None if self.absence == Absence::Create => Book::open(store.as_deref()).await.map(Desk::Store),
            None => {
                let book = Book::open_existing(store.as_deref()).await?;
                if book.is_stand_in() && self.absence == Absence::Mention {
                    note(format!(
                        "There is no store in {}. The first run makes it.",
                        Location::of(store.as_deref())?
                    ));
                }
                Ok(Desk::Store(book))
            }
        };
        self.desk.get_or_try_init(open).await
    }

    /// The store, for a command that no server can carry out.
    async fn book(&self) -> Result<&Book, Error> {
        match self.desk().await? {
            Desk::Store(book) => Ok(book),
            Desk::Server(_) => Err(Error::Usage("this command needs the store itself; give --store".into())),
        }
    }

    async fn serve(&self, settings: Settings) -> Result<(), Error> {
        let book = self.book().await?.clone();
        let mut interrupts = Interrupts::new()?;
        let server = Server::bind(book, settings, self.options.store.as_deref()).await?;
        let (url, token_file) = (server.url(), server.token_file());
        // A server needs nobody to read its output.
        drop(self.printer.print(&json!({"url": url, "token_file": token_file}), || url.to_owned()));
        server.run(async || _ = interrupts.next().await).await
    }
}

pub async fn execute(Cli { command, options }: Cli) -> Result<Exit, Error> {
    let call = Call {
        printer: Printer { json: options.json },
        options,
        absence: Absence::of(&command),
        desk: Default::default(),
    };
    let result = dispatch(&call, command).await;
    if let Some(Desk::Store(book)) = call.desk.get() {
        book.close().await;
    }
    result
}

async fn dispatch(call: &Call, command: Command) -> Result<Exit, Error> {
    match command {
        Command::Run { start, stay } => return call.run(start, stay.wait).await,
        Command::Destroy(destroy) => return call.destroy(destroy).await,
        Command::Resume(resume) => return call.resume(resume).await,
        Command::Wait { run, stay } => return call.wait(&run.run, stay.wait).await,
        Command::Rollback { operator, plan, yes, ignore_windows } => {
            return call.rollback(operator, plan, yes, ignore_windows).await;
        }
        Command::Validate(file) => call.validate(file),
        Command::Plan { file, members, folder } => call.plan(file, members, folder).await,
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
        Command::Schema => call.schema(),
        Command::Completions { shell } => call.completions(shell),
        Command::List { all } => call.list(all).await,
        Command::Status { run, at } => call.status(&run.run, at.as_deref()).await,
        Command::History { run, place, brief, follow } => {
            call.history(run.as_deref(), place, brief, follow).await
        }
        Command::Logs { run, step, member } => call.logs(&run.run, step, member).await,
        Command::Pause(operator) => call.operate(operator, Action::Pause, Order::default()).await,
        Command::Cancel(operator) => call.operate(operator, Action::Cancel, Order::default()).await,
        Command::Release { operator, place, all, forget } => {
            let order = Order { member: place.member, step: place.step, all, forget, ..Order::default() };
            call.operate(operator, Action::Release, order).await
        }
        Command::Approve(answer) => call.answer(Verb::Approve, answer).await,
        Command::Reject(answer) => call.answer(Verb::Reject, answer).await,
        Command::Retry(answer) => call.answer(Verb::Retry, answer).await,
        Command::Skip(answer) => call.answer(Verb::Skip, answer).await,
    }
    .map(|()| Exit::Success)
}
