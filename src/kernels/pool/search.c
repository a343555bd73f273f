/* Maxima with their positions. Each lane follows one window, tap by tap in the order of memory. */
#include "kernels/pool/taps.h"

typedef int64_t LongVector __attribute__((vector_size(VECTOR_BYTES)));

typedef struct Leaders {
    Vector values;
    IntVector indices; /* in the plane; -1 until a tap is no padding */
} Leaders;

/* `first` is the place of the first lane's tap, and `steps` lead from there to the others. */
KERNEL_INLINE void challenge(Leaders *leaders, const PoolSearch *search, const char *plane,
                             PoolRow row, int64_t first, IntVector steps) {
    int64_t start = clamp(first, 0, search->size);
    int64_t middle = minimum(start + LANES, search->size);
    int64_t end = minimum(middle + LANES, search->size);
    Vector values = vector_permute_two(
        vector_load_as(search->type, plane, row.offset + start, (int)(middle - start)),
        vector_load_as(search->type, plane, row.offset + middle, (int)(end - middle)),
        steps + (int32_t)(first - start));
    BitsVector places = (BitsVector)steps + (uint32_t)first;
    IntVector beats = ~(values <= leaders->values) & (leaders->values == leaders->values);
    IntVector wins = (beats | (leaders->indices < 0)) & (places < (uint32_t)search->size);
    BitsVector indices = places * (uint32_t)search->index_stride + (uint32_t)row.index;
    leaders->values = vector_select(wins, values, leaders->values);
    leaders->indices = (IntVector)vector_select(wins, (Vector)indices, (Vector)leaders->indices);
}

KERNEL_INLINE void store_indices(int64_t *to, IntVector indices, int64_t first_index, int count) {
    for (int done = 0; done < count; done += LANES / 2) {
        IntVector twice = vector_lane_numbers() / 2 + done;
        LongVector wide = (LongVector)vector_permute((Vector)indices, twice) >> 32;
        wide += first_index & (wide >= 0);
        vector_store_first(to + done, (Vector)wide, (int)minimum(2 * (count - done), LANES));
    }
}

/* `count` neighbouring results in every plane. */
KERNEL_INLINE void search_planes(const PoolSearch *search, int64_t column, int count) {
    const int64_t size = float_size(search->type);
    IntVector steps = vector_lane_numbers() * (int32_t)minimum(search->stride, 2 * LANES);
    int64_t start = search->start + column * search->stride;
    /* Taps that are padding for all lanes are skipped. */
    int64_t lead = -start - (count - 1) * search->stride;
    int64_t begin = start + (lead > 0 ? round_up(lead, search->dilation) : 0);
    int64_t end = minimum(start + search->extent, search->size);
    for (int64_t plane = 0; plane < search->planes.count; plane++) {
        const char *from = (const char *)search->from + plane * search->planes.from_stride * size;
        Leaders leaders = {nothing(CAREFUL_MAX), (IntVector){0} - 1};
        for (int64_t row = 0; row < search->row_count; row++) {
            for (int64_t first = begin; first < end; first += search->dilation) {
                challenge(&leaders, search, from, search->rows[row], first, steps);
            }
        }
        vector_store_as(search->type, search->to, plane * search->planes.to_stride + column,
                        leaders.values, count);
        store_indices(search->indices + plane * search->indices_stride + column, leaders.indices,
                      search->first_index + plane * search->planes.from_stride, count);
    }
}

void KERNEL_NAME(pool_search)(const PoolSearch *given) {
    const PoolSearch search = *given; /* a local copy, which the stores cannot alias */
    /* As many results as can take one tap each from two adjacent vectors of input. */
    int64_t results = minimum((2 * LANES - 1) / search.stride + 1, LANES);
    for (int64_t column = 0; column < search.columns; column += results) {
        search_planes(&search, column, (int)minimum(results, search.columns - column));
    }
}
