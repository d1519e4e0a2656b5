//! Groups in `bin/cloud` and syncs to `bin/dns`, and what those two hold.

use std::fs;

use serde_json::{Value, json};

use super::{Bed, text, until};

/// Applies a JSON merge patch, in which null removes a field.
fn patched(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), &patch) else { return patch };
    for (name, change) in changes {
        let old = fields.remove(name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name.clone(), patched(old, change.clone()));
        }
    }
    base
}

pub fn cloud() -> Value {
    json!({
        "commands": {"list": "cloud list", "create": "cloud create", "destroy": "cloud destroy"},
        "settle": "500ms",
        "retry": {"attempts": 3, "backoff": "50ms"},
    })
}

/// A group of three with these changes. The image `bad`, and an instance with a file `ID.down`, is unhealthy.
pub fn group(changes: Value) -> String {
    let group = json!({
        "kind": "rolling-update",
        "params": {"image": "v1", "size": 3},
        "group": {
            "size": "{{ params.size }}",
            "spec": {"image": "{{ params.image }}"},
            "drain": [{"name": "drain", "run": "act drain"}],
            "provider": cloud(),
        },
        "health": {"run": "cloud healthy", "interval": "50ms"},
    });
    patched(group, changes).to_string()
}

/// A sync with these changes. Its source is the script `source`.
pub fn sync(changes: Value) -> String {
    let sync = json!({
        "kind": "enrollment-sync",
        "members": {"run": "sh source"},
        "target": {
            "commands": {"list": "dns list", "create": "dns add", "destroy": "dns remove"},
            "settle": "500ms",
            "retry": {"attempts": 3, "backoff": "50ms", "max_backoff": "400ms"},
        },
        "every": "100ms",
    });
    patched(sync, changes).to_string()
}

impl Bed {
    /// A bed whose `job.yaml` is a [`group`] that has run once, with an empty ledger.
    #[track_caller]
    pub fn grown(changes: Value) -> Self {
        let bed = Self::with(&group(changes));
        bed.ok("run job.yaml --id first");
        bed.clear_ledger();
        bed
    }

    /// A bed whose `job.yaml` is a [`sync`] that has enrolled these members, with an empty ledger.
    #[track_caller]
    pub fn enrolled(members: &str, changes: Value) -> Self {
        let bed = Self::with(&sync(changes));
        bed.source(members);
        bed.ok("run job.yaml --once");
        assert_eq!(bed.records(), members);
        bed.clear_ledger();
        bed
    }

    /// Makes the sync's source list these ids, such as `"a b c"`.
    pub fn source(&self, members: &str) {
        self.write("source", &format!("printf '%s\\n' {members}"));
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let files = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The zone's records, such as `"a b c"`.
    pub fn records(&self) -> String {
        self.names("dns").join(" ")
    }

    #[track_caller]
    pub fn await_records(&self, records: &str) {
        until(&format!("the records `{records}`"), || self.records() == records);
    }

    /// The cloud's instances, such as `"i01 i02"`.
    pub fn instances(&self) -> String {
        self.names("cloud").join(" ")
    }

    /// What the cloud would list now, if it did not lag.
    pub fn listing(&self) -> String {
        self.names("cloud").iter().map(|id| self.read(&format!("cloud/{id}"))).collect()
    }

    /// One field of each instance, named by a JSON pointer.
    pub fn instance_fields(&self, pointer: &str) -> String {
        let field =
            |line| text(serde_json::from_str::<Value>(line).unwrap().pointer(pointer).unwrap()).into();
        self.listing().lines().map(field).collect::<Vec<String>>().join(" ")
    }

    /// The image of each instance, such as `"v1 v2"`.
    pub fn images(&self) -> String {
        self.instance_fields("/spec/image")
    }

    /// The key of each create that the cloud was sent.
    pub fn keys(&self) -> Vec<String> {
        let key = |line| text(&serde_json::from_str::<Value>(line).unwrap()["key"]).into();
        self.read("cloud.requests").lines().map(key).collect()
    }

    /// Adds an instance that no run made.
    pub fn plant(&self, id: &str, tags: Value) {
        let instance = json!({"id": id, "spec": {"image": "planted"}, "tags": tags});
        self.write(&format!("cloud/{id}"), &format!("{instance}\n"));
    }

    /// Waits until `cloud` or `dns` has been listed this many more times.
    #[track_caller]
    pub fn await_looks(&self, at: &str, more: usize) {
        let looks = || self.read(&format!("{at}.looks")).len();
        let enough = looks() + more;
        until(&format!("{more} looks at the {at}"), || looks() >= enough);
    }

    /// Asserts that a looping run goes on looking at `cloud` or `dns`, and records nothing.
    #[track_caller]
    pub fn assert_quiet(&self, run: &str, at: &str) {
        self.await_looks(at, 5);
        let history = || self.ok(&format!("history {run} --json")).stdout;
        let before = history();
        self.await_looks(at, 6);
        assert_eq!(history().strip_prefix(&before), Some(""));
    }
}
