#include "common/store/rule_clock.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/store/change_lock.h"
#include "common/store/file.h"
#include "common/store/json_file.h"
#include "common/store/sandbox.h"
#include "common/units.h"

#define CLOCK_FILE "clock.json"

enum { POLICY_FILE_MAX = 64 << 20, STALE_MS = 60 * 1000 };

struct reading {
    json_int_t boot_id;
    json_int_t booted_ms; /* when the machine started, going by the wall clock */
    json_int_t wall_ms;
};

static struct reading read_clock(void)
{
    int64_t wall_ms = clock_wall_ms();

    return (struct reading){(json_int_t)(clock_boot_id() >> 11), wall_ms - clock_boot_ms(),
                            wall_ms};
}

/* Zeroed if there is none. */
static struct reading load_reading(const struct state *state)
{
    json_t *json = json_file_load(state, CLOCK_FILE, NULL);
    struct reading stored;
    bool read = json && json_unpack(json, "{sI sI sI}", "boot_id", &stored.boot_id, "booted_ms",
                                    &stored.booted_ms, "wall_ms", &stored.wall_ms) == 0;

    json_decref(json);
    return read && stored.wall_ms > 0 && stored.booted_ms > 0 ? stored : (struct reading){0};
}

static bool save_reading(const struct state *state, struct reading reading, struct diag *diag)
{
    json_t *json = json_pack("{si sI sI sI}", "version", 1, "boot_id", reading.boot_id, "booted_ms",
                             reading.booted_ms, "wall_ms", reading.wall_ms);
    bool saved = json_file_save(state, CLOCK_FILE, json, STATE_VOLATILE, diag);

    json_decref(json);
    return saved;
}

static bool same_boot(struct reading a, struct reading b)
{
    return a.boot_id && a.boot_id == b.boot_id;
}

/* Across a reboot, all that is known is that no time has run backwards. */
static int64_t set_back_ms(struct reading then, struct reading now)
{
    return same_boot(then, now) ? then.booted_ms - now.booted_ms : then.wall_ms - now.wall_ms;
}

static bool restricts(const json_t *rule)
{
    struct slice action = slice_of(json_string_value(json_object_get(rule, "action")));

    return slice_equals(action, SLICE("block")) || slice_equals(action, SLICE("ask"));
}

/* Returns true if that changed the rule. */
static bool move_expiry(json_t *rule, int64_t back_ms)
{
    char text[TIME_TEXT_SIZE];
    int64_t expires_ms;

    if (!time_parse(slice_of(json_string_value(json_object_get(rule, "expires"))), &expires_ms,
                    NULL))
        return false;
    time_format(expires_ms > back_ms ? expires_ms - back_ms : 1, text);
    json_object_set_new(rule, "expires", json_string(text));
    return true;
}

/* A policy that cannot be read is left to be reported by whoever loads it. */
static bool move_expiries(const struct state *state, const char *sandbox, int64_t back_ms,
                          bool restrictions_too, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    struct buffer text = {0};
    bool timed = state_read(state, sandbox_path(sandbox, SANDBOX_POLICY_FILE, path),
                            POLICY_FILE_MAX, &text, NULL) &&
                 strstr(buffer_text(&text), "\"expires\"");
    json_t *policy = timed ? json_file_parse(buffer_slice(&text), NULL) : NULL;
    const json_t *rules = json_object_get(policy, "rules");
    bool moved = false;

    for (size_t i = 0; i < json_array_size(rules); i++)
        if (restrictions_too || !restricts(json_array_get(rules, i)))
            moved |= move_expiry(json_array_get(rules, i), back_ms);

    bool saved = !moved || json_file_save(state, path, policy, STATE_DURABLE, diag);

    json_decref(policy);
    buffer_free(&text);
    return saved;
}

static bool move_sandbox_expiry(const struct state *state, const char *sandbox, int64_t back_ms,
                                struct diag *diag)
{
    struct sandbox_spec spec;

    if (!sandbox_load(state, sandbox, &spec, NULL) || !spec.expires_ms)
        return true;
    spec.expires_ms = spec.expires_ms > back_ms ? spec.expires_ms - back_ms : 1;
    return sandbox_save(state, &spec, diag);
}

/* Reads the clock and the file again, since another process may just have done this. A machine that
 * boots without knowing the time will soon learn it, and must not have lost its blocks by then. */
static bool move_all_expiries(const struct state *state, struct diag *diag)
{
    struct reading then = load_reading(state), now = read_clock();
    int64_t back_ms = set_back_ms(then, now);
    struct sandbox_list list = {0};

    if (back_ms < CLOCK_JUMP_MS)
        return true;

    bool ok = sandbox_list(state, &list, diag);

    for (size_t i = 0; i < list.count; i++) {
        ok &= move_expiries(state, list.names[i], back_ms, same_boot(then, now), diag);
        /* A sandbox that expires is removed, which no later word from the clock could undo. */
        if (same_boot(then, now))
            ok &= move_sandbox_expiry(state, list.names[i], back_ms, diag);
    }
    sandbox_list_free(&list);
    return save_reading(state, now, diag) && ok;
}

bool rule_clock_follow(const struct state *state, enum clock_reader reader, struct diag *diag)
{
    struct reading then = load_reading(state), now = read_clock();

    if (set_back_ms(then, now) < CLOCK_JUMP_MS) {
        if (reader == CLOCK_OF_DAEMON && same_boot(then, now)) {
            now.wall_ms -= now.booted_ms - then.booted_ms;
            now.booted_ms = then.booted_ms;
        }
        /* A full disk must not hold up the change that follows. */
        if (!same_boot(then, now) || -set_back_ms(then, now) >= CLOCK_JUMP_MS ||
            now.wall_ms - then.wall_ms >= STALE_MS)
            save_reading(state, now, NULL);
        return true;
    }

    int lock =
        change_lock(state, change_lock_open(state, diag), 0, 0, reader == CLOCK_OF_EDITOR, diag);
    bool moved = lock >= 0 && move_all_expiries(state, diag);

    file_close(lock);
    return moved;
}
