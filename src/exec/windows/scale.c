/* How an output's windows lie, given the input's: its size, its weights and its slab of sums. */
#include <math.h>

#include "exec/windows/slab.h"

/* MONAI's: the Gaussian's width as a share of the window, and the least weight of any place. */
static const double sigma_share = 0.125, least_weight = 1e-3;

static int first_grid_axis(const Slab *slab) { return slab->window.rank - slab->grid->rank; }

/* Any other ratio is more likely a margin that unpadded convolutions cut off, and one element the
 * result of pooling. Scaling either up would give a plausible but wrong picture. */
static bool is_scaled(int64_t size, int64_t window) {
    return size >= window ? 2 * size % window == 0 : size > 1 && window % size == 0;
}

static Status check_output(const Slab *slab, const Tensor *input, int64_t examples) {
    const Tensor *output = &slab->window;
    bool fits = first_grid_axis(slab) >= (examples > 1) && (examples == 1 || output->shape[0] == 1);
    for (int back = 1; fits && back <= slab->grid->rank; back++) {
        int64_t size = output->shape[output->rank - back];
        int64_t window = input->shape[input->rank - back];
        /* With fewer axes, another size may well be a count of classes. */
        fits = output->rank < input->rank ? size == window : is_scaled(size, window);
    }
    if (!fits) {
        return error_set(slab->runtime->error, ONNXRUN_INVALID_INPUT,
                         "it has shape %s for a window of shape %s; to be put together, its last "
                         "axes must be the window's, or multiples or whole fractions of them",
                         shape_text(output).text, shape_text(input).text);
    }
    if (!type_in(output->type, TYPES_FLOAT)) {
        return error_set(
            slab->runtime->error, ONNXRUN_INVALID_INPUT,
            "it is %s, but only floats can be blended; export the scores, and ask for argmax",
            type_name(output->type));
    }
    return ONNXRUN_OK;
}

/* A scaled output takes the nearest weights of the output before it, or else of the input. */
static const double *make_bell(int64_t size, int64_t window, const SlabAxis *before,
                               Region *region) {
    double *bell = region_allocate(region, size, sizeof *bell);
    int64_t source_size = before ? before->window : window;
    for (int64_t index = 0; bell && index < size; index++) {
        int64_t place = (int64_t)(((double)index + 0.5) * (double)source_size / (double)size);
        double distance =
            ((double)place - (double)(window - 1) / 2) / (sigma_share * (double)window);
        bell[index] = before ? before->bell[place] : exp(-distance * distance / 2);
    }
    return bell;
}

static bool scale_axes(Slab *slab, const Slab *previous, Region *region) {
    const Grid *grid = slab->grid;
    bool scales = false;
    for (int axis = 0; axis < GRID_AXES; axis++) {
        int back = GRID_AXES - axis;
        slab->axes[axis].window =
            back > grid->rank ? 1 : slab->window.shape[slab->window.rank - back];
        scales |= slab->axes[axis].window != grid->axes[axis].window;
    }
    for (int axis = 0; axis < GRID_AXES; axis++) {
        const GridAxis *from = &grid->axes[axis];
        SlabAxis *to = &slab->axes[axis];
        double scale = (double)to->window / (double)from->window;
        int64_t whole = slab_scaled(slab, axis, grid_padded_size(from));
        to->size = axis == grid->slab_axis ? to->window : whole;
        to->first = llrint((double)from->padding * scale);
        to->length = from->size < from->window
                         ? llrint((double)(from->padding + from->size) * scale) - to->first
                         : whole;
        to->bell = make_bell(to->window, from->window,
                             previous && scales ? &previous->axes[axis] : NULL, region);
        if (!to->bell) {
            return false;
        }
    }
    return true;
}

static void fill_weights(const Slab *slab) {
    const SlabAxis *axes = slab->axes;
    int64_t index = 0;
    for (int64_t row = 0; row < axes[0].window * axes[1].window; row++) {
        double factor = axes[0].bell[row / axes[1].window] * axes[1].bell[row % axes[1].window];
        for (int64_t column = 0; column < axes[2].window; column++, index++) {
            double weight = factor * axes[2].bell[column];
            weight = weight < least_weight ? least_weight : weight;
            if (slab->type == ONNXRUN_FLOAT32) {
                ((float *)slab->weights)[index] = (float)weight;
            } else {
                ((double *)slab->weights)[index] = weight;
            }
        }
    }
}

/* The channels are axis 1, or axis 0 where there is no batch. The result lacks their axis. */
static Status drop_channels(Slab *slab) {
    Tensor *result = &slab->result;
    int leading = first_grid_axis(slab);
    int axis = leading > 1;
    if (leading == 0 || slab->window.shape[axis] < 2 || slab->window.shape[axis] > INT32_MAX) {
        return error_set(slab->runtime->error, ONNXRUN_INVALID_INPUT,
                         "argmax needs two or more channels, but its shape is %s",
                         shape_text(&slab->window).text);
    }
    slab->classes = result->shape[axis];
    slab->class_stride = tensor_count_between(result, axis + 1, leading);
    result->type = slab->classes <= UINT8_MAX + 1 ? ONNXRUN_UINT8 : ONNXRUN_INT32;
    for (result->rank--; axis < result->rank; axis++) {
        result->shape[axis] = result->shape[axis + 1];
    }
    return ONNXRUN_OK;
}

static Status allocate_sums(Slab *slab, Region *region) {
    int64_t window = 1;
    int64_t sums = slab->planes + 1;
    for (int axis = 0; axis < GRID_AXES; axis++) {
        window *= slab->axes[axis].window;
        sums = saturating_multiply(sums, slab->axes[axis].size);
    }
    int64_t size = type_size(slab->type);
    bool widens = slab->type != slab->window.type;
    slab->sums = region_allocate(region, sums, size);
    slab->weights = region_allocate(region, window, size);
    slab->widened = widens ? region_allocate(region, slab->planes * window, size) : NULL;
    if (!slab->sums || !slab->weights || (widens && !slab->widened)) {
        return error_out_of_memory(slab->runtime->error);
    }
    fill_weights(slab);
    return ONNXRUN_OK;
}

Status slab_open(Slab *slab, const Tensor *input, const Tensor *output, const Slab *previous,
                 int64_t examples, bool argmax, Region *region) {
    Runtime *runtime = slab->runtime;
    slab->window = tensor_of(output->type, output->rank, output->shape, NULL);
    TRY(check_output(slab, input, examples));
    TRY(scale_axes(slab, previous, region) ? ONNXRUN_OK : error_out_of_memory(runtime->error));
    slab->type = type_compute(output->type);
    slab->planes = tensor_count_between(output, 0, first_grid_axis(slab));
    slab->classes = slab->class_stride = 1;
    slab->result = slab->window;
    for (int back = 1; back <= slab->grid->rank; back++) {
        slab->result.shape[output->rank - back] = slab->axes[GRID_AXES - back].length;
    }
    TRY(argmax ? drop_channels(slab) : ONNXRUN_OK);
    slab->result.shape[0] *= examples;
    TRY(tensor_allocate(&slab->result, runtime->buffers, runtime->error));
    slab->target = slab->result.data;
    return allocate_sums(slab, region);
}
