//! InfraKit's instance plugins `vm` and `acl` and its flavor `plain`, which write their changes in the ledger.

use std::{
    collections::BTreeMap,
    fs::{self, OpenOptions},
    io::Write,
    os::unix::net::UnixListener,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use serde_json::{Value, json};

use crate::harness::*;

#[derive(Default)]
pub struct State {
    pub instances: Vec<Value>,
    /// The `Spec` of each `Provision`.
    pub specs: Vec<Value>,
    /// The id that each `Healthy` asked about.
    pub polls: Vec<String>,
    /// A tag `zone` for the entry of each source id, as a plugin derives tags from what it made.
    pub zones: BTreeMap<String, Value>,
    pub is_unhealthy: bool,
    pub drain_fails: bool,
    pub loses_replies: bool,
}

pub struct Plugins(Arc<Mutex<State>>);

impl Plugins {
    pub fn start(bed: &Bed, instances: &Value) -> Self {
        let instances = instances.as_array().unwrap().clone();
        let state = Arc::new(Mutex::new(State { instances, ..State::default() }));
        let (folder, ledger, shared) = (bed.path("plugins"), bed.path("ledger"), state.clone());
        fs::create_dir(&folder).unwrap();
        let listener = UnixListener::bind(folder.join("vm")).unwrap();
        for name in ["acl", "plain"] {
            fs::hard_link(folder.join("vm"), folder.join(name)).unwrap();
        }
        bed.set_env("INFRAKIT_PLUGINS_DIR", folder.to_str().unwrap());
        bed.set_env("INFRAKIT_GROUP_POLL_INTERVAL", "50ms");
        thread::spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let Ok(request) = read_request(&connection) else { continue };
                let call: Value = serde_json::from_str(&request.body).unwrap();
                let mut state = shared.lock().unwrap();
                let mut reply = state.answer(text(&call["method"]), &call["params"], &ledger);
                if state.loses_replies && call["method"] == "Instance.Provision" {
                    continue;
                }
                (reply["jsonrpc"], reply["id"]) = (json!("2.0"), call["id"].clone());
                let (head, body) = ("HTTP/1.1 200 OK\r\nConnection: close", reply.to_string());
                let _ = write!(connection, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            }
        });
        Self(state)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// The instances' ids, oldest first.
    pub fn ids(&self) -> String {
        self.state().instances.iter().map(|it| text(&it["ID"])).collect::<Vec<_>>().join(" ")
    }
}

impl State {
    fn answer(&mut self, method: &str, params: &Value, ledger: &Path) -> Value {
        let act = |line: String| {
            let mut ledger = OpenOptions::new().create(true).append(true).open(ledger).unwrap();
            ledger.write_all(format!("{line}\n").as_bytes()).unwrap();
        };
        let id = params["Instance"].as_str().or(params["Instance"]["ID"].as_str()).unwrap_or_default();
        let pairs = |field: &str| params[field].as_object().cloned().unwrap_or_default();
        let error = |message: &str| json!({"error": {"code": -32000, "message": message}});
        let result = match method {
            "Handshake.Hello" => {
                let types = json!([{"Name": "."}, {"Name": "rule"}]);
                json!({"Objects": {"Instance/0.6.1": types, "Flavor/0.1.1": types}})
            }
            "Instance.DescribeInstances" => {
                let is_wanted =
                    |it: &&Value| pairs("Tags").iter().all(|(name, value)| it["Tags"][name] == *value);
                json!({"Descriptions": self.instances.iter().filter(is_wanted).collect::<Vec<_>>()})
            }
            "Instance.Provision" if params["Spec"]["Properties"]["v"] == 0 => {
                return error("there is no version 0");
            }
            "Instance.Provision" => {
                let (spec, id) = (&params["Spec"], format!("new-{}", self.specs.len() + 1));
                let place = spec["LogicalID"].as_str().map(|id| format!(" as {id}")).unwrap_or_default();
                act(format!("provision {id}{place}"));
                self.specs.push(spec.clone());
                let mut tags = spec["Tags"].clone();
                if let Some(zone) =
                    tags["infrakit.enrollment.sourceID"].as_str().and_then(|id| self.zones.get(id))
                {
                    tags["zone"] = zone.clone();
                }
                self.instances.push(json!({"ID": id, "LogicalID": spec["LogicalID"], "Tags": tags}));
                json!({"ID": id})
            }
            "Instance.Label" => {
                act(format!("label {id}"));
                let instance = self.instances.iter_mut().find(|it| it["ID"] == id).unwrap();
                instance["Tags"].as_object_mut().unwrap().extend(pairs("Labels"));
                json!({"OK": true})
            }
            "Instance.Destroy" => {
                act(format!("destroy {id} {}", text(&params["Context"]["Reason"])));
                self.instances.retain(|it| it["ID"] != id);
                json!({"OK": true})
            }
            "Instance.Validate" if params["Properties"]["v"] == 0 => return error("there is no version 0"),
            "Flavor.Prepare" => json!({"Spec": params["Spec"]}),
            "Flavor.Healthy" => {
                self.polls.push(id.into());
                json!({"Health": if self.is_unhealthy { 2 } else { 1 }})
            }
            "Flavor.Drain" => {
                act(format!("drain {id}"));
                if self.drain_fails {
                    return error("the drain is stuck");
                }
                json!({"OK": true})
            }
            _ => json!({"OK": true}),
        };
        json!({"result": result})
    }
}
