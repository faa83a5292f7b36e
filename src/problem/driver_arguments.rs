//! Writes a problem as MIOpenDriver's arguments.

use super::command::{OPERATIONS, direction_bit};
use super::{Conv, DataType, Layout, Problem};
use crate::error::{Result, invalid};

impl Problem {
    /// Returns the problem under whose key MIOpen files this one. It differs only in the layout of
    /// a tensor that fits several.
    pub(crate) fn as_miopen_files_it(&self) -> Self {
        let unified = self.as_conv().cloned().and_then(|mut conv| {
            conv.unify_layouts();
            conv.try_into().ok()
        });
        unified.unwrap_or_else(|| self.clone())
    }

    /// The words after `MIOpenDriver` that make it run this problem and no other.
    pub(crate) fn driver_arguments(&self) -> Result<Vec<String>> {
        let means_this = |line: &String| {
            let read = Self::from_command(&format!("MIOpenDriver {line}"));
            read.is_ok_and(|it| it == [self.as_miopen_files_it()])
        };
        let line = self.as_conv().and_then(write).filter(means_this);
        let line = line.ok_or_else(|| invalid!("no MIOpenDriver command runs exactly this"))?;
        Ok(line.split(' ').map(str::to_owned).collect())
    }
}

fn write(conv: &Conv) -> Option<String> {
    let ([x, w, y], dims) = (conv.tensors(), conv.descriptor().spatial_dims());
    let (operation, ..) = OPERATIONS.iter().find(|it| it.1 == x.data_type)?;
    let direction = direction_bit(conv.direction());
    let (batch, inputs, outputs) = (x.shape[0], x.shape[1], y.shape[1]);
    let groups = conv.descriptor().groups;
    let mut line = format!(
        "{operation} -n {batch} -c {inputs} -k {outputs} -g {groups} -F {direction} \
         --spatial_dim {dims}"
    );
    let extents = [
        ("in", x.spatial()),
        ("fil", w.spatial()),
        ("pad", conv.pads()),
        ("conv_stride", conv.strides()),
        ("dilation", conv.dilations()),
    ];
    for (stem, values) in extents {
        for (axis, value) in ["d", "h", "w"].iter().zip(values).skip(3 - dims) {
            line += &format!(" --{stem}_{axis} {value}");
        }
    }
    for (tensor, name, cast_name) in [(x, "in", "in"), (w, "fil", "wei"), (y, "out", "out")] {
        let layout = match (tensor.layout, dims) {
            (Layout::Nchw, _) => None,
            (Layout::Nhwc, 2) => Some("NHWC"),
            (Layout::Nhwc, _) => Some("NDHWC"),
            // A key does not record the vector length, so no command can be derived.
            _ => return None,
        };
        line.extend(layout.map(|it| format!(" --{name}_layout {it}")));
        let cast = tensor.cast.map(|it| it.name().to_ascii_lowercase());
        line.extend(cast.map(|it| format!(" --{cast_name}_cast_type {it}")));
    }
    if conv.descriptor().tf32 && x.data_type == DataType::F32 {
        line += " --math_type 0";
    }
    Some(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_command_comes_back_from_its_key() {
        for flags in [
            "conv -H 17 -W 9 -y 5 -p 2 -u 2 -j 2",
            "convfp16 -c 8 -g 4 -I NHWC -f NHWC -O NHWC -U fp8 -R bf8",
            "convbfp16 -_ 3 -! 6 -@ 2 -# 2 -I NDHWC -f NDHWC -O NDHWC",
            "convint8 -F 1",
            "conv -M 0",
            "conv -m trans -u 2 -v 2 -Y 1",
        ] {
            for problem in Problem::from_command(&format!("MIOpenDriver {flags}")).unwrap() {
                let words = problem.key().parse::<Problem>().unwrap().driver_arguments();
                let line = format!("MIOpenDriver {}", words.expect(flags).join(" "));
                assert_eq!(Problem::from_command(&line).unwrap()[0].key(), problem.key());
            }
        }
        assert!("gemm-NN-8x8x8-FP32".parse::<Problem>().unwrap().driver_arguments().is_err());
    }
}
