//! Reads the answers of Prometheus's query API, and finds each member's series in them.

use crate::prelude::*;

/// One series, with one value for an instant query and several for a range.
pub struct Series {
    pub labels: BTreeMap<String, String>,
    pub values: Vec<f64>,
}

/// A time and a number. The number is text, so that it can be `NaN` or `+Inf`.
type Sample = (f64, String);

#[derive(Deserialize)]
struct Answer {
    data: Data,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Scalar(Sample),
    Vector(Vec<AnsweredSeries>),
    Matrix(Vec<AnsweredSeries>),
}

#[derive(Deserialize)]
struct AnsweredSeries {
    metric: BTreeMap<String, String>,
    value: Option<Sample>,
    #[serde(default)]
    values: Vec<Sample>,
}

/// The series in the outcome of a query, or why there are none.
pub fn series(outcome: &Outcome) -> Result<Vec<Series>, String> {
    let empty = "the query's result is empty: Prometheus has no such samples now, a name is misspelt, or the query filters with a comparison such as `> 1`";
    Some(any_series(outcome)?).filter(|series| !series.is_empty()).ok_or_else(|| empty.into())
}

/// The series in the outcome of a query whose result may be empty.
pub fn any_series(outcome: &Outcome) -> Result<Vec<Series>, String> {
    let body = match outcome {
        Outcome::Done(output) => &output.stdout,
        Outcome::Failed { error, output, .. } => {
            let answer = serde_json::from_str::<Value>(&output.stdout).unwrap_or_default();
            let said = answer["error"].as_str().map(|said| format!(": {said}")).unwrap_or_default();
            return Err(format!("{}{said}", without_query(error)));
        }
        other => return Err(other.error_message()),
    };
    let Answer { data, warnings } = serde_json::from_str(body)
        .map_err(|error| format!("the answer is not the result of a query: {error}"))?;
    let number = |(_, text): Sample| text.parse().unwrap_or(f64::NAN);
    let read = |AnsweredSeries { metric, value, values }| Series {
        labels: metric,
        values: value.into_iter().chain(values).map(number).collect(),
    };
    let series = match data {
        Data::Scalar(sample) => vec![Series { labels: BTreeMap::new(), values: vec![number(sample)] }],
        Data::Vector(series) | Data::Matrix(series) => series.into_iter().map(read).collect(),
    };
    // A warning is how Prometheus says that it has left something out, such as what a remote store did not send.
    match warnings.first() {
        Some(warning) => Err(format!("the result may be incomplete: {warning}")),
        None => Ok(series),
    }
}

/// An error without the query in its URL, which is long and in a range query differs each time.
fn without_query(error: &str) -> String {
    let parts = error.split_once("?query=").and_then(|(start, rest)| Some((start, rest.split_once(": ")?.1)));
    parts.map_or(error.to_owned(), |(start, cause)| format!("{start}: {cause}"))
}

impl Series {
    /// Its labels, as Prometheus prints them.
    pub fn name(&self) -> String {
        let labels = self.labels.iter().filter(|(name, _)| *name != "__name__");
        match Vec::from_iter(labels.map(|(name, value)| format!("{name}={value:?}"))).join(", ") {
            labels if labels.is_empty() => "the value".into(),
            labels => format!("{{{labels}}}"),
        }
    }
}

/// Series, by their value of the label that names a member.
pub struct SeriesByMember<'a> {
    label: &'a str,
    by_value: HashMap<&'a str, Vec<&'a Series>>,
    /// By that value without its port, as the label `instance` has one.
    by_host: HashMap<&'a str, Vec<&'a Series>>,
}

impl<'a> SeriesByMember<'a> {
    pub fn new(series: &'a [Series], label: &'a str) -> Self {
        let mut index = Self { label, by_value: HashMap::new(), by_host: HashMap::new() };
        for (series, value) in series.iter().filter_map(|series| Some((series, series.labels.get(label)?))) {
            index.by_value.entry(value).or_default().push(series);
            if let Some((host, _)) = value.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
                index.by_host.entry(host).or_default().push(series);
            }
        }
        index
    }

    /// The series whose label is the member's id, or else its field of the label's name. Either may have a port added.
    pub fn of(&self, member: &Member) -> &[&'a Series] {
        let named = |name: &str| self.by_value.get(name).or_else(|| self.by_host.get(name));
        let found = named(&member.id).or_else(|| named(&member.text(self.label)?));
        found.map_or(&[], Vec::as_slice)
    }
}
