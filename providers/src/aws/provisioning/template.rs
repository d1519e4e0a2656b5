//! Launch templates and their versions.

use std::cmp::Reverse;

use rollbook_workflows::kinds::instance_group::resources::{Found, FoundTemplate, Shift, TemplateVersion};

use super::{
    AwsTask,
    converge::{ErrorRules, Fetch, Observed, OnError::*, Pattern::*, await_settled, retry_write},
    convert::{as_request, number, tag_list, tags_at},
};
use crate::{
    aws::{ApiCall, AwsError, Result, Service::Ec2, Xml, limits, none_if},
    prelude::*,
};

const NO_NAME: &str = "InvalidLaunchTemplateName.NotFoundException";
const NO_ID: &str = "InvalidLaunchTemplateId.NotFound";

const VERSIONS_RULES: ErrorRules =
    &[(Code(NO_ID), RetryLag), (Code("InvalidLaunchTemplateId.VersionNotFound"), RetryLag)];

fn write(action: &'static str, input: Value) -> ApiCall {
    ApiCall::write(Ec2, action, input).idempotent()
}

/// Converts the name of a launch template field from its spelling in replies to its spelling in requests.
fn request_name(name: &str) -> String {
    let name = match name {
        "licenseSet" => "licenseSpecification",
        "groupSet" => "securityGroupId",
        name => name.strip_suffix("Set").unwrap_or(name),
    };
    let mut letters = name.chars();
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
}

/// The description that identifies a version's data. It counts as empty if it was copied from a version with
/// another image or instance type.
fn mark(version: &Xml) -> String {
    let [image, kind] =
        ["imageId", "instanceType"].map(|name| version.text(&format!("launchTemplateData/{name}")));
    let description = version.text("versionDescription");
    let is_own = description.starts_with(&TemplateVersion::mark_prefix(image, kind));
    if is_own { description.into() } else { String::new() }
}

/// The newest version with this mark.
pub fn marked(found: &FoundTemplate, wanted: &str) -> Option<u64> {
    found.marks.iter().rfind(|(_, mark)| !mark.is_empty() && *mark == wanted).map(|(number, _)| *number)
}

fn default_of(found: &FoundTemplate) -> Option<u64> {
    found.default.numbers.map(|(number, _)| number)
}

impl AwsTask<'_> {
    pub(super) async fn template(&self, name: &str) -> Result<Option<Observed<FoundTemplate>>> {
        let call = ApiCall::read(Ec2, "DescribeLaunchTemplates", json!({"LaunchTemplateName": [name]}));
        let listed = none_if(NO_NAME, self.aws.list(&call, "launchTemplates").await)?.unwrap_or_default();
        let Some(template) = listed.first() else { return Ok(None) };
        let id = template.required("launchTemplateId")?;
        let input = json!({"LaunchTemplateId": id, "MaxResults": limits::TEMPLATE_VERSIONS});
        let call = ApiCall::read(Ec2, "DescribeLaunchTemplateVersions", input);
        let Some(versions) = none_if(NO_ID, self.aws.list(&call, "launchTemplateVersionSet").await)? else {
            return Ok(None);
        };
        let marks = versions.iter().map(|version| Ok((number(version, "versionNumber")?, mark(version))));
        let marks: BTreeMap<u64, String> = marks.collect::<Result<_>>()?;
        let wanted = template.text("defaultVersionNumber");
        let default = versions.iter().find(|version| version.text("defaultVersion") == "true");
        // The two listings lag independently. A template that only one of them shows counts as absent.
        let Some(default) = default.or(versions.iter().find(|it| it.text("versionNumber") == wanted)) else {
            return Ok(None);
        };
        let data = default.get("launchTemplateData").map(|data| as_request(data, request_name));
        let default = TemplateVersion {
            mark: mark(default),
            data: data.unwrap_or_default(),
            numbers: Some(number(default, "versionNumber")?).zip(marks.keys().max().copied()),
        };
        let state = FoundTemplate { id: id.into(), default, marks };
        Ok(Some(Observed { tags: tags_at(template, "tagSet"), is_deleting: false, state }))
    }

    pub(super) async fn find_template(&self) -> Result<Found<FoundTemplate>> {
        let (owner, mut templates) = (&self.request.site.owner, Vec::new());
        for name in owner.names(None) {
            templates.extend(self.template(&name).await?.map(|seen| (name, seen.tags, seen.state)));
        }
        owner.sort(templates).map_err(AwsError::failed)
    }

    pub(super) async fn change_template(
        &self,
        name: &str,
        shift: &Shift<Option<TemplateVersion>>,
    ) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.template(name));
        let template = self.resource(format!("launch template {name}"), fetch);
        let Some(wanted) = &shift.to else {
            if let Some(seen) = template.before_removal().await? {
                let delete = write("DeleteLaunchTemplate", json!({"LaunchTemplateId": seen.state.id}));
                self.apply(delete, &[(Code(NO_ID), Ignore), (Code(NO_NAME), Ignore)]).await?;
            }
            return template.removed().await;
        };
        let Some(former) = &shift.from else {
            let tags = json!({"ResourceType": "launch-template", "Tag": tag_list(&template.owner.tags)});
            let input = json!({
                "LaunchTemplateName": name,
                "VersionDescription": wanted.mark,
                "LaunchTemplateData": wanted.data,
                "TagSpecification": [tags],
                "ClientToken": self.token("template"),
            });
            let rules = &[(Code("InvalidLaunchTemplateName.AlreadyExistsException"), Ignore)];
            let creation = self.apply(write("CreateLaunchTemplate", input), rules);
            return template.create(Box::pin(creation)).await;
        };
        let found = template.existing().await?;
        let version = self.version_for(&found, wanted).await?;
        self.set_default_version(name, |_| Some(version)).await?;
        // Only a rollback sets `numbers`. A rollback also deletes the versions that its run had added.
        let Some((_, highest)) = wanted.numbers else { return Ok(()) };
        let marks = template.existing().await?.marks;
        let is_added =
            |(number, mark): &(u64, String)| *number > highest && *number != version && *mark == former.mark;
        let added = marks.into_iter().filter(is_added).map(|(number, _)| number);
        self.delete_versions(&found.id, added.collect()).await
    }

    /// Makes the version that `choose` gives the template's default.
    pub(super) async fn set_default_version(
        &self,
        name: &str,
        choose: impl FnOnce(&FoundTemplate) -> Option<u64>,
    ) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.template(name));
        let template = self.resource(format!("launch template {name}"), fetch);
        let found = template.existing().await?;
        let version =
            choose(&found).ok_or_else(|| format!("launch template {name} has lost its new version"))?;
        let input = json!({"LaunchTemplateId": found.id, "SetDefaultVersion": version});
        self.apply(write("ModifyLaunchTemplate", input), VERSIONS_RULES).await?;
        template.await_change(|found| default_of(found) == Some(version)).await
    }

    /// Returns the number of a version with the wanted data, and creates that version if there is none.
    async fn version_for(&self, found: &FoundTemplate, wanted: &TemplateVersion) -> Result<u64> {
        let same = wanted.numbers.map(|(number, _)| number).filter(|number| found.marks.contains_key(number));
        if let Some(number) = same.or(marked(found, &wanted.mark)) {
            return Ok(number);
        }
        let input = json!({
            "LaunchTemplateId": found.id,
            "VersionDescription": Some(&wanted.mark).filter(|mark| !mark.is_empty()),
            "LaunchTemplateData": wanted.data,
            "ClientToken": self.token("version"),
        });
        let call = write("CreateLaunchTemplateVersion", input);
        let reply = retry_write(&|| Box::pin(self.aws.query(&call)), VERSIONS_RULES).await?;
        number(&reply.unwrap_or_default(), "launchTemplateVersion/versionNumber")
    }

    pub(super) async fn retain_versions(&self, name: &str, keep: usize, former: Option<u64>) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.template(name));
        let found = self.resource(format!("launch template {name}"), fetch).existing().await?;
        let mut numbers: Vec<u64> = found.marks.keys().copied().collect();
        numbers.sort_by_key(|&number| {
            Reverse((Some(number) == default_of(&found), Some(number) == former, number))
        });
        self.delete_versions(&found.id, numbers.into_iter().skip(keep).collect()).await?;
        await_settled(fetch, |seen| seen.as_ref().is_none_or(|seen| seen.state.marks.len() <= keep)).await
    }

    async fn delete_versions(&self, id: &str, numbers: Vec<u64>) -> Result<()> {
        for numbers in numbers.chunks(limits::TEMPLATE_VERSIONS) {
            let input = json!({"LaunchTemplateId": id, "LaunchTemplateVersion": numbers});
            let call = write("DeleteLaunchTemplateVersions", input);
            let reply = self.aws.query(&call).await?;
            let mut kept = reply.items("unsuccessfullyDeletedLaunchTemplateVersionSet");
            if let Some(kept) =
                kept.find(|it| it.text("responseError/code") != "launchTemplateVersionDoesNotExist")
            {
                let (number, cause) = (kept.text("versionNumber"), kept.text("responseError/message"));
                return Err(format!("{call}: version {number} was not deleted: {cause}").into());
            }
        }
        Ok(())
    }
}
