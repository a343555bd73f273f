/* The chain behind a quantised product: scales, zero points, roundings, clamps and a residual, in
 * whatever order a file spells them. Where it amounts to a Rescaling, one kernel does all of it. */
#pragma once

#include "engines/gemm/epilogue.h"
#include "kernels/gemm/rescale.h"

/* For a chain on int32 sums, given the strides in `epilogue`: sets its `rescaling` and `addend`, if
 * the chain has that form. Constant factors are multiplied out, which may move a result that lies
 * halfway between two codes. */
Status rescaling_match(const Call *call, int64_t columns, Epilogue *epilogue);
