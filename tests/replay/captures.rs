//! What the saved captures may hold.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::bytes::Regex;

use crate::deck::{files, tape};
use crate::{scenes, transcript};

fn files_in(directory: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect()
}

fn they_are_small_and_hold_nothing_of_the_machine_that_saved_them() {
    const MAX_BYTES: u64 = 2_500_000;
    let [directories, variables] =
        [r"/(work|home|tmp)/[\w.-]+/|\D/root/", r"\x00(PATH|HOME|PWD|HOSTNAME|USER|SHLVL)="];
    let foreign_cgroups = r"\n\d+:[\w,=]*:/([^p\n]|p[^r]|pro[^f])";
    let private = Regex::new(&format!("(?-u){directories}|{variables}|{foreign_cgroups}")).unwrap();
    let all = &files_in(&tape::directory()) | &files_in(&files::directory());
    for path in &all {
        let bytes = tape::unpack(path);
        let found = private.find(&bytes).map(|found| String::from_utf8_lossy(found.as_bytes()));
        assert_eq!(found, None, "{}", path.display());
    }
    assert!(all.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() < MAX_BYTES);
}

fn no_capture_or_expected_output_is_left_over() {
    assert_eq!(
        files_in(&tape::directory()),
        scenes::ALL.iter().map(|scene| tape::path_of(scene.name)).collect()
    );
    let tests = crate::all_tests().into_iter();
    let known = tests.map(|(name, _)| transcript::directory().join(transcript::file_name(&name))).collect();
    assert_eq!(&files_in(&transcript::directory()) - &known, BTreeSet::new());
}

crate::tests! {
    they_are_small_and_hold_nothing_of_the_machine_that_saved_them,
    no_capture_or_expected_output_is_left_over,
}
