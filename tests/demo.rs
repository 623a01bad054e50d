//! `gpuscale demo`, as a user runs it.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use gpuscale_lab::host::wait::until;

fn demo(temporary: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuscale"));
    command.arg("demo").env("TMPDIR", temporary);
    command
}

/// The live processes that work in this folder, or were given a file in it.
fn processes_in(folder: &Path) -> usize {
    let inside = |process: &fs::DirEntry| {
        let arguments =
            String::from_utf8_lossy(&fs::read(process.path().join("cmdline")).unwrap_or_default())
                .into_owned();
        arguments.contains(folder.to_str().unwrap())
            || fs::read_link(process.path().join("cwd")).is_ok_and(|it| it.starts_with(folder))
    };
    fs::read_dir("/proc").unwrap().flatten().filter(inside).count()
}

#[test]
fn the_demo_scales_up_and_down_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let output = demo(folder.path()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let replicas: Vec<u64> =
        text.lines().filter_map(|row| row.split_whitespace().nth(2)?.parse().ok()).collect();
    assert!(replicas.contains(&5) && replicas.last() == Some(&1), "{text}");
    assert!(
        text.contains("simulated")
            && text.contains("get hpa")
            && text.contains("scale-down window"),
        "{text}"
    );
    assert_eq!((processes_in(folder.path()), fs::read_dir(folder.path()).unwrap().count()), (0, 0));
}

#[test]
fn a_sleeping_model_is_woken_grows_and_sleeps_again() {
    let folder = tempfile::tempdir().unwrap();
    let output = demo(folder.path()).arg("sleep").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let rows =
        text.lines().skip_while(|line| !line.starts_with("TIME")).take_while(|it| !it.is_empty());
    let mut replicas =
        Vec::from_iter(rows.filter_map(|row| row.split_whitespace().nth(1)?.parse::<u64>().ok()));
    replicas.dedup();
    assert!(
        replicas.starts_with(&[1, 0, 1]) && replicas.len() > 4 && replicas.ends_with(&[0]),
        "{text}"
    );
    assert!(text.contains("simulated") && text.contains("All 61 answers came in full"), "{text}");
    assert_eq!((processes_in(folder.path()), fs::read_dir(folder.path()).unwrap().count()), (0, 0));
}

#[test]
fn five_models_share_two_gpus() {
    let folder = tempfile::tempdir().unwrap();
    let output = demo(folder.path()).arg("models").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    assert!(text.contains("simulated") && text.contains("All 10 answers came in full"), "{text}");
    assert_eq!((processes_in(folder.path()), fs::read_dir(folder.path()).unwrap().count()), (0, 0));
}

#[tokio::test]
async fn no_process_outlives_an_interrupted_or_killed_demo() {
    for signal in ["-INT", "-KILL"] {
        let folder = tempfile::tempdir().unwrap();
        let mut child =
            demo(folder.path()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().starts_with("TIME")));
        assert_eq!(processes_in(folder.path()), 5);
        Command::new("sh").args(["-c", &format!("kill {signal} {}", child.id())]).status().unwrap();
        assert!(!child.wait().unwrap().success());
        if signal == "-INT" {
            assert_eq!(
                (processes_in(folder.path()), fs::read_dir(folder.path()).unwrap().count()),
                (0, 0)
            );
        }
        let gone =
            async || (processes_in(folder.path()) == 0).then_some(()).context("some still run");
        until("the processes to end", gone).await.unwrap();
    }
}

#[test]
fn a_folder_of_programs_is_used_instead_of_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let output = demo(folder.path()).env("GPUSCALE_LAB_BIN", folder.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains(&format!("there is no {}/etcd", folder.path().display()))
    );
}
