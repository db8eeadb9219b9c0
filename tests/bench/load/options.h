/* The load generator's command line. Its strings point into argv. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

struct options {
    struct sockaddr_in peer;
    const char *ca, *host, *path;
    long length, upload, connections, requests, read_rate, gap_us;
    double seconds, limit;
    bool connect, once, hold, wait, barrier;
};

/* Prints the usage if it fails. */
bool options_parse(struct options *options, int argc, char **argv);
