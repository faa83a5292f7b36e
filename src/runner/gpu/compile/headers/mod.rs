//! Makes the usual CUDA, HIP and C headers work under the run-time compilers.
//!
//! Neither compiler has a C library, and NVRTC has no search path. The files beside this one stand
//! in for the headers that are missing or that hold host code. The rest come from the toolkit.

use std::ffi::CString;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::Kernel;
use crate::hash::stable_hash;
use crate::runner::gpu::driver::{Vendor, folders};
use crate::solver::named_file;

/// The names that a text stands in for, separated by spaces, and the text.
type StandIn = (&'static str, &'static str);

const RUNTIME: &str = "hip/hip_runtime.h";

const C_LIBRARY: &[StandIn] = &[
    ("stdint.h cstdint inttypes.h cinttypes", include_str!("stdint.h")),
    (
        "stddef.h cstddef stdlib.h cstdlib stdio.h cstdio string.h cstring stdbool.h sys/types.h",
        include_str!("stdlib.h"),
    ),
    ("limits.h climits float.h cfloat", include_str!("limits.h")),
    ("math.h cmath", include_str!("math.h")),
    ("assert.h cassert", include_str!("assert.h")),
];

const FOR_NVRTC: &[StandIn] = &[
    ("hip/hip_runtime.h hip/hip_runtime_api.h hip/hip_vector_types.h hip/hip_common.h", ""),
    ("hip/hip_fp16.h", "#include <cuda_fp16.h>"),
    ("hip/hip_bf16.h hip/hip_bfloat16.h", include_str!("hip_bfloat16.h")),
    ("hip/hip_cooperative_groups.h", "#include <cooperative_groups.h>"),
    ("type_traits limits utility", include_str!("type_traits.h")),
    ("algorithm", include_str!("algorithm.h")),
    ("array", "#include <cuda/std/array>\nnamespace std { using ::cuda::std::array; }"),
    ("cub/cub.cuh", include_str!("cub.h")),
    ("hipcub/hipcub.hpp", "#include <cub/cub.cuh>\nnamespace hipcub = cub;"),
];

/// hipRTC has the contents of these headers built in, or HIP's equivalent of them.
const BUILT_INTO_HIPRTC: StandIn = (
    "hip/hip_fp16.h hip/hip_bfloat16.h hip/hip_cooperative_groups.h hip/hip_vector_types.h \
     hip/hip_common.h hip/hip_complex.h hip/device_functions.h hip/math_functions.h cuda.h \
     cuda_runtime.h cuda_runtime_api.h cuda_fp16.h cooperative_groups.h device_launch_parameters.h \
     vector_types.h",
    "",
);

const FOR_HIPRTC_ALONE: &[StandIn] = &[
    BUILT_INTO_HIPRTC,
    ("hip/hip_runtime.h hip/hip_runtime_api.h", ""),
    ("hip/hip_bf16.h", include_str!("hip_bf16.h")),
];

const FOR_HIPRTC_WITH_INSTALLED: &[StandIn] = &[
    BUILT_INTO_HIPRTC,
    ("finddb/installed.h", include_str!("installed.h")),
    ("hip/hip_runtime.h hip/hip_runtime_api.h", include_str!("hip_runtime.h")),
    ("rocprim/rocprim.hpp", include_str!("rocprim.h")),
];

/// The real files of these names never compile at run time, so no folder overrides their stand-ins.
const ALWAYS_OURS: [&str; 3] = [RUNTIME, "cub/cub.cuh", "rocprim/rocprim.hpp"];

const FORCED_INCLUDES: [&str; 3] = ["-include", "--include=", "--pre-include"];

/// nvcc and hipcc declare these names with no `#include`, so kernels use them without one.
const IMPLIED: [(&str, &str); 5] = [
    ("stdint.h", "int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t uintptr_t"),
    ("math.h", "INFINITY NAN M_PI M_E M_LN2 M_LOG2E M_SQRT2 M_SQRT1_2 M_2_SQRTPI"),
    ("limits.h", "INT_MAX INT_MIN UINT_MAX"),
    ("stdlib.h", "NULL uint ushort"),
    ("assert.h", "assert"),
];

/// One way to compile a kernel.
#[derive(Default)]
pub(super) struct Attempt {
    pub source: String,
    /// The name and the text of each header that the compiler gets in memory.
    pub headers: Vec<(CString, CString)>,
    /// These follow the kernel's own options, so that its folders are searched first.
    pub options: Vec<String>,
}

/// The headers of one compiler.
pub(super) struct Headers {
    vendor: Vendor,
    toolkit: Vec<PathBuf>,
}

impl Headers {
    /// Finds the toolkit that belongs to the compiler in `file`.
    pub fn new(vendor: Vendor, file: &Path) -> Self {
        Self { vendor, toolkit: folders::headers(vendor, file) }
    }

    /// A hash that changes when a stand-in is edited or the toolkit is replaced.
    pub fn digest(&self) -> u128 {
        let tables = [C_LIBRARY, FOR_NVRTC, FOR_HIPRTC_ALONE, FOR_HIPRTC_WITH_INSTALLED];
        let changed = |it: &PathBuf| it.metadata().and_then(|it| it.modified()).ok();
        let toolkit: Vec<_> = self.toolkit.iter().map(|it| (it, changed(it))).collect();
        stable_hash([format!("{tables:?} {IMPLIED:?} {toolkit:?}")])
    }

    /// The ways to compile a kernel, to be tried in order.
    ///
    /// hipRTC first gets the stand-ins alone, which work with any release and with no files. A
    /// kernel that needs more, such as rocPRIM, then gets the installed C++ library in their place,
    /// since that library cannot be mixed with them.
    pub fn attempts(&self, kernel: &Kernel) -> Vec<Attempt> {
        let text =
            kernel.includes.texts().chain([macros(kernel), kernel.source.to_string()]).join("\n");
        let included: Vec<_> = text.lines().filter_map(named_file).collect();
        // The files that options name are not scanned, and may declare these names themselves.
        let implied = IMPLIED.iter().filter(|it| !reads_files(kernel) && is_implied(&text, it.1));
        let implied: Vec<_> = implied.map(|it| it.0).collect();
        let has_includes = reads_files(kernel) || included.iter().any(|name| *name != RUNTIME);
        if !has_includes && implied.is_empty() {
            return vec![attempt(kernel, &[], &[&[(RUNTIME, "")]], Vec::new())];
        }

        let toolkit = self.toolkit.iter().filter(|_| has_includes);
        let mut options: Vec<_> = toolkit.map(|it| format!("-I{}", it.display())).collect();
        if self.vendor == Vendor::Nvidia {
            // This header declares the driver's functions, and NVRTC refuses host functions.
            options.extend(included.contains(&"cuda.h").then(|| "-default-device".into()));
            return vec![attempt(kernel, &implied, &[C_LIBRARY, FOR_NVRTC], options)];
        }
        let no_system = vec!["-nostdlibinc".into()];
        let alone = attempt(kernel, &implied, &[C_LIBRARY, FOR_HIPRTC_ALONE], no_system);
        options
            .extend(["std", "int64_t", "uint64_t"].map(|name| format!("-D{name}=hiprtc_{name}")));
        // A hipRTC from pip or conda lacks the compiler's own headers, such as <stddef.h>.
        options.extend(folders::gcc_headers().map(|it| format!("-idirafter{}", it.display())));
        // With `ROCM_PATH` or `HIP_PATH` at /usr, hipRTC searches /usr/include before the C++
        // library, whose `#include_next` then finds no C library. Only `-I` comes earlier still.
        let library = folders::gcc_library_headers();
        if !library.is_empty() && !kernel.options.iter().any(|it| it.starts_with("-nostd")) {
            options.push("-nostdinc++".into());
            options.extend(library.iter().map(|it| format!("-I{}", it.display())));
        }
        let first = [&["finddb/installed.h"], &implied[..]].concat();
        let installed = || attempt(kernel, &first, &[FOR_HIPRTC_WITH_INSTALLED], options);
        std::iter::once(alone).chain(has_includes.then(installed)).collect()
    }
}

fn attempt(
    kernel: &Kernel,
    first: &[&str],
    tables: &[&[StandIn]],
    mut options: Vec<String>,
) -> Attempt {
    let named = kernel.options.iter().filter_map(|it| {
        let folder = it.strip_prefix("-I").or_else(|| it.strip_prefix("--include-path="))?;
        Some(Path::new(folder.trim()))
    });
    let own: Vec<_> = kernel.includes.folders.iter().map(|it| &**it).chain(named).collect();
    // A header in memory would hide the user's own file of that name.
    let is_ours =
        |name: &&str| ALWAYS_OURS.contains(name) || !own.iter().any(|it| it.join(name).is_file());
    let mut headers = Vec::new();
    for (at, (names, text)) in tables.iter().copied().flatten().enumerate() {
        let text =
            format!("#ifndef FINDDB_HEADER_{at}\n#define FINDDB_HEADER_{at}\n{text}\n#endif\n");
        let c_string = |text: &str| CString::new(text).unwrap_or_default();
        let names = names.split_whitespace().filter(is_ours);
        headers.extend(names.map(|name| (c_string(name), c_string(&text))));
    }
    let mut above = first.iter().map(|name| format!("#include <{name}>\n")).join("");
    // A file that an option includes is read before the source, and may need the macros too.
    if kernel.options.iter().any(|it| FORCED_INCLUDES.iter().any(|start| it.starts_with(start))) {
        options.extend(kernel.defines.iter().map(|(name, value)| format!("-D{name}={value}")));
    } else {
        above += &macros(kernel);
    }
    let source = format!("{above}#line 1\n{}", kernel.source.trim_start_matches('\u{feff}'));
    Attempt { source, headers, options }
}

/// The lines that define a kernel's macros. On the command line, a name such as `T`, `U` or `n`
/// would also reach hipRTC's built-in header, and break it.
pub(super) fn macros(kernel: &Kernel) -> String {
    kernel.defines.iter().map(|(name, value)| format!("#define {name} {value}\n")).join("")
}

/// Whether the code may depend on files, whose contents its key does not cover.
pub(super) fn reads_files(kernel: &Kernel) -> bool {
    let names_files = |option: &String| {
        ["-I", "-i", "--include", "--pre-include"].iter().any(|start| option.starts_with(start))
    };
    kernel.options.iter().any(names_files)
}

/// Whether the text uses one of the names and declares none of them.
pub(super) fn is_implied(text: &str, names: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut is_used = false;
    for name in names.split(' ') {
        for (at, _) in text.match_indices(name) {
            let (before, after) = (&text[..at], &text[at + name.len()..]);
            let line = before.rsplit('\n').next().unwrap_or_default();
            if before.ends_with(is_word) || after.starts_with(is_word) || line.contains("//") {
                continue;
            }
            let after = after.trim_start();
            if line.trim_end().ends_with("define")
                || (after.starts_with('=') && !after.starts_with("=="))
                || (line.contains("typedef") && after.starts_with([';', ',']))
            {
                return false;
            }
            is_used = true;
        }
    }
    is_used
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_implied_only_if_the_kernel_leaves_it_undeclared() {
        for (text, expected) in [
            ("uint32_t x;", true),
            ("typedef uint32_t u32;", true),
            ("using u32 = uint32_t;", true),
            ("my_uint32_t x; // not uint32_t", false),
            ("typedef unsigned long uint64_t;\nuint32_t x;", false),
            ("using uint32_t = unsigned;", false),
            ("#define uint32_t unsigned\nuint32_t x;", false),
        ] {
            assert_eq!(is_implied(text, IMPLIED[0].1), expected, "{text}");
        }
    }
}
