/* The calls that only tune ONNX Runtime's logging, memory, scheduling or optimiser. None changes
 * what a model computes, so each succeeds and does nothing. */
#include "table.h"

static OrtStatus *succeed(void) { return NULL; }

#define HINT(slot)                                                                                 \
    { SLOT_##slot, (Function)succeed }

const Row hint_rows[] = {
    /* Logging: the library never prints. */
    HINT(EnableTelemetryEvents),
    HINT(DisableTelemetryEvents),
    HINT(SetLanguageProjection),
    HINT(UpdateEnvWithCustomLogLevel),
    HINT(SetSessionLogId),
    HINT(SetSessionLogVerbosityLevel),
    HINT(SetSessionLogSeverityLevel),
    HINT(SetUserLoggingFunction),
    HINT(DisableProfiling),
    HINT(RunOptionsDisableProfiling),
    /* Memory. */
    HINT(EnableMemPattern),
    HINT(DisableMemPattern),
    HINT(EnableCpuMemArena),
    HINT(DisableCpuMemArena),
    HINT(CreateAndRegisterAllocator),
    HINT(CreateAndRegisterAllocatorV2),
    HINT(RegisterAllocator),
    HINT(UnregisterAllocator),
    /* Scheduling: nodes run one at a time, and every run gives the same bits. */
    HINT(SetSessionExecutionMode),
    HINT(SetInterOpNumThreads),
    HINT(SetGlobalInterOpNumThreads),
    HINT(SetGlobalSpinControl),
    HINT(SetGlobalIntraOpThreadAffinity),
    HINT(SetGlobalDenormalAsZero),
    HINT(SetDeterministicCompute),
    HINT(SetEpDynamicOptions),
    HINT(SynchronizeBoundInputs),
    HINT(SynchronizeBoundOutputs),
    /* Programs lower the level to load sooner, or because their file is already optimised. */
    HINT(SetSessionGraphOptimizationLevel),
    /* There is only the CPU to choose from. */
    HINT(SessionOptionsSetEpSelectionPolicy),
    HINT(SessionOptionsSetEpSelectionPolicyDelegate),
    {0},
};
