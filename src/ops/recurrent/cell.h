/* What sets RNN, GRU and LSTM apart: the formulas that turn one step's gates into the next state.
 */
#pragma once

#include "ops/engines/map.h"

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

/* Adds the recurrent products of some gates to their sums, and then applies formulas. Units are
 * independent within a phase, but the next one needs all of them. */
typedef struct Phase {
    int first_gate, gate_count;
    int source;           /* the plane that is multiplied */
    bool last_gate_apart; /* its product is not added, but goes to the plane of the gate after it */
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

/* Validates the attributes that concern activations, and builds the cell of each direction. */
Status cells_build(const Call *call, int direction_count, bool has_peepholes, Cell *cells);
