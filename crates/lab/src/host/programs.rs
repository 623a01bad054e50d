//! Pinned programs from conda-forge, checked and kept in the user's cache.

use std::env::{consts, var_os};
use std::fs::{self, File};
use std::io::{IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use ring::digest;

/// Names a folder that holds the programs already. Nothing is downloaded then.
pub const FOLDER_SETTING: &str = "GPUSCALE_LAB_BIN";

struct Package {
    file: &'static str,
    sha256: &'static str,
    /// What follows an "@" tells two versions apart.
    programs: &'static [&'static str],
}

const PACKAGES: &[Package] = &[
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        programs: &["kubelet", "kube-proxy"],
    },
    Package {
        file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
        sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
        programs: &["helm@3"],
    },
    Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm@4"],
    },
    Package {
        file: "prometheus-2.34.0-ha8f183a_0.tar.bz2",
        sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
        programs: &["prometheus"],
    },
    Package {
        file: "crane-0.21.6-hfc2019e_0.conda",
        sha256: "9ea6c7b64f5599813539a0c28f8a1359efe8fc05ac32fdc30793e0d5927d6ae9",
        programs: &["crane"],
    },
    Package {
        file: "actionlint-1.7.12-h8bc977c_0.conda",
        sha256: "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
        programs: &["actionlint"],
    },
];

/// Fails, before anything is downloaded, where the lab cannot run.
pub fn check_platform() -> anyhow::Result<()> {
    check(consts::OS, consts::ARCH, var_os(FOLDER_SETTING).is_some())
}

fn check(os: &str, architecture: &str, has_own_programs: bool) -> anyhow::Result<()> {
    ensure!(
        os == "linux" && (architecture == "x86_64" || has_own_programs),
        "the lab has Kubernetes programs for Linux on x86_64 only, and this is {os} on {architecture}.\n\
         On another Linux, set {FOLDER_SETTING} to a folder with etcd and the kube-* programs.\n\
         This works anywhere: gpuscale inspect examples/dcgm-exporter.prom"
    );
    Ok(())
}

/// The path of a program, which is downloaded first if need be.
pub async fn find(program: &str) -> anyhow::Result<PathBuf> {
    check_platform()?;
    if let Some(folder) = var_os(FOLDER_SETTING) {
        let path = std::path::absolute(Path::new(&folder).join(program))?;
        ensure!(path.is_file(), "{FOLDER_SETTING} is set, but there is no {}", path.display());
        return Ok(path);
    }
    let package = PACKAGES.iter().find(|package| package.programs.contains(&program));
    let package = package.with_context(|| format!("no package has {program}"))?;
    let cache = var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = cache
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("there is no home folder")?;
    let folder = cache
        .join("gpuscale")
        .join(package.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2"));
    if !folder.join(program).is_file() {
        let failed = || {
            format!(
                "cannot get {}; to use programs on disk instead, set {FOLDER_SETTING}",
                package.file
            )
        };
        install(package, folder.clone()).await.with_context(failed)?;
    }
    Ok(folder.join(program))
}

async fn install(package: &'static Package, folder: PathBuf) -> anyhow::Result<()> {
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let lock = File::create(folder.join(".lock"))?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    if package.programs.iter().all(|program| folder.join(program).is_file()) {
        return Ok(());
    }
    let mut archive = tempfile::tempfile_in(&folder)?;
    download(package, &mut archive).await?;
    archive.rewind()?;
    tokio::task::spawn_blocking(move || {
        if !package.file.ends_with(".conda") {
            return unpack(package, bzip2::read::MultiBzDecoder::new(archive), &folder);
        }
        let payload = format!("pkg-{}", package.file.replace(".conda", ".tar.zst"));
        unpack(
            package,
            zstd::Decoder::new(zip::ZipArchive::new(archive)?.by_name(&payload)?)?,
            &folder,
        )
    })
    .await?
}

async fn download(package: &Package, into: &mut File) -> anyhow::Result<()> {
    let channel =
        Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::new()))?;
    let url = channel.platform_url(Subdir::Linux64).join(package.file)?;
    let client = crate::host::pki::http_client().read_timeout(Duration::from_secs(60)).build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
    let bar = ProgressBar::new(response.content_length().unwrap_or(0))
        .with_style(style)
        .with_message(package.file);
    if !std::io::stderr().is_terminal() {
        eprintln!("Downloading {}", package.file);
    }
    let mut sum = digest::Context::new(&digest::SHA256);
    while let Some(chunk) = response.chunk().await? {
        sum.update(&chunk);
        into.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    bar.finish();
    let sum: String = sum.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(sum == package.sha256, "its SHA-256 is {sum}, not {}", package.sha256);
    Ok(())
}

/// A program appears under its name only when it is whole, so an interrupted run leaves nothing to
/// trip over.
fn unpack(package: &Package, tar: impl Read, folder: &Path) -> anyhow::Result<()> {
    let mut wanted = package.programs.to_vec();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(at) = wanted.iter().position(|program| {
            program.split('@').next().is_some_and(|name| path == Path::new("bin").join(name))
        }) {
            entry.unpack(folder.join(".partial"))?;
            fs::rename(folder.join(".partial"), folder.join(wanted.swap_remove(at)))?;
        }
        if wanted.is_empty() {
            return Ok(());
        }
    }
    bail!("it lacks {}", wanted.join(", "))
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn another_platform_is_pointed_to_inspect() {
        for (os, architecture, own) in [("macos", "aarch64", true), ("linux", "aarch64", false)] {
            assert!(
                check(os, architecture, own)
                    .unwrap_err()
                    .to_string()
                    .contains("gpuscale inspect examples/")
            );
        }
        assert!(check("linux", "aarch64", true).is_ok());
    }
}
