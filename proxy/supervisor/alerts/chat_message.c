#include "proxy/supervisor/alerts/chat_message.h"

#include "common/store/alert_file.h"
#include "common/text.h"

struct chat_format {
    const char *start;      /* of the JSON, up to the text */
    const char *fence;      /* round the text */
    size_t text_max;        /* without the fences and the mark of a cut */
    const char *special;    /* characters that have a meaning ... */
    const char *escapes[3]; /* ... and what stands for each */
};

static const struct chat_format slack = {
    "{\"mrkdwn\":false,\"unfurl_links\":false,\"unfurl_media\":false,\"text\":",
    "",
    39000,
    "&<>",
    {"&amp;", "&lt;", "&gt;"}};

/* Flag 4 is SUPPRESS_EMBEDS. A message has at most 2,000 characters. */
static const struct chat_format discord = {
    "{\"allowed_mentions\":{\"parse\":[]},\"flags\":4,\"content\":",
    "```",
    1980,
    "`<",
    {"\\x60", "\\x3c"}};

/* It refuses a key that it does not know. */
static const struct chat_format google_chat = {"{\"text\":", "```", 4000, "`<", {"\\x60", "\\x3c"}};

static bool ends_with(struct slice text, struct slice end)
{
    return text.length >= end.length &&
           slice_equals(slice_skip(text, text.length - end.length), end);
}

static bool is_within(const struct host *host, struct slice dotted_domain)
{
    return ends_with(host_slice(host), dotted_domain) ||
           slice_equals(host_slice(host), slice_skip(dotted_domain, 1));
}

static const struct chat_format *choose_format(const char *text)
{
    struct webhook_url url;

    webhook_url_parse(slice_of(text), &url, NULL);
    if (slice_equals(host_slice(&url.host), SLICE("chat.googleapis.com")))
        return &google_chat;
    /* With this ending, Discord takes Slack's form. */
    if (ends_with(slice_split(&url.target, '?'), SLICE("/slack")))
        return &slack;
    if (is_within(&url.host, SLICE(".discord.com")) ||
        is_within(&url.host, SLICE(".discordapp.com")))
        return &discord;
    return &slack;
}

char *chat_message(const char *url, struct slice text)
{
    const struct chat_format *format = choose_format(url);
    struct buffer shown = {0}, json = {0};
    size_t i = 0;

    buffer_append(&shown, slice_of(format->fence));
    for (; i < text.length && buffer_length(&shown) < format->text_max; i++) {
        const char *special = memchr(format->special, text.data[i], strlen(format->special));

        if (special)
            buffer_append(&shown, slice_of(format->escapes[special - format->special]));
        else
            buffer_append_byte(&shown, text.data[i]);
    }
    buffer_printf(&shown, "%s%s", i < text.length ? "..." : "", format->fence);
    buffer_append(&json, slice_of(format->start));
    text_json(&json, buffer_slice(&shown));
    buffer_append_byte(&json, '}');

    char *body = xstrdup(buffer_text(&json));

    buffer_free(&shown);
    buffer_free(&json);
    return body;
}
