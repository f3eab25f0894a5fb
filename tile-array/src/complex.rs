//! Complex arrays, as a real part and an imaginary part. So their arithmetic fuses, and has gradients, like any other.

use crate::{Array, Axes, Operand, Real, tree};
use std::borrow::Borrow;
use std::ops;
use tile::Result;

/// An array of complex numbers. Its parts have one shape.
#[derive(Clone, Debug)]
pub struct Complex<T: Real> {
    /// The real parts.
    pub re: Array<T>,
    /// The imaginary parts.
    pub im: Array<T>,
}
tree!(impl[T: Real] Complex<T> { re, im });

impl<T: Real> From<Array<T>> for Complex<T> {
    fn from(re: Array<T>) -> Self {
        Complex { im: re.zeros_like(), re }
    }
}

impl<T: Real> Complex<T> {
    /// From parts that broadcast.
    #[track_caller]
    pub fn new(re: &Array<T>, im: &Array<T>) -> Self {
        let everywhere = re.ones_like().cast::<bool>() & im.ones_like().cast::<bool>();
        Complex { re: everywhere.select(re, 0), im: everywhere.select(im, 0) }
    }

    /// From magnitudes and angles.
    #[track_caller]
    pub fn from_polar(magnitude: impl Operand<T> + Copy, angle: &Array<T>) -> Self {
        Complex { re: angle.cos() * magnitude, im: angle.sin() * magnitude }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.re.shape()
    }

    /// With a view or another linear function applied to both parts: `z.each(|part| part.slice(0, 1..))`.
    pub fn each(&self, f: impl Fn(&Array<T>) -> Array<T>) -> Self {
        Complex { re: f(&self.re), im: f(&self.im) }
    }

    /// The conjugates.
    #[track_caller]
    pub fn conj(&self) -> Self {
        Complex { re: self.re.clone(), im: -&self.im }
    }

    /// The magnitudes.
    #[track_caller]
    pub fn abs(&self) -> Array<T> {
        self.re.hypot(&self.im)
    }

    /// The angles, from -π to π.
    #[track_caller]
    pub fn angle(&self) -> Array<T> {
        self.im.atan2(&self.re)
    }

    /// The exponentials.
    #[track_caller]
    pub fn exp(&self) -> Self {
        Complex::from_polar(&self.re.exp(), &self.im)
    }

    /// The principal logarithms.
    #[track_caller]
    pub fn log(&self) -> Self {
        Complex { re: self.abs().log(), im: self.angle() }
    }

    /// The principal square roots.
    #[track_caller]
    pub fn sqrt(&self) -> Self {
        Complex::from_polar(&self.abs().sqrt(), &(self.angle() * 0.5))
    }

    /// Each times a real number.
    #[track_caller]
    pub fn scale(&self, by: impl Operand<T> + Copy) -> Self {
        Complex { re: &self.re * by, im: &self.im * by }
    }

    /// The sums along some axes.
    #[track_caller]
    pub fn sum_axis(&self, axes: impl Axes + Copy) -> Self {
        Complex { re: self.re.sum_axis(axes), im: self.im.sum_axis(axes) }
    }

    /// As [`Array::matmul`].
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        Complex {
            re: self.re.matmul(&other.re) - self.im.matmul(&other.im),
            im: self.re.matmul(&other.im) + self.im.matmul(&other.re),
        }
    }

    /// The two parts of each element, in row-major order.
    pub fn to_vec(&self) -> Result<Vec<[T; 2]>> {
        crate::eval(&[self])?;
        Ok(self.re.to_vec()?.into_iter().zip(self.im.to_vec()?).map(Into::into).collect())
    }
}

macro_rules! operators {
    ($($Trait:ident::$method:ident = |$a:ident, $b:ident| $parts:expr;)*) => {$(
        impl<T: Real, R: Borrow<Complex<T>>> ops::$Trait<R> for &Complex<T> {
            type Output = Complex<T>;
            #[track_caller]
            fn $method(self, other: R) -> Complex<T> {
                let ($a, $b) = (self, other.borrow());
                let (re, im) = $parts;
                Complex { re, im }
            }
        }

        impl<T: Real, R: Borrow<Complex<T>>> ops::$Trait<R> for Complex<T> {
            type Output = Complex<T>;
            #[track_caller]
            fn $method(self, other: R) -> Complex<T> {
                (&self).$method(other)
            }
        }
    )*};
}
operators! {
    Add::add = |a, b| (&a.re + &b.re, &a.im + &b.im);
    Sub::sub = |a, b| (&a.re - &b.re, &a.im - &b.im);
    Mul::mul = |a, b| (&a.re * &b.re - &a.im * &b.im, &a.re * &b.im + &a.im * &b.re);
    // By the divisor's direction and then its magnitude, whose square might overflow.
    Div::div = |a, b| {
        let magnitude = b.abs();
        let turned = a * b.conj().each(|part| part / &magnitude);
        (turned.re / &magnitude, turned.im / magnitude)
    };
}
