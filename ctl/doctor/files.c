/* The checks of what lies on the disk. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "certs/ca_files.h"
#include "certs/trust_bundle.h"
#include "common/clock.h"
#include "common/store/file.h"
#include "common/store/sandbox.h"
#include "common/units.h"
#include "ctl/doctor/doctor.h"
#include "ctl/rules/policy_file.h"

enum { LITTLE_ROOM = 16 * 1000 * 1000, CA_NOTICE_SECONDS = 30 * 24 * 60 * 60 };

void doctor_check_state(struct checkup *checkup)
{
    const struct state *state = checkup->state;
    struct statvfs disk = {0};
    struct stat folder = {0};
    char size[SIZE_TEXT_SIZE];

    fstatvfs(state->fd, &disk);
    fstat(state->fd, &folder);

    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;

    if (faccessat(state->fd, ".", W_OK, AT_EACCESS) != 0)
        checkup_fault(checkup, "Run this as the directory's owner, on a writable file system",
                      "%s cannot be written", state->path);
    else if (disk.f_blocks && room < LITTLE_ROOM)
        (room ? checkup_warn : checkup_fault)(
            checkup, "Make room, or lower \"keep_size\" under \"log\" in egressd.json",
            "%s has %s free, and traffic stops when the log cannot grow", state->path,
            size_format(room, size));
    else if (folder.st_mode & (S_IRWXG | S_IRWXO))
        checkup_warn(checkup, "Use a directory of your own, with mode 0700",
                     "other users can enter %s", state->path);
    else
        checkup_pass(checkup, "%s", state->path);
}

void doctor_check_policies(struct checkup *checkup)
{
    static const char cure[] = "Mend that file, and run: egressctl reload";
    struct sandbox_list list;
    struct diag diag;
    bool sound = true;

    if (!sandbox_list(checkup->state, &list, &diag)) {
        checkup_fault(checkup, "Give all of the state directory to its owner, with chown -R", "%s",
                      diag.text);
        return;
    }
    for (size_t i = 0; i < list.count; i++) {
        struct ruleset *rules = policy_file_ruleset(checkup->state, list.names[i], NULL, &diag);

        if (!rules) {
            checkup_fault(checkup, cure, "sandbox %s: %s", list.names[i], diag.text);
            sound = false;
            continue;
        }
        if (ruleset_fallback(rules) == FALLBACK_ALLOW ||
            ruleset_fallback(rules) == FALLBACK_AUDIT) {
            char *closing =
                xasprintf("Unless that is meant, run: egressctl -s %s policy deny", list.names[i]);

            checkup_warn(checkup, closing, "sandbox %s reaches hosts that no rule names",
                         list.names[i]);
            free(closing);
            sound = false;
        }
        policy_file_ruleset_free(rules);
    }
    if (sound)
        checkup_pass(checkup, "%zu sandbox%s, closed by default", list.count,
                     list.count == 1 ? "" : "es");
    sandbox_list_free(&list);
}

void doctor_check_ca(struct checkup *checkup)
{
    static const char cure[] = "Replace it with `egressctl ca rotate` or `egressctl ca import`, or "
                               "mount another; then export the trust files again";
    struct authority authority = {0};
    char until[TIME_TEXT_SIZE];
    int64_t start, end;
    struct diag diag;

    if (!ca_load(checkup->state, &authority, &diag)) {
        checkup_fault(checkup, cure, "%s", diag.text);
    } else {
        const char *weakness = authority_weakness(&authority);

        authority_period(&authority, &start, &end);
        time_format(end * 1000, until);
        if (end - clock_wall_ms() / 1000 < CA_NOTICE_SECONDS)
            checkup_warn(checkup, cure, "it expires on %.10s", until);
        else if (weakness)
            checkup_warn(checkup, cure, "%s", weakness);
        else
            checkup_pass(checkup, "it can sign, until %.10s", until);
    }
    authority_free(&authority);
}

void doctor_check_data(struct checkup *checkup)
{
    static const char *const names[] = {"presets", "agents", "leak-patterns.txt"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = file_find_data(names[i]);

        if (!path) {
            checkup_fault(checkup, "Install the package again, or run: make install",
                          "%s/%s is missing", PKGDATADIR, names[i]);
            return;
        }
        free(path);
    }
    checkup_pass(checkup, "the presets and the leak patterns are there");
}

void doctor_check_roots(struct checkup *checkup)
{
    char *path = bundle_find_roots(getenv("SSL_CERT_FILE"));

    if (path)
        checkup_pass(checkup, "%s", path);
    else
        checkup_fault(checkup, "Install the package ca-certificates",
                      "this system has no trusted roots, so no public server can be verified");
    free(path);
}
