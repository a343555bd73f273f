/* Measures the columns of a batch, or its planes, and merges the moments of each channel. */
#include "ops/norm/batch_statistics.h"

#include <string.h>

#include "kernels/reduce/moments.h"
#include "ops/norm/statistics.h"

enum { COLUMNS_PER_TASK = 256 };

typedef struct Measuring {
    const Call *call;
    Batch batch;
    Moments *moments;
} Measuring;

static void measure_columns(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Measuring *job = context;
    const Tensor *input = job->call->inputs[0];
    job->call->runtime->kernels->moments->add_columns(
        job->moments + begin, &(Samples){tensor_at(input, begin), input->type, job->batch.rows,
                                         end - begin, job->batch.channels * job->batch.inner});
}

static void measure_planes(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Measuring *job = context;
    const Tensor *input = job->call->inputs[0];
    const Batch batch = job->batch;
    for (int64_t row = 0; row < batch.rows; row++) {
        job->call->runtime->kernels->moments->add_rows(
            job->moments + begin,
            &(Samples){tensor_at(input, (row * batch.channels + begin) * batch.inner), input->type,
                       end - begin, batch.inner, batch.inner});
    }
}

/* Float64 has no kernel that measures in one pass. */
static Status measure_doubles(const Measuring *job, bool by_columns, int64_t count) {
    const Batch batch = job->batch;
    const Tensor view =
        tensor_of(ONNXRUN_FLOAT64, 3, (int64_t[]){batch.rows, batch.channels, batch.inner},
                  job->call->inputs[0]->data);
    Tensor means;
    Tensor variances;
    TRY(norm_measure(job->call, &view, by_columns ? 1 : 1 | 1 << 2, true, &means, &variances));
    const double samples = (double)(batch.rows * (by_columns ? 1 : batch.inner));
    for (int64_t index = 0; index < count; index++) {
        job->moments[index] = (Moments){samples, ((const double *)means.data)[index],
                                        ((const double *)variances.data)[index] * samples};
    }
    return ONNXRUN_OK;
}

Status batch_measure(const Call *call, Batch batch, double *means, double *variances) {
    const bool by_columns = batch.inner == 1 || batch_has_small_planes(batch);
    const int64_t parts = by_columns ? batch.inner : 1; /* of a channel */
    const int64_t count = batch.channels * parts;
    Measuring job = {call, batch, call_temporary(call, count, sizeof(Moments))};
    if (!job.moments) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    memset(job.moments, 0, count * sizeof(Moments));
    if (call->inputs[0]->type == ONNXRUN_FLOAT64) {
        TRY(measure_doubles(&job, by_columns, count));
    } else if (batch.rows * batch.inner > 0) {
        call_parallel(call, count,
                      by_columns ? COLUMNS_PER_TASK : parallel_grain(batch.rows * batch.inner),
                      by_columns ? measure_columns : measure_planes, &job);
    }
    for (int64_t channel = 0; channel < batch.channels; channel++) {
        Moments total = {0};
        for (int64_t part = 0; part < parts; part++) {
            moments_merge(&total, job.moments[channel * parts + part]);
        }
        means[channel] = total.count > 0 ? total.mean : NAN;
        variances[channel] = total.squares / total.count;
    }
    return ONNXRUN_OK;
}
