//! Brings a database up to this release's schema.

use super::pool::{ConnectionPool, column};
use crate::Error;

/// Migration N takes the schema from version N - 1 to N. A migration must never change once it is released.
const MIGRATIONS: [&str; 3] =
    [include_str!("migrations/1.sql"), include_str!("migrations/2.sql"), include_str!("migrations/3.sql")];

pub const VERSION: i32 = MIGRATIONS.len() as i32;

const EXISTS: &str = "EXISTS (SELECT FROM pg_tables WHERE schemaname = 'rollbook' AND tablename = 'store')";

/// Whether the database has a store. This changes nothing and needs no rights.
pub async fn exists(pool: &ConnectionPool) -> Result<bool, Error> {
    Ok(!pool.query(&format!("SELECT WHERE {EXISTS}"), &[]).await?.is_empty())
}

/// Creates or upgrades the schema, and returns the store's random id. If the schema is current, nothing is
/// written.
pub async fn prepare(pool: &ConnectionPool) -> Result<String, Error> {
    loop {
        let found = exists(pool).await?;
        let sql = "SELECT version, id, current_setting('fsync') FROM rollbook.store";
        let rows = if found { pool.query(sql, &[]).await? } else { Vec::new() };
        let (version, target) = (rows.first().map_or(Ok(0), |row| column(row, 0))?, &pool.target);
        match rows.first() {
            Some(row) if version == VERSION => {
                if column::<&str>(row, 2)? == "off" {
                    tracing::warn!(
                        "{target} has fsync off, so a power cut there can lose what was acknowledged"
                    );
                }
                return Ok(format!("{:016x}", column::<i64>(row, 1)?));
            }
            _ if version > VERSION => {
                return Err(Error::Unusable(format!(
                    "{target} has schema version {version}, and this rollbook knows up to {VERSION}; upgrade rollbook"
                )));
            }
            _ if found && version < 1 => {
                let error = format!("{target}: the table rollbook.store has lost its version");
                return Err(Error::Unusable(error));
            }
            _ => pool.script(&script()).await.map_err(|failure| pool.error(failure))?,
        }
    }
}

/// The script that runs all missing migrations in one transaction. If several processes start together, the
/// later ones find nothing left to do.
fn script() -> String {
    let step = |(version, sql): (i32, &str)| {
        format!(
            "IF (SELECT version FROM rollbook.store) = {version} - 1 THEN
                EXECUTE $migration${sql}$migration$;
                UPDATE rollbook.store SET version = {version};
            END IF;"
        )
    };
    let steps: String = (1..).zip(MIGRATIONS).map(step).collect();
    // `CREATE SCHEMA IF NOT EXISTS` would need the right to create a schema even if the schema exists.
    format!(
        "DO $script$ BEGIN
            PERFORM pg_advisory_xact_lock(1919904876, 1);
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'rollbook') THEN
                CREATE SCHEMA rollbook;
            END IF;
            IF NOT {EXISTS} THEN
                CREATE TABLE rollbook.store (version integer NOT NULL, id bigint NOT NULL);
                INSERT INTO rollbook.store VALUES (0, {id});
            END IF;
            {steps}
        END $script$",
        id = rand::random::<i64>()
    )
}
