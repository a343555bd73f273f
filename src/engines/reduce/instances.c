/* Instance normalisation in two passes over a cache-sized bundle of instances. The first measures
 * the moments of each part of the rows, which are merged in order. The second normalises. */
#include "engines/reduce/instances.h"

#include <float.h>
#include <string.h>

#include "base/machine.h"
#include "engines/gemm/epilogue.h"

enum {
    BUNDLE_ELEMENTS =
        4096, /* also the block of a fused epilogue: both stay in the first-level cache */
    PART_ELEMENTS = 32768,
    FEWEST_PART_ROWS = 512,
    MOST_PARTIAL_MOMENTS = 65536,
    WIDE_COLUMNS = 64, /* from here on, one partial vector in each row costs little */
    LONGEST_PERIOD =
        1024, /* see choose_period; mean, scale and shift then fit the first-level cache */
    /* How far ahead the statistics pass prefetches, from the last-level cache and from memory. */
    NEAR_BYTES = 2 << 10,
    FAR_BYTES = 12 << 10,
};

/* Offsets in a worker's scratch, which begins with the pool's. */
typedef struct Places {
    size_t wide, partials, scalings, end;
} Places;

/* The entries that each group has in the arrays of a Normalization. */
static int64_t group_entries(const Instances *plan) {
    return plan->columns == 1 ? 1 : plan->settings.period + SCALING_OVERHANG;
}

static Places places_of(const Instances *plan) {
    Places places = {.wide = plan->pool.scratch_size};
    places.partials = places.wide + plan->repeats * plan->columns * sizeof(Moments);
    size_t partials = plan->parts * plan->bundle * plan->columns * sizeof(Moments);
    places.scalings = round_up((int64_t)(places.partials + partials), MEMORY_ALIGNMENT);
    places.end = places.scalings + 3 * plan->bundle * group_entries(plan) * sizeof(float);
    return places;
}

static void choose_parts(Instances *plan, int64_t lanes) {
    int64_t most_parts = maximum(MOST_PARTIAL_MOMENTS / (plan->bundle * plan->columns), 1);
    int64_t rows = maximum(PART_ELEMENTS / plan->columns, FEWEST_PART_ROWS);
    plan->part_rows = round_up(maximum(rows, divide_up(plan->rows, most_parts)), SCALING_OVERHANG);
    plan->parts = maximum(divide_up(plan->rows, plan->part_rows), 1);
    plan->repeats = 1;
    while (plan->columns > 1 && plan->columns < WIDE_COLUMNS &&
           plan->columns * plan->repeats % lanes != 0 &&
           plan->rows >= 2 * plan->repeats * WIDE_COLUMNS) {
        plan->repeats *= 2;
    }
}

/* In channels-last, the per-channel mean, scale and shift repeat along the data. Listing them
 * several times, until they repeat after whole vectors, keeps their loads aligned. */
static int64_t choose_period(const Instances *plan) {
    int64_t period = plan->columns;
    while (period > 1 && period % SCALING_OVERHANG != 0) {
        period *= 2;
    }
    bool repays =
        period <= LONGEST_PERIOD && plan->output_rows * plan->columns >= period * WIDE_COLUMNS;
    return repays ? period : plan->columns;
}

Status instances_prepare(Call *call, Instances *plan, const Tensor *input, const Tensor *output,
                         const Window *window, int64_t sharing) {
    const Kernels *kernels = call->runtime->kernels;
    *plan = (Instances){.channels = input->shape[1],
                        .sharing = sharing,
                        .rows = tensor_count_between(input, 2, input->rank),
                        .output_rows = tensor_count_between(output, 2, output->rank),
                        .pools = window != NULL};
    bool channels_last = input->shape[1] > 1 && input->strides[1] == 1 && plan->rows > 0;
    plan->columns = channels_last ? plan->channels : 1;
    plan->groups = input->shape[0] * plan->channels / plan->columns;
    plan->bundle = clamp(BUNDLE_ELEMENTS / maximum(plan->rows * plan->columns, 1), 1, plan->groups);
    plan->bundle = round_up(plan->bundle, channels_last ? 1 : sharing);
    if (window) {
        pool_plan(&plan->pool, kernels, POOL_MAX, window, input, output, true);
        plan->bundle = plan->pool.tile[0];
        plan->pool.prefetch_bytes = 0; /* measuring has just read the input */
    }
    choose_parts(plan, kernels->lanes);
    Normalization *settings = &plan->settings;
    settings->period = choose_period(plan);
    settings->row_step = group_entries(plan);
    settings->clamps = epilogue_is_clamp(call, &settings->low, &settings->high);
    if (call->expression && !settings->clamps) {
        TRY(map_compile(call, call->expression, &plan->program));
    }
    /* Below this, an input and its output are better left in the last-level cache. */
    int64_t uncached_bytes = machine()->last_level_bytes * 3 / 8;
    settings->streams = !window && !plan->program && tensor_bytes(output) >= uncached_bytes;
    plan->prefetch_bytes = tensor_bytes(input) >= uncached_bytes ? FAR_BYTES : NEAR_BYTES;
    /* Where two bundles fit the first-level cache, the next is read while this one is written. */
    int64_t bundle_bytes = plan->bundle * plan->rows * plan->columns * type_size(input->type);
    settings->prefetch_bytes =
        !window && bundle_bytes <= machine()->l1_bytes * 5 / 12 ? bundle_bytes : 0;
    call->scratch_size = places_of(plan).end;
    return ONNXRUN_OK;
}

typedef struct Normalizer {
    const Call *call;
    const Instances *plan;
    const InstanceArguments *arguments;
    const MomentKernels *kernels;
    Places places;
    bool pools_first; /* rather than after the statistics are known */
} Normalizer;

typedef struct Bundle {
    const Normalizer *normalizer;
    int64_t number, first_group, groups;
    Moments *partials; /* [parts, groups, columns] */
    Normalization how;
    bool stages; /* the pool sees the input through `how` */
} Bundle;

static Bundle bundle_at(const Normalizer *normalizer, int64_t number, int worker) {
    const Instances *plan = normalizer->plan;
    char *scratch = call_scratch(normalizer->call, worker);
    Bundle bundle = {.normalizer = normalizer,
                     .number = number,
                     .first_group = number * plan->bundle,
                     .groups = minimum(plan->bundle, plan->groups - number * plan->bundle),
                     .partials = (Moments *)(scratch + normalizer->places.partials),
                     .how = plan->settings};
    bundle.how.mean = (float *)(scratch + normalizer->places.scalings);
    bundle.how.scale = bundle.how.mean + plan->bundle * group_entries(plan);
    bundle.how.shift = bundle.how.scale + plan->bundle * group_entries(plan);
    return bundle;
}

/* `group` counts from the bundle's first, here and below. */
static Normalization scalings_of(const Bundle *bundle, int64_t group) {
    int64_t entry = group * group_entries(bundle->normalizer->plan);
    Normalization how = bundle->how;
    how.mean += entry, how.scale += entry, how.shift += entry;
    return how;
}

/* Where rows have several columns, lists each group's scalings again until its entries end. */
static void repeat_scalings(const Bundle *bundle) {
    int64_t columns = bundle->normalizer->plan->columns;
    for (int64_t group = 0; columns > 1 && group < bundle->groups; group++) {
        Normalization how = scalings_of(bundle, group);
        for (int64_t entry = columns; entry < how.row_step; entry++) {
            how.mean[entry] = how.mean[entry - columns];
            how.scale[entry] = how.scale[entry - columns];
            how.shift[entry] = how.shift[entry - columns];
        }
    }
}

/* Some of a bundle's instances, whose channels follow each other, and so do their entries. */
typedef struct Stretch {
    int64_t first, count, channel, entry;
} Stretch;

/* That which starts at the bundle's instance `first`. Past the last, it is empty. */
static Stretch stretch_at(const Bundle *bundle, int64_t first) {
    const Instances *plan = bundle->normalizer->plan;
    int64_t channel = first == 0 && plan->columns == 1 ? bundle->first_group % plan->channels : 0;
    int64_t count = minimum(plan->channels - channel, bundle->groups * plan->columns - first);
    int64_t entry = plan->columns == 1 ? first : first / plan->columns * bundle->how.row_step;
    return (Stretch){first, count, channel, entry};
}

/* Makes the scalings leave values as they are, except to negate those whose gamma is negative if
 * `negating`. Returns whether there are any. */
static bool set_signs(const Bundle *bundle, bool negating) {
    const Normalization *how = &bundle->how;
    bool any = false;
    for (Stretch each = stretch_at(bundle, 0); each.count > 0;
         each = stretch_at(bundle, each.first + each.count)) {
        const float *gamma = bundle->normalizer->arguments->gamma + each.channel;
        for (int64_t index = 0; index < each.count; index++) {
            bool negates = negating && gamma[index] < 0;
            how->mean[each.entry + index] = 0;
            how->scale[each.entry + index] = negates ? -1.0F : 1.0F;
            how->shift[each.entry + index] = -0.0F;
            any |= negates;
        }
    }
    repeat_scalings(bundle);
    return any;
}

static void stage_rows(const void *context, int64_t group, float *to, int64_t row_stride,
                       const Samples *samples) {
    const Bundle *bundle = context;
    Normalization how = scalings_of(bundle, group - bundle->first_group);
    how.clamps = false;
    how.row_step = 0;
    bundle->normalizer->kernels->normalize(to, ONNXRUN_FLOAT32, row_stride, samples, &how);
}

/* A part's share of the tiles, which covers about the same input. */
static void pool_part(const Bundle *bundle, int64_t part, int worker) {
    const Call *call = bundle->normalizer->call;
    const Instances *plan = bundle->normalizer->plan;
    PoolJob job = {&plan->pool,
                   call->runtime->kernels,
                   call->inputs[0]->data,
                   call->outputs[0]->data,
                   bundle->stages ? stage_rows : NULL,
                   bundle};
    int64_t tiles = plan->pool.tile_count / plan->pool.tile_counts[0];
    int64_t first = bundle->number * tiles;
    pool_run_tiles(&job, first + part * tiles / plan->parts,
                   first + (part + 1) * tiles / plan->parts, call_scratch(call, worker));
}

static void measure_columns(const Normalizer *normalizer, Moments *moments, Samples samples,
                            int worker) {
    int64_t repeats = normalizer->plan->repeats;
    int64_t columns = samples.columns;
    if (repeats > 1) {
        Moments *wide =
            (Moments *)((char *)call_scratch(normalizer->call, worker) + normalizer->places.wide);
        memset(wide, 0, repeats * columns * sizeof *wide);
        Samples side_by_side = {samples.data, samples.type, samples.rows / repeats,
                                repeats * columns, repeats * columns};
        normalizer->kernels->add_columns(wide, &side_by_side);
        for (int64_t index = 0; index < repeats * columns; index++) {
            moments_merge(&moments[index % columns], wide[index]);
        }
        int64_t done = side_by_side.rows * repeats;
        samples.data = (const char *)samples.data + done * columns * type_size(samples.type);
        samples.rows -= done;
    }
    normalizer->kernels->add_columns(moments, &samples);
}

static void measure_part(const Bundle *bundle, int64_t part, int worker) {
    const Normalizer *normalizer = bundle->normalizer;
    const Instances *plan = normalizer->plan;
    const Tensor *input = normalizer->call->inputs[0];
    Moments *moments = bundle->partials + part * bundle->groups * plan->columns;
    memset(moments, 0, bundle->groups * plan->columns * sizeof *moments);
    int64_t first = bundle->first_group * plan->rows + part * plan->part_rows;
    int64_t rows = minimum(plan->part_rows, plan->rows - part * plan->part_rows);
    if (plan->columns == 1 && rows > 0) {
        Samples samples = {tensor_at(input, first),
                           input->type,
                           bundle->groups,
                           rows,
                           plan->rows,
                           .prefetch_bytes = plan->prefetch_bytes};
        normalizer->kernels->add_rows(moments, &samples);
    }
    for (int64_t group = 0; plan->columns > 1 && group < bundle->groups; group++) {
        Samples samples = {tensor_at(input, (first + group * plan->rows) * plan->columns),
                           input->type, rows, plan->columns, plan->columns};
        measure_columns(normalizer, moments + group * plan->columns, samples, worker);
    }
    if (normalizer->pools_first) {
        pool_part(bundle, part, worker);
    }
}

static void share_moments(Moments *moments, int64_t count, int64_t sharing) {
    for (Moments *first = moments; sharing > 1 && first < moments + count; first += sharing) {
        for (int64_t index = 1; index < sharing; index++) {
            moments_merge(first, first[index]);
        }
        for (int64_t index = 1; index < sharing; index++) {
            first[index] = *first;
        }
    }
}

static void merge_parts(const Bundle *bundle) {
    const Instances *plan = bundle->normalizer->plan;
    const InstanceArguments *arguments = bundle->normalizer->arguments;
    int64_t count = bundle->groups * plan->columns;
    for (int64_t part = 1; part < plan->parts; part++) {
        for (int64_t index = 0; index < count; index++) {
            moments_merge(&bundle->partials[index], bundle->partials[part * count + index]);
        }
    }
    share_moments(bundle->partials, count, plan->sharing);
    for (int64_t index = 0; (arguments->mean || arguments->variance) && index < count; index++) {
        Moments total = bundle->partials[index];
        int64_t instance = bundle->first_group * plan->columns + index;
        if (arguments->mean) {
            arguments->mean[instance] = total.count > 0 ? (float)total.mean : NAN;
        }
        if (arguments->variance) {
            arguments->variance[instance] = (float)(total.squares / total.count);
        }
    }
}

static void find_scalings(const Bundle *bundle) {
    const Normalizer *normalizer = bundle->normalizer;
    const Normalization *how = &bundle->how;
    for (Stretch each = stretch_at(bundle, 0); each.count > 0;
         each = stretch_at(bundle, each.first + each.count)) {
        const float *gamma = normalizer->arguments->gamma + each.channel;
        normalizer->kernels->set_scalings(
            how, each.entry, each.count, bundle->partials + each.first,
            normalizer->arguments->epsilon, gamma, normalizer->arguments->beta + each.channel);
        /* These instances were negated before they were pooled. */
        for (int64_t index = 0; normalizer->pools_first && index < each.count; index++) {
            if (gamma[index] < 0) {
                how->mean[each.entry + index] = -how->mean[each.entry + index];
                how->scale[each.entry + index] = -how->scale[each.entry + index];
            }
        }
    }
    repeat_scalings(bundle);
}

static void run_chain(const Bundle *bundle, int64_t offset, int64_t rows) {
    const Call *call = bundle->normalizer->call;
    const Instances *plan = bundle->normalizer->plan;
    bool channels_last = plan->columns > 1;
    int64_t width = channels_last ? plan->columns : rows;
    MapPlane planes[MAX_EXPRESSION_INPUTS] = {{tensor_at(call->outputs[0], offset), width, 1}};
    for (int index = call->first_operand; index < call->input_count; index++) {
        const Tensor *operand = call->inputs[index];
        MapPlane *plane = &planes[index - call->first_operand + 1];
        if (tensor_count(operand) == 1) {
            *plane = (MapPlane){operand->data, 0, 0};
        } else if (tensor_same_shape(operand, call->outputs[0])) {
            *plane = (MapPlane){tensor_at(operand, offset), width, 1};
        } else {
            *plane =
                (MapPlane){tensor_at(operand, bundle->first_group), !channels_last, channels_last};
        }
    }
    map_run_planes(plan->program, planes[0], planes, bundle->groups * (channels_last ? rows : 1),
                   width);
}

/* The same rows of all groups. With several groups, those are all their rows. */
static void normalize_rows(const Bundle *bundle, int64_t row, int64_t rows) {
    const Normalizer *normalizer = bundle->normalizer;
    const Instances *plan = normalizer->plan;
    const Tensor *output = normalizer->call->outputs[0];
    int64_t group_size = plan->output_rows * plan->columns;
    int64_t offset = bundle->first_group * group_size + row * plan->columns;
    Samples samples = {tensor_at(plan->pools ? output : normalizer->call->inputs[0], offset),
                       output->type, bundle->groups, rows * plan->columns, group_size};
    normalizer->kernels->normalize(tensor_at(output, offset), output->type, group_size, &samples,
                                   &bundle->how);
    if (plan->program) {
        run_chain(bundle, offset, rows);
    }
}

/* Parts go backwards, since the last to be measured is the likeliest to be in cache. */
static void normalize_part(const Bundle *bundle, int64_t part, int worker) {
    (void)worker;
    const Instances *plan = bundle->normalizer->plan;
    int64_t share = bundle->groups > 1
                        ? plan->output_rows
                        : round_up(divide_up(plan->output_rows, plan->parts), SCALING_OVERHANG);
    int64_t begin = (plan->parts - 1 - part) * share;
    int64_t end = minimum(begin + share, plan->output_rows);
    int64_t block =
        plan->program && bundle->groups == 1 ? divide_up(BUNDLE_ELEMENTS, plan->columns) : share;
    for (int64_t row = begin; row < end; row += block) {
        normalize_rows(bundle, row, minimum(block, end - row));
    }
}

typedef struct Phase {
    const Bundle *bundle;
    void (*step)(const Bundle *bundle, int64_t part, int worker);
} Phase;

static void run_parts(void *context, int64_t begin, int64_t end, int worker) {
    const Phase *phase = context;
    for (int64_t part = begin; part < end; part++) {
        phase->step(phase->bundle, part, worker);
    }
}

enum { ALL_WORKERS = -1 };

static void run_phase(Phase phase, int worker) {
    const Normalizer *normalizer = phase.bundle->normalizer;
    if (worker == ALL_WORKERS) {
        call_parallel(normalizer->call, normalizer->plan->parts, 1, run_parts, &phase);
    } else {
        run_parts(&phase, 0, normalizer->plan->parts, worker);
    }
}

static void run_bundle(const Normalizer *normalizer, int64_t number, int worker) {
    Bundle bundle = bundle_at(normalizer, number, worker == ALL_WORKERS ? 0 : worker);
    bundle.stages = normalizer->pools_first && set_signs(&bundle, true);
    run_phase((Phase){&bundle, measure_part}, worker);
    merge_parts(&bundle);
    find_scalings(&bundle);
    if (normalizer->plan->pools && !normalizer->pools_first) {
        bundle.stages = true;
        run_phase((Phase){&bundle, pool_part}, worker);
        set_signs(&bundle, false);
    }
    run_phase((Phase){&bundle, normalize_part}, worker);
}

static void run_bundles(void *context, int64_t begin, int64_t end, int worker) {
    for (int64_t number = begin; number < end; number++) {
        run_bundle(context, number, worker);
    }
}

/* An infinite scale or shift makes NaN of some values and not of others, whatever their order. */
static bool keeps_order(const InstanceArguments *arguments, int64_t channels) {
    double largest_scale = 1 / sqrt(arguments->epsilon);
    bool finite = true;
    for (int64_t channel = 0; channel < channels; channel++) {
        finite &= fabsf(arguments->gamma[channel]) * largest_scale < FLT_MAX &&
                  isfinite(arguments->beta[channel]);
    }
    return finite;
}

void instances_run(const Call *call, const Instances *plan, const InstanceArguments *arguments) {
    Normalizer normalizer = {call,
                             plan,
                             arguments,
                             call->runtime->kernels->moments,
                             places_of(plan),
                             plan->pools && keeps_order(arguments, plan->channels)};
    int64_t bundles = divide_up(plan->groups, plan->bundle);
    int64_t threads = thread_pool_size(call->runtime->threads);
    /* Bundles that do not come out even are shared part by part. Either way gives the same bits. */
    int64_t shared = plan->parts > 1 && bundles < 8 * threads ? bundles % threads : 0;
    call_parallel(call, bundles - shared,
                  parallel_grain(plan->bundle * plan->rows * plan->columns / 2), run_bundles,
                  &normalizer);
    for (int64_t number = bundles - shared; number < bundles; number++) {
        run_bundle(&normalizer, number, ALL_WORKERS);
    }
}
