//! Reads everything that a group's definition refers to, and every resource that the group owns.

use http::Method;
use rollbook_workflows::{
    kinds::instance_group::{
        Eks, Image, NodeRole, Provisioner, Provisioning,
        resources::{
            Discovery, EksCluster, ManagedKind, Names,
            aws_auth::{self, NAME, NAMESPACE},
        },
        rules::image_parameter,
    },
    kubernetes::KubernetesOperation,
};
use serde_json::{Value, json};

use super::{
    AwsTask,
    convert::{column, join},
    eks::ABSENT,
};
use crate::{
    aws::{ApiCall, Partition, Result, Service, none_if},
    kubernetes::{Reply, eks::kubeconfig_mismatch, resource},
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
    EksCluster {
        arn: text(&found["arn"]),
        endpoint: text(&found["endpoint"]),
        certificate: text(&found["certificateAuthority"]["data"]),
        service_cidr: network[cidr].as_str().map(Into::into),
        ignores_aws_auth: found["accessConfig"]["authenticationMode"] == "API",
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
        match &def.provisioner {
            Provisioner::Eks(_) => {
                found.role = self.find_role().await?;
                found.profile = self.find_profile().await?;
                found.template = self.find_template().await?;
                found.group = self.find_group().await?;
                if cluster.is_some() {
                    self.read_aws_auth(def, &mut found).await?;
                }
            }
            Provisioner::Managed(_) => found.managed = self.find_managed(ManagedKind::NodeGroup).await?,
            Provisioner::Fargate(_) => {
                found.role = self.find_role().await?;
                found.managed = self.find_managed(ManagedKind::FargateProfile).await?;
            }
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
        found.image = self.image(eks, &text(&cluster["version"]), &mut found.faults).await?;
        if let NodeRole::Existing { role, profile } = &eks.role {
            match self.profile(profile).await? {
                Some(seen) if seen.state.contains(role) => {}
                Some(_) => found.faults.push(format!("instance profile {profile} does not hold role {role}")),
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
                _ => faults.push(format!("the {noun} name {name} fits {}", join(&found, " and "))),
            }
        }
        Ok(ids)
    }

    async fn image(&self, eks: &Eks, version: &str, faults: &mut Vec<String>) -> Result<String> {
        if let Image::Id(id) = &eks.image {
            return Ok(id.clone());
        }
        let input = json!({"InstanceType": [eks.instance_type]});
        let call = ApiCall::read(Service::Ec2, "DescribeInstanceTypes", input);
        let types = none_if("InvalidInstanceType", self.aws.list(&call, "instanceTypeSet").await)?;
        let Some(kind) = types.iter().flatten().next() else {
            faults.push(format!("there is no instance type {}", eks.instance_type));
            return Ok(String::new());
        };
        let is_arm = column(kind.items("processorInfo/supportedArchitectures"), "").contains("arm64");
        let name = image_parameter(eks, version, if is_arm { "arm64" } else { "x86_64" }).unwrap_or_default();
        let call = ApiCall::read(Service::Ssm, "GetParameter", json!({"Name": name}));
        let reply = none_if("ParameterNotFound", self.aws.json(&call).await)?;
        let id = reply.map(|it| text(&it["Parameter"]["Value"])).filter(|id| id.starts_with("ami-"));
        if id.is_none() {
            faults.push(format!("no parameter {name} holds the id of an image"));
        }
        Ok(id.unwrap_or_default())
    }

    /// Reads `aws-auth`, if the user's kubeconfig is for this cluster.
    async fn read_aws_auth(&self, def: &Provisioning, found: &mut Discovery) -> Result<()> {
        found.unreached = kubeconfig_mismatch(def.context.as_deref(), &found.cluster)?;
        if found.unreached.is_some() {
            return Ok(());
        }
        // A connection that was opened before the kubeconfig last changed may lead to another cluster.
        self.context.host.kubernetes.disconnect(def.context.as_deref());
        let get = KubernetesOperation::Get(resource("v1", "configmaps", Some(NAMESPACE)), NAME.into());
        let Reply::Objects(uid, mut maps) = self.call_cluster(get).await? else {
            return Err("the cluster gave no aws-auth".into());
        };
        let owner = self.request.site.owner.to_string();
        found.mapped = aws_auth::read(&maps.pop().unwrap_or_default(), &owner)?;
        found.cluster_uid = Some(uid);
        Ok(())
    }
}
