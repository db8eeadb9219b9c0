/* egressctl: reads the command line, readies the state directory and runs one command. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "certs/ca_files.h"
#include "common/store/sandbox.h"
#include "ctl/cli/cmdline.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/state_change.h"
#include "ctl/help/help.h"
#include "ctl/jail/filesystem.h"

/* Otherwise a file of the state directory could take the number of a closed stream, and be
 * printed into. Using the stand-in fails, as using the closed stream would have. */
static bool occupy_standard_streams(void)
{
    for (int fd = 0; fd <= 2; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd == 0 ? O_WRONLY : O_RDONLY) != fd)
            return false;
    return true;
}

/* A failure is left for the commands that need the CA to report: `sandbox pause` must work. */
static void create_ca(const struct state *state)
{
    struct ca ca = {0};
    struct diag diag;

    if (!state_exists(state, "ca"))
        ca_read(state, &ca, &diag);
    ca_free(&ca);
}

static bool prepare(struct invocation *invocation, struct diag *diag)
{
    struct sandbox_spec spec;

    if (!state_open(&invocation->state, invocation->state_path, diag))
        return false;
    create_ca(&invocation->state);
    /* A sandbox whose file is damaged still exists, so that commands can mend or remove it. */
    return sandbox_exists(&invocation->state, invocation->sandbox) ||
           sandbox_load(&invocation->state, invocation->sandbox, &spec, diag);
}

/* Inside a run, an empty folder that cannot be written stands in for the state directory. */
static bool is_hidden_by_run(const struct state *state)
{
    return access(JAIL_TRUST_FOLDER, F_OK) == 0 && (!state->path || access(state->path, W_OK) != 0);
}

static int run_command(struct invocation *invocation)
{
    struct diag diag;
    int status;

    if (!sandbox_name_check(invocation->sandbox, &diag))
        return fail_with(EXIT_USAGE, &diag);
    change_set_note(flag_value(invocation, "note"));
    if (invocation->command->stateless || prepare(invocation, &diag))
        status = invocation->command->run(invocation);
    else
        status = fail_with(invocation->command->runs_program ? EXIT_NO_JAIL : EXIT_REFUSED, &diag);
    if (status == EXIT_REFUSED && !invocation->command->stateless &&
        is_hidden_by_run(&invocation->state))
        notice("a run cannot reach its own rules; ask the operator to do this outside the sandbox");
    if (invocation->state.path)
        state_close(&invocation->state);
    return status;
}

static int dispatch(struct cmdline *line)
{
    if (line->version) {
        puts("egressctl " PACKAGE_VERSION);
        return EXIT_DONE;
    }
    if (line->help || !line->invocation.command) {
        help_print(line->help ? stdout : stderr, buffer_text(&line->words));
        return line->help ? EXIT_DONE : EXIT_USAGE;
    }
    return run_command(&line->invocation);
}

/* `egressctl export > file` on a full disk must not look like a success. */
static int finish_output(int status)
{
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    return fail(status ? status : EXIT_REFUSED, "cannot write to standard output: %s",
                errno ? strerror(errno) : "the output is incomplete");
}

/* The parser may have given up before it came to the flag. The output of a program that is run is
 * that program's alone. */
static bool wants_json_errors(const struct invocation *invocation, char **words)
{
    if (invocation->command && invocation->command->runs_program)
        return false;
    for (; *words && strcmp(*words, "--") != 0; words++)
        if (strcmp(*words, "--json") == 0)
            return true;
    return false;
}

int main(int argc, char **argv)
{
    struct cmdline line;
    struct diag diag;
    int status;

    if (argc < 1 || !occupy_standard_streams())
        return EXIT_REFUSED;
    if (cmdline_parse(&line, argv + 1, &diag))
        status = dispatch(&line);
    else
        status = fail_with(EXIT_USAGE, &diag);
    if (status != EXIT_DONE && wants_json_errors(&line.invocation, argv + 1))
        print_error_as_json();
    cmdline_free(&line);
    return finish_output(status);
}
