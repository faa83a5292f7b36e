//! A GEMM from named fields, as rocBLAS's and hipBLASLt's commands, logs and tables give them.
//!
//! All of those come through here, so that one GEMM has one key.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::Call;
use super::field_names::{is_among, is_describing, is_known, plain_name};
use crate::error::{Result, invalid, require};
use crate::gemm::factory::values::activation;
use crate::gemm::{Along, Bias, BlockScale, Operand, Scale, Storage, StreamK};
use crate::problem::{excerpt, is_tf32};
use crate::units::parse_switch;
use crate::{DataType, Gemm, Problem};

/// hipBLASLt's block scale modes, each with its block's size and its scales' type.
const BLOCK_SCALES: [(&str, u32, DataType); 5] = [
    ("3", 32, DataType::E8),
    ("4", 16, DataType::E8),
    ("5", 32, DataType::F8),
    ("6", 16, DataType::F8),
    ("1001", 32, DataType::E8),
];

/// The tool whose defaults fill in missing fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    HipBlasLt,
    RocBlasCommand,
    /// What a library recorded: nothing is filled in but packed strides.
    Recorded,
}

#[derive(Debug, Default)]
pub(crate) struct Fields<'a> {
    /// The plain name, the name as written, and the value.
    all: Vec<(String, &'a str, &'a str)>,
}

/// What a rocBLAS function's name says.
#[derive(Clone, Copy)]
struct Function {
    precision: Option<DataType>,
    is_batched: bool,
    has_pointers: bool,
    /// Whether the function takes a matrix D, and a type for each matrix.
    is_extended: bool,
}

impl<'a> Fields<'a> {
    pub fn new(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        pairs.into_iter().fold(Self::default(), |fields, (name, value)| fields.with(name, value))
    }

    pub fn with(mut self, name: &'a str, value: &'a str) -> Self {
        self.all.push((plain_name(name), name, value));
        self
    }

    /// Adds a table's cell under the plain name `field`. Two columns for one field must agree.
    pub fn add_column(&mut self, field: &str, written: &'a str, value: &'a str) -> Result<()> {
        let differs =
            |it: &&(String, &str, &str)| it.0 == field && !it.2.eq_ignore_ascii_case(value);
        if let Some((_, other, _)) = self.all.iter().find(differs).filter(|_| is_describing(field))
        {
            let [other, written] = [other, written].map(excerpt);
            return Err(invalid!("the columns `{other}` and `{written}` disagree"));
        }
        self.all.push((field.to_owned(), written, value));
        Ok(())
    }

    /// Removes a field, and returns its value.
    pub fn take(&mut self, name: &str) -> Option<&'a str> {
        let value = self.get(name);
        self.all.retain(|it| it.0 != name);
        value
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.all.iter().filter(move |it| it.0 == name).map(|it| it.2)
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        let unset = ["", "-", "non-supported type", "invalid", "default"];
        self.values(name).last().filter(|it| !unset.contains(it))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.get(name).map(|text| number(name, text)).transpose()
    }

    fn is_on(&self, name: &str) -> Result<bool> {
        let on = self.get(name).map(parse_switch).transpose();
        Ok(on.map_err(|cause| invalid!("{name}: {cause}"))?.unwrap_or(false))
    }

    fn data_type(&self, name: &str) -> Result<Option<DataType>> {
        self.get(name).map(DataType::spelt).transpose()
    }

    /// Returns the names of the fields that are switched on and that finddb does not know.
    pub fn unknown(&self) -> impl Iterator<Item = &'a str> {
        self.on_among(|name| !is_known(name))
    }

    /// Returns the names of the fields that are on and describe a GEMM, other than those in `read`.
    pub fn describing_besides(&self, read: &str) -> impl Iterator<Item = &'a str> {
        self.on_among(move |name| is_describing(name) && !is_among(name, read))
    }

    fn on_among(&self, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &'a str> {
        let is_off = |value: &str| is_among(&value.to_lowercase(), " - 0 none false off");
        self.all.iter().filter(move |it| is_wanted(&it.0) && !is_off(it.2)).map(|it| it.1)
    }

    /// Returns the call that the fields describe. A field that finddb does not know could change
    /// the problem, so it is an error.
    pub fn call(&self, dialect: Dialect) -> Result<Call> {
        self.call_with(dialect, |_| ())
    }

    /// Like [`call`](Self::call), but `complete` adds what the fields cannot say.
    pub fn call_with(&self, dialect: Dialect, complete: impl Fn(&mut Gemm)) -> Result<Call> {
        let function = self.get("function").unwrap_or_default();
        require!(self.function().is_some(), "`{}` is no GEMM", excerpt(function));
        let is_empty = ["m", "n", "k", "batchcount"].iter().any(|it| self.get(it) == Some("0"));
        require!(!is_empty, "a size is zero");
        if let Some(name) = self.unknown().next().map(excerpt) {
            return Err(invalid!(
                "`{name}` is unknown and could change the GEMM: remove it if not"
            ));
        }
        let problem = if self.is_on("groupedgemm")? {
            self.problem(dialect)?
        } else {
            let mut gemm = self.gemm(dialect)?;
            complete(&mut gemm);
            gemm.try_into()?
        };
        Ok(Call { count: self.number("callcount")?.unwrap_or(1), ..problem.into() })
    }

    fn function(&self) -> Option<Function> {
        let any =
            Function { precision: None, is_batched: true, has_pointers: false, is_extended: true };
        let Some(name) = self.get("function").filter(|it| !it.eq_ignore_ascii_case("matmul"))
        else {
            return Some(any);
        };
        let name = name.to_ascii_lowercase();
        let name = name.trim_start_matches("rocblas_").trim_end_matches("_64");
        let (letter, form) = name.trim_end_matches("_ex").split_once("gemm")?;
        ["", "_batched", "_strided_batched"].contains(&form).then_some(Function {
            precision: if letter.is_empty() { None } else { Some(DataType::spelt(letter).ok()?) },
            is_batched: !form.is_empty(),
            has_pointers: form == "_batched",
            is_extended: name.ends_with("_ex"),
        })
    }

    pub fn problem(&self, dialect: Dialect) -> Result<Problem> {
        if !self.is_on("groupedgemm")? {
            return self.gemm(dialect)?.try_into();
        }
        // A group's sizes and strides repeat, once for each member.
        let count = ["m", "n", "k"].map(|name| self.values(name).count()).into_iter().max();
        // A table gives the number of members, but only one member's sizes.
        let (count, stated) = (count.unwrap_or(0), self.number::<usize>("groupedgemm"));
        require!(stated.ok().flatten() <= Some(count.max(1)), "it lacks some sizes of its group");
        let members = (0..count.clamp(1, Problem::MAX_GROUP + 1)).map(|member| {
            let mut seen = std::collections::HashMap::new();
            let so_far = self.all.iter().filter(|it| {
                *seen.entry(&it.0).and_modify(|count| *count += 1).or_insert(0) <= member
            });
            Self { all: so_far.cloned().collect() }.gemm(dialect)
        });
        Problem::grouped(members.collect::<Result<Vec<_>>>()?)
    }

    fn gemm(&self, dialect: Dialect) -> Result<Gemm> {
        let function = self.function().ok_or_else(|| invalid!("the function is no GEMM"))?;
        let size = |name| match (self.number(name)?, dialect) {
            (None, Dialect::Recorded) => Err(invalid!("the size {name} is missing")),
            (size, _) => Ok(size.unwrap_or(128)),
        };
        let batch = self.number("batchcount")?.filter(|_| function.is_batched);
        let mut gemm = Gemm::new(size("m")?, size("n")?, size("k")?).with_batch(batch.unwrap_or(1));
        let scalar = |name: &str, usual| -> Result<f64> {
            let imaginary = self.number::<f64>(&format!("{name}i"))?.is_some_and(|it| it != 0.0);
            // The key holds only that a complex number is neither 0 nor 1.
            Ok(if imaginary { 0.5 } else { self.number(name)?.unwrap_or(usual) })
        };
        (gemm.alpha, gemm.beta) = (scalar("alpha", 1.0)?, scalar("beta", 0.0)?);
        gemm.pointer_batch = function.has_pointers || self.is_on("batchmode")?;
        gemm.deterministic = self.is_on("atomicsnotallowed")?
            || self.get("atomicsmode").is_some_and(|it| it.ends_with("not_allowed"));
        gemm.device_arguments = self.is_on("useuserargs")?;
        let policy = self.get("hybridassignmentpolicy").or(self.get("streamktilescheduling"));
        gemm.stream_k = match &*policy.unwrap_or("off").to_ascii_lowercase() {
            "off" | "0" | "default" => StreamK::Static,
            "on" | "1" | "dynamicworkqueue" => StreamK::Dynamic,
            "auto" | "2" => StreamK::Auto,
            other => return Err(invalid!("unknown stream-K policy `{}`", excerpt(other))),
        };
        self.read_types(&mut gemm, function, dialect)?;
        (gemm.transpose_a, gemm.a.conjugate) = self.operation("transa")?;
        (gemm.transpose_b, gemm.b.conjugate) = self.operation("transb")?;
        self.read_epilogue(&mut gemm)?;
        self.read_layouts(&mut gemm, function, dialect)?;
        let d = gemm.d.take().filter(|_| function.is_extended);
        Ok(match d {
            Some(d) if !self.is_on("cequald")? => gemm.with_logged_d(d),
            _ => gemm,
        })
    }

    /// Whether an input is transposed, and whether it is conjugated.
    pub fn operation(&self, name: &str) -> Result<(bool, bool)> {
        match &*self.get(name).unwrap_or("N").to_ascii_uppercase() {
            letter @ ("N" | "T" | "C") => Ok((letter != "N", letter == "C")),
            other => parse_switch(other)
                .map(|on| (on, false))
                .map_err(|_| invalid!("{name} is `{}`, not N, T or C", excerpt(other))),
        }
    }

    fn read_types(&self, gemm: &mut Gemm, function: Function, dialect: Dialect) -> Result<()> {
        use DataType::{Bf16, F16, F32};
        let precision = function.precision.or(self.data_type("precision")?);
        let own = |name| if function.is_extended { self.data_type(name) } else { Ok(None) };
        let usual = precision.or((dialect == Dialect::HipBlasLt).then_some(F16));
        let a = own("atype")?.or(usual).unwrap_or(F32);
        let (c, d) = (own("ctype")?, own("dtype")?);
        // If a table gives no type for C, C has the type of D.
        let c = c.or(d.filter(|_| dialect == Dialect::Recorded)).or(usual).unwrap_or(a);
        gemm.data_type = a;
        (gemm.b.data_type, gemm.c.data_type) = (own("btype")?.or(usual), Some(c));
        gemm.d = Some(Storage::of(d.or(usual).unwrap_or(c)));

        let compute = self.get("computetype").filter(|_| function.is_extended);
        let compute = compute.map(|it| it.to_ascii_lowercase().trim_start_matches("c_").to_owned());
        let mut converted = None;
        gemm.tf32 = self.get("mathmode") == Some("1");
        match compute.as_deref() {
            Some(name) if is_tf32(name) => gemm.tf32 = true,
            Some("f32_f16_r") => converted = Some(F16),
            Some("f32_bf16_r") => converted = Some(Bf16),
            Some(name) => gemm.accumulator = Some(DataType::spelt(name)?),
            // rocBLAS's hgemm sums in fp16.
            None if a == F16 && !function.is_extended => gemm.accumulator = Some(F16),
            None => {}
        }
        for (encoding, name) in gemm.encodings.iter_mut().zip(['a', 'b']) {
            encoding.compute_type =
                self.data_type(&format!("computeinputtype{name}"))?.or(converted);
            encoding.swizzled = self.is_on(&format!("swizzle{name}"))?;
        }
        gemm.alpha_type = self.data_type("scaletype")?.filter(|it| *it != F32);
        gemm.beta_type = gemm.alpha_type;
        Ok(())
    }

    fn read_epilogue(&self, gemm: &mut Gemm) -> Result<()> {
        // Transformer Engine names the whole epilogue in one field, such as `gelu_aux_bias`.
        let whole = self.get("epi").unwrap_or_default().to_ascii_lowercase();
        let has = |start: &str| whole.split('_').any(|word| word.starts_with(start));
        let named = self.get("activationtype").or(whole.split('_').find(|it| it.ends_with("elu")));
        let (result, epilogue) = (gemm.result_type(), &mut gemm.epilogue);
        (epilogue.activation, epilogue.gradient) = activation(named.unwrap_or("none"))?;
        if self.is_on("usee")? || has("aux") || has("dgelu") {
            epilogue.e =
                Some(Storage { data_type: self.data_type("auxtype")?, ..Storage::default() });
        }
        epilogue.gradient |= self.is_on("gradient")? || has("bgrad");
        if self.is_on("biasvector")? || has("bias") || has("bgrad") {
            let source = self.get("biassource").or(whole.strip_prefix("bgrad")).unwrap_or("d");
            let source = source.to_ascii_lowercase();
            let is_known = is_among(&source, "a b d");
            require!(is_known, "bias_source is `{}`, not a, b or d", excerpt(&source));
            let usual = if result.size() == 1 { DataType::F16 } else { result };
            epilogue.bias = Some(Bias {
                data_type: self.data_type("biastype")?.unwrap_or(usual),
                along: if source == "b" && epilogue.gradient { Along::N } else { Along::M },
                stride: self.number("biasstride")?.unwrap_or(0),
                of_input: source != "d",
            });
        }
        let scales = [("scalea", &mut epilogue.scale_a), ("scaleb", &mut epilogue.scale_b)];
        for ((name, scale), encoding) in scales.into_iter().zip(&mut gemm.encodings) {
            match &*self.get(name).unwrap_or("0").to_ascii_lowercase() {
                "0" | "none" | "false" => {}
                "1" | "s" | "true" => *scale = Scale::Scalar,
                "2" | "v" => *scale = Scale::Vector,
                mode => {
                    let known = BLOCK_SCALES.iter().find(|it| it.0 == mode);
                    let &(_, block, data_type) = known.ok_or_else(|| {
                        let mode = excerpt(mode);
                        invalid!("{name} is `{mode}`, a scale mode that no key expresses")
                    })?;
                    encoding.block_scale = Some(BlockScale::new(block, data_type));
                    encoding.block_scale_swizzled = mode == "1001";
                }
            }
        }
        (epilogue.scale_c, epilogue.scale_d) = (self.is_on("scalec")?, self.is_on("scaled")?);
        epilogue.scale_alpha = self.is_on("scalealphavector")?.then_some(Along::M);
        epilogue.amax = self.is_on("amaxd")?.then_some(DataType::F32);
        Ok(())
    }

    /// The benchmark tools raise a leading dimension or stride that is too small, each in its own
    /// way.
    fn read_layouts(&self, gemm: &mut Gemm, function: Function, dialect: Dialect) -> Result<()> {
        use Operand::{A, B, C, D, E};
        let is_command = dialect == Dialect::RocBlasCommand;
        let keeps_strides = dialect != Dialect::HipBlasLt || self.is_on("anystride")?;
        for (operand, letter) in [A, B, C, D, E].into_iter().zip('a'..) {
            let Some(packed) = gemm.matrix(operand) else { continue };
            let given = |prefix: &str| -> Result<Option<u64>> {
                // If a record describes only one of C and D, the other is the same.
                let twin = if operand == C { "d" } else { "c" };
                let is_twinned = dialect == Dialect::Recorded && matches!(operand, C | D);
                let twin = self.number(&format!("{prefix}{twin}"))?.filter(|_| is_twinned);
                Ok(self.number(&format!("{prefix}{letter}"))?.or(twin))
            };
            let least = if dialect == Dialect::Recorded { 0 } else { packed.rows };
            let leading =
                given("ld")?.or(is_command.then_some(128)).unwrap_or(packed.rows).max(least);
            let whole = leading.saturating_mul(packed.columns);
            let is_raised = !keeps_strides || is_command && !matches!(operand, A | B);
            let stride =
                given("stride")?.or(is_command.then_some(16384)).filter(|_| !function.has_pointers);
            let stride = stride.map(|it| if is_raised { it.max(whole) } else { it });
            let storage = match operand {
                A => Some(&mut gemm.a),
                B => Some(&mut gemm.b),
                C => Some(&mut gemm.c),
                D => gemm.d.as_mut(),
                _ => gemm.epilogue.e.as_mut(),
            };
            if let Some(storage) = storage {
                (storage.leading, storage.stride) = (Some(leading), stride);
            }
        }
        Ok(())
    }
}

/// A whole number may be written `128.0` or `1E+03`, as pandas and spreadsheets do. `2.000` may
/// mean two thousand and `1.31E+05` may be 131072, so they are refused.
pub(crate) fn number<T: FromStr>(name: &str, text: &str) -> Result<T> {
    let as_whole = || {
        if is_rounded(text) {
            return None;
        }
        let real = text.parse::<f64>().ok().filter(|_| !text.ends_with(".000"))?;
        real.to_string().parse().ok()
    };
    let number = text.parse().ok().or_else(as_whole);
    let cause = || match is_grouped(text) {
        true => "has a separator between its digits: write it with digits alone",
        false if is_rounded(text) => "may have been rounded by a spreadsheet: write all its digits",
        false => "is not a number in range",
    };
    number.ok_or_else(|| invalid!("{name} `{}` {}", excerpt(text), cause()))
}

/// Whether a number in scientific notation has decimals, but too few to reach its units.
fn is_rounded(text: &str) -> bool {
    let parts = text.split_once('.').and_then(|(_, rest)| rest.split_once(['e', 'E']));
    parts.is_some_and(|(decimals, power)| power.parse().is_ok_and(|it: usize| it > decimals.len()))
}

/// Whether a text looks like a whole number with its thousands set apart, as `4,096` does.
pub(super) fn is_grouped(text: &str) -> bool {
    let mut groups = text.split(|c: char| ",.'".contains(c) || c.is_whitespace());
    let has_digits = |group: &str, counts: RangeInclusive<usize>| {
        counts.contains(&group.len()) && group.bytes().all(|it| it.is_ascii_digit())
    };
    groups.next().is_some_and(|first| has_digits(first, 1..=3) && first != text && first != "0")
        && groups.all(|group| has_digits(group, 3..=3))
}
