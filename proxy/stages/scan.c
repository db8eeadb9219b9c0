/* Looks for secrets and known kinds of token in what a sandbox sends: `scan log`, `scan block`. */
#include "proxy/stages/stages.h"

#include <stdio.h>

#include "common/text.h"
#include "content/grpc.h"
#include "rules/scan_exceptions.h"
#include "secrets/scanner.h"
#include "secrets/swap.h"

struct scan {
    struct stage stage;
    struct watchlist list;
    struct scanner body;
    struct grpc_reader grpc;
    bool is_grpc, found_in_url;
    char finding[FINDING_SIZE + 32];                           /* the first, in words */
    char exception[FORMAT_NAME_MAX + 1 + AUTHORITY_TEXT_SIZE]; /* the one that admits it, or "" */
};

static struct scan *scan_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct scan, stage);
}

static bool is_used_by(const struct sandbox *sandbox)
{
    return ruleset_scan_mode(&sandbox->rules) != SCAN_OFF;
}

/* The oldest ancestor whose policy says `block`, or NULL. */
static const struct sandbox *find_blocker(const struct sandbox *sandbox)
{
    const struct sandbox *blocker = NULL;

    for (; sandbox; sandbox = sandbox->parent)
        if (policy_scan_mode(sandbox->rules.policy) == SCAN_BLOCK)
            blocker = sandbox;
    return blocker;
}

static enum stage_need need(const struct exchange *exchange)
{
    return find_blocker(exchange->flow.client->sandbox) && exchange_is_uploading(exchange)
               ? STAGE_REQUIRED
               : STAGE_OPTIONAL;
}

static void fill_watchlist(struct stage *stage)
{
    const struct destination *destination = &stage->exchange->flow.destination;
    const struct sandbox *sandbox = stage_sandbox(stage);
    struct watchlist *list = &scan_of(stage)->list;

    watchlist_init(list, sandbox->leak_patterns, &destination->host, destination->port);
    ruleset_list_scan_exceptions(&sandbox->rules, &destination->host, destination->port,
                                 &list->excepted);
    /* A sandbox cannot use its ancestors' secrets, but it may come upon one in a file. */
    for (; sandbox; sandbox = sandbox->parent)
        watchlist_add(list, sandbox->secrets);
    scan_of(stage)->body.list = list;
}

static enum stage_result refuse_if_blocking(struct scan *scan)
{
    const struct sandbox *blocker = find_blocker(stage_sandbox(&scan->stage));
    struct refusal refusal;

    if (!blocker)
        return STAGE_NEXT;
    refusal_set(&refusal, REASON_LEAK_DETECTED, "leak scanning %s", scan->finding);
    if (scan->exception[0])
        FIX_SET(&refusal.fix, blocker->name, "scan", "--except", scan->exception);
    return stage_refuse(&scan->stage, &refusal);
}

static enum stage_result report(struct scan *scan, const char *what, const char *place)
{
    snprintf(scan->finding, sizeof(scan->finding), "found %s in %s", what, place);
    return refuse_if_blocking(scan);
}

/* Only a pattern can be wrong. Nothing advises sending a stored secret to a stranger. */
static enum stage_result report_match(struct scan *scan, const struct scanner *scanner,
                                      const char *place)
{
    const struct destination *to = &scan->stage.exchange->flow.destination;
    char authority[AUTHORITY_TEXT_SIZE];

    if (scanner->pattern[0])
        snprintf(scan->exception, sizeof(scan->exception), "%s=%s", scanner->pattern,
                 authority_format(&to->host, to->port == 80 || to->port == 443 ? 0 : to->port,
                                  authority));
    return report(scan, scanner->finding, place);
}

static enum stage_result scan_whole(struct scan *scan, struct slice text, const char *place)
{
    struct scanner scanner = {.list = &scan->list};
    enum stage_result result = STAGE_NEXT;
    struct slice clear;

    if (!scan->finding[0] && !scanner_feed(&scanner, text, true, &clear))
        result = report_match(scan, &scanner, place);
    scanner_free(&scanner);
    return result;
}

static enum stage_result scan_fields(struct stage *stage, struct http_fields *fields)
{
    struct buffer text = {0};

    for (size_t i = 0; i < fields->count; i++) {
        const struct http_field *field = &fields->items[i];

        buffer_append(&text, field->name);
        buffer_append_byte(&text, '\n');
        buffer_append(&text, field->value);
        buffer_append_byte(&text, '\n');
        if (!swap_decode_basic(field->value, &text) && field->value.length &&
            memchr(field->value.data, '%', field->value.length))
            text_from_percent(&text, field->value);
        buffer_append_byte(&text, '\n');
    }

    enum stage_result result = scan_whole(scan_of(stage), buffer_slice(&text), "a header");

    buffer_free(&text);
    return result;
}

static enum stage_result scan_head(struct stage *stage, struct http_head *request,
                                   struct body_plan *plan)
{
    struct scan *scan = scan_of(stage);
    struct buffer url = {0};

    scan->is_grpc = http_is_grpc(request);
    plan->use = BODY_WATCH;
    plan->sniffs = !scan->is_grpc;
    buffer_printf(&url, "%.*s\n%.*s\n", SLICE_ARGS(request->authority),
                  SLICE_ARGS(request->target));
    text_from_percent(&url, request->target);

    enum stage_result result = scan_whole(scan, buffer_slice(&url), "the URL");

    buffer_free(&url);
    scan->found_in_url = scan->finding[0];
    return result == STAGE_NEXT ? scan_fields(stage, &request->fields) : result;
}

static enum stage_result scan_body(struct stage *stage, struct slice bytes, bool last)
{
    struct scan *scan = scan_of(stage);
    size_t whole = scan->is_grpc ? grpc_read(&scan->grpc, bytes) : 0;
    struct slice clear;

    stage_keep(stage, 0);
    if (scan->finding[0])
        return STAGE_NEXT;
    if ((whole && !scanner_feed(&scan->body, slice_take(bytes, whole), true, &clear)) ||
        !scanner_feed(&scan->body, slice_skip(bytes, whole), last, &clear))
        return report_match(scan, &scan->body, "the body");
    if (find_blocker(stage_sandbox(stage)))
        stage_keep(stage, scan->body.held);
    return STAGE_NEXT;
}

static enum stage_result scan_message(struct stage *stage, const struct websocket_message *message)
{
    return scan_whole(scan_of(stage), message->payload, "a WebSocket message");
}

/* What is not in the coding that it claims is scanned as it stands. */
static enum stage_result on_unreadable(struct stage *stage, enum body_fault fault,
                                       const struct refusal *why)
{
    struct scan *scan = scan_of(stage);

    if (fault == BODY_MALFORMED)
        return STAGE_MORE;
    if (find_blocker(stage_sandbox(stage)))
        return stage_refuse(stage, why);
    return scan->finding[0] ? STAGE_NEXT : report(scan, "more than it can decode", "the body");
}

static void review(struct stage *stage)
{
    struct scan *scan = scan_of(stage);

    watchlist_free(&scan->list);
    fill_watchlist(stage);
    if (scan->finding[0] && exchange_is_uploading(stage->exchange))
        refuse_if_blocking(scan);
}

static void add_to_record(struct stage *stage, struct record *record)
{
    const struct scan *scan = scan_of(stage);

    if (scan->found_in_url)
        record->path = SLICE("");
    if (scan->finding[0] && record->event == EVENT_REQUEST && record->verdict != OUTCOME_BLOCK)
        record->detail = slice_of(scan->finding);
}

static void close_scan(struct stage *stage)
{
    scanner_free(&scan_of(stage)->body);
    watchlist_free(&scan_of(stage)->list);
}

const struct stage_ops scan_stage = {
    .name = "leak scanning",
    .size = sizeof(struct scan),
    .used_by = is_used_by,
    .need = need,
    .open = fill_watchlist,
    .request = {.head = scan_head,
                .data = scan_body,
                .trailers = scan_fields,
                .message = scan_message,
                .unreadable = on_unreadable},
    .review = review,
    .log = add_to_record,
    .close = close_scan,
};
