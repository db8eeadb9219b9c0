#include "api/git_push.h"

#include "api/git.h"
#include "common/text.h"

/* The capabilities that matter here, as kept in `actions->flags`. */
enum { WANTS_REPORT = 1, WANTS_SIDE_BAND = 2, HAS_OPTIONS = 4 };

enum { LENGTH_DIGITS = 4, PACKET_MAX = 65520, SIDE_BAND_DATA_MAX = 995 };

struct push {
    struct slice rest;
    bool was_cut; /* at the bound, so that more may follow */
    const struct api_action *template;
    struct api_actions *actions;
    struct diag *diag;
};

long git_packet_length(struct slice text)
{
    long length = 0;

    for (size_t i = 0; i < LENGTH_DIGITS; i++) {
        int digit = i < text.length ? text_hex_digit(text.data[i]) : -1;
        if (digit < 0)
            return -1;
        length = length << 4 | digit;
    }
    return length;
}

/* git takes them from after a NUL on any line, and parts them at any white space. */
static unsigned capabilities_of(struct slice line)
{
    unsigned flags = 0;

    slice_split(&line, '\0');
    if (line.length && memmem(line.data, line.length, "push-options", strlen("push-options")))
        flags |= HAS_OPTIONS;
    while (line.length) {
        struct slice word = slice_trim(slice_split(&line, ' '));
        if (slice_starts_with(word, SLICE("report-status")))
            flags |= WANTS_REPORT;
        else if (slice_equals(word, SLICE("side-band-64k")))
            flags |= WANTS_SIDE_BAND;
    }
    return flags;
}

bool git_push_has_commands(struct slice start, size_t progress[2])
{
    enum { AT, OPTIONS }; /* 1 if they are announced, and 2 once they have begun */

    for (struct slice rest; (rest = slice_skip(start, progress[AT])).length >= LENGTH_DIGITS;) {
        long length = git_packet_length(rest);
        if (length == 0 && progress[OPTIONS] == 1) {
            progress[OPTIONS] = 2;
            progress[AT] += LENGTH_DIGITS;
            continue;
        }
        if (length <= LENGTH_DIGITS)
            return true;
        if (rest.length < (size_t)length)
            break;
        if (!progress[OPTIONS] && capabilities_of(slice_take(rest, (size_t)length)) & HAS_OPTIONS)
            progress[OPTIONS] = 1;
        progress[AT] += (size_t)length;
    }
    return start.length >= GIT_COMMANDS_BYTES_MAX;
}

/* A flush gives the empty slice. */
static bool take_packet(struct push *push, struct slice *line)
{
    long length = git_packet_length(push->rest);

    *line = (struct slice){0};
    if (push->rest.length < LENGTH_DIGITS || length > (long)push->rest.length)
        return diag_set(push->diag, push->was_cut ? "its commands are larger than 1 MiB"
                                                  : "its commands are cut short");
    if (length != 0 && (length <= LENGTH_DIGITS || length > PACKET_MAX))
        return diag_quote(push->diag, slice_take(push->rest, LENGTH_DIGITS),
                          "is not the length of a pkt-line");
    *line = slice_skip(slice_take(push->rest, (size_t)length), LENGTH_DIGITS);
    push->rest = slice_skip(push->rest, LENGTH_DIGITS + line->length);
    return true;
}

static struct slice chomp(struct slice line)
{
    return slice_take(line, line.length - (line.length && line.data[line.length - 1] == '\n'));
}

static bool is_object_id(struct slice id)
{
    for (size_t i = 0; i < id.length; i++)
        if (text_hex_digit(id.data[i]) < 0)
            return false;
    return id.length == 40 || id.length == 64;
}

static bool is_zero(struct slice id)
{
    while (slice_starts_with(id, SLICE("0")))
        id = slice_skip(id, 1);
    return !id.length;
}

/* git-check-ref-format(1). Any other name is one that a server might tidy into a different ref. */
static bool is_ref(struct slice ref)
{
    if (!slice_starts_with(ref, SLICE("refs/")) || strchr("./", ref.data[ref.length - 1]))
        return false;
    for (size_t i = 0; i < ref.length; i++) {
        struct slice rest = slice_skip(ref, i);
        if (strchr(" ~^:?*[\\", ref.data[i]) || slice_starts_with(rest, SLICE("..")) ||
            slice_starts_with(rest, SLICE("//")) || slice_starts_with(rest, SLICE("/.")) ||
            slice_starts_with(rest, SLICE("@{")) || slice_starts_with(rest, SLICE(".lock/")) ||
            slice_equals(rest, SLICE(".lock")))
            return false;
    }
    return true;
}

static bool read_command(struct push *push, struct slice line)
{
    struct api_action action = *push->template;
    struct slice ref = line, old = slice_split(&ref, ' '), new = slice_split(&ref, ' ');

    if (!is_object_id(old) || !is_object_id(new) || old.length != new.length)
        return diag_quote(push->diag, line, "is not a command of a push");
    if (!is_ref(ref))
        return diag_quote(push->diag, ref, "is not a valid name of a ref");
    action.facts[GIT_REF] = ref;
    action.facts[GIT_CHANGE] = is_zero(new)   ? SLICE("delete")
                               : is_zero(old) ? SLICE("create")
                                              : SLICE("update");
    return api_actions_add(push->actions, &action, push->diag);
}

/* git joins the packets of a certificate before it looks for lines, so each must be just one. */
static bool take_certificate_line(struct push *push, struct slice *line)
{
    if (!take_packet(push, line))
        return false;
    size_t length = line->length;
    *line = chomp(*line);
    return (line->length < length && !memchr(line->data, '\n', line->length) &&
            !memchr(line->data, '\0', line->length)) ||
           diag_set(push->diag, "its certificate does not have one line to a packet");
}

static bool begins_signature(struct slice line)
{
    return slice_starts_with(line, SLICE("-----BEGIN "));
}

/* A header, a blank line, the commands, and a signature in which no more may hide. */
static bool read_certificate(struct push *push)
{
    struct slice line;
    bool ok = take_certificate_line(push, &line) &&
              (slice_equals(line, SLICE("certificate version 0.1")) ||
               diag_set(push->diag, "its certificate is not of version 0.1"));

    while (ok && line.length)
        ok = take_certificate_line(push, &line);
    while ((ok = ok && take_certificate_line(push, &line)) && !begins_signature(line))
        ok = read_command(push, line);
    while ((ok = ok && take_certificate_line(push, &line)) &&
           !slice_equals(line, SLICE("push-cert-end"))) {
        struct slice rest = line, first = slice_split(&rest, ' ');
        if (begins_signature(line) || (is_object_id(first) && rest.length))
            return diag_set(push->diag, "its certificate goes on after the signature");
    }
    return ok && take_packet(push, &line) &&
           (!line.length || diag_set(push->diag, "it has commands after its certificate"));
}

static bool read_commands(struct push *push)
{
    for (struct slice line; take_packet(push, &line);) {
        if (!line.length)
            return true;
        push->actions->flags |= capabilities_of(line);
        line = chomp(line);
        line = slice_split(&line, '\0');
        if (slice_equals(line, SLICE("push-cert")))
            return push->actions->count
                       ? diag_set(push->diag, "it has commands before its certificate")
                       : read_certificate(push);
        if (!slice_starts_with(line, SLICE("shallow ")) && !read_command(push, line))
            return false;
    }
    return false;
}

/* GitLab merges the pushed branch into another when one of these asks it to. */
static bool read_options(struct push *push)
{
    static const char *const merging[] = {".auto_merge", ".merge_when_pipeline_succeeds"};

    for (struct slice line; take_packet(push, &line);) {
        if (!line.length)
            return true;
        struct slice name = slice_split(&line, '=');
        for (size_t i = 0; i < COUNT_OF(merging); i++)
            if (memmem(name.data, name.length, merging[i], strlen(merging[i])))
                return diag_quote(push->diag, chomp(name),
                                  "has the server move a branch that the push does not name");
    }
    return false;
}

bool git_push_read(struct slice body, const struct api_action *template,
                   struct api_actions *actions, struct diag *diag)
{
    struct push push = {slice_take(body, GIT_COMMANDS_BYTES_MAX),
                        body.length >= GIT_COMMANDS_BYTES_MAX, template, actions, diag};

    if (!read_commands(&push))
        return false;
    /* Before a large push, git sends a lone flush to see whether it is let in. */
    if (!actions->count)
        return api_actions_add(actions, template, diag);
    return !(actions->flags & HAS_OPTIONS) || read_options(&push);
}

static void append_packet(struct buffer *out, const char *prefix, struct slice data)
{
    buffer_printf(out, "%04zx%s", LENGTH_DIGITS + strlen(prefix) + data.length, prefix);
    buffer_append(out, data);
}

static void append_side_band(struct buffer *out, const char *band, struct slice data)
{
    for (; data.length; data = slice_skip(data, SIDE_BAND_DATA_MAX))
        append_packet(out, band, slice_take(data, SIDE_BAND_DATA_MAX));
}

/* git hides a 403 at this point, and ends with "Everything up-to-date". */
bool git_push_refuse(const struct api_actions *actions, struct api_reply *reply)
{
    struct buffer report = {0}, line = {0};

    if (!actions->count || !actions->at[0].facts[GIT_REF].length ||
        !(actions->flags & WANTS_REPORT))
        return false;
    append_packet(&report, "", SLICE("unpack ok\n"));
    for (size_t i = 0; i < actions->count; i++) {
        buffer_printf(&line, "%.*s egress policy, %s: %s\n",
                      SLICE_ARGS(actions->at[i].facts[GIT_REF]), reply->reason, reply->message);
        append_packet(&report, "ng ", buffer_slice(&line));
        buffer_clear(&line);
    }
    buffer_append(&report, SLICE("0000"));
    if (actions->flags & WANTS_SIDE_BAND) {
        api_reply_sentence(reply, &line);
        buffer_append_byte(&line, '\n');
        append_side_band(&reply->body, "\2", buffer_slice(&line));
        append_side_band(&reply->body, "\1", buffer_slice(&report));
        buffer_append(&reply->body, SLICE("0000"));
    } else {
        buffer_append(&reply->body, buffer_slice(&report));
    }
    reply->status = 200;
    reply->content_type = "application/x-git-receive-pack-result";
    buffer_free(&report);
    buffer_free(&line);
    return true;
}
