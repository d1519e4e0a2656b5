//! One AWS API call, and its encoding in each of the protocols.

use std::fmt;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::service::{Protocol, Service};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// An API action and its input. The input is a JSON object, and its null fields are not sent.
///
/// For a Query service the keys are the names of the HTTP parameters. EC2's differ from those in its SDKs: a
/// list is mostly named in the singular, as `Filter` and `InstanceId` are.
#[derive(Clone)]
pub struct ApiCall {
    pub(super) service: Service,
    pub(super) action: &'static str,
    pub(super) input: Value,
    pub(super) is_idempotent: bool,
    method: Method,
    path: String,
}

/// The HTTP request for a call, without the endpoint and the signature.
pub(super) struct Encoded {
    pub method: Method,
    pub path_and_query: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl ApiCall {
    /// A call that changes nothing.
    pub fn read(service: Service, action: &'static str, input: Value) -> Self {
        Self::write(service, action, input).idempotent()
    }

    /// A call that changes something. It is retried only if AWS has certainly not carried it out.
    pub fn write(service: Service, action: &'static str, input: Value) -> Self {
        Self { service, action, input, is_idempotent: false, method: Method::POST, path: "/".into() }
    }

    /// Marks the call as safe to carry out twice, so that it is also retried after a lost reply.
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    /// Sets the method and the path of a REST call. Unless the method is `POST`, the input goes in the query.
    pub fn at(self, method: Method, segments: &[&str]) -> Self {
        let path = segments.iter().map(|segment| format!("/{}", escape(segment))).collect();
        Self { method, path, ..self }
    }

    pub(super) fn encode(&self) -> Encoded {
        let (mut path_and_query, mut headers) = (self.path.clone(), Vec::new());
        let body = match self.service.protocol() {
            Protocol::Query(version) => {
                headers.push(("content-type", "application/x-www-form-urlencoded; charset=utf-8".into()));
                self.form(vec![format!("Action={}", self.action), format!("Version={version}")])
            }
            Protocol::Json(prefix) => {
                headers.push(("content-type", "application/x-amz-json-1.1".into()));
                headers.push(("x-amz-target", format!("{prefix}.{}", self.action)));
                without_nulls(self.input.clone()).to_string()
            }
            Protocol::Rest if self.method == Method::POST => {
                headers.push(("content-type", "application/json".into()));
                without_nulls(self.input.clone()).to_string()
            }
            Protocol::Rest => {
                let query = self.form(Vec::new());
                if !query.is_empty() {
                    path_and_query = format!("{path_and_query}?{query}");
                }
                String::new()
            }
        };
        Encoded { method: self.method.clone(), path_and_query, headers, body }
    }

    fn form(&self, mut pairs: Vec<String>) -> String {
        for (name, value) in self.input.as_object().into_iter().flatten() {
            self.flatten(name, value, &mut pairs);
        }
        pairs.join("&")
    }

    fn flatten(&self, name: &str, value: &Value, pairs: &mut Vec<String>) {
        let is_ec2 = self.service == Service::Ec2;
        match value {
            Value::Null => {}
            Value::Object(fields) => {
                fields.iter().for_each(|(key, value)| self.flatten(&format!("{name}.{key}"), value, pairs));
            }
            Value::Array(items) if items.is_empty() && !is_ec2 => pairs.push(format!("{}=", escape(name))),
            Value::Array(items) => {
                let infix = if is_ec2 { "" } else { ".member" };
                for (number, item) in (1..).zip(items) {
                    self.flatten(&format!("{name}{infix}.{number}"), item, pairs);
                }
            }
            Value::String(text) => pairs.push(format!("{}={}", escape(name), escape(text))),
            scalar => pairs.push(format!("{}={}", escape(name), escape(&scalar.to_string()))),
        }
    }
}

/// Shows the call as its IAM action, such as `ec2:RunInstances`.
impl fmt::Display for ApiCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.service.name(), self.action)
    }
}

fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let given = fields.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(given.map(|(key, value)| (key, without_nulls(value))).collect())
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        scalar => scalar,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ec2_numbers_the_items_of_a_list_and_other_services_call_them_members() {
        let input = json!({"A": [{"B": "x y+"}, {"B": 2}], "C": [], "D": null});
        let body = |service| ApiCall::read(service, "Do", input.clone()).encode().body;
        assert_eq!(body(Service::Ec2), "Action=Do&Version=2016-11-15&A.1.B=x%20y%2B&A.2.B=2");
        assert_eq!(
            body(Service::Iam),
            "Action=Do&Version=2010-05-08&A.member.1.B=x%20y%2B&A.member.2.B=2&C="
        );
    }

    #[test]
    fn a_rest_call_escapes_its_path_and_has_its_input_in_the_body_or_the_query() {
        let call = ApiCall::read(Service::Eks, "Do", json!({"a": "b/c", "d": null}));
        let get = call.clone().at(Method::GET, &["clusters", "x/y"]).encode();
        assert_eq!((&*get.path_and_query, &*get.body), ("/clusters/x%2Fy?a=b%2Fc", ""));
        assert_eq!(call.at(Method::POST, &["clusters"]).encode().body, r#"{"a":"b/c"}"#);
    }
}
