//! This program as the engine that tests kill.

use std::{collections::BTreeMap, path::Path, process::ExitCode};

use futures_util::future::join_all;
use rollbook_workflows::effect::{Effect, Request, Work};
use tokio_util::sync::CancellationToken;

use crate::bed::{host_in, shell, within};

pub async fn main(arguments: &[String]) -> ExitCode {
    let [kind, count, timeout, script] = arguments else { return ExitCode::FAILURE };
    let host = host_in(Path::new("."));
    let perform = async |index| {
        let ticket = format!("t{index}");
        let env = [("TICKET".into(), ticket.clone())].into();
        let request = Request { env, ..within(timeout, shell(script)) };
        let work = match kind.as_str() {
            "read" => Work::Read(request),
            "get" => Work::Read(crate::network::http("GET", script)),
            "create" => Work::Change(within(timeout, crate::provider_commands::create_by(script))),
            "process" => Work::Change(crate::processes::start(script, &ticket)),
            _ => Work::Change(request),
        };
        let effect = Effect {
            folder: ".".into(),
            secrets: BTreeMap::new(),
            sensitive: Vec::new(),
            private_copy: None,
            accounts: Default::default(),
            work,
        };
        println!("{:?}", host.perform(&ticket, effect, CancellationToken::new()).await);
    };
    join_all((0..count.parse().unwrap()).map(perform)).await;
    ExitCode::SUCCESS
}
