/* Chooses a kernel for a matrix B, and hands it the elements, whatever their type and strides. */
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/gemm/gemm.h"
#include "kernels/copy/copy.h"
#include "kernels/gemm/panels.h"

enum {
    /* Elements that change their type pass through a buffer of this size. */
    BUFFER_BYTES = 16 * 1024,
    PANELS_PER_TASK = 4,
    /* A model with more weights than this reads them from memory in each run. */
    MOST_CACHED_WEIGHTS = 1 << 24,
};

/* ---- Writing panels -------------------------------------------------------------------------- */

/* Copies `b`, which is [taps..., k, columns], to its place among `width` columns of whole steps. */
static void interleave(const Kernels *kernels, char *to, const Tensor *b, int64_t width,
                       int group) {
    const int k_axis = b->rank - 2;
    const int64_t k = b->shape[k_axis];
    Tensor target = *b;
    target.shape[k_axis] = divide_up(k, group);
    target.shape[k_axis + 1] = width * group;
    tensor_set_layout(&target, LAYOUT_DENSE);
    target.shape[k_axis + 1] = b->shape[k_axis + 1];
    target.strides[k_axis + 1] = group;
    for (int member = 0; member < minimum(group, k); member++) {
        Tensor rows = *b;
        rows.data = tensor_at(b, member * b->strides[k_axis]);
        rows.strides[k_axis] *= group;
        target.shape[k_axis] = rows.shape[k_axis] = divide_up(k - member, group);
        target.data = to + member * type_size(b->type);
        copy_tensor(kernels, NULL, &target, &rows);
    }
}

/* Writes one panel of `rows`, which has the shape of B but for its taps and k. With two axes of
 * columns, each run along the last is copied by itself. */
static void copy_panel(const TensorSource *tensor, const Tensor *rows, PanelFormat format,
                       int64_t first, char *to) {
    const int64_t size = type_size(rows->type);
    const int64_t width = panel_width(tensor->source.columns, first, format.lanes);
    const int64_t end = minimum(first + width, tensor->source.columns);
    const int last = rows->rank - 1;
    const int k_axis = last - tensor->column_axes;
    const int64_t k = rows->shape[k_axis];
    if (end - first < width || k % format.group) {
        memset(to, 0,
               tensor_count_between(rows, 0, k_axis) * round_up(k, format.group) * width * size);
    }
    Tensor run = *rows;
    run.rank = k_axis + 2;
    run.strides[k_axis + 1] = rows->strides[last];
    for (int64_t column = first; column < end; column += run.shape[k_axis + 1]) {
        const int64_t inner = column % rows->shape[last];
        run.shape[k_axis + 1] = minimum(end - column, rows->shape[last] - inner);
        run.data = tensor_at(rows, column / rows->shape[last] * rows->strides[last - 1] +
                                       inner * rows->strides[last]);
        interleave(tensor->kernels, to + (column - first) * format.group * size, &run, width,
                   format.group);
    }
}

/* Whether B is a convolution's filter as ONNX stores it: taps innermost, then k, then columns. */
static bool has_inner_taps(const TensorSource *tensor, PanelFormat format) {
    const Tensor *b = tensor->b;
    const int64_t taps = tensor->source.taps;
    return b->rank == 3 && tensor->column_axes == 1 && format.group == 1 && taps > 1 &&
           b->strides[0] == 1 && b->strides[1] == taps &&
           taps * 2 * format.lanes * type_size(b->type) <= BUFFER_BYTES;
}

/* copy_panel for such a filter. Its few taps would make poor tiles to transpose. So taps and k are
 * transposed as one axis, into a buffer, and then whole rows of the panel move to their places. */
static void transpose_panel(const TensorSource *tensor, PanelFormat format, int64_t first,
                            char *to) {
    _Alignas(MEMORY_ALIGNMENT) char buffer[BUFFER_BYTES];
    const Tensor *b = tensor->b;
    const int64_t taps = tensor->source.taps;
    const int64_t width = panel_width(tensor->source.columns, first, format.lanes);
    const int64_t columns = minimum(tensor->source.columns - first, width);
    const int64_t row_bytes = width * type_size(b->type);
    const int64_t most = BUFFER_BYTES / (taps * row_bytes);
    if (columns < width) {
        memset(buffer, 0, sizeof buffer);
    }
    for (int64_t done = 0; done < tensor->source.k; done += most) {
        const int64_t k = minimum(tensor->source.k - done, most);
        const MapPlane from = {tensor_at(b, first * b->strides[2] + done * taps), 1, b->strides[2]};
        tensor->kernels->copy->plane(&(MapPlane){buffer, width, 1}, &from, k * taps, columns,
                                     type_size(b->type));
        for (int64_t tap = 0; tap < taps; tap++) {
            tensor->kernels->copy->plane(
                &(MapPlane){to + (tap * tensor->source.k + done) * row_bytes, width, 1},
                &(MapPlane){buffer + tap * row_bytes, taps * width, 1}, k, width,
                type_size(b->type));
        }
    }
}

/* copy_panel in another type, through a buffer that takes part of one tap at a time. */
static void convert_panel(const TensorSource *tensor, PanelFormat format, int64_t first, char *to) {
    _Alignas(MEMORY_ALIGNMENT) char buffer[BUFFER_BYTES];
    const Tensor *b = tensor->b;
    const int k_axis = b->rank - 1 - tensor->column_axes;
    const int64_t width = panel_width(tensor->source.columns, first, format.lanes);
    const int64_t most = BUFFER_BYTES / (width * type_size(b->type));
    Tensor rows = *b;
    for (int64_t tap = 0; tap < tensor->source.taps; tap++) {
        int64_t offset = 0;
        for (int64_t axis = k_axis - 1, rest = tap; axis >= 0; rest /= b->shape[axis--]) {
            offset += rest % b->shape[axis] * b->strides[axis];
            rows.shape[axis] = 1;
        }
        for (int64_t done = 0; done < tensor->source.k; done += most) {
            rows.shape[k_axis] = minimum(tensor->source.k - done, most);
            rows.data = tensor_at(b, offset + done * b->strides[k_axis]);
            copy_panel(tensor, &rows, format, first, buffer);
            const int64_t count = round_up(rows.shape[k_axis], format.group) * width;
            convert_elements(tensor->kernels, to, format.type, buffer, b->type, count);
            to += count * type_size(format.type);
        }
    }
}

typedef struct PanelWriting {
    const TensorSource *tensor;
    PanelFormat format;
    char *to;
} PanelWriting;

static void write_columns(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const PanelWriting *writing = context;
    const TensorSource *tensor = writing->tensor;
    const PanelFormat format = writing->format;
    const DataType type = tensor->b->type;
    const bool keeps_bits =
        type == format.type || (type_in(type, TYPES_BYTE) && type_in(format.type, TYPES_BYTE));
    const int64_t rows = panels_rows(&tensor->source, format.group);
    for (int64_t first = begin; rows && first < end; first += 2 * format.lanes) {
        char *panel = writing->to + first * rows * type_size(format.type);
        if (keeps_bits && has_inner_taps(tensor, format)) {
            transpose_panel(tensor, format, first, panel);
        } else if (keeps_bits) {
            copy_panel(tensor, tensor->b, format, first, panel);
        } else {
            convert_panel(tensor, format, first, panel);
        }
    }
}

static void write_panels(const GemmSource *source, PanelFormat format, void *to) {
    PanelWriting writing = {(const TensorSource *)source, format, to};
    parallel_for(writing.tensor->threads, source->columns, PANELS_PER_TASK * 2L * format.lanes,
                 write_columns, &writing);
}

TensorSource gemm_source(const Kernels *kernels, const Tensor *b, int column_axes) {
    const int k_axis = b->rank - 1 - column_axes;
    const GemmSource source = {b->type,
                               b->type,
                               tensor_count_between(b, 0, k_axis),
                               b->shape[k_axis],
                               tensor_count_between(b, k_axis + 1, b->rank),
                               .write_panels = write_panels};
    return (TensorSource){source, kernels, b, column_axes};
}

int64_t gemm_packed_bytes(const GemmKernel *kernel, int64_t k, int64_t columns) {
    return kernel->measure(&(GemmSource){kernel->type, kernel->type, 1, k, columns}).bytes;
}

void gemm_pack(const Kernels *kernels, const GemmKernel *kernel, void *packed, const Tensor *b) {
    const TensorSource tensor = gemm_source(kernels, b, 1);
    kernel->pack_b(&tensor.source, packed);
}

/* ---- Weights --------------------------------------------------------------------------------- */

unsigned gemm_flags(const Packing *packing) {
    return GEMM_MAY_PACK_A | (packing->optimize ? GEMM_MAY_REARRANGE : 0) |
           (packing->precision == ONNXRUN_PRECISION_BFLOAT16 ? GEMM_MAY_ROUND_TO_BFLOAT16 : 0);
}

const GemmKernel *gemm_choose(const Kernels *kernels, const GemmSource *source,
                              const GemmKernel *after) {
    const GemmKernel *const *format = kernels->gemm->formats;
    while (after && *format++ != after) {
    }
    while (*format && !((*format)->accepts && (*format)->accepts(source))) {
        format++;
    }
    return *format;
}

GemmWeights gemm_describe_weights(const Kernels *kernels, const GemmSource *source) {
    const GemmKernel *kernel = gemm_choose(kernels, source, NULL);
    return (GemmWeights){kernel, kernel->measure(source)};
}

Status gemm_pack_weights(Packing *packing, const GemmSource *source, const GemmWeights **result) {
    GemmWeights *weights = store_allocate(packing->store, 1, sizeof *weights);
    if (!weights) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    /* A format that declines leaves its memory to the next, which is plainer and so smaller. */
    void *packed = NULL;
    int64_t room = -1;
    do {
        weights->kernel = gemm_choose(packing->kernels, source, weights->kernel);
        weights->layout = weights->kernel->measure(source);
        if (weights->layout.bytes > room) {
            room = weights->layout.bytes;
            packed = packing_allocate(packing, room, 1);
        }
    } while (packed && !packing_remember(packing, packing->is_replay ||
                                                      weights->kernel->pack_b(source, packed)));
    weights->packed = packed;
    *result = weights;
    return packed ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY;
}

Status gemm_pack_float_weights(Packing *packing, const Tensor *b, const GemmWeights **result) {
    TensorSource tensor = gemm_source(packing->kernels, b, 1);
    tensor.threads = packing->threads;
    /* Without leave to round or to scale, every format has read_column. */
    tensor.source.flags = packing->node->inputs[1]->constant->is_tied ? 0 : gemm_flags(packing);
    if (packing->optimize && packing->weight_count > MOST_CACHED_WEIGHTS) {
        tensor.source.flags |= GEMM_STREAMS_B;
        if (b->type == ONNXRUN_FLOAT32) {
            const GemmKernels *gemm = packing->kernels->gemm;
            tensor.source.type = packing_remember(
                packing, packing->is_replay ? b->type : gemm->narrowest(b->data, tensor_count(b)));
        }
    }
    return gemm_pack_weights(packing, &tensor.source, result);
}
