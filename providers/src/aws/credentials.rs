//! The standard chain of credentials.
//!
//! reqsign reads each source. Its own chain is not used, because that goes on to the next source when one
//! fails, and so to another identity, and because it assumes roles at AWS whatever endpoint is set.

use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider, EnvCredentialProvider,
    IMDSv2CredentialProvider, ProcessCredentialProvider, Profile, ProfileCredentialProvider,
    SSOCredentialProvider,
};
use reqsign_core::ProvideCredentialDyn;
use rollbook_workflows::aws::Access;
use serde_json::json;

use super::{
    call::Call,
    fault::{Answer, Fault},
    limits,
    service::Service,
    settings,
    wire::Wire,
};

const SESSION_NAME: &str = "rollbook";

type Found = Answer<Option<Credential>>;

/// Takes the first source that is set up. If that one fails, so does this.
pub async fn find(wire: &Wire, access: &Access) -> Answer<Credential> {
    let profile = &wire.settings.profile;
    if access.profile.is_none() {
        if let Some(credential) = of_environment(wire).await? {
            return Ok(credential);
        }
        let variable = |name| wire.context.env_var(name);
        if profile.get("role_arn").is_none()
            && let (Some(role), Some(file)) =
                (variable("AWS_ROLE_ARN"), variable("AWS_WEB_IDENTITY_TOKEN_FILE"))
            && let Some(credential) =
                of_web_identity(wire, &role, &file, variable("AWS_ROLE_SESSION_NAME").as_deref()).await?
        {
            return Ok(credential);
        }
    }
    if let Some(credential) = of_profile(wire, profile, 0).await? {
        return Ok(credential);
    }
    // A misspelt profile must not lead to the role of the machine.
    if profile.name() != "default" && profile.get("region").is_none() {
        return Err(lacking(profile));
    }
    if let Some(credential) = of_container(wire).await? {
        return Ok(credential);
    }
    let advice =
        "no AWS credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    match of_instance(wire).await {
        Ok(found) => found.ok_or_else(|| Fault::failed(advice)),
        Err(fault) => Err(Fault::failed(format!("{advice} ({})", fault.error))),
    }
}

async fn ask(wire: &Wire, place: &str, source: &dyn ProvideCredentialDyn<Credential = Credential>) -> Found {
    source.provide_credential_dyn(&wire.context).await.map_err(|error| {
        let error = error.to_string();
        // A parser quotes what it could not read, which here is a secret.
        let cause = if error.starts_with("failed to parse") { error.split(':').next() } else { None };
        Fault::failed(format!("cannot get AWS credentials from {place}: {}", cause.unwrap_or(&error)))
    })
}

fn lacking(profile: &Profile) -> Fault {
    Fault::failed(format!("the AWS profile `{}` is missing, or gives no credentials", profile.name()))
}

async fn of_environment(wire: &Wire) -> Found {
    let found = ask(wire, "the environment", &EnvCredentialProvider::new()).await?;
    if found.is_none() && wire.context.env_var("AWS_ACCESS_KEY_ID").is_some() {
        return Err(Fault::failed("AWS_ACCESS_KEY_ID is set, and AWS_SECRET_ACCESS_KEY is not"));
    }
    Ok(found)
}

async fn of_container(wire: &Wire) -> Found {
    ask(wire, "the container's endpoint", &ECSCredentialProvider::new()).await
}

/// Asks nothing if `AWS_EC2_METADATA_DISABLED` is `true`.
async fn of_instance(wire: &Wire) -> Found {
    let source = IMDSv2CredentialProvider::new();
    let asked = tokio::time::timeout(limits::METADATA, ask(wire, "instance metadata", &source)).await;
    asked.unwrap_or_else(|_| Err(Fault::failed("the instance metadata service did not answer")))
}

async fn of_web_identity(wire: &Wire, role: &str, file: &str, session: Option<&str>) -> Found {
    let source = AssumeRoleWithWebIdentityCredentialProvider::new()
        .with_role_arn(role)
        .with_web_identity_token_file(file)
        .with_role_session_name(session.unwrap_or(SESSION_NAME).into())
        .with_sts_endpoint(wire.settings.endpoint(Service::Sts)?);
    ask(wire, &format!("the web identity in {file}"), &source).await
}

/// `depth` counts the profiles that lead to this one.
async fn of_profile(wire: &Wire, profile: &Profile, depth: usize) -> Found {
    let name = profile.name();
    let place = format!("the profile `{name}`");
    let keys = ask(wire, &place, &ProfileCredentialProvider::new().with_profile(name)).await?;
    // A source's own keys come before its role, which lets a profile be its own source.
    if let Some(role) = profile.get("role_arn").filter(|_| depth == 0 || keys.is_none()) {
        return Box::pin(of_role(wire, profile, role, depth)).await;
    }
    if keys.is_some() {
        return Ok(keys);
    }
    match ask(wire, &place, &SSOCredentialProvider::new().with_profile(name)).await? {
        None => ask(wire, &place, &ProcessCredentialProvider::new().with_profile(name)).await,
        found => Ok(found),
    }
}

async fn of_role(wire: &Wire, profile: &Profile, role: &str, depth: usize) -> Found {
    let refuse = |cause: &str| Fault::failed(format!("the AWS profile `{}` {cause}", profile.name()));
    let session = profile.get("role_session_name");
    if let Some(file) = profile.get("web_identity_token_file") {
        return of_web_identity(wire, role, file, session).await;
    }
    let source = match (profile.get("source_profile"), profile.get("credential_source")) {
        _ if profile.get("mfa_serial").is_some() => {
            return Err(refuse("has mfa_serial, and rollbook cannot ask for a code: use credential_process"));
        }
        _ if depth >= limits::ROLE_CHAIN => return Err(refuse("is part of a cycle of source profiles")),
        (Some(name), None) => {
            let source = settings::profile(&wire.context, name).await?;
            Some(of_profile(wire, &source, depth + 1).await?.ok_or_else(|| lacking(&source))?)
        }
        (None, Some("Environment")) => of_environment(wire).await?,
        (None, Some("EcsContainer")) => of_container(wire).await?,
        (None, Some("Ec2InstanceMetadata")) => of_instance(wire).await?,
        _ => return Err(refuse("needs either a source_profile or a known credential_source")),
    };
    let source = source.ok_or_else(|| refuse("has a credential_source that gives nothing"))?;
    let input = json!({
        "RoleArn": role,
        "RoleSessionName": session.unwrap_or(SESSION_NAME),
        "ExternalId": profile.get("external_id"),
        "DurationSeconds": profile.get("duration_seconds"),
    });
    let reply = wire.send(&Call::read(Service::Sts, "AssumeRole", input), &source).await?.xml;
    let field = |name| reply.required(&format!("Credentials/{name}")).map(str::to_owned);
    let expiry = field("Expiration")?.parse().map_err(|_| refuse("was given an expiry that is no time"))?;
    Ok(Some(Credential {
        access_key_id: field("AccessKeyId")?,
        secret_access_key: field("SecretAccessKey")?,
        session_token: Some(field("SessionToken")?),
        expires_in: Some(expiry),
    }))
}
