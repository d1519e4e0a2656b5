//! The last check on where a request goes, for a host that was not known before the run.

use crate::{members::check_host, run::Renderer};

impl Renderer<'_> {
    /// Returns a host, a `host:port` or a URL unchanged, unless its host is a number that is not a full address.
    pub(crate) fn destination(&self, text: String) -> Result<String, String> {
        if self.context.is_simulated {
            return Ok(text);
        }
        let Err(mut error) = check_host(&text) else { return Ok(text) };
        // This error is stored as it is, with no masking.
        let is_secret = |secret: &String| secret.contains(&error.0) || error.0.contains(secret);
        if self.context.secrets.values().any(is_secret) {
            error.0 = "***".to_owned();
        }
        Err(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use std::{io, path::Path};

    use rollbook_engine::{Address, Period, Time};

    use super::*;
    use crate::{
        load::{Files, load},
        members::Member,
        run::{Context, RunFacts, Scope, Submission},
        steps::{Call, Http, Ssh},
        syntax::template::Template,
    };

    struct AnyWorkflow;

    impl Files for AnyWorkflow {
        fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
            Ok(b"{kind: workflow, steps: [{run: x}]}".to_vec())
        }
    }

    /// Why there is no request for this call to the member `id`.
    fn refusal(call: &Call, id: &str) -> Option<String> {
        let definition = load(Path::new("a.yaml"), &[], &[], &AnyWorkflow).unwrap();
        let submission = Submission::new("a".into(), String::new(), definition, String::new());
        let run = RunFacts::new(&submission, "", Time::default());
        let member = Member { id: id.into(), fields: Default::default() };
        let scope = Scope { member: Some(&member), ..Scope::new(&run, &submission.definition.params) };
        let context =
            Context { secrets: [("URL".into(), "http://4711/a".into())].into(), ..Context::default() };
        Renderer::new(scope, &Address::default(), &context).request(call, Period::seconds(1)).err()
    }

    fn get(url: &str, headers: usize, value: &str) -> Call {
        let headers = (0..headers).map(|index| (format!("h{index}"), Template::new(value))).collect();
        let url = Template::new(url);
        Call::Http(
            Http { method: "GET".into(), url, headers, body: None, expect: Vec::new(), assertion: None }
                .into(),
        )
    }

    #[test]
    fn no_request_goes_to_a_number() {
        let ssh = Ssh { script: "x".into(), ..Ssh::default() };
        let tcp = Call::Tcp(Template::new("{{ member.id }}:22"));
        for call in [Call::Ssh(ssh.into()), tcp, get("http://{{ member.id }}/", 0, "")] {
            assert!(refusal(&call, "182").unwrap().starts_with("`182` is a number"));
            assert_eq!(refusal(&call, "192.0.2.182"), None);
        }
        assert!(refusal(&get("{{ secrets.URL }}", 0, ""), "a").unwrap().starts_with("`***` is a number"));
    }

    #[test]
    fn the_templates_of_a_request_share_a_budget() {
        let call = get("http://a", 999, "{{ 'x' * 9000000 }}");
        assert!(refusal(&call, "a").unwrap().contains("too much work together"));
    }
}
