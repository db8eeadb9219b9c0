#include "ctl/client_setup/proxy_access.h"

#include "common/text.h"
#include "ctl/daemon/client.h"

bool access_for_sandbox(const struct state *state, const struct sandbox_spec *spec,
                        struct proxy_access *proxy, struct endpoint *bound, bool *open,
                        struct diag *diag)
{
    *open = false;
    if (!daemon_proxy_address(state, spec, bound, open, diag))
        return false;

    struct address address = bound->address;
    if (address_is_unspecified(&address))
        address_parse(address.family == AF_INET ? SLICE("127.0.0.1") : SLICE("::1"), &address);

    *proxy = (struct proxy_access){.port = bound->port};
    host_from_address(&address, &proxy->host);
    if (spec->token[0]) {
        proxy->user = spec->name;
        proxy->token = spec->token;
    }
    return true;
}

bool access_from_url(const char *url, struct proxy_access *proxy, struct buffer *storage,
                     struct diag *diag)
{
    *proxy = (struct proxy_access){0};
    if (!slice_starts_with(slice_of(url), SLICE("http://")))
        return diag_set(diag, "it does not start with http://");

    struct slice rest = slice_skip(slice_of(url), strlen("http://"));
    struct slice authority = slice_split(&rest, '/');
    if (memchr(authority.data, '@', authority.length)) {
        struct slice token = slice_split(&authority, '@');
        struct slice user = slice_split(&token, ':');

        buffer_append(storage, user);
        buffer_append_byte(storage, '\0');
        text_from_percent(storage, token);
        proxy->user = buffer_text(storage);
        proxy->token = proxy->user + user.length + 1;
    }
    return authority_parse(authority, &proxy->host, &proxy->port, diag) &&
           (proxy->port || diag_set(diag, "it has no port"));
}
