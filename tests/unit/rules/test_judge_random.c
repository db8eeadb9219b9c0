/* Compares the indexed matcher with a slow, literal reading of the manual, on seeded random
 * policies. The reference shares no code with it: it works on the tables below. */
#include <fnmatch.h>

#include "rules/path_glob.h"
#include "tests/unit/policies.h"

enum { POLICIES = 1500, QUESTIONS = 60, RULES_MAX = 7, GLOBS = 60000 };

static const char *const hosts[] = {"a.test",  "b.test",   "x.a.test", "y.x.a.test", "xa.test",
                                    "a.other", "11.1.1.1", "11.1.2.1", "11.2.0.1",   "12.0.0.1"};

/* From the least specific to the most. `like` is the same set of hosts, for fnmatch(). */
static const struct shape {
    const char *text, *like;
    int rank;
} shapes[] = {
    {"*", "*", 1},
    {"~[ab]\\.test", "[ab].test", 2},
    {"~a\\..*", "a.*", 2},
    {"*.test", "*.test", 3},
    {"*.a.test", "*.a.test", 4},
    {"**.x.a.test", "*.x.a.test", 5},
    {"a.test", "a.test", 6},
    {"x.a.test", "x.a.test", 6},
    {"0.0.0.0/0", "1*", 3},
    {"11.0.0.0/8", "11.*", 4},
    {"11.1.0.0/16", "11.1.*", 5},
    {"11.1.1.1", "11.1.1.1", 6},
};

static const struct {
    const char *text;
    int low, high;
} suffixes[] = {
    {"", 0, 0}, {"", 0, 0}, {":*", 1, 65535}, {":443", 443, 443}, {":400-9000", 400, 9000}};

static const uint16_t ports[] = {80, 443, 443, 8080, 22};
static const char *const methods[] = {"GET", "POST", "PUT"};
static const char *const globs[] = {"/a/**", "/*/b", "/a"};
static const char *const paths[] = {"/", "/a", "/a/b", "/c/b", "/A/b", "/ab"};

enum { ALLOW, BYPASS, TCP, ASK, BLOCK };
static const char *const actions[] = {"allow", "bypass", "tcp", "ask", "block"};
static const char *const defaults[] = {NULL, "deny", "allow", "ask", "audit"};

struct model_rule {
    size_t action, suffix, level;
    const struct shape *shape;
    const char *method, *glob;
    bool expired;
};

struct model {
    struct model_rule rules[CHAIN_MAX * RULES_MAX];
    size_t count, levels;
    const char *fallback;
};

struct probe {
    const char *host, *method, *path; /* no method for a connection */
    uint16_t port;
};

static uint64_t seed = 20240229;

static size_t below(size_t count)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(seed >> 33) % count;
}

#define ANY(array) ((array)[below(COUNT_OF(array))])

static bool naive_glob(const char *glob, const char *path)
{
    if (strncmp(glob, "/**", 3) == 0 && (!glob[3] || glob[3] == '/') && naive_glob(glob + 3, path))
        return true;
    if (glob[0] != '*')
        return glob[0] == path[0] && (!glob[0] || naive_glob(glob + 1, path + 1));
    bool deep = glob[1] == '*';
    return naive_glob(glob + 1 + deep, path) ||
           (path[0] && (deep || path[0] != '/') && naive_glob(glob, path + 1));
}

static bool covers(const struct model_rule *rule, const struct probe *probe)
{
    bool every_port = rule->action == BLOCK || strchr(rule->shape->text, '/');

    if (rule->expired || fnmatch(rule->shape->like, probe->host, 0) != 0)
        return false;
    if (suffixes[rule->suffix].low)
        return probe->port >= suffixes[rule->suffix].low &&
               probe->port <= suffixes[rule->suffix].high;
    return every_port || probe->port == 80 || probe->port == 443;
}

static bool is_narrow(const struct model_rule *rule)
{
    return rule->method || rule->glob;
}

static bool is_filter(const struct model_rule *rule)
{
    return rule->action >= ASK && (is_narrow(rule) || rule->shape->text[0] == '~');
}

static bool fits(const struct model_rule *rule, const struct probe *probe)
{
    char path[8];

    if (!probe->method)
        return !is_filter(rule) || !is_narrow(rule);
    snprintf(path, sizeof(path), "%s", probe->path);
    if (is_filter(rule))
        path[1] = ascii_lower(path[1]);
    return (!rule->method || strcmp(rule->method, probe->method) == 0) &&
           (!rule->glob || naive_glob(rule->glob, path));
}

enum { UNOWNED = -2, UNFIT = -1 };

/* The action that wins among the owners in the first `levels` policies. */
static int owning_action(const struct model *model, size_t levels, const struct probe *probe)
{
    for (int rank = 6; rank > 0; rank--) {
        int action = UNOWNED;
        for (const struct model_rule *rule = model->rules; rule < model->rules + model->count;
             rule++) {
            if (rule->level >= levels || is_filter(rule) || rule->shape->rank != rank ||
                !covers(rule, probe))
                continue;
            int says = fits(rule, probe) ? (int)rule->action : UNFIT;
            action = says > action ? says : action;
        }
        if (action != UNOWNED)
            return action;
    }
    return UNOWNED;
}

static const char *reference(const struct model *model, const struct probe *probe)
{
    bool says[BLOCK + 1] = {false}, inspected = false, may_ask = false;
    int owner = owning_action(model, model->levels, probe);

    for (const struct model_rule *rule = model->rules; rule < model->rules + model->count; rule++) {
        if (!covers(rule, probe))
            continue;
        says[rule->action] |= is_filter(rule) && fits(rule, probe);
        inspected |= rule->action == ASK || is_narrow(rule);
        may_ask |= rule->action == ASK && is_filter(rule) && !probe->method;
    }
    for (size_t levels = 1; levels <= model->levels; levels++) {
        int action = owning_action(model, levels, probe);
        if (action >= ASK)
            says[action] = true;
    }
    if (says[BLOCK])
        return "blocked";
    if ((owner == TCP || owner == BYPASS) && !probe->method)
        return inspected ? "protocol_not_allowed" : actions[owner];
    if (says[ASK])
        return "ask";
    if (owner >= ALLOW || (owner == UNOWNED && strcmp(model->fallback, "allow") == 0))
        return "allow";
    if (may_ask || (owner == UNOWNED && strcmp(model->fallback, "ask") == 0))
        return "ask";
    return strcmp(model->fallback, "audit") == 0 ? "would_block" : "not_allowed";
}

static void invent_rule(struct model *model, size_t level, struct buffer *text)
{
    struct model_rule *rule = &model->rules[model->count++];

    *rule = (struct model_rule){.level = level};
    rule->action = below(3) ? below(COUNT_OF(actions)) : ALLOW;
    rule->shape = &ANY(shapes);
    rule->suffix = rule->action == TCP ? 2 + below(3) : below(COUNT_OF(suffixes));
    rule->expired = below(10) == 0;
    if (rule->action != TCP && rule->action != BYPASS) {
        rule->method = below(3) ? NULL : ANY(methods);
        rule->glob = below(4) ? NULL : ANY(globs);
    }
    buffer_printf(text, "%s %s%s", actions[rule->action], rule->shape->text,
                  suffixes[rule->suffix].text);
    if (rule->method)
        buffer_printf(text, " %s", rule->method);
    if (rule->glob)
        buffer_printf(text, " %s", rule->glob);
    buffer_printf(text, "%s & ", rule->expired ? " @1970-01-01T00:00:01Z" : "");
}

static void invent(struct model *model, struct buffer *text)
{
    *model = (struct model){.levels = 1 + below(CHAIN_MAX), .fallback = "deny"};
    for (size_t level = 0; level < model->levels; level++) {
        const char *fallback = ANY(defaults);
        buffer_printf(text, "%s", level ? "> " : "");
        for (size_t i = below(RULES_MAX + 1); i > 0; i--)
            invent_rule(model, level, text);
        if (fallback) {
            buffer_printf(text, "default %s ", fallback);
            model->fallback = fallback;
        }
    }
}

static const char *compare(const struct model *model, const struct ruleset *rules, const char *text)
{
    struct probe probe = {.host = ANY(hosts)};

    probe.port = ANY(ports);
    probe.method = below(4) ? ANY(methods) : NULL;
    probe.path = ANY(paths);
    struct destination destination = {.host = host_of(probe.host), .port = probe.port};
    struct request_facts request = {.method = slice_of(probe.method), .path = slice_of(probe.path)};
    struct verdict verdict =
        judge(&(struct question){rules, &destination, probe.method ? &request : NULL, NOW_MS});
    const char *expected = reference(model, &probe);

    if (strcmp(verdict_word(&verdict), expected) != 0)
        fail_msg("[%s] %s:%u %s %s: %s, not %s", text, probe.host, probe.port,
                 probe.method ? probe.method : "connection", probe.path, verdict_word(&verdict),
                 expected);
    return expected;
}

TEST(verdicts_agree_with_the_reference)
{
    const char *const outcomes[] = {
        "allow",   "ask",         "tcp",         "bypass",
        "blocked", "not_allowed", "would_block", "protocol_not_allowed"};
    size_t seen[COUNT_OF(outcomes)] = {0};

    for (size_t i = 0; i < POLICIES; i++) {
        struct buffer text = {0};
        struct model model;
        struct chain chain;
        invent(&model, &text);
        const struct ruleset *rules = chain_build(&chain, buffer_text(&text));
        for (size_t j = 0; j < QUESTIONS; j++) {
            const char *outcome = compare(&model, rules, buffer_text(&text));
            for (size_t k = 0; k < COUNT_OF(outcomes); k++)
                seen[k] += strcmp(outcomes[k], outcome) == 0;
        }
        chain_free(&chain);
        buffer_free(&text);
    }
    for (size_t k = 0; k < COUNT_OF(outcomes); k++)
        assert_true(seen[k] > 100);
}

TEST(globs_agree_with_the_reference)
{
    static const char *const pieces[] = {"/", "a", "b", "/", "*a", "*/", "**b", "**/"};
    static const char *const endings[] = {"", "*", "**"};
    size_t matches = 0;

    for (size_t i = 0; i < GLOBS; i++) {
        char glob[32] = "/", path[16] = "/", *end = glob + 1;
        for (size_t count = below(5); count > 0; count--)
            end = stpcpy(end, ANY(pieces));
        stpcpy(end, ANY(endings));
        for (size_t at = below(8); at > 0; at--)
            path[at] = ANY(pieces)[0] == 'a' ? 'a' : "/ab"[below(3)];
        bool expected = naive_glob(glob, path);
        if (glob_match(slice_of(glob), fenced(slice_of(path)), false) != expected)
            fail_msg("%s should %smatch %s", glob, expected ? "" : "not ", path);
        matches += expected;
    }
    assert_in_range(matches, GLOBS / 20, GLOBS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(verdicts_agree_with_the_reference),
        cmocka_unit_test(globs_agree_with_the_reference),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
