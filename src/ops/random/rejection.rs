//! Distributions whose samples take a varying number of random words.

use super::philox::Philox;

/// The binary digits of an `f64`'s fraction.
pub(super) const DOUBLE: u32 = 52;

/// Draws one sample. Numbers come in pairs, of which TensorFlow uses the second first.
pub(super) struct Sampler {
    stream: Philox,
    uniform: Option<f64>,
    normal: Option<f64>,
}

impl Sampler {
    pub(super) fn new(stream: Philox) -> Self {
        Self { stream, uniform: None, normal: None }
    }

    fn uniform(&mut self) -> f64 {
        self.uniform.take().unwrap_or_else(|| {
            self.uniform = Some(self.stream.fraction(DOUBLE));
            self.stream.fraction(DOUBLE)
        })
    }

    fn normal(&mut self) -> f64 {
        self.normal.take().unwrap_or_else(|| {
            let [first, second] = self.stream.normals(DOUBLE);
            self.normal = Some(first);
            second
        })
    }

    /// By the method of Marsaglia and Tsang.
    pub(super) fn gamma(&mut self, shape: f64) -> f64 {
        if !(shape > 0.0 && shape.is_finite()) {
            return if shape >= 0.0 { shape } else { f64::NAN };
        }
        if shape == 1.0 {
            return -(-self.uniform()).ln_1p();
        }
        let d = shape + if shape < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
        loop {
            let x = self.normal();
            let v = (1.0 + x / (3.0 * d.sqrt())).powi(3);
            if v > 0.0 && self.uniform().ln() < 0.5 * x * x + d * (1.0 - v + v.ln()) {
                return d * v * if shape < 1.0 { self.uniform().powf(shape.recip()) } else { 1.0 };
            }
        }
    }

    /// By Knuth's products for small rates, and by Hörmann's transformed rejection for the others.
    pub(super) fn poisson(&mut self, rate: f64) -> f64 {
        if !rate.is_finite() {
            return rate;
        }
        if rate < 10.0 {
            let mut product = self.uniform();
            let mut count = 0.0;
            while product > (-rate).exp() {
                product *= self.uniform();
                count += 1.0;
            }
            return count;
        }
        let b = 0.931 + 2.53 * rate.sqrt();
        let a = 0.02483 * b - 0.059;
        let scale = 1.1239 + 1.1328 / (b - 3.4);
        loop {
            let u = self.uniform() - 0.5;
            let v = self.uniform();
            let margin = 0.5 - u.abs();
            let count = ((2.0 * a / margin + b) * u + rate + 0.43).floor();
            let is_sure = margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2.0);
            let is_possible = count >= 0.0 && (margin >= 0.013 || v <= margin);
            let log_chance = || count * rate.ln() - rate - libm::lgamma(count + 1.0);
            if is_sure || (is_possible && (v * scale / (a / (margin * margin) + b)).ln() <= log_chance()) {
                return count;
            }
        }
    }
}
