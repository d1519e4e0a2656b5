//! Requests for a kubelet's serving certificate.

use std::net::IpAddr;

use data_encoding::BASE64;
use x509_parser::{
    certification_request::X509CertificationRequest,
    cri_attributes::ParsedCriAttribute,
    extensions::{GeneralName, ParsedExtension},
    oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME,
    pem::parse_x509_pem,
    prelude::FromDer,
};

use super::{ClusterChange, NodeState, ObjectKind, part};
use crate::prelude::*;

const SIGNER: &str = "kubernetes.io/kubelet-serving";
const USER_PREFIX: &str = "system:node:";

/// The time that a Node has to show an address that its kubelet has asked a certificate for.
const ADDRESS_LAG: Period = Period::seconds(10);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("it is for another signer")]
    Signer,
    #[error("it holds no PEM block of a certificate request")]
    Pem,
    #[error("the request cannot be parsed")]
    Der,
    #[error("the organization is not just system:nodes")]
    Organization,
    #[error("it names no host and no address")]
    NoAddress,
    #[error("it names an e-mail address")]
    Email,
    #[error("it names a URI, or something else that is no host and no address")]
    Uri,
    #[error("its usages are not those of a server")]
    Usages,
    #[error("the common name is not that of one node")]
    CommonName,
    #[error("the common name is not the user who asks")]
    Username,
    #[error("its signature is wrong")]
    Signature,
    #[error("{0} is not among the node's addresses")]
    ForeignAddress(String),
}

/// Approves or denies a pending request from one of these nodes. Any other request is left for someone else to
/// answer.
pub fn answer(request: &Value, nodes: &[NodeState], now: Time) -> Option<ClusterChange> {
    if !part::<Vec<Value>>(request, "/status/conditions").is_empty() {
        return None;
    }
    let asker = request["spec"]["username"].as_str()?.strip_prefix(USER_PREFIX)?;
    let node = nodes.iter().find(|node| node.name == asker)?;
    let is_new = now < part::<Time>(request, "/metadata/creationTimestamp") + ADDRESS_LAG;
    let (verdict, what, message) = match check(&request["spec"], &node.addresses) {
        Err(Rejection::Signer) => return None,
        Err(Rejection::ForeignAddress(_)) if is_new => return None,
        Err(rejection) => ("Denied", "deny", rejection.to_string()),
        Ok(()) => ("Approved", "approve", format!("it matches node {asker}")),
    };
    let condition =
        json!({"type": verdict, "status": "True", "reason": "RollbookNodeGroup", "message": message});
    let name = request["metadata"]["name"].as_str()?;
    let version = request["metadata"]["resourceVersion"].as_str()?;
    let what = format!("{what} it, as {message}");
    let patch = json!({"status": {"conditions": [condition]}});
    Some(ClusterChange::guarded(ObjectKind::CertificateRequest, name, version, &what, patch))
}

/// Checks a request's `spec` against the addresses of the node that asks.
pub fn check(spec: &Value, addresses: &[String]) -> Result<(), Rejection> {
    let require = |holds: bool, rejection| if holds { Ok(()) } else { Err(rejection) };
    require(spec["signerName"] == SIGNER, Rejection::Signer)?;
    let text = BASE64.decode(part::<String>(spec, "/request").as_bytes()).map_err(|_| Rejection::Pem)?;
    let (_, pem) = parse_x509_pem(&text).map_err(|_| Rejection::Pem)?;
    require(pem.label == "CERTIFICATE REQUEST", Rejection::Pem)?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).map_err(|_| Rejection::Der)?;
    let (subject, names) = (&request.certification_request_info.subject, names(&request)?);

    let organizations: Vec<_> = subject.iter_organization().map(|it| it.as_str().ok()).collect();
    require(organizations == [Some("system:nodes")], Rejection::Organization)?;
    let is_address =
        |name: &&GeneralName| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_));
    require(names.iter().any(is_address), Rejection::NoAddress)?;
    require(!names.iter().any(|name| matches!(name, GeneralName::RFC822Name(_))), Rejection::Email)?;
    require(names.iter().all(is_address), Rejection::Uri)?;
    let mut usages: BTreeSet<String> = part(spec, "/usages");
    usages.remove("key encipherment");
    require(usages.iter().eq(["digital signature", "server auth"]), Rejection::Usages)?;
    let common_names: Vec<_> = subject.iter_common_name().map(|it| it.as_str().ok()).collect();
    let [Some(common_name)] = common_names[..] else { return Err(Rejection::CommonName) };
    require(common_name.starts_with(USER_PREFIX), Rejection::CommonName)?;
    require(spec["username"] == common_name, Rejection::Username)?;
    request.verify_signature().map_err(|_| Rejection::Signature)?;
    names.into_iter().try_for_each(|name| match name {
        GeneralName::IPAddress(bytes) => {
            let ip = ip_address(bytes).ok_or(Rejection::Der)?;
            let is_own = addresses.iter().any(|own| own.parse() == Ok(ip));
            require(is_own, Rejection::ForeignAddress(ip.to_string()))
        }
        GeneralName::DNSName(host) => require(
            addresses.iter().any(|own| own.eq_ignore_ascii_case(host)),
            Rejection::ForeignAddress(host.escape_default().to_string()),
        ),
        _ => Err(Rejection::Uri),
    })
}

/// The subject alternative names in every extension request, since a signer reads them all.
fn names<'a>(request: &'a X509CertificationRequest) -> Result<Vec<&'a GeneralName<'a>>, Rejection> {
    let mut names = Vec::new();
    for attribute in request.certification_request_info.iter_attributes() {
        let ParsedCriAttribute::ExtensionRequest(asked) = attribute.parsed_attribute() else { continue };
        for extension in asked.extensions.iter().filter(|it| it.oid == OID_X509_EXT_SUBJECT_ALT_NAME) {
            let ParsedExtension::SubjectAlternativeName(found) = extension.parsed_extension() else {
                return Err(Rejection::Der);
            };
            names.extend(&found.general_names);
        }
    }
    Ok(names)
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
