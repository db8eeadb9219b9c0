#include "proxy/core/gate.h"

#include "common/clock.h"
#include "proxy/sandbox/sandbox_secrets.h"
#include "secrets/secrets.h"

/* Some servers read '_' in a field's name as '-'. */
static bool is_field(struct slice name, struct slice wanted)
{
    if (name.length != wanted.length)
        return false;
    for (size_t i = 0; i < name.length; i++)
        if ((name.data[i] == '_' ? '-' : ascii_lower(name.data[i])) != wanted.data[i])
            return false;
    return true;
}

static bool overrides_method(const struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++) {
        struct slice name = fields->items[i].name;

        if (is_field(name, SLICE("x-http-method-override")) ||
            is_field(name, SLICE("x-http-method")) || is_field(name, SLICE("x-method-override")))
            return true;
    }
    return false;
}

struct question gate_question(const struct client *client, const struct destination *destination,
                              const struct flow *flow, struct request_facts *facts)
{
    const struct http_head *request = flow ? flow->request : NULL;

    if (request)
        *facts = (struct request_facts){
            .method = request->method,
            .path = http_path(request),
            .has_body = request->framing != FRAMING_NONE,
            .has_upgrade = request->websocket,
            .has_method_override = overrides_method(&request->fields),
            .actions = flow->actions,
        };
    return (struct question){&client->sandbox->rules, destination, request ? facts : NULL,
                             clock_wall_ms()};
}

static struct verdict denial(const struct refusal *refusal)
{
    return (struct verdict){.action = ACTION_DENY, .reason = refusal->reason};
}

/* A secret's hosts are never tunnelled undecrypted, where neither its rules nor masking would hold.
 */
static bool secrets_allow_tunnel(const struct sandbox *owner, const struct destination *destination,
                                 struct refusal *refusal)
{
    for (; owner; owner = owner->parent) {
        uint64_t chosen = secrets_for(owner->secrets, &destination->host, destination->port);
        const char *name = chosen ? owner->secrets->list[__builtin_ctzll(chosen)].name : NULL;

        if (!name)
            continue;
        refusal_set(refusal, REASON_PROTOCOL_NOT_ALLOWED,
                    "%s cannot be tunnelled undecrypted, because the secret %s is bound to it",
                    destination->host.text, name);
        FIX_SET(&refusal->fix, owner->name, "secret", "rm", name);
        return false;
    }
    return true;
}

/* The words may quote a part of the path, in which a secret could no longer be recognised. */
static void explain(const struct client *client, const struct question *question,
                    struct request_facts *facts, const struct verdict *verdict,
                    struct refusal *refusal)
{
    struct buffer masked = {0};
    bool hides = question->request && sandbox_mask_url(client->sandbox, &facts->path, &masked);

    judge_explain(question, verdict, NULL, NULL, refusal);
    if (hides)
        fix_clear(&refusal->fix);
    buffer_free(&masked);
}

struct verdict gate_judge(const struct client *client, const struct destination *destination,
                          const struct flow *flow, struct refusal *refusal)
{
    const struct sandbox *sandbox = client->sandbox;
    const struct address *literal = &destination->host.address;
    char address[ADDRESS_TEXT_SIZE];
    struct request_facts facts;

    if (sandbox->paused_by) {
        refusal_set(refusal, REASON_PAUSED, "sandbox %s is paused", sandbox->paused_by);
        FIX_SET(&refusal->fix, NULL, "sandbox", "resume", sandbox->paused_by);
        return denial(refusal);
    }
    if (client->via == VIA_PUBLISHED)
        return (struct verdict){.action = ACTION_TCP};
    if (cidr_contains(&client->worker->snapshot->machine.synthetic, literal) &&
        client->via == VIA_TRANSPARENT) {
        refusal_set(refusal, REASON_NOT_ALLOWED,
                    "%s stands for a name that is not allowed; the dns record before this has it",
                    address_format(literal, address));
        return denial(refusal);
    }

    struct question question = gate_question(client, destination, flow, &facts);
    struct verdict verdict = judge(&question);

    if (verdict.action == ACTION_DENY)
        explain(client, &question, &facts, &verdict, refusal);
    else if ((verdict.action == ACTION_TCP || verdict.action == ACTION_BYPASS) &&
             !secrets_allow_tunnel(sandbox, destination, refusal))
        verdict = denial(refusal);
    else if (literal->family)
        gate_admits(client, destination, flow, &verdict, literal, refusal);
    return verdict;
}

bool gate_admits(const struct client *client, const struct destination *destination,
                 const struct flow *flow, struct verdict *verdict, const struct address *address,
                 struct refusal *refusal)
{
    const struct machine *machine = &client->worker->snapshot->machine;
    struct request_facts facts;
    struct question question = gate_question(client, destination, flow, &facts);

    *verdict = judge_address(&question, verdict, address, machine);
    if (verdict->action == ACTION_DENY)
        judge_explain(&question, verdict, address, machine, refusal);
    return verdict->action != ACTION_DENY;
}

void gate_offer_tunnel(const struct client *client, enum action tunnel, struct refusal *refusal)
{
    struct question question = gate_question(client, &client->destination, NULL, NULL);
    struct refusal obstacle;

    fix_clear(&refusal->fix);
    if (secrets_allow_tunnel(client->sandbox, &client->destination, &obstacle))
        judge_offer_tunnel(&question, tunnel, refusal);
}

bool gate_port_has_names(const struct client *client, uint16_t port)
{
    return !client->sandbox->paused_by &&
           judge_port_has_names(&client->sandbox->rules, port, clock_wall_ms());
}

enum outcome gate_outcome(const struct verdict *verdict)
{
    if (verdict->action == ACTION_DENY)
        return OUTCOME_BLOCK;
    return verdict->would_block ? OUTCOME_WOULD_BLOCK : OUTCOME_ALLOW;
}
