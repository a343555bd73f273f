/* The order of the slots in ONNX Runtime's tables of functions, up to version 26 of its interface.
 * Later versions only append. S marks a slot that returns a status, and V one that returns anything
 * else, or nothing. tests/python/ort checks these lists against ONNX Runtime's header. */
#pragma once

/* clang-format off */
#define API_SLOTS(S, V) \
    S(CreateStatus) V(GetErrorCode) V(GetErrorMessage) S(CreateEnv) S(CreateEnvWithCustomLogger) \
    S(EnableTelemetryEvents) S(DisableTelemetryEvents) S(CreateSession) S(CreateSessionFromArray) \
    S(Run) S(CreateSessionOptions) S(SetOptimizedModelFilePath) S(CloneSessionOptions) \
    S(SetSessionExecutionMode) S(EnableProfiling) S(DisableProfiling) S(EnableMemPattern) \
    S(DisableMemPattern) S(EnableCpuMemArena) S(DisableCpuMemArena) S(SetSessionLogId) \
    S(SetSessionLogVerbosityLevel) S(SetSessionLogSeverityLevel) \
    S(SetSessionGraphOptimizationLevel) S(SetIntraOpNumThreads) S(SetInterOpNumThreads) \
    S(CreateCustomOpDomain) S(CustomOpDomain_Add) S(AddCustomOpDomain) S(RegisterCustomOpsLibrary) \
    S(SessionGetInputCount) S(SessionGetOutputCount) S(SessionGetOverridableInitializerCount) \
    S(SessionGetInputTypeInfo) S(SessionGetOutputTypeInfo) \
    S(SessionGetOverridableInitializerTypeInfo) S(SessionGetInputName) S(SessionGetOutputName) \
    S(SessionGetOverridableInitializerName) S(CreateRunOptions) \
    S(RunOptionsSetRunLogVerbosityLevel) S(RunOptionsSetRunLogSeverityLevel) \
    S(RunOptionsSetRunTag) S(RunOptionsGetRunLogVerbosityLevel) \
    S(RunOptionsGetRunLogSeverityLevel) S(RunOptionsGetRunTag) S(RunOptionsSetTerminate) \
    S(RunOptionsUnsetTerminate) S(CreateTensorAsOrtValue) S(CreateTensorWithDataAsOrtValue) \
    S(IsTensor) S(GetTensorMutableData) S(FillStringTensor) S(GetStringTensorDataLength) \
    S(GetStringTensorContent) S(CastTypeInfoToTensorInfo) S(GetOnnxTypeFromTypeInfo) \
    S(CreateTensorTypeAndShapeInfo) S(SetTensorElementType) S(SetDimensions) \
    S(GetTensorElementType) S(GetDimensionsCount) S(GetDimensions) S(GetSymbolicDimensions) \
    S(GetTensorShapeElementCount) S(GetTensorTypeAndShape) S(GetTypeInfo) S(GetValueType) \
    S(CreateMemoryInfo) S(CreateCpuMemoryInfo) S(CompareMemoryInfo) S(MemoryInfoGetName) \
    S(MemoryInfoGetId) S(MemoryInfoGetMemType) S(MemoryInfoGetType) S(AllocatorAlloc) \
    S(AllocatorFree) S(AllocatorGetInfo) S(GetAllocatorWithDefaultOptions) \
    S(AddFreeDimensionOverride) S(GetValue) S(GetValueCount) S(CreateValue) S(CreateOpaqueValue) \
    S(GetOpaqueValue) S(KernelInfoGetAttribute_float) S(KernelInfoGetAttribute_int64) \
    S(KernelInfoGetAttribute_string) S(KernelContext_GetInputCount) \
    S(KernelContext_GetOutputCount) S(KernelContext_GetInput) S(KernelContext_GetOutput) \
    V(ReleaseEnv) V(ReleaseStatus) V(ReleaseMemoryInfo) V(ReleaseSession) V(ReleaseValue) \
    V(ReleaseRunOptions) V(ReleaseTypeInfo) V(ReleaseTensorTypeAndShapeInfo) \
    V(ReleaseSessionOptions) V(ReleaseCustomOpDomain) S(GetDenotationFromTypeInfo) \
    S(CastTypeInfoToMapTypeInfo) S(CastTypeInfoToSequenceTypeInfo) S(GetMapKeyType) \
    S(GetMapValueType) S(GetSequenceElementType) V(ReleaseMapTypeInfo) V(ReleaseSequenceTypeInfo) \
    S(SessionEndProfiling) S(SessionGetModelMetadata) S(ModelMetadataGetProducerName) \
    S(ModelMetadataGetGraphName) S(ModelMetadataGetDomain) S(ModelMetadataGetDescription) \
    S(ModelMetadataLookupCustomMetadataMap) S(ModelMetadataGetVersion) V(ReleaseModelMetadata) \
    S(CreateEnvWithGlobalThreadPools) S(DisablePerSessionThreads) S(CreateThreadingOptions) \
    V(ReleaseThreadingOptions) S(ModelMetadataGetCustomMetadataMapKeys) \
    S(AddFreeDimensionOverrideByName) S(GetAvailableProviders) S(ReleaseAvailableProviders) \
    S(GetStringTensorElementLength) S(GetStringTensorElement) S(FillStringTensorElement) \
    S(AddSessionConfigEntry) S(CreateAllocator) V(ReleaseAllocator) S(RunWithBinding) \
    S(CreateIoBinding) V(ReleaseIoBinding) S(BindInput) S(BindOutput) S(BindOutputToDevice) \
    S(GetBoundOutputNames) S(GetBoundOutputValues) V(ClearBoundInputs) V(ClearBoundOutputs) \
    S(TensorAt) S(CreateAndRegisterAllocator) S(SetLanguageProjection) \
    S(SessionGetProfilingStartTimeNs) S(SetGlobalIntraOpNumThreads) S(SetGlobalInterOpNumThreads) \
    S(SetGlobalSpinControl) S(AddInitializer) S(CreateEnvWithCustomLoggerAndGlobalThreadPools) \
    S(SessionOptionsAppendExecutionProvider_CUDA) S(SessionOptionsAppendExecutionProvider_ROCM) \
    S(SessionOptionsAppendExecutionProvider_OpenVINO) S(SetGlobalDenormalAsZero) S(CreateArenaCfg) \
    V(ReleaseArenaCfg) S(ModelMetadataGetGraphDescription) \
    S(SessionOptionsAppendExecutionProvider_TensorRT) S(SetCurrentGpuDeviceId) \
    S(GetCurrentGpuDeviceId) S(KernelInfoGetAttributeArray_float) \
    S(KernelInfoGetAttributeArray_int64) S(CreateArenaCfgV2) S(AddRunConfigEntry) \
    S(CreatePrepackedWeightsContainer) V(ReleasePrepackedWeightsContainer) \
    S(CreateSessionWithPrepackedWeightsContainer) \
    S(CreateSessionFromArrayWithPrepackedWeightsContainer) \
    S(SessionOptionsAppendExecutionProvider_TensorRT_V2) S(CreateTensorRTProviderOptions) \
    S(UpdateTensorRTProviderOptions) S(GetTensorRTProviderOptionsAsString) \
    V(ReleaseTensorRTProviderOptions) S(EnableOrtCustomOps) S(RegisterAllocator) \
    S(UnregisterAllocator) S(IsSparseTensor) S(CreateSparseTensorAsOrtValue) \
    S(FillSparseTensorCoo) S(FillSparseTensorCsr) S(FillSparseTensorBlockSparse) \
    S(CreateSparseTensorWithValuesAsOrtValue) S(UseCooIndices) S(UseCsrIndices) \
    S(UseBlockSparseIndices) S(GetSparseTensorFormat) S(GetSparseTensorValuesTypeAndShape) \
    S(GetSparseTensorValues) S(GetSparseTensorIndicesTypeShape) S(GetSparseTensorIndices) \
    S(HasValue) S(KernelContext_GetGPUComputeStream) S(GetTensorMemoryInfo) \
    S(GetExecutionProviderApi) S(SessionOptionsSetCustomCreateThreadFn) \
    S(SessionOptionsSetCustomThreadCreationOptions) S(SessionOptionsSetCustomJoinThreadFn) \
    S(SetGlobalCustomCreateThreadFn) S(SetGlobalCustomThreadCreationOptions) \
    S(SetGlobalCustomJoinThreadFn) S(SynchronizeBoundInputs) S(SynchronizeBoundOutputs) \
    S(SessionOptionsAppendExecutionProvider_CUDA_V2) S(CreateCUDAProviderOptions) \
    S(UpdateCUDAProviderOptions) S(GetCUDAProviderOptionsAsString) V(ReleaseCUDAProviderOptions) \
    S(SessionOptionsAppendExecutionProvider_MIGraphX) S(AddExternalInitializers) S(CreateOpAttr) \
    V(ReleaseOpAttr) S(CreateOp) S(InvokeOp) V(ReleaseOp) S(SessionOptionsAppendExecutionProvider) \
    S(CopyKernelInfo) V(ReleaseKernelInfo) V(GetTrainingApi) \
    S(SessionOptionsAppendExecutionProvider_CANN) S(CreateCANNProviderOptions) \
    S(UpdateCANNProviderOptions) S(GetCANNProviderOptionsAsString) V(ReleaseCANNProviderOptions) \
    V(MemoryInfoGetDeviceType) S(UpdateEnvWithCustomLogLevel) S(SetGlobalIntraOpThreadAffinity) \
    S(RegisterCustomOpsLibrary_V2) S(RegisterCustomOpsUsingFunction) S(KernelInfo_GetInputCount) \
    S(KernelInfo_GetOutputCount) S(KernelInfo_GetInputName) S(KernelInfo_GetOutputName) \
    S(KernelInfo_GetInputTypeInfo) S(KernelInfo_GetOutputTypeInfo) \
    S(KernelInfoGetAttribute_tensor) S(HasSessionConfigEntry) S(GetSessionConfigEntry) \
    S(SessionOptionsAppendExecutionProvider_Dnnl) S(CreateDnnlProviderOptions) \
    S(UpdateDnnlProviderOptions) S(GetDnnlProviderOptionsAsString) V(ReleaseDnnlProviderOptions) \
    S(KernelInfo_GetNodeName) S(KernelInfo_GetLogger) S(KernelContext_GetLogger) \
    S(Logger_LogMessage) S(Logger_GetLoggingSeverityLevel) S(KernelInfoGetConstantInput_tensor) \
    S(CastTypeInfoToOptionalTypeInfo) S(GetOptionalContainedTypeInfo) \
    S(GetResizedStringTensorElementBuffer) S(KernelContext_GetAllocator) V(GetBuildInfoString) \
    S(CreateROCMProviderOptions) S(UpdateROCMProviderOptions) S(GetROCMProviderOptionsAsString) \
    V(ReleaseROCMProviderOptions) S(CreateAndRegisterAllocatorV2) S(RunAsync) \
    S(UpdateTensorRTProviderOptionsWithValue) S(GetTensorRTProviderOptionsByName) \
    S(UpdateCUDAProviderOptionsWithValue) S(GetCUDAProviderOptionsByName) \
    S(KernelContext_GetResource) S(SetUserLoggingFunction) S(ShapeInferContext_GetInputCount) \
    S(ShapeInferContext_GetInputTypeShape) S(ShapeInferContext_GetAttribute) \
    S(ShapeInferContext_SetOutputTypeShape) S(SetSymbolicDimensions) S(ReadOpAttr) \
    S(SetDeterministicCompute) S(KernelContext_ParallelFor) \
    S(SessionOptionsAppendExecutionProvider_OpenVINO_V2) \
    S(SessionOptionsAppendExecutionProvider_VitisAI) S(KernelContext_GetScratchBuffer) \
    S(KernelInfoGetAllocator) S(AddExternalInitializersFromFilesInMemory) S(CreateLoraAdapter) \
    S(CreateLoraAdapterFromArray) V(ReleaseLoraAdapter) S(RunOptionsAddActiveLoraAdapter) \
    S(SetEpDynamicOptions) V(ReleaseValueInfo) V(ReleaseNode) V(ReleaseGraph) V(ReleaseModel) \
    S(GetValueInfoName) S(GetValueInfoTypeInfo) V(GetModelEditorApi) \
    S(CreateTensorWithDataAndDeleterAsOrtValue) S(SessionOptionsSetLoadCancellationFlag) \
    V(GetCompileApi) V(CreateKeyValuePairs) V(AddKeyValuePair) V(GetKeyValue) V(GetKeyValuePairs) \
    V(RemoveKeyValuePair) V(ReleaseKeyValuePairs) S(RegisterExecutionProviderLibrary) \
    S(UnregisterExecutionProviderLibrary) S(GetEpDevices) \
    S(SessionOptionsAppendExecutionProvider_V2) S(SessionOptionsSetEpSelectionPolicy) \
    S(SessionOptionsSetEpSelectionPolicyDelegate) V(HardwareDevice_Type) \
    V(HardwareDevice_VendorId) V(HardwareDevice_Vendor) V(HardwareDevice_DeviceId) \
    V(HardwareDevice_Metadata) V(EpDevice_EpName) V(EpDevice_EpVendor) V(EpDevice_EpMetadata) \
    V(EpDevice_EpOptions) V(EpDevice_Device) V(GetEpApi) S(GetTensorSizeInBytes) \
    S(AllocatorGetStats) S(CreateMemoryInfo_V2) V(MemoryInfoGetDeviceMemType) \
    V(MemoryInfoGetVendorId) S(ValueInfo_GetValueProducer) S(ValueInfo_GetValueNumConsumers) \
    S(ValueInfo_GetValueConsumers) S(ValueInfo_GetInitializerValue) \
    S(ValueInfo_GetExternalInitializerInfo) S(ValueInfo_IsRequiredGraphInput) \
    S(ValueInfo_IsOptionalGraphInput) S(ValueInfo_IsGraphOutput) \
    S(ValueInfo_IsConstantInitializer) S(ValueInfo_IsFromOuterScope) S(Graph_GetName) \
    S(Graph_GetModelPath) S(Graph_GetOnnxIRVersion) S(Graph_GetNumOperatorSets) \
    S(Graph_GetOperatorSets) S(Graph_GetNumInputs) S(Graph_GetInputs) S(Graph_GetNumOutputs) \
    S(Graph_GetOutputs) S(Graph_GetNumInitializers) S(Graph_GetInitializers) S(Graph_GetNumNodes) \
    S(Graph_GetNodes) S(Graph_GetParentNode) S(Graph_GetGraphView) S(Node_GetId) S(Node_GetName) \
    S(Node_GetOperatorType) S(Node_GetDomain) S(Node_GetSinceVersion) S(Node_GetNumInputs) \
    S(Node_GetInputs) S(Node_GetNumOutputs) S(Node_GetOutputs) S(Node_GetNumImplicitInputs) \
    S(Node_GetImplicitInputs) S(Node_GetNumAttributes) S(Node_GetAttributes) \
    S(Node_GetAttributeByName) S(OpAttr_GetTensorAttributeAsOrtValue) S(OpAttr_GetType) \
    S(OpAttr_GetName) S(Node_GetNumSubgraphs) S(Node_GetSubgraphs) S(Node_GetGraph) \
    S(Node_GetEpName) V(ReleaseExternalInitializerInfo) V(ExternalInitializerInfo_GetFilePath) \
    V(ExternalInitializerInfo_GetFileOffset) V(ExternalInitializerInfo_GetByteSize) \
    V(GetRunConfigEntry) V(EpDevice_MemoryInfo) S(CreateSharedAllocator) S(GetSharedAllocator) \
    S(ReleaseSharedAllocator) S(GetTensorData) S(GetSessionOptionsConfigEntries) \
    S(SessionGetMemoryInfoForInputs) S(SessionGetMemoryInfoForOutputs) \
    S(SessionGetEpDeviceForInputs) S(CreateSyncStreamForEpDevice) V(SyncStream_GetHandle) \
    V(ReleaseSyncStream) S(CopyTensors) S(Graph_GetModelMetadata) \
    S(GetModelCompatibilityForEpDevices) S(CreateExternalInitializerInfo) \
    V(TensorTypeAndShape_HasShape) S(KernelInfo_GetConfigEntries) S(KernelInfo_GetOperatorDomain) \
    S(KernelInfo_GetOperatorType) S(KernelInfo_GetOperatorSinceVersion) V(GetInteropApi) \
    S(SessionGetEpDeviceForOutputs) S(GetNumHardwareDevices) S(GetHardwareDevices) \
    S(GetHardwareDeviceEpIncompatibilityDetails) \
    S(DeviceEpIncompatibilityDetails_GetReasonsBitmask) S(DeviceEpIncompatibilityDetails_GetNotes) \
    S(DeviceEpIncompatibilityDetails_GetErrorCode) V(ReleaseDeviceEpIncompatibilityDetails) \
    S(GetCompatibilityInfoFromModel) S(GetCompatibilityInfoFromModelBytes) S(CreateEnvWithOptions) \
    S(Session_GetEpGraphAssignmentInfo) S(EpAssignedSubgraph_GetEpName) \
    S(EpAssignedSubgraph_GetNodes) S(EpAssignedNode_GetName) S(EpAssignedNode_GetDomain) \
    S(EpAssignedNode_GetOperatorType) V(RunOptionsSetSyncStream) \
    S(GetTensorElementTypeAndShapeDataReference) S(RunOptionsEnableProfiling) \
    S(RunOptionsDisableProfiling) S(KernelInfoGetAttributeArray_string) \
    S(SetPerSessionThreadPoolCallbacks)

#define MODEL_EDITOR_SLOTS(S, V) \
    S(CreateTensorTypeInfo) S(CreateSparseTensorTypeInfo) S(CreateMapTypeInfo) \
    S(CreateSequenceTypeInfo) S(CreateOptionalTypeInfo) S(CreateValueInfo) S(CreateNode) \
    S(CreateGraph) S(SetGraphInputs) S(SetGraphOutputs) S(AddInitializerToGraph) S(AddNodeToGraph) \
    S(CreateModel) S(AddGraphToModel) S(CreateSessionFromModel) S(CreateModelEditorSession) \
    S(CreateModelEditorSessionFromArray) S(SessionGetOpsetForDomain) \
    S(ApplyModelToModelEditorSession) S(FinalizeModelEditorSession)

#define COMPILE_SLOTS(S, V) \
    V(ReleaseModelCompilationOptions) S(CreateModelCompilationOptionsFromSessionOptions) \
    S(ModelCompilationOptions_SetInputModelPath) \
    S(ModelCompilationOptions_SetInputModelFromBuffer) \
    S(ModelCompilationOptions_SetOutputModelPath) \
    S(ModelCompilationOptions_SetOutputModelExternalInitializersFile) \
    S(ModelCompilationOptions_SetOutputModelBuffer) \
    S(ModelCompilationOptions_SetEpContextEmbedMode) S(CompileModel) \
    S(ModelCompilationOptions_SetFlags) S(ModelCompilationOptions_SetEpContextBinaryInformation) \
    S(ModelCompilationOptions_SetGraphOptimizationLevel) \
    S(ModelCompilationOptions_SetOutputModelWriteFunc) \
    S(ModelCompilationOptions_SetOutputModelGetInitializerLocationFunc) \
    S(ModelCompilationOptions_SetInputModel)

#define PROVIDER_SLOTS(S, V) \
    S(CreateEpDevice) V(ReleaseEpDevice) S(EpGraphSupportInfo_AddNodesToFuse) \
    S(EpGraphSupportInfo_AddSingleNode) V(NodeComputeContext_NodeName) \
    S(EpDevice_AddAllocatorInfo) V(MemoryInfo_GetMemoryDevice) V(Value_GetMemoryDevice) \
    V(MemoryDevice_AreEqual) V(MemoryDevice_GetDeviceType) V(MemoryDevice_GetMemoryType) \
    V(MemoryDevice_GetVendorId) V(MemoryDevice_GetDeviceId) V(SyncStream_GetImpl) \
    V(SyncStream_GetSyncId) V(GetSyncIdForLastWaitOnSyncStream) S(CreateHardwareDevice) \
    V(ReleaseHardwareDevice) S(CreateKernelRegistry) V(ReleaseKernelRegistry) \
    S(KernelRegistry_AddKernel) S(CreateKernelDefBuilder) V(ReleaseKernelDefBuilder) \
    S(KernelDefBuilder_SetOperatorType) S(KernelDefBuilder_SetDomain) \
    S(KernelDefBuilder_SetSinceVersion) S(KernelDefBuilder_SetExecutionProvider) \
    S(KernelDefBuilder_SetInputMemType) S(KernelDefBuilder_SetOutputMemType) \
    S(KernelDefBuilder_AddTypeConstraint) S(KernelDefBuilder_AddInputOutputAliases) \
    S(KernelDefBuilder_AddInputOutputMutableAliases) S(KernelDefBuilder_Build) V(ReleaseKernelDef) \
    V(KernelDef_GetOperatorType) V(KernelDef_GetDomain) S(KernelDef_GetSinceVersion) \
    V(KernelDef_GetExecutionProvider) S(KernelDef_GetInputMemType) S(KernelDef_GetOutputMemType) \
    S(GetTensorDataType) S(EpGraphSupportInfo_LookUpKernel) \
    S(SharedPrePackedWeightCache_StoreWeightData) S(KernelInfo_GetEp) \
    S(DeviceEpIncompatibilityDetails_SetDetails) S(CreateIfKernel) S(CreateLoopKernel) \
    S(CreateScanKernel) V(ReleaseKernelImpl) S(GetEnvConfigEntries) S(GetOpSchema) \
    V(ReleaseOpSchema) S(OpSchema_GetSinceVersion) S(OpSchema_GetNumInputs) \
    S(OpSchema_GetInputName) S(OpSchema_GetInputTypeConstraint) S(OpSchema_GetNumOutputs) \
    S(OpSchema_GetOutputName) S(OpSchema_GetOutputTypeConstraint) \
    S(OpSchema_GetTypeConstraintCount) S(OpSchema_GetTypeConstraint) \
    S(OpSchemaTypeConstraint_GetTypeParamName) S(OpSchemaTypeConstraint_GetAllowedTypes) \
    S(OpSchemaTypeConstraint_GetInputIndices) S(OpSchemaTypeConstraint_GetOutputIndices) \
    S(CreateProfilingEvent) V(ReleaseProfilingEvent) S(ProfilingEvent_GetCategory) \
    S(ProfilingEvent_GetName) S(ProfilingEvent_GetTimestampUs) S(ProfilingEvent_GetDurationUs) \
    S(ProfilingEvent_GetArgValue) S(ProfilingEventsContainer_AddEvents)

#define INTEROP_SLOTS(S, V) \
    S(CreateExternalResourceImporterForDevice) V(ReleaseExternalResourceImporter) \
    S(CanImportMemory) S(ImportMemory) V(ReleaseExternalMemoryHandle) S(CreateTensorFromMemory) \
    S(CanImportSemaphore) S(ImportSemaphore) V(ReleaseExternalSemaphoreHandle) S(WaitSemaphore) \
    S(SignalSemaphore) S(InitGraphicsInteropForEpDevice) S(DeinitGraphicsInteropForEpDevice)

/* clang-format on */
