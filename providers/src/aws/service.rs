//! The services that rollbook calls, and where they are.

use std::sync::atomic::{AtomicU64, Ordering};

/// A service of AWS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// EC2.
    Ec2,
    /// EC2 Auto Scaling.
    AutoScaling,
    /// Elastic Load Balancing, version 2.
    Elb,
    /// IAM.
    Iam,
    /// The Security Token Service.
    Sts,
    /// Systems Manager.
    Ssm,
    /// EKS.
    Eks,
}

/// How a service's requests are encoded.
#[derive(Clone, Copy)]
pub(super) enum Protocol {
    /// A form with this `Version`, answered in XML.
    Query(&'static str),
    /// JSON 1.1, with this prefix in the `X-Amz-Target` header.
    Json(&'static str),
    Rest,
}

static THROTTLED: [AtomicU64; Service::ALL.len()] = [const { AtomicU64::new(0) }; Service::ALL.len()];

/// How many of this process's requests AWS has throttled, by service.
pub fn throttled_calls() -> Vec<(&'static str, u64)> {
    Service::ALL.map(|service| (service.name(), THROTTLED[service as usize].load(Ordering::Relaxed))).into()
}

impl Service {
    pub(super) const ALL: [Self; 7] =
        [Self::Ec2, Self::AutoScaling, Self::Elb, Self::Iam, Self::Sts, Self::Ssm, Self::Eks];

    /// The service's name in host names, signatures and IAM actions.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::AutoScaling => "autoscaling",
            Self::Elb => "elasticloadbalancing",
            Self::Iam => "iam",
            Self::Sts => "sts",
            Self::Ssm => "ssm",
            Self::Eks => "eks",
        }
    }

    /// The service's name in endpoint settings, such as `AWS_ENDPOINT_URL_AUTO_SCALING`.
    pub(super) fn setting(self) -> &'static str {
        match self {
            Self::AutoScaling => "auto_scaling",
            Self::Elb => "elastic_load_balancing_v2",
            other => other.name(),
        }
    }

    pub(super) fn protocol(self) -> Protocol {
        match self {
            Self::Ec2 => Protocol::Query("2016-11-15"),
            Self::AutoScaling => Protocol::Query("2011-01-01"),
            Self::Elb => Protocol::Query("2015-12-01"),
            Self::Iam => Protocol::Query("2010-05-08"),
            Self::Sts => Protocol::Query("2011-06-15"),
            Self::Ssm => Protocol::Json("AmazonSSM"),
            Self::Eks => Protocol::Rest,
        }
    }

    /// The reply element that holds the next page's token, and the request parameter that takes the token.
    pub(super) fn paging(self) -> (&'static str, &'static str) {
        match self {
            Self::Ec2 => ("nextToken", "NextToken"),
            Self::Elb => ("NextMarker", "Marker"),
            Self::Iam => ("Marker", "Marker"),
            _ => ("NextToken", "NextToken"),
        }
    }

    pub(super) fn count_throttled(self) {
        THROTTLED[self as usize].fetch_add(1, Ordering::Relaxed);
    }
}

/// A set of regions with ARNs, a domain and an IAM of its own.
#[derive(Debug, Clone, Copy)]
pub struct Partition {
    /// The second field of its ARNs.
    pub name: &'static str,
    /// The suffix of its host names.
    pub domain: &'static str,
    /// The region for which calls to IAM are signed.
    iam_region: &'static str,
}

impl Partition {
    /// The partition of `region`.
    pub fn of(region: &str) -> Self {
        let (name, domain, iam_region) = match region.split('-').collect::<Vec<_>>()[..] {
            ["cn", ..] => ("aws-cn", "amazonaws.com.cn", "cn-north-1"),
            ["eusc", ..] => ("aws-eusc", "amazonaws.eu", "eusc-de-east-1"),
            ["us", "gov", ..] => ("aws-us-gov", "amazonaws.com", "us-gov-west-1"),
            ["us", "iso", ..] => ("aws-iso", "c2s.ic.gov", "us-iso-east-1"),
            ["us", "isob", ..] => ("aws-iso-b", "sc2s.sgov.gov", "us-isob-east-1"),
            ["eu", "isoe", ..] => ("aws-iso-e", "cloud.adc-e.uk", "eu-isoe-west-1"),
            ["us", "isof", ..] => ("aws-iso-f", "csp.hci.ic.gov", "us-isof-south-1"),
            _ => ("aws", "amazonaws.com", "us-east-1"),
        };
        Self { name, domain, iam_region }
    }

    pub(super) fn signing_region(self, service: Service, region: &str) -> &str {
        if service == Service::Iam { self.iam_region } else { region }
    }

    pub(super) fn host(self, service: Service, region: &str) -> String {
        match (service, self.name) {
            (Service::Iam, "aws") => "iam.amazonaws.com".into(),
            (Service::Iam, "aws-us-gov") => "iam.us-gov.amazonaws.com".into(),
            _ => format!("{}.{}.{}", service.name(), self.signing_region(service, region), self.domain),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_follows_the_partition_and_iam_has_one_for_all_its_regions() {
        for (service, region, host, signed_for) in [
            (Service::Elb, "eu-west-1", "elasticloadbalancing.eu-west-1.amazonaws.com", "eu-west-1"),
            (Service::Ec2, "cn-northwest-1", "ec2.cn-northwest-1.amazonaws.com.cn", "cn-northwest-1"),
            (Service::Iam, "eu-west-1", "iam.amazonaws.com", "us-east-1"),
            (Service::Iam, "cn-northwest-1", "iam.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            (Service::Iam, "us-gov-east-1", "iam.us-gov.amazonaws.com", "us-gov-west-1"),
        ] {
            let partition = Partition::of(region);
            assert_eq!(partition.host(service, region), host);
            assert_eq!(partition.signing_region(service, region), signed_for);
        }
    }
}
