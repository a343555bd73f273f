/* The way of attend.c for a few queries. */
#pragma once

#include "engines/attention/block.h"

bool decoding_suits(const Attention *attention);

/* The size of the part SCORES, which is the only one that it needs beside MASK. */
int64_t decoding_scratch_bytes(const BlockedAttention *blocked);

Status decoding_run(const BlockedAttention *blocked);
