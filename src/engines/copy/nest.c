/* Orders, merges and tiles the axes of a loop nest, and spreads its tiles over threads. */
#include "engines/copy/nest.h"

#include <stdlib.h>

enum {
    TILE_ELEMENTS = 16384,
    /* A huge tensor has tiles up to this many times larger, while that leaves enough of them. */
    LARGEST_TILE_FACTOR = 8,
    ENOUGH_TILES = 64,
    /* An operand that is read across its rows keeps this many cache lines in use at a time. */
    TRANSPOSED_TILE_SIDE = 64,
    /* A smaller tile is mostly call overhead, so a longer axis is sought for its rows. */
    SMALL_PLANE_ELEMENTS = 128,
    SMALL_PLANE_BYTES = 512,
    REVISITED_BYTES = 16384,
    /* Copying this much takes a few times as long as handing it to another thread. */
    RANGE_ELEMENTS = 65536,
    /* Shorter runs would leave many cache lines half written. */
    STREAMED_RUN_BYTES = 2048,
    LONGEST_SPREAD_ROW = 100,
    FEWEST_SPREAD_USES = 8,
    SMALLEST_SPREAD_OUTPUT = 4096,
};

/* Drops the axes of size 1, and sorts the others by the output's strides. */
static void collect_axes(Nest *nest, const Tensor *const *operands) {
    const Tensor *output = operands[0];
    for (int axis = output->rank - 1; axis >= 0; axis--) {
        if (output->shape[axis] == 1) {
            continue;
        }
        int place = nest->rank++;
        while (place > 0 &&
               llabs(nest->axes[place - 1].strides[0]) > llabs(output->strides[axis])) {
            nest->axes[place] = nest->axes[place - 1];
            place--;
        }
        nest->axes[place].size = output->shape[axis];
        nest->axes[place].tile = 1;
        for (int index = 0; index < nest->operand_count; index++) {
            const Tensor *operand = operands[index];
            int own = axis - (output->rank - operand->rank);
            bool varies = own >= 0 && operand->shape[own] != 1;
            nest->axes[place].strides[index] = varies ? operand->strides[own] : 0;
        }
    }
}

static bool continues(const NestAxis *inner, const NestAxis *outer, int operand_count) {
    for (int index = 0; index < operand_count; index++) {
        if (outer->strides[index] != inner->strides[index] * inner->size) {
            return false;
        }
    }
    return true;
}

static void merge_axes(Nest *nest) {
    int kept = 0;
    for (int axis = 0; axis < nest->rank; axis++) {
        if (kept > 0 && continues(&nest->axes[kept - 1], &nest->axes[axis], nest->operand_count)) {
            nest->axes[kept - 1].size *= nest->axes[axis].size;
        } else if (kept++ != axis) {
            nest->axes[kept - 1] = nest->axes[axis];
        }
    }
    for (; kept < 2; kept++) {
        nest->axes[kept] = (NestAxis){.size = 1, .tile = 1, .strides = {kept == 0}};
    }
    nest->rank = kept;
}

/* The axis along which an input is adjacent although it is not along the columns, or 0. */
static int find_transposed_axis(const Nest *nest) {
    for (int index = 1; index < nest->operand_count; index++) {
        for (int axis = 1; axis < nest->rank && llabs(nest->axes[0].strides[index]) > 1; axis++) {
            if (nest->axes[axis].strides[index] == 1) {
                return axis;
            }
        }
    }
    return 0;
}

static int choose_row_axis(const Nest *nest, int preferred, int64_t small_plane) {
    int64_t columns = nest->axes[0].size;
    int best = preferred;
    for (int axis = 1; axis < nest->rank; axis++) {
        int64_t rows = nest->axes[best].size;
        if (rows * columns < small_plane && nest->axes[axis].size > 4 * rows) {
            best = axis;
        }
    }
    return best;
}

/* Tiles of about equal size, no longer than `longest` where that is a multiple of `multiple`. */
static int64_t even_tile(int64_t size, int64_t longest, int64_t multiple) {
    if (size <= longest) {
        return size;
    }
    return minimum(size, round_up(divide_up(size, divide_up(size, longest)), multiple));
}

static void choose_tiles(Nest *nest, int64_t count, int cost) {
    int transposed = find_transposed_axis(nest);
    /* Leaving the transposed axis means moving single elements, so a smaller plane will do. */
    int64_t small = maximum(SMALL_PLANE_BYTES / nest->element_sizes[0], SMALL_PLANE_ELEMENTS);
    nest->row_axis = transposed ? choose_row_axis(nest, transposed, SMALL_PLANE_ELEMENTS / 2)
                                : choose_row_axis(nest, 1, small);
    NestAxis *columns = &nest->axes[0];
    NestAxis *rows = &nest->axes[nest->row_axis];
    int64_t factor = clamp(count / (TILE_ELEMENTS * ENOUGH_TILES), 1, LARGEST_TILE_FACTOR);
    int64_t largest = transposed ? TILE_ELEMENTS : TILE_ELEMENTS * factor;
    int64_t widest = largest;
    if (transposed) {
        widest = rows->size < 16 ? TILE_ELEMENTS / 16 : TRANSPOSED_TILE_SIDE;
    }
    columns->tile = even_tile(columns->size, widest, 64);
    /* The axes between the columns and the rows touch the same cache lines again, so the tile must
     * be small enough for those to stay. */
    int64_t revisited = columns->tile;
    for (int axis = 1; axis < nest->row_axis; axis++) {
        revisited *= nest->axes[axis].size;
    }
    int64_t elements = nest->row_axis == 1 ? largest : REVISITED_BYTES / nest->element_sizes[0];
    int64_t tallest = maximum(elements / revisited, transposed || nest->row_axis > 1 ? 16 : 1);
    rows->tile = even_tile(rows->size, tallest, tallest >= 16 ? 16 : 1);
    nest->tile_count = 1;
    for (int axis = 0; axis < nest->rank; axis++) {
        const NestAxis *each = &nest->axes[axis];
        nest->tile_count *= each->tile == each->size ? 1 : divide_up(each->size, each->tile);
    }
    nest->grain = divide_up(RANGE_ELEMENTS, rows->tile * columns->tile * (cost + !!transposed));
}

/* Makes a short run that is adjacent in all operands one element, of 16 bytes at most. */
static void widen_elements(Nest *nest) {
    int64_t run = nest->axes[0].size;
    int64_t bytes = run * nest->element_sizes[0];
    bool fits = run > 1 && nest->axes[1].size > 1 && bytes <= 16 && (bytes & (bytes - 1)) == 0;
    for (int index = 0; fits && index < nest->operand_count; index++) {
        fits = nest->axes[0].strides[index] == 1;
        for (int axis = 1; axis < nest->rank; axis++) {
            fits &= (nest->axes[axis].strides[index] & (run - 1)) == 0;
        }
    }
    if (!fits) {
        return;
    }
    nest->rank--;
    for (int axis = 0; axis < nest->rank; axis++) {
        nest->axes[axis] = nest->axes[axis + 1];
        for (int index = 0; index < nest->operand_count; index++) {
            nest->axes[axis].strides[index] /= run;
            nest->element_sizes[index] = (uint8_t)bytes;
        }
    }
    merge_axes(nest);
}

void nest_plan(Nest *nest, NestAxis *axes, const Tensor *const *operands, int operand_count,
               int cost) {
    *nest = (Nest){.operand_count = operand_count, .axes = axes};
    for (int index = 0; index < operand_count; index++) {
        nest->element_sizes[index] = type_size(operands[index]->type);
    }
    if (tensor_count(operands[0]) == 0) {
        return;
    }
    collect_axes(nest, operands);
    merge_axes(nest);
    if (cost == NEST_ONLY_MOVES) {
        widen_elements(nest);
    }
    choose_tiles(nest, tensor_count(operands[0]), (int)maximum(cost, 1));
}

bool nest_spreads(const Tensor *output, const Tensor *input, Tensor *spread) {
    if (tensor_count(output) < SMALLEST_SPREAD_OUTPUT) {
        return false;
    }
    const int skipped = output->rank - input->rank;
    int64_t row = INT64_MAX;
    *spread = (Tensor){.type = input->type, .rank = output->rank};
    for (int axis = 0; axis < output->rank; axis++) {
        const int own = axis - skipped;
        const bool varies = own >= 0 && input->shape[own] > 1 && input->strides[own] != 0;
        spread->shape[axis] = varies ? output->shape[axis] : 1;
        row = varies ? minimum(row, llabs(output->strides[axis])) : row;
    }
    if (row < 2 || row > LONGEST_SPREAD_ROW) {
        return false;
    }
    for (int axis = 0; axis < output->rank; axis++) {
        spread->shape[axis] =
            llabs(output->strides[axis]) < row ? output->shape[axis] : spread->shape[axis];
    }
    tensor_order_like(spread, output);
    const int64_t count = tensor_count(spread);
    return count <= TILE_ELEMENTS && count * FEWEST_SPREAD_USES <= tensor_count(output);
}

bool nest_streams(const Nest *nest, const Tensor *output) {
    if (!overflows_cache(output) || nest->axes[0].strides[0] != 1) {
        return false;
    }
    const NestAxis *rows = &nest->axes[nest->row_axis];
    int64_t run = nest->axes[0].tile * (rows->strides[0] == nest->axes[0].tile ? rows->tile : 1);
    return run * nest->element_sizes[0] >= STREAMED_RUN_BYTES;
}

typedef struct NestJob {
    const Nest *nest;
    const MapPlane *planes; /* of the first tile */
    NestTask *task;
    const void *context;
} NestJob;

static void move_planes(const Nest *nest, MapPlane *planes, int axis, int64_t distance) {
    for (int index = 0; index < nest->operand_count; index++) {
        int64_t bytes = distance * nest->axes[axis].strides[index] * nest->element_sizes[index];
        planes[index].data = (char *)planes[index].data + bytes;
    }
}

static void run_tiles(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const NestJob *job = context;
    const Nest *nest = job->nest;
    const NestAxis *axes = nest->axes;
    MapPlane planes[MAX_NEST_OPERANDS];
    for (int index = 0; index < nest->operand_count; index++) {
        planes[index] = job->planes[index];
    }
    int64_t position[MAX_RANK] = {0};
    for (int64_t axis = 0, rest = begin; rest > 0; axis++) {
        int64_t tiles = divide_up(axes[axis].size, axes[axis].tile);
        position[axis] = rest % tiles * axes[axis].tile;
        move_planes(nest, planes, (int)axis, position[axis]);
        rest /= tiles;
    }
    const NestAxis *rows = &axes[nest->row_axis];
    for (int64_t tile = begin; tile < end; tile++) {
        job->task(job->context, planes, minimum(rows->tile, rows->size - position[nest->row_axis]),
                  minimum(axes[0].tile, axes[0].size - position[0]));
        for (int axis = 0; axis < nest->rank; axis++) {
            if (position[axis] + axes[axis].tile < axes[axis].size) {
                position[axis] += axes[axis].tile;
                move_planes(nest, planes, axis, axes[axis].tile);
                break;
            }
            if (position[axis] > 0) {
                move_planes(nest, planes, axis, -position[axis]);
                position[axis] = 0;
            }
        }
    }
}

void nest_run(const Nest *nest, ThreadPool *threads, void *const *data, NestTask *task,
              const void *context) {
    if (nest->tile_count == 0) {
        return;
    }
    const NestAxis *columns = &nest->axes[0];
    const NestAxis *rows = &nest->axes[nest->row_axis];
    MapPlane planes[MAX_NEST_OPERANDS];
    for (int index = 0; index < nest->operand_count; index++) {
        planes[index] = (MapPlane){data[index], rows->strides[index], columns->strides[index]};
    }
    if (nest->tile_count == 1) {
        task(context, planes, rows->size, columns->size);
        return;
    }
    NestJob job = {nest, planes, task, context};
    parallel_for(threads, nest->tile_count, nest->grain, run_tiles, &job);
}
