//! Decides when a certificate is due, and makes the next. The time is an argument.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};

use super::Material;
use crate::crypto::crypto;

const YEAR: i64 = 365 * 86_400;
/// Long, so that a client that was given the CA once, outside the API server, seldom needs it
/// again.
const AUTHORITY_LIFETIME: i64 = 10 * YEAR;
/// Certificates begin this long ago, for clocks that run behind.
const SKEW: i64 = 3600;

#[derive(Clone, Default, PartialEq)]
pub struct Stored {
    pub material: Material,
    pub authority_key: String,
}

/// What to store instead, if anything is missing, wrong or past two thirds of its life. `now` is in
/// seconds.
pub fn renew(
    stored: &Stored,
    host: &str,
    lifetime: Duration,
    now: i64,
) -> anyhow::Result<Option<Stored>> {
    let lifetime = i64::try_from(lifetime.as_secs())?;
    let Material { chain, key, authority } = &stored.material;
    let authority_pair = Material {
        chain: authority.clone(),
        key: stored.authority_key.clone(),
        ..Material::default()
    };
    let authority_is_good =
        authority_pair.certified().is_ok() && is_young(authority, AUTHORITY_LIFETIME, now);
    let serves = !key.is_empty()
        && stored.material.certified().is_ok()
        && verify(&stored.material, host, now).is_ok();
    if authority_is_good && serves && is_young(chain, lifetime, now) {
        return Ok(None);
    }
    let (authority, authority_key) = if authority_is_good {
        (authority.clone(), KeyPair::from_pem(&stored.authority_key)?)
    } else {
        // Two CAs can be in one bundle for a while, so each has a name of its own.
        let (mut parameters, key) = (
            parameters(&format!("gpuscale CA {now}"), AUTHORITY_LIFETIME, now)?,
            KeyPair::generate()?,
        );
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        (parameters.self_signed(&key)?.pem(), key)
    };
    let (mut parameters, key) = (parameters("gpuscale", lifetime, now)?, KeyPair::generate()?);
    parameters.subject_alt_names =
        CertificateParams::new([host.to_owned(), format!("{host}.cluster.local")])?
            .subject_alt_names;
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    parameters.use_authority_key_identifier_extension = true;
    let chain =
        parameters.signed_by(&key, &Issuer::from_ca_cert_pem(&authority, &authority_key)?)?.pem();
    let material = Material { chain, key: key.serialize_pem(), authority };
    Ok(Some(Stored { material, authority_key: authority_key.serialize_pem() }))
}

fn parameters(name: &str, lifetime: i64, now: i64) -> anyhow::Result<CertificateParams> {
    let time = |seconds: i64| {
        anyhow::Ok(rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds.try_into()?))
    };
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = (time(now - SKEW)?, time(now + lifetime)?);
    Ok(parameters)
}

/// It is judged by its own life, so that replicas with different settings do not take turns
/// renewing it.
fn is_young(pem: &str, longest: i64, now: i64) -> bool {
    let Ok(der) = CertificateDer::from_pem_slice(pem.as_bytes()) else { return false };
    x509_parser::parse_x509_certificate(&der).is_ok_and(|(_, certificate)| {
        let end = certificate.validity().not_after.timestamp();
        let life = end - certificate.validity().not_before.timestamp() - SKEW;
        life <= longest && now < end - life / 3
    })
}

fn verify(material: &Material, host: &str, now: i64) -> anyhow::Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(material.authority.as_bytes())?)?;
    let verifier =
        WebPkiServerVerifier::builder_with_provider(roots.into(), crypto().into()).build()?;
    let (own, time) = (
        CertificateDer::from_pem_slice(material.chain.as_bytes())?,
        Duration::from_secs(now.try_into()?),
    );
    verifier.verify_server_cert(
        &own,
        &[],
        &ServerName::try_from(host)?,
        &[],
        UnixTime::since_unix_epoch(time),
    )?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_790_000_000;
    const HOST: &str = "gpuscale.gpuscale.svc";

    fn at(stored: &Stored, now: i64) -> Option<Stored> {
        let renewed = renew(stored, HOST, Duration::from_secs(YEAR as u64), now).unwrap();
        verify(&renewed.as_ref().unwrap_or(stored).material, HOST, now).unwrap();
        renewed
    }

    #[test]
    fn a_certificate_is_renewed_after_two_thirds_of_its_life_and_so_is_the_ca() {
        let first = at(&Stored::default(), NOW).unwrap();
        assert!(at(&first, NOW + YEAR * 2 / 3 - 1).is_none());
        assert!(
            at(&first, NOW + YEAR * 2 / 3).unwrap().material.authority == first.material.authority
        );
        assert!(at(&first, NOW + 7 * YEAR).unwrap().material.authority != first.material.authority);
    }

    #[test]
    fn whatever_is_damaged_is_replaced() {
        let (good, other) =
            (at(&Stored::default(), NOW).unwrap(), at(&Stored::default(), NOW).unwrap());
        let damages: [fn(&mut Stored, Stored); 5] = [
            |it, other| it.material.key = other.material.key,
            |it, other| {
                (it.material.chain, it.material.key) = (other.material.chain, other.material.key)
            },
            |it, other| it.authority_key = other.authority_key,
            |it, _| it.material.authority.truncate(100),
            |it, _| it.material.chain.clear(),
        ];
        for damage in damages {
            let mut stored = good.clone();
            damage(&mut stored, other.clone());
            assert!(at(&at(&stored, NOW).unwrap(), NOW).is_none());
        }
    }

    #[test]
    fn a_new_name_or_a_shorter_life_takes_effect_at_once() {
        let stored = at(&Stored::default(), NOW).unwrap();
        assert!(
            renew(&stored, "other.gpuscale.svc", Duration::from_secs(YEAR as u64), NOW)
                .unwrap()
                .is_some()
        );
        let short = renew(&stored, HOST, Duration::from_secs(60), NOW).unwrap().unwrap();
        assert!(at(&short, NOW).is_none());
    }
}
