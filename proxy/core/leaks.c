#include "proxy/core/leaks.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "content/websocket_frames.h"
#include "secrets/body_scan.h"
#include "secrets/swap.h"

struct leaks {
    struct watchlist list;
    struct body_scan body;
    struct frames frames;               /* in use once it has a filter */
    char blocker[SANDBOX_NAME_MAX + 1]; /* the sandbox whose policy says `block`, or "" */
    bool holds;                         /* undecided bytes wait; `log` never delays any */
    bool in_url;
    char finding[FINDING_SIZE + 32];
};

void leaks_review(struct leaks *leaks, const struct sandbox *sandbox)
{
    for (; sandbox; sandbox = sandbox->parent)
        if (policy_scan_mode(sandbox->rules.policy) == SCAN_BLOCK)
            snprintf(leaks->blocker, sizeof leaks->blocker, "%s", sandbox->name);
}

struct leaks *leaks_new(const struct sandbox *sandbox, const struct destination *destination)
{
    if (ruleset_scan_mode(&sandbox->rules) == SCAN_OFF)
        return NULL;

    struct leaks *leaks = xcalloc(1, sizeof *leaks);

    watchlist_init(&leaks->list, sandbox->leak_patterns, &destination->host, destination->port);
    /* A sandbox cannot use its ancestors' secrets, but it may come upon one in a file. */
    for (const struct sandbox *owner = sandbox; owner; owner = owner->parent)
        watchlist_add(&leaks->list, owner->secrets);
    leaks->body.scanner.list = &leaks->list;
    leaks_review(leaks, sandbox);
    leaks->holds = leaks->blocker[0];
    return leaks;
}

void leaks_free(struct leaks *leaks)
{
    if (!leaks)
        return;
    frames_free(&leaks->frames);
    body_scan_free(&leaks->body);
    watchlist_free(&leaks->list);
    free(leaks);
}

/* Notes a finding. Returns whether the request may go on. */
static bool found(struct leaks *leaks, const char *what, const char *place, struct refusal *refusal)
{
    snprintf(leaks->finding, sizeof leaks->finding, "found %s in %s",
             *what ? what : "framing beyond the bounds of the scan", place);
    if (!leaks->blocker[0])
        return true;
    refusal_set(refusal, REASON_LEAK_DETECTED, "leak scanning %s", leaks->finding);
    FIX_SET(&refusal->fix, leaks->blocker, "scan", "log");
    return false;
}

/* Scans a whole text, and frees it. The body's scanner may be in use. */
static bool check_text(struct leaks *leaks, struct buffer *text, const char *place,
                       struct refusal *refusal)
{
    struct scanner scanner = {.list = &leaks->list};
    struct slice clear;
    bool ok = leaks->finding[0] || scanner_feed(&scanner, buffer_slice(text), true, &clear) ||
              found(leaks, scanner.finding, place, refusal);

    scanner_free(&scanner);
    buffer_free(text);
    return ok;
}

bool leaks_check_fields(struct leaks *leaks, const struct http_fields *fields,
                        struct refusal *refusal)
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
    return check_text(leaks, &text, "a header", refusal);
}

bool leaks_check_head(struct leaks *leaks, const struct http_head *request, struct refusal *refusal)
{
    struct slice coding = http_fields_get(&request->fields, SLICE("content-encoding"));
    struct buffer url = {0};

    if (slice_equals_nocase(coding, SLICE("deflate")))
        leaks->body.coding = BODY_DEFLATED;
    else if (http_is_grpc(request))
        leaks->body.coding = BODY_GRPC;
    buffer_printf(&url, "%.*s\n%.*s\n", SLICE_ARGS(request->authority),
                  SLICE_ARGS(request->target));
    text_from_percent(&url, request->target);

    bool ok = check_text(leaks, &url, "the URL", refusal);

    leaks->in_url = leaks->finding[0];
    return ok && leaks_check_fields(leaks, &request->fields, refusal);
}

static bool scan_payload(void *scanner, struct slice payload, bool last, struct slice *clear)
{
    return scanner_feed(scanner, payload, last, clear);
}

void leaks_expect_frames(struct leaks *leaks)
{
    leaks->frames.filter = scan_payload;
    leaks->frames.context = &leaks->body.scanner;
}

bool leaks_check_data(struct leaks *leaks, struct slice *bytes, bool last, struct refusal *refusal)
{
    bool framed = leaks->frames.filter;
    struct slice clear;

    if (leaks->finding[0] && !leaks->holds)
        return true;
    if (framed ? !frames_feed(&leaks->frames, *bytes, last, &clear)
               : !body_scan_feed(&leaks->body, *bytes, last, &clear))
        return found(leaks, leaks->body.scanner.finding,
                     framed ? "a WebSocket message" : "the body", refusal);
    if (leaks->holds)
        *bytes = clear;
    return true;
}

const char *leaks_finding(const struct leaks *leaks)
{
    return leaks->finding;
}

bool leaks_found_in_url(const struct leaks *leaks)
{
    return leaks->in_url;
}
