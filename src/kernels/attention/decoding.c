/* Both products take a block of keys through all rows before they go on, so each key comes from
 * memory once, and the keys that follow are prefetched meanwhile. In a long stretch, a block's keys
 * lie far apart if the processor reads memory faster in several streams than in one. */
#include "kernels/attention/decoding.h"

#include "base/arithmetic.h"
#include "kernels/vector/lanes.h"
#include "kernels/vector/streams.h"
#include "kernels/vector/transpose.h"

enum {
/* Rows in a tile, which with NR fill the registers. Generic vectors are not worth that code. */
#ifdef KERNELS_GENERIC
    MR = 1,
#else
    MR = VECTOR_REGISTERS == 32 ? 4 : 3,
#endif
    NR = 4, /* its keys when scoring, and its vectors of features when mixing */
    /* A block stays in the first-level cache while all rows use it. It has a key of each stream,
     * or adjacent keys of about so many bytes. */
    STREAMS = 8,
    BLOCK_BYTES = 8192,
    PREFETCH_BYTES = 4096, /* of all streams together */
    SHORTEST_STREAM_BYTES = 16 * 1024,
};

/* `count` keys, `step` apart. */
typedef struct Keys {
    int64_t first, step, count;
    int64_t ahead; /* how many bytes after each to prefetch */
    int64_t lead;  /* and how many more for each earlier row */
} Keys;

KERNEL_INLINE const char *row_of(onnxrun_type type, const CacheProduct *product, int64_t key) {
    return (const char *)product->cache + key * product->cache_stride * float_size(type);
}

KERNEL_INLINE bool starts_line(onnxrun_type type, int64_t feature) {
    return feature * float_size(type) % CACHE_LINE == 0;
}

#define ADD_HALVES(a, b, side)                                                                     \
    (VECTOR_SHUFFLE(a, b, UPPER_LANE, side) + VECTOR_SHUFFLE(a, b, LOWER_LANE, side))

/* Lane i, of the first four, is the sum of the lanes of sums[i]. */
KERNEL_INLINE Vector sum_each(const Vector sums[NR]) {
    Vector first = ADD_HALVES(sums[0], sums[1], 1);
    Vector second = ADD_HALVES(sums[2], sums[3], 1);
    Vector all = ADD_HALVES(first, second, 2);
    UNROLLED
    for (int bit = 2; bit < LANE_BITS; bit++) {
        all += vector_swap_lanes(all, 1 << bit);
    }
    return all;
}

KERNEL_INLINE void add_products(onnxrun_type type, int rows, Vector sums[MR][NR],
                                const float *queries, int64_t features, const char *const keys[NR],
                                int64_t feature, int lanes) {
    Vector x[MR];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        x[row] = vector_load_first(queries + row * features + feature, lanes);
    }
    UNROLLED
    for (int key = 0; key < NR; key++) {
        Vector y = vector_load_as(type, keys[key], feature, lanes);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            sums[row][key] = vector_multiply_add(x[row], y, sums[row][key]);
        }
    }
}

/* NR keys, `step` apart. */
KERNEL_INLINE void score_tile(onnxrun_type type, int rows, const CacheProduct *product,
                              int64_t first_row, int64_t first_key, int64_t step, int64_t ahead) {
    int64_t features = product->features;
    const float *queries = product->vectors + first_row * features;
    const char *keys[NR];
    UNROLLED
    for (int key = 0; key < NR; key++) {
        keys[key] = row_of(type, product, first_key + key * step);
        for (int64_t line = 0; step != 1 && !first_row && line < features * float_size(type);
             line += CACHE_LINE) {
            __builtin_prefetch(keys[key] + ahead + line);
        }
    }
    Vector sums[MR][NR] = {0};
    int64_t feature = 0;
    /* Adjacent keys are prefetched on the way, in the order of memory. */
    const char *later = keys[0] + (step == 1 ? ahead : 0);
    for (; feature + LANES <= features; feature += LANES, later += NR * LANES * float_size(type)) {
        UNROLLED
        for (int line = 0; line < NR * LANES * float_size(type); line += CACHE_LINE) {
            __builtin_prefetch(later + line);
        }
        add_products(type, rows, sums, queries, features, keys, feature, LANES);
    }
    if (rows == 1 && feature < features) {
        add_products(type, rows, sums, queries, features, keys, feature, (int)(features - feature));
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        Vector scores = sum_each(sums[row]);
        float *to = product->scores + (first_row + row) * product->score_stride + first_key;
        if (step == 1) {
            memcpy(to, &scores, NR * sizeof(float));
            continue;
        }
        UNROLLED
        for (int key = 0; key < NR; key++) {
            to[key * step] = scores[key];
        }
    }
}

KERNEL_INLINE void mix_tile(onnxrun_type type, int rows, int vectors, int lanes,
                            const CacheProduct *product, int64_t first_row, Keys block,
                            int64_t feature) {
    float *to = product->vectors + first_row * product->features + feature;
    const float *weights = product->scores + first_row * product->score_stride;
    Vector sums[MR][NR] = {0};
    UNROLLED
    for (int index = 0; index < rows * vectors; index++) {
        sums[index / vectors][index % vectors] = vector_load_first(
            to + index / vectors * product->features + index % vectors * LANES, lanes);
    }
    /* The tiles of adjacent keys go down their columns, but prefetch in the order of memory. */
    const bool is_adjacent = block.step == 1;
    const char *later = row_of(type, product, block.first) +
                        (first_row && !is_adjacent ? 0 : block.ahead) +
                        feature * (is_adjacent ? block.count : 1) * float_size(type);
    const int64_t later_step =
        (is_adjacent ? vectors * LANES : block.step * product->cache_stride) * float_size(type);
    int64_t key = block.first;
    do {
        const char *values = row_of(type, product, key) + feature * float_size(type);
        Vector x[MR];
        UNROLLED
        for (int row = 0; row < rows; row++) {
            x[row] = vector_splat(weights[row * product->score_stride + key]);
        }
        UNROLLED
        for (int index = 0; index < vectors; index++) {
            if (starts_line(type, index * LANES)) {
                __builtin_prefetch(later + index * LANES * float_size(type));
            }
            Vector y = vector_load_as(type, values, index * LANES, lanes);
            UNROLLED
            for (int row = 0; row < rows; row++) {
                sums[row][index] = vector_multiply_add(x[row], y, sums[row][index]);
            }
        }
        key += block.step;
        later += later_step;
    } while (--block.count > 0);
    UNROLLED
    for (int index = 0; index < rows * vectors; index++) {
        vector_store_first(to + index / vectors * product->features + index % vectors * LANES,
                           sums[index / vectors][index % vectors], lanes);
    }
}

/* The last tile overlaps the one before. Too few keys for that go one at a time. */
KERNEL_INLINE void score_block(onnxrun_type type, int rows, const CacheProduct *product,
                               int64_t first_row, Keys block) {
    const int64_t size = block.count < NR ? 1 : NR;
    for (int64_t done = 0; done < block.count; done += size) {
        score_tile(type, rows, product, first_row,
                   block.first + minimum(done, block.count - size) * block.step,
                   size == 1 ? 0 : block.step, block.ahead);
    }
}

KERNEL_INLINE void mix_block(onnxrun_type type, int rows, const CacheProduct *product,
                             int64_t first_row, Keys block) {
    int64_t feature = 0;
    for (; feature + NR * LANES <= product->features; feature += NR * LANES) {
        mix_tile(type, rows, NR, LANES, product, first_row, block, feature);
    }
    for (; feature < product->features; feature += LANES) {
        int lanes = rows == 1 ? (int)minimum(product->features - feature, LANES) : LANES;
        mix_tile(type, rows, 1, lanes, product, first_row, block, feature);
    }
}

KERNEL_INLINE void run_block(onnxrun_type type, int rows, bool mixes, const CacheProduct *product,
                             int64_t first_row, Keys block) {
    /* Each tile of rows prefetches a little further, so that memory is never idle for long. */
    block.ahead += first_row * block.lead;
    if (mixes) {
        mix_block(type, rows, product, first_row, block);
    } else {
        score_block(type, rows, product, first_row, block);
    }
}

/* A tile of one row has too few sums to hide their latency, so none is left over. But only that
 * tile has the code for a last, partial vector of features. */
KERNEL_INLINE int64_t tile_rows(const CacheProduct *product, int64_t left) {
    return product->features % LANES ? 1 : left == MR + 1 && MR > 1 ? MR - 1 : minimum(left, MR);
}

/* Its `step` is 1 unless it takes a key from each of several streams. */
static Keys first_block(const CacheProduct *product) {
    const int64_t key_bytes = maximum(product->features * float_size(product->type), 1);
    if (!reads_several_streams()) {
        const int64_t count = round_up(divide_up(BLOCK_BYTES, key_bytes), STREAMS);
        return (Keys){0, 1, count, PREFETCH_LONE_BYTES,
                      count * key_bytes / maximum(product->rows, 1)};
    }
    /* An odd step keeps the streams out of each other's cache sets. */
    return product->keys * key_bytes >= STREAMS * SHORTEST_STREAM_BYTES
               ? (Keys){0, divide_up(product->keys, STREAMS) | 1, STREAMS, PREFETCH_BYTES / STREAMS}
               : (Keys){0, 1, STREAMS, PREFETCH_BYTES};
}

KERNEL_INLINE void run_blocks(onnxrun_type type, bool mixes, const CacheProduct *given) {
    const CacheProduct product = *given; /* which no store can then be taken to change */
    Keys block = first_block(given);
    const bool streams = block.step > 1;
    const int64_t end = streams ? minimum(block.step, product.keys) : product.keys;
    for (; block.first < end; block.first += streams ? 1 : block.count) {
        while (block.first + (block.count - 1) * block.step >= product.keys) {
            block.count--;
        }
        for (int64_t row = 0, rows = 0; row < product.rows; row += rows) {
            rows = tile_rows(&product, product.rows - row);
            if (MR == 1 || rows == 1) {
                run_block(type, 1, mixes, &product, row, block);
            } else if (rows == 2) {
                run_block(type, 2, mixes, &product, row, block);
            } else if (MR == 3 || rows == 3) {
                run_block(type, 3, mixes, &product, row, block);
            } else {
                run_block(type, MR, mixes, &product, row, block);
            }
        }
    }
}

KERNEL_INLINE void run(bool mixes, const CacheProduct *product) {
    if (product->type == ONNXRUN_FLOAT32) {
        run_blocks(ONNXRUN_FLOAT32, mixes, product);
    } else {
        run_blocks(ONNXRUN_FLOAT16, mixes, product);
    }
}

static void score(const CacheProduct *product) { run(false, product); }

static void mix(const CacheProduct *product) {
    memset(product->vectors, 0, product->rows * product->features * sizeof(float));
    run(true, product);
}

static void add(float *restrict sums, const float *terms, int64_t count) {
    for (int64_t index = 0; index < count; index++) {
        sums[index] += terms[index];
    }
}

static void rotate(const Rotation *rotation) {
    const int64_t pairs = rotation->pairs;
    for (int64_t next = 0; next < pairs; next += LANES) {
        const int64_t pair = minimum(next, pairs - LANES); /* the last vector may overlap */
        const Vector cosines = vector_load(rotation->cosines + pair);
        const Vector sines = vector_load(rotation->sines + pair);
        const float *from = rotation->from + pair;
        float *to = rotation->to + pair;
        for (int64_t head = 0; head < rotation->heads; head++) {
            const Vector first = vector_load(from);
            const Vector second = vector_load(from + pairs);
            vector_store(to, vector_multiply_add(-sines, second, cosines * first));
            vector_store(to + pairs, vector_multiply_add(sines, first, cosines * second));
            from += rotation->from_stride;
            to += rotation->to_stride;
        }
    }
}

const DecodingKernels KERNEL_NAME(decoding_kernels) = {score, mix, add, rotate};
