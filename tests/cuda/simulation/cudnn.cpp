/* Imitates cuDNN's graph interface, for one convolution or its gradient.
 *
 * Its heuristics name engines that the back end has to pass over before one that it can take. They
 * name none for padding that differs between the ends, so the plain kernel gets its turn too. */
#include <cudnn_graph.h>

#include <cmath>
#include <cstring>
#include <map>

#include "simulation.h"

struct cudnnContext {
    cudaStream_t stream;
};

namespace {

enum Engine { COMPILED, WINOGRAD, TENSOR_CORES, UNFIT, GREEDY, EXACT, ENGINE_COUNT };
enum { WORKSPACE_BYTES = 1000 };

struct Descriptor {
    cudnnBackendDescriptorType_t type;
    bool finalized = false;
    std::map<int, std::vector<int64_t>> values; /* floats as their bits, and pointers too */
    Engine engine = EXACT;
    const Descriptor *operation = nullptr;

    const std::vector<int64_t> &list(int name) const { return values.at(name); }
    int64_t one(int name) const { return list(name).at(0); }
    const Descriptor &part(int name) const { return *reinterpret_cast<Descriptor *>(one(name)); }
};

struct Rule {
    int first, last; /* attributes */
    cudnnBackendAttributeType_t type;
};

/* The first that fits counts. Other attributes are descriptors. */
const Rule rules[] = {
    {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
    {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64},
    {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE},
    {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_ATTR_CONVOLUTION_CONV_MODE,
     CUDNN_TYPE_CONVOLUTION_MODE},
    {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_TYPE_FLOAT},
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT},
    {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE},
    {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE},
    {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE},
    {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64},
    {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR},
};

cudnnBackendAttributeType_t type_of(int name) {
    for (const Rule &rule : rules) {
        if (name >= rule.first && name <= rule.last) {
            return rule.type;
        }
    }
    return CUDNN_TYPE_BACKEND_DESCRIPTOR;
}

/* In the terms of the forward convolution, with three spatial axes. */
struct Convolution {
    struct Operand {
        int64_t identifier, alignment, shape[5], strides[5];
        cudaDataType_t type;
    } x, w, y;
    bool backward, is_symmetric = true, is_valid = true;
    int64_t pads[3] = {}, strides[3] = {1, 1, 1}, dilations[3] = {1, 1, 1};

    explicit Convolution(const Descriptor &operation);
    void compute(Numbers xs, Numbers ws, Numbers ys) const;
};

Convolution::Operand read_operand(const Descriptor &tensor) {
    int64_t type = tensor.one(CUDNN_ATTR_TENSOR_DATA_TYPE);
    Convolution::Operand operand = {tensor.one(CUDNN_ATTR_TENSOR_UNIQUE_ID),
                                    tensor.one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
                                    {1, 1, 1, 1, 1},
                                    {},
                                    type == CUDNN_DATA_FLOAT  ? CUDA_R_32F
                                    : type == CUDNN_DATA_HALF ? CUDA_R_16F
                                                              : CUDA_R_16BF};
    size_t rank = tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS).size();
    for (size_t axis = 0; axis < rank; axis++) {
        size_t place = axis < 2 ? axis : axis + 5 - rank;
        operand.shape[place] = tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS)[axis];
        operand.strides[place] = tensor.list(CUDNN_ATTR_TENSOR_STRIDES).at(axis);
    }
    return operand;
}

Convolution::Convolution(const Descriptor &operation)
    : backward(operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
    auto part = [&](int forward_name, int backward_name) -> const Descriptor & {
        return operation.part(backward ? backward_name : forward_name);
    };
    x = read_operand(part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX));
    w = read_operand(part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W));
    y = read_operand(part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY));
    const Descriptor &window = part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC);
    int64_t rank = window.one(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
    is_valid = (rank == 2 || rank == 3) && x.shape[0] == y.shape[0] && y.shape[1] == w.shape[0] &&
               x.shape[1] % w.shape[1] == 0 && y.shape[1] % (x.shape[1] / w.shape[1]) == 0 &&
               window.one(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION;
    for (int64_t axis = 0, place = 3 - rank; is_valid && axis < rank; axis++, place++) {
        pads[place] = window.list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS).at(axis);
        strides[place] = window.list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES).at(axis);
        dilations[place] = window.list(CUDNN_ATTR_CONVOLUTION_DILATIONS).at(axis);
        int64_t after = window.list(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS).at(axis);
        int64_t slack = x.shape[place + 2] + pads[place] + after -
                        (w.shape[place + 2] - 1) * dilations[place] - 1;
        is_valid = slack >= 0 && slack / strides[place] + 1 == y.shape[place + 2];
        is_symmetric &= after == pads[place];
    }
}

/* Calls `use` with each position within `shape`. */
template <int RANK, typename Use> void each(const int64_t *shape, Use use) {
    int64_t at[RANK] = {};
    for (int axis = 0; axis >= 0;) {
        use(at);
        for (axis = RANK - 1; axis >= 0 && ++at[axis] == shape[axis]; axis--) {
            at[axis] = 0;
        }
    }
}

int64_t dot(const int64_t *at, const int64_t *strides, int rank = 5) {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++) {
        offset += at[axis] * strides[axis];
    }
    return offset;
}

/* Each operand's elements are kept at their own offsets. */
std::vector<double> fetch(const Convolution::Operand &operand, const Numbers *numbers) {
    int64_t last[5];
    for (int axis = 0; axis < 5; axis++) {
        last[axis] = operand.shape[axis] - 1;
    }
    std::vector<double> elements(dot(last, operand.strides) + 1);
    for (size_t offset = 0; numbers && offset < elements.size(); offset++) {
        elements[offset] = numbers->at(offset);
    }
    return elements;
}

void Convolution::compute(Numbers xs, Numbers ws, Numbers ys) const {
    std::vector<double> inputs = fetch(x, backward ? nullptr : &xs), weights = fetch(w, &ws),
                        outputs = fetch(y, backward ? &ys : nullptr);
    int64_t outputs_in_group = y.shape[1] / (x.shape[1] / w.shape[1]);
    each<5>(y.shape, [&](const int64_t *to) {
        double &output = outputs[dot(to, y.strides)];
        each<3>(w.shape + 2, [&](const int64_t *tap) {
            int64_t from[5] = {to[0], to[1] / outputs_in_group * w.shape[1]};
            for (int axis = 0; axis < 3; axis++) {
                from[axis + 2] =
                    to[axis + 2] * strides[axis] + tap[axis] * dilations[axis] - pads[axis];
                if (from[axis + 2] < 0 || from[axis + 2] >= x.shape[axis + 2]) {
                    return;
                }
            }
            double *input = &inputs[dot(from, x.strides)];
            const double *weight = &weights[to[1] * w.strides[0] + dot(tap, w.strides + 2, 3)];
            for (int64_t channel = 0; channel < w.shape[1]; channel++) {
                double &element = input[channel * x.strides[1]];
                (backward ? element : output) +=
                    (backward ? output : element) * weight[channel * w.strides[1]];
            }
        });
    });
    const Operand &result = backward ? x : y;
    each<5>(result.shape, [&](const int64_t *at) {
        int64_t offset = dot(at, result.strides);
        (backward ? xs : ys).set(offset, (backward ? inputs : outputs)[offset]);
    });
}

cudnnStatus_t finalize(Descriptor &descriptor) {
    switch (descriptor.type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        /* Not BAD_PARAM, which the back end would get around. */
        return Convolution(descriptor).is_valid ? CUDNN_STATUS_SUCCESS
                                                : CUDNN_STATUS_INTERNAL_ERROR;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
        descriptor.operation = &descriptor.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
                                    .part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
        return Convolution(*descriptor.operation).is_symmetric ? CUDNN_STATUS_SUCCESS
                                                               : CUDNN_STATUS_NOT_SUPPORTED_PADDING;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
        descriptor.engine = descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
        descriptor.operation = descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).operation;
        return descriptor.engine == UNFIT ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
    default:
        return CUDNN_STATUS_SUCCESS;
    }
}

Numbers bind(const Descriptor &pack, const Convolution::Operand &operand, bool as_tf32) {
    const std::vector<int64_t> &identifiers = pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    size_t index = 0;
    while (identifiers.at(index) != operand.identifier) {
        index++;
    }
    int64_t address = pack.list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(index);
    if (address % operand.alignment) {
        report_fault("cuDNN was given a misaligned tensor");
    }
    return {reinterpret_cast<void *>(address), operand.type, as_tf32};
}

} // namespace

const char *cudnnGetErrorString(cudnnStatus_t) { return "the simulation refused the call"; }

void cudnnGetLastErrorString(char *message, size_t) { *message = 0; }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = new cudnnContext{};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    require_context();
    delete handle;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor) {
    *descriptor = new Descriptor{type};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    require_context();
    delete static_cast<Descriptor *>(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values) {
    Descriptor &descriptor = *static_cast<Descriptor *>(handle);
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE ||
                   type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    for (int64_t index = 0; index < count; index++) {
        int64_t value = 0;
        memcpy(&value, static_cast<const char *>(values) + index * (is_wide ? 8 : 4),
               is_wide ? 8 : 4);
        descriptor.values[name].push_back(value);
    }
    bool is_right = !descriptor.finalized && type == type_of(name) &&
                    (type != CUDNN_TYPE_BACKEND_DESCRIPTOR || descriptor.part(name).finalized);
    return is_right ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
    Descriptor &descriptor = *static_cast<Descriptor *>(handle);
    cudnnStatus_t status = finalize(descriptor);
    descriptor.finalized = status == CUDNN_STATUS_SUCCESS;
    return status;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t, int64_t *count,
                                       void *values) {
    const Descriptor &descriptor = *static_cast<Descriptor *>(handle);
    Descriptor **parts = static_cast<Descriptor **>(values);
    Engine engine = descriptor.engine;
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        for (*count = 0; *count < ENGINE_COUNT; ++*count) {
            *parts[*count] = {parts[*count]->type, true, {}, Engine(*count), descriptor.operation};
        }
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
        *parts[0] = {parts[0]->type, true, {}, engine};
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *count = engine == WINOGRAD || engine == TENSOR_CORES;
        *static_cast<cudnnBackendNumericalNote_t *>(values) =
            engine == WINOGRAD ? CUDNN_NUMERICAL_NOTE_WINOGRAD : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    } else if (name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE) {
        *count = engine == COMPILED;
        *static_cast<cudnnBackendBehaviorNote_t *>(values) =
            CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *static_cast<int64_t *>(values) = engine == GREEDY ? int64_t(1) << 40 : WORKSPACE_BYTES;
    } else {
        return CUDNN_STATUS_INTERNAL_ERROR;
    }
    return descriptor.finalized ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pack_handle) {
    const Descriptor &plan = *static_cast<Descriptor *>(plan_handle);
    const Descriptor &pack = *static_cast<Descriptor *>(pack_handle);
    if (!plan.finalized || !pack.finalized ||
        (plan.engine != EXACT && plan.engine != TENSOR_CORES)) {
        return CUDNN_STATUS_INTERNAL_ERROR;
    }
    Convolution convolution(*plan.operation);
    Numbers x = bind(pack, convolution.x, plan.engine == TENSOR_CORES);
    Numbers w = bind(pack, convolution.w, plan.engine == TENSOR_CORES);
    Numbers y = bind(pack, convolution.y, plan.engine == TENSOR_CORES);
    void *workspace = reinterpret_cast<void *>(pack.one(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
    cudaError_t result = enqueue(handle->stream, [=] {
        spoil(workspace, WORKSPACE_BYTES);
        convolution.compute(x, w, y);
    });
    return result == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}
