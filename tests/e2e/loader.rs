//! The catalog with really loaded libraries, good and bad.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, UNIX_EPOCH};

use mqferry::loader::{Catalog, Plugin};
use mqferry_plugin_api::abi::Kind;
use mqferry_plugin_api::testing::{TestHost, TestRecord, record};

use crate::support::{DEADLINE, Home, Outcome, library};

const DROPPING: &str = "examples.DroppingTransformer";

fn catalog(home: &Home) -> Catalog {
    Catalog::new(home.path("customizations"), home.path("loaded")).probing_with(env!("CARGO_BIN_EXE_mqferry").into())
}

/// A home with the examples in it, and its catalog after a scan.
fn with_examples() -> (Home, Catalog) {
    let home = Home::new("");
    home.install("examples");
    let mut catalog = catalog(&home);
    catalog.rescan(false);
    (home, catalog)
}

fn examples() -> Vec<u8> {
    fs::read(library("examples")).unwrap()
}

/// Other content with the same exports: the system's loader ignores what follows a library.
fn other_build() -> Vec<u8> {
    [examples(), b"another build".into()].concat()
}

#[track_caller]
fn dropping(catalog: &Catalog) -> Plugin {
    catalog.find(DROPPING, Kind::MqttToKafka).unwrap()
}

#[track_caller]
fn assert_runs(plugin: &Plugin) {
    let kit = TestHost::default().start_transformer::<_, TestRecord>(plugin.export).unwrap();
    assert_eq!(kit.publish("a/b", "x").unwrap(), [record("a.b").key("unknown").value("x")]);
}

#[track_caller]
fn assert_one_problem(catalog: &Catalog, parts: &[&str]) {
    let problems = catalog.problems();
    assert!(problems.len() == 1 && parts.iter().all(|part| problems[0].contains(part)), "{parts:?} in {problems:#?}");
}

fn compile_c(home: &Home, source: &str) -> Vec<u8> {
    fs::write(home.path("bad.c"), format!("#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n{source}"))
        .unwrap();
    Outcome::of(Command::new("cc").current_dir(home.root()).args(["-shared", "-fPIC", "-o", "bad", "bad.c"])).success();
    fs::read(home.path("bad")).unwrap()
}

fn on_load(statements: &str) -> String {
    format!("__attribute__((constructor)) static void on_load(void) {{ {statements} }}")
}

fn set_modified(file: &Path, seconds: u64) {
    File::open(file).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
}

#[test]
fn only_new_content_or_force_loads_a_library_again() {
    let (home, mut catalog) = with_examples();
    let first = dropping(&catalog);
    assert_eq!((&first.file, first.version.as_str()), (&home.plugin_path("examples"), env!("CARGO_PKG_VERSION")));

    catalog.rescan(false);
    home.install("examples");
    catalog.rescan(false);
    assert_eq!(dropping(&catalog).load, first.load);

    catalog.rescan(true);
    let forced = dropping(&catalog);
    assert!(forced.load != first.load && forced.digest == first.digest);

    fs::write(home.plugin_path("examples"), other_build()).unwrap();
    catalog.rescan(false);
    let changed = dropping(&catalog);
    assert!(changed.load != forced.load && changed.digest != first.digest);

    [first, forced, changed].iter().for_each(assert_runs);
    assert_eq!(fs::read_dir(home.path("loaded")).unwrap().count(), 0);
}

#[test]
fn a_deleted_librarys_exports_leave_the_catalog_and_keep_working() {
    let (home, mut catalog) = with_examples();
    let plugin = dropping(&catalog);
    fs::remove_dir_all(home.path("customizations")).unwrap();
    catalog.rescan(false);
    assert_eq!((catalog.plugins().count(), catalog.problems()), (0, vec![]));
    assert_runs(&plugin);
}

#[test]
#[cfg(target_os = "linux")]
fn a_bad_file_is_refused_with_its_cause_and_the_previous_version_stays() {
    let (home, mut catalog) = with_examples();
    let (good, load) = (examples(), dropping(&catalog).load);
    let mut for_s390 = good.clone();
    for_s390[18..20].copy_from_slice(&22u16.to_le_bytes());
    for (bytes, cause) in [
        (vec![], "it is empty"),
        (b"version https://git-lfs.example/spec/v1\n".into(), "not a shared library"),
        (good[..good.len() / 2].into(), "cut short"),
        (good[..good.len() - 1].into(), "cut short"),
        (for_s390, "another CPU (S390x)"),
        (compile_c(&home, "int other;"), "no mqferry plugin"),
        (compile_c(&home, "unsigned MQFERRY_ABI_VERSION = 2;"), "built for plugin ABI 2, and this mqferry has ABI 1"),
        (compile_c(&home, "unsigned MQFERRY_ABI_VERSION = 1; long MQFERRY_PLUGIN_V1[99];"), "its types differ"),
        (compile_c(&home, "void absent(void); void call(void) { absent(); }"), "undefined symbol: absent"),
        (compile_c(&home, &on_load("abort();")), "crashed while loading (signal: 6"),
        (compile_c(&home, &on_load("puts(\"bye\"); exit(0);")), "crashed while loading (exit status: 0"),
    ] {
        fs::write(home.plugin_path("examples"), bytes).unwrap();
        catalog.rescan(false);
        assert_one_problem(&catalog, &["libexamples.so was refused", "previous version stays", cause]);
        assert_eq!(dropping(&catalog).load, load);
    }
    assert_runs(&dropping(&catalog));

    home.install("examples");
    catalog.rescan(false);
    assert_eq!((dropping(&catalog).load, catalog.problems()), (load, vec![]));
}

#[test]
fn a_library_that_hangs_while_loading_is_refused_and_holds_up_no_other() {
    let home = Home::new("");
    home.put(&home.plugin_path("asleep"), compile_c(&home, &on_load("for (;;) pause();")));
    let (wake, woken) = mpsc::channel();
    let mut catalog = catalog(&home).waking(move || wake.send(()).unwrap_or_default());
    let mut scan_until = |holds: &dyn Fn(&Catalog) -> bool| loop {
        catalog.rescan(false);
        if holds(&catalog) {
            return catalog.problems();
        }
        woken.recv_timeout(DEADLINE).unwrap();
    };
    scan_until(&|catalog| catalog.explain_missing("x", None).contains("still being checked"));
    home.install("examples");
    assert_eq!(scan_until(&|catalog| catalog.plugins().count() > 0), [""; 0]);
    scan_until(&|catalog| !catalog.problems().is_empty());
    assert_one_problem(&catalog, &["asleep", "hung while loading"]);
}

#[test]
fn the_newer_of_two_files_with_one_export_wins_and_both_are_named() {
    let (home, mut catalog) = with_examples();
    let (first, second) = (home.plugin_path("examples"), home.plugin_path("second"));
    home.put(&second, other_build());
    for (winner, loser) in [(&second, &first), (&first, &second)] {
        set_modified(winner, 2000);
        set_modified(loser, 1000);
        catalog.rescan(false);
        assert_eq!(&dropping(&catalog).file, winner);
        let (winner, loser) = (winner.display(), loser.display());
        let report = format!("both {winner} and {loser} export \"{DROPPING}\"; {winner} wins");
        assert!(catalog.problems().iter().any(|problem| problem.starts_with(&report)), "{:#?}", catalog.problems());
    }
}

#[test]
fn a_symlink_is_followed_to_whatever_it_points_at_now() {
    let home = Home::new("");
    symlink(home.path("current"), home.plugin_path("linked")).unwrap();
    let mut catalog = catalog(&home);
    catalog.rescan(false);
    assert_one_problem(&catalog, &["linked", "cannot be read"]);

    let digests = [examples(), other_build()].map(|build| {
        home.put(&home.path("current"), build);
        catalog.rescan(false);
        dropping(&catalog).digest
    });
    assert!(digests[0] != digests[1] && catalog.problems().is_empty());
}

#[test]
fn dotfiles_and_other_files_are_passed_over_and_a_jar_points_to_the_guide() {
    let home = Home::new("");
    for name in [".incoming.so", "README.md", "libold.so.bak", "transformers.jar"] {
        home.put(&home.path("customizations").join(name), "text");
    }
    let mut catalog = catalog(&home);
    catalog.rescan(false);
    assert_one_problem(&catalog, &["transformers.jar", "docs/plugins.md"]);
}

#[test]
fn a_copy_that_could_not_be_made_is_tried_again() {
    let home = Home::new("");
    home.install("examples");
    fs::write(home.path("loaded"), "in the way").unwrap();
    let mut catalog = catalog(&home);
    catalog.rescan(false);
    assert_one_problem(&catalog, &["cannot be copied to"]);
    fs::remove_file(home.path("loaded")).unwrap();
    catalog.rescan(false);
    assert_runs(&dropping(&catalog));
}

#[test]
fn a_name_that_is_not_found_gets_its_cause_and_a_fix() {
    let (home, mut catalog) = with_examples();
    home.put(&home.plugin_path("broken"), "");
    catalog.rescan(false);
    let why = |name, kind| catalog.find(name, kind).err().unwrap();
    for slip in ["examples.DropingTransformer", "com.hivemq.example.DroppingTransformer", "droppingtransformer"] {
        assert!(why(slip, Kind::MqttToKafka).contains(&format!("write \"{DROPPING}\"")), "{slip}");
    }
    assert!(why(DROPPING, Kind::KafkaToMqtt).contains("as mqtt-to-kafka, but kafka-to-mqtt is needed"));
    let unknown = why("acme.OrderTransformer", Kind::MqttToKafka);
    assert!(unknown.contains("plugins install") && !unknown.contains("if you meant"), "{unknown}");
    assert!(unknown.contains(home.path("customizations").to_str().unwrap()) && unknown.contains("was refused"));
}
