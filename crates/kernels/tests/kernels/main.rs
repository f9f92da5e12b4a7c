//! Every kernel against a plain f64 twin, on every path that this processor has.

mod adam;
mod attention;
mod check;
mod matmul;
mod pick;
mod rowwise;
