/* Cuts a reduction into blocks of two axes: the innermost kept one and the innermost folded one.
 * A task owns a tile of adjacent results. Where there are few tiles, the folded axes are also cut
 * into parts, whose totals are merged in order. */
#include "engines/reduce/reduce.h"

#include <math.h>
#include <stdlib.h>

#include "engines/copy/convert.h"
#include "engines/copy/copy.h"
#include "engines/map/map.h"
#include "engines/reduce/slices.h"
#include "kernels/copy/copy.h"

enum {
    MAX_TILE = 1024,        /* results that one task owns */
    BLOCK_ELEMENTS = 32768, /* for a block that is read in place */
    STAGE_BYTES = 16384,    /* for a block that is first gathered or converted into scratch */
    SHORT_ROW = 8,          /* up to here, transposing beats folding along a row */
    SMALL_BLOCK = 1024, /* below this, a block is mostly overhead, so several are taken at once */
    LONG_ROW = 64,      /* unless their rows are at least this long */
    TALL_BLOCK = 200,   /* or they have this many, which the kernel lays side by side */
    SMALLEST_GROUP = 5, /* smaller ones are gathered, to fill the vectors */
    HALVED_ROW_BYTES = 64, /* halve_block stops at rows this long */
    HALVED_ROWS = 64,      /* so many such rows still fit STAGE_BYTES once they are converted */
    SHORTEST_INTERLEAVED = 128, /* elements in a row, to repay sorting its lanes out */
    FEWEST_STAGED_BLOCKS = 16,
    ENOUGH_TASKS = 32,
};

/* Loops from the innermost outwards, with adjacent axes joined. There is at least one. */
typedef struct Loops {
    int depth;
    int64_t sizes[MAX_RANK], strides[MAX_RANK];
    int64_t count;  /* the product of the sizes */
    int cut;        /* the loop that is cut into pieces: the innermost, or else the next */
    int64_t piece;  /* what a block takes of that loop */
    int64_t pieces; /* in all */
} Loops;

typedef struct Reducer {
    const Call *call;
    const Kernels *kernels;
    const Reduction *reduction;
    const Tensor *input, *result;
    Loops kept, folded;
    bool along;       /* a block's rows, not its columns, become results */
    int line_bits;    /* then a row may hold the whole innermost kept loop: see FoldBlock */
    bool gather;      /* its columns are not adjacent */
    MapKernel *halve; /* or NULL: see halve_block */
    Conversion loading;
    int64_t parts, pieces_per_part;
    Total *partial_totals; /* [part][result], if there are several parts */
} Reducer;

/* The part of those loops that one block covers. */
typedef struct Piece {
    int64_t first; /* counting all the loops in order */
    int64_t length;
    int64_t offset; /* in the input */
} Piece;

DataType reduce_exact_type(Fold fold, DataType type) {
    if (type_size(type) <= 2 || type == ONNXRUN_FLOAT32) {
        return ONNXRUN_FLOAT32;
    }
    DataType wider = fold >= FOLD_MAXIMUM ? ONNXRUN_FLOAT64 : ONNXRUN_INT64;
    return type_size(type) == 4 ? wider : type;
}

/* Broadcast axes go outermost. */
static uint64_t distance_of(int64_t stride) { return (uint64_t)llabs(stride) - 1; }

static void order_from_innermost(const Tensor *tensor, int *order) {
    for (int count = 0; count < tensor->rank; count++) {
        int axis = tensor->rank - 1 - count;
        int slot = count;
        for (; slot > 0 &&
               distance_of(tensor->strides[order[slot - 1]]) > distance_of(tensor->strides[axis]);
             slot--) {
            order[slot] = order[slot - 1];
        }
        order[slot] = axis;
    }
}

Tensor reduce_result(const Tensor *input, AxisSet axes, DataType type) {
    Tensor result = {.type = type, .rank = input->rank};
    int order[MAX_RANK];
    order_from_innermost(input, order);
    int64_t stride = 1;
    for (int depth = 0; depth < input->rank; depth++) {
        int axis = order[depth];
        result.shape[axis] = axes >> axis & 1 ? 1 : input->shape[axis];
        result.strides[axis] = stride;
        stride *= result.shape[axis];
    }
    return result;
}

static void loops_add(Loops *loops, int64_t size, int64_t stride) {
    int last = loops->depth - 1;
    loops->count *= size;
    if (loops->sizes[last] == 1) {
        loops->sizes[last] = size;
        loops->strides[last] = stride;
    } else if (loops->sizes[last] * loops->strides[last] == stride) {
        loops->sizes[last] *= size;
    } else {
        loops->sizes[loops->depth] = size;
        loops->strides[loops->depth++] = stride;
    }
}

/* The elements in one step of the loop that is cut. */
static int64_t loops_unit(const Loops *loops) { return loops->cut ? loops->sizes[0] : 1; }

static void loops_cut(Loops *loops, int64_t elements) {
    int64_t size = loops->sizes[loops->cut];
    loops->piece = clamp(elements / loops_unit(loops), 1, maximum(size, 1));
    loops->pieces =
        loops->count ? loops->count / loops_unit(loops) / size * divide_up(size, loops->piece) : 0;
}

static Piece loops_piece(const Loops *loops, int64_t index) {
    int64_t size = loops->sizes[loops->cut];
    int64_t per_line = divide_up(size, loops->piece);
    int64_t start = index % per_line * loops->piece;
    int64_t line = index / per_line;
    Piece piece = {.first = (line * size + start) * loops_unit(loops),
                   .length = minimum(size - start, loops->piece) * loops_unit(loops),
                   .offset = start * loops->strides[loops->cut]};
    for (int depth = loops->cut + 1; depth < loops->depth; depth++) {
        piece.offset += line % loops->sizes[depth] * loops->strides[depth];
        line /= loops->sizes[depth];
    }
    return piece;
}

static MapKernel *halving_kernel(const Reducer *reducer) {
    DataType stored = reducer->input->type;
    Fold fold = reducer->reduction->fold;
    int64_t length = reducer->folded.sizes[0] << reducer->line_bits;
    bool is_long =
        reducer->along ? length * type_size(stored) >= 2 * HALVED_ROW_BYTES : length > SHORT_ROW;
    if (!is_long || reducer->gather || (reducer->kept.cut && !reducer->along) ||
        stored == reducer->reduction->type || (fold != FOLD_MAXIMUM && fold != FOLD_MINIMUM)) {
        return NULL;
    }
    if (stored == ONNXRUN_BOOL) {
        return map_find_kernel(reducer->kernels, stored, fold == FOLD_MAXIMUM ? MAP_OR : MAP_AND);
    }
    return map_find_kernel(reducer->kernels, stored,
                           fold == FOLD_MAXIMUM ? MAP_MAXIMUM : MAP_MINIMUM);
}

static void cut_blocks(Reducer *reducer) {
    Loops *kept = &reducer->kept;
    Loops *folded = &reducer->folded;
    DataType stored = reducer->input->type;
    bool staged = reducer->gather || stored != reducer->reduction->type;
    int64_t room = staged ? STAGE_BYTES / type_size(reducer->reduction->type) : BLOCK_ELEMENTS;
    if (reducer->halve) {
        /* Each half is rounded up. */
        room = 2 * (STAGE_BYTES - HALVED_ROWS * HALVED_ROW_BYTES) / type_size(stored);
    }
    if (reducer->along) {
        loops_cut(folded, room >> reducer->line_bits);
        loops_cut(kept, minimum(room / folded->piece,
                                reducer->halve ? HALVED_ROWS << reducer->line_bits : MAX_TILE));
    } else {
        bool is_tall = (staged || reducer->halve) && folded->sizes[0] > SHORT_ROW;
        int64_t widest =
            kept->cut ? MAX_GROUPED_BYTES / type_size(reducer->reduction->type) : MAX_TILE;
        loops_cut(kept, is_tall ? MAX_TILE / 4 : widest);
        loops_cut(folded, room / (kept->piece * loops_unit(kept)));
    }
}

/* Whether the innermost loop is a few results, whose elements can share the lanes of a vector. */
static bool can_interleave(const Reducer *reducer) {
    const Loops *kept = &reducer->kept;
    const Loops *folded = &reducer->folded;
    const int64_t lines = kept->sizes[0];
    return reducer->kernels->lanes > 4 && kept->depth > 1 && kept->count > 0 &&
           kept->strides[0] == 1 && (lines & (lines - 1)) == 0 &&
           2 * lines <= reducer->kernels->lanes && folded->strides[0] == lines &&
           folded->sizes[0] * lines >= SHORTEST_INTERLEAVED;
}

static void choose_direction(Reducer *reducer) {
    const Tensor *input = reducer->input;
    Loops *kept = &reducer->kept;
    const Loops *folded = &reducer->folded;
    if (can_interleave(reducer)) {
        reducer->along = true;
        reducer->line_bits = __builtin_ctzll(kept->sizes[0]);
        kept->cut = 1;
        return;
    }
    int64_t longest_short = type_size(input->type) == 8 ? SHORT_ROW / 2 : SHORT_ROW;
    bool short_rows = folded->sizes[0] <= longest_short && kept->sizes[0] > SHORT_ROW;
    reducer->along =
        distance_of(folded->strides[0]) <= distance_of(kept->strides[0]) && !short_rows;
    const Loops *columns = reducer->along ? folded : kept;
    kept->cut = !reducer->along && kept->depth > 1 && kept->count > 0 && folded->count > 0 &&
                kept->sizes[0] * folded->count < SMALL_BLOCK && kept->sizes[0] < LONG_ROW &&
                folded->sizes[0] < TALL_BLOCK;
    bool reads_groups = input->type == reducer->reduction->type && kept->sizes[0] >= SMALLEST_GROUP;
    reducer->gather =
        (kept->cut && !reads_groups) || (columns->strides[0] != 1 && columns->sizes[0] > 1);
}

static void plan_blocks(Reducer *reducer) {
    const Tensor *input = reducer->input;
    Loops *kept = &reducer->kept;
    Loops *folded = &reducer->folded;
    *kept = *folded = (Loops){.depth = 1, .sizes = {1}, .count = 1};
    int order[MAX_RANK];
    order_from_innermost(input, order);
    for (int depth = 0; depth < input->rank; depth++) {
        int axis = order[depth];
        if (input->shape[axis] != 1) {
            loops_add(reducer->reduction->axes >> axis & 1 ? folded : kept, input->shape[axis],
                      input->strides[axis]);
        }
    }
    choose_direction(reducer);
    reducer->halve = halving_kernel(reducer);
    reducer->loading = conversion_plan(reducer->kernels, reducer->reduction->type, input->type, 0);
    cut_blocks(reducer);
    int64_t wanted = ENOUGH_TASKS / maximum(kept->pieces, 1);
    int64_t parts = maximum(minimum(wanted, kept->piece * folded->count / BLOCK_ELEMENTS), 1);
    reducer->pieces_per_part = maximum(divide_up(folded->pieces, parts), 1);
    reducer->parts = maximum(divide_up(folded->pieces, reducer->pieces_per_part), 1);
}

typedef Total Stage[STAGE_BYTES / sizeof(Total)];

/* An extreme is exact in any type, so a block is first shortened in the type that it is stored in,
 * by folding its second half onto its first again and again. Halves may overlap, which lets those
 * of a row be whole vectors. Returns the stage that is left free. */
static int halve_block(const Reducer *reducer, FoldBlock *block, Stage *stages) {
    int64_t size = type_size(reducer->input->type);
    int64_t *length = reducer->along ? &block->columns : &block->rows;
    int vacant = 0;
    for (; reducer->along ? *length * size > HALVED_ROW_BYTES : *length > 1; vacant = !vacant) {
        int64_t half =
            round_up(divide_up(*length, 2), reducer->along ? HALVED_ROW_BYTES / size : 1);
        int64_t skipped = *length - half;
        *length = half;
        MapPlane first = {(void *)block->elements, block->row_stride, 1};
        MapPlane planes[] = {
            {stages[vacant], block->columns, 1},
            first,
            plane_from(first, reducer->along ? 0 : skipped, reducer->along ? skipped : 0, size)};
        int64_t rows = block->row_stride == block->columns ? 1 : block->rows;
        reducer->halve(planes, rows, block->rows * block->columns / rows, false);
        block->elements = stages[vacant];
        block->row_stride = block->columns;
    }
    return vacant;
}

static void gather_block(const Reducer *reducer, FoldBlock *block, Total *gathered) {
    const Loops *columns = reducer->along ? &reducer->folded : &reducer->kept;
    int64_t shape[] = {block->rows, block->columns / loops_unit(columns), loops_unit(columns)};
    Tensor from = tensor_of(reducer->input->type, 3, shape, (void *)block->elements);
    Tensor to = tensor_of(reducer->input->type, 3, shape, gathered);
    from.strides[0] = block->row_stride;
    from.strides[1] = reducer->line_bits ? 1 : columns->strides[columns->cut];
    from.strides[2] = columns->strides[0];
    copy_tensor(reducer->kernels, NULL, &to, &from);
    block->elements = gathered;
    block->row_stride = block->columns;
}

/* Makes the block's columns adjacent and of the type that is computed in. */
static void stage_block(const Reducer *reducer, FoldBlock *block, Stage *stages) {
    bool converts = reducer->input->type != block->type;
    int vacant = reducer->halve ? halve_block(reducer, block, stages) : 0;
    if (reducer->gather || (converts && block->columns != block->row_stride && block->rows > 1)) {
        gather_block(reducer, block, stages[vacant]);
        vacant = !vacant;
    }
    if (converts) {
        conversion_run(&reducer->loading, stages[vacant], block->elements,
                       block->rows * block->columns);
        block->elements = stages[vacant];
    }
}

static const void *centres_at(const Reduction *reduction, int64_t first) {
    const char *centres = reduction->centres;
    return centres ? centres + first * type_size(reduction->type) : NULL;
}

static void fold_part(const Reducer *reducer, Piece tile, int64_t part, Total *totals) {
    const Reduction *reduction = reducer->reduction;
    const ReduceKernels *kernels = reducer->kernels->reduce;
    const int bits = reducer->line_bits;
    _Alignas(MEMORY_ALIGNMENT) Stage stages[2];
    kernels->start(reduction->fold, reduction->type, totals, tile.length);
    int64_t end = minimum((part + 1) * reducer->pieces_per_part, reducer->folded.pieces);
    /* Memory does not bound the size of a broadcast input. */
    for (int64_t index = part * reducer->pieces_per_part;
         index < end && !call_is_cancelled(reducer->call); index++) {
        Piece span = loops_piece(&reducer->folded, index);
        FoldBlock block = {.fold = reduction->fold,
                           .type = reduction->type,
                           .elements = tensor_at(reducer->input, tile.offset + span.offset),
                           .rows = reducer->along ? tile.length >> bits : span.length,
                           .columns = reducer->along ? span.length << bits : tile.length,
                           .row_stride = reducer->along ? reducer->kept.strides[reducer->kept.cut]
                                                        : reducer->folded.strides[0],
                           .centres = centres_at(reduction, tile.first),
                           .power = reduction->power,
                           .position = span.first,
                           .totals = totals,
                           .line_bits = bits};
        stage_block(reducer, &block, stages);
        if (reducer->kept.cut && !reducer->gather && !reducer->along) {
            block.group_columns = reducer->kept.sizes[0];
            block.group_stride = reducer->kept.strides[1];
        }
        (reducer->along ? kernels->along : kernels->across)(&block);
    }
}

static void take_means(const Reducer *reducer, Total *totals, int64_t length, DataType type) {
    int64_t count = reducer->folded.count;
    if (type == ONNXRUN_FLOAT64) {
        reducer->kernels->reduce->divide(totals, length, (double)count);
        return;
    }
    for (int64_t index = 0; index < length; index++) {
        if (type == ONNXRUN_INT64) {
            totals[index].integer /= maximum(count, 1);
        } else {
            totals[index].natural /= (uint64_t)maximum(count, 1);
        }
    }
}

static void take_logarithms(const Reduction *reduction, Piece tile, Total *totals) {
    const void *centres = centres_at(reduction, tile.first);
    for (int64_t index = 0; index < tile.length; index++) {
        double centre = !centres                             ? 0
                        : reduction->type == ONNXRUN_FLOAT32 ? ((const float *)centres)[index]
                                                             : ((const double *)centres)[index];
        totals[index].real = isinf(centre) ? centre : log(totals[index].real) + centre;
    }
}

/* The extreme of no integers is the far end of their own type, not of the one computed in. */
static int64_t integer_bound(DataType type, bool lowest) {
    int bits = type == ONNXRUN_BOOL ? 1 : type_facts[type].bits;
    uint64_t highest = UINT64_MAX >> (64 - bits + type_in(type, TYPES_SIGNED));
    return (int64_t)(!lowest ? highest : type_in(type, TYPES_SIGNED) ? ~highest : 0);
}

static void finish_tile(const Reducer *reducer, Piece tile, Total *totals) {
    const Reduction *reduction = reducer->reduction;
    DataType type = fold_total_type(reduction->fold, reduction->type);
    DataType stored = reducer->result->type;
    if (reduction->finish == FINISH_MEAN) {
        take_means(reducer, totals, tile.length, type);
    } else if (reduction->finish == FINISH_LOGARITHM) {
        take_logarithms(reduction, tile, totals);
    } else if (reduction->finish == FINISH_ROOT && reduction->fold == FOLD_SQUARES) {
        reducer->kernels->reduce->take_square_roots(totals, tile.length);
    } else if (reduction->finish == FINISH_ROOT) {
        for (Total *total = totals; total < totals + tile.length; total++) {
            total->real = pow(total->real, 1 / reduction->power);
        }
    } else if (!reducer->folded.count && reduction->fold >= FOLD_MAXIMUM &&
               !type_in(stored, TYPES_FLOAT)) {
        type = ONNXRUN_INT64;
        for (Total *total = totals; total < totals + tile.length; total++) {
            total->integer = integer_bound(stored, reduction->fold == FOLD_MAXIMUM);
        }
    }
    convert_elements(reducer->kernels, tensor_at(reducer->result, tile.first), stored, totals, type,
                     tile.length);
}

static void fold_tiles(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Reducer *reducer = context;
    for (int64_t task = begin; task < end; task++) {
        Piece tile = loops_piece(&reducer->kept, task % reducer->kept.pieces);
        int64_t part = task / reducer->kept.pieces;
        if (reducer->parts > 1) {
            fold_part(reducer, tile, part,
                      reducer->partial_totals + part * reducer->kept.count + tile.first);
        } else {
            _Alignas(MEMORY_ALIGNMENT) Total totals[MAX_TILE];
            fold_part(reducer, tile, part, totals);
            finish_tile(reducer, tile, totals);
        }
    }
}

/* The folded axes that lie inside all the kept ones, if both together make only a small block. */
static AxisSet short_inner_axes(const Reducer *reducer) {
    const Tensor *input = reducer->input;
    AxisSet inner = 0;
    int64_t count = reducer->kept.count;
    for (int axis = 0; axis < input->rank; axis++) {
        if (input->shape[axis] > 1 &&
            distance_of(input->strides[axis]) < distance_of(reducer->kept.strides[0])) {
            inner |= 1U << axis;
            count *= input->shape[axis];
        }
    }
    const bool repays = reducer->kept.count > 1 && count <= SMALL_BLOCK &&
                        tensor_count(input) >= FEWEST_STAGED_BLOCKS * count;
    return repays && !reducer->reduction->centres ? inner : 0;
}

/* Keeps those axes while the outer ones are folded, and then merges their totals. */
// NOLINTNEXTLINE(misc-no-recursion): once
static __attribute__((noinline)) Status reduce_outer_first(const Reducer *reducer, AxisSet inner) {
    Reduction outer = *reducer->reduction;
    outer.axes &= ~inner;
    outer.finish = FINISH_NOTHING;
    Total totals[2][SMALL_BLOCK];
    Tensor partial =
        reduce_result(reducer->input, outer.axes, fold_total_type(outer.fold, outer.type));
    partial.data = totals[0];
    TRY(reduce_into(reducer->call, &outer, reducer->input, &partial));
    const int64_t count = reducer->kept.count;
    const int64_t lists = tensor_count(&partial) / count;
    reducer->kernels->copy->plane(&(MapPlane){totals[1], count, 1},
                                  &(MapPlane){totals[0], 1, lists}, lists, count, sizeof(Total));
    reducer->kernels->reduce->merge(outer.fold, outer.type, totals[1], count, lists);
    finish_tile(reducer, (Piece){.length = count}, totals[1]);
    return ONNXRUN_OK;
}

// NOLINTNEXTLINE(misc-no-recursion)
Status reduce_into(const Call *call, const Reduction *reduction, const Tensor *input,
                   const Tensor *result) {
    Reducer reducer = {.call = call,
                       .kernels = call->runtime->kernels,
                       .reduction = reduction,
                       .input = input,
                       .result = result};
    plan_blocks(&reducer);
    if (reducer.kept.count == 0) {
        return ONNXRUN_OK;
    }
    if (reducer.folded.depth == 1 &&
        slices_suit(reduction, reducer.folded.count, reducer.kept.count)) {
        return slices_reduce(call, reduction, input, result, reducer.folded.strides[0]);
    }
    const AxisSet inner = reducer.folded.depth > 1 ? short_inner_axes(&reducer) : 0;
    if (inner) {
        return reduce_outer_first(&reducer, inner);
    }
    if (reducer.parts > 1) {
        reducer.partial_totals =
            call_temporary(call, reducer.parts * reducer.kept.count, sizeof(Total));
        if (!reducer.partial_totals) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
    }
    int64_t cost = reducer.kept.piece * loops_unit(&reducer.kept) *
                   divide_up(reducer.folded.count, reducer.parts);
    call_parallel(call, reducer.kept.pieces * reducer.parts, parallel_grain(cost / 2), fold_tiles,
                  &reducer);
    if (reducer.parts > 1) {
        reducer.kernels->reduce->merge(reduction->fold, reduction->type, reducer.partial_totals,
                                       reducer.kept.count, reducer.parts);
        finish_tile(&reducer, (Piece){.length = reducer.kept.count}, reducer.partial_totals);
    }
    return ONNXRUN_OK;
}

Status reduce_to_temporary(const Call *call, const Reduction *reduction, const Tensor *input,
                           Tensor *result) {
    *result = reduce_result(input, reduction->axes, reduction->type);
    result->data = call_temporary(call, tensor_count(result), type_size(result->type));
    return result->data ? reduce_into(call, reduction, input, result) : ONNXRUN_OUT_OF_MEMORY;
}
