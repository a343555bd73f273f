/* Depth-first fusion: a chain of convolutions that runs a band of rows at a time, so that what
 * passes between them stays in cache: the wide middle of a MobileNet block never reaches memory.
 * The chain may begin and end with a change of layout. Rows are positions along the first spatial
 * axis. Running so changes no bit. */
#pragma once

#include "engines/convolution/convolution.h"

enum { MAX_BAND_STAGES = 8 };

typedef struct BandStage {
    Call *call;
    struct Convolution *convolution; /* NULL for a change of layout */
    WindowAxis rows;
    /* The stage's latest output rows lie in scratch, but for the last stage. */
    int64_t row_bytes, capacity, offset;
} BandStage;

/* Each stage's input X is the output of the one before. */
typedef struct Bands {
    BandStage stages[MAX_BAND_STAGES];
    int count;
    int64_t band;         /* of the last stage's rows */
    int64_t stage_offset; /* where the stages' own scratch starts */
} Bands;

/* Its inputs and outputs are those of the stages, but for the inner ones. */
extern const Operator bands_operator;

/* In place of that operator's `infer`. */
void bands_start(Call *call, const Bands *bands);

/* Adds a call, whose strides are final, as the last stage if it can be one. */
bool bands_append(Bands *bands, Call *call);

/* The time that the chain saves over its stages run one by one, in multiply-adds. */
double bands_saving(const Bands *bands);
