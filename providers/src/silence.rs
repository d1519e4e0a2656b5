//! Silences in Alertmanager.
//!
//! Alertmanager makes a new silence of every POST, and takes no id from its client. So a step's silence is known by its
//! comment, and every operation begins by looking for it.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use rollbook_workflows::effect::{SilenceOperation, SilenceRequest};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use url::form_urlencoded::Serializer;

use crate::{network::HttpCall, prelude::*};

/// How long a silence stays after its work is done, for Prometheus to see that and resolve the alerts. With its
/// defaults, a scrape and an evaluation take up to two minutes.
const TIME_TO_RESOLVE: Duration = Duration::from_secs(180);
const RESOLVE_POLL: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Silence {
    id: String,
    comment: String,
    /// Kept as text, since an extension only keeps the id if it has the very same start.
    starts_at: String,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Alert {
    labels: BTreeMap<String, String>,
    starts_at: DateTime<Utc>,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    state: String,
    #[serde(default)]
    silenced_by: Vec<String>,
}

#[derive(Deserialize)]
struct Saved {
    #[serde(rename = "silenceID")]
    id: String,
}

pub async fn send(request: &SilenceRequest, context: Context<'_>) -> Report {
    let done = Alertmanager { request, context }.operate().await;
    done.map_or_else(|report| report, |stdout| End::Done.with(Output { stdout, ..Output::default() }))
}

struct Alertmanager<'a> {
    request: &'a SilenceRequest,
    context: Context<'a>,
}

impl Alertmanager<'_> {
    async fn operate(&self) -> Result<String, Report> {
        let mut own: Vec<Silence> = self.call("GET", &format!("silences?{}", self.filter()), None).await?;
        own.retain(|silence| silence.comment == self.request.comment && silence.status.state != "expired");
        // If there are two, every operation keeps the same one.
        own.sort_by(|a, b| a.id.cmp(&b.id));
        let kept = match self.request.operation {
            SilenceOperation::Set => Some(self.save(own.first()).await?),
            SilenceOperation::Renew => match own.first() {
                Some(silence) => Some(self.extend(silence).await?),
                None => return Ok(self.request.comment.clone()),
            },
            SilenceOperation::EndOnceResolved if let Some(silence) = own.first() => {
                self.await_resolved(silence).await?;
                None
            }
            SilenceOperation::End | SilenceOperation::EndOnceResolved => None,
        };
        for silence in own.iter().filter(|silence| Some(&silence.id) != kept.as_ref()) {
            self.delete(&silence.id).await?;
        }
        Ok(String::new())
    }

    /// Narrows a listing by the labels whose values every version of Alertmanager parses alike.
    fn filter(&self) -> String {
        let is_plain =
            |text: &str, others: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
        let plain =
            self.request.labels.iter().filter(|(name, value)| is_plain(name, "_") && is_plain(value, "_-.:"));
        Serializer::new(String::new())
            .extend_pairs(plain.map(|(name, value)| ("filter", format!("{name}=\"{value}\""))))
            .finish()
    }

    /// Makes a silence last for a lease from now, or makes a new one. Returns its id.
    async fn save(&self, existing: Option<&Silence>) -> Result<String, Report> {
        let (now, SilenceRequest { labels, comment, lease, .. }) = (Utc::now(), self.request);
        let text = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let matchers =
            labels.iter().map(|(name, value)| json!({"name": name, "value": value, "isRegex": false}));
        // Alertmanager moves a start in the past to its own present, so the silence applies even if our clock is ahead.
        let start =
            existing.map_or_else(|| text(now - TimeDelta::hours(1)), |silence| silence.starts_at.clone());
        let mut body = json!({
            "matchers": Vec::from_iter(matchers), "startsAt": start, "endsAt": text(now + *lease),
            "createdBy": "rollbook", "comment": comment,
        });
        if let Some(silence) = existing {
            body["id"] = silence.id.as_str().into();
        }
        Ok(self.call::<Saved>("POST", "silences", Some(&body.to_string())).await?.id)
    }

    /// Like [`Self::save`], but a silence that has ended since it was listed stays ended.
    async fn extend(&self, silence: &Silence) -> Result<String, Report> {
        let id = self.save(Some(silence)).await?;
        if id != silence.id {
            self.delete(&id).await?;
        }
        Ok(silence.id.clone())
    }

    /// Waits until no alert that began under the silence is firing, since it would page as soon as the silence ends.
    async fn await_resolved(&self, silence: &Silence) -> Result<(), Report> {
        let start = silence.starts_at.parse::<DateTime<Utc>>().unwrap_or_default();
        let lease = Duration::from(self.request.lease);
        let (began, mut extended) = (Instant::now(), None::<Instant>);
        while began.elapsed() < TIME_TO_RESOLVE.min(lease) {
            let alerts: Vec<Alert> = self.call("GET", &format!("alerts?{}", self.filter()), None).await?;
            let mut firing = alerts
                .iter()
                .filter(|alert| alert.starts_at >= start && alert.status.silenced_by.contains(&silence.id));
            let Some(alert) = firing.next() else { break };
            let name = alert.labels.get("alertname").map_or("an alert", String::as_str);
            self.context.show(&format!("waiting for {name} to resolve, so that it pages nobody"));
            if extended.is_none_or(|at| at.elapsed() > lease / 2) {
                self.extend(silence).await?;
                extended = Some(Instant::now());
            }
            self.context.stop.run_until_cancelled(sleep(RESOLVE_POLL)).await.ok_or(End::Stopped)?;
        }
        Ok(())
    }

    async fn delete(&self, id: &str) -> Result<(), Report> {
        self.exchange("DELETE", &format!("silence/{id}"), None).await.map(drop)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<&str>,
    ) -> Result<T, Report> {
        let answer = self.exchange(method, path, body).await?;
        Ok(serde_json::from_slice(&answer)
            .map_err(|error| End::failed(format!("the answer is not Alertmanager's: {error}")))?)
    }

    async fn exchange(&self, method: &str, path: &str, body: Option<&str>) -> Result<Vec<u8>, Report> {
        let url = &format!("{}/api/v2/{path}", self.request.url);
        let headers =
            &[&self.request.headers[..], &[("Content-Type".into(), "application/json".into())]].concat();
        let call = HttpCall {
            method,
            url,
            headers,
            body,
            expect: &[],
            purpose: Purpose::Check,
            whole: true,
            socket: None,
        };
        let mut report = self.context.host.http.send(&call, self.context.request.timeout, self.context).await;
        match report.end {
            End::Done => return Ok(report.listing),
            // An earlier request of this operation may have been sent.
            End::NotStarted => report.end = End::Stopped,
            // Alertmanager gives its reason as the body.
            _ => report.output.stderr = std::mem::take(&mut report.output.stdout),
        }
        Err(report)
    }
}
