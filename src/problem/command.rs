//! MIOpenDriver's convolution commands, such as `MIOpenDriver conv -n 1 -c 64 -k 64 -F 1`.

use std::num::ParseIntError;
use std::str::FromStr;

use super::conv_key::parse_layout;
use super::{Conv, ConvDescriptor, DataType, Direction, Layout, Problem, excerpt, parse_number};
use crate::error::{Result, invalid, require};

const PROGRAM: &str = "MIOpenDriver";

/// Each convolution operation, with the type of `x` and `w` and the type of `y`.
pub(super) const OPERATIONS: [(&str, DataType, DataType); 6] = [
    ("conv", DataType::F32, DataType::F32),
    ("convfp16", DataType::F16, DataType::F16),
    ("convbfp16", DataType::Bf16, DataType::Bf16),
    ("convint8", DataType::I8, DataType::I32),
    ("convfp8", DataType::F8, DataType::F8),
    ("convbfp8", DataType::Bf8, DataType::Bf8),
];

/// The prefixes of the names of the driver's other operations.
#[cfg(feature = "formats")]
const OTHER_OPERATIONS: &str = "activ adam addlayernorm ampadam argmax bnorm cat CBAInfer ctc \
    dropout gemm getitem glu groupnorm kthvalue layernorm lrn multimarginloss pool prelu reduce \
    rnn rope softmarginloss softmax sum t5layernorm tensorop transformersadamw";

/// Each flag's long name, short name and default. The layouts' default depends on the rank.
const FLAGS: [(&str, &str, &str); 56] = [
    ("batchsize", "n", "100"),
    ("in_channels", "c", "3"),
    ("out_channels", "k", "32"),
    ("group_count", "g", "1"),
    ("spatial_dim", "_", "2"),
    ("in_d", "!", "32"),
    ("in_h", "H", "32"),
    ("in_w", "W", "32"),
    ("fil_d", "@", "3"),
    ("fil_h", "y", "3"),
    ("fil_w", "x", "3"),
    ("pad_d", "$", "0"),
    ("pad_h", "p", "0"),
    ("pad_w", "q", "0"),
    ("conv_stride_d", "#", "1"),
    ("conv_stride_h", "u", "1"),
    ("conv_stride_w", "v", "1"),
    ("dilation_d", "^", "1"),
    ("dilation_h", "l", "1"),
    ("dilation_w", "j", "1"),
    ("trans_output_pad_d", "%", "0"),
    ("trans_output_pad_h", "Y", "0"),
    ("trans_output_pad_w", "X", "0"),
    ("in_layout", "I", ""),
    ("fil_layout", "f", ""),
    ("out_layout", "O", ""),
    ("forw", "F", "0"),
    ("mode", "m", "conv"),
    ("pad_mode", "z", "default"),
    ("in_cast_type", "U", "-1"),
    ("wei_cast_type", "R", "-1"),
    ("out_cast_type", "T", "-1"),
    ("tensor_vect", "Z", "0"),
    ("vector_length", "L", "1"),
    ("math_type", "M", "-1"),
    // The remaining flags control the driver and do not change the problem.
    ("search", "s", ""),
    ("solution", "S", ""),
    ("iter", "i", ""),
    ("verify", "V", ""),
    ("time", "t", ""),
    ("wall", "w", ""),
    ("bias", "b", ""),
    ("printconv", "P", ""),
    ("pad_val", "r", ""),
    ("gpualloc", "G", ""),
    ("dump_output", "o", ""),
    ("in_data", "d", ""),
    ("weights", "e", ""),
    ("in_bias", "a", ""),
    ("dout_data", "D", ""),
    ("verification_cache", "C", ""),
    ("init_output_nan", "N", ""),
    ("tuning_policy", "&", ""),
    ("gpubuffer_check", "~", ""),
    // Versions of the driver differ in this flag's short name.
    ("use_hip_graph", "Q", ""),
    ("use_hip_graph", "J", ""),
];

/// A driver command found in a line of text. It has not been validated yet.
pub(crate) struct Command<'a> {
    /// Other text comes before the command, as in a log.
    #[cfg(feature = "formats")]
    pub is_embedded: bool,
    /// The word before the operation. A command may also start at its operation.
    program: Option<&'a str>,
    pub operation: &'a str,
    arguments: Vec<&'a str>,
}

impl<'a> Command<'a> {
    /// Finds a command by its program's name or, if that is mistyped, by its arguments.
    pub fn find(line: &'a str) -> Option<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let at = (0..words.len()).find(|&at| {
            let (previous, next) = (words[..at].last(), words.get(at + 1));
            let is_conv = OPERATIONS.iter().any(|(name, ..)| *name == words[at]);
            match previous {
                Some(program) if is_program(program) => {
                    at == 1 || is_conv || next.is_some_and(|word| word.starts_with('-'))
                }
                Some(word) if word.starts_with('-') => false,
                None => is_conv && next.is_some_and(|word| word.starts_with('-')),
                _ => is_conv && next.is_some_and(|word| flag_named(word).is_some()),
            }
        })?;
        let quotes: usize = words[..at].iter().map(|word| word.matches('"').count()).sum();
        Some(Self {
            #[cfg(feature = "formats")]
            is_embedded: at > 1,
            program: words[..at].last().copied(),
            operation: words[at],
            arguments: arguments(&words[at + 1..], quotes % 2 == 1),
        })
    }

    /// Whether this is one of the driver's operations, but no convolution.
    #[cfg(feature = "formats")]
    pub fn is_other_operation(&self) -> bool {
        OTHER_OPERATIONS.split(' ').any(|start| self.operation.starts_with(start))
    }

    pub fn problems(&self) -> Result<Vec<Problem>> {
        if let Some(program) = self.program {
            require!(is_program(program), "expected {PROGRAM}, not `{}`", excerpt(program));
        }
        let operation = OPERATIONS.iter().find(|(name, ..)| *name == self.operation);
        let &(_, input_type, output_type) = operation.ok_or_else(|| {
            let (name, known) = (excerpt(self.operation), OPERATIONS.map(|it| it.0).join(", "));
            invalid!("unknown operation `{name}`: the convolutions are {known}")
        })?;
        let flags = Flags::read(&self.arguments)?;
        let mut conv = flags.conv()?;
        let types = [input_type, input_type, output_type];
        let tensor_flags = [("in", "in"), ("fil", "wei"), ("out", "out")];
        for (at, tensor) in conv.tensors_as_given().into_iter().enumerate() {
            tensor.data_type = types[at];
            tensor.layout = flags.layout(tensor_flags[at].0)?;
            tensor.cast = flags.cast(tensor_flags[at].1)?;
        }
        conv.descriptor.tf32 = flags.allows_tf32()?;
        conv.unify_layouts();
        flags.directions()?.map(|it| conv.clone().with_direction(it).try_into()).collect()
    }
}

/// The bit of `--forw` that selects a direction.
pub(super) fn direction_bit(direction: Direction) -> u32 {
    1 << direction as u32
}

fn is_program(word: &str) -> bool {
    // Old versions of the driver echo their command as `MIOpenDriver: conv ...`.
    let word = word.trim_end_matches(['"', '\'', ':']);
    let word = word.strip_suffix(".exe").unwrap_or(word);
    let name = word.len().checked_sub(PROGRAM.len()).and_then(|start| word.get(start..));
    name.is_some_and(|name| name.eq_ignore_ascii_case(PROGRAM))
}

/// The words up to a comment, a redirection, or the end of the string that holds the command.
fn arguments<'a>(words: &[&'a str], is_quoted: bool) -> Vec<&'a str> {
    let mut arguments = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let redirects = word.trim_start_matches(['1', '2', '&']).starts_with(['>', '|']);
        // A redirection that is followed by a second command is kept, so that it is reported as an
        // error.
        if word.starts_with('#') || redirects && !words[at..].iter().any(|word| is_program(word)) {
            break;
        }
        // A colour code ends a log's message.
        if let Some((last, _)) = word.split_once(|c| c == '\x1b' || is_quoted && c == '"') {
            let last = last.trim_end_matches("\\n");
            arguments.extend(Some(last).filter(|last| !last.is_empty()));
            break;
        }
        arguments.push(word.trim_matches(['"', '\'']));
    }
    arguments
}

fn flag_named(word: &str) -> Option<&'static str> {
    let (long, short) = (word.strip_prefix("--"), word.strip_prefix('-'));
    FLAGS.iter().find(|flag| Some(flag.0) == long || Some(flag.1) == short).map(|flag| flag.0)
}

/// The flags that were given, by their long names.
struct Flags<'a>(Vec<(&'static str, &'a str)>);

impl<'a> Flags<'a> {
    fn read(arguments: &[&'a str]) -> Result<Self> {
        let pairs = arguments.chunks(2).map(|pair| {
            let name = flag_named(pair[0]);
            let name = name.ok_or_else(|| invalid!("unknown flag `{}`", excerpt(pair[0])))?;
            let value = pair.get(1).filter(|value| flag_named(value).is_none());
            Ok((name, *value.ok_or_else(|| invalid!("flag `{}` has no value", pair[0]))?))
        });
        pairs.collect::<Result<_>>().map(Self)
    }

    /// A flag's last value, or its default.
    fn text(&self, name: &str) -> &'a str {
        let defaults = FLAGS.iter().map(|&(long, _, default)| (long, default));
        let mut values = self.0.iter().copied().rev().chain(defaults);
        values.find(|(long, _)| *long == name).map_or("", |(_, value)| value)
    }

    fn number<T: FromStr<Err = ParseIntError>>(&self, name: &str) -> Result<T> {
        parse_number(&format!("--{name}"), self.text(name))
    }

    fn positive(&self, name: &str) -> Result<u32> {
        let number = self.number(name)?;
        require!(number > 0, "--{name} is zero");
        Ok(number)
    }

    fn dims(&self) -> Result<usize> {
        let dims = self.number("spatial_dim")?;
        require!(matches!(dims, 2 | 3), "--spatial_dim is {dims}, not 2 or 3");
        Ok(dims)
    }

    /// The flags `stem_d` (in 3D only), `stem_h` and `stem_w`.
    fn axes(&self, stem: &str, read: fn(&Self, &str) -> Result<u32>) -> Result<Vec<u32>> {
        let axes = &["d", "h", "w"][3 - self.dims()?..];
        axes.iter().map(|axis| read(self, &format!("{stem}_{axis}"))).collect()
    }

    fn conv(&self) -> Result<Conv> {
        let (inputs, outputs) = (self.positive("in_channels")?, self.positive("out_channels")?);
        let groups = self.number::<i32>("group_count")?.max(1).unsigned_abs();
        for (what, channels) in [("input", inputs), ("output", outputs)] {
            super::conv::check_groups(groups, what, channels)?;
        }
        let (sizes, filter) = (self.axes("in", Self::positive)?, self.axes("fil", Self::positive)?);
        let strides = self.axes("conv_stride", Self::positive)?;
        let dilations = self.axes("dilation", Self::positive)?;
        let pads = self.axes("pad", Self::number)?;
        let mut descriptor = ConvDescriptor::new(&pads, &strides, &dilations).groups(groups);
        let same = |at: usize| filter[at].saturating_sub((sizes[at] - 1) % strides[at] + 1) / 2;
        // A pad mode other than the default overrides the given pads.
        let mode_pads = match self.text("pad_mode") {
            "default" => None,
            "valid" => Some(vec![0; sizes.len()]),
            "same" => Some((0..sizes.len()).map(same).collect()),
            mode => {
                return Err(invalid!(
                    "unknown pad mode `{}`: use default, same or valid",
                    excerpt(mode)
                ));
            }
        };

        let x = [&[self.positive("batchsize")?, inputs], &sizes[..]].concat();
        match self.text("mode") {
            "conv" => {
                let is_dense = [&dilations, &filter].iter().any(|all| all.iter().all(|&n| n == 1));
                descriptor.pads = mode_pads.filter(|_| is_dense).unwrap_or(pads);
                Conv::new(&x, &[&[outputs, inputs / groups], &filter[..]].concat(), descriptor)
            }
            "trans" => {
                let w = [&[inputs, outputs / groups], &filter[..]].concat();
                Conv::transposed(&x, &w, descriptor, &self.axes("trans_output_pad", Self::number)?)
            }
            mode => Err(invalid!("unknown mode `{}`: use conv or trans", excerpt(mode))),
        }
    }

    fn layout(&self, tensor: &str) -> Result<Layout> {
        let layout = match self.text(&format!("{tensor}_layout")) {
            "" => Layout::Nchw,
            name => parse_layout(name, self.dims()?)?,
        };
        let vector: (u32, u32) = (self.number("tensor_vect")?, self.number("vector_length")?);
        match (vector, layout) {
            ((0, 1), _) => Ok(layout),
            ((1, 4 | 8), Layout::Nchw | Layout::NchwVector) => Ok(Layout::NchwVector),
            ((1, 4 | 8), Layout::Chwn | Layout::ChwnVector) => Ok(Layout::ChwnVector),
            ((1, 4 | 8), Layout::Nhwc) => {
                Err(invalid!("a channels-last layout has no vector form"))
            }
            _ => {
                Err(invalid!("--tensor_vect and --vector_length must be 0 and 1, or 1 and 4 or 8"))
            }
        }
    }

    fn cast(&self, tensor: &str) -> Result<Option<DataType>> {
        let name = self.text(&format!("{tensor}_cast_type"));
        if name == "-1" {
            return Ok(None);
        }
        let types = [DataType::F32, DataType::F16, DataType::Bf16, DataType::F8, DataType::Bf8];
        let cast = types.into_iter().find(|cast| cast.name().eq_ignore_ascii_case(name));
        cast.map(Some).ok_or_else(|| invalid!("unknown cast type `{}`", excerpt(name)))
    }

    /// Without `--math_type` the driver's environment decides, and TF32 is taken to be off.
    fn allows_tf32(&self) -> Result<bool> {
        let math_type: i32 = self.number("math_type")?;
        require!(matches!(math_type, -1..=1), "--math_type is {math_type}, not -1, 0 or 1");
        Ok(math_type == 0)
    }

    fn directions(&self) -> Result<impl Iterator<Item = Direction>> {
        let mask: u32 = self.number("forw")?;
        require!(mask < 8, "--forw is {mask}, not a sum of 1, 2 and 4");
        let all = [Direction::Forward, Direction::BackwardData, Direction::BackwardWeights];
        Ok(all.into_iter().filter(move |&it| mask == 0 || mask & direction_bit(it) != 0))
    }
}
