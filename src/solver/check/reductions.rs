//! What each backend computes over an output's written elements. `checker.hip` does the same on a
//! GPU.

use crate::Tolerance;

/// Attention masks set scores to -1e4, -1e9 or the type's minimum. Values at or below this one
/// would hide every other error, so they count for nothing in an output's scale.
pub const HIGHEST_MASK: f64 = -9e3;

/// Reductions over the elements of one output that a run wrote.
#[derive(Debug, Clone, Copy, Default, PartialEq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct Summary {
    /// How many elements were written.
    pub written: u64,
    /// How many of them are finite. The sums leave out the others.
    pub finite: u64,
    /// The sum of the values.
    pub sum: f64,
    /// The sum of their squares.
    pub squares: f64,
    /// The sum of the magnitudes of the values above [`HIGHEST_MASK`].
    pub magnitude: f64,
    /// The sum of the squares of what the run added to each value. An element that had no finite
    /// value before counts as having had zero.
    pub change: f64,
}

impl Summary {
    /// The summary of these written values.
    pub fn of(written: impl IntoIterator<Item = f64>) -> Self {
        Self::of_updates(written.into_iter().map(|value| [0.0, value]))
    }

    /// The summary of written elements, each with its value before and after the run.
    pub(crate) fn of_updates(written: impl IntoIterator<Item = [f64; 2]>) -> Self {
        let mut all = Self::default();
        for [first, value] in written {
            all.written += 1;
            if value.is_finite() {
                all.finite += 1;
                all.sum += value;
                all.squares += value * value;
                all.magnitude += if value > HIGHEST_MASK { value.abs() } else { 0.0 };
                all.change += if first.is_finite() { value - first } else { value }.powi(2);
            }
        }
        all
    }

    /// The summary of two parts of an output together.
    #[must_use]
    pub fn merged(self, other: Self) -> Self {
        Self {
            written: self.written + other.written,
            finite: self.finite + other.finite,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
            magnitude: self.magnitude + other.magnitude,
            change: self.change + other.change,
        }
    }

    /// Whether a comparison with this output could fail for a wrong config. Zeros, NaNs and
    /// elements that nobody wrote come out the same from most wrong code.
    pub fn is_informative(&self) -> bool {
        self.magnitude > 0.0 || self.squares > 0.0
    }
}

/// Reductions over the errors of one output, where an error is `got - wanted`.
///
/// Elements that neither run wrote count for nothing, nor do equal infinities or a pair of NaNs.
#[derive(Debug, Clone, Copy, Default, PartialEq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct Difference {
    /// How many elements have no finite error: only one run wrote them, or only one value is
    /// finite. The other fields leave them out.
    pub unlike: u64,
    /// The largest `|error|`.
    pub absolute: f64,
    /// The largest `|error| / |wanted|`.
    pub relative: f64,
    /// The largest `|error| / (absolute + relative * |wanted|)`, by the rule's tolerance.
    pub share: f64,
    /// How many elements the sums cover: those where `wanted` is above [`HIGHEST_MASK`].
    pub count: u64,
    /// The sum of the errors.
    pub error_sum: f64,
    /// The sum of `error * wanted`.
    pub error_dot: f64,
    /// The sum of `error * error`.
    pub error_squares: f64,
    /// The sum of `wanted * wanted`.
    pub squares: f64,
}

impl Difference {
    /// The difference of `(got, wanted)` pairs, in which `None` is an element that was not written.
    pub fn of(
        pairs: impl IntoIterator<Item = (Option<f64>, Option<f64>)>,
        tolerance: Tolerance,
    ) -> Self {
        let mut all = Self::default();
        for pair in pairs {
            match pair {
                (None, None) => {}
                (Some(got), Some(wanted)) if (got - wanted).is_finite() => {
                    all.add(got - wanted, wanted, tolerance);
                }
                (Some(got), Some(wanted)) if got == wanted || got.is_nan() && wanted.is_nan() => {}
                _ => all.unlike += 1,
            }
        }
        all
    }

    /// The pair for an element of which a run may have left its first value. A right result can
    /// happen to equal that value, so one that is close to the other run's counts as written.
    pub(crate) fn pair(
        [got, wanted]: [f64; 2],
        is_written: [bool; 2],
        tolerance: Tolerance,
    ) -> (Option<f64>, Option<f64>) {
        let is_close = is_written[0] != is_written[1] && tolerance.accepts(got, wanted);
        ((is_written[0] || is_close).then_some(got), (is_written[1] || is_close).then_some(wanted))
    }

    fn add(&mut self, error: f64, wanted: f64, tolerance: Tolerance) {
        if error != 0.0 {
            let allowed = tolerance.absolute + tolerance.relative * wanted.abs();
            self.absolute = self.absolute.max(error.abs());
            self.relative = self.relative.max((error / wanted).abs());
            self.share = self.share.max(error.abs() / allowed);
        }
        if wanted > HIGHEST_MASK {
            self.count += 1;
            self.error_sum += error;
            self.error_dot += error * wanted;
            self.error_squares += error * error;
            self.squares += wanted * wanted;
        }
    }

    /// The difference of two parts of an output together.
    #[must_use]
    pub fn merged(self, other: Self) -> Self {
        Self {
            unlike: self.unlike + other.unlike,
            absolute: self.absolute.max(other.absolute),
            relative: self.relative.max(other.relative),
            share: self.share.max(other.share),
            count: self.count + other.count,
            error_sum: self.error_sum + other.error_sum,
            error_dot: self.error_dot + other.error_dot,
            error_squares: self.error_squares + other.error_squares,
            squares: self.squares + other.squares,
        }
    }

    /// The largest absolute and relative error, as a [`Check`](crate::Check) holds them.
    pub fn errors(&self) -> (f64, f64) {
        if self.unlike > 0 { [f64::INFINITY; 2].into() } else { (self.absolute, self.relative) }
    }
}
