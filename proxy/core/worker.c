#include "proxy/core/worker.h"

#include "proxy/sandbox/sandbox_secrets.h"

static uint64_t emit(struct worker *worker, const struct record *record, bool ahead)
{
    if (ahead)
        return log_queue_emit_ahead(worker->log_queue, record);
    log_queue_emit(worker->log_queue, record);
    return 0;
}

uint64_t worker_log(struct worker *worker, const struct sandbox *sandbox,
                    const struct record *record, bool ahead)
{
    if (!sandbox || !sandbox->stages || !sandbox_has_secrets(sandbox))
        return emit(worker, record, ahead);

    struct record masked = *record;
    struct http_fields storage = {0};

    sandbox_mask_record(sandbox, &masked, &storage);

    uint64_t ticket = emit(worker, &masked, ahead);

    http_fields_free(&storage);
    return ticket;
}
