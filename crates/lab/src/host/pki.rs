//! Certificate authorities and what they issue.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

fn subject(name: &str, hosts: &[&str]) -> anyhow::Result<CertificateParams> {
    let mut parameters =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    Ok(parameters)
}

impl Authority {
    pub fn new(name: &str) -> anyhow::Result<Self> {
        let mut parameters = subject(name, &[])?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for clients and servers alike.
    pub fn issue(
        &self,
        name: &str,
        group: Option<&str>,
        hosts: &[&str],
    ) -> anyhow::Result<Credential> {
        let mut parameters = subject(name, hosts)?;
        if let Some(group) = group {
            parameters.distinguished_name.push(DnType::OrganizationName, group);
        }
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        Ok(Credential {
            certificate: parameters.signed_by(&key, &self.0)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

impl Credential {
    /// Writes `NAME.crt` and `NAME.key`, and returns their paths.
    pub fn write(&self, folder: &Path, name: &str) -> anyhow::Result<[PathBuf; 2]> {
        let paths = ["crt", "key"].map(|extension| folder.join(format!("{name}.{extension}")));
        fs::write(&paths[0], &self.certificate)?;
        fs::write(&paths[1], &self.key)?;
        Ok(paths)
    }
}

pub fn http_client() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "ring is the provider that the server uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}
