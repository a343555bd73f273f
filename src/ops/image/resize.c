/* Resize: nearest-neighbour on the remap engine, the other modes by separable interpolation. */
#include "engines/blend.h"
#include "engines/copy/copy.h"
#include "engines/copy/remap.h"
#include "ops/image/resample.h"

typedef struct Resize {
    ResizeGeometry geometry; /* first, for a device's back end */
    Layout layout;
    const Resampler *resampler; /* NULL if elements are only copied */
    const MapProgram *store;
    RemapAxis maps[MAX_RANK];
} Resize;

static Status infer_resize(Call *call) {
    Resize *resize = call->state;
    TRY(resize_read(call, &resize->geometry));
    DataType type = call->inputs[0]->type;
    bool computes =
        resize->geometry.mode != RESIZE_NEAREST || resize->geometry.transform == RESIZE_CROP;
    if (computes && !type_in(type, TYPES_NUMERIC | TYPE_BIT(BOOL))) {
        return call_unsupported(call,
                                "%s elements can only be resized in nearest mode, without a crop",
                                type_name(type));
    }
    return ONNXRUN_OK;
}

const ResizeGeometry *resize_geometry(const Call *call) {
    return &((const Resize *)call->state)->geometry;
}

/* Sources never decrease, so it is enough to look at the first and last output of each run. */
bool resize_repeats(const Call *call, int64_t *factors) {
    const ResizeGeometry *geometry = call->op->infer == infer_resize ? resize_geometry(call) : NULL;
    bool repeats = geometry && geometry->mode == RESIZE_NEAREST &&
                   geometry->transform != RESIZE_CROP && tensor_count(call->outputs[0]) > 0;
    for (int axis = 0; repeats && axis < call->inputs[0]->rank; axis++) {
        const ResizeAxis *along = &geometry->axes[axis];
        int64_t factor = along->output / along->input;
        factors[axis] = factor;
        repeats = along->output % along->input == 0;
        for (int64_t at = 0; repeats && !resize_axis_unchanged(geometry, axis) && at < along->input;
             at++) {
            repeats = resize_nearest_source(geometry, axis, at * factor) == at &&
                      resize_nearest_source(geometry, axis, (at + 1) * factor - 1) == at;
        }
    }
    return repeats;
}

static void resize_layouts(Call *call, Layout *wanted) {
    ((Resize *)call->state)->layout = keep_layout(call, wanted);
}

static Status make_tables(const Call *call, Resize *resize, TableAllocator *allocate) {
    const ResizeGeometry *geometry = &resize->geometry;
    for (int axis = 0; axis < call->inputs[0]->rank; axis++) {
        int64_t size = geometry->axes[axis].output;
        if (resize_axis_unchanged(geometry, axis)) {
            resize->maps[axis] = remap_unchanged(size);
            continue;
        }
        if (geometry->mode != RESIZE_NEAREST) {
            return resampler_create(call, geometry, resize->layout, allocate, &resize->resampler);
        }
        int64_t *sources = allocate(call, size, sizeof(int64_t));
        if (!sources) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        for (int64_t output = 0; output < size; output++) {
            sources[output] = resize_nearest_source(geometry, axis, output);
        }
        resize->maps[axis] = (RemapAxis){.sources = sources};
    }
    return ONNXRUN_OK;
}

/* Integers are rounded and saturated, since the cubic filter overshoots. */
static Status compile_store(const Call *call, const MapProgram **store) {
    DataType stored = call->outputs[0]->type;
    DataType type = blend_type(stored);
    Expression formula = {0};
    int value = expression_input(&formula, 0, type);
    if (!type_in(stored, TYPES_FLOAT)) {
        bool is_signed = type_in(stored, TYPES_SIGNED);
        double limit = ldexp(1, 8 * (int)type_size(stored) - is_signed);
        int rounded = expression_unary(&formula, MAP_ROUND, value);
        int low = expression_constant(&formula, is_signed ? -limit : 0, type);
        int high = expression_constant(&formula, floor(nextafter(limit, 0)), type);
        value = expression_ternary(&formula, MAP_CLIP, rounded, low, high);
    }
    expression_cast(&formula, value, stored);
    return type == stored ? ONNXRUN_OK : map_compile(call, &formula, store);
}

static Status prepare_resize(Call *call) {
    Resize *resize = call->state;
    if (resize->geometry.mode != RESIZE_NEAREST) {
        TRY(compile_store(call, &resize->store));
    }
    call->kernel = resize->geometry.mode == RESIZE_NEAREST ? "remap" : "separable";
    return resize->geometry.transform == RESIZE_CROP ? ONNXRUN_OK
                                                     : make_tables(call, resize, call_allocate);
}

static Status compute(const Call *call, const Resize *resize) {
    if (resize->resampler) {
        return resampler_run(call, resize->resampler, resize->store);
    }
    remap_run(call, resize->layout, resize->maps, NULL);
    return ONNXRUN_OK;
}

static void extrapolate(const Call *call, const ResizeGeometry *geometry, int axis) {
    const Tensor *output = call->outputs[0];
    float value = attribute_float(call->node, "extrapolation_value", 0);
    uint64_t element = 0;
    convert_elements(call->runtime->kernels, &element, output->type, &value, ONNXRUN_FLOAT32, 1);
    for (int64_t begin = 0, end = 0; begin < output->shape[axis]; begin = end + 1) {
        for (end = begin; end < output->shape[axis] && resize_is_outside(geometry, axis, end);) {
            end++;
        }
        if (end > begin) {
            Tensor part = *output;
            part.data = tensor_at(output, begin * output->strides[axis]);
            part.shape[axis] = end - begin;
            fill_tensor(call->runtime->kernels, call->runtime->threads, &part, &element);
        }
    }
}

static Status run_resize(Call *call) {
    const Resize *planned = call->state;
    if (planned->geometry.transform != RESIZE_CROP) {
        return compute(call, planned);
    }
    Resize cropped = *planned;
    TRY(resize_read_crop(call, &cropped.geometry));
    TRY(make_tables(call, &cropped, call_temporary));
    TRY(compute(call, &cropped));
    for (int axis = 0; axis < call->outputs[0]->rank; axis++) {
        extrapolate(call, &cropped.geometry, axis);
    }
    return ONNXRUN_OK;
}

const Operator resize_operators[] = {
    {.name = "Resize",
     .since = 10,
     .signature = "T,U?,F?,L?->T",
     .types = {TYPES_ALL, TYPES_FLOAT},
     .attributes = "antialias:int axes:ints coordinate_transformation_mode:string "
                   "cubic_coeff_a:float exclude_outside:int extrapolation_value:float "
                   "keep_aspect_ratio_policy:string mode:string nearest_mode:string",
     .shape_inputs = 1 << 2 | 1 << 3,
     .state_size = sizeof(Resize),
     .infer = infer_resize,
     .layouts = resize_layouts,
     .prepare = prepare_resize,
     .run = run_resize},
    {0},
};
