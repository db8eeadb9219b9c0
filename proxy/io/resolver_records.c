#include "proxy/io/resolver_records.h"

#include <stdlib.h>

#include "proxy/wire/dns.h"

struct records_query {
    struct share *share;
    uint16_t type;
    records_done *done;
    void *owner;
};

static int read_services(const unsigned char *answer, int length, struct buffer *records)
{
    struct ares_srv_reply *first = NULL;
    int status = ares_parse_srv_reply(answer, length, &first);

    for (const struct ares_srv_reply *each = first; each; each = each->next) {
        struct dns_service service = {
            .priority = each->priority, .weight = each->weight, .port = each->port};

        /* The root as a target says that there is no such service. */
        if (!each->host[0] || host_parse(slice_of(each->host), &service.target, NULL))
            dns_add_service(records, &service);
    }
    ares_free_data(first);
    return status;
}

static int read_texts(const unsigned char *answer, int length, struct buffer *records)
{
    struct ares_txt_ext *first = NULL;
    int status = ares_parse_txt_reply_ext(answer, length, &first);
    struct buffer strings = {0};

    for (const struct ares_txt_ext *each = first; each; each = each->next) {
        struct slice text =
            slice_take((struct slice){(const char *)each->txt, each->length}, UINT8_MAX);

        buffer_append_byte(&strings, (char)text.length);
        buffer_append(&strings, text);
        if (!each->next || each->next->record_start) {
            dns_write_frame(records, buffer_slice(&strings));
            buffer_clear(&strings);
        }
    }
    buffer_free(&strings);
    ares_free_data(first);
    return status;
}

static void on_answer(void *argument, int status, int timeouts, unsigned char *answer, int length)
{
    struct records_query *query = argument;
    enum records_result result = RECORDS_FAILED;
    struct buffer records = {0};

    (void)timeouts;
    if (status == ARES_SUCCESS)
        status =
            (query->type == DNS_TYPE_SRV ? read_services : read_texts)(answer, length, &records);
    if (status == ARES_EDESTRUCTION)
        result = RECORDS_INTERRUPTED;
    else if (status == ARES_SUCCESS || status == ARES_ENODATA || status == ARES_ENOTFOUND)
        result = RECORDS_ANSWERED;
    query->done(query->owner, result, buffer_slice(&records));
    share_return(query->share, RESOURCE_LOOKUPS, 1);
    buffer_free(&records);
    free(query);
}

void resolver_records_ask(struct resolver_channel *channel, struct share *share,
                          const struct host *name, uint16_t type, records_done *done, void *owner)
{
    struct records_query *query = xmalloc(sizeof(*query));

    *query = (struct records_query){share, type, done, owner};
    resolver_channel_query(channel, name->text, type, on_answer, query);
}
