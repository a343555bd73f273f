/* Memory that the microkernel fetches for whatever comes next, a few lines before each tile.
 *
 * Staging, storing and transforming weights do too little arithmetic to hide their own misses, and
 * the processor's prefetchers stop at the end of each short run. The multiplications in between
 * leave the memory idle. */
#pragma once

#include <stdint.h>

enum { LOOKAHEAD_LINE = 64, LOOKAHEAD_LEVELS = 4, LOOKAHEAD_STREAMS = 4 };

/* Nested loops over cache lines, the innermost first. */
typedef struct LookaheadStream {
    uintptr_t next;
    int64_t remaining;
    int64_t counts[LOOKAHEAD_LEVELS], strides[LOOKAHEAD_LEVELS], done[LOOKAHEAD_LEVELS];
    float pace; /* lines for each unit of work */
} LookaheadStream;

typedef struct Lookahead {
    LookaheadStream streams[LOOKAHEAD_STREAMS];
    int64_t work; /* done so far: a unit is one step for one row of one panel */
} Lookahead;

/* Describes runs of `bytes` in three nested loops, to be fetched during that much `work`. Strides
 * are in bytes, the outermost first. */
static inline void lookahead_start(LookaheadStream *stream, const void *first, int64_t bytes,
                                   const int64_t counts[3], const int64_t strides[3], double work) {
    int axis = 2;
    for (; axis >= 0 && (strides[axis] == bytes || counts[axis] == 1); axis--) {
        bytes *= counts[axis];
    }
    int64_t lines = ((int64_t)((uintptr_t)first % LOOKAHEAD_LINE) + bytes + LOOKAHEAD_LINE - 1) /
                    LOOKAHEAD_LINE;
    *stream = (LookaheadStream){(uintptr_t)first, lines, {lines}, {LOOKAHEAD_LINE}};
    for (int level = 1; axis >= 0; axis--, level++) {
        stream->counts[level] = counts[axis];
        stream->strides[level] = strides[axis];
        stream->remaining *= counts[axis];
    }
    stream->pace = work > 0 ? (float)((double)stream->remaining / work) : 0;
}

static inline void lookahead_fetch(LookaheadStream *stream, int64_t lines) {
    while (lines > 0 && stream->remaining > 0) {
        int64_t left = stream->counts[0] - stream->done[0];
        int64_t count = lines < left ? lines : left;
        for (int64_t line = stream->done[0]; line < stream->done[0] + count; line++) {
            __builtin_prefetch((const void *)(stream->next + line * LOOKAHEAD_LINE), 0, 2);
        }
        lines -= count;
        stream->remaining -= count;
        stream->done[0] += count;
        for (int level = 0; stream->remaining && stream->done[level] == stream->counts[level];) {
            stream->next -= level ? stream->counts[level] * stream->strides[level] : 0;
            stream->done[level++] = 0;
            stream->done[level]++;
            stream->next += stream->strides[level];
        }
    }
}

static inline void lookahead_advance(Lookahead *lookahead, int64_t work) {
    lookahead->work += work;
    for (int index = 0; index < LOOKAHEAD_STREAMS; index++) {
        LookaheadStream *stream = &lookahead->streams[index];
        if (stream->remaining > 0 && stream->pace > 0) {
            lookahead_fetch(stream, 1 + (int64_t)(stream->pace * (float)work));
        }
    }
}
