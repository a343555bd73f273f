/* The memory plan: gives every operand its memory. Intermediate results share an arena,
 * placed largest first into the tightest gap that is free while they are live. */
#include <stdlib.h>

#include "exec/plan/edit.h"
#include "runtime/device.h"

/* Afterwards a view's base is its root. */
static void flatten_views(Plan *plan) {
    for (Operand *operand = plan->operands; operand; operand = operand->next) {
        while (operand->base && operand->base->base) {
            operand->offset += operand->base->offset;
            operand->base = operand->base->base;
        }
    }
}

static void touch(Tensor *const *tensors, int count, int position) {
    for (int index = 0; index < count; index++) {
        if (tensors[index]) {
            Operand *root = operand_root(operand_of(tensors[index]));
            root->first_step = root->first_step < 0 ? position : root->first_step;
            root->last_step = position;
        }
    }
}

static bool is_external(const Operand *root) {
    return root->kind == OPERAND_INCOMING || root->exported_as;
}

static bool needs_arena(const Operand *operand) {
    return !operand->base && operand->kind == OPERAND_COMPUTED && !is_external(operand) &&
           operand->first_step >= 0;
}

static size_t arena_bytes(const Operand *operand) {
    return round_up(maximum(tensor_bytes(&operand->tensor), 1), MEMORY_ALIGNMENT);
}

static int larger_first(const void *left, const void *right) {
    const Operand *a = *(Operand *const *)left;
    const Operand *b = *(Operand *const *)right;
    if (arena_bytes(a) != arena_bytes(b)) {
        return arena_bytes(a) > arena_bytes(b) ? -1 : 1;
    }
    return a->first_step - b->first_step;
}

/* What the search for a gap reads, kept together so that it stays in cache. */
typedef struct Block {
    size_t begin, end;
    int first_step, last_step;
} Block;

/* `placed` is in order of address. */
static size_t tightest_gap(const Block *placed, int count, const Operand *operand) {
    size_t size = arena_bytes(operand);
    size_t best = 0;
    size_t best_room = SIZE_MAX;
    size_t free_from = 0;
    for (const Block *block = placed; block < placed + count; block++) {
        if (block->last_step < operand->first_step || block->first_step > operand->last_step) {
            continue;
        }
        if (block->begin >= free_from + size && block->begin - free_from < best_room) {
            best = free_from;
            best_room = block->begin - free_from;
        }
        free_from = block->end > free_from ? block->end : free_from;
    }
    return best_room == SIZE_MAX ? free_from : best;
}

static Status fill_arena(Plan *plan, Operand **roots, int count, size_t *size) {
    Block *placed = plan_allocate(plan, count, sizeof *placed);
    if (!placed) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    qsort(roots, count, sizeof *roots, larger_first);
    for (int done = 0; done < count && *size <= MAX_TENSOR_BYTES; done++) {
        Operand *root = roots[done];
        root->arena_offset = tightest_gap(placed, done, root);
        Block block = {root->arena_offset, root->arena_offset + arena_bytes(root), root->first_step,
                       root->last_step};
        int position = done;
        for (; position > 0 && placed[position - 1].begin > block.begin; position--) {
            placed[position] = placed[position - 1];
        }
        placed[position] = block;
        *size = block.end > *size ? block.end : *size;
    }
    return ONNXRUN_OK;
}

/* From here on, "known" only means that its address is. */
static Status allocate_separately(Plan *plan, Operand *operand) {
    if (!operand->tensor.on_device) {
        return plan_make_known(plan, operand);
    }
    Device *device = plan->runtime->device;
    operand->kind = OPERAND_KNOWN;
    TRY(device->backend->allocate(plan->runtime, &operand->tensor));
    device_keep(device, operand->tensor.buffer);
    operand->tensor.buffer = NULL;
    return ONNXRUN_OK;
}

static Status assign_roots(Plan *plan, Operand **roots, bool separate_allocations, bool on_device) {
    int count = 0;
    for (Operand *operand = plan->operands; operand; operand = operand->next) {
        if (needs_arena(operand) && separate_allocations) {
            TRY(allocate_separately(plan, operand));
        } else if (needs_arena(operand) && operand->tensor.on_device == on_device) {
            roots[count++] = operand;
        }
    }
    return fill_arena(plan, roots, count, on_device ? &plan->device_arena_size : &plan->arena_size);
}

static void point_views(Plan *plan) {
    for (Operand *operand = plan->operands; operand; operand = operand->next) {
        if (!operand->base && is_external(operand)) {
            plan->externals[plan->external_count++] = operand;
        }
    }
    for (Operand *operand = plan->operands; operand; operand = operand->next) {
        const Operand *root = operand->base;
        if (root && is_external(root)) {
            plan->externals[plan->external_count++] = operand;
        } else if (root && root->kind == OPERAND_KNOWN) {
            operand->tensor.data = (char *)root->tensor.data + operand->offset;
        }
    }
}

/* Sets each root's first and last step, and returns the number of steps. */
static int find_liveness(const Plan *plan) {
    int position = 0;
    for (const Step *step = plan->first_step; step; step = step->next, position++) {
        touch(step->call.inputs, step->call.input_count, position);
        touch(step->call.outputs, step->call.output_count, position);
    }
    return position;
}

/* Most operands are known, or have been fused away. */
static bool needs_no_place(const Operand *operand) {
    const bool is_unused = !operand->producer && !operand->uses && !operand->escapes &&
                           !operand->hosts_slices && tensor_count(&operand->tensor) > 0;
    return !operand->base &&
           (operand->kind == OPERAND_KNOWN || (operand->kind == OPERAND_COMPUTED && is_unused));
}

/* Takes the others off the plan's list, and returns how many are left. */
static int list_operands_to_place(Plan *plan) {
    int count = 0;
    for (Operand **link = &plan->operands; *link;) {
        if (needs_no_place(*link)) {
            *link = (*link)->next;
        } else {
            (*link)->first_step = -1;
            link = &(*link)->next;
            count++;
        }
    }
    return count;
}

Status plan_memory(Plan *plan, bool separate_allocations) {
    const int operand_count = list_operands_to_place(plan);
    flatten_views(plan);
    int step_count = find_liveness(plan);
    if (!separate_allocations) {
        plan_work_in_place(plan, step_count);
        flatten_views(plan);
    }
    Operand **roots = plan_allocate(plan, operand_count, sizeof *roots);
    plan->externals = plan_allocate(plan, operand_count, sizeof *plan->externals);
    if (!roots || !plan->externals) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    TRY(assign_roots(plan, roots, separate_allocations, false));
    TRY(plan->runtime->device ? assign_roots(plan, roots, separate_allocations, true) : ONNXRUN_OK);
    point_views(plan);
    return ONNXRUN_OK;
}

void plan_point_into(Plan *plan, char *arena, bool on_device) {
    *(on_device ? &plan->device_arena : &plan->arena) = arena;
    for (Operand *operand = plan->operands; operand; operand = operand->next) {
        const Operand *root = operand_root(operand);
        if (needs_arena(root) && root->tensor.on_device == on_device) {
            operand->tensor.data = arena + root->arena_offset + operand->offset;
        }
    }
}
