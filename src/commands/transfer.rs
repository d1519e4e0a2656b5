//! `store export` and `store import`.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Seek},
    os::fd::AsFd,
};

use rollbook_engine::internal;
use rollbook_storage::internal::{
    export::{self, ExportCounts, Imported},
    store_exists,
};
use serde_json::json;

use super::Invocation;
use crate::{
    operations::{no_store, user},
    prelude::*,
    terminal::note,
};

impl From<export::Error> for Error {
    fn from(error: export::Error) -> Self {
        match error {
            export::Error::Store(error) => error.into(),
            // The cause is wrapped, since a bare broken pipe would count as a success.
            export::Error::Stream(cause) => {
                io::Error::other(format!("the export is incomplete: {cause}")).into()
            }
            export::Error::Damaged { .. } | export::Error::Occupied(_) => Self::Usage(error.to_string()),
        }
    }
}

fn describe(ExportCounts { runs, unfinished, records }: ExportCounts) -> String {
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
        let folder = std::env::temp_dir().display().to_string();
        io::Error::other(format!("cannot copy the input to a temporary file in {folder}: {cause}"))
    })
}

/// Fills a store. Its unfinished runs wait for `resume`, since an export may be older than the world.
async fn fill(store: &Arc<dyn Store>, mut input: BufReader<File>) -> Result<Imported, Error> {
    let warning = internal::encode_signal::<Run>(&Signal::Imported, &Actor::new(user(), None))
        .map_err(io::Error::other)?;
    let imported = export::import(&**store, &mut input, Some(warning)).await?;
    // The import's signal already pauses these runs. Recording it now makes `list` show that.
    for run in store.list(Query { unfinished: true, ..Query::default() }).await? {
        if let Err(error) = internal::record_inbox::<Run>(store.clone(), &run.id).await {
            tracing::warn!("{error}");
        }
    }
    Ok(imported)
}

impl Invocation {
    fn location(&self) -> Result<Location, Error> {
        if self.options.connection.server.is_some() {
            return Err(super::needs_store());
        }
        Location::of(self.options.store.as_deref())
    }

    /// The store's location, if the store exists. Otherwise a mistyped folder would give an empty backup or check, and
    /// report success.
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
        note(format!("Exported {}.", describe(counts)));
        Ok(())
    }

    pub(super) async fn import(&self) -> Result<(), Error> {
        if io::stdin().is_terminal() {
            let fix = "give the export on standard input: rollbook store import < FILE";
            return Err(Error::Usage(fix.into()));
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
then `rollbook resume` it.\nUse only this store from now on: a run that continues in both stores makes its changes twice.",
            );
        }
        let ExportCounts { runs, unfinished, records } = counts;
        let result = json!({"imported": is_new, "runs": runs, "unfinished": unfinished, "events": records});
        self.printer.print(&result, || match is_new {
            true => format!("Imported {}.", describe(counts)),
            false => "The store was filled from this export before, and is left as it is.".into(),
        })
    }
}
