/* egressctl env */
#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"
#include "ctl/cli/output.h"
#include "ctl/client_setup/commands.h"
#include "ctl/client_setup/proxy_access.h"
#include "ctl/daemon/client.h"
#include "ctl/secrets/secrets_file.h"

/* Appends one variable. Returns false if the format cannot express its value. */
typedef bool variable_writer(struct buffer *out, const char *name, const char *value);

static bool write_sh(struct buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "export %s=", name);
    text_shell_word(out, slice_of(value));
    return true;
}

static void append_quoted(struct buffer *out, char quote, const char *escaped, const char *value)
{
    buffer_append_byte(out, quote);
    for (; *value; value++) {
        if (strchr(escaped, *value))
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, *value);
    }
    buffer_append_byte(out, quote);
}

static bool write_fish(struct buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "set -gx %s ", name);
    append_quoted(out, '\'', "\\'", value);
    buffer_append_byte(out, ';');
    return true;
}

/* The quoting on which Compose, systemd, the dotenv libraries and a shell agree. */
static bool write_dotenv(struct buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "%s=", name);
    if (strchr(value, '\''))
        append_quoted(out, '"', "\\\"$`", value);
    else
        text_shell_word(out, slice_of(value));
    return true;
}

/* Docker takes the rest of the line as it stands. */
static bool write_docker(struct buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "%s=%s", name, value);
    return !strpbrk(value, "\r\n");
}

static const struct leak_pattern {
    const char *name;
    variable_writer *write; /* NULL for JSON */
} leak_patterns[] = {
    {"sh", write_sh},         {"fish", write_fish}, {"dotenv", write_dotenv},
    {"docker", write_docker}, {"json", NULL},
};

static const struct leak_pattern *choose_format(const struct invocation *invocation,
                                                struct diag *diag)
{
    const char *name = flag_value(invocation, "format");

    if (!name)
        name = invocation->json ? "json" : "sh";
    for (const struct leak_pattern *format = leak_patterns;
         format < leak_patterns + COUNT_OF(leak_patterns); format++) {
        if (!slice_equals_nocase(slice_of(name), slice_of(format->name)))
            continue;
        if (!invocation->json || !format->write)
            return format;
        diag_set(diag, "--json contradicts --format %s; give one of them", name);
        return NULL;
    }
    diag_set(diag, "there is no format '%s'; choose sh, fish, dotenv, docker or json", name);
    return NULL;
}

static bool print_variables(json_t *variables, const struct leak_pattern *format, struct diag *diag)
{
    struct buffer out = {0};
    const char *name;
    json_t *value;
    bool ok = true;

    json_object_foreach (variables, name, value) {
        const char *text = json_string_value(value);
        json_t *utf8 = json_string(text);

        if (format->write ? !format->write(&out, name, text) : !utf8)
            ok = diag_set(diag, "the format %s cannot express the value of %s; use --format sh",
                          format->name, name);
        buffer_append_byte(&out, '\n');
        json_decref(utf8);
    }
    if (ok && format->write)
        fputs(buffer_text(&out), stdout);
    else if (ok)
        print_json(json_incref(variables));
    buffer_free(&out);
    return ok;
}

/* `seen` has a host, and perhaps a port, if the sandbox sees the proxy elsewhere than we do. */
static json_t *collect(const struct invocation *invocation, const struct proxy_access *seen,
                       const struct trust_place *place, struct diag *diag)
{
    char text[ENDPOINT_TEXT_SIZE];
    struct sandbox_spec spec;
    struct proxy_access proxy;
    struct endpoint bound;
    struct diag taken;
    bool open;

    if (!sandbox_load(&invocation->state, invocation->sandbox, &spec, diag) ||
        !access_for_sandbox(&invocation->state, &spec, &proxy, &bound, &open, diag))
        return NULL;
    if (!open && !seen->host.length && !daemon_port_is_unused(&bound, &taken)) {
        diag_set(diag, "%s. " PORT_TAKEN_CURE, taken.text);
        return NULL;
    }
    if (!open)
        warning("no daemon listens on %s for this sandbox yet; start egressd",
                endpoint_format(&bound, text));
    if (seen->host.length && !host_is_loopback(&seen->host) && address_is_loopback(&bound.address))
        warning("the proxy port is %s, which only this machine reaches; see --listen",
                endpoint_format(&bound, text));
    if (seen->host.length)
        proxy.host = seen->host;
    if (seen->port)
        proxy.port = seen->port;

    struct secrets *secrets = secrets_file_load(&invocation->state, invocation->sandbox, diag);
    json_t *variables = secrets ? trust_variables(&proxy, place, diag) : NULL;

    if (variables)
        secret_document_variables(secrets->document, variables);
    secrets_free(secrets);
    return variables;
}

/* For clients that read the files where they lie, in the private state directory. */
static bool publish(const struct state *state, const struct trust_place *place, struct diag *diag)
{
    const char *caller = getenv("SUDO_UID");
    uint64_t uid;

    if (geteuid() == 0 && slice_to_number(slice_of(caller), &uid) && uid && uid != state->owner)
        warning("only root can read %s. For another user, run `egressctl ca export /etc/egress` "
                "and add --ca-dir /etc/egress here",
                place->folder);
    return trust_files_publish(state, place, diag);
}

static char *choose_folder(const struct state *state, const char *given)
{
    if (!given)
        return xasprintf("%s/" TRUST_FOLDER, state->path);

    char *folder = xstrdup(given);
    for (size_t end = strlen(folder); end > 1 && folder[end - 1] == '/';)
        folder[--end] = '\0';
    return folder;
}

int run_env(struct invocation *invocation)
{
    const char *proxy_host = flag_value(invocation, "proxy-host");
    const char *ca_dir = flag_value(invocation, "ca-dir");
    struct proxy_access seen = {0};
    struct diag diag;
    const struct leak_pattern *format = choose_format(invocation, &diag);

    if (!format)
        return fail_with(EXIT_USAGE, &diag);
    if (proxy_host && !host_parse(slice_of(proxy_host), &seen.host, NULL) &&
        !authority_parse(slice_of(proxy_host), &seen.host, &seen.port, &diag))
        return fail(EXIT_USAGE, "--proxy-host: %s", diag.text);

    char *folder = choose_folder(&invocation->state, ca_dir);
    struct trust_place place = {folder, .inherits = !ca_dir, .apt_keeps_user = geteuid() == 0};
    json_t *variables = NULL;
    int status = EXIT_DONE;

    if (ca_dir && !trust_place_check(&place, &diag)) {
        status = fail(EXIT_USAGE, "--ca-dir: %s", diag.text);
    } else {
        variables = collect(invocation, &seen, &place, &diag);
        if (!variables || (!ca_dir && !publish(&invocation->state, &place, &diag)) ||
            !print_variables(variables, format, &diag))
            status = fail_with(EXIT_REFUSED, &diag);
    }
    json_decref(variables);
    free(folder);
    return status;
}
