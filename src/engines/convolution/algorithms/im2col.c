/* im2col, for GEMM kernels that pack A: loading has the kernel gather each output's window into a
 * row of its own, once for all the output channels. */
#include <math.h>

#include "engines/convolution/algorithms/implicit_gemm.h"

typedef struct Im2col {
    ImplicitGemm windows;
    bool uses_gemv;      /* which reads the windows themselves */
    int64_t plane_bytes; /* of the packed rows, which follow the patch in scratch */
} Im2col;

static bool suits(const Algorithm *algorithm, const Filter *filter) {
    (void)algorithm;
    return !filter_is_integer(filter) && filter->source.flags & GEMM_MAY_PACK_A;
}

static TileCost cost(const Convolution *convolution, const int64_t *tile) {
    const Filter *filter = &convolution->filter;
    const GemmKernel *kernel = filter->kernel;
    const int last = convolution->rank - 1;
    const int64_t k = filter->taps * filter_k(filter);
    const int64_t rows = tile[last - 1] * tile[last];
    const double planes = (double)plane_count(last + 1, tile);
    /* A register tile costs a little beyond its rows, and one that is much too low as a full one.
     */
    const double register_tiles = (double)divide_up(rows, kernel->mr);
    const double paid_rows =
        fmax(register_tiles * (kernel->mr - 2), (double)rows) + register_tiles / 4;
    const double packed_bytes = planes * (double)kernel->packed_a_bytes(rows, k);
    const double pixels = planes * (double)rows;
    const double steps = (double)k * (double)divide_up(filter->outputs, kernel->lanes);
    return (TileCost){.load = pixels * kernel->pack_a_cost * (double)divide_up(k, kernel->lanes) +
                              patch_cost(packed_bytes, pixels),
                      .compute = planes * paid_rows * steps * kernel->multiply_cost +
                                 implicit_gemm_traffic_cost(convolution, tile, packed_bytes)};
}

static Status prepare(Call *call, Convolution *convolution) {
    const Filter *filter = &convolution->filter;
    const int64_t *tile = convolution->schedule.tile;
    const int last = convolution->rank - 1;
    const int64_t pixels =
        tensor_count(call->outputs[OUTPUT_Y]) / (filter->groups * filter->outputs);
    Im2col *im2col = convolution->schedule.state;
    TRY(implicit_gemm_prepare(call, convolution));
    im2col->uses_gemv = filter->taps == 1 && pixels <= filter->kernel->gemv_rows;
    im2col->plane_bytes = filter->kernel->packed_a_bytes(tile[last - 1] * tile[last],
                                                         filter->taps * filter_k(filter));
    im2col->plane_bytes = round_up(im2col->plane_bytes, MEMORY_ALIGNMENT);
    call->scratch_size += plane_count(last + 1, tile) * im2col->plane_bytes;
    call->kernel = region_format(call->region, ", %s", filter->kernel->name);
    return call->kernel ? ONNXRUN_OK : error_out_of_memory(call->runtime->error);
}

static char *packed_rows(const Work *work, int64_t plane) {
    const Im2col *im2col = work->convolution->schedule.state;
    return work->scratch + im2col->windows.patch.bytes + plane * im2col->plane_bytes;
}

static void use_operands(const Work *work, int64_t plane, GemmBlock *block) {
    const Convolution *convolution = work->convolution;
    implicit_gemm_use_inputs(work, convolution->schedule.state, plane, block);
    work_use_weights(work, block);
    if (has_fused(convolution, FUSE_GATE)) {
        const int64_t image = work->begin[convolution->batch_axis];
        block->a_scales =
            tensor_at(work->call->inputs[INPUT_GATE], image * convolution->filter.inputs);
    }
}

static void load(Work *work) {
    const int rank = work->convolution->rank;
    const Im2col *im2col = work->convolution->schedule.state;
    implicit_gemm_load(work);
    for (int64_t plane = 0; !im2col->uses_gemv && plane < plane_count(rank, work->size); plane++) {
        GemmBlock block = {.rows = work->size[rank - 1], .line_count = work->size[rank - 2]};
        use_operands(work, plane, &block);
        work->convolution->filter.kernel->pack_a(&block, packed_rows(work, plane));
    }
}

static void multiply_lines(const Work *work, int64_t plane) {
    const GemmKernel *kernel = work->convolution->filter.kernel;
    const Im2col *im2col = work->convolution->schedule.state;
    const int axis = work->convolution->rank - 2;
    for (int64_t line = 0; line < work->size[axis]; line++) {
        Work part = *work;
        work_narrow(&part, axis, line, 1, 1);
        part.inputs += line * im2col->windows.strides[axis] * type_size(kernel->type);
        GemmBlock block = work_plane(&part, plane);
        use_operands(&part, plane, &block);
        block.offsets = NULL;
        kernel->gemv(&block);
    }
}

static void compute(const Work *work) {
    const Convolution *convolution = work->convolution;
    const Im2col *im2col = convolution->schedule.state;
    for (int64_t plane = 0; plane < plane_count(convolution->rank, work->size); plane++) {
        if (im2col->uses_gemv) {
            multiply_lines(work, plane);
            continue;
        }
        GemmBlock block = work_plane(work, plane);
        use_operands(work, plane, &block);
        block.a = packed_rows(work, plane);
        convolution->filter.kernel->multiply(&block);
    }
}

const Algorithm im2col_algorithm = {
    .name = "im2col",
    .form = &matrix_form,
    .packs_a = true,
    .fusions = STAGED_FUSIONS | FUSE_GATE | FUSE_DEPTH_FIRST,
    .state_size = sizeof(Im2col),
    .suits = suits,
    .propose = implicit_gemm_propose,
    .cost = cost,
    .prepare = prepare,
    .load = load,
    .compute = compute,
};
