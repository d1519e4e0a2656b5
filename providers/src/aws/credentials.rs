//! The standard chain of credentials.
//!
//! reqsign reads each source. Its own chain is not used, because that goes on to the next source when one
//! fails, and so to another identity, and because it assumes roles at AWS whatever endpoint is set.

use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider, EnvCredentialProvider,
    IMDSv2CredentialProvider, Profile, ProfileCredentialProvider, SSOCredentialProvider,
};
use reqsign_core::ProvideCredentialDyn;
use rollbook_workflows::aws::Access;
use serde_json::{Value, json};

use super::{
    call::ApiCall,
    error::{AwsError, Result},
    limits,
    service::Service,
    settings,
    transport::Transport,
};

const SESSION_NAME: &str = "rollbook";

/// The settings by which a profile names an identity.
pub const IDENTITY_SETTINGS: [&str; 12] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "credential_process",
    "credential_source",
    "login_session",
    "role_arn",
    "source_profile",
    "sso_account_id",
    "sso_role_name",
    "sso_session",
    "sso_start_url",
    "web_identity_token_file",
];

type Source = dyn ProvideCredentialDyn<Credential = Credential>;
type Found = Result<Option<Credential>>;

/// Uses the first source that is configured. If that source fails, no later one is tried.
pub async fn find(transport: &Transport, access: &Access) -> Result<Credential> {
    let profile = &transport.settings.profile;
    if access.profile.is_none() {
        if let Some(credential) = from_environment(transport).await? {
            return Ok(credential);
        }
        let variable = |name| transport.context.env_var(name);
        if profile.get("role_arn").is_none()
            && let Some(file) = variable("AWS_WEB_IDENTITY_TOKEN_FILE")
        {
            let role = variable("AWS_ROLE_ARN")
                .ok_or("AWS_WEB_IDENTITY_TOKEN_FILE is set, and AWS_ROLE_ARN is not")?;
            let session = variable("AWS_ROLE_SESSION_NAME");
            let found = from_web_identity(transport, &role, &file, session.as_deref()).await?;
            return found
                .ok_or_else(|| format!("the web identity in {file} gives no AWS credentials").into());
        }
    }
    if let Some(credential) = from_profile(transport, profile, 0).await? {
        return Ok(credential);
    }
    // A misspelt profile must not fall back to the machine's own role.
    if profile.name() != "default" && profile.get("region").is_none() {
        return Err(missing_profile(profile));
    }
    settings::check_no_identity_is_hidden(&transport.context).await?;
    if let Some(credential) = from_container(transport).await? {
        return Ok(credential);
    }
    let advice =
        "no AWS credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    match from_instance(transport).await {
        Ok(found) => found.ok_or_else(|| AwsError::failed(advice)),
        Err(error) => Err(format!("{advice} ({})", error.message).into()),
    }
}

async fn load_from(transport: &Transport, place: &str, source: &Source) -> Found {
    source.provide_credential_dyn(&transport.context).await.map_err(|error| {
        let error = error.to_string();
        // A parse error quotes its input, which here is a secret.
        let cause = if error.starts_with("failed to parse") { error.split(':').next() } else { None };
        AwsError::failed(format!("cannot get AWS credentials from {place}: {}", cause.unwrap_or(&error)))
    })
}

fn missing_profile(profile: &Profile) -> AwsError {
    AwsError::failed(format!("the AWS profile `{}` is missing, or gives no credentials", profile.name()))
}

async fn from_environment(transport: &Transport) -> Found {
    let found = load_from(transport, "the environment", &EnvCredentialProvider::new()).await?;
    if found.is_none() && transport.context.env_var("AWS_ACCESS_KEY_ID").is_some() {
        return Err("AWS_ACCESS_KEY_ID is set, and AWS_SECRET_ACCESS_KEY is not".into());
    }
    Ok(found)
}

async fn from_container(transport: &Transport) -> Found {
    let (source, mut failures) = (ECSCredentialProvider::new(), 0);
    loop {
        let found = load_from(transport, "the container's endpoint", &source).await;
        failures += 1;
        if found.is_ok() || failures >= limits::CONTAINER_RETRY.attempts {
            return found;
        }
        tokio::time::sleep(limits::CONTAINER_RETRY.pause(failures).into()).await;
    }
}

/// Sends no request if `AWS_EC2_METADATA_DISABLED` is `true`.
async fn from_instance(transport: &Transport) -> Found {
    let source = IMDSv2CredentialProvider::new();
    let asked =
        tokio::time::timeout(limits::METADATA, load_from(transport, "instance metadata", &source)).await;
    asked.unwrap_or_else(|_| Err("the instance metadata service did not answer".into()))
}

async fn from_web_identity(transport: &Transport, role: &str, file: &str, session: Option<&str>) -> Found {
    let source = AssumeRoleWithWebIdentityCredentialProvider::new()
        .with_role_arn(role)
        .with_web_identity_token_file(file)
        .with_role_session_name(session.unwrap_or(SESSION_NAME).into())
        .with_sts_endpoint(transport.settings.endpoint(Service::Sts)?);
    load_from(transport, &format!("the web identity in {file}"), &source).await
}

/// `depth` is the number of `source_profile` links that were followed to reach this profile.
async fn from_profile(transport: &Transport, profile: &Profile, depth: usize) -> Found {
    let name = profile.name();
    let place = format!("the profile `{name}`");
    let keys = load_from(transport, &place, &ProfileCredentialProvider::new().with_profile(name)).await?;
    // In a source profile, keys take precedence over `role_arn`. This lets a profile be its own source.
    if let Some(role) = profile.get("role_arn")
        && (depth == 0 || keys.is_none())
    {
        return Box::pin(from_role(transport, profile, role, depth)).await;
    }
    if keys.is_some() {
        return Ok(keys);
    }
    if let Some(found) =
        load_from(transport, &place, &SSOCredentialProvider::new().with_profile(name)).await?
    {
        return Ok(Some(found));
    }
    if profile.get("login_session").is_some() {
        return Err(format!(
            "the AWS profile `{name}` has login_session, which rollbook cannot use; give another profile \
             `credential_process = aws configure export-credentials --profile {name}`"
        )
        .into());
    }
    if let Some(command) = profile.get("credential_process") {
        let found = from_process(transport, command).await;
        return found
            .map(Some)
            .map_err(|cause| format!("cannot get AWS credentials from {place}: {cause}").into());
    }
    match IDENTITY_SETTINGS.iter().find(|setting| profile.get(setting).is_some()) {
        Some(setting) => {
            Err(format!("the AWS profile `{name}` has {setting}, but lacks the other settings that it needs")
                .into())
        }
        None => Ok(None),
    }
}

/// Runs a `credential_process`. reqsign would find it only in the config file, and would not split it as a shell does.
async fn from_process(transport: &Transport, command: &str) -> Result<Credential, String> {
    let words = shlex::split(command).unwrap_or_default();
    let (program, arguments) =
        words.split_first().ok_or("its credential_process is empty, or has an open quote")?;
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let output =
        transport.context.command_execute(program, &arguments).await.map_err(|error| error.to_string())?;
    if !output.success() {
        return Err(format!(
            "{program} exited with {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        ));
    }
    // No error quotes the output, which is a secret.
    let printed: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let text = |field: &str| printed[field].as_str().map(str::to_owned);
    let (Some(access_key_id), Some(secret_access_key), Some(1)) =
        (text("AccessKeyId"), text("SecretAccessKey"), printed["Version"].as_u64())
    else {
        return Err(format!(
            "{program} printed no JSON with `Version: 1`, `AccessKeyId` and `SecretAccessKey`"
        ));
    };
    let expires_in = text("Expiration").and_then(|time| time.parse().ok());
    Ok(Credential { access_key_id, secret_access_key, session_token: text("SessionToken"), expires_in })
}

async fn from_role(transport: &Transport, profile: &Profile, role: &str, depth: usize) -> Found {
    let refuse = |cause: &str| AwsError::failed(format!("the AWS profile `{}` {cause}", profile.name()));
    let session = profile.get("role_session_name");
    if let Some(file) = profile.get("web_identity_token_file") {
        return from_web_identity(transport, role, file, session).await;
    }
    let source = match (profile.get("source_profile"), profile.get("credential_source")) {
        _ if profile.get("mfa_serial").is_some() => {
            return Err(refuse("has mfa_serial, and rollbook cannot ask for a code: use credential_process"));
        }
        _ if depth >= limits::ROLE_CHAIN => return Err(refuse("is part of a cycle of source profiles")),
        (Some(name), None) => {
            let source = settings::profile(&transport.context, name).await?;
            Some(from_profile(transport, &source, depth + 1).await?.ok_or_else(|| missing_profile(&source))?)
        }
        (None, Some("Environment")) => from_environment(transport).await?,
        (None, Some("EcsContainer")) => from_container(transport).await?,
        (None, Some("Ec2InstanceMetadata")) => from_instance(transport).await?,
        _ => return Err(refuse("needs either a source_profile or a known credential_source")),
    };
    let source = source.ok_or_else(|| refuse("has a credential_source that gives no credentials"))?;
    let input = json!({
        "RoleArn": role,
        "RoleSessionName": session.unwrap_or(SESSION_NAME),
        "ExternalId": profile.get("external_id"),
        "DurationSeconds": profile.get("duration_seconds"),
    });
    let reply = transport.send(&ApiCall::read(Service::Sts, "AssumeRole", input), &source).await?.xml;
    let field = |name| reply.required(&format!("Credentials/{name}")).map(str::to_owned);
    let expiry = field("Expiration")?
        .parse()
        .map_err(|_| refuse("got credentials from STS with an expiry time that cannot be read"))?;
    Ok(Some(Credential {
        access_key_id: field("AccessKeyId")?,
        secret_access_key: field("SecretAccessKey")?,
        session_token: Some(field("SessionToken")?),
        expires_in: Some(expiry),
    }))
}
