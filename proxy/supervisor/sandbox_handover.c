#include "proxy/supervisor/sandbox_handover.h"

#include "proxy/supervisor/attached_run.h"

static const char *const text_keys[TEXT_PARTS] = {"policy", "secrets"};

static const char *first_fault(const struct sandbox_entry *entry)
{
    for (size_t part = 0; part < PARTS; part++)
        if (entry->faults[part])
            return entry->faults[part];
    return NULL;
}

static json_t *describe_in_force(const struct sandbox_entry *entry)
{
    json_t *json =
        must(json_pack("{so sb sb sI}", "spec", sandbox_to_json(&entry->spec), "pause_unsaved",
                       entry->pause_unsaved, "policy_unsaved", entry->policy_unsaved,
                       "policy_stamp", (json_int_t)entry->policy_stamp));

    for (size_t part = 0; part < TEXT_PARTS; part++) {
        const struct text *text = &entry->good[part];

        if (text->known)
            json_object_set_new(json, text_keys[part],
                                text->absent ? json_null()
                                             : json_stringn(text->data, text->length));
    }
    return json;
}

json_t *sandbox_handover_describe(struct sandbox_entry *entry)
{
    bool served = entry->loaded && !entry->dropped;
    bool beyond_files =
        entry->attached || entry->pause_unsaved || entry->policy_unsaved || first_fault(entry);
    json_t *handed = must(json_array());

    if (entry->run && sandbox_exists(entry->state, entry->spec.name))
        attached_run_save(entry->run);
    for (size_t i = 0; i < entry->handed.count; i++)
        json_array_append_new(handed, json_integer((json_int_t)entry->handed.at[i]->id));
    return json_pack("{ss ss sb sb sb si so so*}", "op", "sandbox", "name", entry->spec.name,
                     "attached", entry->attached, "dropped", entry->dropped, "sound",
                     served && !first_fault(entry), "packet_group", entry->spec.packet_group,
                     "handed", handed, "in_force",
                     served && beyond_files ? describe_in_force(entry) : NULL);
}

static bool is_set(const json_t *json, const char *key)
{
    return json_is_true(json_object_get(json, key));
}

/* The spec of `default` has the ports of the old settings in it, so its file is read instead. */
static void restore_in_force(struct registry *registry, struct sandbox_entry *entry,
                             const json_t *json, struct completion *completion)
{
    const char *name = entry->spec.name;
    struct sandbox_spec spec;
    struct diag diag;

    if (sandbox_is_default(name)
            ? !sandbox_load(registry->state, name, &spec, &diag)
            : !sandbox_from_json(name, json_object_get(json, "spec"), &spec, &diag)) {
        sandbox_entry_fail(entry, PART_SPEC, diag.text, completion);
        return;
    }
    registry_apply_spec(registry, entry, &spec, completion);
    entry->pause_unsaved = is_set(json, "pause_unsaved");
    entry->policy_unsaved = is_set(json, "policy_unsaved");
    entry->policy_stamp = (uint64_t)json_integer_value(json_object_get(json, "policy_stamp"));
    for (enum part part = 0; part < PART_SPEC; part++) {
        const json_t *text = json_object_get(json, text_keys[part]);

        if (json_is_null(text))
            sandbox_entry_send_absence(entry, part, completion);
        else if (text)
            sandbox_entry_send_text(entry, part, slice_of(json_string_value(text)), completion);
    }
}

void sandbox_handover_restore(struct registry *registry, const json_t *json,
                              struct completion *completion)
{
    struct sandbox_entry *entry = registry_add(registry, message_text(json, "name"));
    const json_t *handed = json_object_get(json, "handed");

    entry->attached = is_set(json, "attached");
    entry->dropped = is_set(json, "dropped");
    entry->was_sound = is_set(json, "sound");
    entry->spec.packet_group = (uint16_t)json_integer_value(json_object_get(json, "packet_group"));
    for (size_t i = 0; i < json_array_size(handed) && i < SOCKET_SET_MAX; i++)
        sockets_claim(&registry->sockets, (uint64_t)json_integer_value(json_array_get(handed, i)),
                      &entry->handed);
    if (json_object_get(json, "in_force"))
        restore_in_force(registry, entry, json_object_get(json, "in_force"), completion);
}

bool sandbox_handover_check(const struct registry *registry, struct diag *diag)
{
    size_t cursor = 0;

    for (const struct sandbox_entry *entry; (entry = table_next(&registry->entries, &cursor));)
        if (entry->was_sound && first_fault(entry))
            return diag_set(diag, "%s", first_fault(entry));
    return true;
}
