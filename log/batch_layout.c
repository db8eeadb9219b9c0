#include "log/batch_layout.h"

static size_t number_in(const json_t *layout, const char *key)
{
    return (size_t)json_integer_value(json_object_get(layout, key));
}

/* Its offset, or with `index` 1 its size. Both are 0 if there is no such member. */
static size_t place_of(const json_t *layout, const char *member, size_t index)
{
    const json_t *place = json_object_get(json_object_get(layout, "members"), member);

    return (size_t)json_integer_value(json_array_get(place, index));
}

static struct slice member_of(const json_t *layout, struct slice fixed, const char *name)
{
    return slice_take(slice_skip(fixed, place_of(layout, name, 0)), place_of(layout, name, 1));
}

static size_t length_of_text(const json_t *layout, struct slice fixed, size_t index)
{
    uint16_t length = 0;
    struct slice bytes = slice_skip(fixed, number_in(layout, "lengths") + index * sizeof length);

    if (bytes.length >= sizeof length)
        memcpy(&length, bytes.data, sizeof length);
    return length;
}

/* `record` may be followed by others. */
static struct slice text_of(const json_t *layout, struct slice record, const json_t *name)
{
    const json_t *names = json_object_get(layout, "texts");
    struct slice rest = slice_skip(record, number_in(layout, "size"));

    for (size_t i = 0; i < json_array_size(names); i++) {
        if (json_equal(json_array_get(names, i), name))
            return slice_take(rest, length_of_text(layout, record, i));
        rest = slice_skip(rest, length_of_text(layout, record, i));
    }
    return SLICE("");
}

static void convert_members(const json_t *layout, struct slice record, char *fixed)
{
    json_t *own = log_batch_layout();
    struct slice reason = member_of(layout, record, "reason");
    const json_t *reasons = json_object_get(layout, "reasons"), *place;
    const char *name;

    json_object_foreach (json_object_get(own, "members"), name, place) {
        struct slice value = member_of(layout, record, name);

        if (value.length == place_of(own, name, 1))
            memcpy(fixed + place_of(own, name, 0), value.data, value.length);
    }
    name = reason.length ? json_string_value(json_array_get(reasons, (uint8_t)*reason.data)) : NULL;
    fixed[place_of(own, "reason", 0)] = (char)reason_from_name(slice_of(name));
}

bool log_batch_convert(const json_t *layout, struct slice *bytes, struct buffer *out)
{
    const json_t *own = log_batch_layout(), *names = json_object_get(own, "texts");
    size_t size = number_in(layout, "size"), fixed_size = number_in(own, "size");

    for (size_t i = 0; i < json_array_size(json_object_get(layout, "texts")); i++)
        size += length_of_text(layout, *bytes, i);
    if (size == 0 || size > bytes->length)
        return false;

    struct slice record = slice_take(*bytes, size);
    char *fixed = memset(buffer_reserve(out, fixed_size + size), 0, fixed_size);
    char *end = fixed + fixed_size;

    convert_members(layout, record, fixed);
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct slice text = text_of(layout, record, json_array_get(names, i));
        uint16_t length = (uint16_t)text.length;

        memcpy(fixed + number_in(own, "lengths") + i * sizeof length, &length, sizeof length);
        end = mempcpy(end, text.data, text.length);
    }
    buffer_commit(out, (size_t)(end - fixed));
    *bytes = slice_skip(*bytes, size);
    return true;
}
