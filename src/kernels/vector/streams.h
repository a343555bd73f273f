/* How a kernel should read much memory once. */
#pragma once

#include "base/machine.h"
#include "kernels/vector.h"

/* How far ahead a lone stream is prefetched: its rate times the latency under load. */
enum { PREFETCH_LONE_BYTES = 7 * 1024 };

/* Whether to read several distant places at once. All processors that do better with one stream
 * have AVX-512, so narrower kernels need no code for that. */
KERNEL_INLINE bool reads_several_streams(void) {
    return VECTOR_BYTES < 64 || machine()->family->wants_streams;
}
