/* One huge input must not leave a session huge for good. Plans without large tables stay, since
 * they are small and slow to make. The next run allocates what it needs. */
#include "exec/device/device.h"

void session_give_back_memory(Session *session) {
    Runtime *runtime = &session->runtime;
    const size_t threads = thread_pool_size(runtime->threads);
    const size_t held =
        session->arena_size + session->table_bytes + threads * runtime->scratch_stride;
    const size_t needed = session->profile.result.arena_bytes + session->needed_table_bytes +
                          threads * session->needed_scratch;
    if (buffer_pool_is_oversized(runtime->buffers, held, needed)) {
        session_shrink(session);
        runtime_release_scratch(runtime);
        buffer_pool_trim(runtime->buffers);
    }
    session->needed_table_bytes = session->needed_scratch = 0;
    session->run_count++;
}
