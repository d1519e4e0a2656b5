//! Launch templates and their versions.

use std::cmp::Reverse;

use rollbook_workflows::kinds::instance_group::resources::{Found, FoundTemplate, LaunchTemplate, Shift};
use serde_json::{Value, json};

use super::{
    Session,
    converge::{Look, Refusal, Refusals, Seen, insist, settle},
    wire::{as_request, number, tag_list, tags_at},
};
use crate::aws::{Answer, Call, Fault, Service::Ec2, Xml, limits, unless};

const NO_NAME: &str = "InvalidLaunchTemplateName.NotFoundException";
const NO_ID: &str = "InvalidLaunchTemplateId.NotFound";

const OF_VERSIONS: Refusals =
    &[(NO_ID, Refusal::Early), ("InvalidLaunchTemplateId.VersionNotFound", Refusal::Early)];

fn write(action: &'static str, input: Value) -> Call {
    Call::write(Ec2, action, input).idempotent()
}

/// The name that a field of a template's data has in a request.
fn request_name(name: &str) -> String {
    let name = match name {
        "licenseSet" => "licenseSpecification",
        "groupSet" => "securityGroupId",
        name => name.strip_suffix("Set").unwrap_or(name),
    };
    let mut letters = name.chars();
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
}

/// A description that was copied to a version with another image or type does not count.
fn mark(version: &Xml) -> String {
    let [image, kind] =
        ["imageId", "instanceType"].map(|name| version.text(&format!("launchTemplateData/{name}")));
    let description = version.text("versionDescription");
    if description.starts_with(&LaunchTemplate::mark_prefix(image, kind)) {
        description.into()
    } else {
        String::new()
    }
}

fn default_of(found: &FoundTemplate) -> Option<u64> {
    found.default.numbers.map(|(number, _)| number)
}

impl Session<'_> {
    pub(super) async fn template(&self, name: &str) -> Answer<Option<Seen<FoundTemplate>>> {
        let call = Call::read(Ec2, "DescribeLaunchTemplates", json!({"LaunchTemplateName": [name]}));
        let listed = unless(NO_NAME, self.aws.list(&call, "launchTemplates").await)?.unwrap_or_default();
        let Some(template) = listed.first() else { return Ok(None) };
        let id = template.required("launchTemplateId")?;
        let input = json!({"LaunchTemplateId": id, "MaxResults": limits::TEMPLATE_VERSIONS});
        let call = Call::read(Ec2, "DescribeLaunchTemplateVersions", input);
        let Some(versions) = unless(NO_ID, self.aws.list(&call, "launchTemplateVersionSet").await)? else {
            return Ok(None);
        };
        let marks = versions.iter().map(|version| Ok((number(version, "versionNumber")?, mark(version))));
        let marks: std::collections::BTreeMap<u64, String> = marks.collect::<Answer<_>>()?;
        let wanted = template.text("defaultVersionNumber");
        let default = versions.iter().find(|version| version.text("defaultVersion") == "true");
        // The two listings lag apart, and a template of which only one has heard is not there yet.
        let Some(default) = default.or(versions.iter().find(|it| it.text("versionNumber") == wanted)) else {
            return Ok(None);
        };
        let default = LaunchTemplate {
            mark: mark(default),
            data: default
                .get("launchTemplateData")
                .map(|data| as_request(data, request_name))
                .unwrap_or_default(),
            numbers: Some(number(default, "versionNumber")?).zip(marks.keys().max().copied()),
        };
        let state = FoundTemplate { id: id.into(), default, marks };
        Ok(Some(Seen { tags: tags_at(template, "tagSet"), is_leaving: false, state }))
    }

    pub(super) async fn find_template(&self) -> Answer<Found<FoundTemplate>> {
        let (owner, mut templates) = (&self.request.site.owner, Vec::new());
        for name in owner.names(None) {
            templates.extend(self.template(&name).await?.map(|seen| (name, seen.tags, seen.state)));
        }
        owner.sort(templates).map_err(Fault::failed)
    }

    pub(super) async fn change_template(
        &self,
        name: &str,
        shift: &Shift<Option<LaunchTemplate>>,
    ) -> Answer<()> {
        let look: Look<_> = &|| Box::pin(self.template(name));
        let template = self.resource(format!("launch template {name}"), look);
        let Some(wanted) = &shift.to else {
            if let Some(seen) = template.before_removal().await? {
                let delete = write("DeleteLaunchTemplate", json!({"LaunchTemplateId": seen.state.id}));
                self.insist(delete, &[(NO_ID, Refusal::Needless), (NO_NAME, Refusal::Needless)]).await?;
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
            let refusals = &[("InvalidLaunchTemplateName.AlreadyExistsException", Refusal::Needless)];
            return template
                .create(Box::pin(self.insist(write("CreateLaunchTemplate", input), refusals)))
                .await;
        };
        let found = template.existing().await?;
        let version = self.version_for(&found, wanted).await?;
        let input = json!({"LaunchTemplateId": found.id, "SetDefaultVersion": version});
        self.insist(write("ModifyLaunchTemplate", input), OF_VERSIONS).await?;
        template.showing(|found| default_of(found) == Some(version)).await?;
        // Only a rollback returns to a version that was found, and it takes away what its run had added.
        let Some((_, highest)) = wanted.numbers else { return Ok(()) };
        let marks = template.existing().await?.marks;
        let is_added =
            |(number, mark): &(u64, String)| *number > highest && *number != version && *mark == former.mark;
        self.delete_versions(
            &found.id,
            marks.into_iter().filter(is_added).map(|(number, _)| number).collect(),
        )
        .await
    }

    /// The number of a version with this data, which is made if there is none.
    async fn version_for(&self, found: &FoundTemplate, wanted: &LaunchTemplate) -> Answer<u64> {
        let same = wanted.numbers.map(|(number, _)| number).filter(|number| found.marks.contains_key(number));
        let alike = found.marks.iter().rfind(|(_, mark)| !mark.is_empty() && **mark == wanted.mark);
        if let Some(number) = same.or(alike.map(|(number, _)| *number)) {
            return Ok(number);
        }
        let input = json!({
            "LaunchTemplateId": found.id,
            "VersionDescription": Some(&wanted.mark).filter(|mark| !mark.is_empty()),
            "LaunchTemplateData": wanted.data,
            "ClientToken": self.token("version"),
        });
        let call = write("CreateLaunchTemplateVersion", input);
        let reply = insist(&|| Box::pin(self.aws.query(&call)), OF_VERSIONS).await?;
        number(&reply.unwrap_or_default(), "launchTemplateVersion/versionNumber")
    }

    pub(super) async fn retain_versions(&self, name: &str, keep: usize, former: Option<u64>) -> Answer<()> {
        let look: Look<_> = &|| Box::pin(self.template(name));
        let found = self.resource(format!("launch template {name}"), look).existing().await?;
        let mut numbers: Vec<u64> = found.marks.keys().copied().collect();
        numbers.sort_by_key(|&number| {
            Reverse((Some(number) == default_of(&found), Some(number) == former, number))
        });
        self.delete_versions(&found.id, numbers.into_iter().skip(keep).collect()).await?;
        settle(look, |seen| seen.as_ref().is_none_or(|seen| seen.state.marks.len() <= keep)).await
    }

    async fn delete_versions(&self, id: &str, numbers: Vec<u64>) -> Answer<()> {
        for numbers in numbers.chunks(limits::TEMPLATE_VERSIONS) {
            let input = json!({"LaunchTemplateId": id, "LaunchTemplateVersion": numbers});
            let call = write("DeleteLaunchTemplateVersions", input);
            let reply = self.aws.query(&call).await?;
            let mut kept = reply.items("unsuccessfullyDeletedLaunchTemplateVersionSet");
            if let Some(kept) =
                kept.find(|it| it.text("responseError/code") != "launchTemplateVersionDoesNotExist")
            {
                let (number, cause) = (kept.text("versionNumber"), kept.text("responseError/message"));
                return Err(Fault::failed(format!("{call}: version {number} was not deleted: {cause}")));
            }
        }
        Ok(())
    }
}
