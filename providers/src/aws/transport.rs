//! Signs and sends a call, parses its reply, and retries where that is safe.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use reqsign_aws_v4::{Credential, PercentEncodingMode, RequestSigner};
use reqsign_core::{Context, SignRequest};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    call::ApiCall,
    error::{AwsError, Delivery, Result},
    limits,
    platform::Platform,
    service::{Partition, Protocol},
    settings::Settings,
    xml::Xml,
};

const THROTTLED: [&str; 8] = [
    "EC2ThrottledException",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
];

const DENIED: [&str; 3] = ["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];

/// Error codes that mean that other work on the same resource is in progress.
const BUSY: [&str; 3] = ["ConcurrentModification", "ResourceContention", "ScalingActivityInProgress"];

/// A message is cut at these words. What follows is long, of no use to a reader, and may quote the request's
/// headers.
const OMITTED_SUFFIXES: [&str; 2] = ["Encoded authorization failure message", "The Canonical String"];

/// The reply to a successful call. Only the field for the service's protocol is filled.
#[derive(Default)]
pub struct ReplyBody {
    pub xml: Xml,
    pub json: Value,
}

/// Sends calls to the endpoints of one region.
pub struct Transport {
    pub platform: Platform,
    pub context: Context,
    pub settings: Settings,
}

impl Transport {
    pub async fn send(&self, call: &ApiCall, credential: &Credential) -> Result<ReplyBody> {
        let (mut failures, mut is_in_doubt) = (0, false);
        loop {
            let mut error = match self.attempt(call, credential).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            failures += 1;
            // Once one attempt may have been carried out, a later rejection does not make the outcome known.
            is_in_doubt |= error.delivery == Delivery::Unknown;
            if is_in_doubt {
                error.delivery = Delivery::Unknown;
            }
            let may_retry = error.is_transient && (call.is_idempotent || !is_in_doubt);
            if !may_retry || failures >= self.settings.retry.attempts {
                if failures > 1 {
                    error.message += &format!(" (after {failures} tries)");
                }
                return Err(error);
            }
            let delay = Duration::from(self.settings.retry.pause(failures));
            tokio::time::sleep(delay.mul_f64(rand::random_range(0.25..=1.0))).await;
        }
    }

    async fn attempt(&self, call: &ApiCall, credential: &Credential) -> Result<ReplyBody> {
        let endpoint = self.settings.endpoint(call.service)?;
        let request = self.sign(call, &endpoint, credential).await;
        let request = request.map_err(|error| AwsError::failed(format!("cannot sign {call}: {error}")))?;
        let exchange = self.platform.http.exchange(request, limits::REQUEST, limits::REPLY_BYTES);
        let response = exchange.await.map_err(|error| {
            let delivery = if error.was_sent { Delivery::Unknown } else { Delivery::NotSent };
            let what = if error.was_sent { "no answer from" } else { "cannot reach" };
            AwsError::transient(delivery, format!("{call}: {what} {endpoint}: {}", error.cause))
        })?;
        if !response.status().is_success() {
            return Err(error_from(call, &response, credential));
        }
        let message = || format!("{call}: what {endpoint} answered is not a reply from AWS");
        reply(call, response.body()).ok_or_else(|| AwsError::transient(Delivery::Unknown, message()))
    }

    async fn sign(
        &self,
        call: &ApiCall,
        endpoint: &str,
        credential: &Credential,
    ) -> Result<Request<Bytes>, Box<dyn std::error::Error + Send + Sync>> {
        let encoded = call.encode();
        // Without this header reqsign leaves the body unsigned, which only S3 accepts.
        let hash = data_encoding::HEXLOWER.encode(&Sha256::digest(&encoded.body));
        let mut request = Request::builder()
            .method(encoded.method)
            .uri(format!("{endpoint}{}", encoded.path_and_query))
            .header("x-amz-content-sha256", hash);
        for (name, value) in encoded.headers {
            request = request.header(name, value);
        }
        let (mut parts, body) = request.body(Bytes::from(encoded.body))?.into_parts();
        let region = &self.settings.region;
        RequestSigner::new(call.service.name(), Partition::of(region).signing_region(call.service, region))
            .with_percent_encoding_mode(PercentEncodingMode::Double)
            .sign_request(&self.context, &mut parts, Some(credential), None)
            .await?;
        Ok(Request::from_parts(parts, body))
    }
}

/// Returns `None` unless the body is the reply to this action, so that a proxy's page never passes for an
/// empty list.
fn reply(call: &ApiCall, body: &[u8]) -> Option<ReplyBody> {
    let Protocol::Query(_) = call.service.protocol() else {
        if body.is_empty() && matches!(call.action, "TagResource" | "UntagResource") {
            return Some(ReplyBody::default());
        }
        let json = serde_json::from_slice(body).ok().filter(Value::is_object)?;
        return Some(ReplyBody { json, ..ReplyBody::default() });
    };
    let mut root = Xml::parse(str::from_utf8(body).ok()?)?;
    if root.name.strip_suffix("Response") != Some(call.action) {
        return None;
    }
    let result =
        root.children.iter().position(|child| child.name.strip_suffix("Result") == Some(call.action));
    let xml = if let Some(index) = result { root.children.swap_remove(index) } else { root };
    Some(ReplyBody { xml, ..ReplyBody::default() })
}

fn error_from(call: &ApiCall, response: &Response<Bytes>, credential: &Credential) -> AwsError {
    let status = response.status();
    let (code, message) = parse_error(response);
    let is_throttled = status == 429 || THROTTLED.contains(&&*code);
    if is_throttled {
        call.service.count_throttled();
    }
    // EC2 reports a lack of capacity as a server error, though it has certainly launched nothing.
    let (delivery, is_transient) = if is_throttled || BUSY.contains(&&*code) {
        (Delivery::Refused, true)
    } else if (status.is_server_error() && !code.starts_with("Insufficient")) || status == 408 {
        (Delivery::Unknown, true)
    } else {
        (Delivery::Refused, false)
    };
    let message = redact(message, credential);
    let text = match &*code {
        "" => format!("{call}: HTTP status {status} {message}"),
        code if DENIED.contains(&code) => format!("not allowed to call {call}: {message}"),
        code => format!("{call}: {code}: {message}"),
    };
    AwsError { code, is_transient, ..AwsError::new(delivery, text) }
}

/// The code and the message of an error, in any protocol.
fn parse_error(response: &Response<Bytes>) -> (String, String) {
    if let Some(root) = Xml::parse(&String::from_utf8_lossy(response.body()))
        && let Some(error) = root.get("Error").or_else(|| root.get("Errors/Error"))
    {
        return (error.text("Code").into(), error.text("Message").into());
    }
    let json: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let header = response.headers().get("x-amzn-errortype").and_then(|value| value.to_str().ok());
    let name = header.or(json["__type"].as_str()).or(json["code"].as_str()).unwrap_or_default();
    // The name may come as `namespace#Code:address`.
    let code = name.split(':').next().and_then(|name| name.rsplit('#').next()).unwrap_or_default();
    (code.into(), json["message"].as_str().or(json["Message"].as_str()).unwrap_or_default().into())
}

fn redact(mut message: String, credential: &Credential) -> String {
    for suffix in OMITTED_SUFFIXES {
        message.truncate(message.find(suffix).unwrap_or(message.len()));
    }
    let Credential { access_key_id, secret_access_key, session_token, .. } = credential;
    // An emulator's keys are plain words such as `test`, which are no secret and occur in names.
    for secret in session_token.iter().chain([secret_access_key, access_key_id]).filter(|key| key.len() >= 16)
    {
        message = message.replace(secret, "***");
    }
    message.chars().take(limits::MESSAGE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::aws::Service;

    fn refused(status: u16, body: &str) -> AwsError {
        let response = Response::builder().status(status).body(Bytes::from(body.to_owned())).unwrap();
        let credential =
            Credential { session_token: Some("a-long-session-token".into()), ..Default::default() };
        error_from(&ApiCall::write(Service::Ec2, "RunInstances", json!({})), &response, &credential)
    }

    fn ec2(code: &str, message: &str) -> String {
        format!(
            "<Response><Errors><Error><Code>{code}</Code><Message>{message}</Message></Error></Errors></Response>"
        )
    }

    #[test]
    fn only_a_fault_of_the_server_leaves_the_outcome_unknown() {
        for (status, body, code, delivery, is_transient) in [
            (503, &*ec2("RequestLimitExceeded", ""), "RequestLimitExceeded", Delivery::Refused, true),
            (
                500,
                &ec2("InsufficientInstanceCapacity", ""),
                "InsufficientInstanceCapacity",
                Delivery::Refused,
                false,
            ),
            (500, &ec2("InternalError", ""), "InternalError", Delivery::Unknown, true),
            (502, "<html>Bad Gateway", "", Delivery::Unknown, true),
            (
                404,
                "<ErrorResponse><Error><Code>Gone</Code></Error></ErrorResponse>",
                "Gone",
                Delivery::Refused,
                false,
            ),
            (
                400,
                r#"{"__type": "com.amazon#ThrottlingException"}"#,
                "ThrottlingException",
                Delivery::Refused,
                true,
            ),
        ] {
            let error = refused(status, body);
            assert_eq!((&*error.code, error.delivery, error.is_transient), (code, delivery, is_transient));
        }
    }

    #[test]
    fn a_denial_names_the_action_and_quotes_no_credentials() {
        let message = "No a-long-session-token. Encoded authorization failure message: abc";
        let error = refused(403, &ec2("UnauthorizedOperation", message));
        assert_eq!(error.message, "not allowed to call ec2:RunInstances: No ***.");
    }

    #[test]
    fn a_page_from_another_server_is_not_an_empty_reply() {
        let call = ApiCall::read(Service::Ec2, "DescribeInstances", json!({}));
        assert!(reply(&call, b"<html><body>Please sign in</body></html>").is_none());
        assert!(reply(&call, b"<DescribeInstancesResponse/>").is_some());
    }

    #[test]
    fn only_a_call_that_eks_answers_with_no_body_may_have_none() {
        let is_reply = |action| reply(&ApiCall::read(Service::Eks, action, json!({})), b"").is_some();
        assert!(is_reply("TagResource") && !is_reply("DescribeNodegroup"));
    }
}
