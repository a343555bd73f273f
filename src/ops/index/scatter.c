/* ScatterElements and ScatterND. Updates that can meet are applied in order, so that a repeated
 * index has one meaning: the last update wins, or a reduction takes them all. */
#include <math.h>
#include <string.h>

#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "ops/index/addresses.h"

typedef enum Reduction {
    REPLACE,
    REDUCE_ADD,
    REDUCE_MULTIPLY,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_MEAN
} Reduction;

/* Longer items are combined by a kernel of the map engine. Sums of floats have a quicker loop. */
enum { MAX_SCALAR_ITEM = 4, MAX_SCALAR_SUM = 24 };

typedef struct Scatter {
    Addresses addresses;
    Reduction reduction;
    DataType type; /* that is combined */
    MapKernel *combine;
} Scatter;

typedef struct Updates {
    char *data;
    const char *items;
    const int64_t *positions;
    int64_t count;
} Updates;

static Status infer_scatter(Call *call) {
    Scatter *scatter = call->state;
    int reduction = 0;
    TRY(call_choice(call, "reduction", "none|add|mul|max|min|mean", &reduction));
    scatter->reduction = reduction;
    TypeSet reducible = TYPES_NUMERIC | (reduction == REDUCE_MEAN ? 0 : TYPE_BIT(BOOL));
    if (reduction != REPLACE && !type_in(call->inputs[0]->type, reducible)) {
        return call_unsupported(call, "%s elements cannot be reduced",
                                type_name(call->inputs[0]->type));
    }
    Tensor items;
    TRY(addresses_read(call, &scatter->addresses, &items));
    TRY(call_expect_shape(call, 2, items.rank, items.shape));
    return infer_same_shape(call);
}

static void scatter_layouts(Call *call, Layout *wanted) {
    (void)call;
    wanted[0] = LAYOUT_ANY;
}

static Status prepare_scatter(Call *call) {
    static const MapFunction functions[] = {
        [REDUCE_ADD] = MAP_ADD, MAP_MULTIPLY, MAP_MAXIMUM, MAP_MINIMUM};
    Scatter *scatter = call->state;
    DataType stored = call->inputs[0]->type;
    scatter->type = scatter->reduction == REPLACE ? stored : type_compute(stored);
    if (scatter->reduction == REDUCE_MEAN) {
        bool is_wide = stored == ONNXRUN_UINT64;
        scatter->type = type_in(stored, TYPES_FLOAT) ? ONNXRUN_FLOAT64
                        : is_wide                    ? stored
                                                     : ONNXRUN_INT64;
    } else if (scatter->reduction != REPLACE && scatter->addresses.item_length > MAX_SCALAR_ITEM) {
        const Kernels *kernels = call->runtime->kernels;
        MapFunction function = functions[scatter->reduction];
        /* Halves are rounded once, at the end. */
        bool stays = type_in(stored, TYPES_INTEGER) && map_find_kernel(kernels, stored, function);
        scatter->type = stays ? stored : scatter->type;
        scatter->combine = map_find_kernel(kernels, scatter->type, function);
    }
    return ONNXRUN_OK;
}

/* A float32 sum or product is rounded correctly when it goes through float64. */
static inline double combine_floats(Reduction reduction, double a, double b) {
    if (reduction == REDUCE_ADD || reduction == REDUCE_MULTIPLY || isnan(a) || isnan(b)) {
        return reduction == REDUCE_MULTIPLY ? a * b : a + b;
    }
    return reduction == REDUCE_MAX ? (a > b ? a : b) : (a < b ? a : b);
}

/* XOR with `bias` puts the numbers in unsigned order. */
static inline uint64_t combine_integers(Reduction reduction, uint64_t a, uint64_t b,
                                        uint64_t bias) {
    if (reduction == REDUCE_ADD || reduction == REDUCE_MULTIPLY) {
        return reduction == REDUCE_ADD ? a + b : a * b;
    }
    return ((a ^ bias) > (b ^ bias)) == (reduction == REDUCE_MAX) ? a : b;
}

static inline void combine_element(Reduction reduction, DataType type, void *to, const void *from) {
    if (type == ONNXRUN_FLOAT32) {
        *(float *)to = (float)combine_floats(reduction, *(float *)to, *(const float *)from);
    } else if (type == ONNXRUN_FLOAT64) {
        *(double *)to = combine_floats(reduction, *(double *)to, *(const double *)from);
    } else if (type == ONNXRUN_INT32) {
        *(uint32_t *)to = combine_integers(reduction, *(uint32_t *)to, *(const uint32_t *)from,
                                           UINT32_C(1) << 31);
    } else {
        *(uint64_t *)to = combine_integers(reduction, *(uint64_t *)to, *(const uint64_t *)from,
                                           (uint64_t)(type == ONNXRUN_INT64) << 63);
    }
}

static inline void combine_elements(Reduction reduction, DataType type, int64_t size,
                                    Updates updates, int64_t item_length) {
    for (int64_t index = 0; index < updates.count; index++) {
        for (int64_t at = 0; at < item_length; at++) {
            combine_element(reduction, type,
                            updates.data + (updates.positions[index] * item_length + at) * size,
                            updates.items + (index * item_length + at) * size);
        }
    }
}

static void apply_updates(const Scatter *scatter, DataType type, Updates updates) {
    int64_t length = scatter->addresses.item_length;
    int64_t bytes = length * type_size(type);
    bool sums_floats = scatter->reduction == REDUCE_ADD && type == ONNXRUN_FLOAT32;
    if (scatter->reduction == REPLACE) {
        scatter_items(updates.data, updates.items, updates.positions, updates.count, bytes);
    } else if (sums_floats && length == 1) {
        /* The constants give the commonest use, a segment sum, a loop without branches. */
        combine_elements(REDUCE_ADD, ONNXRUN_FLOAT32, sizeof(float), updates, 1);
    } else if (sums_floats && length <= MAX_SCALAR_SUM) {
        combine_elements(REDUCE_ADD, ONNXRUN_FLOAT32, sizeof(float), updates, length);
    } else if (scatter->combine) {
        for (int64_t index = 0; index < updates.count; index++) {
            MapPlane item = {updates.data + updates.positions[index] * bytes, 0, 1};
            MapPlane update = {(char *)updates.items + index * bytes, 0, 1};
            scatter->combine((MapPlane[]){item, item, update}, 1, length, false);
        }
    } else {
        combine_elements(scatter->reduction, type, type_size(type), updates, length);
    }
}

typedef struct Scattering {
    const Call *call;
    char *data;
    const char *updates;
    atomic_bool out_of_range;
} Scattering;

static void scatter_task(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    Scattering *scattering = context;
    const Scatter *scatter = scattering->call->state;
    int64_t item_bytes = scatter->addresses.item_length * type_size(scatter->type);
    for (int64_t first = begin; first < end; first += POSITION_BLOCK) {
        int64_t count = minimum(POSITION_BLOCK, end - first);
        _Alignas(MEMORY_ALIGNMENT) PositionBlock positions;
        if (!addresses_find(scattering->call, &scatter->addresses, first, count, positions)) {
            scattering->out_of_range = true;
            return;
        }
        apply_updates(scatter, scatter->type,
                      (Updates){scattering->data, scattering->updates + first * item_bytes,
                                positions, count});
    }
}

/* A mean's sum, which no 64-bit terms overflow. */
typedef union WideSum {
    long double real;
    __int128 whole;
} WideSum;

static void add_term(WideSum *sum, DataType type, const char *terms, int64_t index) {
    if (type == ONNXRUN_FLOAT64) {
        sum->real += ((const double *)terms)[index];
    } else if (type == ONNXRUN_INT64) {
        sum->whole += ((const int64_t *)terms)[index];
    } else {
        sum->whole += ((const uint64_t *)terms)[index];
    }
}

/* Integers round down. */
static void store_mean(char *data, int64_t index, DataType type, WideSum sum, int64_t count) {
    if (type == ONNXRUN_FLOAT64) {
        ((double *)data)[index] = (double)(sum.real / count);
    } else {
        ((uint64_t *)data)[index] = (uint64_t)(sum.whole / count - (sum.whole % count < 0));
    }
}

/* Chains the updates of each item together, so that one sum at a time is enough. */
static Status average_updates(Scattering *scattering) {
    const Call *call = scattering->call;
    const Scatter *scatter = call->state;
    const Addresses *addresses = &scatter->addresses;
    int64_t length = addresses->item_length;
    int64_t items = tensor_count(call->outputs[0]) / length;
    int64_t *last = call_temporary(call, items + addresses->count, sizeof *last);
    if (!last) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    int64_t *previous = last + items;
    memset(last, -1, items * sizeof *last);
    for (int64_t first = 0; first < addresses->count; first += POSITION_BLOCK) {
        int64_t count = minimum(POSITION_BLOCK, addresses->count - first);
        _Alignas(MEMORY_ALIGNMENT) PositionBlock positions;
        if (!addresses_find(call, addresses, first, count, positions)) {
            return addresses_explain(call, addresses);
        }
        for (int64_t index = 0; index < count; index++) {
            previous[first + index] = last[positions[index]];
            last[positions[index]] = first + index;
        }
    }
    for (int64_t item = 0; item < items; item++) {
        for (int64_t at = 0; last[item] >= 0 && at < length; at++) {
            WideSum sum = {.whole = 0};
            int64_t count = 1;
            add_term(&sum, scatter->type, scattering->data, item * length + at);
            for (int64_t update = last[item]; update >= 0; update = previous[update], count++) {
                add_term(&sum, scatter->type, scattering->updates, update * length + at);
            }
            store_mean(scattering->data, item * length + at, scatter->type, sum, count);
        }
    }
    return ONNXRUN_OK;
}

static Status combine_updates(Scattering *scattering) {
    const Call *call = scattering->call;
    const Addresses *addresses = &((const Scatter *)call->state)->addresses;
    /* Updates that differ along the axes before the indexed one cannot meet. */
    int64_t slab = addresses->count / tensor_count_between(call->inputs[1], 0, addresses->axis);
    call_parallel(call, addresses->count, slab * parallel_grain(4 * slab), scatter_task,
                  scattering);
    return scattering->out_of_range ? addresses_explain(call, addresses) : ONNXRUN_OK;
}

static Status run_scatter(Call *call) {
    const Scatter *scatter = call->state;
    const Addresses *addresses = &scatter->addresses;
    const Tensor *output = call->outputs[0];
    if (output->data != call->inputs[0]->data) {
        copy_tensor(call->runtime->kernels, call->runtime->threads, output, call->inputs[0]);
    }
    if (addresses->count == 0) {
        return ONNXRUN_OK;
    }
    Scattering scattering = {call, (char *)call_read_as(call, output, scatter->type),
                             call_read_as(call, call->inputs[2], scatter->type)};
    if (!scattering.data || !scattering.updates) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(scatter->reduction == REDUCE_MEAN ? average_updates(&scattering)
                                          : combine_updates(&scattering));
    call_write_back(call, output, scatter->type, scattering.data);
    return ONNXRUN_OK;
}

const Operator scatter_operators[] = {
    {.name = "ScatterElements",
     .since = 11,
     .signature = "T,I,T->T",
     .types = {TYPES_ALL},
     .attributes = "axis:int reduction:string",
     .variant = ADDRESS_ELEMENTS,
     .state_size = sizeof(Scatter),
     .flags = OPERATOR_SELECTS,
     .in_place_inputs = 1 << 0,
     .infer = infer_scatter,
     .layouts = scatter_layouts,
     .prepare = prepare_scatter,
     .run = run_scatter},
    {.name = "ScatterND",
     .since = 11,
     .signature = "T,I,T->T",
     .types = {TYPES_ALL},
     .attributes = "reduction:string",
     .variant = ADDRESS_TUPLES,
     .state_size = sizeof(Scatter),
     .flags = OPERATOR_SELECTS,
     .in_place_inputs = 1 << 0,
     .infer = infer_scatter,
     .layouts = scatter_layouts,
     .prepare = prepare_scatter,
     .run = run_scatter},
    {0},
};
