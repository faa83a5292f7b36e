//! Expands a factory's list options into their Cartesian product of problems.

use itertools::join;

use super::values::{self, Strides};
use super::{ProblemFactory, too_many};
use crate::error::{Result, invalid, require};
use crate::gemm::{Activation, Along, Bias, Operand, Storage, StreamK};
use crate::{DataType, Gemm, Problem};

/// The operands whose strides an option such as `a-strides` gives.
const STRIDED: [&str; 7] = ["a", "b", "c", "d", "e", "bias", "gate"];

/// A GEMM of one problem size, with its strides applied.
struct SizedGemm {
    gemm: Gemm,
    bias_stride: u64,
    gate: Storage,
}

impl ProblemFactory {
    /// The problems, and a remark on each option that had no effect.
    pub(crate) fn expand(&self, remarks: &mut Vec<String>) -> Result<Vec<Problem>> {
        if !self.unknown.is_empty() {
            remarks.push(format!("passed over unknown options: {}", join(&self.unknown, ", ")));
        }
        let sizes = self.texts("problem-size").len();
        require!(sizes > 0, "there is no problem-size, so no problem");
        let template = self.template(remarks);
        let mode = |text: &str| {
            Ok([StreamK::Static, StreamK::Dynamic, StreamK::Auto][values::number(text)? as usize])
        };
        let modes = self.list_or("streamk-hybrid-mode", mode, StreamK::Static);
        let dims = self.factor_dims(remarks)?;
        let bias_types = self.bias_types(template.data_type.accumulator(), remarks);
        let gate_types = self.list_or("gate-type-args", values::data_type, None);
        let activations = self.activations(remarks);
        let lengths =
            [sizes, activations.len(), gate_types.len(), bias_types.len(), dims.len(), modes.len()];
        let count = lengths.into_iter().fold(1, usize::saturating_mul);
        require!(count <= Self::MAX_PROBLEMS, "{}", too_many());

        let shaped = self.shaped(&template, remarks)?;
        let source = self.one("bias-source", values::bias_source).unwrap_or(Operand::D);
        let (has_gate, has_vector) =
            (self.is_on("use-gate-residual"), self.number("use-scaleAlphaVec") > 0);
        let gemms = (0..count).map(|mut number| {
            let [size, activation, gate_type, bias_type, dim, mode] = lengths.map(|length| {
                let place = number % length;
                number /= length;
                place
            });
            let SizedGemm { gemm, bias_stride, gate } = &shaped[size];
            let mut gemm = Gemm { stream_k: modes[mode], ..gemm.clone() };
            let (epilogue, (activation, is_derivative)) =
                (&mut gemm.epilogue, activations[activation]);
            epilogue.activation = activation;
            epilogue.gradient |= is_derivative;
            epilogue.scale_alpha = has_vector.then_some(dims[dim]);
            epilogue.gate =
                has_gate.then_some(Storage { data_type: gate_types[gate_type], ..*gate });
            epilogue.bias = bias_types[bias_type].map(|data_type| {
                let along = match source {
                    Operand::A => Along::M,
                    Operand::B => Along::N,
                    _ => dims[dim],
                };
                Bias { data_type, along, stride: *bias_stride, of_input: source != Operand::D }
            });
            gemm
        });
        if self.is_on("grouped-gemm") {
            return Ok(vec![Problem::grouped(gemms)?]);
        }
        let named = gemms.zip(self.texts("problem-size").iter().cycle());
        named
            .map(|(gemm, size)| gemm.try_into().map_err(|it| invalid!("size {size}: {it}")))
            .collect()
    }

    fn factor_dims(&self, remarks: &mut Vec<String>) -> Result<Vec<Along>> {
        let [bias, vector] = ["use-bias", "use-scaleAlphaVec"].map(|name| self.number(name));
        require!(
            bias == 0 || vector == 0 || bias == vector,
            "use-bias is {bias} and use-scaleAlphaVec is {vector}, which makes no problem: \
             where both are on they must be equal"
        );
        let along = |dim| if dim == 0 { Along::M } else { Along::N };
        let listed = self.list("factor-dim-args", |text| values::number(text).map(along));
        let only = along(u64::from(bias.max(vector) == 2));
        if bias.max(vector) == 3 && !listed.is_empty() {
            return Ok(listed);
        }
        if self.is_enabled("factor-dim-args") && listed != [only] {
            remarks.push(
                "factor-dim-args has no effect unless use-bias or use-scaleAlphaVec is 3".into(),
            );
        }
        Ok(vec![only])
    }

    /// Returns the bias types. Even with the bias off, each listed type repeats the problems.
    fn bias_types(&self, usual: DataType, remarks: &mut Vec<String>) -> Vec<Option<DataType>> {
        let is_on = self.number("use-bias") > 0;
        if is_on && self.texts("bias-type-args").is_empty() {
            remarks.push(format!("use-bias has no bias-type-args, so the bias is {usual}"));
        }
        let types = self.list_or("bias-type-args", values::data_type, Some(usual));
        types.into_iter().map(|it| it.filter(|_| is_on)).collect()
    }

    fn activations(&self, remarks: &mut Vec<String>) -> Vec<(Activation, bool)> {
        let listed = self.list_or("activation-enum-args", values::activation, Default::default());
        let Some(fixed) = self.one("activation-type", values::activation_type).flatten() else {
            return listed;
        };
        if self.is_enabled("activation-enum-args") && listed != [fixed] {
            let name = fixed.0.name();
            remarks
                .push(format!("activation-enum-args has no say, since activation-type is {name}"));
        }
        vec![fixed; listed.len()]
    }

    fn shaped(&self, template: &Gemm, remarks: &mut Vec<String>) -> Result<Vec<SizedGemm>> {
        let sizes = self.list("problem-size", values::sizes);
        let strides = STRIDED.map(|operand| { let name = &format!("{operand}-strides");
            let (list, sizes) = (self.list(name, values::strides), sizes.len());
            if list.len() <= 1 || list.len() == sizes {
                return list;
            }
            remarks.push(format!(
                "{name} is ignored: it is given {} times, not once or once for each of {sizes} sizes",
                list.len()
            ));
            Vec::new()
        });
        let is_batched = self.identifier().and_then(|it| it.is_batched);
        let (is_in_place, mut c_differs_from_d) = (self.is_on("c-equal-d"), false);
        let mut all = Vec::new();
        for (at, size) in sizes.iter().enumerate() {
            let (m, n, batch, k) = match (&size[..], is_batched) {
                (&[m, n, k], None | Some(false)) => (m, n, 1, k),
                (&[m, n, batch, k], None | Some(true)) => (m, n, batch, k),
                _ => {
                    let wanted = if size.len() == 3 { "M,N,batch,K" } else { "M,N,K" };
                    let size = join(size, ",");
                    return Err(invalid!("size {size}: the problem-identifier takes {wanted}"));
                }
            };
            let [a, b, c, d, e, bias, gate] =
                strides.each_ref().map(|list| list.get(at).or(list.first()).copied());
            let [c, d] = if is_in_place { [c.or(d), d.or(c)] } else { [c, d] };
            let mut gemm = Gemm { m, n, k, batch, d: None, ..template.clone() };
            [gemm.a, gemm.b, gemm.c] = [(gemm.a, a), (gemm.b, b), (gemm.c, c)].map(placed);
            gemm.epilogue.e = gemm.epilogue.e.map(|storage| placed((storage, e)));
            let result = placed((template.d.unwrap_or_default(), d));
            gemm = if is_in_place { gemm.with_logged_d(result) } else { gemm.with_d(result) };
            c_differs_from_d |= is_in_place && gemm.d.is_some();
            let bias_stride = bias.and_then(|it| it[2]).unwrap_or(0);
            let gate = placed((Storage::default(), gate.or(d)));
            all.push(SizedGemm { gemm, bias_stride, gate });
        }
        if c_differs_from_d {
            remarks.push("c-equal-d has no effect where C and D differ in type or strides".into());
        }
        Ok(all)
    }
}

fn placed((storage, strides): (Storage, Option<Strides>)) -> Storage {
    let [step, leading, stride] = strides.unwrap_or_default();
    Storage { step, leading, stride, ..storage }
}
