//! Reads everything that a group's definition refers to, and every resource that the group owns.

use http::Method;
use rollbook_workflows::{
    kinds::instance_group::{
        Eks, Image, NodeRole, Provisioner, Provisioning,
        resources::{
            Discovery, EksCluster, ManagedKind, Names, Site,
            aws_auth::{self, Mapped, NAME, NAMESPACE},
            role_name,
        },
        rules::{ImageDetails, InstanceType, generation, image_parameters},
    },
    kubernetes::KubernetesOperation,
};
use serde_json::{Value, json};

use super::{
    AwsTask,
    convert::{column, join, number},
    eks::ABSENT,
};
use crate::{
    aws::{ApiCall, Partition, Result, Service, Xml, none_if},
    kubernetes::{
        Reply,
        eks::{Route, route},
        resource,
    },
};

/// How to look up one kind of VPC resource by name.
struct VpcResource {
    noun: &'static str,
    id_prefix: &'static str,
    action: &'static str,
    list: &'static str,
    id: &'static str,
    filters: &'static [&'static str],
}

const SUBNET: VpcResource = VpcResource {
    noun: "subnet",
    id_prefix: "subnet-",
    action: "DescribeSubnets",
    list: "subnetSet",
    id: "subnetId",
    filters: &["tag:Name"],
};

const SECURITY_GROUP: VpcResource = VpcResource {
    noun: "security group",
    id_prefix: "sg-",
    action: "DescribeSecurityGroups",
    list: "securityGroupInfo",
    id: "groupId",
    filters: &["tag:Name", "group-name"],
};

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn cluster_of(found: &Value) -> EksCluster {
    let network = &found["kubernetesNetworkConfig"];
    let cidr = if network["ipFamily"] == "ipv6" { "serviceIpv6Cidr" } else { "serviceIpv4Cidr" };
    let mode = text(&found["accessConfig"]["authenticationMode"]);
    EksCluster {
        version: text(&found["version"]),
        has_access_entries: mode.starts_with("API"),
        arn: text(&found["arn"]),
        endpoint: text(&found["endpoint"]),
        certificate: text(&found["certificateAuthority"]["data"]),
        service_cidr: network[cidr].as_str().map(Into::into),
        ignores_aws_auth: mode == "API",
    }
}

impl AwsTask<'_> {
    pub(super) async fn discover(&self, def: &Provisioning) -> Result<Discovery> {
        let account = self.aws.account().await?;
        let call = ApiCall::read(Service::Eks, "DescribeCluster", json!({}))
            .at(Method::GET, &["clusters", &def.cluster]);
        let cluster = none_if(ABSENT, self.aws.json(&call).await)?.map(|reply| reply["cluster"].clone());
        let mut found = Discovery {
            partition: Partition::of(&account.region).name.into(),
            cluster: cluster.as_ref().map(cluster_of).unwrap_or_default(),
            account: Some(account.clone()),
            ..Discovery::default()
        };
        match &cluster {
            _ if self.request.is_destroying => {}
            Some(cluster) => self.resolve(def, cluster, &mut found).await?,
            None => found.faults.push(format!("AWS {account} has no EKS cluster {}", def.cluster)),
        }
        let (kind, selectors) = match &def.provisioner {
            Provisioner::Eks(_) => (None, Vec::new()),
            Provisioner::Managed(_) => (Some(ManagedKind::NodeGroup), Vec::new()),
            Provisioner::Fargate(profile) => (Some(ManagedKind::FargateProfile), profile.selectors()),
        };
        for other in [ManagedKind::NodeGroup, ManagedKind::FargateProfile] {
            let (managed, untagged) = self.find_managed(other, &selectors).await?;
            if kind == Some(other) {
                (found.managed, found.untagged) = (managed, untagged);
            } else {
                found.of_other_provisioners.extend(managed.own.map(|(name, _)| format!("{other} {name}")));
            }
        }
        let group = self.find_group().await?;
        if kind.is_some() {
            found.of_other_provisioners.extend(group.own.map(|(name, _)| format!("scaling group {name}")));
        } else {
            (found.group, found.profile) = (group, self.find_profile().await?);
            found.template = self.find_template().await?;
            if cluster.is_some() {
                self.read_admissions(def, &mut found).await?;
            }
        }
        if kind != Some(ManagedKind::NodeGroup) {
            found.role = self.find_role().await?;
        }
        if let Some((role, _)) = found.role.own.as_ref().filter(|_| self.request.is_destroying) {
            let others = self.role_users(role).await?.into_iter().filter(|user| !user.is_own);
            found.role_users = others.map(|user| user.name).collect();
        }
        Ok(found)
    }

    /// Resolves the subnets, security groups, image and instance profile that the definition names.
    async fn resolve(&self, def: &Provisioning, cluster: &Value, found: &mut Discovery) -> Result<()> {
        let (subnets, groups) = match &def.provisioner {
            Provisioner::Eks(eks) => (&eks.subnets, &eks.security_groups[..]),
            Provisioner::Managed(group) => (&group.subnets, &group.security_groups[..]),
            Provisioner::Fargate(profile) => (&profile.subnets, &[][..]),
        };
        let vpc = cluster["resourcesVpcConfig"]["vpcId"].as_str();
        found.subnets = self.ids(&SUBNET, subnets, vpc, &mut found.faults).await?;
        found.security_groups = self.ids(&SECURITY_GROUP, groups, vpc, &mut found.faults).await?;
        let Provisioner::Eks(eks) = &def.provisioner else { return Ok(()) };
        if !found.subnets.is_empty() {
            let input = json!({"Filter": [{"Name": "subnet-id", "Value": found.subnets}]});
            let subnets =
                self.aws.list(&ApiCall::read(Service::Ec2, SUBNET.action, input), SUBNET.list).await?;
            found.zones = subnets
                .iter()
                .map(|it| (it.text(SUBNET.id).into(), it.text("availabilityZone").into()))
                .collect();
        }
        self.find_image(eks, found).await?;
        if eks.custom_networking.is_some() || eks.mixed.as_ref().is_some_and(|mixed| mixed.has_pool) {
            self.find_instance_types(eks, found).await?;
        }
        if let NodeRole::Existing { role, profile } = &eks.role {
            match self
                .roles_in(profile)
                .await?
                .map(|arns| arns.into_iter().find(|arn| role_name(arn) == role))
            {
                Some(Some(arn)) => found.given_role = Some(arn),
                Some(None) => {
                    found.faults.push(format!("instance profile {profile} does not hold role {role}"))
                }
                None => found.faults.push(format!("there is no instance profile {profile}")),
            }
        }
        Ok(())
    }

    async fn ids(
        &self,
        kind: &VpcResource,
        given: &[String],
        vpc: Option<&str>,
        faults: &mut Vec<String>,
    ) -> Result<Names> {
        let (noun, mut ids) = (kind.noun, Names::new());
        for name in given {
            let digits = name.strip_prefix(kind.id_prefix).filter(|rest| rest.len() >= 8);
            if digits.is_some_and(|digits| digits.chars().all(|c| c.is_ascii_hexdigit())) {
                ids.insert(name.clone());
                continue;
            }
            // A filter takes `*` and `?` as wildcards.
            let literal = name.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
            let mut found = Names::new();
            for filter in kind.filters {
                let filters = [(*filter, literal.as_str())].into_iter().chain(vpc.map(|vpc| ("vpc-id", vpc)));
                let filters: Value =
                    filters.map(|(name, value)| json!({"Name": name, "Value": [value]})).collect();
                let call = ApiCall::read(Service::Ec2, kind.action, json!({"Filter": filters}));
                found.extend(column(&self.aws.list(&call, kind.list).await?, kind.id));
            }
            match found.len() {
                1 => ids.append(&mut found),
                0 => faults.push(format!("the cluster's VPC has no {noun} named {name}")),
                _ => faults.push(format!(
                    "the {noun} name {name} is ambiguous: it matches {}",
                    join(&found, " and ")
                )),
            }
        }
        Ok(ids)
    }

    /// Reads the facts of each type that the region has in the generations of the group's types.
    async fn find_instance_types(&self, eks: &Eks, found: &mut Discovery) -> Result<()> {
        let patterns: Names = eks.instance_types().map(|name| format!("{}*", generation(name))).collect();
        let input = json!({"Filter": [{"Name": "instance-type", "Value": patterns}]});
        let call = ApiCall::read(Service::Ec2, "DescribeInstanceTypes", input);
        for kind in &self.aws.list(&call, "instanceTypeSet").await? {
            let default_card = kind.text("networkInfo/defaultNetworkCardIndex");
            let card =
                kind.items("networkInfo/networkCards").find(|it| it.text("networkCardIndex") == default_card);
            let facts = InstanceType {
                cpus: number(kind, "vCpuInfo/defaultVCpus")?,
                memory_mib: number(kind, "memoryInfo/sizeInMiB")?,
                architectures: column(kind.items("processorInfo/supportedArchitectures"), ""),
                interfaces: number(
                    card.or(kind.get("networkInfo")).unwrap_or(kind),
                    "maximumNetworkInterfaces",
                )?,
                addresses: number(kind, "networkInfo/ipv4AddressesPerInterface")?,
            };
            found.instance_types.insert(kind.text("instanceType").into(), facts);
        }
        Ok(())
    }

    async fn find_image(&self, eks: &Eks, found: &mut Discovery) -> Result<()> {
        let input = json!({"InstanceType": [eks.instance_type]});
        let call = ApiCall::read(Service::Ec2, "DescribeInstanceTypes", input);
        let types = none_if("InvalidInstanceType", self.aws.list(&call, "instanceTypeSet").await)?;
        let kind = types.iter().flatten().next();
        if kind.is_none() {
            found.faults.push(format!("there is no instance type {}", eks.instance_type));
        }
        match (&eks.image, kind) {
            (Image::Id(id), _) => found.image = id.clone(),
            (Image::Lookup { .. }, Some(kind)) => self.look_image_up(eks, kind, found).await?,
            (Image::Lookup { .. }, None) => {}
        }
        if found.image.is_empty() || found.published_family.is_some() {
            return Ok(());
        }
        let call = ApiCall::read(Service::Ec2, "DescribeImages", json!({"ImageId": [found.image]}));
        let images = match self.aws.list(&call, "imagesSet").await {
            Err(error) if error.code.starts_with("InvalidAMIID.") => Vec::new(),
            images => images?,
        };
        found.is_image_missing = images.is_empty();
        if let Some(image) = images.first() {
            found.image_details = ImageDetails {
                name: image.text("name").into(),
                description: image.text("description").into(),
                is_windows: image.text("platform").eq_ignore_ascii_case("windows"),
            };
        }
        Ok(())
    }

    async fn look_image_up(&self, eks: &Eks, kind: &Xml, found: &mut Discovery) -> Result<()> {
        let is_arm = column(kind.items("processorInfo/supportedArchitectures"), "").contains("arm64");
        let parameters =
            image_parameters(eks, &found.cluster.version, if is_arm { "arm64" } else { "x86_64" });
        for (name, family) in &parameters {
            let call = ApiCall::read(Service::Ssm, "GetParameter", json!({"Name": name}));
            let reply = none_if("ParameterNotFound", self.aws.json(&call).await)?;
            if let Some(id) =
                reply.map(|it| text(&it["Parameter"]["Value"])).filter(|id| id.starts_with("ami-"))
            {
                (found.image, found.published_family) = (id, *family);
                return Ok(());
            }
        }
        let names = Vec::from_iter(parameters.into_iter().map(|(name, _)| name)).join(" or ");
        found.faults.push(format!("no parameter {names} holds the id of an image"));
        Ok(())
    }

    /// Reads the access entries and, if the user's kubeconfig leads to the cluster, `aws-auth`.
    async fn read_admissions(&self, def: &Provisioning, found: &mut Discovery) -> Result<()> {
        if found.cluster.has_access_entries {
            found.access_entries = self.access_entries().await?;
        }
        let unwanted = Route::None("no_cluster is set".into());
        match if def.no_cluster { unwanted } else { route(def.context.as_deref(), &found.cluster)? } {
            Route::AsGiven => {}
            Route::Context(name) => found.context = Some(name),
            Route::None(cause) => {
                found.unreached = Some(cause);
                return Ok(());
            }
        }
        let site =
            Site { context: found.context.clone().or(def.context.clone()), ..self.request.site.clone() };
        // A connection that was opened before the kubeconfig last changed may lead to another cluster.
        self.context.host.kubernetes.disconnect(site.context.as_deref());
        let (uid, mapped) = self.read_aws_auth(&site).await?;
        (found.cluster_uid, found.mapped) = (Some(uid), mapped);
        Ok(())
    }

    /// Returns the UID of the cluster, and what its `aws-auth` holds.
    pub(super) async fn read_aws_auth(&self, site: &Site) -> Result<(String, Mapped)> {
        let get = KubernetesOperation::Get(resource("v1", "configmaps", Some(NAMESPACE)), NAME.into());
        let Reply::Objects(uid, mut maps) = self.call_cluster_at(site, get).await? else {
            return Err("the cluster did not return the ConfigMap aws-auth".into());
        };
        Ok((uid, aws_auth::read(&maps.pop().unwrap_or_default(), &site.owner.to_string())?))
    }
}
