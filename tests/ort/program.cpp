// A program for ONNX Runtime, on its C++ wrapper. It prints what it sees, and test_c_interface.py
// expects the same from ONNX Runtime and from onnxrun. Usage: program FOLDER_OF_MODELS SCENE...
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <future>
#include <iostream>
#include <map>
#include <thread>

using Shape = std::vector<int64_t>;
using Floats = std::vector<float>;

static std::string folder;

static Ort::Session load(const char *name, const Ort::SessionOptions &options = {}) {
    static Ort::Env environment(ORT_LOGGING_LEVEL_FATAL, "test");
    return Ort::Session(environment, (folder + "/" + name + ".onnx").c_str(), options);
}

template <typename T> static Ort::Value borrow(std::vector<T> &data, const Shape &shape) {
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    return Ort::Value::CreateTensor<T>(memory, data.data(), data.size(), shape.data(),
                                       shape.size());
}

template <typename T> static void show(const char *label, const T &items) {
    std::cout << label << ":";
    for (const auto &item : items) {
        std::cout << " " << item;
    }
    std::cout << "\n";
}

static void show_value(const Ort::Value &value) {
    if (!value.HasValue()) {
        std::cout << "nothing\n";
        return;
    }
    if (!value.IsTensor()) {
        std::cout << "kind " << value.GetTypeInfo().GetONNXType() << "\n";
        for (size_t index = 0; index < value.GetCount(); index++) {
            show_value(value.GetValue(int(index), Ort::AllocatorWithDefaultOptions()));
        }
        return;
    }
    auto type = value.GetTensorTypeAndShapeInfo();
    size_t count = type.GetElementCount();
    show("shape", type.GetShape());
    if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
        std::string all(value.GetStringTensorDataLength(), ' ');
        std::vector<size_t> offsets(count);
        value.GetStringTensorContent(all.data(), all.size(), offsets.data(), count);
        show(all.c_str(), offsets);
        std::cout << "last: " << value.GetStringTensorElement(count - 1) << "\n";
    } else if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
        show("int64",
             Shape(value.GetTensorData<int64_t>(), value.GetTensorData<int64_t>() + count));
    } else {
        show("float", Floats(value.GetTensorData<float>(), value.GetTensorData<float>() + count));
    }
}

static void show_type(const Ort::TypeInfo &type) {
    std::cout << "kind " << type.GetONNXType() << "\n";
    if (type.GetONNXType() == ONNX_TYPE_TENSOR) {
        auto tensor = type.GetTensorTypeAndShapeInfo();
        std::cout << tensor.GetElementType() << "\n";
        show("shape", tensor.GetShape());
        show("names", tensor.GetSymbolicDimensions());
    } else if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) {
        show_type(type.GetSequenceTypeInfo().GetSequenceElementType());
    } else if (type.GetONNXType() == ONNX_TYPE_MAP) {
        std::cout << "keys " << type.GetMapTypeInfo().GetMapKeyType() << "\n";
        show_type(type.GetMapTypeInfo().GetMapValueType());
    } else {
        show_type(type.GetOptionalTypeInfo().GetOptionalElementType());
    }
}

static void show_ports(const Ort::Session &session) {
    show("inputs", session.GetInputNames());
    show("outputs", session.GetOutputNames());
    show("defaults", session.GetOverridableInitializerNames());
    for (size_t index = 0; index < session.GetInputCount(); index++) {
        show_type(session.GetInputTypeInfo(index));
    }
    for (size_t index = 0; index < session.GetOutputCount(); index++) {
        show_type(session.GetOutputTypeInfo(index));
    }
}

template <typename Action> static void show_failure(const char *label, Action action) {
    try {
        action();
        std::cout << label << ": no failure\n";
    } catch (const Ort::Exception &error) {
        std::cout << label << ": fails\n";
    }
}

static std::vector<Ort::Value> run(Ort::Session &session, std::vector<const char *> names,
                                   const Ort::Value *inputs, std::vector<const char *> outputs,
                                   const Ort::RunOptions &options = Ort::RunOptions(nullptr)) {
    return session.Run(options, names.data(), inputs, names.size(), outputs.data(), outputs.size());
}

static void describe() {
    for (const char *name : {"affine", "text", "containers"}) {
        show_ports(load(name));
    }
    Ort::SessionOptions options;
    options.AddFreeDimensionOverrideByName("rows", 5);
    options.AddConfigEntry("key", "value").SetIntraOpNumThreads(2).DisableMemPattern();
    std::cout << options.Clone().GetConfigEntry("key") << options.HasConfigEntry("other") << "\n";
    show_ports(load("affine", options.Clone()));

    Ort::AllocatorWithDefaultOptions allocator;
    auto metadata = load("affine").GetModelMetadata();
    std::cout << metadata.GetProducerNameAllocated(allocator).get() << metadata.GetVersion()
              << metadata.GetGraphNameAllocated(allocator).get()
              << metadata.GetDescriptionAllocated(allocator).get()
              << !metadata.LookupCustomMetadataMapAllocated("missing", allocator) << "\n";
    std::map<std::string, std::string> properties;
    for (auto &key : metadata.GetCustomMetadataMapKeysAllocated(allocator)) {
        properties[key.get()] =
            metadata.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
    }
    for (auto &[key, value] : properties) {
        std::cout << key << "=" << value << "\n";
    }
    std::cout << allocator.GetInfo().GetAllocatorName() << allocator.GetInfo().GetDeviceType()
              << Ort::GetAvailableProviders().back() << "\n";
}

static void tensors() {
    Floats x{1, 2, 3, 4, 5, 6}, scale{10}, y(6);
    Ort::Value inputs[] = {borrow(x, {3, 2}), borrow(scale, {1})};
    std::vector<Ort::Value> kept;
    {
        auto session = load("affine");
        kept = run(session, {"x"}, inputs, {"same", "y", "y"});
        show_value(run(session, {"x", "scale"}, inputs, {"y"})[0]);
        const char *names[] = {"x", "y"};
        Ort::Value given = borrow(y, {3, 2});
        session.Run({}, names, inputs, 1, names + 1, &given, 1);
        show("given", y);
        std::cout << given.At<float>({2, 0}) << " " << given.GetTensorSizeInBytes() << "\n";
        Floats none;
        Ort::Value empty = borrow(none, {0, 2});
        show_value(run(session, {"x"}, &empty, {"y"})[0]);
    }
    x.assign(6, 0);
    std::for_each(kept.begin() + 1, kept.end(), show_value);
}

static void containers() {
    Ort::AllocatorWithDefaultOptions allocator;
    Shape shape{3};
    auto words =
        Ort::Value::CreateTensor(allocator, shape.data(), 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
    const char *texts[] = {"caf\xc3\xa9", "", "tea"};
    words.FillStringTensor(texts, 3);
    words.GetResizedStringTensorElementBuffer(2, 4)[3] = 'm';
    auto text = load("text");
    show_value(run(text, {"words"}, &words, {"twice"})[0]);

    Floats one{1, 2}, other{3, 4, 5}, scores{0.25, 0.75, 1, 0};
    Shape keys{7, 9};
    std::vector<Ort::Value> items, inputs;
    items.push_back(borrow(one, {2}));
    items.push_back(borrow(other, {3}));
    inputs.push_back(Ort::Value::CreateSequence(items));
    inputs.push_back(Ort::Value::CreateMap(borrow(keys, {2}), items[0]));
    inputs.push_back(borrow(scores, {2, 2}));
    auto session = load("containers");
    for (auto &output : run(session, {"list", "map", "scores"}, inputs.data(),
                            {"shorter", "dense", "zipped", "same"})) {
        show_value(output);
    }
}

static void binding() {
    auto session = load("affine");
    Ort::IoBinding bound(session);
    Floats x{1, 2, 3, 4}, longer(6, 1);
    bound.BindInput("x", borrow(x, {2, 2}));
    bound.BindOutput("y", Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
    session.Run({}, bound);
    show("names", bound.GetOutputNames());
    show_value(bound.GetOutputValues()[0]);

    // One buffer is both the input and the output, as a decoder's cache is.
    bound.ClearBoundOutputs();
    bound.BindInput("x", borrow(longer, {3, 2}));
    bound.BindOutput("y", borrow(longer, {3, 2}));
    for (int step = 0; step < 3; step++) {
        session.Run({}, bound);
    }
    show("in place", longer);
}

// The cache has room for more tokens, and is both the past and the present.
static void cache() {
    auto session = load("decoder");
    Floats keys(2 * 12 * 8), values(keys.size());
    Shape mask(12, 1);
    Ort::IoBinding bound(session);
    bound.BindOutput("logits", Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
    for (auto [side, data] : {std::pair{std::string("key"), &keys}, {"value", &values}}) {
        bound.BindInput(("past_key_values.0." + side).c_str(), borrow(*data, {1, 2, 12, 8}));
        bound.BindOutput(("present.0." + side).c_str(), borrow(*data, {1, 2, 12, 8}));
    }
    Shape tokens{3, 1, 4};
    for (int64_t length = 3; length <= 12; length++) {
        bound.BindInput("input_ids", borrow(tokens, {1, int64_t(tokens.size())}));
        bound.BindInput("attention_mask", borrow(mask, {1, length}));
        session.Run({}, bound);
        auto outputs = bound.GetOutputValues();
        const float *last = outputs[0].GetTensorData<float>() + (tokens.size() - 1) * 50;
        tokens = {std::max_element(last, last + 50) - last};
        show("token", tokens);
        bound.BindOutput("logits",
                         Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
    }
}

static void threads() {
    auto session = load("affine");
    std::vector<std::future<int>> wrong;
    for (int thread = 0; thread < 4; thread++) {
        wrong.push_back(std::async(std::launch::async, [&session, thread] {
            int count = 0;
            for (int64_t rows = 1; rows < 200; rows++) {
                Floats x(rows * 2, thread);
                Ort::Value input = borrow(x, {rows, 2});
                auto y = run(session, {"x"}, &input, {"y"});
                count += y[0].At<float>({rows - 1, 1}) != 2 * thread;
            }
            return count;
        }));
    }
    for (auto &count : wrong) {
        std::cout << count.get() << " wrong\n";
    }

    Ort::SessionOptions two_threads;
    two_threads.SetIntraOpNumThreads(2);
    auto pooled = load("affine", two_threads);
    Floats x{1, 2};
    Ort::Value input = borrow(x, {1, 2}), output{nullptr};
    const char *names[] = {"x", "y"};
    Ort::RunOptions options;
    std::promise<size_t> done;
    auto finish = [](void *promise, OrtValue **, size_t count, OrtStatusPtr) {
        static_cast<std::promise<size_t> *>(promise)->set_value(count);
    };
    pooled.RunAsync(options, names, &input, 1, names + 1, &output, 1, finish, &done);
    std::cout << done.get_future().get() << " output\n";
    show_value(output);

    auto endless = load("endless");
    std::thread stopper([&options] {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        options.SetTerminate();
    });
    show_failure("terminated", [&] { run(endless, {"x"}, &input, {"y"}, options); });
    stopper.join();
    show_failure("still terminated", [&] { run(pooled, {"x"}, &input, {"y"}, options); });
    show_failure("resumed", [&] { run(pooled, {"x"}, &input, {"y"}, options.UnsetTerminate()); });
}

static void mistakes() {
    auto session = load("affine");
    Floats x(6), y(4);
    Shape integers(6);
    Ort::Value good = borrow(x, {3, 2}), wide = borrow(x, {2, 3}), small = borrow(y, {2, 2});
    Ort::Value whole = borrow(integers, {3, 2});
    const char *names[] = {"x", "y"};
    show_failure("no file", [] { load("missing"); });
    show_failure("damaged", [] { load("damaged"); });
    show_failure("input name", [&] { run(session, {"z"}, &good, {"y"}); });
    show_failure("output name", [&] { run(session, {"x"}, &good, {"z"}); });
    show_failure("no input", [&] { run(session, {}, &good, {"y"}); });
    show_failure("shape", [&] { run(session, {"x"}, &wide, {"y"}); });
    show_failure("type", [&] { run(session, {"x"}, &whole, {"y"}); });
    show_failure("small output", [&] { session.Run({}, names, &good, 1, names + 1, &small, 1); });
    show_failure("wide output", [&] { session.Run({}, names, &good, 1, names + 1, &wide, 1); });
    show_failure("short data", [&] { borrow(y, {3, 2}); });
    show_failure("negative size", [&] { borrow(y, {-1, 2}); });
    show_failure("port", [&] { session.GetInputTypeInfo(1); });
    show_failure("element", [&] { good.At<float>({3, 0}); });
    show_failure("not strings", [&] { good.GetStringTensorDataLength(); });
    show_failure("provider", [] { Ort::SessionOptions().AppendExecutionProvider_CUDA({}); });
    show_failure("afterwards", [&] { run(session, {"x"}, &good, {"y"}); });
}

int main(int count, char **arguments) {
    const std::map<std::string, void (*)()> scenes = {
        {"describe", describe}, {"tensors", tensors}, {"containers", containers},
        {"binding", binding},   {"cache", cache},     {"threads", threads},
        {"mistakes", mistakes}};
    folder = arguments[1];
    std::cerr << Ort::GetBuildInfoString() << "\n";
    for (int index = 2; index < count; index++) {
        scenes.at(arguments[index])();
    }
}
