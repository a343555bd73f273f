/* Moves weights out of the model's file, and has their operators pack them.
 *
 * Threads take whole nodes, so every format of weights is packed in parallel without knowing of it.
 * The largest go first. That balances the threads, and keeps the peak of memory near what the model
 * ends with, since a thread holds two copies only of the weight that it is packing. */
#include <stdlib.h>

#include "base/source.h"
#include "exec/load/model.h"
#include "exec/load/staging.h"
#include "optimize/optimize.h"
#include "runtime/device.h"
#include "runtime/weights.h"

enum {
    BYTES_PER_THREAD = 1 << 20,
    /* A node with more weights than this, and than half a thread's share, gets all threads. */
    LARGE_JOB_BYTES = 32 << 20,
    /* What all staging may add to the peak, before it is released and made again smaller. */
    SPARE_STAGING_BYTES = 16 << 20,
    /* Packed weights may be smaller than the file's, which leaves part of the slab unused. */
    MAX_SLAB_BYTES = 256 << 20,
};

typedef struct Job {
    Node *node;
    int64_t bytes, number;
    bool runs_alone;
} Job;

typedef struct Packer {
    Store store;
    Staging staging;
    Error error; /* its status is that of the packer */
} Packer;

typedef struct Settling {
    Model *model;
    ThreadPool *threads;
    Slab slab;
    Job *jobs;
    int64_t job_count;
    Packer *packers; /* one for each thread */
    _Atomic int64_t next_job, unpacked_bytes;
} Settling;

static Constant *constant_input(const Node *node, int index) {
    return node->inputs[index] ? node->inputs[index]->constant : NULL;
}

static bool is_shared(const Constant *constant) {
    return constant->readers > 1 || (constant->narrow && constant->narrow->readers > 1);
}

bool model_packs(const Model *model, const Node *node) {
    return node->op->pack && !(model->backend && model->backend->reads_weights(node));
}

Packing model_begin_packing(Model *model, Store *store, Node *node) {
    return (Packing){node,
                     store,
                     model->kernels,
                     model->precision,
                     model->optimize,
                     model->weight_count,
                     {.allocator = store->region.allocator},
                     .log = &node->packing_log};
}

Status packing_run(Packing *packing) {
    Status status = packing->node->op->pack(packing);
    region_release(&packing->scratch);
    return packing->lacks_memory ? error_out_of_memory(packing->store->error) : status;
}

/* ---- One node -------------------------------------------------------------------------------- */

static Status run_job(Settling *settling, const Job *job, Store *store, Staging *staging) {
    Node *node = job->node;
    Packing packing = model_begin_packing(settling->model, store, node);
    packing.slab = &settling->slab;
    packing.threads = job->runs_alone ? settling->threads : NULL;
    Status status = staging_lend_inputs(staging, &packing);
    status = status == ONNXRUN_OK ? packing_run(&packing) : status;
    staging_take_back_inputs(node);
    TRY(node_blame(node, status, store->error));
    for (int index = 0; index < minimum(node->input_count, 32); index++) {
        Constant *constant = constant_input(node, index);
        if (node->packed_inputs >> index & 1 && (job->runs_alone || !is_shared(constant))) {
            weight_release(constant);
        }
    }
    const int64_t left = atomic_fetch_sub(&settling->unpacked_bytes, job->bytes) - job->bytes;
    if (staging->size * thread_pool_size(settling->threads) > left + SPARE_STAGING_BYTES) {
        staging_release(staging);
    }
    return ONNXRUN_OK;
}

/* Reads beforehand what threads must not: vectors that nodes share, such as equal biases, and small
 * weights, which come through the file's window. A node that may share a matrix or a tensor
 * attribute cannot run beside others, and one without large weights need not. */
static Status describe_job(Model *model, Job *job) {
    bool has_large_input = false;
    for (int index = 0; index < job->node->input_count; index++) {
        Constant *constant = constant_input(job->node, index);
        if (!constant) {
            continue;
        }
        const int64_t bytes =
            tensor_bytes(&(constant->narrow ? constant->narrow : constant)->tensor);
        if (is_shared(constant) && constant->tensor.rank > 1) {
            job->runs_alone = true;
        } else if (is_shared(constant) || bytes <= SOURCE_WINDOW_BYTES) {
            TRY(weight_read(&model->store, model->kernels, constant));
        } else {
            has_large_input = true;
            job->bytes = saturating_add(job->bytes, round_up(bytes, MEMORY_ALIGNMENT));
        }
    }
    for (int index = 0; index < job->node->attribute_count; index++) {
        job->runs_alone |= job->node->attributes[index].kind == ATTRIBUTE_TENSOR;
    }
    job->runs_alone |= !has_large_input;
    return ONNXRUN_OK;
}

/* ---- All nodes ------------------------------------------------------------------------------- */

static Status list_jobs(Settling *settling, Region *scratch) {
    Model *model = settling->model;
    for (int number = 0; number < model->store.graph_count; number++) {
        const Graph *graph = model->graphs[number];
        for (int index = 0; graph && index < graph->node_count; index++) {
            if (!model_packs(model, graph->nodes[index])) {
                continue;
            }
            settling->jobs = region_grow(scratch, settling->jobs, settling->job_count, sizeof(Job));
            TRY(settling->jobs ? ONNXRUN_OK : error_out_of_memory(model->store.error));
            Job *job = &settling->jobs[settling->job_count];
            *job = (Job){graph->nodes[index], .number = settling->job_count++};
            TRY(describe_job(model, job));
            settling->unpacked_bytes = saturating_add(settling->unpacked_bytes, job->bytes);
        }
    }
    return ONNXRUN_OK;
}

/* Those that run alone go first, and keep their order: of nodes that share a weight, the same one
 * must pack it in a replay. */
static int compare_jobs(const void *first, const void *second) {
    const Job *a = first;
    const Job *b = second;
    if (a->runs_alone != b->runs_alone) {
        return b->runs_alone - a->runs_alone;
    }
    if (!a->runs_alone && a->bytes != b->bytes) {
        return a->bytes < b->bytes ? 1 : -1;
    }
    return (a->number > b->number) - (a->number < b->number);
}

static void order_jobs(Settling *settling) {
    const int threads = thread_pool_size(settling->threads);
    const int64_t large = maximum(settling->unpacked_bytes / threads / 2, LARGE_JOB_BYTES);
    for (int64_t index = 0; index < settling->job_count; index++) {
        settling->jobs[index].runs_alone |= settling->jobs[index].bytes > large;
    }
    if (settling->jobs) {
        qsort(settling->jobs, settling->job_count, sizeof(Job), compare_jobs);
    }
}

static void take_jobs(void *context, int64_t begin, int64_t end, int worker) {
    (void)begin, (void)end;
    Settling *settling = context;
    Packer *packer = &settling->packers[worker];
    for (int64_t index = 0; (index = settling->next_job++) < settling->job_count;) {
        Status status = run_job(settling, &settling->jobs[index], &packer->store, &packer->staging);
        if (status != ONNXRUN_OK) {
            packer->error.status = status;
            settling->next_job = settling->job_count;
        }
    }
}

static Status run_jobs(Settling *settling, Region *scratch) {
    Store *store = &settling->model->store;
    const int count = thread_pool_size(settling->threads);
    Packer *packers = settling->packers = region_allocate(scratch, count, sizeof *packers);
    TRY(packers ? ONNXRUN_OK : error_out_of_memory(store->error));
    for (int index = 0; index < count; index++) {
        packers[index].store = store_branch(store, &packers[index].error);
        packers[index].staging.allocator = scratch->allocator;
    }
    Status status = ONNXRUN_OK;
    while (status == ONNXRUN_OK && settling->next_job < settling->job_count &&
           settling->jobs[settling->next_job].runs_alone) {
        status = run_job(settling, &settling->jobs[settling->next_job++], store, &packers->staging);
    }
    parallel_for(settling->threads, status == ONNXRUN_OK ? count : 0, 1, take_jobs, settling);
    for (Packer *packer = packers; packer < packers + count; packer++) {
        staging_release(&packer->staging);
        store_join(store, &packer->store);
        if (packer->error.status != ONNXRUN_OK) {
            status = error_set(store->error, packer->error.status, "%s", packer->error.message);
        }
    }
    return status;
}

static Status settle(Settling *settling, Region *scratch, int64_t most_slab_bytes) {
    Model *model = settling->model;
    Store *store = &model->store;
    TRY(list_jobs(settling, scratch));
    order_jobs(settling);
    weight_slab_open(&settling->slab, store, minimum(settling->unpacked_bytes, most_slab_bytes));
    TRY(run_jobs(settling, scratch));
    for (Constant *constant = store->constants; constant; constant = constant->next) {
        TRY(constant->readers > 0
                ? weight_read_in_parallel(store, model->kernels, settling->threads, constant)
                : ONNXRUN_OK);
    }
    return ONNXRUN_OK;
}

Status model_settle_weights(Model *model, const onnxrun_model_options *options) {
    Store *store = &model->store;
    int64_t bytes = 0;
    for (const Constant *constant = store->constants; constant; constant = constant->next) {
        if (constant->readers > 0 && !constant->narrow) {
            model->weight_count =
                saturating_add(model->weight_count, tensor_count(&constant->tensor));
            bytes = saturating_add(bytes, tensor_bytes(&constant->tensor));
        }
    }
    /* Its own, so that a model needs no more of its limit than it keeps. */
    Allocator allocator;
    allocator_initialize(&allocator, &store->region.allocator->hooks,
                         store->region.allocator->limit + SPARE_STAGING_BYTES);
    const bool host_allocates = options->allocator.allocate;
    int threads = 1;
    if (options->threads || (!host_allocates && bytes >= 2L * BYTES_PER_THREAD)) {
        TRY(count_threads(options->threads, &threads, store->error));
        threads = (int)minimum(threads, bytes / BYTES_PER_THREAD);
    }
    Settling settling = {model};
    if (threads > 1) {
        /* If they cannot start, it only takes longer. */
        thread_pool_create(&allocator, threads, &settling.threads, NULL);
    }
    /* What is left of a slab is never touched, so it is free unless somebody counts it. */
    const bool is_counted = host_allocates || options->memory_limit;
    Region scratch = {.allocator = &allocator};
    Status status = settle(&settling, &scratch, is_counted ? 0 : MAX_SLAB_BYTES);
    region_release(&scratch);
    thread_pool_release(settling.threads);
    return status;
}
