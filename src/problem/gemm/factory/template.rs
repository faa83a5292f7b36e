//! Builds the GEMM that all of a factory's problems start from.

use super::ProblemFactory;
use super::values::{self, Identifier};
use crate::gemm::{BlockScale, Encoding, Epilogue, Storage};
use crate::{DataType, Gemm};

/// Options that have no effect unless one of the listed options is on.
const DEPENDENT: [(&str, &[&str]); 8] = [
    ("bias-type-args", &["use-bias"]),
    ("bias-strides", &["use-bias"]),
    ("gate-type-args", &["use-gate-residual"]),
    ("gate-strides", &["use-gate-residual"]),
    ("e-strides", &["use-e"]),
    ("metadata-layout", &["sparse"]),
    ("pad-mx-scales", &["mx-a-block", "mx-b-block"]),
    ("activation-no-guard", &["activation-type", "activation-enum-args"]),
];

impl ProblemFactory {
    pub(crate) fn identifier(&self) -> Option<Identifier> {
        self.one("problem-identifier", values::identifier)
    }

    pub(crate) fn data_type(&self, name: &str) -> Option<DataType> {
        self.one(name, values::data_type).flatten()
    }

    /// A GEMM that lacks only its sizes, its strides and what the lists vary.
    pub(super) fn template(&self, remarks: &mut Vec<String>) -> Gemm {
        for (name, switches) in DEPENDENT {
            if self.is_enabled(name) && !switches.iter().any(|it| self.is_enabled(it)) {
                let repeats = name.ends_with("-args") && self.texts(name).len() > 1;
                let effect = if repeats { "only repeats the problems" } else { "has no effect" };
                remarks.push(format!("{name} {effect}, since {} is off", switches[0]));
            }
        }
        let Identifier { transposes: [transpose_a, transpose_b], conjugates, .. } =
            self.identifier().unwrap_or_default();
        let ([a, b, c, d], [alpha_type, beta_type]) = self.types(remarks);
        let [a, b, c, d] = [(a, 0), (b, 1), (c, 2), (d, 3)].map(|(data_type, at)| {
            let name = ["a-ops", "b-ops", "c-ops", "d-ops"][at];
            let conjugate = conjugates[at] || self.list(name, values::conjugates).contains(&true);
            if conjugate && !data_type.is_complex() {
                remarks.push(format!("{name}: conjugating {data_type} has no effect"));
            }
            Storage { conjugate, ..Storage::of(data_type) }
        });
        let encodings = [0, 1].map(|input| self.encoding(input));
        let data_type = a.data_type.unwrap_or(DataType::F32);
        let multiplied = encodings[0].compute_type.unwrap_or(data_type);
        let sums_narrowly = matches!(multiplied, DataType::F16 | DataType::Bf16)
            && !self.is_on("high-precision-accumulate");
        let tf32 = self.one("f32-xdl-math-op", values::allows_tf32).unwrap_or(false);
        if tf32 && data_type != DataType::F32 {
            remarks.push(format!("f32-xdl-math-op has no effect on {data_type}"));
        }
        Gemm {
            transpose_a,
            transpose_b,
            data_type,
            tf32,
            alpha: self.one("init-alpha", values::scalar).unwrap_or(2.0),
            beta: self.one("init-beta", values::scalar).unwrap_or(2.0),
            a,
            b,
            c,
            d: Some(d),
            encodings,
            accumulator: sums_narrowly.then_some(multiplied),
            alpha_type,
            beta_type,
            epilogue: self.epilogue(data_type.accumulator()),
            pointer_batch: self.one("strided-batched", values::switch) == Some(false),
            device_arguments: self.is_on("use-user-args"),
            kernel_language: self.one("kernel-language", values::language).unwrap_or_default(),
            performance_metric: self.one("performance-metric", values::metric).unwrap_or_default(),
            deterministic: self.is_on("deterministic-mode"),
            ..Gemm::new(1, 1, 1)
        }
    }

    /// Returns the types of A, B, C and D, and the types of alpha and beta.
    fn types(&self, remarks: &mut Vec<String>) -> ([DataType; 4], [Option<DataType>; 2]) {
        use DataType::{Complex32, Complex64, F32, F64, I32};
        let names = ["a-type", "b-type", "c-type", "d-type", "alpha-type", "beta-type"];
        let (common, own) = (self.data_type("type"), names.map(|name| self.data_type(name)));
        if let Some(common @ (F32 | F64 | Complex32 | Complex64 | I32)) = common {
            let lost = names.iter().zip(own).filter(|(_, it)| it.is_some_and(|it| it != common));
            remarks.extend(lost.map(|(name, _)| format!("type {common} overwrites {name}")));
            return ([common; 4], [None; 2]);
        }
        let [a, b, c, d, alpha, beta] = own;
        let input = common.or(a).or(b).unwrap_or(F32);
        let output = common.or(d).or(c).unwrap_or(input);
        let matrices = [(a, input), (b, input), (c, output), (d, output)];
        (matrices.map(|(own, usual)| own.unwrap_or(usual)), [alpha, beta])
    }

    fn encoding(&self, input: usize) -> Encoding {
        let pick = |names: [&'static str; 2]| names[input];
        let converted = |name| self.one(name, values::type_pair).and_then(|pair| pair[input]);
        let block = self.number(pick(["mx-a-block", "mx-b-block"])) as u32;
        let scale_type = self.data_type(pick(["mx-a-type", "mx-b-type"])).unwrap_or(DataType::E8);
        Encoding {
            compute_type: converted(pick(["compute-input-type-A", "compute-input-type-B"]))
                .or(converted("compute-input-type")),
            sparse: self.number("sparse") == input as u64 + 1,
            metadata_transposed: self.number("metadata-layout") == 1,
            swizzled: self.is_on(pick(["swizzle-tensor-a", "swizzle-tensor-b"])),
            block_scale: (block > 0).then(|| BlockScale::new(block, scale_type)),
            block_scale_padded: self.is_on("pad-mx-scales"),
            block_scale_swizzled: false,
        }
    }

    fn epilogue(&self, sums: DataType) -> Epilogue {
        let scale = self.one("use-scaleAB", values::scale).unwrap_or_default();
        let e = Storage { data_type: self.data_type("e-type"), ..Storage::default() };
        Epilogue {
            activation_type: self.data_type("activation-compute-type"),
            activation_unguarded: self.is_on("activation-no-guard"),
            scale_a: scale,
            scale_b: scale,
            scale_c: self.is_on("use-scaleCD"),
            scale_d: self.is_on("use-scaleCD"),
            e: self.is_on("use-e").then_some(e),
            gradient: self.is_on("use-gradient"),
            amax: self.is_on("output-amaxD").then(|| self.data_type("amaxD-type").unwrap_or(sums)),
            ..Epilogue::default()
        }
    }
}
