/* The remap engine. The innermost axis that changes makes the rows; all inside it is one item. */
#include "engines/copy/remap.h"

#include <string.h>

#include "engines/copy/index.h"

/* Both are multiples of every element size. */
enum { PATTERN_BYTES = 1024, SHORT_FILL_BYTES = 32 };

/* A short row is permuted within vectors, if enough rows repay working out how. The elements of
 * narrower types take a whole lane, and only the widest vectors load them well. */
enum { LONGEST_PERMUTED_ROW = 2048, FEWEST_PERMUTED_ROWS = 16, LONGEST_PERMUTED_MIDDLE = 64 };

typedef struct Level {
    RemapAxis map;
    int64_t size;   /* of the output */
    int64_t stride; /* of the input, in bytes */
} Level;

typedef struct Remap {
    char *to;
    const char *from;
    int outer_count;
    Level levels[MAX_RANK + 1]; /* the outer ones, then the row */
    char pattern[PATTERN_BYTES];
    /* For short rows that are permuted within vectors. */
    const IndexKernels *permuter;
    RowPermutation permutation;
    int32_t starts[LONGEST_PERMUTED_ROW / 8];
    _Alignas(MEMORY_ALIGNMENT) int32_t sources[LONGEST_PERMUTED_ROW];
} Remap;

/* What a task has written ends at `done`. Filling is put off until the next copy, so that the end
 * of one row and the start of the next take one step. */
typedef struct Writer {
    const Remap *remap;
    char *done;
    const char *limit;
} Writer;

static inline void fill_up_to(Writer *writer, const char *end) {
    if (end - writer->done <= SHORT_FILL_BYTES &&
        writer->limit - writer->done >= SHORT_FILL_BYTES) {
        memcpy(writer->done, writer->remap->pattern, SHORT_FILL_BYTES);
        return;
    }
    for (char *at = writer->done; at < end; at += minimum(end - at, PATTERN_BYTES)) {
        /* Hiding the bound keeps GCC from inlining a slow string instruction. */
        volatile size_t bytes = minimum(end - at, PATTERN_BYTES);
        memcpy(at, writer->remap->pattern, bytes);
    }
}

/* Writes items `begin` up to `end` of the row that starts at `to`. */
static inline void write_row(Writer *writer, const Level *row, char *to, const char *from,
                             int64_t begin, int64_t end) {
    const RemapAxis *map = &row->map;
    int64_t item = row->stride;
    int64_t middle_begin = clamp(map->begin, begin, end);
    int64_t middle_end = clamp(map->end, begin, end);
    char *start = to + (map->sources ? begin : middle_begin) * item;
    if (writer->done < start) {
        fill_up_to(writer, start);
    }
    if (map->sources && begin < middle_begin) {
        gather_items(start, from, map->sources + begin, middle_begin - begin, item);
    }
    if (middle_begin < middle_end) {
        memcpy(to + middle_begin * item, from + (map->first + middle_begin - map->begin) * item,
               (middle_end - middle_begin) * item);
    }
    if (map->sources && middle_end < end) {
        gather_items(to + middle_end * item, from,
                     map->sources + middle_end - (map->end - map->begin), end - middle_end, item);
    }
    writer->done = to + (map->sources ? end : middle_end) * item;
}

/* Offsets are in bytes, and negative for the filler. */
static inline int64_t descend(int64_t offset, const Level *level, int64_t position) {
    const RemapAxis *map = &level->map;
    bool inside = position >= map->begin && position < map->end;
    if (offset < 0 || (!inside && !map->sources)) {
        return -1;
    }
    int64_t listed = position < map->begin ? position : position - (map->end - map->begin);
    return offset +
           (inside ? map->first + position - map->begin : map->sources[listed]) * level->stride;
}

/* A plane is all the rows along the innermost of the outer levels. */
static int64_t plane_offset(const Remap *remap, int64_t plane) {
    int64_t offset = 0;
    for (int depth = remap->outer_count - 2; depth >= 0; depth--) {
        offset = descend(offset, &remap->levels[depth], plane % remap->levels[depth].size);
        plane /= remap->levels[depth].size;
    }
    return offset;
}

static void remap_task(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Remap *remap = context;
    const Level row = remap->levels[remap->outer_count];
    const Level column = remap->levels[remap->outer_count - 1];
    int64_t row_bytes = row.size * row.stride;
    Writer writer = {remap, remap->to + begin * row.stride, remap->to + end * row.stride};
    int64_t plane = begin / row.size / column.size;
    int64_t position = begin / row.size % column.size;
    int64_t base = plane_offset(remap, plane);
    int64_t previous = -1;
    for (int64_t start = begin - begin % row.size; start < end; start += row.size, position++) {
        if (position == column.size) {
            position = 0;
            base = plane_offset(remap, ++plane);
        }
        int64_t offset = descend(base, &column, position);
        char *to = remap->to + start * row.stride;
        if (offset >= 0 && offset == previous && row.map.sources && start + row.size <= end) {
            memcpy(to, to - row_bytes, row_bytes);
            writer.done = to + row_bytes;
        } else if (offset >= 0) {
            write_row(&writer, &row, to, remap->from + offset, maximum(begin - start, 0),
                      minimum(end - start, row.size));
        }
        previous = start >= begin ? offset : -1;
    }
    fill_up_to(&writer, writer.limit);
}

/* Takes whole rows, none of which is filler. */
static void permuting_task(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Remap *remap = context;
    const Level column = remap->levels[remap->outer_count - 1];
    int64_t row_bytes = remap->permutation.count * remap->permutation.size;
    int64_t plane = begin / column.size;
    int64_t position = begin % column.size;
    int64_t base = plane_offset(remap, plane);
    int64_t offsets[POSITION_BLOCK];
    for (int64_t first = begin; first < end; first += POSITION_BLOCK) {
        int64_t rows = minimum(POSITION_BLOCK, end - first);
        for (int64_t row = 0; row < rows; row++, position++) {
            if (position == column.size) {
                position = 0;
                base = plane_offset(remap, ++plane);
            }
            offsets[row] = descend(base, &column, position);
        }
        remap->permuter->permute(remap->to + first * row_bytes, remap->from, offsets, rows,
                                 &remap->permutation);
    }
}

static bool is_unchanged(const RemapAxis *map, int64_t input_size, int64_t output_size) {
    return input_size == output_size && map->begin == 0 && map->end == output_size &&
           map->first == 0;
}

/* Neighbouring axes that do not change become one level. */
static void find_levels(Remap *remap, const Call *call, Layout layout, const RemapAxis *axes) {
    const Tensor *input = call->inputs[0];
    const Tensor *output = call->outputs[0];
    Level inside_out[MAX_RANK + 1];
    int count = 0;
    int64_t stride = type_size(input->type);
    bool merging = false;
    for (int depth = input->rank - 1; depth >= 0; depth--) {
        int axis = layout_axis(layout, input->rank, depth);
        int64_t size = output->shape[axis];
        bool unchanged = is_unchanged(&axes[axis], input->shape[axis], size);
        if (unchanged && merging) {
            inside_out[count - 1].size *= size;
            inside_out[count - 1].map.end *= size;
        } else if (!unchanged || count > 0) {
            inside_out[count++] = (Level){axes[axis], size, stride};
            merging = unchanged;
        }
        stride *= input->shape[axis];
    }
    if (count == 0) {
        inside_out[count++] = (Level){remap_unchanged(tensor_count(input)), tensor_count(input),
                                      type_size(input->type)};
    }
    if (count == 1) {
        inside_out[count++] = (Level){remap_unchanged(1), 1, 0};
    }
    remap->outer_count = count - 1;
    for (int depth = 0; depth < count; depth++) {
        remap->levels[depth] = inside_out[count - 1 - depth];
    }
}

/* False if some vector of a row would read from more than so many `vectors`. */
static bool tabulate_row(Remap *remap, int64_t lanes, int vectors) {
    Level row = remap->levels[remap->outer_count];
    int64_t size = row.stride;
    row.stride = 1;
    int64_t length = 0;
    for (int64_t at = 0; at < row.size; at++) {
        length = maximum(length, descend(0, &row, at) + 1);
    }
    int64_t reach = minimum(length, vectors * lanes);
    int64_t count = minimum(row.size, lanes);
    remap->permutation = (RowPermutation){size, row.size, reach, remap->starts, remap->sources};
    bool fits = length <= INT32_MAX;
    for (int64_t next = 0; fits && next < row.size; next += lanes) {
        int64_t first = minimum(next, row.size - count);
        int64_t start = length - reach;
        for (int64_t lane = 0; lane < count; lane++) {
            start = minimum(start, descend(0, &row, first + lane));
        }
        remap->starts[next / lanes] = (int32_t)start;
        for (int64_t lane = 0; lane < lanes; lane++) {
            int64_t source = descend(0, &row, first + minimum(lane, count - 1)) - start;
            remap->sources[next + lane] = (int32_t)source;
            fits &= source < reach;
        }
    }
    return fits;
}

static bool permutes_rows(Remap *remap, const Kernels *kernels, int64_t bytes) {
    const Level *row = &remap->levels[remap->outer_count];
    bool fits_lanes = row->stride == 4 || (row->stride <= 2 && kernels->lanes == 16);
    bool has_filler = false;
    for (const Level *level = remap->levels; level <= row; level++) {
        has_filler |= !level->map.sources && (level->map.begin > 0 || level->map.end < level->size);
    }
    return kernels->index->permute && row->map.sources && fits_lanes && !has_filler &&
           row->size <= LONGEST_PERMUTED_ROW &&
           row->map.end - row->map.begin <= LONGEST_PERMUTED_MIDDLE &&
           bytes >= FEWEST_PERMUTED_ROWS * row->size * row->stride &&
           (tabulate_row(remap, kernels->lanes, 1) || tabulate_row(remap, kernels->lanes, 2));
}

void remap_run(const Call *call, Layout layout, const RemapAxis *axes, const void *filler) {
    const Tensor *output = call->outputs[0];
    int64_t element_size = type_size(output->type);
    Remap remap;
    remap.to = output->data;
    remap.from = call->inputs[0]->data;
    memcpy(remap.pattern, filler ? filler : zero_element(output->type), element_size);
    for (int64_t filled = element_size; filled < PATTERN_BYTES; filled *= 2) {
        memcpy(remap.pattern + filled, remap.pattern, filled);
    }
    if (tensor_count(call->inputs[0]) == 0) {
        Writer writer = {&remap, remap.to, remap.to + tensor_bytes(output)};
        fill_up_to(&writer, writer.limit);
        return;
    }
    find_levels(&remap, call, layout, axes);
    const Kernels *kernels = call->runtime->kernels;
    if (permutes_rows(&remap, kernels, tensor_bytes(output))) {
        int64_t width = remap.permutation.count;
        remap.permuter = kernels->index;
        call_parallel(call, tensor_bytes(output) / remap.permutation.size / width,
                      parallel_grain(width / 2), permuting_task, &remap);
        return;
    }
    int64_t item_bytes = remap.levels[remap.outer_count].stride;
    call_parallel(call, tensor_bytes(output) / item_bytes, parallel_grain(1 + item_bytes / 8),
                  remap_task, &remap);
}

Layout keep_layout(Call *call, Layout *wanted) {
    const Tensor *input = call->inputs[0];
    bool channels_last = input->rank > 2 && input->shape[1] > 1 && input->strides[1] == 1 &&
                         !tensor_has_layout(input, LAYOUT_DENSE);
    wanted[0] = channels_last ? LAYOUT_CHANNELS_LAST : LAYOUT_DENSE;
    tensor_set_layout(call->outputs[0], wanted[0]);
    return wanted[0];
}

const void *zero_element(DataType type) {
    static const String empty = {"", 0};
    static const double zeros[2] = {0};
    return type == ONNXRUN_STRING ? (const void *)&empty : zeros;
}
