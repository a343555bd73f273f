/* RoiAlign and MaxRoiPool. A bin's taps are the product of a list of rows and a list of columns,
 * and are applied to all channels of a channels-last image at once. */
#include <string.h>

#include "engines/blend.h"
#include "engines/copy/copy.h"

enum { ROI_ALIGN, ROI_POOL };
enum { TAP_BATCH = 128 };

typedef struct Roi {
    bool largest, half_pixel;
    int64_t sampling_ratio;
    double scale;
    int64_t list_capacity;
} Roi;

/* One axis of a region, in pixels. */
typedef struct Extent {
    double begin, end;
    int64_t bins, size, stride;
} Extent;

typedef struct TapList {
    BlendTap *taps;
    int64_t count;
} TapList;

/* In a sum, samples that share a pixel share a tap. */
static void add_tap(const Roi *roi, TapList *list, BlendTap tap) {
    for (int64_t index = maximum(list->count - 2, 0); !roi->largest && index < list->count;
         index++) {
        if (list->taps[index].offset == tap.offset) {
            list->taps[index].weight += tap.weight;
            return;
        }
    }
    list->taps[list->count++] = tap;
}

static void list_samples(const Roi *roi, const Extent *extent, int64_t bin, TapList *list) {
    double shift = roi->half_pixel ? 0.5 : 0;
    double length =
        roi->half_pixel ? extent->end - extent->begin : fmax(extent->end - extent->begin, 1);
    double bin_length = length / (double)extent->bins;
    double samples =
        roi->sampling_ratio > 0 ? (double)roi->sampling_ratio : ceilf((float)bin_length);
    double start = extent->begin - shift + (double)bin * bin_length;
    double step = bin_length / samples;
    double size = (double)extent->size;
    /* An adaptive grid may be vast. Its samples are over half a pixel apart, so few are inside. */
    double first = samples > MAX_ROI_SAMPLES ? fmax(floor((-1 - start) / step) - 1, 0) : 0;
    int64_t count = (int64_t)fmax(fmin(samples - first, fmax(2 * size + 8, MAX_ROI_SAMPLES)), 0);
    bool missed = (double)count < samples;
    for (int64_t index = 0; index < count; index++) {
        double x = start + (first + (double)index + 0.5) * step;
        if (!(x >= -1 && x <= size)) {
            missed = true;
            continue;
        }
        x = x < 0 ? 0 : x > size - 1 ? size - 1 : x;
        int64_t low = (int64_t)x;
        double share = roi->largest ? 1 : 1 / samples;
        double fraction = x - (double)low;
        add_tap(roi, list, (BlendTap){low * extent->stride, (1 - fraction) * share});
        add_tap(roi, list,
                (BlendTap){minimum(low + 1, extent->size - 1) * extent->stride, fraction * share});
    }
    if (missed && roi->largest) {
        list->taps[list->count++] = (BlendTap){0, 0};
    }
}

/* The bins' edges are rounded as Caffe's are, in float32, since networks were trained with that. */
static void list_pixels(const Extent *extent, int64_t bin, TapList *list) {
    double begin = roundf((float)extent->begin);
    float bin_length = (float)fmax(roundf((float)extent->end) - begin + 1, 1) / (float)extent->bins;
    double size = (double)extent->size;
    int64_t first = (int64_t)fmin(fmax(begin + floorf((float)bin * bin_length), 0), size);
    int64_t end = (int64_t)fmin(fmax(begin + ceilf((float)(bin + 1) * bin_length), 0), size);
    for (int64_t pixel = first; pixel < end; pixel++) {
        list->taps[list->count++] = (BlendTap){pixel * extent->stride, 1};
    }
}

typedef struct RoiPooling {
    const Call *call;
    Tensor input, output;
    const double *boxes; /* each row ends in x1, y1, x2, y2 */
    int64_t box_length;
} RoiPooling;

static double image_of(const RoiPooling *pooling, int64_t region) {
    return pooling->call->op->variant == ROI_POOL
               ? pooling->boxes[region * pooling->box_length]
               : (double)tensor_index_at(pooling->call->inputs[2], region);
}

static TapList list_taps(const RoiPooling *pooling, int64_t region, int axis, int64_t bin,
                         BlendTap *room) {
    const Roi *roi = pooling->call->state;
    const double *corner =
        pooling->boxes + (region + 1) * pooling->box_length - (axis == 2 ? 3 : 4);
    Extent extent = {corner[0] * roi->scale, corner[2] * roi->scale, pooling->output.shape[axis],
                     pooling->input.shape[axis], pooling->input.strides[axis]};
    TapList list = {room};
    if (pooling->call->op->variant == ROI_POOL) {
        list_pixels(&extent, bin, &list);
    } else {
        list_samples(roi, &extent, bin, &list);
    }
    return list;
}

static void pool_bin(const RoiPooling *pooling, RowBlend blend, TapList rows, TapList columns) {
    BlendTap taps[TAP_BATCH];
    blend.taps = taps;
    if (rows.count == 0 || columns.count == 0) {
        memset(blend.to, 0, blend.width * type_size(pooling->output.type));
    }
    for (int64_t row = 0; row < rows.count; row++) {
        for (int64_t column = 0; column < columns.count; column++) {
            taps[blend.tap_count++] =
                (BlendTap){rows.taps[row].offset + columns.taps[column].offset,
                           rows.taps[row].weight * columns.taps[column].weight};
            if (blend.tap_count == TAP_BATCH ||
                (row == rows.count - 1 && column == columns.count - 1)) {
                blend_rows(pooling->call->runtime->kernels, pooling->input.type, &blend);
                blend.tap_count = 0;
                blend.resume = true;
            }
        }
    }
}

/* An item is one row of one region's bins. */
static void roi_task(void *context, int64_t begin, int64_t end, int worker) {
    const RoiPooling *pooling = context;
    const Roi *roi = pooling->call->state;
    const Tensor *output = &pooling->output;
    BlendTap *room = call_scratch(pooling->call, worker);
    for (int64_t item = begin; item < end; item++) {
        int64_t region = item / output->shape[2];
        RowBlend blend = {.from = tensor_at(&pooling->input, (int64_t)image_of(pooling, region) *
                                                                 pooling->input.strides[0]),
                          .outputs = 1,
                          .width = output->shape[1],
                          .largest = roi->largest};
        TapList rows = list_taps(pooling, region, 2, item % output->shape[2], room);
        for (int64_t bin = 0; bin < output->shape[3] && !call_is_cancelled(pooling->call); bin++) {
            blend.to = tensor_at(output, (item * output->shape[3] + bin) * blend.width);
            pool_bin(pooling, blend, rows,
                     list_taps(pooling, region, 3, bin, room + roi->list_capacity));
        }
    }
}

static Status run_roi(Call *call) {
    const Tensor *boxes = call->inputs[1];
    RoiPooling pooling = {call, .boxes = call_read_as(call, boxes, ONNXRUN_FLOAT64),
                          .box_length = boxes->shape[1]};
    if (!pooling.boxes) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int64_t region = 0; region < boxes->shape[0]; region++) {
        double image = image_of(&pooling, region);
        if (!(image >= 0 && image < (double)call->inputs[0]->shape[0])) {
            return call_fail(call, "batch index %g is out of range for shape %s", image,
                             shape_text(call->inputs[0]).text);
        }
    }
    TRY(blend_operands(call, LAYOUT_CHANNELS_LAST, &pooling.input, &pooling.output));
    const int64_t *shape = pooling.output.shape;
    call_parallel(call, shape[0] * shape[2], parallel_grain(shape[3] * (64 + 2 * shape[1])),
                  roi_task, &pooling);
    call_write_back(call, call->outputs[0], pooling.output.type, pooling.output.data);
    return ONNXRUN_OK;
}

static Status infer_regions(Call *call, int64_t box_length, int64_t height, int64_t width) {
    const Tensor *input = call->inputs[0];
    Roi *roi = call->state;
    TRY(call_expect_rank(call, 0, 4, 4));
    TRY(call_expect_rank(call, 1, 2, 2));
    int64_t count = call->inputs[1]->shape[0];
    TRY(call_expect_shape(call, 1, 2, (int64_t[]){count, box_length}));
    if (height < 1 || width < 1) {
        return call_fail(call, "the output's height and width must be positive");
    }
    if (count > 0 && (input->shape[2] == 0 || input->shape[3] == 0)) {
        return call_fail(call, "an input of shape %s has nothing to pool", shape_text(input).text);
    }
    roi->scale = attribute_float(call->node, "spatial_scale", 1);
    tensor_set_shape(call->outputs[0], 4, (int64_t[]){count, input->shape[1], height, width});
    return ONNXRUN_OK;
}

static Status infer_roi_align(Call *call) {
    Roi *roi = call->state;
    int mode = 0;
    int transform = 0;
    TRY(call_choice(call, "mode", "avg|max", &mode));
    TRY(call_choice(call, "coordinate_transformation_mode", "half_pixel|output_half_pixel",
                    &transform));
    *roi = (Roi){mode == 1, transform == 0, attribute_int(call->node, "sampling_ratio", 0)};
    if (roi->sampling_ratio > MAX_ROI_SAMPLES) {
        return error_set(call->runtime->error, ONNXRUN_LIMIT_EXCEEDED,
                         "'sampling_ratio' is past the limit of %d", MAX_ROI_SAMPLES);
    }
    TRY(infer_regions(call, 4, attribute_int(call->node, "output_height", 1),
                      attribute_int(call->node, "output_width", 1)));
    return call_expect_shape(call, 2, 1, call->inputs[1]->shape);
}

static Status infer_roi_pool(Call *call) {
    Attribute shape = attribute_get(call->node, "pooled_shape", ATTRIBUTE_INTS);
    if (shape.count != 2) {
        return call_fail(call, "'pooled_shape' must have a height and a width");
    }
    ((Roi *)call->state)->largest = true;
    return infer_regions(call, 5, shape.ints[0], shape.ints[1]);
}

static void roi_layouts(Call *call, Layout *wanted) {
    wanted[0] = LAYOUT_CHANNELS_LAST;
    tensor_set_layout(call->outputs[0], LAYOUT_CHANNELS_LAST);
}

static Status prepare_roi(Call *call) {
    Roi *roi = call->state;
    int64_t size = maximum(call->inputs[0]->shape[2], call->inputs[0]->shape[3]);
    roi->list_capacity = 2 * maximum(2 * size + 8, MAX_ROI_SAMPLES) + 1;
    call->scratch_size = 2 * roi->list_capacity * sizeof(BlendTap);
    return ONNXRUN_OK;
}

const Operator roi_operators[] = {
    {.name = "RoiAlign",
     .since = 10,
     .signature = "T,T,L->T",
     .types = {TYPES_FLOAT},
     .attributes = "coordinate_transformation_mode:string mode:string output_height:int "
                   "output_width:int sampling_ratio:int spatial_scale:float",
     .variant = ROI_ALIGN,
     .state_size = sizeof(Roi),
     .flags = OPERATOR_NOT_FOLDED,
     .infer = infer_roi_align,
     .layouts = roi_layouts,
     .prepare = prepare_roi,
     .run = run_roi},
    {.name = "MaxRoiPool",
     .since = 1,
     .signature = "T,T->T",
     .types = {TYPES_FLOAT},
     .attributes = "pooled_shape:ints! spatial_scale:float",
     .variant = ROI_POOL,
     .state_size = sizeof(Roi),
     .flags = OPERATOR_NOT_FOLDED,
     .infer = infer_roi_pool,
     .layouts = roi_layouts,
     .prepare = prepare_roi,
     .run = run_roi},
    {0},
};
