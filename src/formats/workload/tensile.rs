//! Tensile's and TensileLite's configurations, whole or as bare lists of sizes. Each becomes the
//! factory options that Tensile would write for its client.

use itertools::join;

use super::Workload;
use super::assumed::Assumed;
use super::sizes::{self, Form, Size};
use crate::DataType;
use crate::error::{Error, Result, invalid};
use crate::formats::text::node::{Content, Node};
use crate::gemm::ProblemFactory;
use crate::gemm::factory::too_many;
use crate::units::parse_switch;

/// Keys that are a factory's option under another name.
const OF_GLOBALS: &str = "CEqualD=c-equal-d MaxWorkspaceSize=max-workspace-size \
    RotatingBufferSize=rotating-buffer-size PerformanceMetric=performance-metric \
    UseUserArgs=use-user-args DataInitTypeAlpha=init-alpha DataInitTypeBeta=init-beta \
    StreamKHybridMode=streamk-hybrid-mode";
const OF_TYPE: &str = "DataTypeA=a-type DataTypeB=b-type DestDataType=c-type DestDataType=d-type \
    DataTypeE=e-type DataTypeAmaxD=amaxD-type DataType=compute-input-type \
    MacDataTypeA=compute-input-type-A MacDataTypeB=compute-input-type-B \
    F32XdlMathOp=f32-xdl-math-op HighPrecisionAccumulate=high-precision-accumulate \
    StridedBatched=strided-batched GroupedGemm=grouped-gemm UseBias=use-bias BiasSrc=bias-source \
    UseE=use-e Gradient=use-gradient UseScaleAB=use-scaleAB UseScaleCD=use-scaleCD \
    UseScaleAlphaVec=use-scaleAlphaVec OutputAmaxD=output-amaxD SparseA=sparse Sparse=sparse \
    MetadataLayout=metadata-layout SwizzleTensorA=swizzle-tensor-a SwizzleTensorB=swizzle-tensor-b \
    MXBlockA=mx-a-block MXBlockB=mx-b-block DataTypeMXSA=mx-a-type DataTypeMXSB=mx-b-type \
    ActivationType=activation-type ActivationComputeDataType=activation-compute-type \
    ActivationNoGuard=activation-no-guard UseGateResidual=use-gate-residual";
const OF_STEP: &str = "GateTypeArgs=gate-type-args \
    FactorDimArgs=factor-dim-args ICacheFlush=icache-flush-args \
    StreamKHybridMode=streamk-hybrid-mode";

/// Keys of a problem type that change its GEMMs in ways that finddb does not read.
const UNREAD: &str = "SetConstStrideA SetConstStrideB SetConstStrideBias ZeroPadA ZeroPadB \
    MirrorDimsA MirrorDimsB";

pub(super) fn is_sign(line: &str) -> bool {
    let Some((key, rest)) = line.trim_start_matches(['-', ' ', '{']).split_once(':') else {
        return false;
    };
    let is_among = |signs: &[&str]| signs.iter().any(|it| it.eq_ignore_ascii_case(key.trim()));
    // Any program's log may speak of a range.
    let is_size = line.starts_with('-') && !rest.trim().starts_with(char::is_alphanumeric);
    is_among(&["BenchmarkProblems", "GlobalParameters", "ProblemSizes"])
        || is_size && is_among(&["Exact", "Range"])
}

pub(super) fn read(
    name: &str,
    document: &Node,
    options: &ProblemFactory,
    workload: &mut Workload,
) -> Result<()> {
    let Some(problems) = document.get_any_case("BenchmarkProblems") else {
        return read_fragment(name, document, options, workload);
    };
    let mut common = ProblemFactory::new().with("max-workspace-size", 128 << 20)?;
    let globals = document.get_any_case("GlobalParameters");
    globals.iter().try_for_each(|globals| copy(globals, OF_GLOBALS, &mut common))?;
    let sorts = globals.map_or(Ok(false), |globals| switch(globals, "SortProblems", false))?;
    for problem in problems.as_list()? {
        let Some((problem_type, groups)) = problem.as_list()?.split_first() else { continue };
        let read = of_type(problem_type, common.clone()).map(Some);
        let Some((factory, form)) =
            read.or_else(|error| skip(name, error, workload).map(|()| None))?
        else {
            continue;
        };
        for group in groups {
            let Some(step) = group.get_any_case("BenchmarkFinalParameters") else {
                let remark = "passed over a group with no BenchmarkFinalParameters";
                workload.remarks.insert(remark.into());
                continue;
            };
            let outcome =
                Step { name, factory: factory.clone(), form, sorts, options }.read(step, workload);
            outcome.or_else(|error| skip(name, error, workload))?;
        }
    }
    Ok(())
}

/// Counts an entry that gives no problem. Passing the limit on problems ends the file instead.
fn skip(name: &str, error: Error, workload: &mut Workload) -> Result<()> {
    if is_too_many(&error) {
        return Err(error);
    }
    workload.skipped.add_located(name, &error);
    Ok(())
}

fn is_too_many(error: &Error) -> bool {
    error.to_string().ends_with(&too_many().to_string())
}

/// Reads a bare list of sizes. It has no problem type, so its GEMMs are plain products.
fn read_fragment(
    name: &str,
    document: &Node,
    options: &ProblemFactory,
    workload: &mut Workload,
) -> Result<()> {
    let assumed = Assumed::new(name, options);
    let data_type = assumed.data_type(workload).map_err(|cause| invalid!("{name}: {cause}"))?;
    let transposes = assumed.transposes(workload);
    let factory = ProblemFactory::new()
        .with("type", data_type)?
        .with("problem-identifier", &transposes)?
        .with("high-precision-accumulate", true)?
        .with("init-alpha", 1)?
        .with("init-beta", 0)?;
    let transposes = [transposes.starts_with('T'), transposes.ends_with('T')];
    let form = Form { is_batched: None, transposes };
    let step = Step { name, factory, form, sorts: false, options };
    match document.get_any_case("ProblemSizes") {
        Some(list) => step.add(list, workload)?,
        None if document.as_list()?.iter().any(|it| it.get_any_case("ProblemSizes").is_some()) => {
            step.read(document, workload)?;
        }
        None => step.add(document, workload)?,
    }
    // A bare list says nothing about workspace or timing either.
    if options.texts("max-workspace-size").is_empty() {
        workload.calls.iter_mut().for_each(|call| call.workspace_limit = None);
    }
    workload.timings.retain(|it| *it != Default::default());
    Ok(())
}

fn switch(map: &Node, name: &str, default: bool) -> Result<bool> {
    map.get_any_case(name)
        .map_or(Ok(default), |it| parse_switch(it.text()?).map_err(|cause| it.error(cause)))
}

/// Sets the options for those of `keys` that the map has.
fn copy(map: &Node, keys: &str, factory: &mut ProblemFactory) -> Result<()> {
    for (key, option) in keys.split(' ').filter_map(|pair| pair.split_once('=')) {
        let Some(node) = map.get_any_case(key) else { continue };
        for value in node.items() {
            let text = if key.contains("DataType") { type_name(value)? } else { value.text()? };
            factory.set(option, text).map_err(|cause| value.error(cause))?;
        }
    }
    Ok(())
}

/// Old Tensile files give a type by its number.
fn type_name(node: &Node) -> Result<&str> {
    const BY_NUMBER: [&str; 9] = ["s", "d", "c", "z", "h", "4xi8", "i", "b", "i8"];
    let text = node.text()?;
    Ok(text.parse().ok().and_then(|at: usize| BY_NUMBER.get(at).copied()).unwrap_or(text))
}

fn of_type(map: &Node, mut factory: ProblemFactory) -> Result<(ProblemFactory, Form)> {
    map.entries()?;
    for key in UNREAD.split(' ') {
        if let Some(node) = map.get_any_case(key).filter(|it| !it.items().is_empty()) {
            return Err(node.error(format!("{key} changes the GEMMs, and finddb does not read it")));
        }
    }
    let named = map.get_any_case("DataType").map_or(Ok("s"), type_name)?;
    let [a, b] = DataType::pair_spelt(named).map_err(|cause| map.error(cause))?;
    for (option, data_type) in [("a-type", a), ("b-type", b), ("c-type", a), ("d-type", a)] {
        factory.set(option, data_type.name())?;
    }
    copy(map, OF_TYPE, &mut factory)?;
    if !switch(map, "UseBeta", true)? {
        factory.set("init-beta", "Zero")?;
    }
    if !switch(map, "Activation", false)? {
        factory.set("activation-type", "None")?;
    }
    for (key, option) in [("ComplexConjugateA", "a-ops"), ("ComplexConjugateB", "b-ops")] {
        if switch(map, key, false)? {
            factory.set(option, "ComplexConjugate")?;
        }
    }
    let operation = map.get_any_case("OperationType").map_or(Ok("GEMM"), Node::text)?;
    let form = if operation.eq_ignore_ascii_case("GEMM") {
        let transposes = [switch(map, "TransposeA", false)?, switch(map, "TransposeB", true)?];
        Form { is_batched: Some(switch(map, "Batched", false)?), transposes }
    } else {
        of_contraction(map)?.ok_or_else(|| map.error(format!("this {operation} is no GEMM")))?
    };
    let letters = form.transposes.map(|on| if on { "T" } else { "N" });
    factory.set("problem-identifier", &letters.concat())?;
    Ok((factory, form))
}

fn of_contraction(map: &Node) -> Result<Option<Form>> {
    let indices = |name| map.get_any_case(name).map_or(Ok(Vec::new()), sizes::numbers::<u8>);
    let (a, b) = (indices("IndexAssignmentsA")?, indices("IndexAssignmentsB")?);
    let is_batched = a.len() == 3;
    let (sum, batch): (u8, &[u8]) = if is_batched { (3, &[2]) } else { (2, &[]) };
    let is_transposed = |given: &[u8], rows: u8, columns: u8| {
        let forms = [[rows, columns], [columns, rows]];
        forms.iter().position(|form| [&form[..], batch].concat() == given).map(|at| at == 1)
    };
    let transposes = is_transposed(&a, 0, sum).zip(is_transposed(&b, sum, 1));
    Ok(transposes.map(|pair| Form { is_batched: Some(is_batched), transposes: pair.into() }))
}

/// One `BenchmarkFinalParameters`.
struct Step<'a> {
    /// The file's name.
    name: &'a str,
    factory: ProblemFactory,
    form: Form,
    sorts: bool,
    options: &'a ProblemFactory,
}

impl Step<'_> {
    fn read(mut self, parameters: &Node, workload: &mut Workload) -> Result<()> {
        for parameter in parameters.as_list()? {
            copy(parameter, OF_STEP, &mut self.factory)?;
            // Unlike its client, Tensile drops this list where there is no bias.
            if self.factory.is_enabled("use-bias") {
                copy(parameter, "BiasTypeArgs=bias-type-args", &mut self.factory)?;
            } else if parameter.get_any_case("BiasTypeArgs").is_some() {
                workload.remarks.insert("BiasTypeArgs has no effect where UseBias is 0".into());
            }
            let activations = parameter.get_any_case("ActivationArgs");
            for setting in activations.map_or(Ok(&[][..]), Node::as_list)? {
                let is_map = matches!(setting.content, Content::Table(_));
                for map in if is_map { setting.items() } else { setting.as_list()? } {
                    copy(map, "Enum=activation-enum-args", &mut self.factory)?;
                }
            }
        }
        let mut lists =
            parameters.as_list()?.iter().filter_map(|it| it.get_any_case("ProblemSizes"));
        lists.try_for_each(|list| self.add(list, workload))
    }

    fn add(&self, list: &Node, workload: &mut Workload) -> Result<()> {
        let (before, mut remarks) = (workload.calls.len(), Vec::new());
        let room = ProblemFactory::MAX_PROBLEMS.saturating_sub(before);
        let skip_item = |error| skip(self.name, error, workload);
        let mut sizes = sizes::read(list, self.form, room, &mut remarks, skip_item)?;
        workload.remarks.extend(remarks);
        if self.sorts {
            sizes.sort_by(|a, b| a.0.cmp(&b.0));
        }
        let add = |sizes: &[(Size, &Node)], workload: &mut Workload| match sizes {
            [] => Ok(()),
            _ => self.factory_of(sizes).and_then(|it| workload.add_factory(&it)),
        };
        if let Err(cause) = add(&sizes, workload) {
            // A group without one of its members would be another problem.
            if is_too_many(&cause) || self.factory.is_enabled("grouped-gemm") {
                return Err(list.error(cause));
            }
            sizes.retain(|size| {
                let factory = self.factory_of(std::slice::from_ref(size));
                let error = factory.and_then(|it| it.expand(&mut Vec::new())).err();
                let count = |cause| workload.skipped.add_located(self.name, &size.1.error(cause));
                error.map(count).is_none()
            });
            add(&sizes, workload).map_err(|cause| list.error(cause))?;
        }
        if workload.calls.len() > ProblemFactory::MAX_PROBLEMS {
            return Err(list.error(too_many()));
        }
        for (call, (size, _)) in workload.calls[before..].iter_mut().zip(sizes.iter().cycle()) {
            call.count = size.count;
        }
        Ok(())
    }

    fn factory_of(&self, sizes: &[(Size, &Node)]) -> Result<ProblemFactory> {
        let mut own = ProblemFactory::new();
        for (size, _) in sizes {
            own.set("problem-size", &join(size.sizes, ","))?;
            let options = ["a-strides", "b-strides", "c-strides", "d-strides"];
            for (option, strides) in options.into_iter().zip(&size.strides) {
                own.set(option, strides)?;
            }
        }
        Ok(self.factory.clone().overridden_by(self.options).overridden_by(&own))
    }
}
