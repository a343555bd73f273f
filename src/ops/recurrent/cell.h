/* What sets RNN, GRU and LSTM apart: the formulas that turn one step's gates into the next state.
 */
#pragma once

#include "engines/map/map.h"

typedef enum CellKind { CELL_RNN, CELL_GRU, CELL_LSTM } CellKind;

enum { MAX_GATES = 4, PEEPHOLE_COUNT = 3 };

/* What the formulas read and write: matrices with a row per sequence and a column per unit. */
enum {
    PLANE_GATES, /* the sums of each gate, in the order of the weights */
    PLANE_PEEPHOLES = PLANE_GATES + MAX_GATES,
    PLANE_HIDDEN = PLANE_PEEPHOLES + PEEPHOLE_COUNT,
    PLANE_NEXT_HIDDEN,
    PLANE_CELL, /* LSTM's cell state; for GRU, the hidden state after the reset gate */
    PLANE_COUNT,
};

/* The weights of adjacent gates are multiplied as one matrix. Only GRU has a second such part, for
 * its candidate, whose recurrent product meets the reset gate. */
enum { MAX_PARTS = 2 };

/* Multiplies a plane by some parts of the recurrent weights, and then applies formulas. */
typedef struct Phase {
    int first_part, part_count;
    int source;
    /* The second part's product is not added to its gate, but goes to the plane after that. */
    bool keeps_apart;
    int formula_count;
    const MapProgram *formulas[2];
    int targets[2];
} Phase;

typedef struct Cell {
    int phase_count;
    Phase phases[2];
} Cell;

static inline int cell_gate_count(CellKind kind) {
    return kind == CELL_LSTM ? 4 : kind == CELL_GRU ? 3 : 1;
}

static inline int cell_part_count(CellKind kind) { return kind == CELL_GRU ? 2 : 1; }

/* The first gate of a part, or for the part past the last, the number of gates. */
static inline int cell_part_start(CellKind kind, int part) {
    return part == cell_part_count(kind) ? cell_gate_count(kind) : 2 * part;
}

/* Validates the attributes that concern activations, and builds the cell of each direction. */
Status cells_build(const Call *call, int direction_count, bool has_peepholes, Cell *cells);
