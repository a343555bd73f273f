/* One huge input must not leave a session huge for good. Plans stay, since they are small and slow
 * to make. The next run allocates what it needs. */
#include "exec/device/device.h"

void session_give_back_memory(Session *session) {
    Runtime *runtime = &session->runtime;
    if (buffer_pool_is_oversized(runtime->buffers, session->arena_size,
                                 session->profile.result.arena_bytes)) {
        allocator_release(session->region.allocator, session->arena, session->arena_size);
        session->arena = NULL;
        session->arena_size = 0;
        runtime_release_scratch(runtime);
        buffer_pool_trim(runtime->buffers);
    }
}
