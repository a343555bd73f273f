/* The chain behind a quantised product: scales, zero points, roundings, clamps and a residual, in
 * whatever order a file spells them. Where it amounts to a Requantization, one kernel does all of
 * it. */
#pragma once

#include "engines/gemm/epilogue.h"
#include "kernels/integer/requantize.h"

/* For a chain on int32 sums, given the strides in `epilogue`: sets its `requantization` and
 * `addend`, if the chain has that form. Constant factors are multiplied out, which may move a
 * result that lies halfway between two codes. */
Status requantization_match(const Call *call, int64_t columns, Epilogue *epilogue);
