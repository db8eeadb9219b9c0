/* The check of the daemon: what it says of itself, or else whether its settings can be read. */
#include "ctl/daemon/client.h"

#include <errno.h>
#include <stdlib.h>

#include "common/control/message.h"
#include "common/control/socket.h"
#include "common/store/json_file.h"
#include "ctl/doctor/doctor.h"
#include "ctl/run/environment.h"

#define RESTART "Restart it; for the system's daemon: sudo systemctl restart egressd"

static void read_settings(struct checkup *checkup)
{
    static const char cure[] = "Mend that file; egressd(8) lists its keys";
    struct diag diag;

    checkup->settings = json_file_load(checkup->state, SETTINGS_FILE, &diag);
    if (!checkup->settings && errno != ENOENT)
        checkup_fault(checkup, cure, "%s", diag.text);
    else if (!json_file_check_version(checkup->settings, &diag))
        checkup_fault(checkup, cure, "%s/" SETTINGS_FILE ": %s", checkup->state->path, diag.text);
}

static bool has_layer(const json_t *layers, const char *name)
{
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (slice_equals(slice_of(json_string_value(json_array_get(layers, i))), slice_of(name)))
            return true;
    return false;
}

static void check_child(struct checkup *checkup, const char *role)
{
    const json_t *status = checkup->status;
    const json_t *layers = json_object_get(json_object_get(status, "confinement"), role);
    long long restarts =
        json_integer_value(json_object_get(json_object_get(status, "restarts"), role));
    const char *query = "See why with: egressctl log --event daemon";

    if (!json_integer_value(json_object_get(json_object_get(status, "pids"), role)))
        checkup_fault(checkup, query, "its %s process is down", role);
    else if (restarts)
        checkup_warn(checkup, query, "its %s process has died (restarts: %lld)", role, restarts);
    else if (!has_layer(layers, "seccomp") && !has_layer(layers, "landlock"))
        checkup_warn(checkup,
                     "Take \"confine\": false out of egressd.json, or use a kernel with seccomp",
                     "its %s process is not confined", role);
}

static void check_running(struct checkup *checkup)
{
    const json_t *faults = json_object_get(checkup->status, "faults");
    const char *version = message_text(checkup->status, "version");

    if (strcmp(version, PACKAGE_VERSION) == 0)
        checkup_pass(checkup, "egressd %s is running", version);
    else
        checkup_warn(checkup, "Run: egressctl restart",
                     "it is version %s, and egressctl is " PACKAGE_VERSION, version);
    for (size_t i = 0; i < json_array_size(faults); i++)
        checkup_fault(checkup, "Remove the cause, and run: egressctl reload", "%s",
                      json_string_value(json_array_get(faults, i)));
    check_child(checkup, "signer");
    check_child(checkup, "proxy");
}

static void report_absence(struct checkup *checkup)
{
    char *absence = daemon_absence(checkup->state);
    struct endpoint address;
    struct diag taken;
    bool open;

    if (daemon_proxy_address(checkup->state, &(struct sandbox_spec){.name = DEFAULT_SANDBOX},
                             &address, &open, NULL) &&
        !daemon_port_is_unused(&address, &taken))
        checkup_warn(checkup, PORT_TAKEN_CURE, "%s; %s", absence, taken.text);
    else
        checkup_warn(
            checkup,
            "`egressctl run` starts its own. For all else, run egressd, or: sudo systemctl "
            "enable --now egressd",
            "%s", absence);
    free(absence);
}

void doctor_check_daemon(struct checkup *checkup)
{
    const char *variable = environment_outer_proxy();
    struct diag diag;

    read_settings(checkup);
    checkup->status = daemon_ask(checkup->state, json_pack("{ss}", "op", "status"), &diag);
    if (checkup->status)
        check_running(checkup);
    else if (errno == ENOENT)
        report_absence(checkup);
    else
        checkup_fault(checkup, RESTART, "%s", diag.text);

    if (variable &&
        !*message_text(checkup->status ? checkup->status : checkup->settings, "upstream_proxy"))
        checkup_warn(checkup,
                     "If it must use that proxy, put \"upstream_proxy\": \"URL\" in egressd.json",
                     "$%s is set, but egressd connects directly", variable);
}
