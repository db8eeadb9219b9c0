/* Holds a request that carries a --from-command secret until that has a value which has not
 * expired. */
#include "proxy/stages/stages.h"

#include "common/clock.h"
#include "proxy/sandbox/sandbox_secrets.h"
#include "proxy/sandbox/secret_requests.h"
#include "secrets/secrets.h"

/* A value may expire again, or its secret be set again, before the request has its turn. */
enum { ATTEMPTS_EACH = 3 };

struct renewal {
    struct stage stage;
    struct secret_request request;
    char name[SECRET_NAME_MAX + 1];
    int attempts;
};

static struct renewal *renewal_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct renewal, stage);
}

static bool used_by(const struct sandbox *sandbox)
{
    return sandbox->secrets && sandbox->secrets->commands;
}

static uint64_t carried_commands(const struct exchange *exchange)
{
    const struct sandbox *sandbox = exchange->flow.client->sandbox;

    if (!exchange->tls || !used_by(sandbox))
        return 0;
    return sandbox_secrets_carried(sandbox, &exchange->flow.destination, &exchange->request) &
           sandbox->secrets->commands;
}

static const struct secret *find_expired(const struct exchange *exchange)
{
    for (uint64_t carried = carried_commands(exchange); carried; carried &= carried - 1) {
        const struct secret *secret =
            &exchange->flow.client->sandbox->secrets->list[__builtin_ctzll(carried)];

        if (secret->expires_ms <= clock_boot_ms() + SECRET_RENEWAL_AHEAD_MS)
            return secret;
    }
    return NULL;
}

static enum stage_need need(const struct exchange *exchange)
{
    return find_expired(exchange) ? STAGE_OPTIONAL : STAGE_UNNEEDED;
}

static enum stage_result refuse(struct renewal *renewal, const char *why)
{
    return stage_refuse_because(&renewal->stage, REASON_SECRET_UNAVAILABLE,
                                "the secret %s has no value: %s", renewal->name, why);
}

static void on_renewed(struct secret_request *request, const char *error)
{
    struct renewal *renewal = CONTAINER_OF(request, struct renewal, request);

    secret_request_close(request);
    if (error)
        refuse(renewal, error);
    else
        stage_resume(&renewal->stage, UPLOAD);
}

static enum stage_result on_request(struct stage *stage, struct http_head *request,
                                    struct body_plan *plan)
{
    struct renewal *renewal = renewal_of(stage);
    const struct secret *secret = find_expired(stage->exchange);

    (void)request, (void)plan;
    if (!secret)
        return STAGE_NEXT;
    snprintf(renewal->name, sizeof(renewal->name), "%s", secret->name);
    if (renewal->attempts++ >=
        ATTEMPTS_EACH * __builtin_popcountll(carried_commands(stage->exchange)))
        return refuse(renewal, "it expires before it can be used");
    renewal->request.done = on_renewed;
    secret_request_open(stage->exchange->flow.worker->secret_requests, &renewal->request,
                        stage_sandbox(stage), secret->name);
    return STAGE_WAIT;
}

static void close_renewal(struct stage *stage)
{
    secret_request_close(&renewal_of(stage)->request);
}

const struct stage_ops secret_renewal_stage = {
    .name = "the renewal of secrets",
    .size = sizeof(struct renewal),
    .used_by = used_by,
    .need = need,
    .request = {.head = on_request},
    .close = close_renewal,
};
