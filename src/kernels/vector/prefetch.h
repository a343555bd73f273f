/* Memory that the microkernel fetches for whatever comes next, a few lines before each tile.
 *
 * Staging, storing and transforming weights do too little arithmetic to hide their own misses, and
 * the processor's prefetchers stop at the end of each short run. The multiplications in between
 * leave the memory idle. */
#pragma once

#include <stddef.h>

#include "base/arithmetic.h"

enum {
    PREFETCH_LINE = 64,
    PREFETCH_LEVELS = 4,
    PREFETCH_STREAMS = 5,
    /* Runs up to this long are fetched whole, so that their loop's end is predictable. */
    PREFETCH_BURST = 40,
};

/* Nested loops over cache lines, the innermost first. */
typedef struct PrefetchStream {
    int64_t due;  /* the count of work at which the next burst goes */
    int64_t pace; /* work for each line; 0 until the stream is first started */
    int64_t remaining;
    uintptr_t next;
    int64_t counts[PREFETCH_LEVELS], strides[PREFETCH_LEVELS], done[PREFETCH_LEVELS];
} PrefetchStream;

typedef struct Prefetcher {
    int64_t work; /* done so far: a unit is one step for one row of one panel */
    int64_t due;  /* no stream is due before this */
    PrefetchStream streams[PREFETCH_STREAMS];
} Prefetcher;

/* Describes runs of `bytes` in three nested loops, to be fetched during that much `work`. Strides
 * are in bytes, the outermost first. */
static inline void prefetcher_start(Prefetcher *prefetcher, int index, const void *first,
                                    int64_t bytes, const int64_t counts[3],
                                    const int64_t strides[3], int64_t work) {
    PrefetchStream *stream = &prefetcher->streams[index];
    int axis = 2;
    for (; axis >= 0 && (strides[axis] == bytes || counts[axis] == 1); axis--) {
        bytes *= counts[axis];
    }
    int64_t lines = divide_up((int64_t)((uintptr_t)first % PREFETCH_LINE) + bytes, PREFETCH_LINE);
    *stream =
        (PrefetchStream){prefetcher->work, 0, lines, (uintptr_t)first, {lines}, {PREFETCH_LINE}};
    /* Runs of one line need no loop of their own. */
    for (int level = lines > 1; axis >= 0; axis--, level++) {
        stream->counts[level] = counts[axis];
        stream->strides[level] = strides[axis];
        stream->remaining *= counts[axis];
    }
    stream->pace = maximum(work / maximum(stream->remaining, 1), 1);
    prefetcher->due = prefetcher->work;
}

static inline void prefetcher_skip(PrefetchStream *stream, int64_t count) {
    stream->next += count * stream->strides[0];
    stream->due += count * stream->pace;
    stream->remaining -= count;
    stream->done[0] += count;
    for (int level = 0; stream->remaining && stream->done[level] == stream->counts[level];
         level++) {
        stream->next += stream->strides[level + 1] - stream->counts[level] * stream->strides[level];
        stream->done[level] = 0;
        stream->done[level + 1]++;
    }
}

static inline void prefetcher_burst(PrefetchStream *stream) {
    int64_t count = minimum(stream->counts[0] - stream->done[0], PREFETCH_BURST);
    for (int64_t line = 0; line < count; line++) {
        __builtin_prefetch((const void *)(stream->next + line * stream->strides[0]), 0, 2);
    }
    prefetcher_skip(stream, count);
}

/* Hands the caller, which can spread them over its steps, up to `most` adjacent lines that fall due
 * within `work`. Returns how many. */
static inline int64_t prefetcher_take(Prefetcher *prefetcher, int64_t work, int64_t most,
                                      const char **first) {
    if (prefetcher->due >= prefetcher->work + 2 * work) {
        return 0;
    }
    PrefetchStream *best = NULL;
    for (int index = 0; index < PREFETCH_STREAMS; index++) {
        PrefetchStream *stream = &prefetcher->streams[index];
        if (stream->remaining > 0 && stream->due < prefetcher->work + 2 * work &&
            stream->strides[0] == PREFETCH_LINE && (!best || stream->due < best->due)) {
            best = stream;
        }
    }
    if (!best) {
        return 0;
    }
    int64_t count = minimum(best->counts[0] - best->done[0], most);
    *first = (const char *)best->next;
    prefetcher_skip(best, count);
    return count;
}

static inline void prefetcher_advance(Prefetcher *prefetcher, int64_t work) {
    prefetcher->work += work;
    if (prefetcher->due >= prefetcher->work) {
        return;
    }
    prefetcher->due = INT64_MAX;
    for (int index = 0; index < PREFETCH_STREAMS; index++) {
        PrefetchStream *stream = &prefetcher->streams[index];
        while (stream->remaining > 0 && stream->due < prefetcher->work) {
            prefetcher_burst(stream);
        }
        prefetcher->due = minimum(prefetcher->due, stream->remaining > 0 ? stream->due : INT64_MAX);
    }
}

/* Before a tile that does that much work. If each of its `steps` can fetch `width` lines for the
 * prefetcher, this says where they start and how far they move in each step. */
static inline void prefetcher_serve(Prefetcher *prefetcher, int64_t work, int64_t steps, int width,
                                    const char **first, int64_t *stride) {
    if (steps > 0) {
        int64_t lines = prefetcher_take(prefetcher, work, width * steps, first);
        *stride = lines == width * steps ? width * PREFETCH_LINE
                  : lines                ? divide_up(lines * PREFETCH_LINE, steps)
                                         : 0;
    }
    prefetcher_advance(prefetcher, work);
}
