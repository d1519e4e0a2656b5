//! `store export` and `store import`.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, IsTerminal, Seek},
    os::fd::AsFd,
    sync::Arc,
};

use rollbook_engine::{Actor, internal};
use rollbook_storage::{
    Query, Store,
    internal::{
        export::{self, ExportCounts, Imported},
        store_exists,
    },
};
use rollbook_workflows::run::{Run, Signal};
use serde_json::json;

use super::Call;
use crate::{
    error::Error,
    operations::{Location, no_store, user},
    terminal::note,
};

impl From<export::Error> for Error {
    fn from(error: export::Error) -> Self {
        match error {
            export::Error::Store(error) => error.into(),
            // Not passed on as it is, since a broken pipe would count as a success.
            export::Error::Stream(cause) => io::Error::other(format!("the export broke off: {cause}")).into(),
            export::Error::Damaged { .. } | export::Error::Occupied(_) => Self::Usage(error.to_string()),
        }
    }
}

fn words(ExportCounts { runs, unfinished, records }: ExportCounts) -> String {
    let ending = |count| if count == 1 { "" } else { "s" };
    format!("{runs} run{} ({unfinished} unfinished) with {records} event{}", ending(runs), ending(records))
}

/// Standard input as a file that can be read twice.
fn input() -> io::Result<File> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    if input.metadata()?.is_file() {
        return Ok(input);
    }
    let copy = tempfile::tempfile().and_then(|mut copy| {
        io::copy(&mut input, &mut copy)?;
        copy.rewind()?;
        Ok(copy)
    });
    copy.map_err(|cause| {
        let folder = std::env::temp_dir();
        io::Error::other(format!(
            "cannot copy the input to a temporary file in {}: {cause}",
            folder.display()
        ))
    })
}

/// Fills a store. Its unfinished runs wait for `resume`, since an export may be older than the world.
async fn fill(store: &Arc<dyn Store>, mut input: BufReader<File>) -> Result<Imported, Error> {
    let warning = internal::encode_signal::<Run>(&Signal::Imported, &Actor::new(user(), None))
        .map_err(io::Error::other)?;
    let imported = export::import(&**store, &mut input, Some(warning)).await?;
    // They are held up already. This makes `list` say so.
    for run in store.list(Query { unfinished: true, ..Query::default() }).await? {
        if let Err(error) = internal::record_inbox::<Run>(store.clone(), &run.id).await {
            tracing::warn!("{error}");
        }
    }
    Ok(imported)
}

impl Call {
    fn location(&self) -> Result<Location, Error> {
        if self.options.connection.server.is_some() {
            return Err(Error::Usage("this command needs the store itself; give --store".into()));
        }
        Location::of(self.options.store.as_deref())
    }

    /// A mistyped folder would give a backup or a check of nothing, and say that all is well.
    pub(super) fn existing_location(&self) -> Result<Location, Error> {
        let location = self.location()?;
        if let Location::Folder(folder) = &location
            && !store_exists(folder)
        {
            return Err(no_store(&location));
        }
        Ok(location)
    }

    pub(super) async fn export(&self) -> Result<(), Error> {
        let location = self.existing_location()?;
        let mut output = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
        let name = location.to_string();
        let (store, _) = location.open_existing().await?.ok_or_else(|| no_store(&name))?;
        let exported = export::export(&*store, &mut output).await;
        store.close().await;
        let counts = exported?;
        if output.get_ref().metadata()?.is_file() {
            output.get_ref().sync_all().map_err(export::Error::Stream)?;
        }
        note(format!("Exported {}.", words(counts)));
        Ok(())
    }

    pub(super) async fn import(&self) -> Result<(), Error> {
        if io::stdin().is_terminal() {
            return Err(Error::Usage(
                "give the export on standard input: rollbook store import < FILE".into(),
            ));
        }
        let location = self.location()?;
        let input = BufReader::new(input()?);
        let (store, _) = location.open().await?;
        let imported = fill(&store, input).await;
        store.close().await;
        let (counts, is_new) = match imported? {
            Imported::Now(counts) => (counts, true),
            Imported::Before(counts) => (counts, false),
        };
        if is_new && counts.unfinished > 0 {
            note(
                "The unfinished runs are paused, since each may have gone further after the export was made. Check that, and \
then `rollbook resume` it.\nUse only this store from now on: a run that goes on in both makes its changes twice.",
            );
        }
        let ExportCounts { runs, unfinished, records } = counts;
        let result = json!({"imported": is_new, "runs": runs, "unfinished": unfinished, "events": records});
        self.printer.print(&result, || match is_new {
            true => format!("Imported {}.", words(counts)),
            false => "The store was filled from this export before, and is left as it is.".into(),
        })
    }
}
