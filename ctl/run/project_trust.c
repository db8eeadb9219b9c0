#include "ctl/run/project_trust.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/control/message.h"
#include "common/store/json_file.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/run/options.h"
#include "ctl/run/project_grants.h"
#include "log/hash.h"

#define TRUST_FOLDER "trusted"

/* Escapes make the grants longer than the file. */
enum { RECORD_MAX = 32 * RUN_FILE_MAX_BYTES };

static char *record_path(const char *identity)
{
    struct log_hasher hasher = {0};
    struct log_hash hash;

    log_hash_line(&hasher, slice_of(identity), &hash);
    log_hasher_free(&hasher);
    return xasprintf(TRUST_FOLDER "/%s.json", hash.text);
}

/* NULL if there is none. One that is damaged trusts nothing. */
static json_t *read_record(const struct state *state, const char *path)
{
    struct buffer text = {0};
    json_t *record = state_read(state, path, RECORD_MAX, &text, NULL)
                         ? json_loads(buffer_text(&text), 0, NULL)
                         : NULL;

    buffer_free(&text);
    if (json_integer_value(json_object_get(record, "version")) == 1)
        return record;
    json_decref(record);
    return NULL;
}

static json_t *find_record(const struct project *project)
{
    char *path = record_path(project->path);
    json_t *record = read_record(project->state, path);

    free(path);
    return record;
}

static bool record_covers(const json_t *record, const struct project *project)
{
    return json_equal(json_object_get(record, "facts"), project->facts);
}

static bool save_record(const struct project *project, struct diag *diag)
{
    char *path = record_path(project->path), time[TIME_TEXT_SIZE];
    json_t *record = must(json_pack(
        "{si so ss sO sO}", "version", 1, "path", message_string(project->path), "time",
        time_format(clock_wall_ms(), time), "facts", project->facts, "grants", project->grants));
    bool ok = json_file_save(project->state, path, record, STATE_DURABLE, diag);

    json_decref(record);
    free(path);
    return ok;
}

/* Nobody should be asked to trust a file that cannot be used. Rules that read a file wait until it
 * is trusted, as a message could quote from that file. */
static int check_values(const struct project *project, const struct invocation *invocation)
{
    struct run_file file = project->file;
    const struct run_file *files[] = {&file, NULL};
    struct invocation none = *invocation;
    struct run_options options;

    file.arguments = xcalloc(file.count + 1, sizeof(*file.arguments));
    file.keys = xcalloc(file.count + 1, sizeof(*file.keys));
    file.count = none.argument_count = 0;
    for (size_t first = 0, end = 0; first < project->file.count; first = end) {
        bool reads = false;

        for (; end < project->file.count && project->file.keys[end] == project->file.keys[first];
             end++)
            reads |= project_flag_reads_file(project->file.arguments[end].flag);
        for (size_t i = first; i < end && !reads; i++) {
            file.keys[file.count] = project->file.keys[i];
            file.arguments[file.count++] = project->file.arguments[i];
        }
    }

    int status = run_options_read_flags(&options, &none, files);

    run_options_free(&options);
    free(file.arguments);
    free(file.keys);
    return status;
}

static void show(const struct project *project, const json_t *record)
{
    char *path = text_printable_copy(slice_of(project->path));

    notice(record ? "%s has changed since you trusted it:" : "%s is not yet trusted. It grants:",
           path);
    project_grants_show(project->grants, json_object_get(record, "grants"));
    free(path);
}

static bool can_ask(void)
{
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

/* What was typed before the question, or put there by a terminal's answer to an earlier command, is
 * no answer. One byte is read at a time, since what follows the line is the command's. */
static bool ask(void)
{
    struct buffer answer = {0};
    char byte;

    tcflush(STDIN_FILENO, TCIFLUSH);
    (void)fputs("Trust it? [y/N] ", stderr);
    while (read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n' && byte != '\r')
        buffer_append_byte(&answer, byte);

    struct slice word = slice_trim(buffer_slice(&answer));
    bool yes = slice_equals_nocase(word, SLICE("y")) || slice_equals_nocase(word, SLICE("yes"));

    buffer_free(&answer);
    return yes;
}

static int refuse_untrusted(const struct project *project)
{
    struct buffer word = {0};

    text_shell_word(&word, slice_of(project->file.name));

    char *name = text_printable_copy(buffer_slice(&word));
    char *advice = xasprintf("read it, then run `egressctl trust %s`, or add --trust to use it "
                             "this once",
                             name);
    int status = run_not_started(advice);

    free(advice);
    free(name);
    buffer_free(&word);
    return status;
}

int project_open(struct project *project, const struct invocation *invocation, const char *path)
{
    struct diag diag;
    int status = EXIT_DONE;

    if (!project_load(project, &invocation->state, path, &diag))
        return fail_with(EXIT_USAGE, &diag);
    if (flag_given(invocation, "trust"))
        return EXIT_DONE;

    json_t *record = find_record(project);

    if (!record_covers(record, project) &&
        (status = check_values(project, invocation)) == EXIT_DONE) {
        show(project, record);
        if (!can_ask() || !ask())
            status = refuse_untrusted(project);
        else if (!save_record(project, &diag))
            status = run_not_started(diag.text);
    }
    json_decref(record);
    return status;
}

/* On a terminal it asks, so that what is recorded is what was read, even if the file was swapped a
 * moment ago. */
static int trust_project(const struct project *project, const struct invocation *invocation)
{
    json_t *record = find_record(project);
    bool known = record_covers(record, project);
    int status = known ? EXIT_DONE : check_values(project, invocation);
    struct diag diag;

    if (!known && status == EXIT_DONE) {
        show(project, record);
        if (can_ask() && !ask())
            status = fail(EXIT_REFUSED, "nothing was trusted");
        else if (!save_record(project, &diag))
            status = fail_with(EXIT_REFUSED, &diag);
    }
    json_decref(record);
    if (status != EXIT_DONE)
        return status == EXIT_USAGE ? status : EXIT_REFUSED;
    if (invocation->json)
        print_json(
            json_pack("{so sO}", "path", message_string(project->path), "grants", project->grants));
    else
        notice("%s is trusted", project->path);
    return EXIT_DONE;
}

int trust_command_add(struct invocation *invocation)
{
    const char *path = invocation->operand_count ? invocation->operands[0] : PROJECT_FILE;
    struct project project;
    struct diag diag;
    int status = project_load(&project, &invocation->state, path, &diag)
                     ? trust_project(&project, invocation)
                     : fail_with(EXIT_USAGE, &diag);

    project_free(&project);
    return status;
}

static const char *find_standing(const struct state *state, const json_t *record)
{
    const char *path = message_text(record, "path");
    struct project project;
    bool same = project_load(&project, state, path, NULL) && record_covers(record, &project);

    project_free(&project);
    return same ? "trusted" : access(path, F_OK) == 0 ? "changed" : "missing";
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(message_text(*(json_t *const *)left, "path"),
                  message_text(*(json_t *const *)right, "path"));
}

static json_t *list_records(const struct state *state)
{
    struct dirent **names = NULL;
    int found = scandirat(state->fd, TRUST_FOLDER, &names, NULL, NULL);
    json_t **rows = xcalloc(found > 0 ? (size_t)found : 1, sizeof(json_t *));
    json_t *list = must(json_array());
    size_t count = 0;

    for (int i = 0; i < found; i++) {
        char *path = xasprintf(TRUST_FOLDER "/%s", names[i]->d_name);
        json_t *record = read_record(state, path);

        if (record)
            rows[count++] =
                must(json_pack("{ss ss ss}", "path", message_text(record, "path"), "status",
                               find_standing(state, record), "time", message_text(record, "time")));
        json_decref(record);
        free(path);
        free(names[i]);
    }
    qsort(rows, count, sizeof(json_t *), compare_paths);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, rows[i]);
    free(rows);
    free(names);
    return list;
}

int trust_command_list(struct invocation *invocation)
{
    static const char *const headings[] = {"FILE", "STATUS", "SINCE", NULL};
    json_t *list = list_records(&invocation->state), *row;
    size_t index;

    if (invocation->json) {
        print_json(list);
        return EXIT_DONE;
    }

    struct grid *grid = grid_new(headings);

    json_array_foreach (list, index, row) {
        const char *status = message_text(row, "status");

        grid_cell(grid, COLOUR_NONE, "%s", message_text(row, "path"));
        grid_cell(grid, strcmp(status, "trusted") == 0 ? COLOUR_GREEN : COLOUR_YELLOW, "%s",
                  status);
        grid_cell(grid, COLOUR_NONE, "%.10s", message_text(row, "time"));
    }
    grid_print(grid, stdout);
    json_decref(list);
    return EXIT_DONE;
}

int trust_command_remove(struct invocation *invocation)
{
    char *identity = project_identity(invocation->operands[0]), *path = record_path(identity);
    struct diag diag;
    bool removed =
        state_exists(&invocation->state, path)
            ? state_remove(&invocation->state, path, &diag)
            : diag_refuse(&diag, ERROR_NOT_FOUND,
                          "%s is not trusted; `egressctl trust ls` lists those that are", identity);

    free(identity);
    free(path);
    return removed ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}
