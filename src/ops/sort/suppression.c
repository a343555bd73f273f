/* NonMaxSuppression: for each image and class, a greedy walk down the boxes by score. */
#include <math.h>

#include "engines/sort.h"
#include "kernels/reduce/order.h"

enum { BOXES, SCORES, MOST_KEPT, OVERLAP_LIMIT, SCORE_LIMIT };
enum { SCORE_BLOCK = 256 };

/* A list is the boxes of one image under the scores of one class. */
typedef struct Suppression {
    const Call *call;
    bool centred;
    int64_t box_count, class_count, most_kept;
    float overlap_limit;
    int64_t key_limit;
    int64_t *kept; /* for each list: how many, then which */
    char *memory;
    int64_t worker_bytes;
} Suppression;

static void read_box(const Suppression *suppression, const float *given, float *box) {
    for (int axis = 0; axis < 2; axis++) {
        float a = suppression->centred ? given[axis] - given[2 + axis] / 2 : given[axis];
        float b = suppression->centred ? given[axis] + given[2 + axis] / 2 : given[2 + axis];
        box[BOX_LOW + axis] = a < b ? a : b;
        box[BOX_HIGH + axis] = a < b ? b : a;
    }
    box[BOX_AREA] = (box[BOX_HIGH] - box[BOX_LOW]) * (box[BOX_HIGH + 1] - box[BOX_LOW + 1]);
}

/* Sorts the candidates, whose scores are above any threshold and not NaN, and returns how many. If
 * they are many more than `wanted`, it may list only the best, and then sets `pruned`. */
static int64_t rank_candidates(const Suppression *suppression, int64_t list, int64_t wanted,
                               SortItem *items, bool *pruned) {
    const Kernels *kernels = suppression->call->runtime->kernels;
    const float *scores =
        tensor_at(suppression->call->inputs[SCORES], list * suppression->box_count);
    int64_t limit = suppression->key_limit;
    int64_t found = 0;
    int64_t too_many = 4 * wanted;
    int64_t keys[SCORE_BLOCK];
    for (int64_t first = 0; first < suppression->box_count; first += SCORE_BLOCK) {
        int64_t count = minimum(SCORE_BLOCK, suppression->box_count - first);
        sort_keys(kernels, keys, scores + first, ONNXRUN_FLOAT32, count, true);
        for (int64_t at = 0; at < count; at++) {
            at += keys[at] < limit ? 0 : kernels->order->first_below(keys + at, count - at, limit);
            if (at < count && !isnan(scores[first + at])) {
                items[found++] = (SortItem){keys[at], first + at};
            }
        }
        if (found > too_many) {
            found = keep_lowest(items, found, wanted, &limit);
            too_many = maximum(too_many, 2 * found);
            *pruned = true;
        }
    }
    sort_items(items, items + suppression->box_count, found, NULL);
    return found;
}

static void suppress(const Suppression *suppression, int64_t list, const SortItem *items,
                     int64_t count, float *others, int64_t *kept) {
    const OrderKernels *kernels = suppression->call->runtime->kernels->order;
    const float *boxes = tensor_at(suppression->call->inputs[BOXES],
                                   list / suppression->class_count * suppression->box_count * 4);
    for (int64_t at = 0;
         at < count && kept[0] < suppression->most_kept && !call_is_cancelled(suppression->call);
         at++) {
        float box[BOX_FIELDS];
        read_box(suppression, boxes + items[at].index * 4, box);
        if (!kernels->overlaps(box, others, suppression->most_kept, kept[0],
                               suppression->overlap_limit)) {
            for (int field = 0; field < BOX_FIELDS; field++) {
                others[field * suppression->most_kept + kept[0]] = box[field];
            }
            kept[++kept[0]] = items[at].index;
        }
    }
}

/* The best candidates usually give enough boxes. If not, the walk goes on among them all. */
static void suppress_task(void *context, int64_t begin, int64_t end, int worker) {
    const Suppression *suppression = context;
    SortItem *items = (SortItem *)(suppression->memory + worker * suppression->worker_bytes);
    float *others = (float *)(items + 2 * suppression->box_count);
    for (int64_t list = begin; list < end; list++) {
        int64_t *kept = suppression->kept + list * (1 + suppression->most_kept);
        kept[0] = 0;
        bool pruned = false;
        int64_t best =
            rank_candidates(suppression, list, 4 * suppression->most_kept, items, &pruned);
        suppress(suppression, list, items, best, others, kept);
        if (pruned && kept[0] < suppression->most_kept) {
            int64_t found =
                rank_candidates(suppression, list, suppression->box_count, items, &pruned);
            suppress(suppression, list, items + best, found - best, others, kept);
        }
    }
}

static Status read_job(const Call *call, Suppression *suppression) {
    const Tensor *scores = call->inputs[SCORES];
    TRY(call_expect_rank(call, SCORES, 3, 3));
    TRY(call_expect_shape(call, BOXES, 3, (int64_t[]){scores->shape[0], scores->shape[2], 4}));
    for (int index = MOST_KEPT; index <= SCORE_LIMIT; index++) {
        TRY(call_is_given(call, index) ? call_expect_scalar(call, index) : ONNXRUN_OK);
    }
    *suppression = (Suppression){call, attribute_int(call->node, "center_point_box", 0) != 0,
                                 scores->shape[2], scores->shape[1], .key_limit = INT64_MAX};
    if (call_is_given(call, MOST_KEPT)) {
        suppression->most_kept =
            clamp(tensor_index_at(call->inputs[MOST_KEPT], 0), 0, suppression->box_count);
    }
    if (call_is_given(call, OVERLAP_LIMIT)) {
        suppression->overlap_limit = *(const float *)call->inputs[OVERLAP_LIMIT]->data;
    }
    if (!(suppression->overlap_limit >= 0 && suppression->overlap_limit <= 1)) {
        return call_fail(call, "'iou_threshold' must be from 0 to 1, not %g",
                         suppression->overlap_limit);
    }
    if (call_is_given(call, SCORE_LIMIT)) {
        sort_keys(call->runtime->kernels, &suppression->key_limit, call->inputs[SCORE_LIMIT]->data,
                  ONNXRUN_FLOAT32, 1, true);
    }
    return ONNXRUN_OK;
}

static Status write_kept(const Suppression *suppression, int64_t list_count) {
    int64_t total = 0;
    for (int64_t list = 0; list < list_count; list++) {
        total += suppression->kept[list * (1 + suppression->most_kept)];
    }
    Tensor *output = suppression->call->outputs[0];
    output->type = ONNXRUN_INT64;
    tensor_set_shape(output, 2, (int64_t[]){total, 3});
    TRY(call_allocate_output(suppression->call, 0));
    int64_t *row = output->data;
    for (int64_t list = 0; list < list_count; list++) {
        const int64_t *kept = suppression->kept + list * (1 + suppression->most_kept);
        for (int64_t at = 1; at <= kept[0]; at++, row += 3) {
            row[0] = list / suppression->class_count;
            row[1] = list % suppression->class_count;
            row[2] = kept[at];
        }
    }
    return ONNXRUN_OK;
}

static Status run_suppression(Call *call) {
    Suppression suppression = {0};
    TRY(read_job(call, &suppression));
    int64_t list_count =
        suppression.most_kept > 0 ? tensor_count_between(call->inputs[SCORES], 0, 2) : 0;
    if (list_count > 0) {
        suppression.worker_bytes = round_up(2 * suppression.box_count * sizeof(SortItem) +
                                                BOX_FIELDS * suppression.most_kept * sizeof(float),
                                            MEMORY_ALIGNMENT);
        suppression.memory = call_temporary(call, thread_pool_size(call->runtime->threads),
                                            suppression.worker_bytes);
        suppression.kept =
            call_temporary(call, list_count * (1 + suppression.most_kept), sizeof(int64_t));
        if (!suppression.memory || !suppression.kept) {
            return ONNXRUN_OUT_OF_MEMORY;
        }
        call_parallel(call, list_count, parallel_grain(8 * suppression.box_count), suppress_task,
                      &suppression);
        TRY(call_check_cancelled(call));
    }
    return write_kept(&suppression, list_count);
}

const Operator suppression_operators[] = {
    {.name = "NonMaxSuppression",
     .since = 10,
     .signature = "T,T,L?,F?,F?->L",
     .types = {TYPE_BIT(FLOAT32)},
     .attributes = "center_point_box:int",
     .run = run_suppression},
    {0},
};
