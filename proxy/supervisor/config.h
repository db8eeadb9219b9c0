/* Everything that egressd is told: its command line, and the settings file beneath it. */
#pragma once

#include <stdio.h>

#include "common/store/sandbox.h"
#include "log/settings.h"
#include "proxy/sandbox/settings.h"

enum { WORKERS_MAX = 64 };

/* Holds the number of a socket to the daemon that this one is to replace. */
#define PREDECESSOR_VARIABLE "EGRESSD_PREDECESSOR"

struct config {
    /* From the command line alone. */
    const char *state_path, *file;
    int first_client; /* of an on-demand daemon; else -1 */
    int predecessor;  /* after `egressctl restart`, a socket to the daemon before; else -1 */
    char **arguments; /* those of main(), which sets them */
    bool help, version;

    struct settings settings;
    struct log_settings log;
    struct ports ports[PORT_KINDS]; /* of the sandbox `default` */
    struct endpoint metrics;        /* no address if there is no such port */
    char *user, *policy_file;
    bool confined;

    /* The config's own. */
    uint32_t flagged; /* a bit for each option that the command line has set */
    char *log_flag;
    char *folder; /* that relative paths start from, while the file is read */
};

/* Reads the arguments after the program's name. Free the config whatever the result. */
bool config_read_flags(struct config *config, char **arguments, struct diag *diag);
/* Takes from the settings file, and then from the defaults, whatever the flags left open. */
bool config_read_file(struct config *config, const struct state *state, struct diag *diag);
void config_free(struct config *config);

void config_print_help(FILE *out);
