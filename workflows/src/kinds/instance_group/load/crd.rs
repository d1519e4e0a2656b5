//! The `crd` strategy, under which another controller replaces the instances.

use super::{GroupReader, Section};
use crate::{
    kinds::instance_group::{definition::*, rules::UpgradeFacts},
    kubernetes::is_domain,
    prelude::*,
};

const RETRIES: u32 = 3;
const MOST_RETRIES: u32 = 100;
const TIMEOUT: Period = Period::seconds(12 * 3600);

pub fn load(reader: &GroupReader, section: &Section) -> Result<CrdStrategy, Problem> {
    let withdraw = reader.settings.get("withdraw").map(|text| text.span);
    refuse("withdraw", withdraw, "under the `crd` strategy, another controller replaces the instances")?;
    let (spec, name, path) = (section.get("spec"), section.get("crdName"), section.get("statusJSONPath"));
    let plural = name.required_text()?.split('.').next().unwrap_or_default().to_owned();
    if !is_domain(&plural) {
        return Err(name
            .problem("is not a type of resource")
            .suggest("write its plural, such as `rollingupgrades`"));
    }
    let fields = path.required_text()?;
    if fields.contains(['[', '{', '*', '/', '~']) {
        return Err(path.problem("is not a path of fields").suggest("write one such as `.status.phase`"));
    }
    let (success, failure) = (section.get("statusSuccessString"), section.get("statusFailureString"));
    if success.required_text()?.eq_ignore_ascii_case(&failure.required_text()?) {
        return Err(failure.problem("is the same as `statusSuccessString`"));
    }
    let retries = section.get("maxRetries").number(0..=MOST_RETRIES);
    let strategy = CrdStrategy {
        template: spec.required_text()?,
        is_confined: reader.is_for_controller && spec.is_own(),
        plural,
        status_pointer: fields
            .split('.')
            .filter(|it| !it.is_empty())
            .map(|field| format!("/{field}"))
            .collect(),
        success: success.required_text()?,
        failure: failure.required_text()?,
        concurrency: match section.get("concurrencyPolicy").word(&["forbid", "replace", "allow"])? {
            Some("replace") => Concurrency::Replace,
            Some("allow") => Concurrency::Allow,
            _ => Concurrency::Forbid,
        },
        max_retries: retries
            .map_err(|it| it.suggest("write how many retries to make before the run waits for you"))?
            .unwrap_or(RETRIES),
        timeout: reader.settings.period(reader.place, "upgrade_timeout", TIMEOUT)?,
    };
    // Only a run knows the real names.
    let GroupReader { name, namespace, .. } = reader;
    let facts = UpgradeFacts {
        cluster: name,
        namespace,
        name,
        sizes: (1, 1),
        image: "ami-0",
        scaling_group: name,
        template: name,
    };
    strategy.render(&facts).map_err(|cause| spec.problem(&format!("cannot be submitted: {cause}")))?;
    Ok(strategy)
}
