/* Column-major to row-major order, a tile at a time.
 *
 * The axes are split in two groups. The leading ones, adjacent in the source, number the rows of a
 * matrix; the trailing ones, adjacent in the result, number its columns. Both sides of a tile are
 * then runs of adjacent elements, however short the first and the last axis are. */
#include <string.h>

#include "formats/array.h"

enum { TILE = 64 };

typedef struct Transposition {
    const int64_t *shape;
    int split, rank;
    size_t rows, columns, element_size;
    const char *from;
    char *to, *tile;
} Transposition;

/* The index with its digits reversed, where the lowest digit counts along axis `first`. */
static size_t reverse_digits(size_t index, const int64_t *shape, int first, int last) {
    size_t reversed = 0;
    for (int axis = first; axis != last; axis += first < last ? 1 : -1) {
        reversed = (reversed + index % shape[axis]) * shape[axis + (first < last ? 1 : -1)];
        index /= shape[axis];
    }
    return reversed + index;
}

__attribute__((always_inline)) static inline void gather_row(char *to, const char *tile,
                                                             size_t count, size_t size) {
    for (size_t column = 0; column < count; column++) {
        memcpy(to + column * size, tile + column * TILE * size, size);
    }
}

/* A constant size turns each memcpy into one move. */
static void write_row(char *to, const char *tile, size_t count, size_t size) {
    switch (size) {
    case 1:
        gather_row(to, tile, count, 1);
        break;
    case 2:
        gather_row(to, tile, count, 2);
        break;
    case 4:
        gather_row(to, tile, count, 4);
        break;
    case 8:
        gather_row(to, tile, count, 8);
        break;
    default:
        gather_row(to, tile, count, size);
    }
}

static void transpose_band(const Transposition *job, size_t first_row) {
    size_t size = job->element_size;
    size_t rows = job->rows - first_row < TILE ? job->rows - first_row : TILE;
    char *row_starts[TILE];
    for (size_t row = 0; row < rows; row++) {
        size_t place = reverse_digits(first_row + row, job->shape, 0, job->split - 1);
        row_starts[row] = job->to + place * job->columns * size;
    }
    for (size_t first = 0; first < job->columns; first += TILE) {
        size_t columns = job->columns - first < TILE ? job->columns - first : TILE;
        for (size_t column = 0; column < columns; column++) {
            size_t place = reverse_digits(first + column, job->shape, job->rank - 1, job->split);
            memcpy(job->tile + column * TILE * size,
                   job->from + (place * job->rows + first_row) * size, rows * size);
        }
        for (size_t row = 0; row < rows; row++) {
            write_row(row_starts[row] + first * size, job->tile + row * size, columns, size);
        }
    }
}

bool array_from_fortran_order(Scope *scope, onnxrun_value *value) {
    size_t count = element_count(value);
    if (value->rank < 2 || count == 0) {
        return true;
    }
    Transposition job = {.shape = value->shape,
                         .split = 1,
                         .rank = value->rank,
                         .rows = value->shape[0],
                         .element_size = onnxrun_type_size(value->type),
                         .from = value->data};
    while (job.split < job.rank - 1 && job.rows < TILE &&
           count / (job.rows * job.shape[job.split]) > job.rows) {
        job.rows *= job.shape[job.split++];
    }
    job.columns = count / job.rows;
    job.tile = scope_allocate(scope, (size_t)TILE * TILE, job.element_size);
    job.to = scope_reserve(scope, count, job.element_size);
    REQUIRE(job.to);
    for (size_t row = 0; row < job.rows; row += TILE) {
        transpose_band(&job, row);
    }
    value->data = job.to;
    return true;
}
