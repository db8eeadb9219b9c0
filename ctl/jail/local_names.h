/* The names that mean the jail itself: the machine's host name, and those that /etc/hosts gives to
 * loopback. `hosts` is the text of the host's file. */
#pragma once

#include "common/buffer.h"
#include "common/net/address.h"
#include "ctl/jail/paths.h"

/* Adds the names that the file gives to loopback or to 0.0.0.0, and those addresses. A blocklist
 * has thousands, so it takes only the first 8 KiB. */
void local_names_of_loopback(struct slice hosts, struct paths *names);

/* Adds the machine's host name, with its longer or shorter forms from the file. */
void local_names_of_machine(struct slice hosts, struct paths *names);

/* The first address that the file gives to `name`, whatever machine it means. */
bool local_names_find(struct slice hosts, struct slice name, struct address *address);

/* Appends a line that gives the jail's address to those of the machine's names that are not
 * loopback's, so that a server can bind to them. */
void local_names_append_line(struct slice hosts, struct buffer *out);
