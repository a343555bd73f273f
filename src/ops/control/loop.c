/* If and Loop. */
#include <string.h>

#include "ops/control/body.h"
#include "ops/control/stack.h"

/* Loop's inputs are the trip count, the condition and the carried values. Its body takes the
 * iteration's number in place of the first, and gives the condition, the carried values and the
 * values to stack. */
enum { FIRST_CARRIED = 2, FIRST_STACK_CAPACITY = 16 };

static Status read_condition(const Call *call, const Tensor *condition, bool *result) {
    if (condition->kind != ONNXRUN_TENSOR || condition->type != ONNXRUN_BOOL ||
        tensor_count(condition) != 1) {
        return call_fail(call, "the condition is %s %s, but must be one bool",
                         type_name(condition->type), shape_text(condition).text);
    }
    *result = *(const uint8_t *)condition->data != 0;
    return ONNXRUN_OK;
}

static Status run_branch(Body *body) {
    TRY(body_run(body, 0));
    for (int index = 0; index < body->graph->output_count; index++) {
        tensor_replace(body->call->outputs[index], &body->outputs[index]);
    }
    return ONNXRUN_OK;
}

static Status run_if(Call *call) {
    if (call_own_input_count(call) != 1) {
        return call_fail(call, "it must have one input, the condition");
    }
    bool condition = false;
    TRY(read_condition(call, call->inputs[0], &condition));
    return body_use(call, condition ? "then_branch" : "else_branch", 0, call->node->output_count,
                    run_branch);
}

/* The number of iterations is not known beforehand, so the stack doubles. While it grows, its first
 * dimension is its capacity. */
static Status push(const Call *call, Tensor *stack, const Tensor *item, int64_t count,
                   int64_t limit) {
    if (count == 0) {
        TRY(stack_allocate(call, stack, item, 0, minimum(limit, FIRST_STACK_CAPACITY)));
    } else if (count == stack->shape[0]) {
        Tensor larger = *stack;
        larger.shape[0] = minimum(limit, 2 * count);
        TRY(tensor_allocate(&larger, call->runtime->buffers, call->runtime->error));
        memcpy(larger.data, stack->data, tensor_bytes(stack));
        tensor_release(stack);
        *stack = larger;
    }
    return stack_store(call, stack, item, 0, count);
}

/* The number gets new memory each time, since the body may hand it on as it is. */
static Status iterate(Body *body, int carried_count, int64_t iteration, int64_t limit) {
    const Call *call = body->call;
    Tensor *number = &body->inputs[0];
    tensor_release(number);
    number->type = ONNXRUN_INT64;
    TRY(tensor_allocate(number, call->runtime->buffers, call->runtime->error));
    *(int64_t *)number->data = iteration;
    TRY(body_run(body, FIRST_CARRIED + carried_count));
    for (int index = 0; index <= carried_count; index++) {
        tensor_replace(&body->inputs[1 + index], &body->outputs[index]);
    }
    for (int index = carried_count; index < call->node->output_count; index++) {
        if (call->outputs[index]) {
            TRY(push(call, call->outputs[index], &body->outputs[1 + index], iteration, limit));
        }
    }
    return ONNXRUN_OK;
}

static Status finish_loop(const Body *body, int carried_count, int64_t iterations) {
    const Call *call = body->call;
    for (int index = 0; index < call->node->output_count; index++) {
        Tensor *output = call->outputs[index];
        if (index < carried_count) {
            tensor_replace(output, &body->inputs[FIRST_CARRIED + index]);
        } else if (output && iterations > 0) {
            output->shape[0] = iterations;
        } else if (output) {
            Tensor item = body_declared_output(body, 1 + index);
            TRY(stack_allocate(call, output, &item, 0, 0));
        }
    }
    return ONNXRUN_OK;
}

static Status run_iterations(Body *body) {
    static const bool always = true;
    const Call *call = body->call;
    int carried_count = call_own_input_count(call) - FIRST_CARRIED;
    int64_t limit = call->inputs[0] ? *(const int64_t *)call->inputs[0]->data : INT64_MAX;
    body->inputs[1] = tensor_of(ONNXRUN_BOOL, 0, NULL, (void *)&always);
    for (int index = 1; index < FIRST_CARRIED + carried_count; index++) {
        if (call->inputs[index]) {
            tensor_share(&body->inputs[index], call->inputs[index]);
        }
    }
    /* The specification has a loop with a trip count and no condition ignore its body's, but other
     * runtimes obey it, and exporters rely on that. */
    int64_t iteration = 0;
    for (bool going = true; iteration < limit; iteration++) {
        TRY(read_condition(call, &body->inputs[1], &going));
        if (!going) {
            break;
        }
        TRY(iterate(body, carried_count, iteration, limit));
    }
    return finish_loop(body, carried_count, iteration);
}

static Status run_loop(Call *call) {
    int input_count = call_own_input_count(call);
    if (input_count < FIRST_CARRIED || call->node->output_count < input_count - FIRST_CARRIED) {
        return call_fail(call, "it needs a place for the trip count and for the condition, and an "
                               "output for each input after those");
    }
    TRY(call_expect_scalar(call, 0));
    TRY(call_expect_present(call, FIRST_CARRIED));
    return body_use(call, "body", input_count, 1 + call->node->output_count, run_iterations);
}

const Operator loop_operators[] = {
    {.name = "If",
     .since = 1,
     .signature = "B,A*->A*",
     .attributes = "then_branch:graph! else_branch:graph!",
     .output_type = body_output_type,
     .run = run_if},
    {.name = "Loop",
     .since = 1,
     .signature = "L?,B?,A*->A*",
     .attributes = "body:graph!",
     .output_type = body_output_type,
     .run = run_loop},
    {0},
};
