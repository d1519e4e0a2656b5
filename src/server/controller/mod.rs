//! `serve --watch`: the Kubernetes controller for `InstanceGroup` and `NodeGroup` resources.
//!
//! The controller changes no machine itself. It turns a resource into runs, and reports on them:
//!
//! | File | Job |
//! |---|---|
//! | `watches.rs` | Wakes a resource's worker when the resource, or something that it is made from, changes |
//! | `worker.rs` | Makes one pass after another over one resource, and waits in between |
//! | `situation.rs` | Reads the resource, its record and its run |
//! | `pass.rs` | Decides what is due next |
//! | `orders.rs` | Orders and stores runs, and has them make way |
//! | `record.rs` | What the store keeps for a resource, so that no restart or second server repeats a run |
//! | `report.rs` | Writes the resource's status and Events |
//! | `kinds/` | All that differs between the two resources |
//! | `manifests.rs` | What a cluster needs in order to run the controller |

mod kinds;
mod manifests;
mod orders;
mod pass;
mod record;
mod report;
mod situation;
mod watches;
mod worker;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use clap::Args;
use rollbook_providers::Connection;
use rollbook_workflows::{
    kubernetes::is_domain,
    load::{Reading, closest},
};
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

pub use self::manifests::{ManifestOptions, manifests};
use self::{kinds::Kind, record::ServerSettings};
use crate::{
    cli::assignment,
    limits::{CONTROLLER_RETRY, PARALLEL_DRIFT_CHECKS},
    operations::{FileContents, Proposal},
    prelude::*,
};

const DEFAULTS_NAMESPACE: &str = "instance-manager";
const CHECK_INTERVAL: Period = Period::seconds(600);

#[derive(Args, Clone)]
#[command(next_help_heading = "Kubernetes controller")]
pub struct ControllerOptions {
    /// Be the controller for these resources, separated by commas
    #[arg(long, value_name = "RESOURCES", value_enum, value_delimiter = ',')]
    watch: Vec<Kind>,
    /// Only the InstanceGroups in this namespace
    #[arg(long, value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
    /// The namespace of the ConfigMap `instance-manager`, which has their defaults [default: instance-manager]
    #[arg(long, value_name = "NS", value_parser = namespace)]
    config_namespace: Option<String>,
    /// How often to check for drift [default: 10m]
    #[arg(long, value_name = "DURATION")]
    check_every: Option<Period>,
    /// Give a setting to every resource that has it
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Read the providers of NodeGroups from this file
    #[arg(long, value_name = "FILE")]
    with: Vec<PathBuf>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    if is_domain(text) && !text.contains('.') {
        Ok(text.into())
    } else {
        Err("it is not the name of a namespace")
    }
}

impl ControllerOptions {
    /// Refuses an option that would have no effect.
    fn check(&self) -> Result<(), Error> {
        let watches = |kind| self.watch.contains(&kind);
        let given = [
            ("--namespace", self.namespace.is_some(), Some(Kind::InstanceGroups)),
            ("--config-namespace", self.config_namespace.is_some(), Some(Kind::InstanceGroups)),
            ("--with", !self.with.is_empty(), Some(Kind::NodeGroups)),
            ("--check-every", self.check_every.is_some(), None),
            ("--set", !self.set.is_empty(), None),
        ];
        for (option, is_given, kind) in given {
            if is_given && !kind.map_or(!self.watch.is_empty(), watches) {
                let plural = kind.map_or("RESOURCES", |kind| kind.names().plural);
                return Err(Error::Usage(format!("{option} needs `--watch {plural}`")));
            }
        }
        if self.check_every.is_some_and(|interval| interval < Period::seconds(1)) {
            return Err(Error::Usage("--check-every must be at least 1s".into()));
        }
        let known = Vec::from_iter(self.watch.iter().flat_map(|kind| kind.setting_names()));
        let Some((name, _)) = self.set.iter().find(|(name, _)| !known.contains(&name.as_str())) else {
            return Ok(());
        };
        let meant =
            closest(name, known).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
        Err(Error::Usage(format!("no watched resource has a setting `{name}`{meant}")))
    }

    /// Checks the options of a server, and makes its paths absolute. Returns `None` if it is no controller.
    pub fn prepare(mut self) -> Result<Option<Self>, Error> {
        self.check()?;
        for path in &mut self.with {
            std::fs::File::open(&path)
                .map_err(|error| Error::Usage(format!("{}: {error}", path.display())))?;
            *path = std::path::absolute(&path)?;
        }
        Ok((!self.watch.is_empty()).then_some(self))
    }

    fn settings(&self) -> BTreeMap<String, String> {
        self.set.iter().cloned().collect()
    }

    fn config_namespace(&self) -> &str {
        self.config_namespace.as_deref().unwrap_or(DEFAULTS_NAMESPACE)
    }

    fn check_interval(&self) -> Duration {
        self.check_every.unwrap_or(CHECK_INTERVAL).into()
    }
}

/// Names a resource. A NodeGroup's namespace is empty.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    kind: Kind,
    namespace: String,
    name: String,
}

impl Key {
    fn resource(&self) -> rollbook_workflows::kubernetes::Resource {
        self.kind.resource(Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty()))
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind.names().kind, self.namespace, self.name)
    }
}

/// What the workers of all resources share.
struct Controller {
    service: Service,
    cluster: Connection,
    options: ControllerOptions,
    settings: ServerSettings,
    /// A message on its channel wakes a resource's worker.
    workers: Mutex<BTreeMap<Key, mpsc::Sender<()>>>,
    /// The kinds of instance class that are watched, because a NodeGroup has named them.
    watched_classes: Mutex<BTreeSet<String>>,
    drift_checks: Semaphore,
    stop: CancellationToken,
}

/// Runs the controller until this future is dropped. Returns only if the cluster cannot be used as it is configured.
pub async fn run(service: Service, options: Option<ControllerOptions>) -> Error {
    let Some(options) = options else { return std::future::pending().await };
    let mut failures = 0;
    let cluster = loop {
        match service.connect_to_cluster(options.settings().remove("context")).await {
            Ok(cluster) => break cluster,
            // An API server that has just started refuses calls until it has read the RBAC rules.
            Err(error) if error.is_permanent() && failures == 0 => {
                return Error::Usage(format!("--watch: {error}"));
            }
            Err(error) => tracing::warn!("{error}; still trying"),
        }
        failures += 1;
        tokio::time::sleep(CONTROLLER_RETRY.pause(failures).into()).await;
    };
    let (workers, watched_classes, stop) = Default::default();
    let drift_checks = Semaphore::new(PARALLEL_DRIFT_CHECKS);
    let settings = ServerSettings { values: options.settings(), started: Utc::now() };
    let controller = Arc::new(Controller {
        service,
        cluster,
        options,
        settings,
        workers,
        watched_classes,
        drift_checks,
        stop,
    });
    let _stop_on_drop = controller.stop.clone().drop_guard();
    tracing::info!(cluster = controller.cluster.uid(), "watching");
    controller.start_watches();
    controller.wake_recorded().await;
    std::future::pending().await
}

impl Controller {
    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let stop = self.stop.clone();
        tokio::spawn(async move { drop(stop.run_until_cancelled(task).await) });
    }

    /// Loads a resource with its supporting documents, which follow it. The error is for the resource's status.
    async fn load(
        &self,
        kind: Kind,
        documents: &[Value],
        set: &BTreeMap<String, String>,
    ) -> Result<Draft, String> {
        // Errors name the file, so each document is one that is named after it.
        let file = |document: &Value| {
            let path = format!("/{} {}", text(&document["kind"]), text(&document["metadata"]["name"]));
            (PathBuf::from(path), FileContents::Text(document.to_string()))
        };
        let files = Vec::from_iter(documents.iter().map(file));
        let mut paths = files.iter().map(|(path, _)| path.clone());
        let providers = if kind == Kind::NodeGroups { &self.options.with[..] } else { &[] };
        let proposal = Proposal {
            file: paths.next().unwrap_or_default(),
            with: paths.chain(providers.iter().cloned()).collect(),
            files: files.into_iter().collect(),
            set: set.clone(),
            ..Proposal::default()
        };
        let main = proposal.file.clone();
        let loading = tokio::task::spawn_blocking(|| proposal.read(Reading::ForController));
        match loading.await.map_err(|panic| panic.to_string())? {
            Ok(mut drafts) => Ok(drafts.remove(0)),
            Err(Error::Definition(error)) => {
                let fix = error.suggestion().map(|fix| format!("; {fix}")).unwrap_or_default();
                Err(match Path::new(error.file()) {
                    file if file == main => format!("{}{fix}", error.message()),
                    file if file.parent() == main.parent() => {
                        format!("in {}, {}{fix}", &error.file()[1..], error.message())
                    }
                    _ => format!("{error}{fix}"),
                })
            }
            Err(error) => Err(error.to_string()),
        }
    }
}

/// A field's text, which is empty if it has none.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
