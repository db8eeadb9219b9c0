/* `egressctl doctor`: runs every check, and prints the findings. */
#include <stdarg.h>

#include "common/control/message.h"
#include "common/text.h"
#include "ctl/cli/command_groups.h"
#include "ctl/cli/output.h"
#include "ctl/doctor/doctor.h"

static const struct {
    const char *name;
    void (*run)(struct checkup *checkup);
    bool needs_state;
} checks[] = {
    {"state", doctor_check_state, true},
    {"policies", doctor_check_policies, true},
    {"ca", doctor_check_ca, true},
    {"daemon", doctor_check_daemon, true},
    {"data", doctor_check_data, false},
    {"roots", doctor_check_roots, false},
    {"resolver", doctor_check_resolver, false},
    {"namespaces", doctor_check_namespaces, false},
    {"firewall", doctor_check_firewall, false},
};

static PRINTF_LIKE(4, 0) void add_finding(struct checkup *checkup, const char *result,
                                          const char *cure, const char *format, va_list arguments)
{
    struct diag detail;

    vsnprintf(detail.text, sizeof detail.text, format, arguments);
    json_array_append_new(checkup->findings,
                          json_pack("{ss ss so so*}", "check", checkup->check, "result", result,
                                    "detail", message_string(detail.text), "cure",
                                    cure ? message_string(cure) : NULL));
}

void checkup_pass(struct checkup *checkup, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_finding(checkup, "ok", NULL, format, arguments);
    va_end(arguments);
}

void checkup_warn(struct checkup *checkup, const char *cure, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_finding(checkup, "warning", cure, format, arguments);
    va_end(arguments);
}

void checkup_fault(struct checkup *checkup, const char *cure, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_finding(checkup, "fault", cure, format, arguments);
    va_end(arguments);
    checkup->faulty = true;
}

static void print_line(enum colour tint, const char *result, const char *label, const char *text)
{
    struct buffer shown = {0};

    text_printable(&shown, slice_of(text));
    printf("%s%-8s%s %-11s %s\n", colour(stdout, tint), result, colour(stdout, COLOUR_NONE), label,
           buffer_text(&shown));
    buffer_free(&shown);
}

static void print_finding(const json_t *finding)
{
    const char *result = message_text(finding, "result"), *cure = message_text(finding, "cure");
    enum colour tint = !*cure                         ? COLOUR_GREEN
                       : strcmp(result, "fault") == 0 ? COLOUR_RED
                                                      : COLOUR_YELLOW;

    print_line(tint, result, message_text(finding, "check"), message_text(finding, "detail"));
    if (*cure)
        print_line(COLOUR_NONE, "", "  cure:", cure);
}

static int run_doctor(struct invocation *invocation)
{
    struct checkup checkup = {.check = checks[0].name, .findings = must(json_array())};
    struct diag diag;

    if (state_open(&invocation->state, invocation->state_path, &diag))
        checkup.state = &invocation->state;
    else
        checkup_fault(&checkup, "Run this as the directory's owner, or name another with --state",
                      "%s", diag.text);
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        checkup.check = checks[i].name;
        if (checkup.state || !checks[i].needs_state)
            checks[i].run(&checkup);
    }
    if (invocation->json)
        print_json(json_pack("{sb sO}", "ok", !checkup.faulty, "findings", checkup.findings));
    for (size_t i = 0; !invocation->json && i < json_array_size(checkup.findings); i++)
        print_finding(json_array_get(checkup.findings, i));
    json_decref(checkup.findings);
    json_decref(checkup.status);
    json_decref(checkup.settings);
    return checkup.faulty ? EXIT_REFUSED : EXIT_DONE;
}

const struct command doctor_commands[] = {
    {
        .name = "doctor",
        .summary = "Check this machine and the installation, and give the cure for each fault",
        .details = "It checks the state directory, the policies, the CA, the daemon, the presets, "
                   "the system's roots, the name servers, namespaces and the firewall tools, all "
                   "for the user who runs it. It exits with 1 if there is a fault; a warning does "
                   "not count.\n\n"
                   "All that it sends is a question about the root zone to each name server.",
        .examples = "egressctl doctor\nsudo egressctl doctor --json",
        .stateless = true, /* a state directory that does not open is a finding */
        .run = run_doctor,
    },
    {0},
};
