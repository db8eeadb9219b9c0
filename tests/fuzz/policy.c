/* A line "METHOD HOST:PORT PATH ADDRESS", then policy.json. A rule survives being written and read,
 * the summaries that DNS relies on agree with the verdicts, and a denial explains itself. */
#include "tests/fuzz/fuzz.h"

#include "proxy/wire/http.h"
#include "rules/rule.h"

static const int64_t now_ms = 1900000000000;

static void check_rules(const struct policy *policy)
{
    size_t count;
    const struct rule *rules = policy_rules(policy, &count);

    for (size_t i = 0; i < count; i++) {
        json_t *json = rule_to_json(&rules[i]);
        struct rule again;

        REQUIRE(rule_parse(json, &again, NULL, NULL) && strcmp(again.id, rules[i].id) == 0);
        rule_clear(&again);
        json_decref(json);
    }
}

static void check_denial(const struct question *question, const struct verdict *verdict,
                         const struct address *address, const struct machine *machine)
{
    struct refusal refusal = {0};

    judge_explain(question, verdict, address, machine, &refusal);
    REQUIRE(refusal.reason != REASON_NONE && refusal.message[0]);
    REQUIRE(is_printable(slice_of(refusal.message)));
    REQUIRE(!fix_exists(&refusal.fix) || fix_unpack(&(struct fix){0}, fix_pack(&refusal.fix)));
}

static void check_verdict(const struct question *question, const struct address *address)
{
    static const struct endpoint listener = {{AF_INET, {127, 0, 0, 1}}, 3128};
    static const struct machine machine = {
        .listeners = &listener, .listener_count = 1, .synthetic = {{AF_INET, {198, 18}}, 15}};
    const struct destination *destination = question->destination;
    struct verdict verdict = judge(question);

    if (verdict.action == ACTION_DENY) {
        check_denial(question, &verdict, NULL, NULL);
        return;
    }
    REQUIRE(!question->request || verdict.action == ACTION_ALLOW || verdict.action == ACTION_ASK);
    if (!host_is_address(&destination->host)) {
        REQUIRE(judge_name_has_ports(question->rules, &destination->host, now_ms));
        REQUIRE(judge_port_has_names(question->rules, destination->port, now_ms));
    }
    if (destination->port == listener.port)
        REQUIRE(judge_address(question, &verdict, &listener.address, &machine).action ==
                ACTION_DENY);
    if (address->family) {
        struct verdict checked = judge_address(question, &verdict, address, &machine);

        REQUIRE(checked.action == ACTION_DENY || checked.action == verdict.action);
        if (checked.action == ACTION_DENY)
            check_denial(question, &checked, address, &machine);
    }
}

static void check_request(const struct policy *policy, struct slice line)
{
    struct ruleset rules = {"box", policy, NULL};
    struct request_facts request = {.method = slice_split(&line, ' ')};
    struct destination destination = {0};
    struct question question = {&rules, &destination, NULL, now_ms};
    struct address address;

    if (!authority_parse(slice_split(&line, ' '), &destination.host, &destination.port, NULL) ||
        !destination.port)
        return;
    request.path = slice_split(&line, ' ');
    address_parse(slice_split(&line, ' '), &address);
    request.has_body = line.length > 0;

    check_verdict(&question, &address);
    question.request = &request;
    if (http_is_token(request.method) && http_is_target(request.path))
        check_verdict(&question, &address);
}

static void fuzz(struct slice input)
{
    struct slice line = slice_split(&input, '\n');
    struct diag diag = {0};
    struct policy *policy = policy_compile(input, &diag);

    if (!policy) {
        REQUIRE(diag.text[0]);
        return;
    }
    check_rules(policy);
    check_request(policy, line);
    policy_free(policy);
}
