//! The client for one folder of a bucket, set up from the environment as `object_store` does it.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectMeta, ObjectStore, RetryConfig};

use super::Objects;
use super::errors::{Changed, explain, explain_read};
use crate::model::source::folder::TOOL_USE_TEMPLATE;

/// For the next bytes of a reply. A slow link that keeps moving has no limit.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RETRIES: usize = 3;
/// Parts of the names of the variables that choose which server a bucket's name refers to.
const SERVER_VARIABLES: [&str; 3] = ["ENDPOINT", "BASE_URL", "ACCOUNT_NAME"];

pub struct Store {
    client: Box<dyn ObjectStore>,
    folder: Path,
    /// The start of the names of its variables.
    prefix: &'static str,
    /// Names it in the cache.
    pub repo_id: String,
}

/// The three builders have the same methods, and no trait in common.
macro_rules! build_client {
    ($builder:expr, $options:expr, $variables:expr) => {{
        let retries = RetryConfig { max_retries: MAX_RETRIES, ..RetryConfig::default() };
        let mut builder = $builder.with_client_options($options).with_retry(retries);
        for (name, value) in $variables {
            if let Ok(key) = name.to_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        builder.build().map(|client| Box::new(client) as Box<dyn ObjectStore>)
    }};
}

impl Store {
    pub fn open(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (bucket, folder) = rest.split_once('/').unwrap_or((rest, ""));
        // The URL is not quoted, since it may have a secret.
        let is_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        ensure!(
            !bucket.is_empty() && bucket.chars().all(is_name) && !folder.contains('?'),
            "a bucket's URL is SCHEME://BUCKET/FOLDER, and its credentials come from the environment"
        );
        let scheme = scheme.to_lowercase();
        let prefix = match scheme.as_str() {
            "s3" => "AWS_",
            "gs" => "GOOGLE_",
            "az" => "AZURE_",
            _ => bail!("{scheme}:// is not supported; a model is a hub id, a folder, or under s3://, gs:// or az://"),
        };
        let folder = Path::parse(folder).with_context(|| format!("{url} does not name a folder"))?;

        let variables = variables_with(prefix);
        let servers = variables.iter().filter(|(name, _)| SERVER_VARIABLES.iter().any(|part| name.contains(part)));
        let servers: Vec<&str> = servers.map(|(_, value)| value.as_str()).collect();
        ensure_endpoints_have_schemes(&variables)?;
        let options = ClientOptions::new()
            .with_timeout_disabled()
            .with_read_timeout(READ_TIMEOUT)
            .with_allow_http(servers.iter().any(|server| server.starts_with("http://")));
        let root = format!("{scheme}://{bucket}");
        let client = match prefix {
            "AWS_" => build_client!(AmazonS3Builder::new().with_url(&root), options, &variables),
            "GOOGLE_" => build_client!(GoogleCloudStorageBuilder::new().with_url(&root), options, &variables),
            _ => build_client!(MicrosoftAzureBuilder::new().with_url(&root), options, &variables),
        };
        let client = client
            .map_err(|error| explain(&error, prefix))
            .with_context(|| format!("cannot use {prefix}* for {url}"))?;
        let repo_id =
            format!("{scheme}/{bucket}-{}", &blake3::hash(format!("{servers:?} {folder}").as_bytes()).to_hex()[..16]);
        Ok(Self { client, folder, prefix, repo_id })
    }

    /// Other folders within it are left out: those of a training run can hold thousands of objects.
    pub async fn list(&self) -> Result<Objects> {
        let list = async |folder: &Path| {
            self.client.list_with_delimiter(Some(folder)).await.map_err(|error| explain(&error, self.prefix))
        };
        let mut listing = list(&self.folder).await?;
        let is_for_templates = |folder: &&Path| folder.filename() == TOOL_USE_TEMPLATE.split('/').next();
        if let Some(templates) = listing.common_prefixes.iter().find(is_for_templates) {
            listing.objects.extend(list(templates).await?.objects);
        }
        let name_of =
            |object: &ObjectMeta| Some(Path::from_iter(object.location.prefix_match(&self.folder)?).to_string());
        Ok(listing.objects.into_iter().filter_map(|object| Some((name_of(&object)?, object))).collect())
    }

    /// One try. Appends to `bytes` as much as arrives.
    pub async fn read(&self, object: &ObjectMeta, range: Range<u64>, bytes: &mut Vec<u8>) -> Result<()> {
        let explain = |error| explain_read(&error, self.prefix);
        let options = GetOptions { range: Some(range.into()), if_match: object.e_tag.clone(), ..GetOptions::default() };
        let reply = self.client.get_opts(&object.location, options).await.map_err(explain)?;
        // Not every server heeds If-Match, and some quote an ETag only in headers.
        let tag = |meta: &ObjectMeta| meta.e_tag.as_ref().map(|tag| tag.trim_matches('"').to_owned());
        let has_other_tag = tag(object).zip(tag(&reply.meta)).is_some_and(|(listed, sent)| listed != sent);
        ensure!(!has_other_tag && reply.meta.size == object.size, Changed);
        let mut stream = reply.into_stream();
        while let Some(piece) = stream.next().await {
            bytes.extend_from_slice(&piece.map_err(explain)?);
        }
        Ok(())
    }
}

fn ensure_endpoints_have_schemes(variables: &[(String, String)]) -> Result<()> {
    for (name, value) in variables.iter().filter(|(name, _)| name.contains("ENDPOINT")) {
        // Some, such as AWS_USE_FIPS_ENDPOINT, are switches.
        let is_address = value.contains(['.', ':']);
        ensure!(!is_address || value.contains("://"), "{name} must begin with https:// or http://");
    }
    Ok(())
}

/// In order. A Secret often ends with a newline, and an empty variable counts as unset.
fn variables_with(prefix: &str) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && name.starts_with(prefix)
            && !value.trim().is_empty()
        {
            variables.push((name.to_owned(), value.trim().to_owned()));
        }
    }
    variables.sort();
    variables
}
