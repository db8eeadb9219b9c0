/* egressd: reads its settings and becomes the supervisor. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/socket.h"
#include "proxy/io/openssl_algorithms.h"
#include "proxy/supervisor/supervisor.h"
#include "proxy/supervisor/system_service.h"

enum { EXIT_USAGE = 2 };

/* Otherwise a file of the state directory could take the number of a closed stream. */
static bool fill_standard_streams(void)
{
    int fd;

    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    return fd >= 0 && close(fd) == 0;
}

static int fail(const struct config *config, int status, const struct diag *diag)
{
    bool restarts = config->predecessor >= 0;

    if (!restarts)
        fprintf(stderr, "egressd: %s\n", diag->text);
    if (restarts || config->first_client >= 0) {
        json_t *reply =
            message_error("%s%s", restarts ? "" : "cannot start a daemon: ", diag->text);

        message_send(restarts ? config->predecessor : config->first_client, reply, NULL, 0);
        json_decref(reply);
    }
    return status;
}

static bool check_whole(const struct state *state, struct diag *diag)
{
    return !state_exists(state, RESTORE_MARK) ||
           diag_set(diag,
                    "a restore of %s is not finished; if it was interrupted, run `egressctl "
                    "restore` again",
                    state->path);
}

static int run(struct config *config, char **arguments)
{
    struct state state;
    struct diag diag;

    config->arguments = arguments;
    openssl_narrow_algorithms();
    service_prepare();
    if (!state_open(&state, config->state_path, &diag))
        return fail(config, EXIT_FAILURE, &diag);

    bool ran = check_whole(&state, &diag) && config_read_file(config, &state, &diag) &&
               supervisor_run(&state, config, &diag);

    state_close(&state);
    return ran ? EXIT_SUCCESS : fail(config, EXIT_FAILURE, &diag);
}

int main(int argc, char **argv)
{
    struct config config;
    struct diag diag;
    int status = EXIT_SUCCESS;

    if (argc < 1 || !fill_standard_streams())
        return EXIT_FAILURE;
    if (!config_read_flags(&config, argv + 1, &diag))
        status = fail(&config, EXIT_USAGE, &diag);
    else if (config.help)
        config_print_help(stdout);
    else if (config.version)
        puts("egressd " PACKAGE_VERSION);
    else
        status = run(&config, argv);
    config_free(&config);
    if (status == EXIT_SUCCESS)
        service_report_success();
    return status;
}
