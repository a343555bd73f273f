/* Running for only some of the outputs. A selection is the liveness of the main graph's values when
 * the other outputs are left out. Plans are cached by the address of that table. */
#include <string.h>

#include "exec/device/device.h"
#include "exec/run/state.h"

typedef struct Selection {
    bool *wanted;   /* by output */
    int *last_uses; /* by value, as Value.last_use */
    struct Selection *next;
} Selection;

static void note_uses(int *last_uses, Value *const *values, int count, int position) {
    for (int index = 0; index < count; index++) {
        if (values[index] && last_uses[values[index]->index] < position) {
            last_uses[values[index]->index] = position;
        }
    }
}

static void fill(Selection *selection, const Graph *graph, const bool *wanted) {
    int *last_uses = selection->last_uses;
    memcpy(selection->wanted, wanted, graph->output_count * sizeof *wanted);
    for (int index = 0; index < graph->value_count; index++) {
        last_uses[index] = -1;
    }
    for (int index = 0; index < graph->output_count; index++) {
        note_uses(last_uses, &graph->outputs[index], wanted[index], graph->node_count);
    }
    for (int position = graph->node_count - 1; position >= 0; position--) {
        const Node *node = graph->nodes[position];
        if (!node_is_skipped(node, last_uses)) {
            note_uses(last_uses, node->inputs, node->input_count, position);
        }
    }
}

static Selection *allocate_selection(Region *region, const Graph *graph) {
    Selection *selection = region_allocate(region, 1, sizeof *selection);
    bool *wanted = region_allocate(region, graph->output_count, sizeof *wanted);
    int *last_uses = region_allocate(region, graph->value_count, sizeof *last_uses);
    if (!selection || !wanted || !last_uses) {
        return NULL;
    }
    *selection = (Selection){wanted, last_uses};
    return selection;
}

/* State must go on from run to run, so its outputs are always wanted. NULL if memory runs out. */
static const bool *with_states(Session *session, const bool *wanted) {
    Frame *frame = session->main_frame;
    region_reset(&frame->region);
    bool *all = region_allocate(&frame->region, frame->graph->output_count, sizeof *all);
    if (all) {
        memcpy(all, wanted, frame->graph->output_count * sizeof *all);
    }
    for (const State *state = session->states; all && state; state = state->link) {
        all[state->output] = true;
    }
    return all;
}

/* NULL if memory runs out. */
static const Selection *find_selection(Session *session, const bool *wanted) {
    const Graph *graph = session->main_frame->graph;
    Selection **link = &session->selections;
    for (int count = 1; *link; link = &(*link)->next, count++) {
        if (memcmp((*link)->wanted, wanted, graph->output_count * sizeof *wanted) == 0) {
            return *link;
        }
        if (count == MAX_CACHED_PLANS) {
            break;
        }
    }
    bool is_reused = *link != NULL;
    *link = is_reused ? *link : allocate_selection(&session->region, graph);
    if (*link) {
        fill(*link, graph, wanted);
    }
    if (is_reused) {
        session_release_plans(session); /* none may still know it by its address */
    }
    return *link;
}

Status onnxrun_session_select_outputs(Session *session, const bool *wanted, size_t count,
                                      Error *error) {
    if (!session || (wanted && count != onnxrun_model_output_count(session->model))) {
        return error_set(error, ONNXRUN_INVALID_ARGUMENT,
                         "selecting outputs takes a session, and one flag for each output");
    }
    static const Selection all = {0};
    const Selection *selection = &all;
    if (wanted && memchr(wanted, false, count)) {
        session->runtime.error = error;
        TRY(session_begin(session));
        wanted = session->states ? with_states(session, wanted) : wanted;
        selection = wanted ? find_selection(session, wanted) : NULL;
        TRY(session_end(session, selection ? ONNXRUN_OK : error_out_of_memory(error)));
    }
    session->main_frame->wanted = selection->wanted;
    session->main_frame->last_uses = selection->last_uses;
    return ONNXRUN_OK;
}
