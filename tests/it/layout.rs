//! The source keeps to its layers, and the library to its exported names.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::project_file;

/// A folder may import only those after it, and the files beside `lib.rs`.
const LAYERS: &str = "cli tune admin db formats builtin predict search select store runner settings solver record \
     problem space os";
const MAX_FILES_IN_A_FOLDER: usize = 16;

/// What `lib.rs` exports. Adding a name is a promise, and removing one breaks programs.
const EXPORTED: &str = "Answer Arg Backend Buffer Builder Check Compare Config Conv ConvDescriptor ConvTensor \
    CpuBuffers DataType Device DeviceChoice Direction Enforce Error Exhaustive Explorer Failure \
    FailureKind Fault FindDb FindMode Gemm GpuProgram Harness Hint Includes Kernel KernelOptions \
    KernelSpec KernelSpecBuilder Launch Layout Matrix Measurer ModelBased Output Plan Problem Progress Random \
    Reference Request Result Role Row Settings Solver Solvers Source Space Start StoreErrorKind \
    Strategy Target Tolerance Value check gemm kernel_options serve_worker with_device_lock \
    with_device_lock_unless";

fn folders(root: &Path) -> Vec<(PathBuf, Vec<PathBuf>)> {
    let entries = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let (below, files): (Vec<_>, Vec<_>) = entries.partition(|path| path.is_dir());
    below.iter().flat_map(|it| folders(it)).chain([(root.to_owned(), files)]).collect()
}

/// The last name of each path in a `use` tree, or with `first`, the first.
fn names(tree: &str, first: bool) -> Vec<String> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let Some(list) =
        tree.strip_prefix('{').or(tree.split_once('{').filter(|_| !first).map(|it| it.1))
    else {
        let mut words = tree.split(|c| !is_name(c));
        return Vec::from_iter(
            if first { words.next() } else { words.next_back() }.map(Into::into),
        );
    };
    let items = list.split('}').next().unwrap().split(',').map(str::trim);
    items.filter(|it| !it.is_empty()).flat_map(|it| names(it, first)).collect()
}

/// Each name that `lib.rs` exports, with the module that it comes from.
fn exports() -> HashMap<String, String> {
    let library = fs::read_to_string(project_file("src/lib.rs")).unwrap();
    let trees = library.split("\npub use ").skip(1).map(|it| it.split(';').next().unwrap());
    let pairs = trees.flat_map(|tree| {
        let module = names(tree, true).remove(0);
        names(tree, false).into_iter().map(move |name| (name, module.clone()))
    });
    pairs.collect()
}

/// The modules that a file's code imports. Its tests and comments may name any.
fn imports(text: &str, exports: &HashMap<String, String>) -> BTreeSet<String> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code: Vec<_> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    let named = code.split("crate::").skip(1).flat_map(|tree| names(tree, true));
    named.map(|name| exports.get(&name).cloned().unwrap_or(name)).collect()
}

#[test]
fn no_import_points_up_the_tree() {
    let (source, exports) = (PathBuf::from(project_file("src")), exports());
    let depth = |module: &str| LAYERS.split_whitespace().position(|it| it == module);
    let mut upward = Vec::new();
    for file in folders(&source).into_iter().flat_map(|(_, files)| files) {
        let name = file.strip_prefix(&source).unwrap().to_str().unwrap();
        let is_for_tests = ["test", "samples"].iter().any(|it| name.contains(it));
        if !name.ends_with(".rs") || is_for_tests || ["lib.rs", "main.rs"].contains(&name) {
            continue;
        }
        let own = name.split_once('/').map(|(folder, _)| depth(folder).expect(folder));
        for module in imports(&fs::read_to_string(&file).unwrap(), &exports) {
            if depth(&module).is_some_and(|theirs| theirs < own.unwrap_or(usize::MAX)) {
                upward.push(format!("{name} imports {module}"));
            }
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn an_import_counts_for_the_module_that_defines_its_name() {
    let text = "use crate::{FindDb, store::Store};\n// crate::cli\nfn f() { crate::tune::g() }";
    assert_eq!(Vec::from_iter(imports(text, &exports())), ["db", "store", "tune"]);
}

#[test]
fn the_exported_names_are_the_promised_ones() {
    let exported: BTreeSet<_> = exports().into_keys().collect();
    assert_eq!(exported, EXPORTED.split_whitespace().map(String::from).collect());
}

#[test]
fn no_folder_is_crowded_and_only_the_root_knows_the_cli_feature() {
    for (folder, files) in
        ["src", "tests/it"].iter().flat_map(|it| folders(project_file(it).as_ref()))
    {
        assert!(files.len() <= MAX_FILES_IN_A_FOLDER, "{} needs subfolders", folder.display());
        for file in files.iter().filter(|it| !it.ends_with("lib.rs") && !it.ends_with(file!())) {
            let text = fs::read_to_string(file).unwrap();
            for unwanted in ["feature = \"cli\"", "allow(dead_code"] {
                assert!(!text.contains(unwanted), "{} has {unwanted}", file.display());
            }
        }
    }
}
