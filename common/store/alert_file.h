/* The alerts that a user has asked for: STATE/alerts.json. */
#pragma once

#include <jansson.h>

#include "common/net/host.h"
#include "common/store/sandbox.h"

#define ALERTS_FILE "alerts.json"
/* The first line of the file of hosts that a new-host alert has seen; each further one is a host.
 */
#define ALERT_HOSTS_HEADING "# egressd hosts 1"

enum { ALERTS_MAX = 64, ALERT_HOSTS_MAX = 50000, ALERT_PATH_SIZE = 48, WEBHOOK_URL_MAX = 2048 };

enum alert_kind { ALERT_NEW_HOST, ALERT_DENIALS, ALERT_VOLUME, ALERT_BUDGET, ALERT_APPROVAL };

/* A plain value. */
struct alert {
    uint64_t id;
    enum alert_kind kind;
    char sandbox[SANDBOX_NAME_MAX + 1]; /* with those that extend it; "" for all */
    uint64_t count;                     /* of denials */
    uint64_t bytes, upload, download;   /* of volume; 0 where it is not watched */
    int64_t within_ms;                  /* for both */
    bool syslog;
    char webhook[WEBHOOK_URL_MAX + 1]; /* or "" */
};

/* As in the file and the log: "new_host". */
const char *alert_kind_name(enum alert_kind kind);

/* One entry of the file, with the defaults filled in; and the reverse. */
bool alert_from_json(json_t *json, struct alert *alert, struct diag *diag);
json_t *alert_to_json(const struct alert *alert);
/* True if they differ in nothing but their ids. */
bool alert_is_like(const struct alert *a, const struct alert *b);

struct alert_list {
    struct alert *items; /* has room for ALERTS_MAX */
    size_t count;
};

/* Without a file the list is empty. It must be freed whatever the result. */
bool alert_list_read(const struct state *state, struct alert_list *list, struct diag *diag);
bool alert_list_write(const struct state *state, const struct alert_list *list, struct diag *diag);
void alert_list_free(struct alert_list *list);

const char *alert_hosts_path(const struct alert *alert, char path[ALERT_PATH_SIZE]);

struct webhook_url {
    bool tls;
    struct host host;
    uint16_t port;
    struct slice userinfo, target; /* borrowed; either may be empty */
};

/* The diagnostic does not repeat the URL, which is often a secret. */
bool webhook_url_parse(struct slice text, struct webhook_url *url, struct diag *diag);
