/* The time loop of the recurrent operators.
 *
 * The products with the input do not depend on the state, so they are done for a chunk of steps at
 * once. A step is then bound by reading the recurrent weights. Each step goes round them from
 * another start, so that it begins with what the last one left in cache; and when they are large,
 * each thread keeps its share of them in its own cache. */
#include "ops/recurrent/walk.h"

#include <string.h>

#include "base/machine.h"
#include "engines/copy/copy.h"

enum {
    MAX_WALK_TILES = 4,
    MIN_WALK_ROWS = 3,    /* sequences; with fewer, a step is bound by loading the weights */
    MIN_CHUNK_ROWS = 112, /* fewer would not repay reading the input weights */
    SLICE_PANELS = 4,     /* which is what the kernel takes at once */
    /* Below these, a thread's share of a step or of a call takes less time than handing it over. */
    MIN_SHARE_BYTES = 256 * 1024,
    MIN_WALK_PRODUCTS = 1 << 18,
    MIN_SHARE_ELEMENTS = 512,
    MAX_GEMV_ROWS = 5, /* weights that stay in cache repay a kernel's tiles sooner than others */
};

typedef struct Product {
    GemmBlock block;
    void (*multiply)(const GemmBlock *block);
} Product;

typedef struct Walk {
    const Call *call;
    const Recurrence *shape;
    const WalkOperands *operands;
    int direction, worker;
    int64_t first_row, rows;
    int64_t size;         /* of an element */
    char *packed;         /* A, for a kernel that packs it */
    char *inputs, *gates; /* a row for each step of the chunk and each sequence */
    MapPlane planes[PLANE_COUNT];
    int64_t chunk_rows, step;
    const Phase *phase;
    /* The GEMMs of the current phase, one for each part of the weights. */
    int product_count;
    Product products[MAX_PARTS];
} Walk;

/* ---- Planning -------------------------------------------------------------------------------- */

/* Whole vectors, and one more for a power of two, which would put all rows in one cache set. */
static int64_t row_stride(const Recurrence *shape, int64_t columns) {
    return (columns | (shape->kernel->lanes - 1)) + 1;
}

static int64_t gates_stride(const Recurrence *shape) {
    return row_stride(shape, minimum(shape->gate_count + 1, MAX_GATES) * shape->units);
}

static void share_work(Recurrence *shape, const GemmKernel *kernel, int64_t weight_size,
                       int threads) {
    int64_t weights = shape->gate_count * shape->units * shape->units;
    int64_t products =
        saturating_multiply(shape->gate_count * shape->units * (shape->units + shape->features),
                            shape->length * shape->batch * shape->direction_count);
    int64_t useful = clamp(products / MIN_WALK_PRODUCTS, 1, threads);
    int64_t groups = maximum(divide_up(shape->batch, MAX_WALK_TILES * shape->kernel->mr), 1);
    int64_t sharers = minimum(weights * weight_size / MIN_SHARE_BYTES, threads);
    /* A kernel that needs a GEMV of its own takes as long for a few rows as for a whole tile. */
    int64_t fewest = kernel->gemv && shape->batch > MAX_GEMV_ROWS ? kernel->mr : MIN_WALK_ROWS;
    shape->sharers = 1;
    if (sharers > divide_up(shape->batch, fewest) * shape->direction_count) {
        shape->sharers = (int)sharers;
    } else {
        groups = round_up(groups, divide_up(useful, shape->direction_count));
    }
    shape->walk_rows = maximum(divide_up(shape->batch, groups), 1);
    shape->walk_count = divide_up(shape->batch, shape->walk_rows) * shape->direction_count;
}

static void plan_kernel_scratch(Call *call, int matrix) {
    Recurrence *shape = call->state;
    const GateWeights weights = gates_describe(call, matrix);
    const int64_t rows = shape->walk_rows * (matrix ? 1 : shape->chunk_steps);
    for (int index = 0; index < 2 * MAX_PARTS; index++) {
        const GemmWeights *part = &weights.parts[index / MAX_PARTS][index % MAX_PARTS];
        if (part->kernel && part->kernel->pack_a) {
            const int64_t bytes =
                part->kernel->packed_a_bytes(rows, matrix ? shape->units : shape->features);
            shape->packed_bytes = maximum(shape->packed_bytes, round_up(bytes, MEMORY_ALIGNMENT));
            shape->kernel_bytes = maximum(shape->kernel_bytes,
                                          round_up(part->layout.scratch_bytes, MEMORY_ALIGNMENT));
            call->kernel = part->kernel->name;
        }
    }
}

void walks_plan(Call *call) {
    Recurrence *shape = call->state;
    int64_t size = type_size(shape->kernel->type);
    int64_t weight_size = gates_are_quantized(call->node) ? 1 : size;
    shape->cached_columns = machine()->l2_bytes / 2 / maximum(shape->units * weight_size, 1);
    share_work(shape, gates_describe(call, 1).parts[0][0].kernel, weight_size,
               thread_pool_size(call->runtime->threads));
    int64_t row_bytes = (gates_stride(shape) + row_stride(shape, shape->features)) * size;
    /* The steps read the sums of a chunk from the second-level cache. */
    int64_t chunk_rows = maximum(machine()->l2_bytes / 4 / row_bytes, MIN_CHUNK_ROWS);
    shape->chunk_steps = clamp(chunk_rows / shape->walk_rows, 1, maximum(shape->length, 1));
    int64_t state_bytes = (PLANE_COUNT - PLANE_HIDDEN) * row_stride(shape, shape->units) * size;
    call->kernel = shape->kernel->name;
    plan_kernel_scratch(call, 0);
    plan_kernel_scratch(call, 1);
    call->kernel = shape->sharers > 1 ? "shared steps" : call->kernel;
    call->scratch_size = shape->kernel_bytes + MAX_PARTS * shape->packed_bytes +
                         shape->walk_rows * (shape->chunk_steps * row_bytes + state_bytes);
}

/* ---- One step -------------------------------------------------------------------------------- */

/* Adds the product of `a` with a part of W (0) or R (1), into the gates' sums that start at `sums`.
 */
static GemmBlock *add_product(Walk *walk, int matrix, int part, MapPlane a, char *sums) {
    const Recurrence *shape = walk->shape;
    const GateWeights *all = &walk->operands->weights[matrix];
    /* The whole batch decides, since its split among the threads must change no bit. */
    const bool is_thin = shape->batch * (matrix ? 1 : shape->length) <= MAX_GEMV_ROWS;
    const GemmWeights *plain = &all->plain[walk->direction][part];
    const GemmWeights *weights =
        is_thin && plain->kernel ? plain : &all->parts[walk->direction][part];
    const GemmKernel *kernel = weights->kernel;
    const char *biases = walk->operands->biases;
    CellKind kind = walk->call->op->variant;
    int64_t first = cell_part_start(kind, part) * shape->units;
    int64_t columns = cell_part_start(kind, part + 1) * shape->units - first;
    int64_t k = matrix ? shape->units : shape->features;
    int64_t bias = (2 * walk->direction + matrix) * shape->gate_count * shape->units + first;
    char *packed = walk->packed + walk->product_count * shape->packed_bytes;
    Product *product = &walk->products[walk->product_count++];
    GemmBlock *block = &product->block;
    *block = (GemmBlock){.rows = matrix ? walk->rows : walk->chunk_rows,
                         .columns = columns,
                         .k = k,
                         .a = a.data,
                         .a_stride = a.row_stride,
                         .b = weights->packed,
                         .b_rows = k,
                         .b_columns = columns,
                         .c = sums + first * walk->size,
                         .c_stride = walk->planes[PLANE_GATES].row_stride,
                         .accumulates = matrix,
                         .epilogue.bias = biases ? biases + bias * walk->size : NULL,
                         .tally = walk->call->runtime->tally};
    const bool uses_gemv = is_thin && kernel->gemv_rows >= MAX_GEMV_ROWS;
    product->multiply = uses_gemv ? kernel->gemv : kernel->multiply;
    if (kernel->pack_a && !uses_gemv) {
        kernel->pack_a(block, packed);
        block->a = packed;
    }
    return block;
}

/* Multiplies by the slices from `begin` up to `end`, which are numbered through all the products.
 */
static void multiply_slices(const Walk *walk, int64_t width, int64_t begin, int64_t end,
                            int worker) {
    for (const Product *product = walk->products; begin < end; product++) {
        const int64_t count = divide_up(product->block.columns, width);
        if (begin < count) {
            GemmBlock block = gemm_block_columns(&product->block, walk->size, begin * width,
                                                 (end - begin) * width);
            block.scratch = call_scratch(walk->call, worker);
            product->multiply(&block);
        }
        begin = maximum(begin - count, 0);
        end -= count;
    }
}

static void multiply_share(void *context, int64_t share, int64_t unused, int worker) {
    (void)unused;
    Walk *walk = context;
    const Recurrence *shape = walk->shape;
    if (shape->sharers == 1 && shape->gate_count * shape->units <= shape->cached_columns) {
        for (int index = 0; index < walk->product_count; index++) {
            walk->products[index].block.scratch = call_scratch(walk->call, worker);
            walk->products[index].multiply(&walk->products[index].block);
        }
        return;
    }
    const int64_t width = SLICE_PANELS * gemm_panel_columns(shape->kernel);
    int64_t count = 0;
    for (int index = 0; index < walk->product_count; index++) {
        count += divide_up(walk->products[index].block.columns, width);
    }
    const int64_t begin = count * share / shape->sharers;
    const int64_t end = count * (share + 1) / shape->sharers;
    const int64_t evicted = maximum(end - begin - shape->cached_columns / width, 0);
    const int64_t start = begin + (evicted ? walk->step * evicted % (end - begin) : 0);
    multiply_slices(walk, width, start, end, worker);
    multiply_slices(walk, width, begin, start, worker);
}

static void apply_formulas(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Walk *walk = context;
    const Phase *phase = walk->phase;
    MapPlane shifted[PLANE_COUNT];
    for (int index = 0; begin && index < PLANE_COUNT; index++) {
        shifted[index] = plane_from(walk->planes[index], 0, begin, walk->size);
    }
    const MapPlane *planes = begin ? shifted : walk->planes;
    for (int index = 0; index < phase->formula_count; index++) {
        map_run_planes(phase->formulas[index], planes[phase->targets[index]], planes, walk->rows,
                       end - begin);
    }
}

/* A walk that is itself a task cannot spread its work further. */
static void spread(Walk *walk, int64_t count, int64_t grain, ParallelTask *task) {
    if (walk->shape->sharers > 1) {
        call_parallel(walk->call, count, grain, task, walk);
    } else {
        task(walk, 0, count, walk->worker);
    }
}

static void multiply_chunk(Walk *walk) {
    MapPlane inputs = {walk->inputs, row_stride(walk->shape, walk->shape->features), 1};
    walk->product_count = 0;
    for (int part = 0; part < cell_part_count(walk->call->op->variant); part++) {
        add_product(walk, 0, part, inputs, walk->gates);
    }
    spread(walk, walk->shape->sharers, 1, multiply_share);
}

static void run_phase(Walk *walk, const Phase *phase) {
    const Recurrence *shape = walk->shape;
    walk->phase = phase;
    walk->product_count = 0;
    for (int index = 0; index < phase->part_count; index++) {
        bool apart = phase->keeps_apart && index == 1;
        GemmBlock *block =
            add_product(walk, 1, phase->first_part + index, walk->planes[phase->source],
                        walk->planes[PLANE_GATES + apart].data);
        block->accumulates = !apart;
    }
    spread(walk, shape->sharers, 1, multiply_share);
    int64_t units = maximum(shape->units / shape->sharers, MIN_SHARE_ELEMENTS / walk->rows);
    spread(walk, shape->units, round_up(maximum(units, 1), shape->kernel->lanes), apply_formulas);
}

/* ---- Moving rows in and out ------------------------------------------------------------------ */

static int64_t length_of(const Walk *walk, int64_t row) {
    const Tensor *lengths = walk->call->inputs[IN_LENGTHS];
    return lengths ? tensor_index_at(lengths, walk->first_row + row) : walk->shape->length;
}

/* Steps past a sequence's end stand for its padding, whichever the direction. */
static int64_t time_of(const Walk *walk, int64_t row, int64_t step) {
    int64_t length = length_of(walk, row);
    bool reversed = walk->direction == 1 || walk->shape->direction == REVERSE;
    return reversed && step < length ? length - 1 - step : step;
}

/* The sequence's innermost row in a tensor whose other axes, but for the batch, fold into one. */
static void *row_of(const Walk *walk, const Tensor *tensor, int64_t row, int64_t index,
                    int64_t count) {
    int64_t sequence = walk->first_row + row;
    int64_t position =
        walk->shape->batch_first ? sequence * count + index : index * walk->shape->batch + sequence;
    return tensor_at(tensor, position * tensor->shape[tensor->rank - 1]);
}

/* `from` may be NULL, for zeros. */
static void move_row(const Walk *walk, void *to, DataType to_type, const void *from,
                     DataType from_type, int64_t count) {
    if (from && from_type == to_type) {
        memcpy(to, from, count * type_size(to_type));
    } else if (from) {
        convert_elements(walk->call->runtime->kernels, to, to_type, from, from_type, count);
    } else {
        memset(to, 0, count * type_size(to_type));
    }
}

static void *state_row(const Walk *walk, int plane, int64_t row) {
    return plane_from(walk->planes[plane], row, 0, walk->size).data;
}

static void load_state(const Walk *walk, int input, int plane) {
    const Recurrence *shape = walk->shape;
    const Tensor *state = input < walk->call->input_count ? walk->call->inputs[input] : NULL;
    for (int64_t row = 0; row < walk->rows; row++) {
        move_row(walk, state_row(walk, plane, row), shape->kernel->type,
                 state ? row_of(walk, state, row, walk->direction, shape->direction_count) : NULL,
                 walk->call->inputs[IN_X]->type, shape->units);
    }
}

static void store_state(const Walk *walk, int output, int plane, int64_t row) {
    const Recurrence *shape = walk->shape;
    const Tensor *state = output < walk->call->output_count ? walk->call->outputs[output] : NULL;
    if (state) {
        move_row(walk, row_of(walk, state, row, walk->direction, shape->direction_count),
                 state->type, state_row(walk, plane, row), shape->kernel->type, shape->units);
    }
}

/* The final state of an empty sequence is its initial one. */
static void store_ended_sequences(const Walk *walk, int64_t steps_done) {
    for (int64_t row = 0; row < walk->rows; row++) {
        if (length_of(walk, row) == steps_done) {
            store_state(walk, OUT_HIDDEN, PLANE_HIDDEN, row);
            store_state(walk, OUT_CELL, PLANE_CELL, row);
        }
    }
}

static void store_step(const Walk *walk) {
    const Recurrence *shape = walk->shape;
    const Tensor *y = walk->call->outputs[OUT_Y];
    for (int64_t row = 0; y && row < walk->rows; row++) {
        int64_t index = time_of(walk, row, walk->step) * shape->direction_count + walk->direction;
        move_row(walk, row_of(walk, y, row, index, shape->length * shape->direction_count), y->type,
                 walk->step < length_of(walk, row) ? state_row(walk, PLANE_HIDDEN, row) : NULL,
                 shape->kernel->type, shape->units);
    }
}

static void load_chunk(Walk *walk, int64_t steps) {
    const Recurrence *shape = walk->shape;
    const Tensor *x = walk->call->inputs[IN_X];
    walk->chunk_rows = steps * walk->rows;
    for (int64_t index = 0; shape->features && index < walk->chunk_rows; index++) {
        int64_t row = index % walk->rows;
        int64_t time = time_of(walk, row, walk->step + index / walk->rows);
        move_row(walk, walk->inputs + index * row_stride(shape, shape->features) * walk->size,
                 shape->kernel->type,
                 time < length_of(walk, row) ? row_of(walk, x, row, time, shape->length) : NULL,
                 x->type, shape->features);
    }
}

/* ---- The walk -------------------------------------------------------------------------------- */

static void lay_out(Walk *walk, char *scratch) {
    const Recurrence *shape = walk->shape;
    int64_t stride = row_stride(shape, shape->units);
    walk->packed = scratch + shape->kernel_bytes;
    scratch = walk->packed + MAX_PARTS * shape->packed_bytes;
    for (int plane = PLANE_HIDDEN; plane < PLANE_COUNT; plane++) {
        walk->planes[plane] = (MapPlane){scratch, stride, 1};
        scratch += walk->rows * stride * walk->size;
    }
    walk->gates = scratch;
    walk->planes[PLANE_GATES].row_stride = gates_stride(shape);
    walk->inputs = scratch + shape->chunk_steps * walk->rows * gates_stride(shape) * walk->size;
    const char *peepholes = walk->operands->peepholes;
    for (int gate = 0; gate < PEEPHOLE_COUNT; gate++) {
        int64_t offset = (walk->direction * PEEPHOLE_COUNT + gate) * shape->units * walk->size;
        walk->planes[PLANE_PEEPHOLES + gate] =
            (MapPlane){peepholes ? (void *)(peepholes + offset) : scratch, 0, peepholes != NULL};
    }
}

static void take_step(Walk *walk, int64_t step_in_chunk) {
    const Recurrence *shape = walk->shape;
    const Cell *cell = &shape->cells[walk->direction];
    MapPlane gates = {walk->gates, walk->planes[PLANE_GATES].row_stride, 1};
    for (int gate = 0; gate < MAX_GATES; gate++) {
        walk->planes[PLANE_GATES + gate] =
            plane_from(gates, step_in_chunk * walk->rows,
                       minimum(gate, shape->gate_count) * shape->units, walk->size);
    }
    for (int index = 0; index < cell->phase_count; index++) {
        run_phase(walk, &cell->phases[index]);
    }
    MapPlane previous = walk->planes[PLANE_HIDDEN];
    walk->planes[PLANE_HIDDEN] = walk->planes[PLANE_NEXT_HIDDEN];
    walk->planes[PLANE_NEXT_HIDDEN] = previous;
}

/* Sequences that have ended are carried along until the longest one has. */
static void walk_through_time(Walk *walk) {
    int64_t longest = 0;
    for (int64_t row = 0; row < walk->rows; row++) {
        longest = maximum(longest, length_of(walk, row));
    }
    load_state(walk, IN_HIDDEN, PLANE_HIDDEN);
    load_state(walk, IN_CELL, PLANE_CELL);
    store_ended_sequences(walk, 0);
    while (walk->step < longest && !call_is_cancelled(walk->call)) {
        int64_t steps = minimum(walk->shape->chunk_steps, longest - walk->step);
        load_chunk(walk, steps);
        multiply_chunk(walk);
        for (int64_t index = 0; index < steps; index++) {
            take_step(walk, index);
            store_step(walk);
            store_ended_sequences(walk, ++walk->step);
        }
    }
    for (walk->step = longest; walk->step < walk->shape->length; walk->step++) {
        store_step(walk);
    }
}

static void run_walks(void *context, int64_t begin, int64_t end, int worker) {
    const Walk *common = context;
    const Recurrence *shape = common->shape;
    for (int64_t index = begin; index < end; index++) {
        int64_t groups = shape->walk_count / shape->direction_count;
        Walk walk = *common;
        walk.worker = worker;
        walk.direction = (int)(index / groups);
        walk.first_row = index % groups * shape->walk_rows;
        walk.rows = minimum(shape->walk_rows, shape->batch - walk.first_row);
        lay_out(&walk, call_scratch(walk.call, worker));
        walk_through_time(&walk);
    }
}

void walks_run(const Call *call, const WalkOperands *operands) {
    const Recurrence *shape = call->state;
    Walk common = {call, shape, operands, .size = type_size(shape->kernel->type)};
    if (shape->sharers > 1) {
        run_walks(&common, 0, shape->walk_count, 0);
    } else {
        call_parallel(call, shape->walk_count, 1, run_walks, &common);
    }
}
