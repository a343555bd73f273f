/* Maxima of bytes, as they are: a vector holds four times as many as it would of floats. */
#include "kernels/isa/bytes.h"

#include "base/arithmetic.h"
#include "kernels/isa/byte_lanes.h"
#include "kernels/pool/taps.h"

KERNEL_INLINE void fold_strip(const PoolSweep sweep, char *to, int64_t column, int count) {
    const uint32_t flip = sweep.type == ONNXRUN_INT8 ? 0x80808080 : 0;
    for (int64_t run = 0; run < sweep.inner.count; run++) {
        const char *from = (const char *)sweep.from + run * sweep.inner.from_stride + column;
        BitsVector largest = {0};
        for (int64_t tap = 0; tap < sweep.taps; tap++) {
            Vector bytes = vector_load_some_bytes(from + sweep.offsets[tap], count);
            largest = bytes_larger(largest, (BitsVector)bytes ^ flip);
        }
        vector_store_some_bytes(to + run * sweep.inner.to_stride + column, (Vector)(largest ^ flip),
                                count);
    }
}

void KERNEL_NAME(pool_bytes)(const PoolSweep *sweep, void *to) {
    int64_t last = sweep->columns - VECTOR_BYTES;
    if (last < 0) {
        fold_strip(*sweep, to, 0, (int)sweep->columns);
        return;
    }
    for (int64_t column = 0; column < sweep->columns; column += VECTOR_BYTES) {
        fold_strip(*sweep, to, minimum(column, last), VECTOR_BYTES);
    }
}
