/* Addresses the parts of a block of the output, for the algorithms. */
#include "engines/convolution/algorithm.h"

int64_t plane_count(int rank, const int64_t *size) {
    int64_t count = 1;
    for (int axis = 0; axis < rank - 2; axis++) {
        count = saturating_multiply(count, size[axis]);
    }
    return count;
}

int64_t plane_offset(int rank, const int64_t *size, int64_t plane, const int64_t *strides) {
    int64_t offset = 0;
    for (int axis = rank - 3; plane > 0; plane /= size[axis--]) {
        offset += plane % size[axis] * strides[axis];
    }
    return offset;
}

GemmBlock work_plane(const Work *work, int64_t plane) {
    const Convolution *convolution = work->convolution;
    const Filter *filter = &convolution->filter;
    int rank = convolution->rank;
    int64_t offset = plane_offset(rank, work->size, plane, work->sum_strides);
    int64_t size =
        type_size(convolution->schedule.stores_output_type ? work->call->outputs[OUTPUT_Y]->type
                                                           : filter->kernel->c_type);
    GemmBlock block = {.rows = work->size[rank - 1],
                       .line_count = work->size[rank - 2],
                       .columns = work->columns,
                       .c = work->sums + offset * size,
                       .c_stride = work->sum_strides[rank - 1],
                       .c_line_stride = work->sum_strides[rank - 2],
                       .prefetcher = work->prefetcher,
                       .epilogue.bias = work->bias};
    epilogue_in_registers(work->call, &convolution->epilogue,
                          work->row + plane_offset(rank, work->size, plane, work->row_strides),
                          work->group * filter->outputs + work->column, &block.epilogue);
    block.epilogue.addend_line_stride = block.epilogue.addend_stride * work->row_strides[rank - 2];
    block.epilogue.addend_stride *= work->row_strides[rank - 1];
    return block;
}

void work_use_weights(const Work *work, GemmBlock *block) {
    const Filter *filter = &work->convolution->filter;
    block->b = work->weights;
    block->b_rows = filter->taps * filter_k(filter);
    block->b_columns = filter->outputs;
    block->b_column = work->column;
    block->b_is_cached = work->row > 0 && filter->group_bytes <= cached_weight_bytes();
    block->scratch = work->scratch + work->convolution->schedule.kernel_offset;
    block->tally = work->call->runtime->tally;
}

void work_first_inputs(const Work *work, int64_t *start) {
    for (int axis = 0; axis < work->convolution->rank; axis++) {
        start[axis] = window_position(&work->convolution->axes[axis], work->begin[axis], 0);
    }
}

void work_narrow(Work *work, int axis, int64_t first, int64_t count, int64_t step) {
    int64_t size = type_size(work->convolution->filter.kernel->c_type);
    work->begin[axis] += first;
    work->size[axis] = count;
    work->sums += first * work->sum_strides[axis] * size;
    work->row += first * work->row_strides[axis];
    work->sum_strides[axis] *= step;
    work->row_strides[axis] *= step;
}

char *work_output(const Work *work) {
    const Convolution *convolution = work->convolution;
    int64_t offset = work->group * convolution->filter.outputs + work->column;
    for (int axis = 0; axis < convolution->rank; axis++) {
        offset += work->begin[axis] * convolution->schedule.output_strides[axis];
    }
    return tensor_at(work->call->outputs[OUTPUT_Y], offset);
}

void work_prefetch(const Work *work, int64_t multiply_steps) {
    const Convolution *convolution = work->convolution;
    const int first = convolution->rank - 3;
    const int64_t *size = work->size + first;
    const int64_t element = type_size(work->call->outputs[OUTPUT_Y]->type);
    const int64_t bytes = work->columns * element;
    if (size[0] * size[1] * size[2] * bytes > most_prefetched_bytes()) {
        return;
    }
    GemmEpilogue epilogue = {0};
    epilogue_in_registers(work->call, &convolution->epilogue, work->row,
                          work->group * convolution->filter.outputs + work->column, &epilogue);
    int64_t strides[3];
    int64_t addend_strides[3];
    for (int axis = 0; axis < 3; axis++) {
        strides[axis] = convolution->schedule.output_strides[first + axis] * element;
        addend_strides[axis] = work->row_strides[first + axis] * epilogue.addend_stride * element;
    }
    prefetcher_start(work->prefetcher, PREFETCH_OUTPUTS, work_output(work), bytes, size, strides,
                     multiply_steps);
    if (epilogue.addend) {
        prefetcher_start(work->prefetcher, PREFETCH_ADDENDS, epilogue.addend, bytes, size,
                         addend_strides, multiply_steps);
    }
}
