//! Each command: its arguments in, its result printed, its exit code out.

mod definitions;
mod foreground;
mod inspect;
mod operate;

use rollbook_workflows::run::{Signal, Target, Verb};

use crate::{
    cli::{Cli, Command, Options},
    error::{Error, Exit},
    operations::Book,
    terminal::Printer,
};

/// What every command has at hand. The store is only opened by those that need it.
struct Call {
    options: Options,
    printer: Printer,
    book: tokio::sync::OnceCell<Book>,
}

impl Call {
    async fn book(&self) -> Result<&Book, Error> {
        self.book.get_or_try_init(|| Book::open(self.options.store.as_deref())).await
    }
}

pub async fn execute(Cli { command, options }: Cli) -> Result<Exit, Error> {
    let call = Call { printer: Printer { json: options.json }, options, book: Default::default() };
    let result = dispatch(&call, command).await;
    if let Some(book) = call.book.get() {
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
        Command::Validate(file) => call.validate(&file),
        Command::Plan { file, members } => call.plan(&file, members).await,
        Command::Submit(start) => call.submit(start).await,
        Command::Graph { file, format } => call.graph(file, format).await,
        Command::Schema => call.schema(),
        Command::Completions { shell } => call.completions(shell),
        Command::List { all } => call.list(all).await,
        Command::Status { run, at } => call.status(&run.run, at.as_deref()).await,
        Command::History { run, place, follow } => call.history(&run.run, &place, follow).await,
        Command::Logs { run, step, member } => call.logs(&run.run, &step, member.as_deref()).await,
        Command::Pause(operator) => call.operate(operator, Signal::Pause).await,
        Command::Cancel(operator) => call.operate(operator, Signal::Cancel { gently: false }).await,
        Command::Release { operator, place, all, forget } => {
            let target = Target { waits: Vec::new(), member: place.member, step: place.step, all };
            call.operate(operator, Signal::Release { target, forget }).await
        }
        Command::Approve(answer) => call.answer(Verb::Approve, answer).await,
        Command::Reject(answer) => call.answer(Verb::Reject, answer).await,
        Command::Retry(answer) => call.answer(Verb::Retry, answer).await,
        Command::Skip(answer) => call.answer(Verb::Skip, answer).await,
    }
    .map(|()| Exit::Success)
}
