// The math library, as straight-line code.
//
// Each function follows its namesake in C, at zeros, infinities and NaN too,
// to within a few ulp; docs/numerics.md has the measured errors. The quick ones
// serve the `afn` flag.

#ifndef TILEFUSE_CODEGEN_MATH_FUNCTIONS_H
#define TILEFUSE_CODEGEN_MATH_FUNCTIONS_H

#include "codegen/math/Real.h"

namespace tilefuse {

// Exponential.cpp
Real exp(Real x);
/// e^(x + tail), where `tail` holds the bits of the argument below those of x.
Real expOfSum(Real x, Real tail);
Real exp2(Real x);
Real expm1(Real x);
Real sinh(Real x);
Real cosh(Real x);
Real tanh(Real x);
Real erf(Real x);
Real erfc(Real x);
Real quickExp(Real x);
Real quickExp2(Real x);
Real quickTanh(Real x);
Real quickDivide(Real x, Real y);
/// Within 2 ulp over the whole range, and without a GPU's branch to a slow
/// path.
Real divideByReciprocal(Real x, Real y);

// Logarithmic.cpp
Real log(Real x);
Real log2(Real x);
Real log10(Real x);
Real log1p(Real x);
Real asinh(Real x);
Real acosh(Real x);
Real atanh(Real x);
Real pow(Real x, Real y);
Real cbrt(Real x);
Real rsqrt(Real x);
Real quickLog(Real x);
Real quickLog2(Real x);
Real quickRsqrt(Real x);

// Periodic.cpp
Real sin(Real x);
Real cos(Real x);
Real tan(Real x);
Real asin(Real x);
Real acos(Real x);
Real atan(Real x);
Real atan2(Real y, Real x);
Real fmod(Real x, Real y);

} // namespace tilefuse

#endif
