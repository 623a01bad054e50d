//! Proxies, chosen as kubectl chooses them.
//!
//! kube's own support fails on a `NO_PROXY` with an empty item, matches no subdomain of
//! `example.com`, and sends loopback through the proxy.

use std::net::IpAddr;

use anyhow::{Context, bail};
use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder};

/// The proxy for this URL, if it is to have one.
pub fn from_environment(target: &Uri) -> Option<String> {
    choose(target, |name| std::env::var(name).ok())
}

fn choose(target: &Uri, environment: impl Fn(&str) -> Option<String>) -> Option<String> {
    let variable = |name: &str| {
        let given = |name: &str| environment(name).filter(|value| !value.is_empty());
        given(name).or_else(|| given(&name.to_lowercase()))
    };
    let is_https = target.scheme_str() == Some("https");
    let proxy = variable(if is_https { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
    let host = target.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return None;
    }
    // The matcher knows no ports and no leading star, and its star covers no address.
    let port = format!(":{}", target.port_u16().unwrap_or(if is_https { 443 } else { 80 }));
    let exempt = variable("NO_PROXY").unwrap_or_default();
    let exempt = Vec::from_iter(exempt.split(',').map(str::trim).map(|item| match item {
        "*" => host,
        _ => item.trim_end_matches(&port).trim_start_matches('*').trim_matches(['[', ']']),
    }));
    let matcher = Matcher::builder().all("http://any").no(exempt.join(",")).build();
    matcher.intercept(target)?;
    Some(if proxy.contains("://") { proxy } else { format!("http://{proxy}") })
}

pub enum Proxy {
    Http(Intercept),
    Socks(Intercept),
}

impl Proxy {
    pub fn new(url: &Uri) -> anyhow::Result<Self> {
        let matcher = Matcher::builder().all(url.to_string()).build();
        let proxy = (matcher.intercept(&Uri::from_static("https://any")))
            .context("the proxy's URL must begin with http:// or socks5://")?;
        match proxy.uri().scheme_str() {
            Some("http") => Ok(Self::Http(proxy)),
            Some("socks5" | "socks5h") => Ok(Self::Socks(proxy)),
            _ => bail!("the proxy's URL must begin with http:// or socks5://"),
        }
    }

    pub fn client(self, config: &kube::Config) -> kube::Result<kube::Client> {
        let mut direct = HttpConnector::new();
        direct.enforce_http(false);
        direct.set_connect_timeout(config.connect_timeout);
        match self {
            Self::Http(proxy) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
                if let Some(header) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(header.clone());
                }
                client_over(config.rustls_https_connector_with_connector(tunnel)?, config)
            }
            Self::Socks(proxy) => {
                let mut socks = SocksV5::new(proxy.uri().clone(), direct);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                client_over(config.rustls_https_connector_with_connector(socks)?, config)
            }
        }
    }
}

fn client_over(
    connector: impl Connect + Clone + Send + Sync + 'static,
    config: &kube::Config,
) -> kube::Result<kube::Client> {
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(
            hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector),
        );
    Ok(kube::Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        let cases = [
            ("https://api.example.test:6443", "", true),
            ("https://api.example.test:6443", "example.test", false),
            ("https://api.example.test:6443", ",a, .example.test,", false),
            ("https://api.example.test:6443", "*.example.test", false),
            ("https://api.example.test:6443", "API.example.test:6443", false),
            ("https://api.example.test:6443", "api.example.test:443,ample.test", true),
            ("https://192.0.2.7", "192.0.2.0/24", false),
            ("https://192.0.2.7", "192.0.2.7:443", false),
            ("https://192.0.2.7", "192.0.2.70", true),
            ("https://192.0.2.7", "*", false),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://localhost:6443", "", false),
            ("http://api.example.test", "", false),
        ];
        for (target, exempt, is_proxied) in cases {
            let environment = |name: &str| match name {
                "https_proxy" => Some("proxy.test:3128".to_owned()),
                "NO_PROXY" => Some(exempt.to_owned()),
                _ => None,
            };
            let proxy = choose(&target.parse().expect("a URL"), environment);
            let expected = is_proxied.then_some("http://proxy.test:3128");
            assert_eq!(proxy.as_deref(), expected, "{target} with {exempt}");
        }
    }
}
