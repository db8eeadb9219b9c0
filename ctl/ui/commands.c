/* `egressctl ui`. */
#include <stdlib.h>

#include "ctl/cli/command_groups.h"
#include "ctl/cli/output.h"
#include "ctl/ui/server.h"

static int run_ui(struct invocation *invocation)
{
    const char *chosen = flag_value(invocation, "listen");
    struct endpoint address;
    struct diag diag;

    if (!endpoint_parse(slice_of(chosen ? chosen : "127.0.0.1:0"), 0, &address, &diag))
        return fail(EXIT_USAGE, "--listen: %s", diag.text);
    if (!address_is_loopback(&address.address))
        return fail(EXIT_USAGE, "--listen: the page can change the rules, so it is served only on "
                                "loopback; reach it from elsewhere with ssh -L");

    struct server *server = server_open(&invocation->state, &address, &diag);

    if (!server)
        return fail_with(EXIT_REFUSED, &diag);

    char *url = server_url(server, invocation->sandbox_given ? invocation->sandbox : NULL);

    if (invocation->json)
        print_json(json_pack("{s:s}", "url", url));
    else
        puts(url);
    fflush(stdout);
    notice("open that address in a browser, and keep it to yourself; Ctrl-C ends this");
    server_run(server);
    server_close(server);
    free(url);
    return EXIT_DONE;
}

static const struct flag ui_flags[] = {
    {.name = "listen",
     .value = "ADDR:PORT",
     .help = "a loopback address; a free port if not given"},
    {0},
};

const struct command ui_commands[] = {
    {
        .name = "ui",
        .summary = "Serve a local web page with approvals, runs, budgets and the live log",
        .details = "Prints the page's address, which holds a token. Whoever has it can read the "
                   "log, change the rules and approve requests, until the command ends.",
        .examples = "egressctl ui\n"
                    "egressctl ui --listen 127.0.0.1:8642",
        .flags = {ui_flags},
        .run = run_ui,
    },
    {0},
};
