use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{API_VERSION, PREFIX, load_group, resolve};
use crate::{
    definition::Count,
    kinds::instance_group::{
        Eks, Image, NodeRole, Provisioner, Provisioning,
        rules::{JoinDetails, Tree, image_parameters, tags, user_data, vectors},
    },
    load::{self, Error, Includer, Library, tests::Folder},
    syntax::{source::Problem, yaml::Node},
};

const REQUIRED: &str =
    "clusterName: prod, subnets: [subnet-1], securityGroups: [sg-1], instanceType: m6i.large";
const CONFIG_MAP: &str = "kind: ConfigMap\nmetadata: {name: instance-manager}\ndata:\n";
const CLUSTER: JoinDetails = JoinDetails {
    name: "prod",
    endpoint: "https://api.example",
    certificate: "Q0E=",
    service_cidr: Some("172.20.0.0/16"),
};

/// Reads the first file with the others as `--with`.
fn open<T>(texts: &[&str], read: impl FnOnce(&mut Library, &Node) -> Result<T, Problem>) -> Result<T, Error> {
    let files: Vec<(&str, &str)> =
        ["group.yaml", "a.yaml", "b.yaml"].into_iter().zip(texts.iter().copied()).collect();
    let with: Vec<PathBuf> = files[1..].iter().map(|(name, _)| name.into()).collect();
    let folder = Folder(&files);
    let mut library = Library::new(&folder, load::load_document);
    let main = library.open(Path::new("group.yaml"), &with)?;
    let read = read(&mut library, &main[0].node);
    read.and_then(|read| library.refuse_unused().map(|()| read)).map_err(|problem| library.explain(problem))
}

fn load(texts: &[&str], set: &[(&str, &str)]) -> Result<Provisioning, String> {
    let set: Vec<_> = set.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    open(texts, |library, node| load_group(library, node, &Includer::User(&set)))
        .map_err(|error| format!("{error}; {}", error.suggestion().unwrap_or_default()))
}

fn resource(annotations: &str, spec: &str) -> String {
    let annotations = annotations.replace('@', PREFIX);
    format!(
        "apiVersion: {API_VERSION}\nkind: InstanceGroup\n\
         metadata: {{name: web, namespace: team, annotations: {{{annotations}}}}}\nspec: {{{spec}}}\n"
    )
}

fn group(annotations: &str, fields: &str) -> String {
    let image = if fields.contains("image:") { "" } else { "image: ami-1," };
    resource(
        annotations,
        &format!("provisioner: eks, eks: {{maxSize: 2, configuration: {{{REQUIRED}, {image}\n  {fields}}}}}"),
    )
}

fn eks(text: &str, set: &[(&str, &str)]) -> Eks {
    match load(&[text], set).unwrap().provisioner {
        Provisioner::Eks(eks) => *eks,
        other => panic!("{other:?}"),
    }
}

/// Without the empty maps that Go writes for what is not set.
fn pruned(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(|field| *field = pruned(field.take()));
        fields.retain(|_, field| *field != json!({}));
    }
    value
}

fn of_vector(case: &Value) -> String {
    let mut group = case["input"]["instanceGroup"].clone();
    (group["apiVersion"], group["kind"]) = (json!(API_VERSION), json!("InstanceGroup"));
    group.to_string()
}

#[test]
fn defaults_agree_with_instance_manager_but_for_its_defects() {
    for case in vectors("set_defaults") {
        let data = &case["input"]["configMapData"];
        let config_map = json!({"kind": "ConfigMap", "metadata": {"name": "x"}, "data": data}).to_string();
        let result = open(&[&of_vector(&case), &config_map], resolve);
        let Some(mut expected) = case["expected"].get("spec").cloned() else {
            assert!(result.is_err_and(|error| error.file().starts_with("a.yaml")), "{case}");
            continue;
        };
        let (_, defaults, resolved) = result.unwrap();
        if case.get("upstream_defect").is_some() {
            let stage = |data| json!({"stage": "PreBootstrap", "data": data});
            let (field, right) = match case["name"].as_str().unwrap() {
                "own zero counts as absent" => ("/eks/minSize", json!(0)),
                "list keys ignore case" => (
                    "/eks/configuration/tags",
                    json!([{"key": "Team", "value": "d"}, {"key": "team", "value": "o"}]),
                ),
                "unnamed user data" => {
                    ("/eks/configuration/userData", json!([stage("echo d"), stage("echo o")]))
                }
                "taints have no merge key" => {
                    ("/eks/configuration/taints", json!([{"key": "d", "value": "x", "effect": "NoSchedule"}]))
                }
                "merge scalar, own wins" => ("/eks/configuration/instanceType", json!("t3.small")),
                "conditional scalar under merge" => ("/eks/configuration/instanceType", json!("c7g.large")),
                "replace on strategy" => (
                    "/strategy",
                    json!({"type": "rollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}}),
                ),
                "misspelt path" => {
                    assert_eq!(
                        defaults.warnings[..2],
                        [
                            "the `replace` path `spec.eks.strategy` matches no field; did you mean `spec.strategy`?",
                            "the `restricted` path `spec.eks.configuration.imagee` matches no field; \
                         did you mean `spec.eks.configuration.image`?",
                        ]
                    );
                    ("/eks/configuration/image", json!("own"))
                }
                other => panic!("no right value for {other}"),
            };
            *expected.pointer_mut(field).unwrap() = right;
        }
        let spec = resolved.get("spec").map_or(json!({}), Tree::to_json);
        assert_eq!(pruned(spec), pruned(expected), "{}", case["name"]);
    }
}

#[test]
fn validation_agrees_with_instance_manager_but_for_its_defects() {
    for case in vectors("validate") {
        let result = load(&[&of_vector(&case)], &[]);
        let cause = match case["name"].as_str().unwrap() {
            "no subnets" => "subnets` is missing",
            "warm pool with spot price" => "spotPrice` cannot go with a `warmPool`",
            "min above max" => "minSize` is 5, which is above `maxSize`, 2",
            _ => {
                let mut expected = case["expected"]["spec"].clone();
                expected["strategy"] =
                    json!({"type": "rollingUpdate", "rollingUpdate": {"maxUnavailable": 1}});
                let written = &case["input"]["instanceGroup"]["spec"]["eks"]["configuration"];
                for list in
                    ["suspendProcesses", "metricsCollection"].into_iter().filter(|it| written[it].is_array())
                {
                    expected["eks"]["configuration"][list] = written[list].clone();
                }
                assert_eq!(result.unwrap().resolved["spec"], expected, "{}", case["name"]);
                continue;
            }
        };
        assert!(result.as_ref().is_err_and(|error| error.contains(cause)), "{result:?}");
    }
}

#[test]
fn origins_tell_who_gave_each_value_and_what_was_overridden() {
    let config_map = format!(
        "{CONFIG_MAP}  boundaries: |
    restricted: [spec.eks.configuration.image, spec.eks.configuration.keyPairName]
    shared: {{merge: [spec.eks.configuration.tags, spec.eks.configuration.subnets]}}
  defaults: |
    spec: {{eks: {{minSize: 1, configuration: {{image: ami-2, subnets: [subnet-0], tags: [{{key: a, value: d}}], imge: x}}}}}}
  conditionals: |
    - annotationSelector: arch=arm
      defaults: {{spec: {{eks: {{configuration: {{image: ami-3}}}}}}}}"
    );
    let own =
        group("arch: arm, @lock-upgrade: 'true'", "keyPairName: mine, tags: [{key: a, value: o}, {key: b}]");
    let group = load(&[&own, &config_map], &[]).unwrap();
    let lines: Vec<String> = group
        .origins
        .iter()
        .map(|origin| origin.to_string().replace("spec.eks.configuration.", ""))
        .collect();
    for line in [
        r#"image = "ami-3", from the conditional `arch=arm` (restricted), overriding the group's "ami-1""#,
        r#"keyPairName is cleared (restricted), overriding the group's "mine""#,
        r#"subnets = ["subnet-0","subnet-1"], from the defaults and the group (merge)"#,
        r#"tags[a] = {"key":"a","value":"d"}, from the defaults (merge), overriding the group's {"key":"a","value":"o"}"#,
        r#"tags[b] = {"key":"b"}, from the group (merge)"#,
        r#"spec.eks.type = "LaunchTemplate", from rollbook"#,
    ] {
        assert!(lines.iter().any(|other| other == line), "{line} is not among {lines:#?}");
    }
    let (overridden, others): (Vec<_>, Vec<_>) =
        group.warnings.iter().partition(|it| it.starts_with("the group's own value has no effect"));
    assert_eq!(overridden.len(), 3, "{overridden:#?}");
    assert!(
        overridden
            .iter()
            .any(|it| it.ends_with(r#"keyPairName is cleared (restricted), overriding the group's "mine""#))
    );
    assert_eq!(
        others,
        [
            "`spec.eks.minSize` in the defaults has no effect, because it is in no boundary",
            "`spec.eks.configuration.imge` in the defaults matches no field; did you mean `spec.eks.configuration.image`?",
            "the annotation `instancemgr.keikoproj.io/lock-upgrade` has no effect; did you mean `lock-upgrades`?",
        ]
    );
}

#[test]
fn the_config_map_and_the_namespace_may_be_anywhere_and_the_namespace_can_exempt() {
    let config_map = format!(
        "{CONFIG_MAP}  boundaries: 'restricted: [spec.eks.configuration.image]'\n  \
         defaults: 'spec: {{eks: {{configuration: {{image: ami-2}}}}}}'\n"
    );
    let own = group("", "");
    for (excluded, image) in [("True", "ami-1"), ("no", "ami-2")] {
        let namespace = format!(
            "kind: Namespace\nmetadata: {{name: team, annotations: {{{PREFIX}config-excluded: '{excluded}'}}}}\n"
        );
        let (after, before) =
            (format!("{own}---\n{config_map}"), format!("{namespace}---\n{config_map}---\n{own}"));
        for files in [&[&*own, &config_map, &namespace][..], &[&after, &namespace], &[&before]] {
            assert_eq!(load(files, &[]).unwrap().resolved["spec"]["eks"]["configuration"]["image"], image);
        }
    }
    let error = load(&[&own, "kind: Namespace\nmetadata: {name: other}"], &[]).unwrap_err();
    assert!(error.contains("nothing uses the supporting document `Namespace/other`"), "{error}");
}

#[test]
fn restricted_annotations_choose_no_conditional() {
    let config_map = format!(
        "{CONFIG_MAP}  boundaries: 'restricted: [metadata.annotations.tier, spec.eks.configuration.keyPairName]'\n  \
         conditionals: '[{{annotationSelector: tier=admin, defaults: {{spec: {{eks: {{configuration: {{keyPairName: root}}}}}}}}}}]'"
    );
    let group = load(&[&group("tier: admin", ""), &config_map], &[]).unwrap();
    assert_eq!(group.resolved["spec"]["eks"]["configuration"].get("keyPairName"), None);
}

#[test]
fn a_fault_in_the_config_map_has_its_place_there() {
    let restricts =
        "  boundaries: |\n    restricted: [spec.eks.configuration.volumes, spec.eks.configuration.image]\n";
    for (data, start) in [
        (
            "  boundaries: |\n    shared: {}\n    restrictd: []\n".to_owned(),
            "a.yaml:6:5: unknown field `restrictd`; did you",
        ),
        ("  boundaries: \"shared: {}\\nx: 1\"".to_owned(), "a.yaml (boundaries):2:1: unknown field `x`"),
        (
            "  conditionals: |\n    - annotationSelector: a in b\n".to_owned(),
            "a.yaml:5:27: this is not a selector: in `a in b`",
        ),
        (
            format!(
                "{restricts}  defaults: |\n    spec:\n      eks:\n        configuration:\n          image: linux\n"
            ),
            "a.yaml:10:18: `spec.eks.configuration.image` cannot be `linux`",
        ),
        (restricts.to_owned(), "group.yaml:4:"),
    ] {
        let error = load(&[&group("", ""), &format!("{CONFIG_MAP}{data}")], &[]).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn what_is_wrong_or_unsupported_is_refused_by_name() {
    let volume = |fields: &str| group("", &format!("volumes: [{{name: /dev/xvda, {fields}}}]"));
    let spec = |fields: &str| group("", "").replace("provisioner: eks,", fields);
    let upgrading = spec(
        "provisioner: eks, strategy: {type: crd, crd: {crdName: ups, statusJSONPath: .status.phase, statusSuccessString: good, \
         statusFailureString: bad, spec: '{apiVersion: example.com/v1, kind: Up, metadata: {name: {{ .InstanceGroup.Name }} }}'}},",
    );
    load(&[&upgrading], &[]).unwrap();
    let crd = |old: &str, new: &str| upgrading.replace(old, new);
    for (text, words) in [
        (group("", "keyPair: x"), "group.yaml:5:3: unknown field `keyPair`; did you mean `keyPairName`?"),
        (spec(""), "`spec.provisioner` is missing"),
        (spec("provisioner: eks, strategy: {type: CRD, crd: {crdName: x}},"), "statusJSONPath` is missing"),
        (crd("type: crd, ", ""), "has no effect under the strategy `rollingUpdate`; add `type: crd`"),
        (crd("crdName:", "maxRetries: -1, crdName:"), "maxRetries"),
        (crd(".status.phase", "'.status.all[0]'"), "is not a path of fields"),
        (crd("String: bad", "String: GOOD"), "is the same as `statusSuccessString`"),
        (crd("example.com/v1", "v1"), "of a custom resource"),
        (crd("example.com/v1", "rbac.authorization.k8s.io/v1"), "of a custom resource"),
        (crd(".InstanceGroup.Name", ".InstanceGroup.Nome"), "Nome"),
        (crd(".InstanceGroup.Name", "env `HOME`"), "env"),
        (spec("provisioner: eks, strategy: {type: managed},"), "does not go with the provisioner `eks`"),
        (spec("provisioner: eks-fargate,"), "`spec.eks-fargate` is missing"),
        (
            group("", "").replace("maxSize", "type: LaunchConfiguration, maxSize"),
            "use `type: LaunchTemplate`",
        ),
        (
            group("", "mixedInstancesPolicy: {instancePool: SubFamilyFlexibel}"),
            "did you mean `SubFamilyFlexible`?",
        ),
        (
            group("@custom-networking-enabled: 'true', @custom-networking-host-pods: few", ""),
            "is not a whole number",
        ),
        (group("@os-family: window", ""), "did you mean `windows`?"),
        (group("@lock-upgrades: 'yes'", ""), "cannot be `yes`"),
        (group("@os-family: bottlerocket", "bootstrapArguments: --v=2"), "not supported on this `os-family`"),
        (group("", "userData: [{stage: NodeConfigYaml, data: x}]"), "only Amazon Linux 2023 reads"),
        (
            group("", &format!("userData: [{{stage: PreBootstrap, data: {}}}]", "x-".repeat(8200))),
            "over 16 KiB",
        ),
        (group("", "suspendProcesses: [Lunch]"), "did you mean `Launch`?"),
        (group("", "labels: {a: \"b' c\"}"), "which Kubernetes does not accept"),
        (group("", "labels: {node-role.kubernetes.io/worker: ''}"), "with which the kubelet does not start"),
        (group("@default-labels: a.k8s.io/b=c", ""), "with which the kubelet does not start"),
        (group("", "bootstrapArguments: --node-labels=kubernetes.io/role=a"), "the kubelet does not start"),
        (group("", "tags: [{key: instancegroups.keikoproj.io/InstanceGroup, value: db}]"), "reserved tag"),
        (group("", "roleName: nodes"), "instanceProfileName` is missing"),
        (volume("type: gp3, iops: 99"), "iops` is 99, and must be 100 or more"),
        (volume("type: gp2, iops: 100"), "iops` cannot be set on a volume of the type `gp2`"),
        (volume("type: io1, throughput: 200"), "throughput` cannot be set"),
        (volume("type: gp2, size: 8, snapshotId: snap-1"), "snapshotId` cannot go with a `size`"),
    ] {
        let error = load(&[&text], &[]).unwrap_err();
        assert!(error.starts_with("group.yaml:") && error.contains(words), "{words}: {error}");
    }
}

#[test]
fn annotations_and_settings_reach_the_model() {
    let fields = "managedPolicies: [Extra], suspendProcesses: [ALL], labels: {pool: a}, tags: {Name: mine},
  taints: [{key: gpu, value: 'yes', effect: NoSchedule}],
  mixedInstancesPolicy: {spotPools: 3, spotRatio: 40%, instanceTypes: [{type: m5.xlarge, weight: 2}]}";
    let text =
        group("@irsa-enabled: 'true', @cluster-autoscaler-enabled: 'true', @lock-upgrades: 'TRUE'", fields);
    let eks = eks(&text, &[("config_retention", "5")]);
    let policies = ["AmazonEKSWorkerNodePolicy", "AmazonEC2ContainerRegistryReadOnly", "Extra"];
    assert_eq!(eks.role, NodeRole::Owned { policies: policies.map(str::to_owned).into() });
    assert_eq!(
        (eks.template_versions, eks.suspended_processes.len(), eks.max_unavailable),
        (5, 9, Count::Number(1))
    );
    let mixed = json!({"strategy": "lowest-price", "spot_pools": 3, "base_capacity": 0, "spot_percent": 40,
        "instance_types": [["m6i.large", 1], ["m5.xlarge", 2]]});
    assert_eq!(json!(eks.mixed), mixed);
    let group = load(&[&text], &[]).unwrap();
    assert!(group.locks_upgrades);
    assert_eq!(
        json!(tags(&group, "prod-team-web")),
        json!({
            "Name": "mine",
            "KubernetesCluster": "prod",
            "kubernetes.io/cluster/prod": "owned",
            "instancegroups.keikoproj.io/ClusterName": "prod",
            "instancegroups.keikoproj.io/Namespace": "team",
            "instancegroups.keikoproj.io/InstanceGroup": "web",
            "k8s.io/cluster-autoscaler/enabled": "true",
            "k8s.io/cluster-autoscaler/prod": "owned",
            "k8s.io/cluster-autoscaler/node-template/label/pool": "a",
            "k8s.io/cluster-autoscaler/node-template/label/node.kubernetes.io/role": "web",
            "k8s.io/cluster-autoscaler/node-template/label/instancemgr.keikoproj.io/lifecycle": "mixed",
            "k8s.io/cluster-autoscaler/node-template/taint/gpu": "yes:NoSchedule",
        })
    );
}

#[test]
fn managed_groups_and_fargate_profiles_load() {
    let managed = "provisioner: eks-managed, eks-managed: {minSize: 1, maxSize: 2, configuration: {clusterName: prod, \
                   nodeRole: 'arn:aws:iam::1:role/n', subnets: [subnet-1], nodeLabels: {a: b}, version: 1.30}}";
    let provisioner = json!(load(&[&resource("", managed)], &[]).unwrap().provisioner);
    assert_eq!([&provisioner["managed"]["version"], &provisioner["managed"]["labels"]["a"]], ["1.30", "b"]);
    let fargate =
        "provisioner: eks-fargate, eks-fargate: {clusterName: prod, selectors: [{namespace: 'ci-*'}]}";
    let provisioner = json!(load(&[&resource("", fargate)], &[]).unwrap().provisioner);
    assert_eq!(provisioner["fargate"]["selectors"], json!([{"namespace": "ci-*", "labels": {}}]));
    for tags in ["[{team: web, tier: a}]", "[{team: web}, {key: tier, value: a}]", "{team: web, tier: a}"] {
        let tagged = resource("", &fargate.replace("selectors:", &format!("tags: {tags}, selectors:")));
        let provisioner = json!(load(&[&tagged], &[]).unwrap().provisioner);
        assert_eq!(provisioner["fargate"]["tags"], json!({"team": "web", "tier": "a"}), "{tags}");
    }
    let rolling = resource("", &format!("strategy: {{type: rollingUpdate}}, {fargate}"));
    assert!(load(&[&rolling], &[]).unwrap_err().ends_with("use `managed`"));
}

#[test]
fn an_image_is_looked_up_where_aws_publishes_it_or_where_the_user_says() {
    assert_eq!(eks(&group("", ""), &[]).image, Image::Id("ami-1".into()));
    for (image, set, parameter) in [
        (
            "latest",
            ("os_family", "amazonlinux2"),
            "/aws/service/eks/optimized-ami/1.31/amazon-linux-2-arm64/recommended/image_id",
        ),
        (
            "ssm://1.2.0",
            ("os_family", "bottlerocket"),
            "/aws/service/bottlerocket/aws-k8s-1.31/arm64/1.2.0/image_id",
        ),
        ("latest", ("image_parameter", "/ours/{version}/{arch}"), "/ours/1.31/arm64"),
        ("ssm:///ours/id", ("context", "x"), "/ours/id"),
    ] {
        let eks = eks(&group("", &format!("image: '{image}'")), &[set]);
        let parameters = image_parameters(&eks, "1.31", "arm64");
        assert_eq!(Vec::from_iter(parameters.iter().map(|(name, _)| name)), [parameter]);
    }
}

fn rendered(family: &str, fields: &str, set: &[(&str, &str)]) -> String {
    let fields = format!(
        "taints: [{{key: k, value: v, effect: NoSchedule}}], bootstrapOptions: {{maxPods: 20}}, {fields}
  userData: [{{stage: PostBootstrap, data: last}}, {{stage: prebootstrap, data: Zmlyc3Q=}}]"
    );
    let eks = eks(&group(&format!("@os-family: {family}, @default-labels: a=b"), &fields), set);
    user_data_of(&eks).replace(PREFIX, "@")
}

fn user_data_of(eks: &Eks) -> String {
    user_data(eks, eks.os_family.unwrap(), &CLUSTER, "ami-1")
}

// Any change to these texts replaces every instance of every group.
#[test]
fn user_data_for_amazon_linux_2_calls_the_bootstrap_script() {
    let fields = "bootstrapArguments: \"--x='a'\", \
                  volumes: [{name: /dev/xvdb, type: gp3, mountOptions: {fileSystem: XFS, mount: /data}}],";
    let expected = r"#!/bin/bash
first
blkid /dev/xvdb || mkfs.xfs /dev/xvdb
mkdir -p /data
mountpoint -q /data || mount /dev/xvdb /data
grep -qxF '/dev/xvdb /data xfs defaults 0 2' /etc/fstab || echo '/dev/xvdb /data xfs defaults 0 2' >> /etc/fstab
/etc/eks/bootstrap.sh prod --apiserver-endpoint https://api.example --b64-cluster-ca Q0E= --dns-cluster-ip 172.20.0.10 --use-max-pods false --kubelet-extra-args '--node-labels=a=b,@image=ami-1,@lifecycle=normal --register-with-taints=k=v:NoSchedule --x='\''a'\'' --max-pods=20'
last
";
    assert_eq!(rendered("amazonlinux2", fields, &[]), expected);
}

#[test]
fn user_data_for_amazon_linux_2023_is_a_node_config_and_a_script() {
    let expected = r#"MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="rollbook-part"

--rollbook-part
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster:
    name: "prod"
    apiServerEndpoint: "https://api.example"
    certificateAuthority: "Q0E="
    cidr: "172.20.0.0/16"
  kubelet:
    config:
      maxPods: 20
    flags:
      - "--node-labels=a=b,@image=ami-1,@lifecycle=normal"
      - "--register-with-taints=k=v:NoSchedule"

--rollbook-part
Content-Type: text/x-shellscript; charset="utf-8"

#!/bin/bash
first
last

--rollbook-part--
"#;
    assert_eq!(rendered("amazonlinux2023", "bootstrapArguments: --v=2,", &[]), expected);
}

#[test]
fn user_data_for_bottlerocket_is_its_settings() {
    let expected = r#"first
[settings.kubernetes]
cluster-name = "prod"
api-server = "https://api.example"
cluster-certificate = "Q0E="
max-pods = 20
[settings.kubernetes.node-labels]
"a" = "b"
"@image" = "ami-1"
"@lifecycle" = "normal"
[settings.kubernetes.node-taints]
"k" = ["v:NoSchedule"]
last
"#;
    assert_eq!(rendered("bottlerocket", "", &[]), expected);
}

#[test]
fn user_data_for_windows_has_the_clusters_details_unless_they_are_switched_off() {
    let details =
        "-APIServerEndpoint 'https://api.example' -Base64ClusterCA 'Q0E=' -DNSClusterIP '172.20.0.10' ";
    let expected = format!(
        r#"<powershell>
first
& "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1" -EKSClusterName 'prod' {details}-KubeletExtraArgs '--node-labels=a=b,@image=ami-1,@lifecycle=normal --register-with-taints=k=v:NoSchedule --max-pods=20' *>&1
last
</powershell>
"#
    );
    let switch = [("disable_windows_cluster_injection", "true")];
    assert_eq!(rendered("windows", "", &[]), expected);
    assert_eq!(rendered("windows", "", &switch), expected.replace(details, ""));
    assert_eq!(rendered("amazonlinux2", "", &switch), rendered("amazonlinux2", "", &[]));
}

#[test]
fn only_a_group_with_a_warm_pool_holds_its_nodes_back() {
    for (family, sign) in [
        ("amazonlinux2", "Warmed:"),
        ("amazonlinux2023", "Warmed:"),
        ("windows", "Warmed:"),
        ("bottlerocket", "should-wait"),
    ] {
        let plain = group(&format!("@os-family: {family}"), "");
        let holds = |text: &str| user_data_of(&eks(text, &[])).contains(sign);
        assert!(holds(&plain.replace("maxSize", "warmPool: {}, maxSize")) && !holds(&plain), "{family}");
    }
}
