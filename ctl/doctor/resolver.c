/* The check of the name servers that the daemon uses, or would use. */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "common/net/resolver_files.h"
#include "common/store/file.h"
#include "common/store/json_file.h"
#include "ctl/doctor/doctor.h"

#define CURE "Name a server that works in " RESOLV_CONF ", or give egressd --resolver"

enum { SERVERS_MAX = 8, ATTEMPTS = 2, PATIENCE_MS = 1500 };
/* RFC 1035, 4.1.1. */
enum { HEADER_SIZE = 12, RCODE_BYTE = 3, RCODE_MASK = 0x0f, NO_ERROR = 0, NAME_ERROR = 3 };

struct servers {
    struct endpoint at[SERVERS_MAX];
    size_t count;
};

static bool add_server(void *list, const char *text, struct diag *diag)
{
    struct servers *servers = list;

    return servers->count == SERVERS_MAX ||
           endpoint_parse(slice_of(text), DNS_PORT, &servers->at[servers->count++], diag);
}

static bool find_servers(const struct checkup *checkup, struct servers *servers, struct diag *diag)
{
    struct buffer text = {0};

    if (!json_file_each(checkup->status ? checkup->status : checkup->settings, "resolvers",
                        add_server, servers, diag))
        return false;
    if (!servers->count && file_read(AT_FDCWD, RESOLV_CONF, DOCUMENT_MAX_BYTES, &text, NULL))
        servers->count = resolver_files_servers(buffer_slice(&text), servers->at, SERVERS_MAX);
    buffer_free(&text);
    return servers->count || diag_set(diag, RESOLV_CONF " names no server");
}

/* Asks for the root zone's servers, which tells nobody anything. */
static bool ask(int fd, struct diag *diag)
{
    static const uint8_t query[] = {'e', 'g', 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1};
    uint8_t reply[HEADER_SIZE];

    if (send(fd, query, sizeof query, 0) < 0)
        return diag_errno(diag, "cannot be reached");
    if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_MS) <= 0)
        return diag_set(diag, "does not answer");

    ssize_t length = recv(fd, reply, sizeof reply, MSG_DONTWAIT);

    if (length < 0)
        return diag_errno(diag, "cannot be reached");
    if (length < HEADER_SIZE || memcmp(reply, query, 2) != 0)
        return diag_set(diag, "does not speak DNS");

    unsigned code = reply[RCODE_BYTE] & RCODE_MASK;

    return code == NO_ERROR || code == NAME_ERROR ||
           diag_set(diag, "refuses or fails to resolve (RCODE %u)", code);
}

static bool answers(const struct endpoint *server, struct diag *diag)
{
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_sockaddr(server, &address);
    int fd = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool answered = false;

    if (fd < 0 || connect(fd, (struct sockaddr *)&address, size) != 0)
        diag_errno(diag, "cannot be reached");
    else
        for (int i = 0; i < ATTEMPTS && !answered; i++)
            answered = ask(fd, diag);
    file_close(fd);
    return answered;
}

void doctor_check_resolver(struct checkup *checkup)
{
    struct servers servers = {0};
    struct diag diag, troubles[SERVERS_MAX];
    bool working[SERVERS_MAX];
    char text[ENDPOINT_TEXT_SIZE];
    bool names_resolve = json_is_true(json_object_get(checkup->settings, "upstream_resolves"));

    if (!find_servers(checkup, &servers, &diag)) {
        (names_resolve ? checkup_warn : checkup_fault)(checkup, CURE, "%s", diag.text);
        return;
    }
    for (size_t i = 0; i < servers.count; i++) {
        working[i] = answers(&servers.at[i], &troubles[i]);
        names_resolve |= working[i];
    }
    for (size_t i = 0; i < servers.count; i++) {
        endpoint_format(&servers.at[i], text);
        if (working[i])
            checkup_pass(checkup, "%s answers", text);
        else
            (names_resolve ? checkup_warn : checkup_fault)(checkup, CURE, "%s %s", text,
                                                           troubles[i].text);
    }
}
