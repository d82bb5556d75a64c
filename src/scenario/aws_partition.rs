//! The DNS suffixes of AWS's partitions.

/// Each partition's region prefix, DNS suffix and dual-stack DNS suffix. The last row also covers
/// GovCloud.
const PARTITIONS: [(&str, &str, &str); 7] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    ("", "amazonaws.com", "api.aws"),
];

pub fn format_aws_host(service: &str, region: &str) -> String {
    let mut partitions = PARTITIONS.iter();
    let partition = partitions.find(|(prefix, ..)| region.starts_with(prefix));
    let (_, suffix, _) = partition.expect("the last prefix is empty");
    format!("{service}.{region}.{suffix}")
}

/// The labels of `host` before the suffix of any partition.
pub fn strip_aws_suffix(host: &str) -> Option<&str> {
    let suffixes = (PARTITIONS.iter()).flat_map(|(_, suffix, dual_stack)| [*suffix, *dual_stack]);
    (suffixes.chain(["on.aws"])).find_map(|suffix| host.strip_suffix(suffix)?.strip_suffix('.'))
}
