/* Separable interpolation. Passes go from the outermost axis in memory to the innermost, and a tile
 * is a range of slabs: what lies at one output position of the leading pass. */
#include "ops/image/resample.h"

#include "engines/blend.h"
#include "engines/copy/copy.h"

/* The elements in each of a tile's buffers, unless one slab is more. The column kernel analyses its
 * table of taps on each call, so it gets several rows however long they are. */
enum { TILE_ELEMENTS = 4096, MIN_COLUMN_ROWS = 16 };

/* Turns [outer, input, width] into [outer, output, width]. */
typedef struct Pass {
    int64_t input, output, width, tap_count;
    BlendTap *taps;
    int32_t *column_offsets; /* with column_weights, or NULL for the row kernel */
    float *column_weights;
} Pass;

struct Resampler {
    DataType type;
    int pass_count;
    Pass passes[MAX_RANK];
    /* Whether tiles are cut along the axis of the first pass, which is then called the leading
     * pass. If not, a slab is one position of the axes outside it. */
    bool first_leads;
    int64_t slab_count, tile_slabs;
    int64_t input_slab, largest_slab, output_slab; /* in elements */
};

static Status tabulate_columns(const Call *call, TableAllocator *allocate, Pass *pass) {
    int64_t row = pass->output * pass->width;
    int64_t count = saturating_multiply(row, pass->tap_count);
    pass->column_offsets = allocate(call, count, sizeof(int32_t));
    pass->column_weights = allocate(call, count, sizeof(float));
    if (!pass->column_offsets || !pass->column_weights) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    const BlendTap *tap = pass->taps;
    for (int64_t output = 0; output < pass->output; output++) {
        for (int64_t at = output * pass->width; at < count; at += row, tap++) {
            for (int64_t column = 0; column < pass->width; column++) {
                pass->column_offsets[at + column] = (int32_t)(tap->offset + column);
                pass->column_weights[at + column] = (float)tap->weight;
            }
        }
    }
    return ONNXRUN_OK;
}

static Status tabulate(const Call *call, const ResizeGeometry *geometry, int axis,
                       TableAllocator *allocate, Pass *pass) {
    pass->tap_count = resize_tap_count(geometry, axis);
    int64_t count = saturating_multiply(pass->output, pass->tap_count);
    pass->taps = allocate(call, count, sizeof(BlendTap));
    if (!pass->taps) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t output = 0; output < pass->output; output++) {
        resize_taps(geometry, axis, output, pass->taps + output * pass->tap_count);
    }
    for (int64_t index = 0; index < count; index++) {
        pass->taps[index].offset *= pass->width;
    }
    bool by_columns = blend_type(call->inputs[0]->type) == ONNXRUN_FLOAT32 &&
                      pass->width < MIN_BLEND_WIDTH && pass->input * pass->width < INT32_MAX;
    return by_columns ? tabulate_columns(call, allocate, pass) : ONNXRUN_OK;
}

static void choose_tiles(const Call *call, Resampler *resampler) {
    const Pass *first = &resampler->passes[0];
    resampler->first_leads = first->width >= MIN_BLEND_WIDTH;
    resampler->input_slab = first->width * (resampler->first_leads ? 1 : first->input);
    int64_t slab = resampler->input_slab;
    resampler->largest_slab = slab;
    for (int index = resampler->first_leads; index < resampler->pass_count; index++) {
        slab = saturating_multiply(slab / resampler->passes[index].input,
                                   resampler->passes[index].output);
        resampler->largest_slab = maximum(resampler->largest_slab, slab);
    }
    resampler->output_slab = slab;
    resampler->slab_count = tensor_count(call->outputs[0]) / slab;
    bool shares_columns = resampler->passes[resampler->pass_count - 1].column_offsets &&
                          resampler->pass_count - resampler->first_leads == 1;
    resampler->tile_slabs = clamp(TILE_ELEMENTS / resampler->largest_slab,
                                  shares_columns ? MIN_COLUMN_ROWS : 1, resampler->slab_count);
}

Status resampler_create(const Call *call, const ResizeGeometry *geometry, Layout layout,
                        TableAllocator *allocate, const Resampler **result) {
    const Tensor *input = call->inputs[0];
    Resampler *resampler = allocate(call, 1, sizeof(Resampler));
    if (!resampler) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    *resampler = (Resampler){.type = blend_type(input->type)};
    int64_t width = tensor_count(input);
    for (int depth = 0; depth < input->rank; depth++) {
        int axis = layout_axis(layout, input->rank, depth);
        width /= input->shape[axis];
        if (!resize_axis_unchanged(geometry, axis)) {
            Pass *pass = &resampler->passes[resampler->pass_count++];
            *pass = (Pass){input->shape[axis], geometry->axes[axis].output, width};
            TRY(tabulate(call, geometry, axis, allocate, pass));
        }
    }
    choose_tiles(call, resampler);
    *result = resampler;
    return ONNXRUN_OK;
}

typedef struct Resampling {
    const Call *call;
    const Resampler *resampler;
    const MapProgram *store;
    char *buffers; /* three for each worker: two that passes alternate between, and one to convert
                      in */
    int64_t buffer_bytes;
} Resampling;

/* Input of another type is converted a tap at a time, so that skipped rows cost nothing. */
static void lead_converting(const Resampling *resampling, RowBlend blend, void *converted) {
    const Kernels *kernels = resampling->call->runtime->kernels;
    DataType stored = resampling->call->inputs[0]->type;
    DataType type = resampling->resampler->type;
    for (int64_t output = 0; output < blend.outputs; output++) {
        for (int64_t index = 0; index < blend.tap_count; index++) {
            BlendTap tap = blend.taps[output * blend.tap_count + index];
            convert_elements(kernels, converted, type,
                             (const char *)blend.from + tap.offset * type_size(stored), stored,
                             blend.width);
            RowBlend one = {(char *)blend.to + output * blend.width * type_size(type),
                            converted,
                            &(BlendTap){0, tap.weight},
                            1,
                            1,
                            blend.width,
                            .resume = index > 0};
            blend_rows(kernels, type, &one);
        }
    }
}

/* Returns the slabs as the other passes take them: in `to`, unless the input itself will do. */
static const void *lead(const Resampling *resampling, int64_t begin, int64_t end, char *to,
                        void *converted) {
    const Resampler *resampler = resampling->resampler;
    const Kernels *kernels = resampling->call->runtime->kernels;
    const Tensor *input = resampling->call->inputs[0];
    const Pass *pass = &resampler->passes[0];
    if (!resampler->first_leads) {
        const void *from = tensor_at(input, begin * resampler->input_slab);
        if (input->type == resampler->type) {
            return from;
        }
        convert_elements(kernels, to, resampler->type, from, input->type,
                         (end - begin) * resampler->input_slab);
        return to;
    }
    for (int64_t slab = begin; slab < end;) {
        int64_t output = slab % pass->output;
        RowBlend blend = {to + (slab - begin) * pass->width * type_size(resampler->type),
                          tensor_at(input, slab / pass->output * pass->input * pass->width),
                          pass->taps + output * pass->tap_count,
                          pass->tap_count,
                          minimum(pass->output - output, end - slab),
                          pass->width};
        if (input->type == resampler->type) {
            blend_rows(kernels, resampler->type, &blend);
        } else {
            lead_converting(resampling, blend, converted);
        }
        slab += blend.outputs;
    }
    return to;
}

static void run_pass(const Resampling *resampling, const Pass *pass, void *to, const void *from,
                     int64_t outer) {
    const Kernels *kernels = resampling->call->runtime->kernels;
    int64_t to_stride = pass->output * pass->width;
    int64_t from_stride = pass->input * pass->width;
    if (pass->column_offsets) {
        kernels->blend->columns(&(ColumnBlend){to, from, pass->column_offsets, pass->column_weights,
                                               pass->tap_count, to_stride, outer, to_stride,
                                               from_stride});
        return;
    }
    int64_t size = type_size(resampling->resampler->type);
    for (int64_t index = 0; index < outer; index++) {
        RowBlend blend = {(char *)to + index * to_stride * size,
                          (const char *)from + index * from_stride * size,
                          pass->taps,
                          pass->tap_count,
                          pass->output,
                          pass->width};
        blend_rows(kernels, resampling->resampler->type, &blend);
    }
}

static void resample_tile(const Resampling *resampling, int64_t begin, int64_t end, char *buffers) {
    const Resampler *resampler = resampling->resampler;
    const Tensor *output = resampling->call->outputs[0];
    char *result = tensor_at(output, begin * resampler->output_slab);
    bool direct = output->type == resampler->type;
    int index = resampler->first_leads;
    char *to = direct && index == resampler->pass_count ? result : buffers;
    const void *from = lead(resampling, begin, end, to, buffers + 2 * resampling->buffer_bytes);
    int64_t count = (end - begin) * resampler->input_slab;
    for (; index < resampler->pass_count; index++) {
        const Pass *pass = &resampler->passes[index];
        char *spare = from == buffers ? buffers + resampling->buffer_bytes : buffers;
        to = direct && index == resampler->pass_count - 1 ? result : spare;
        run_pass(resampling, pass, to, from, count / (pass->input * pass->width));
        count = count / pass->input * pass->output;
        from = to;
    }
    if (!direct) {
        map_run_planes(resampling->store, (MapPlane){result, 0, 1}, &(MapPlane){to, 0, 1}, 1,
                       count);
    }
}

static void resample_task(void *context, int64_t begin, int64_t end, int worker) {
    const Resampling *resampling = context;
    for (int64_t slab = begin; slab < end; slab += resampling->resampler->tile_slabs) {
        resample_tile(resampling, slab, minimum(slab + resampling->resampler->tile_slabs, end),
                      resampling->buffers + 3 * worker * resampling->buffer_bytes);
    }
}

Status resampler_run(const Call *call, const Resampler *resampler, const MapProgram *store) {
    int64_t tile = minimum(saturating_multiply(resampler->tile_slabs, resampler->largest_slab),
                           MAX_TENSOR_BYTES);
    int64_t grain = resampler->tile_slabs * parallel_grain(tile);
    Resampling resampling = {call, resampler, store,
                             .buffer_bytes =
                                 round_up(tile * type_size(resampler->type), MEMORY_ALIGNMENT)};
    resampling.buffers =
        call_temporary(call, 3 * thread_pool_size(call->runtime->threads), resampling.buffer_bytes);
    if (!resampling.buffers) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    call_parallel(call, resampler->slab_count, grain, resample_task, &resampling);
    return ONNXRUN_OK;
}
