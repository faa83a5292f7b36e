//! The names that rocBLAS and hipBLASLt give the fields of a GEMM.

/// Each field's usual name, and its other names. All are in lower case, with no dashes or
/// underscores.
const SYNONYMS: [(&str, &str); 15] = [
    ("m", "sizem"),
    ("n", "sizen"),
    ("k", "sizek"),
    ("transa", "transposea"),
    ("transb", "transposeb"),
    ("batchcount", "batch"),
    ("function", "f rocblasfunction"),
    ("precision", "r inputtype"),
    ("atype", "typea"),
    ("btype", "typeb"),
    ("ctype", "typec"),
    ("dtype", "typed outputtype"),
    ("computetype", "comp"),
    ("callcount", "count calls"),
    ("activationtype", "activation"),
];
/// The other fields that are part of the problem.
const DESCRIBING: &str = "alpha beta alphai betai lda ldb ldc ldd lde stridea strideb stridec \
    strided stridee anystride batchmode scaletype biastype auxtype biasvector biassource biasstride \
    scalea scaleb scalec scaled scalealphavector amaxd usee gradient cequald groupedgemm swizzlea \
    swizzleb computeinputtypea computeinputtypeb mathmode atomicsmode atomicsnotallowed epi \
    useuserargs streamktilescheduling hybridassignmentpolicy";
/// Fields that say how the GEMM was run, and with what outcome.
const ABOUT_RUNNING: &str = "apimethod algomethod algo solutionindex soulutionindex solutionname \
    kernelname requestedsolution i iters j colditers rotating rotatingbuffer flush usegputimer \
    printkernelinfo workspace initialization splitk wgm flags v verify device atomicsallowed api \
    normcheck unitcheck timing skipslowsolutionratio hipblasltgflops hipblasltgb/s us gcnarchname \
    cus devcap wsmin wsmax algoid aidx requestedsolutionnum userallocatedworkspace hmm ulp adaptive \
    activationarg1 activationarg2 int4encoding logfunctionname logdatatype functionfilter \
    namefilter dumpmatrix cotenantcus cotenantmaxoccupancy smcounttarget usehipblaslt fortran z \
    flushbatchcount flushmemorysize paralleldevices threads streams pointermodehost \
    pointermodedevice outofplace uplo side diag incx incy kl ku stridex stridey name category \
    rocblasgflops rocblasgb/s";

/// Returns a field's usual name, in lower case and with no dashes, underscores or spaces.
pub(crate) fn plain_name(name: &str) -> String {
    let plain = name.trim().replace(['-', '_', ' '], "").to_ascii_lowercase();
    let known = SYNONYMS.iter().find(|(_, others)| is_among(&plain, others));
    known.map_or(plain, |(name, _)| (*name).to_owned())
}

/// Whether a name is one of the words of `list`, which spaces separate.
pub(crate) fn is_among(name: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == name)
}

pub(super) fn is_describing(name: &str) -> bool {
    SYNONYMS.iter().any(|it| it.0 == name) || is_among(name, DESCRIBING)
}

/// Whether finddb knows what a field does, be it part of the problem or not.
pub(super) fn is_known(name: &str) -> bool {
    is_describing(name) || is_among(name, ABOUT_RUNNING) || name.starts_with("adaptive")
}
