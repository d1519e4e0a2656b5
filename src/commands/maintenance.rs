//! `store check` and `store prune`.

use super::Invocation;
use crate::{operations, prelude::*, terminal};

impl Invocation {
    pub(super) async fn check(&self, salvage: Option<&Path>) -> Result<Exit, Error> {
        let folder = match self.existing_location()? {
            Location::Folder(folder) => Some(folder),
            Location::Database(_) => None,
        };
        let checked = match (salvage, folder) {
            (Some(into), Some(folder)) => Box::pin(operations::salvage(&folder, into)).await?,
            (Some(_), None) => return Err(Error::Usage("only a store in a folder can be salvaged".into())),
            (None, folder) => Box::pin(operations::check(self.options.store.as_deref(), folder)).await?,
        };
        // The exit code says what was found, whether or not anyone still reads the output.
        drop(self.printer.print(&checked, || terminal::store::checked(&checked)));
        Ok(if checked.ok || checked.salvage.is_some() { Exit::Success } else { Exit::Store })
    }

    pub(super) async fn prune(&self, age: Period, dry_run: bool) -> Result<(), Error> {
        let pruning = self.service().await?.prune(age, dry_run).await?;
        self.printer.print(&pruning, || terminal::store::pruning(&pruning, age))
    }
}
