/* Reads the text of resolv.conf and of the hosts file. As in libc, a bad line is passed over. */
#pragma once

#include "common/net/host.h"

#define RESOLV_CONF "/etc/resolv.conf"
#define HOSTS_FILE "/etc/hosts"

enum { DNS_PORT = 53, RESOLVER_FILE_MAX = 16 << 20 };

/* Both fill in at most `limit` results, and return how many. */
size_t resolver_files_servers(struct slice resolv_conf, struct endpoint *servers, size_t limit);
size_t resolver_files_addresses(struct slice hosts, struct slice name, struct address *addresses,
                                size_t limit);

/* The last `search` or `domain` line, without that word. */
struct slice resolver_files_search_list(struct slice resolv_conf);
/* Takes the first domain off such a list; empty at its end. */
struct slice resolver_files_next_domain(struct slice *list);
