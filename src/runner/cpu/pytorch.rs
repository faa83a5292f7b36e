//! The references against PyTorch, on seeded random problems of every kind.

use std::path::PathBuf;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};

use super::reference;
use crate::gemm::Along;
use crate::problem::element;
use crate::problem::samples::{self, TYPES, pick};
use crate::{
    Conv, ConvDescriptor, CpuBuffers, DataType, Direction, Gemm, Harness, Layout, Problem, Role,
};

/// A problem, the first contents of its buffers, and PyTorch's output.
pub(crate) struct Case {
    pub problem: Problem,
    pub buffers: [Vec<u8>; 3],
    pub expected: Vec<u8>,
}

/// A convolution as a PyTorch user would state it.
struct Layer {
    x: Vec<u32>,
    w: Vec<u32>,
    descriptor: ConvDescriptor,
    /// Only a transposed convolution has output pads.
    output_pads: Option<Vec<u32>>,
    channels_last: [bool; 3],
    data_type: DataType,
    /// Which of `x`, `w` and `y` is computed.
    computed: usize,
}

/// Two ranks, transposed or not, three directions and eight mixes of layouts.
const KINDS: usize = 2 * 2 * 3 * 8;

impl Layer {
    fn random(random: &mut Rng, kind: usize) -> Self {
        let (dims, transposed) = (2 + kind % 2, kind / 2 % 2 == 1);
        let mut axes =
            |low, high| -> Vec<u32> { (0..dims).map(|_| random.u32(low..=high)).collect() };
        let (filter, pads, strides, dilations) = (axes(1, 3), axes(0, 2), axes(1, 3), axes(1, 2));
        // PyTorch wants an output of some size, and output pads below the stride.
        let sizes = axes(5, if transposed { 6 } else { 10 });
        let output_pads =
            transposed.then(|| strides.iter().map(|&stride| random.u32(..stride)).collect());
        let [batch, groups, inputs, outputs] = [2, 3, 4, 4].map(|most| random.u32(1..=most));
        let w = if transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
        Self {
            x: [&[batch, groups * inputs], &sizes[..]].concat(),
            w: [&w, &filter[..]].concat(),
            descriptor: ConvDescriptor::new(&pads, &strides, &dilations).groups(groups),
            output_pads,
            channels_last: [1, 2, 4].map(|bit| (kind / 12) & bit != 0),
            data_type: pick(random, &TYPES),
            computed: kind / 4 % 3,
        }
    }

    fn constructed(&self) -> Problem {
        let conv = match &self.output_pads {
            Some(pads) => Conv::transposed(&self.x, &self.w, self.descriptor.clone(), pads),
            None => Conv::new(&self.x, &self.w, self.descriptor.clone()),
        };
        let [x, w, y] =
            self.channels_last.map(|last| if last { Layout::Nhwc } else { Layout::Nchw });
        let directions = [Direction::BackwardData, Direction::BackwardWeights, Direction::Forward];
        let mut conv = conv.unwrap().with_layouts(x, w, y).with_data_type(self.data_type);
        // A driver command's layouts are unified too.
        conv.unify_layouts();
        conv.with_direction(directions[self.computed]).try_into().unwrap()
    }

    fn command(&self) -> String {
        let ConvDescriptor { pads, strides, dilations, groups, .. } = &self.descriptor;
        let operation = match self.data_type {
            DataType::F16 => "convfp16",
            DataType::Bf16 => "convbfp16",
            _ => "conv",
        };
        let (mode, k) = if self.output_pads.is_some() {
            ("trans", self.w[1] * groups)
        } else {
            ("conv", self.w[0])
        };
        let (n, c, dims, mask) = (self.x[0], self.x[1], pads.len(), [2, 4, 1][self.computed]);
        let mut command = format!(
            "MIOpenDriver {operation} -m {mode} -n {n} -c {c} -k {k} -g {groups} -_ {dims} -F {mask}"
        );
        let lists = [
            &self.x[2..],
            &self.w[2..],
            pads,
            strides,
            dilations,
            self.output_pads.as_deref().unwrap_or(&[]),
        ];
        for (stem, values) in
            ["in", "fil", "pad", "conv_stride", "dilation", "trans_output_pad"].iter().zip(lists)
        {
            for (axis, value) in ["w", "h", "d"].iter().zip(values.iter().rev()) {
                command += &format!(" --{stem}_{axis} {value}");
            }
        }
        for (flag, _) in ["I", "f", "O"].iter().zip(self.channels_last).filter(|(_, last)| *last) {
            command += &format!(" -{flag} {}", ["NHWC", "NDHWC"][dims - 2]);
        }
        command
    }

    fn case(&self) -> (Problem, Value) {
        let (problem, descriptor) = (self.constructed(), &self.descriptor);
        assert_eq!(Problem::from_command(&self.command()).unwrap(), std::slice::from_ref(&problem));
        let description = json!({
            "type": self.data_type.name(), "x": self.x, "w": self.w, "groups": descriptor.groups,
            "padding": descriptor.pads, "stride": descriptor.strides,
            "dilation": descriptor.dilations, "transposed": self.output_pads.is_some(),
            "output_padding": self.output_pads, "channels_last": self.channels_last,
            "computed": self.computed,
        });
        (problem, description)
    }
}

fn gemm_case(random: &mut Rng) -> (Problem, Value) {
    let gemm = samples::gemm(random);
    let matrices = gemm.matrices();
    let description = json!({
        "type": gemm.data_type.name(), "sizes": [gemm.m, gemm.n, gemm.k, gemm.batch],
        "transposes": [gemm.transpose_a, gemm.transpose_b, false],
        "alpha": gemm.alpha, "beta": gemm.beta,
        "leading": matrices.map(|matrix| matrix.leading),
        "strides": matrices.map(|matrix| matrix.stride),
        "lengths": matrices.map(|matrix| matrix.elements),
    });
    (gemm.try_into().unwrap(), description)
}

/// Runs a script on these cases, and returns the directory that holds its answers.
fn ask(script: &str, cases: Value) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("cases.json"), cases.to_string()).unwrap();
    let python = std::env::var_os("FINDDB_TEST_PYTHON").unwrap_or("python3".into());
    let root = std::env::var_os("FINDDB_TEST_ROOT").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let script = PathBuf::from(root).join("tests/pytorch").join(script);
    let run = Command::new(python).arg("-B").arg(script).arg(directory.path()).output();
    let run = run.expect("FINDDB_TEST_PYTHON must name a Python with PyTorch and NumPy");
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    directory
}

/// Each kind of convolution three times, and some GEMMs.
pub(crate) fn cases() -> Vec<Case> {
    let mut random = Rng::with_seed(1);
    let mut cases: Vec<_> =
        (0..3 * KINDS).map(|at| Layer::random(&mut random, at % KINDS).case()).collect();
    cases.extend((0..60).map(|_| gemm_case(&mut random)));

    let directory = ask("answers.py", cases.iter().map(|(_, case)| case.clone()).collect());
    let read_case = |(number, (problem, description)): (usize, (Problem, Value))| {
        let read =
            |suffix| std::fs::read(directory.path().join(format!("{number}.{suffix}"))).unwrap();
        let order =
            if description["transposed"] == true { ["2", "1", "0"] } else { ["0", "1", "2"] };
        Case { problem, buffers: order.map(read), expected: read("out") }
    };
    cases.into_iter().enumerate().map(read_case).collect()
}

#[test]
#[ignore = "needs PyTorch"]
fn the_cpu_reference_agrees_with_pytorch() {
    for Case { problem, mut buffers, expected } in cases() {
        let Harness { buffers: specs, tolerance, .. } = Harness::built_in(&problem).unwrap();
        let mut given = CpuBuffers::new();
        for (bytes, spec) in buffers.iter_mut().zip(&specs) {
            assert_eq!(bytes.len() as u64, spec.bytes(), "{problem}");
            given = if spec.role == Role::Input {
                given.with_input(bytes)
            } else {
                given.with_output(bytes)
            };
        }
        reference::compute(&problem, given).unwrap();
        let output = specs.iter().position(|spec| spec.role != Role::Input).unwrap();
        for at in 0..specs[output].elements as usize {
            let [got, wanted] = [&buffers[output], &expected]
                .map(|bytes| element::get(specs[output].data_type, bytes, at));
            assert!(
                tolerance.accepts(got, wanted),
                "{problem}: element {at} is {got}, not {wanted}"
            );
        }
    }
}

fn fused_case(gemm: &Gemm) -> Value {
    let operands = gemm.operands().map(|(operand, it)| {
        let layout = json!({
            "type": it.data_type.name(), "leading": it.leading, "stride": it.stride,
            "elements": it.elements,
        });
        (format!("{operand:?}"), layout)
    });
    json!({
        "sizes": [gemm.m, gemm.n, gemm.k, gemm.batch], "alpha": gemm.alpha, "beta": gemm.beta,
        "transposed": [gemm.transpose_a.then_some("A"), gemm.transpose_b.then_some("B")],
        "activation": gemm.epilogue.activation.name(),
        "bias_along_n": gemm.epilogue.bias.is_some_and(|bias| bias.along == Along::N),
        "scale_alpha_along_n": gemm.epilogue.scale_alpha == Some(Along::N),
        "operands": operands.collect::<Value>(),
    })
}

#[test]
#[ignore = "needs PyTorch"]
fn fused_and_grouped_gemms_agree_with_pytorch() {
    let mut random = Rng::with_seed(2);
    let problems: Vec<_> = (0..100).map(|_| samples::fused(&mut random)).collect();
    let directory =
        ask("fused.py", problems.iter().flat_map(Problem::gemms).map(fused_case).collect());
    let read = |name: &str| std::fs::read(directory.path().join(name)).unwrap();
    let mut numbers = 0..;
    for problem in problems {
        let members = problem.gemms().iter().zip(&mut numbers);
        let names: Vec<_> = members
            .flat_map(|(gemm, number)| {
                gemm.operands().map(move |(it, _)| format!("{number}.{it:?}"))
            })
            .collect();
        let Harness { buffers: specs, tolerance, .. } = Harness::built_in(&problem).unwrap();
        let (mut buffers, mut given) =
            (Vec::from_iter(names.iter().map(|it| read(it))), CpuBuffers::new());
        for (bytes, spec) in buffers.iter_mut().zip(&specs) {
            match spec.role {
                Role::Input => given.inputs.push(bytes),
                Role::InOut => given.outputs.push(bytes),
                Role::Output => {
                    bytes.fill(element::poison(spec.data_type));
                    given.outputs.push(bytes);
                }
            }
        }
        reference::compute(&problem, given).unwrap();
        for ((name, bytes), spec) in names.iter().zip(&buffers).zip(&specs) {
            let expected = read(&format!("{name}.out"));
            for at in 0..spec.elements as usize {
                let [got, wanted] =
                    [bytes, &expected].map(|it| element::get(spec.data_type, it, at));
                assert!(
                    tolerance.accepts(got, wanted),
                    "{problem}: {name}[{at}] is {got}, not {wanted}"
                );
            }
        }
    }
}
