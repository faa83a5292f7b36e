//! What a GEMM asks of a solver, beyond a plain product.

use std::fmt;

use super::{Activation, Encoding, Gemm, Operand};
use crate::{DataType, Problem};

macro_rules! features {
    ($($variant:ident = $name:literal,)*) => {
        /// Something that a solver must implement to run a GEMM that has it.
        ///
        /// A plain GEMM has none: A, B and C of one type, fp32, fp16 or bf16, with any transposes,
        /// leading dimensions, batch strides, `alpha` and `beta`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Feature { $(#[doc = concat!("The problem has ", $name, ".")] $variant,)* }

        impl Feature {
            const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for Feature {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }
    };
}

// The rarest features come first, because they are the likeliest reason that no solver applies.
features! {
    Sparse = "a sparse input",
    BlockScales = "MX block scales",
    Fp8 = "FP8",
    Fp6OrFp4 = "FP6 or FP4",
    Complex = "complex numbers",
    Integers = "integers",
    Swizzle = "a swizzled input",
    Gradient = "a gradient",
    Gate = "a residual gate",
    PointerBatch = "a batch of pointers",
    RowStep = "a step between rows",
    ConvertedInputs = "inputs converted to another type",
    UnusualAccumulator = "an unusual accumulator type",
    ActivationArguments = "an activation with arguments",
    Grouped = "grouped GEMMs",
    Fp64 = "FP64",
    MixedTypes = "mixed types",
    SeparateD = "D apart from C",
    Bias = "a bias",
    Activation = "an activation",
    Scales = "scales",
    E = "the auxiliary matrix E",
    Amax = "amaxD",
}

impl Problem {
    /// The features of a GEMM or a group of them, the rarest first. Other problems have none.
    pub fn gemm_features(&self) -> &[Feature] {
        self.details.features.get_or_init(|| {
            let has = |feature: &Feature| match feature {
                Feature::Grouped => self.as_gemm().is_none() && !self.gemms().is_empty(),
                _ => self.gemms().iter().any(|gemm| gemm.has(*feature)),
            };
            Feature::ALL.iter().copied().filter(has).collect()
        })
    }

    /// The first feature outside `supported`. A GEMM solver applies only if there is none.
    pub fn unsupported_feature(&self, supported: &[Feature]) -> Option<Feature> {
        self.gemm_features().iter().copied().find(|feature| !supported.contains(feature))
    }
}

impl Gemm {
    fn has(&self, feature: Feature) -> bool {
        use DataType as T;
        let is_data = |operand| !matches!(operand, Operand::BlockScaleA | Operand::BlockScaleB);
        let typed = |types: &[DataType]| {
            self.operands().any(|(operand, it)| is_data(operand) && types.contains(&it.data_type))
        };
        let encoded = |test: fn(&Encoding) -> bool| self.encodings.iter().any(test);
        let any = |operands: &[Operand]| operands.iter().any(|&it| self.matrix(it).is_some());
        let main = || [self.a, self.b, self.c].into_iter().chain(self.d);
        let epilogue = &self.epilogue;
        match feature {
            Feature::Sparse => encoded(|it| it.sparse),
            Feature::BlockScales => encoded(|it| it.block_scale.is_some()) || typed(&[T::E8]),
            Feature::Fp8 => typed(&[T::F8, T::Bf8, T::F8Fnuz, T::Bf8Fnuz]),
            Feature::Fp6OrFp4 => typed(&[T::F6, T::Bf6, T::F4]),
            Feature::Complex => typed(&[T::Complex32, T::Complex64]),
            Feature::Integers => typed(&[T::I8, T::I32, T::I64]),
            Feature::Swizzle => encoded(|it| it.swizzled),
            Feature::Gradient => epilogue.gradient,
            Feature::Gate => epilogue.gate.is_some(),
            Feature::PointerBatch => self.pointer_batch,
            Feature::RowStep => main().chain(epilogue.e).any(|it| it.step.is_some()),
            Feature::ConvertedInputs => encoded(|it| it.compute_type.is_some()),
            // An fp32 accumulator also satisfies a problem that allows a 16-bit one.
            Feature::UnusualAccumulator => {
                !matches!(self.accumulator, None | Some(T::F16 | T::Bf16))
            }
            Feature::ActivationArguments => epilogue.activation.apply(0.0).is_none(),
            Feature::Grouped => false,
            Feature::Fp64 => typed(&[T::F64]),
            Feature::MixedTypes => main().any(|it| it.data_type.is_some()),
            Feature::SeparateD => self.d.is_some(),
            Feature::Bias => epilogue.bias.is_some(),
            Feature::Activation => epilogue.activation != Activation::None,
            Feature::Scales => {
                use Operand::{ScaleA, ScaleAlpha, ScaleB, ScaleC, ScaleD};
                any(&[ScaleA, ScaleB, ScaleC, ScaleD, ScaleAlpha])
            }
            Feature::E => epilogue.e.is_some(),
            Feature::Amax => epilogue.amax.is_some(),
        }
    }
}
