//! A client for one AWS account and region.

use reqsign_aws_v4::Credential;
use reqsign_core::SigningCredential;
use rollbook_workflows::aws::{Access, Account, Accounts};
use tokio::{sync::Mutex, time::Instant};

use super::{
    call::ApiCall,
    credentials,
    error::{AwsError, Delivery, Result},
    limits,
    platform::Platform,
    service::Service,
    settings::Settings,
    transport::{ReplyBody, Transport},
    xml::Xml,
};
use crate::prelude::*;

/// Error codes that mean that the credentials are no longer valid.
const EXPIRED_CODES: [&str; 6] = [
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "RequestExpired",
    "UnrecognizedClientException",
];

/// Makes clients, and caches the credentials of this process.
#[derive(Default)]
pub struct Aws {
    pub platform: Platform,
    identities: std::sync::Mutex<HashMap<Access, Slot>>,
}

type Slot = Arc<Mutex<Option<Arc<Identity>>>>;

/// Credentials, with the account that STS says they belong to.
struct Identity {
    transport: Transport,
    credential: Credential,
    account: Account,
    since: Instant,
}

/// Sends calls. It loads credentials on first use, and reloads them before they expire.
pub struct Client {
    platform: Platform,
    access: Access,
    expected: Option<Account>,
    identity: Slot,
}

impl Aws {
    /// If `expected` is given, the client refuses to call any other account or region.
    pub fn client(&self, access: &Access, expected: Option<&Account>) -> Client {
        let identity = lock(&self.identities).entry(access.clone()).or_default().clone();
        let (platform, access, expected) = (self.platform.clone(), access.clone(), expected.cloned());
        Client { platform, access, expected, identity }
    }

    /// Records in a run's `accounts` which account `access` leads to. An error says why the run must wait.
    ///
    /// A transient error does not hold up a run that has recorded its account already, because every client
    /// checks the account again before it sends a call.
    pub async fn identify(&self, access: &Access, accounts: &mut Accounts) -> Result<(), String> {
        let client = self.client(access, accounts.get(access));
        let timed_out = || {
            AwsError::transient(
                Delivery::NotSent,
                "timed out while finding out which AWS account the credentials are for",
            )
        };
        match timeout(limits::IDENTIFY, client.account()).await.unwrap_or_else(|_| Err(timed_out())) {
            Ok(account) => accounts.pin(access, &account),
            Err(error) if error.is_transient && client.expected.is_some() => {}
            Err(error) => return Err(error.message),
        }
        Ok(())
    }
}

impl Client {
    /// The account and region that this client's calls go to.
    pub async fn account(&self) -> Result<Account> {
        Ok(self.identity().await?.account.clone())
    }

    /// Calls a Query service. Returns the reply's `…Result` element, or the root element for EC2.
    pub async fn query(&self, call: &ApiCall) -> Result<Xml> {
        Ok(self.send(call).await?.xml)
    }

    /// Calls SSM or EKS.
    pub async fn json(&self, call: &ApiCall) -> Result<Value> {
        Ok(self.send(call).await?.json)
    }

    /// The items of the list at `path`, from all pages of a Query service's listing.
    pub async fn list(&self, call: &ApiCall, path: &str) -> Result<Vec<Xml>> {
        let (element, parameter) = call.service.paging();
        let (mut call, mut items, mut tokens) = (call.clone(), Vec::new(), HashSet::new());
        loop {
            let page = self.query(&call).await?;
            items.extend(page.items(path).cloned());
            match page.text(element) {
                "" => return Ok(items),
                token if tokens.insert(token.to_owned()) => call.input[parameter] = token.into(),
                _ => {
                    return Err(format!(
                        "{call}: AWS returned the same page token twice, so the list would never end"
                    )
                    .into());
                }
            }
        }
    }

    /// The EC2 instances that `DescribeInstances` lists for `input`.
    pub async fn instances(&self, input: Value) -> Result<Vec<Xml>> {
        let call = ApiCall::read(Service::Ec2, "DescribeInstances", input);
        let reservations = self.list(&call, "reservationSet").await?;
        Ok(reservations.iter().flat_map(|reservation| reservation.items("instancesSet")).cloned().collect())
    }

    /// The Auto Scaling groups that `DescribeAutoScalingGroups` lists for `input`.
    pub async fn scaling_groups(&self, input: Value) -> Result<Vec<Xml>> {
        let call = ApiCall::read(Service::AutoScaling, "DescribeAutoScalingGroups", input);
        self.list(&call, "AutoScalingGroups").await
    }

    async fn send(&self, call: &ApiCall) -> Result<ReplyBody> {
        let identity = self.identity().await?;
        let result = Box::pin(identity.transport.send(call, &identity.credential)).await;
        if result.as_ref().is_err_and(|error| EXPIRED_CODES.contains(&&*error.code)) {
            *self.identity.lock().await = None;
        }
        result
    }

    async fn identity(&self) -> Result<Arc<Identity>> {
        let mut slot = self.identity.lock().await;
        let not_sent = |error| AwsError { code: String::new(), delivery: Delivery::NotSent, ..error };
        let is_expected =
            |identity: &Identity| self.expected.as_ref().is_none_or(|known| *known == identity.account);
        let identity = match slot.take().filter(|identity| identity.is_fresh() && is_expected(identity)) {
            Some(identity) => identity,
            // Even if the call to STS was delivered, the caller's own call has not been sent.
            None => Arc::new(Box::pin(self.load_identity()).await.map_err(not_sent)?),
        };
        *slot = Some(identity.clone());
        match &self.expected {
            Some(expected) if !is_expected(&identity) => {
                let found = format!("the credentials and the region lead to AWS {}", identity.account);
                Err(format!("{found}, but this run expects {expected}; check AWS_PROFILE and AWS_REGION")
                    .into())
            }
            _ => Ok(identity),
        }
    }

    async fn load_identity(&self) -> Result<Identity> {
        let context = self.platform.context();
        let settings = Settings::load(&context, &self.access).await?;
        let transport = Transport { platform: self.platform.clone(), context, settings };
        let credential = credentials::find(&transport, &self.access).await?;
        let call = ApiCall::read(Service::Sts, "GetCallerIdentity", json!({}));
        let id = transport.send(&call, &credential).await?.xml.required("Account")?.into();
        let account = Account { id, region: transport.settings.region.clone() };
        Ok(Identity { transport, credential, account, since: Instant::now() })
    }
}

impl Identity {
    fn is_fresh(&self) -> bool {
        self.credential.is_valid()
            && (self.credential.expires_in.is_some() || self.since.elapsed() < limits::CREDENTIALS_AGE)
    }
}
