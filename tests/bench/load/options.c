#include "tests/bench/load/options.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "usage: load -a IPV4 -p PORT -C CAFILE -H HOST -u PATH -l BYTES [OPTION...]\n"
    "  -H HOST   a leading '#' becomes h0, h1, ...: a new name for each connection\n"
    "  -l BYTES  the length that each response must have\n"
    "  -U BYTES  POST a body of that length\n"
    "  -x        send CONNECT HOST:443 first\n"
    "  -c N      connections at once (1)\n"
    "  -n N      requests at most (2000000)\n"
    "  -t SEC    start no request after that (5)\n"
    "  -T SEC    give up after that; what is in flight counts as errors (60)\n"
    "  -1        one request for each connection\n"
    "  -i        the same, but hold them; report, wait for stdin, and count those alive\n"
    "  -r RATE   read that many bytes a second (with -c 1)\n"
    "  -g USEC   pause between requests (with -c 1)\n"
    "  -b        first warm each connection up, print {}, and wait for stdin\n"
    "  -w        wait for the port to open\n";

static bool take(struct options *options, int letter, const char *value)
{
    /* clang-format off */
    switch (letter) {
    case 'a': return inet_pton(AF_INET, value, &options->peer.sin_addr) == 1;
    case 'p': options->peer.sin_port = htons((uint16_t)atoi(value)); break;
    case 'C': options->ca = value; break;
    case 'H': options->host = value; break;
    case 'u': options->path = value; break;
    case 'l': options->length = atol(value); break;
    case 'U': options->upload = atol(value); break;
    case 'c': options->connections = atol(value); break;
    case 'n': options->requests = atol(value); break;
    case 't': options->seconds = atof(value); break;
    case 'T': options->limit = atof(value); break;
    case 'r': options->read_rate = atol(value); break;
    case 'g': options->gap_us = atol(value); break;
    case 'x': options->connect = true; break;
    case '1': options->once = true; break;
    case 'i': options->hold = options->once = true; break;
    case 'b': options->barrier = true; break;
    case 'w': options->wait = true; break;
    default: return false;
    }
    /* clang-format on */
    return true;
}

bool options_parse(struct options *options, int argc, char **argv)
{
    bool valid = true;

    *options = (struct options){
        .peer.sin_family = AF_INET,
        .length = -1,
        .connections = 1,
        .requests = 2000000,
        .seconds = 5,
        .limit = 60,
    };
    for (int letter; valid && (letter = getopt(argc, argv, "a:p:C:H:u:l:U:c:n:t:T:r:g:x1ibw")) > 0;)
        valid = take(options, letter, optarg);
    valid = valid && options->peer.sin_addr.s_addr && options->peer.sin_port && options->ca &&
            options->host && options->path && strlen(options->path) < 4096 &&
            options->length >= 0 && options->connections > 0 && options->requests > 0;
    if (!valid)
        fputs(usage, stderr);
    return valid;
}
