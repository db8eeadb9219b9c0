#include "proxy/supervisor/async_completion.h"

#include <stdlib.h>

#include "common/control/message.h"

struct completion *completion_new(void (*done)(void *owner, struct completion *completion),
                                  void *owner)
{
    struct completion *completion = xmalloc(sizeof(*completion));

    *completion = (struct completion){
        .result = must(json_object()), .fd = -1, .holds = 1, .done = done, .owner = owner};
    return completion;
}

struct completion *completion_hold(struct completion *completion)
{
    completion->holds++;
    return completion;
}

void completion_release(struct completion *completion)
{
    if (--completion->holds)
        return;
    if (completion->faults > 1 && !completion->interrupted) {
        struct diag first = completion->fault;

        diag_refuse(&completion->fault, first.code, "%s (and %zu more; see egressctl status)",
                    first.text, completion->faults - 1);
    }
    completion->done(completion->owner, completion);
    json_decref(completion->result);
    json_decref(completion->change);
    free(completion);
}

void completion_fail(struct completion *completion, const char *fault)
{
    if (completion->faults++ == 0)
        diag_set(&completion->fault, "%s", fault);
}

void completion_set_code(struct completion *completion, enum error_code code)
{
    if (completion->faults == 1)
        completion->fault.code = code;
}

void completion_fail_by_reply(struct completion *completion, const json_t *reply)
{
    completion_fail(completion, message_text(reply, "error"));
    completion_set_code(completion, error_code_from_name(message_text(reply, "code")));
}
