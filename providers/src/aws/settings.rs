//! Reads the region, the endpoints and the retry count from the environment and the profile.

use reqsign_aws_v4::{Profile, SharedConfig};
use reqsign_core::Context;
use rollbook_engine::Retry;
use rollbook_workflows::aws::Access;
use url::Url;

use super::{
    credentials::IDENTITY_SETTINGS,
    error::{AwsError, Result},
    limits,
    service::{Partition, Service},
};

pub struct Settings {
    pub profile: Profile,
    pub region: String,
    pub retry: Retry,
    /// Indexed by service. An endpoint has no trailing slash.
    endpoints: Vec<Result<String>>,
}

impl Settings {
    pub async fn load(context: &Context, access: &Access) -> Result<Self> {
        let named = || context.env_var("AWS_PROFILE").or_else(|| context.env_var("AWS_DEFAULT_PROFILE"));
        let name = access.profile.clone().or_else(named);
        let profile = profile(context, name.as_deref().unwrap_or("default")).await?;
        let region = access.region.as_deref().or(profile.region()).map(str::to_owned);
        let region = region.ok_or("no AWS region is set: set AWS_REGION, or `region` in the profile")?;
        if !Access::is_region(&region) {
            return Err(format!("`{region}` is not the name of an AWS region").into());
        }
        let sources = Sources { context, profile: &profile, services: services(context, &profile).await? };
        let attempts = match sources.get("max_attempts") {
            Some(text) => text.parse().ok().filter(|count| *count > 0).ok_or_else(|| {
                format!("AWS_MAX_ATTEMPTS or max_attempts is `{text}`, and must be 1 or more")
            })?,
            None => limits::RETRY.attempts,
        };
        let endpoints = Service::ALL.map(|service| sources.endpoint(service, &region)).into();
        Ok(Self { profile, region, retry: Retry { attempts, ..limits::RETRY }, endpoints })
    }

    pub fn endpoint(&self, service: Service) -> Result<String> {
        self.endpoints[service as usize].clone()
    }
}

pub async fn profile(context: &Context, name: &str) -> Result<Profile> {
    SharedConfig::new().with_profile(name).load(context).await.map_err(unreadable)
}

/// The section that the profile's `services` names.
async fn services(context: &Context, profile: &Profile) -> Result<Option<Profile>> {
    let Some(name) = profile.get("services") else { return Ok(None) };
    config_section(context, &format!("services {name}")).await.map(Some)
}

/// The path of the config file or the credentials file.
fn path(context: &Context, variable: &str, name: &str) -> String {
    context.env_var(variable).unwrap_or_else(|| format!("~/.aws/{name}"))
}

/// reqsign can look up a section by its exact name only in a credentials file, so the config is read as one.
async fn config_section(context: &Context, name: &str) -> Result<Profile> {
    let section = SharedConfig::new().with_credentials_file(path(context, "AWS_CONFIG_FILE", "config"));
    section.with_profile(name).load(context).await.map_err(unreadable)
}

/// Fails if the files may name an identity that reqsign has passed over: it takes a file that it cannot read for an empty
/// one, and does not know the heading `[profile default]`.
pub async fn check_no_identity_is_hidden(context: &Context) -> Result<()> {
    for (variable, name) in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")] {
        let Some(path) = context.expand_home_dir(&path(context, variable, name)) else { continue };
        if std::path::Path::new(&path).exists() {
            context.file_read(&path).await.map_err(unreadable)?;
        }
    }
    let section = config_section(context, "profile default").await?;
    if IDENTITY_SETTINGS.iter().any(|setting| section.get(setting).is_some()) {
        return Err("the AWS config file has the heading `[profile default]`; write `[default]`".into());
    }
    Ok(())
}

fn unreadable(error: reqsign_core::Error) -> AwsError {
    AwsError::failed(format!("cannot read the AWS config and credentials files: {error}"))
}

struct Sources<'a> {
    context: &'a Context,
    profile: &'a Profile,
    services: Option<Profile>,
}

impl Sources<'_> {
    fn variable(&self, key: &str) -> Option<String> {
        self.context.env_var(&format!("AWS_{}", key.to_uppercase()))
    }

    fn get(&self, key: &str) -> Option<String> {
        self.variable(key).or_else(|| self.profile.get(key).map(str::to_owned))
    }

    fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn configured(&self, service: Service) -> Option<String> {
        if self.is_on("ignore_configured_endpoint_urls") {
            return None;
        }
        let of_section = || {
            let lines = self.services.as_ref()?.get(service.setting())?.lines();
            let mut pairs = lines.filter_map(|line| line.split_once('='));
            pairs.find(|(key, _)| key.trim() == "endpoint_url").map(|(_, url)| url.trim().to_owned())
        };
        self.variable(&format!("endpoint_url_{}", service.setting()))
            .or_else(|| self.variable("endpoint_url"))
            .or_else(of_section)
            .or_else(|| self.get("endpoint_url"))
    }

    fn endpoint(&self, service: Service, region: &str) -> Result<String> {
        let variable = format!("AWS_ENDPOINT_URL_{}", service.setting().to_uppercase());
        if let Some(text) = self.configured(service) {
            let is_plain = |url: &Url| {
                matches!(url.scheme(), "http" | "https")
                    && !url.authority().contains('@')
                    && url.query().or(url.fragment()).is_none()
            };
            // The error does not quote the URL, which may hold a password.
            let url = Url::parse(&text).ok().filter(is_plain).ok_or_else(|| {
                format!(
                    "{variable}, AWS_ENDPOINT_URL or the profile's endpoint_url must be \
                     http:// or https:// and a host, with no user and no query"
                )
            })?;
            return Ok(url.as_str().trim_end_matches('/').into());
        }
        match ["use_fips_endpoint", "use_dualstack_endpoint"].into_iter().find(|key| self.is_on(key)) {
            Some(key) => Err(format!("{key} is not supported: name the endpoint in {variable}").into()),
            None => Ok(format!("https://{}", Partition::of(region).host(service, region))),
        }
    }
}

#[cfg(test)]
mod tests {
    use reqsign_core::StaticEnv;

    use super::*;
    use crate::aws::platform::Platform;

    const CONFIG: &str = "\
[profile lab]
region = eu-north-1
endpoint_url = http://profile/
services = local
[services local]
auto_scaling =
  endpoint_url = http://section
";

    /// Only reads a file: the context has no network.
    async fn load(variables: &[(&str, &str)]) -> Result<Settings> {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), CONFIG).unwrap();
        let envs = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let env = StaticEnv { home_dir: Some(home.path().into()), envs };
        let context = Context::new().with_file_read(Platform::default()).with_env(env);
        Settings::load(&context, &Access::default()).await
    }

    #[tokio::test]
    async fn variables_win_over_the_profile_and_a_service_over_all_services() {
        let lab = ("AWS_PROFILE", "lab");
        let all = ("AWS_ENDPOINT_URL", "http://all");
        let one = ("AWS_ENDPOINT_URL_AUTO_SCALING", "http://one:81/path/");
        let ignore = ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true");
        for (variables, scaling, ec2) in [
            (&[lab][..], "http://section", "http://profile"),
            (&[lab, all], "http://all", "http://all"),
            (&[lab, all, one], "http://one:81/path", "http://all"),
            (
                &[lab, all, ignore, ("AWS_REGION", "us-west-2")],
                "https://autoscaling.us-west-2.amazonaws.com",
                "https://ec2.us-west-2.amazonaws.com",
            ),
        ] {
            let settings = load(variables).await.unwrap();
            assert_eq!(settings.endpoint(Service::AutoScaling).unwrap(), scaling);
            assert_eq!(settings.endpoint(Service::Ec2).unwrap(), ec2);
        }
    }

    #[tokio::test]
    async fn a_setting_that_cannot_be_followed_is_refused_by_name() {
        let region = ("AWS_REGION", "us-east-1");
        for (variables, cause) in [
            (&[][..], "set AWS_REGION"),
            (&[("AWS_REGION", "a.b/")], "not the name of an AWS region"),
            (&[region, ("AWS_MAX_ATTEMPTS", "0")], "AWS_MAX_ATTEMPTS"),
            (&[region, ("AWS_ENDPOINT_URL", "localhost:1")], "must be http://"),
            (&[region, ("AWS_USE_FIPS_ENDPOINT", "true")], "name the endpoint in AWS_ENDPOINT_URL_EC2"),
        ] {
            let error = load(variables).await.and_then(|loaded| loaded.endpoint(Service::Ec2)).unwrap_err();
            assert!(error.message.contains(cause), "{}", error.message);
        }
    }
}
