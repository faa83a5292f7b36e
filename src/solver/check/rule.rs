//! The verdict on one output.

use super::{Difference, Summary};
use crate::Tolerance;

/// Rounding to bf16 moves a value by less than this fraction, and so does the drift of a long sum
/// in any wider type.
const SYSTEMATIC_ERROR: f64 = 0.01;
/// A bias must stand this many standard errors clear of the noise.
const SIGNIFICANCE: f64 = 5.0;
/// An element stands out if its error is this many times the typical one. The value was chosen to
/// leave room for rows of different scales.
const OUTLIER: f64 = 32.0;
/// An update in place is small if it moves the values by less than this fraction of their size.
const SMALL_UPDATE: f64 = 0.5;
/// The two parts of the tolerance each allow this fraction of a small update's typical size.
const UPDATE_ERROR: f64 = 0.125;
/// An update that is added in many parts may be off by this many epsilons, however small it is.
const UPDATE_ROUNDINGS: f64 = 8.0;

/// How one output is compared with the right one.
///
/// A tolerance that the user gave bounds each element, and is the whole rule. By default half of
/// each element's digits must agree. That is several percent in a 16-bit type, which rounding
/// reaches only in a few elements of a noisy output, so the default also bounds the errors' bias
/// and mean, and an error that stands out from all the others. A small update in place, such as an
/// optimiser's step, would vanish within half the digits, so its own size bounds the error.
#[derive(Debug, Clone, Copy, PartialEq, bincode::Encode, bincode::Decode)]
pub struct Rule {
    tolerance: Tolerance,
    epsilon: f64,
    is_default: bool,
}

impl Rule {
    /// The rule for an output whose right values have this summary. `epsilon` is the machine
    /// epsilon of the output's type, and zero for integers.
    pub fn new(epsilon: f64, given: Option<Tolerance>, wanted: &Summary) -> Self {
        let mut digits = epsilon.sqrt();
        let update = (wanted.change / wanted.squares).sqrt();
        if update < SMALL_UPDATE {
            digits = digits.min((UPDATE_ERROR * update).max(UPDATE_ROUNDINGS * epsilon));
        }
        let scale = (wanted.magnitude / wanted.finite.max(1) as f64).min(f64::MAX);
        let tolerance = given.unwrap_or(Tolerance::new(digits * scale, digits));
        Self { tolerance, epsilon, is_default: given.is_none() }
    }

    /// The bound on each element, which a [`Difference`] is computed with.
    pub fn tolerance(&self) -> Tolerance {
        self.tolerance
    }

    /// Says why an output is wrong, if it is. The text continues a sentence that names the output.
    pub fn objection(&self, difference: &Difference) -> Option<String> {
        let &Difference { unlike, absolute, share, .. } = difference;
        if unlike > 0 {
            return Some(format!("is unwritten or not finite on one side only in {unlike} places"));
        }
        if share > 1.0 {
            return Some(format!("is off by up to {absolute:.3e}"));
        }
        let is_coarse = self.is_default && self.tolerance.relative > SYSTEMATIC_ERROR;
        (is_coarse && difference.squares > 0.0).then(|| self.pattern_in(difference))?
    }

    /// Looks for errors that are each within the tolerance, but that rounding would not make.
    fn pattern_in(&self, difference: &Difference) -> Option<String> {
        let &Difference { error_sum, error_dot, error_squares, squares, share, .. } = difference;
        let (count, digits) = (difference.count as f64, self.tolerance.relative);
        // These three are fractions of the output's root mean square.
        let typical = (error_squares / squares).sqrt();
        let (gain, offset) = (error_dot / squares, error_sum / (squares * count).sqrt());
        for bias in [gain, offset] {
            // What the bias leaves unexplained is noise, which averages out. Few elements tell
            // little about the noise, so it is taken to be at least half an epsilon.
            let noise = (typical.powi(2) - bias.powi(2)).max(0.0).sqrt().max(self.epsilon / 2.0);
            if bias.abs() > self.systematic() + SIGNIFICANCE * noise / count.sqrt() {
                return Some(format!("is off by {:+.1}% throughout", 100.0 * bias));
            }
        }
        if typical > digits / 2.0 {
            return Some(format!("is off by {:.1}% on average", 100.0 * typical));
        }
        let stands_out = share * digits > (OUTLIER * typical).max(3.0 * self.systematic());
        stands_out.then(|| format!("has an element that is off by {:.3e}", difference.absolute))
    }

    fn systematic(&self) -> f64 {
        SYSTEMATIC_ERROR.max(self.epsilon)
    }

    /// Says why an output of partial sums has the wrong total, if it has.
    pub fn objection_to_total(&self, got: &Summary, wanted: &Summary) -> Option<String> {
        // Rounding errors grow with the parts, even where the parts cancel.
        let size = wanted.sum.abs() + wanted.squares.sqrt();
        let allowed = match self.is_default {
            true => self.tolerance.relative.min(self.systematic()) * size,
            false => self.tolerance.absolute + self.tolerance.relative * size,
        };
        let is_finite = |it: &Summary| it.finite == it.written;
        let agrees = is_finite(got) == is_finite(wanted) && (got.sum - wanted.sum).abs() <= allowed;
        let total = |it: &Summary| if is_finite(it) { it.sum } else { f64::NAN };
        (!agrees).then(|| format!("sums to {}, not {}", total(got), total(wanted)))
    }
}
