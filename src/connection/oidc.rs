//! A kubeconfig's `oidc` auth provider: an expired token is renewed, and written back.
//!
//! kube's own support writes nothing back. A provider that takes each refresh token only once would
//! then lock kubectl out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use gpuscale_core::text::excerpt;
use http::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Proxy, RequestBuilder, redirect};
use serde_json::Value;

use super::proxy;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token that ends sooner might not last for the command.
const LEAST_SECONDS_LEFT: i64 = 30;
const PATIENCE: Duration = Duration::from_secs(10);

type Provider = HashMap<String, String>;

/// `files` are those that the kubeconfig was read from.
pub async fn refresh(config: &mut kube::Config, files: &[PathBuf]) -> anyhow::Result<()> {
    let provider = config.auth_info.auth_provider.as_mut().filter(|it| it.name == "oidc");
    let Some(provider) = provider.map(|it| &mut it.config) else { return Ok(()) };
    let seconds_left = provider.get(ID_TOKEN).and_then(|token| seconds_left(token));
    let can_renew = provider.get(REFRESH_TOKEN).is_some_and(|token| !token.is_empty());
    if seconds_left.is_some_and(|left| left > if can_renew { LEAST_SECONDS_LEFT } else { 0 }) {
        return Ok(());
    }
    let renewed = renew(provider, files).await;
    renewed.context("the kubeconfig's OIDC token has expired, and cannot be renewed")
}

fn seconds_left(token: &str) -> Option<i64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let end = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Some((end as i64).saturating_sub(jiff::Timestamp::now().as_second()))
}

async fn renew(provider: &mut Provider, files: &[PathBuf]) -> anyhow::Result<()> {
    let old = setting(provider, REFRESH_TOKEN).context("log in again")?.to_owned();
    let holds_it =
        |file: &&PathBuf| read(file).is_ok_and(|mut it| holders(&mut it, &old).count() > 0);
    let file = files.iter().find(holds_it).context("run any kubectl command to renew it")?;
    let cannot_write = || format!("cannot write {}", file.display());
    // Before the old token is spent.
    let draft = Draft::of(file).with_context(cannot_write)?;
    let answer = ask_for_tokens(provider).await?;

    let mut kubeconfig = read(file)?;
    let tokens = [(ID_TOKEN, &answer["id_token"]), (REFRESH_TOKEN, &answer["refresh_token"])];
    let given = || {
        tokens
            .iter()
            .filter_map(|(key, token)| Some((*key, token.as_str().filter(|it| !it.is_empty())?)))
    };
    provider.extend(given().map(|(key, token)| (key.into(), token.into())));
    for holder in holders(&mut kubeconfig, &old) {
        given().for_each(|(key, token)| holder[key] = token.into());
    }
    draft.keep(&serde_saphyr::to_string(&kubeconfig)?).with_context(cannot_write)?;
    ensure!(answer["id_token"].is_string(), "the issuer gave no id_token");
    Ok(())
}

/// The parser's own complaint would quote the file, which holds credentials.
fn read(file: &Path) -> anyhow::Result<Value> {
    let text = std::fs::read_to_string(file)?;
    let only_true_and_false = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(&text, only_true_and_false).ok().context("it is not YAML")
}

/// The settings of each provider that has this refresh token.
fn holders<'a>(kubeconfig: &'a mut Value, token: &'a str) -> impl Iterator<Item = &'a mut Value> {
    let users = kubeconfig.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
    let providers = users.filter_map(|user| user.pointer_mut("/user/auth-provider/config"));
    providers.filter(move |provider| provider[REFRESH_TOKEN] == token)
}

fn setting<'a>(provider: &'a Provider, key: &str) -> anyhow::Result<&'a str> {
    let value = provider.get(key).filter(|value| !value.is_empty());
    value.map(String::as_str).with_context(|| format!("it has no {key}"))
}

async fn ask_for_tokens(provider: &Provider) -> anyhow::Result<Value> {
    let issuer = setting(provider, "idp-issuer-url")?.trim_end_matches('/');
    let discovery = format!("{issuer}/.well-known/openid-configuration");
    let discovered = json(client(provider, &discovery)?.get(&discovery)).await?;
    let endpoint =
        discovered["token_endpoint"].as_str().context("the issuer names no token endpoint")?;

    let client = client(provider, endpoint)?;
    let id = setting(provider, "client-id")?;
    let token = setting(provider, REFRESH_TOKEN)?;
    let request = |secret: Option<&str>| {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("grant_type", "refresh_token"), ("refresh_token", token)]);
        form.append_pair("client_id", id);
        form.extend_pairs(secret.map(|secret| ("client_secret", secret)));
        let request = client.post(endpoint).body(form.finish());
        request.header(CONTENT_TYPE, "application/x-www-form-urlencoded")
    };
    let Ok(secret) = setting(provider, "client-secret") else { return json(request(None)).await };
    // A client may be bound to one way of sending its secret, and the issuer does not say which.
    let encode = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
    match json(request(None).basic_auth(encode(id), Some(encode(secret)))).await {
        Err(first) => json(request(Some(secret)))
            .await
            .map_err(|second| anyhow!("{first:#} (with the secret in the form: {second})")),
        tokens => tokens,
    }
}

fn client(provider: &Provider, url: &str) -> anyhow::Result<Client> {
    let mut builder =
        Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(PATIENCE);
    if let Some(proxy) =
        proxy::from_environment(&url.parse().context("the issuer's URL is malformed")?)
    {
        builder = builder.proxy(Proxy::all(proxy)?);
    }
    let pem = match setting(provider, "idp-certificate-authority-data") {
        Ok(data) => {
            Some(STANDARD.decode(data).context("idp-certificate-authority-data is not base64")?)
        }
        Err(_) => {
            (setting(provider, "idp-certificate-authority").ok().map(std::fs::read).transpose())
                .context("cannot read idp-certificate-authority")?
        }
    };
    if let Some(pem) = pem {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
    }
    Ok(builder.build()?)
}

async fn json(request: RequestBuilder) -> anyhow::Result<Value> {
    let response = request.send().await.context("cannot reach the issuer")?;
    let status = response.status();
    let answer: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    if !status.is_success() {
        let cause = excerpt(answer["error"].as_str().unwrap_or_default());
        bail!("the issuer answered HTTP {status} {cause}; log in again");
    }
    Ok(answer)
}

/// A file's next version, which takes its place only when it is whole.
struct Draft {
    temporary: tempfile::NamedTempFile,
    path: PathBuf,
}

impl Draft {
    fn of(file: &Path) -> anyhow::Result<Self> {
        let path = file.canonicalize()?;
        let temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        Ok(Self { temporary, path })
    }

    fn keep(self, text: &str) -> anyhow::Result<()> {
        std::fs::write(self.temporary.path(), text)?;
        self.temporary.as_file().set_permissions(self.path.metadata()?.permissions())?;
        self.temporary.persist(self.path)?;
        Ok(())
    }
}
