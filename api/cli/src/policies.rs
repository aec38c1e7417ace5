//! A tenant's or a namespace's policies as flags, and in words.

use anyhow::{Result, bail};
use esker_client::Client;
use esker_types::schema::Compatibility;
use esker_types::tenancy::{DEFAULT, Group, Policies};
use esker_types::usage::Resource;
use esker_types::{ColumnPolicy, Error, ErrorCode, Keep};

use crate::terminal::{printable, remark};
use crate::topic_settings::{Inheritable, retention_text};

#[derive(clap::Args)]
pub(crate) struct PolicyFlags {
    #[command(flatten)]
    inherited: Inheritable,
    /// The rule for new versions of schemas [default: backward]
    #[arg(long, value_name = "RULE")]
    compatibility: Option<Compatibility>,
    /// Whether a missing topic is created by its first use [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    auto_create: Option<bool>,
    /// Whether Pulsar producers' repeated sequence ids are dropped [default: if they have a name]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    deduplication: Option<bool>,
    /// The linked clusters that get its topics; '' is none
    #[arg(long, value_name = "CLUSTER,…", value_delimiter = ',')]
    replicate_to: Option<Vec<String>>,
    /// The pool of bookies, which can change only while there is no topic [default: default]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Where the files of new topics go, such as s3://acme/esker; `default` is the cluster's bucket
    #[arg(long, value_name = "URL")]
    bucket: Option<String>,
    /// Such as bytes_in=10MiB or topics=none. The names are bytes_in, records_in, bytes_out and records_out, each in
    /// a second; storage, topics, connections and sql_memory
    #[arg(long, value_name = "NAME=MOST", value_delimiter = ',', value_parser = quota)]
    quota: Vec<(Resource, Option<u64>)>,
    /// If it exists, change the given policies
    #[arg(long)]
    update: bool,
}

fn quota(text: &str) -> esker_types::Result<(Resource, Option<u64>)> {
    let (name, most) = text.split_once('=').ok_or_else(|| Error::invalid("write NAME=MOST, such as bytes_in=10MiB"))?;
    let resource: Resource = name.parse()?;
    Ok((resource, (most != "none").then(|| resource.parse_quota(most)).transpose()?))
}

impl PolicyFlags {
    pub async fn create(self, client: &Client, group: Group) -> Result<()> {
        let Self { inherited, compatibility, auto_create, deduplication, replicate_to, pool, bucket, quota, update } =
            self;
        let replicate_to = replicate_to.map(|names| names.into_iter().filter(|name| !name.is_empty()).collect());
        let bucket = bucket.map(|url| if url == DEFAULT || url.ends_with('/') { url } else { url + "/" });
        let (inherited, quotas) = (inherited.into(), quota.into_iter().collect());
        let given =
            Policies { inherited, compatibility, auto_create, deduplication, replicate_to, pool, bucket, quotas };
        match client.policies(group.clone()).await {
            Err(error) if error.code == ErrorCode::NotFound => {
                client.set_policies(group.clone(), given).await?;
                remark(format!("Created {group}"));
            }
            Err(error) => return Err(error.into()),
            // Setting the same pool again ends a change that was cut short.
            Ok(present) if given.merged_into(&present) == present && !(update && given.pool.is_some()) => {
                remark(format!("{group} exists already, and is left as it is"));
            }
            Ok(_) if update => {
                client.merge_policies(group.clone(), given).await?;
                remark(format!("Updated {group}"));
            }
            Ok(_) => bail!("{group} exists already, with other policies; add --update to change them"),
        }
        Ok(())
    }
}

/// `tenant` has those that `own` inherits, and the quotas that bind it too.
pub(crate) fn described(heading: (&str, String), own: &Policies, tenant: &Policies) -> String {
    let policies = own.over(tenant);
    let (inherited, answer) = (policies.inherited, |is_so| if is_so { "yes" } else { "no" });
    let or_default = |name: &Option<String>| printable(name.as_deref().unwrap_or(DEFAULT)).to_string();
    let mut lines = vec![
        heading,
        ("Retention", retention_text(&inherited.retention)),
        ("TTL", inherited.ttl.unwrap_or(Keep::Forever).to_string()),
        ("Columns", if inherited.columns == Some(ColumnPolicy::None) { "none" } else { "auto" }.to_owned()),
        ("Layout", inherited.layout.unwrap_or_default().name().to_owned()),
        ("Validates", answer(inherited.validate == Some(true)).to_owned()),
        ("Compatibility", policies.compatibility.unwrap_or_default().to_string()),
        ("Auto-create", answer(policies.creates_topics()).to_owned()),
        ("Deduplication", policies.deduplication.map_or("for named producers", answer).to_owned()),
        ("Pool", or_default(&policies.pool)),
        ("Bucket", or_default(&policies.bucket)),
    ];
    lines.extend(
        policies.replicate_to.filter(|to| !to.is_empty()).map(|to| ("Replicated to", printable(&to.join(", ")))),
    );
    for (label, quotas) in [("Quota", &own.quotas), ("Tenant's quota", &tenant.quotas)] {
        let line = |(resource, most): (&Resource, &Option<u64>)| {
            Some((label, format!("{resource}: {}", resource.quota_text((*most)?))))
        };
        lines.extend(quotas.iter().filter_map(line));
    }
    lines.iter().map(|(label, value)| format!("{label:<15}{value}")).collect::<Vec<_>>().join("\n")
}
