/* Copies planes: by rows where they are adjacent, through registers where they are transposed. */
#include "kernels/copy/copy.h"

#include "base/arithmetic.h"
#include "kernels/isa/bytes.h"
#include "kernels/isa/lanewise.h"
#include "kernels/vector/transpose.h"

enum {
    LONG_RUN_BYTES = 512,
    /* From here on the C library's memcpy, which may use a string instruction, is as fast. */
    LIBRARY_BYTES = VECTOR_BYTES > 16 ? 4096 : 1024,
    /* Repeating a pattern reads back no more than this, which stays in the first-level cache. */
    PATTERN_BYTES = 4096,
    /* Up to this many channels are interleaved by permutations instead of a square transposition.
     */
    FEW_CHANNELS = 4,
    LONGEST_PICKED_STRIDE = 12, /* in words */
    /* Of a column, in rows that are read again for the next, and so must stay in cache. */
    SWAPPED_BYTES = 1024,
};

/* Copies between `piece` and 2 * `piece` bytes, as two moves of fixed size that may overlap. */
KERNEL_INLINE void move_ends(char *to, const char *from, int64_t bytes, int piece) {
    memcpy(to, from, piece);
    memcpy(to + bytes - piece, from + bytes - piece, piece);
}

/* Stores that straddle cache lines would take twice as long. */
KERNEL_OUTLINED void move_long_run(char *to, const char *from, int64_t bytes) {
    if (bytes >= LIBRARY_BYTES) {
        memcpy(to, from, bytes);
        return;
    }
    vector_store(to, vector_load(from));
    for (int64_t offset = VECTOR_BYTES - (int64_t)((uintptr_t)to % VECTOR_BYTES);
         offset < bytes - VECTOR_BYTES; offset += VECTOR_BYTES) {
        vector_store(to + offset, vector_load(from + offset));
    }
    vector_store(to + bytes - VECTOR_BYTES, vector_load(from + bytes - VECTOR_BYTES));
}

KERNEL_INLINE void move_bytes(char *to, const char *from, int64_t bytes) {
    if (bytes >= LONG_RUN_BYTES) {
        move_long_run(to, from, bytes);
    } else if (bytes >= VECTOR_BYTES) {
        for (int64_t offset = 0; offset < bytes - VECTOR_BYTES; offset += VECTOR_BYTES) {
            vector_store(to + offset, vector_load(from + offset));
        }
        vector_store(to + bytes - VECTOR_BYTES, vector_load(from + bytes - VECTOR_BYTES));
    } else if (bytes >= 32) {
        move_ends(to, from, bytes, 32);
    } else if (bytes >= 16) {
        move_ends(to, from, bytes, 16);
    } else if (bytes >= 8) {
        move_ends(to, from, bytes, 8);
    } else if (bytes >= 4) {
        move_ends(to, from, bytes, 4);
    } else if (bytes >= 2) {
        move_ends(to, from, bytes, 2);
    } else if (bytes == 1) {
        *to = *from;
    }
}

KERNEL_INLINE void move_rows_as(MapPlane to, MapPlane from, int64_t rows, int64_t bytes,
                                int64_t size, int piece) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = plane_from(to, row, 0, size).data;
        const char *source = plane_from(from, row, 0, size).data;
        piece ? move_ends(target, source, bytes, piece) : move_bytes(target, source, bytes);
    }
}

/* For short rows, choosing the pieces would take longer than moving them. */
static void move_rows(MapPlane to, MapPlane from, int64_t rows, int64_t columns, int64_t size) {
    int64_t bytes = columns * size;
    if (bytes > 64 || bytes < 2) {
        move_rows_as(to, from, rows, bytes, size, 0);
    } else if (bytes >= 32) {
        move_rows_as(to, from, rows, bytes, size, 32);
    } else if (bytes >= 16) {
        move_rows_as(to, from, rows, bytes, size, 16);
    } else if (bytes >= 8) {
        move_rows_as(to, from, rows, bytes, size, 8);
    } else if (bytes >= 4) {
        move_rows_as(to, from, rows, bytes, size, 4);
    } else {
        move_rows_as(to, from, rows, bytes, size, 2);
    }
}

/* Fills `bytes` with copies of a pattern, by doubling what is there already. */
static void repeat_pattern(char *to, int64_t bytes, const char *pattern, int64_t period) {
    move_bytes(to, pattern, period);
    for (int64_t done = period; done < bytes;) {
        int64_t piece = minimum(period, bytes - done);
        move_bytes(to + done, to, piece);
        done += piece;
        period = done <= PATTERN_BYTES ? done : period;
    }
}

/* Each row is one element, repeated. In a dense plane a short row may spill into the rows after
 * it, which are written later. */
KERNEL_INLINE void fill_rows(MapPlane to, MapPlane from, int64_t rows, int64_t columns, int size) {
    int64_t bytes = columns * size;
    for (int64_t row = 0; row < rows; row++) {
        char *target = plane_from(to, row, 0, size).data;
        Vector repeated = element_repeated(size, plane_from(from, row, 0, size).data);
        if (bytes >= VECTOR_BYTES) {
            for (int64_t offset = 0; offset < bytes - VECTOR_BYTES; offset += VECTOR_BYTES) {
                vector_store(target + offset, repeated);
            }
            vector_store(target + bytes - VECTOR_BYTES, repeated);
        } else if (to.row_stride == columns && (rows - row) * bytes >= VECTOR_BYTES) {
            vector_store(target, repeated);
        } else {
            for (int64_t offset = 0; offset < bytes; offset += size) {
                memcpy(target + offset, &repeated, minimum(size, 8));
            }
        }
    }
}

KERNEL_INLINE void move_each(MapPlane to, MapPlane from, int64_t rows, int64_t columns, int size) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            memcpy(plane_from(to, row, column, size).data, plane_from(from, row, column, size).data,
                   size);
        }
    }
}

/* An element of eight bytes takes two lanes, and every other vector of the square. Neither `rows`
 * nor `columns` exceeds the constant `side`, so the compiler drops the shuffles for the rest. */
KERNEL_INLINE void transpose_square(MapPlane to, MapPlane from, int rows, int columns, int side,
                                    int size) {
    const int span = size == 8 ? 2 : 1;
    Vector square[LANES] = {0};
    UNROLLED
    for (int column = 0; column < side; column++) {
        /* Lanes past the last column repeat it, and are not stored. */
        const void *source = plane_from(from, 0, minimum(column, columns - 1), size).data;
        square[column * span] = (Vector)elements_load_first(size / span, source, rows * span);
    }
    span == 2 ? vectors_transpose_pairs(square) : vectors_transpose(square);
    UNROLLED
    for (int row = 0; row < side; row++) {
        if (row < rows && size == 4 && side < LANES && columns == side) {
            /* A masked store would span two cache lines half of the time. */
            memcpy(plane_from(to, row, 0, size).data, &square[row * span], (size_t)side * size);
        } else if (row < rows) {
            elements_store_first(size / span, plane_from(to, row, 0, size).data,
                                 (IntVector)square[row * span], columns * span);
        }
    }
}

/* For a plane with at least LANES rows and columns. The last squares overlap their neighbours. */
KERNEL_INLINE void transpose_large(MapPlane to, MapPlane from, int64_t rows, int64_t columns,
                                   int size) {
    for (int64_t next_row = 0; next_row < rows; next_row += LANES) {
        int64_t row = minimum(next_row, rows - LANES);
        for (int64_t next_column = 0; next_column < columns; next_column += LANES) {
            int64_t column = minimum(next_column, columns - LANES);
            transpose_square(plane_from(to, row, column, size), plane_from(from, row, column, size),
                             LANES, LANES, LANES, size);
        }
    }
}

KERNEL_INLINE void transpose_thin(MapPlane to, MapPlane from, int64_t rows, int64_t columns,
                                  int size) {
    const int side = size == 8 ? LANES / 2 : LANES;
    if (side >= 16 && maximum(rows, columns) <= side / 2) {
        transpose_square(to, from, (int)rows, (int)columns, side / 2, size);
        return;
    }
    for (int64_t row = 0; row < rows; row += side) {
        for (int64_t column = 0; column < columns; column += side) {
            transpose_square(plane_from(to, row, column, size), plane_from(from, row, column, size),
                             (int)minimum(side, rows - row), (int)minimum(side, columns - column),
                             side, size);
        }
    }
}

/* Elements of one and two bytes would waste most of a lane. They are transposed in squares whose
 * rows have 16 bytes, by the interleaving shuffles that every instruction set has for those. */
enum { PACKED_BYTES = 16 };

typedef uint8_t Packed __attribute__((vector_size(PACKED_BYTES)));

/* Interleaves the elements of `a` and `b` that start at byte `first` of each. */
#define ZIPPED_1(byte, first) ((first) + (byte) / 2 + (byte) % 2 * PACKED_BYTES)
#define ZIPPED_2(byte, first)                                                                      \
    ((first) + (byte) / 4 * 2 + (byte) % 2 + (byte) / 2 % 2 * PACKED_BYTES)
#define EACH_BYTE(formula, first)                                                                  \
    FOUR_LANES(formula, 0, first), FOUR_LANES(formula, 4, first), FOUR_LANES(formula, 8, first),   \
        FOUR_LANES(formula, 12, first)
#ifdef __clang__
#define ZIP(a, b, formula, first) __builtin_shufflevector(a, b, EACH_BYTE(formula, first))
#else
#define ZIP(a, b, formula, first) __builtin_shuffle(a, b, (Packed){EACH_BYTE(formula, first)})
#endif

/* Loads whole rows of the square, but stores only `rows` of the transposed one, which are more than
 * FEW_CHANNELS. */
KERNEL_INLINE void transpose_packed_square(MapPlane to, MapPlane from, int64_t rows, int size) {
    const int side = PACKED_BYTES / size;
    Packed square[2][PACKED_BYTES];
    UNROLLED
    for (int column = 0; column < side; column++) {
        memcpy(&square[0][column], plane_from(from, 0, column, size).data, PACKED_BYTES);
    }
    const int rounds = size == 1 ? 4 : 3;
    UNROLLED
    for (int round = 0; round < rounds; round++) {
        UNROLLED
        for (int pair = 0; pair < side / 2; pair++) {
            Packed a = square[round % 2][pair];
            Packed b = square[round % 2][pair + side / 2];
            Packed *zipped = &square[!(round % 2)][2 * pair];
            zipped[0] = size == 1 ? ZIP(a, b, ZIPPED_1, 0) : ZIP(a, b, ZIPPED_2, 0);
            zipped[1] = size == 1 ? ZIP(a, b, ZIPPED_1, 8) : ZIP(a, b, ZIPPED_2, 8);
        }
    }
    UNROLLED
    for (int row = 0; row < side; row++) {
        if (row <= FEW_CHANNELS || row < rows) {
            memcpy(plane_from(to, row, 0, size).data, &square[rounds % 2][row], PACKED_BYTES);
        }
    }
}

/* There are enough columns for a square. The last squares overlap their neighbours. With fewer
 * rows than a square has, loads reach into the columns that follow. */
KERNEL_INLINE void transpose_packed(MapPlane to, MapPlane from, int64_t rows, int64_t columns,
                                    int size) {
    const int side = PACKED_BYTES / size;
    for (int64_t next_row = 0; next_row < rows; next_row += side) {
        int64_t row = clamp(rows - side, 0, next_row);
        for (int64_t next_column = 0; next_column < columns; next_column += side) {
            int64_t column = minimum(next_column, columns - side);
            transpose_packed_square(plane_from(to, row, column, size),
                                    plane_from(from, row, column, size), minimum(rows, side), size);
        }
    }
}

/* Moves LANES pixels at a time between a few separate channels and their interleaved form: each
 * vector that is stored takes some lanes from each that was loaded. The last step may overlap. */
KERNEL_INLINE void reshuffle_channels(MapPlane to, MapPlane from, int64_t pixels, int channels,
                                      bool interleave, int size) {
    for (int64_t next = 0; next < pixels; next += LANES) {
        int64_t pixel = minimum(next, pixels - LANES);
        Vector loaded[FEW_CHANNELS];
        UNROLLED
        for (int index = 0; index < channels; index++) {
            int64_t offset =
                interleave ? pixel + index * from.column_stride : pixel * channels + index * LANES;
            loaded[index] =
                (Vector)elements_load_first(size, (char *)from.data + offset * size, LANES);
        }
        UNROLLED
        for (int stored = 0; stored < channels; stored++) {
            IntVector position = vector_lane_numbers() + stored * LANES;
            IntVector sources = interleave ? position % channels * LANES + position / channels
                                           : vector_lane_numbers() * channels + stored;
            Vector result = vector_permute(loaded[0], sources);
            UNROLLED
            for (int index = 1; index < channels; index++) {
                result = vector_select(sources >= index * LANES,
                                       vector_permute(loaded[index], sources), result);
            }
            int64_t offset =
                interleave ? pixel * channels + stored * LANES : pixel + stored * to.row_stride;
            elements_store_first(size, (char *)to.data + offset * size, (IntVector)result, LANES);
        }
    }
}

/* With a constant count, the permutations are constants too. */
KERNEL_INLINE void reshuffle(MapPlane to, MapPlane from, int64_t pixels, int64_t channels,
                             bool interleave, int size) {
    UNROLLED
    for (int count = 2; count <= FEW_CHANNELS; count++) {
        if (channels == count) {
            reshuffle_channels(to, from, pixels, count, interleave, size);
        }
    }
}

/* Gathers each row from a few pairs of vectors, and returns how many columns that did. An element
 * has one or two `words`. The last columns are left, since their vectors would reach past the row.
 */
KERNEL_OUTLINED int64_t pick_columns(MapPlane to, MapPlane from, int64_t rows, int64_t columns,
                                     int words) {
    const int stride = (int)from.column_stride;
    const IntVector parts = vector_lane_numbers() & (words - 1);
    const IntVector sources = (vector_lane_numbers() - parts) * stride + parts;
    const int64_t end = (columns - 1) * words / LANES * LANES;
    for (int64_t row = 0; row < rows; row++) {
        float *target = (float *)to.data + row * to.row_stride * words;
        const float *source = (const float *)from.data + row * from.row_stride * words;
        for (int64_t done = 0; done < end; done += LANES, source += stride * LANES) {
            Vector picked = vector_permute(vector_load(source + (stride - 1) * LANES), sources);
            for (int first = 0; first < (stride - 1) * LANES; first += 2 * LANES) {
                const Vector pair = vector_permute_two(
                    vector_load(source + first), vector_load(source + first + LANES), sources);
                picked = vector_where_below(sources - first, 2 * LANES, pair, picked);
            }
            vector_store(target + done, picked);
        }
    }
    return end / words;
}

static MapPlane transposed(MapPlane plane) {
    return (MapPlane){plane.data, plane.column_stride, plane.row_stride};
}

/* For planes whose rows are not adjacent in both. */
KERNEL_INLINE void move_scattered(MapPlane to, MapPlane from, int64_t rows, int64_t columns,
                                  int size) {
    if (size <= 8 && to.column_stride == 1 && from.column_stride == 0) {
        fill_rows(to, from, rows, columns, size);
        return;
    }
    bool transposes = size <= 8 && to.column_stride == 1 && from.row_stride == 1;
    const int side = PACKED_BYTES / size;
    int64_t spared = rows >= side ? 0 : side / FEW_CHANNELS; /* for the loads that reach on */
    if (transposes && size <= 2 && columns >= side + spared &&
        (rows >= side || (rows > FEW_CHANNELS && from.column_stride == rows))) {
        transpose_packed(to, from, rows, columns - spared, size);
        to = plane_from(to, 0, columns - spared, size);
        from = plane_from(from, 0, columns - spared, size);
        columns = spared;
        transposes = false;
    }
    if (transposes && size != 2 && size <= 4 && rows >= LANES && columns >= LANES) {
        transpose_large(to, from, rows, columns, size);
        return;
    }
    bool permutes = VECTOR_BYTES > 16 && transposes && size <= 4 && minimum(rows, columns) > 1 &&
                    maximum(rows, columns) >= LANES;
    if (permutes && columns <= FEW_CHANNELS && to.row_stride == columns) {
        reshuffle(to, from, rows, columns, true, size);
        return;
    }
    if (permutes && rows <= FEW_CHANNELS && from.column_stride == rows) {
        reshuffle(to, from, columns, rows, false, size);
        return;
    }
    if (LANES == 16 && (size == 4 || size == 8) && to.column_stride == 1 && columns > 2 * LANES &&
        from.column_stride > 1 && from.column_stride * size <= 4 * LONGEST_PICKED_STRIDE &&
        (!transposes || rows < (size == 4 ? 8 : FEW_CHANNELS + 1))) {
        const int64_t done = pick_columns(to, from, rows, columns, size / 4);
        to = plane_from(to, 0, done, size);
        from = plane_from(from, 0, done, size);
        columns -= done;
    }
    /* Only the widest vectors have partial loads and stores of single bytes. */
    bool has_partials = size == 4 || VECTOR_BYTES > (size == 8 ? 16 : 32);
    if (transposes && has_partials && minimum(rows, columns) > FEW_CHANNELS) {
        transpose_thin(to, from, rows, columns, size);
        return;
    }
    if (VECTOR_BYTES > 16 && size <= (LANES == 16 ? 2 : 4) && to.column_stride == 1 &&
        from.column_stride == 2 && columns >= VECTOR_BYTES) {
        /* With constant strides, the compiler vectorises it. */
        move_each((MapPlane){to.data, to.row_stride, 1}, (MapPlane){from.data, from.row_stride, 2},
                  rows, columns, size);
        return;
    }
    const bool swaps = columns < 8 && rows > columns;
    for (int64_t row = 0, some = 0; row < rows; row += some) {
        some = swaps ? minimum(rows - row, SWAPPED_BYTES / size) : rows;
        const MapPlane parts[] = {plane_from(to, row, 0, size), plane_from(from, row, 0, size)};
        move_each(swaps ? transposed(parts[0]) : parts[0], swaps ? transposed(parts[1]) : parts[1],
                  swaps ? columns : some, swaps ? some : columns, size);
    }
}

static void copy_plane(const MapPlane *to, const MapPlane *from, int64_t rows, int64_t columns,
                       int64_t size) {
    if ((to->column_stride != 1 || columns == 1) && to->row_stride == 1 && rows > 1) {
        MapPlane swapped[] = {transposed(*to), transposed(*from)};
        copy_plane(&swapped[0], &swapped[1], columns, rows, size);
    } else if (to->column_stride == 1 && from->column_stride == 1) {
        if (rows > FEW_CHANNELS && to->row_stride == columns && from->row_stride == 0 &&
            columns * size < LONG_RUN_BYTES) {
            repeat_pattern(to->data, rows * columns * size, from->data, columns * size);
        } else {
            move_rows(*to, *from, rows, columns, size);
        }
    } else if (size == 4) {
        move_scattered(*to, *from, rows, columns, 4);
    } else if (size == 2) {
        move_scattered(*to, *from, rows, columns, 2);
    } else if (size == 1) {
        move_scattered(*to, *from, rows, columns, 1);
    } else if (size == 8) {
        move_scattered(*to, *from, rows, columns, 8);
    } else {
        move_scattered(*to, *from, rows, columns, 16);
    }
}

static void stream_bytes(void *to, const void *from, int64_t bytes) {
    int64_t offset = minimum(bytes, (int64_t)(-(uintptr_t)to % VECTOR_BYTES));
    move_bytes(to, from, offset);
    for (; offset + VECTOR_BYTES <= bytes; offset += VECTOR_BYTES) {
        vector_stream((char *)to + offset, vector_load((const char *)from + offset));
    }
    move_bytes((char *)to + offset, (const char *)from + offset, bytes - offset);
}

static void end_streaming(void) { vector_stream_fence(); }

const CopyKernels KERNEL_NAME(copy_kernels) = {
    .plane = copy_plane,
    .stream = stream_bytes,
    .end_streaming = end_streaming,
};
