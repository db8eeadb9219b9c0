#include "ctl/sandbox/sandbox.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/control/message.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "log/losses.h"

static PRINTF_LIKE(2, 3) void print_row(const char *label, const char *format, ...)
{
    struct buffer shown = {0};
    struct diag line;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line.text, sizeof(line.text), format, arguments);
    va_end(arguments);
    text_printable(&shown, slice_of(line.text));
    printf("  %-13s %s\n", label, buffer_text(&shown));
    buffer_free(&shown);
}

static long long number_at(const json_t *json, const char *key)
{
    return json_integer_value(json_object_get(json, key));
}

static void print_process(const json_t *status, const char *role)
{
    const json_t *layers = json_object_get(json_object_get(status, "confinement"), role);
    long long pid = number_at(json_object_get(status, "pids"), role);
    long long restarts = number_at(json_object_get(status, "restarts"), role);
    struct buffer text = {0};

    if (pid)
        buffer_printf(&text, "pid %lld", pid);
    else
        buffer_printf(&text, "down");
    if (restarts)
        buffer_printf(&text, " (restarts: %lld)", restarts);
    for (size_t i = 0; pid && i < json_array_size(layers); i++)
        buffer_printf(&text, ", %s", json_string_value(json_array_get(layers, i)));
    print_row(role, "%s%s", buffer_text(&text),
              pid && !json_array_size(layers) ? ", not confined" : "");
    buffer_free(&text);
}

static void print_listeners(const json_t *status, const char *sandbox)
{
    const json_t *listeners = json_object_get(status, "listeners");

    for (size_t i = 0; i < json_array_size(listeners); i++) {
        const json_t *listener = json_array_get(listeners, i);

        if (strcmp(message_text(listener, "sandbox"), sandbox) == 0)
            print_row("listening", "%s (%s of %s)", message_text(listener, "address"),
                      message_text(listener, "kind"), sandbox);
    }
}

static void print_if_set(const json_t *status, const char *label, const char *key)
{
    if (*message_text(status, key))
        print_row(label, "%s", message_text(status, key));
}

static const char *format_amount(const char *resource, long long amount, char text[SIZE_TEXT_SIZE])
{
    if (strcmp(resource, "memory") == 0 || strcmp(resource, "captures") == 0 ||
        slice_starts_with(slice_of(resource), SLICE("log_")))
        return size_format((uint64_t)amount, text);
    snprintf(text, SIZE_TEXT_SIZE, "%lld", amount);
    return text;
}

static void print_share(const char *resource, json_t *row)
{
    char used[SIZE_TEXT_SIZE], size[SIZE_TEXT_SIZE], most[SIZE_TEXT_SIZE] = "";
    const char *sandbox, *largest = "";
    json_t *held, *sandboxes = json_object_get(row, "sandboxes");

    json_object_foreach (sandboxes, sandbox, held)
        if (json_integer_value(held) > number_at(sandboxes, largest))
            largest = sandbox;
    if (*largest)
        format_amount(resource, number_at(sandboxes, largest), most);
    print_row(resource, "%9s %9s %9lld%s%s%s%s",
              format_amount(resource, number_at(row, "used"), used),
              format_amount(resource, number_at(row, "size"), size), number_at(row, "shortages"),
              *largest ? "  " : "", largest, *largest ? ": " : "", most);
}

static void print_shares(json_t *shares)
{
    const char *resource;
    json_t *row;

    if (shares)
        printf("\n  %-13s %9s %9s %9s  %s\n", "SHARES OF", "USED", "POOL", "SHORTAGES", "LARGEST");
    json_object_foreach (shares, resource, row)
        print_share(resource, row);
    if (number_at(json_object_get(shares, "log_history"), "shortages"))
        print_row("WARNING", "traffic has been slowed to spare the log's history; if that traffic "
                             "is wanted, raise log.keep_size in egressd.json");
}

static void print_losses(const json_t *status)
{
    struct log_losses losses = log_losses_from_json(json_object_get(status, "log_losses"));
    char *sentence = log_losses_describe(&losses);

    if (losses.last_seq)
        print_row("WARNING", "%s", sentence);
    free(sentence);
}

static void print_draining(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        print_row("old proxy", "process %lld finishes its flows, until %s at the latest",
                  number_at(json_array_get(list, i), "pid"),
                  message_text(json_array_get(list, i), "until"));
}

static void print_status(const json_t *status, const char *sandbox)
{
    const json_t *counts = json_object_get(status, "census");
    const json_t *faults = json_object_get(status, "faults");
    char uptime[DURATION_TEXT_SIZE];
    int64_t now_ms = clock_wall_ms(), started_ms = now_ms;

    time_parse(slice_of(message_text(status, "started")), &started_ms, NULL);
    printf("egressd %s is %srunning%s%s\n", message_text(status, "version"),
           colour(stdout, json_array_size(faults) ? COLOUR_YELLOW : COLOUR_GREEN),
           colour(stdout, COLOUR_NONE),
           json_is_true(json_object_get(status, "on_demand")) ? ", until its last run ends" : "");
    print_row("state", "%s", message_text(status, "state"));
    print_row("up", "%s", duration_format(now_ms > started_ms ? now_ms - started_ms : 0, uptime));
    print_listeners(status, sandbox);
    print_if_set(status, "metrics", "metrics");
    print_if_set(status, "upstream", "upstream_proxy");
    print_if_set(status, "policy file", "policy_file");
    print_if_set(status, "log", "log");
    print_row("sandboxes", "%lld", number_at(status, "sandboxes"));
    print_row("workers", "%lld", number_at(status, "workers"));
    if (counts)
        print_row("open", "%lld clients, %lld requests, %lld tunnels, %lld idle to origins",
                  number_at(counts, "clients"), number_at(counts, "exchanges"),
                  number_at(counts, "tunnels"), number_at(counts, "pooled"));
    print_process(status, "supervisor");
    print_process(status, "signer");
    print_process(status, "proxy");
    print_draining(json_object_get(status, "draining"));
    print_shares(json_object_get(status, "shares"));
    print_losses(status);
    for (size_t i = 0; i < json_array_size(faults); i++)
        print_row("FAULT", "%s", json_string_value(json_array_get(faults, i)));
}

static int report_absence(const struct invocation *invocation)
{
    char *absence = daemon_absence(&invocation->state);

    if (invocation->json)
        print_json(json_pack("{sb so}", "running", false, "state",
                             message_string(invocation->state.path)));
    fail(EXIT_REFUSED, "%s; start one with: egressd", absence);
    free(absence);
    return EXIT_REFUSED;
}

int sandbox_command_status(struct invocation *invocation)
{
    struct diag diag;
    json_t *status = daemon_ask(&invocation->state, json_pack("{ss}", "op", "status"), &diag);

    if (!status)
        return errno == ENOENT ? report_absence(invocation) : fail_with(EXIT_REFUSED, &diag);
    if (invocation->json)
        print_json(json_incref(status));
    else
        print_status(status, invocation->sandbox);
    json_decref(status);
    return EXIT_DONE;
}
