/* What the loader, the planner and the runner do differently for a model on a device. */
#pragma once

#include "exec/run/session.h"
#include "runtime/device.h"

/* These bracket a run, or planning, with or without a device. */
static inline Status session_begin(Session *session) {
    const Device *device = session->runtime.device;
    TRY(device ? device->backend->begin(&session->runtime) : ONNXRUN_OK);
    float_mode_enter(&session->callers_float_mode, float_flush_mode());
    return ONNXRUN_OK;
}

/* run/give_back.c: frees working memory that recent runs have left far from full. */
void session_give_back_memory(Session *session);

static inline Status session_end(Session *session, Status status) {
    const Device *device = session->runtime.device;
    float_mode_leave(&session->callers_float_mode);
    status = device ? device->backend->end(&session->runtime, status) : status;
    session_give_back_memory(session);
    return status;
}

/* module.c: loads the back end, and opens the model on it. */
Status model_open_device(Model *model, const onnxrun_model_options *options);

/* sides.c */

/* Copies its compact input to its output, which has the same strides and is on the other side. */
extern const Operator transfer_operator;

/* Replaces `operand` with the same elements on that side, by way of steps before `step`. */
Status plan_bring_to_side(Plan *plan, Step *step, bool on_device, Operand **operand);

/* Gives a known operand a twin on the device, which is filled once and not on each run. */
Status plan_settle_on_device(Plan *plan, const Operand *known, Layout layout, Operand **twin);

/* The last stage of planning: makes one step of each stretch of steps on the device, unless they
 * are to be `timed`. */
Status plan_join_device_steps(Plan *plan, bool timed);

/* moves.c */

/* Fails unless the caller's memory is that of the model's device, as the caller says. */
Status runtime_check_device(Runtime *runtime, onnxrun_device device, const void *data);

/* Replaces the data of a dense tensor with a copy on that side: at `destination`, or if that is
 * NULL in a buffer of its own. */
Status session_move_tensor(Session *session, Tensor *tensor, bool on_device, void *destination);

/* Brings those inputs of the node to the CPU that it or the planner must read there. */
Status frame_fetch_inputs(Session *session, Frame *frame, const Node *node);

/* Points the plan's intermediate values on the device into an arena that is large enough. */
Status plan_reserve_device_arena(Plan *plan);
