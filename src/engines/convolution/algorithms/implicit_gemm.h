/* The parts of implicit GEMM that other algorithms build on. */
#pragma once

#include "engines/convolution/patch.h"

/* How the microkernel walks the windows of a tile. */
typedef struct ImplicitGemm {
    bool in_place;
    Patch patch;
    int64_t strides[MAX_RANK]; /* from one output's window to the next */
    int64_t *offsets;
    int64_t tap_count, k;
} ImplicitGemm;

/* Plans for the window `axes` and for `tile`, which need not be the convolution's own. */
Status implicit_gemm_plan(const Call *call, const Convolution *convolution, const WindowAxis *axes,
                          const int64_t *tile, ImplicitGemm *gemm);

/* Returns the first window of the work's tile, after staging it in the work's scratch if need be.
 */
const char *implicit_gemm_stage(const Work *work, const ImplicitGemm *gemm);

/* Points the block at the windows of one plane. */
void implicit_gemm_use_inputs(const Work *work, const ImplicitGemm *gemm, int64_t plane,
                              GemmBlock *block);
void implicit_gemm_multiply(const Work *work, const ImplicitGemm *gemm);

/* Hooks for an algorithm whose state starts with an ImplicitGemm. The first makes one long line of
 * the axes along which every output reads just its own input. */
bool implicit_gemm_propose(const Call *call, Convolution *convolution);
TileCost implicit_gemm_cost(const Convolution *convolution, const int64_t *tile);
Status implicit_gemm_prepare(Call *call, Convolution *convolution);
void implicit_gemm_load(Work *work);

/* The part of that cost which waits for memory, if the tile's A has that many bytes. */
double implicit_gemm_traffic_cost(const Convolution *convolution, const int64_t *tile,
                                  double input_bytes);
