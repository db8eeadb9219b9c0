#include "api/github.h"

#include "api/github_reach.h"
#include "api/graphql.h"
#include "api/graphql_lexer.h"
#include "content/json_check.h"
#include "content/json_text.h"

/* Each argument that is a variable takes a pass over all of them. */
enum { SEARCH_BYTES_MAX = 16 * 1024 * 1024 };

/* The member of `input` that says where a mutation writes. */
static const struct {
    const char *field, *subject;
} mutations[] = {
    {"addComment", "subjectId"},
    {"addPullRequestReview", "pullRequestId"},
    {"closePullRequest", "pullRequestId"},
    {"createIssue", "repositoryId"},
    {"createPullRequest", "repositoryId"},
    {"createRef", "repositoryId"},
    {"enablePullRequestAutoMerge", "pullRequestId"},
    {"markPullRequestReadyForReview", "pullRequestId"},
    {"mergePullRequest", "pullRequestId"},
    {"requestReviews", "pullRequestId"},
    {"updatePullRequest", "pullRequestId"},
};

/* The fields that lead from a repository to its pull requests, and nowhere else. */
static const char *const steps[] = {"pullRequest", "pullRequests", "nodes", "edges", "node"};

/* As a variable gave it, or else the document from its first token on. Empty if it is unclear. */
struct value {
    struct slice text;
    bool is_json;
};

static bool is_among(struct slice word, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (slice_equals(word, slice_of(words[i])))
            return true;
    return false;
}

static struct value json_member(struct github_lookup *lookup, struct slice object, const char *name)
{
    struct value value = {.is_json = true};

    lookup->searched += object.length;
    if (lookup->searched > SEARCH_BYTES_MAX || json_text_pick(object, &name, 1, &value.text))
        return (struct value){0};
    return value;
}

static struct value resolve(struct github_lookup *lookup, struct slice literal)
{
    struct graphql_lexer lexer = graphql_lex(literal);
    char name[128] = "";

    if (!graphql_accept(&lexer, '$'))
        return (struct value){.text = literal};
    if (lexer.token.length >= sizeof(name))
        return (struct value){0};
    memcpy(name, lexer.token.data, lexer.token.length);
    return json_member(lookup, lookup->variables, name);
}

/* Of an object, or of a list of arguments. */
static struct value member(struct github_lookup *lookup, struct value object, const char *name)
{
    struct graphql_lexer lexer = graphql_lex(object.text);
    struct slice found = {0};
    size_t times = 0;

    if (object.is_json)
        return json_member(lookup, object.text, name);
    if (!graphql_accept(&lexer, '(') && !graphql_accept(&lexer, '{'))
        return (struct value){0};
    for (size_t depth = 1; depth > 0 && lexer.kind != GRAPHQL_END;) {
        bool named = depth == 1 && slice_equals(lexer.token, slice_of(name));
        depth += lexer.kind == '{';
        depth -= lexer.kind == '}' || lexer.kind == ')';
        graphql_advance(&lexer);
        if (named && lexer.kind == ':') {
            found = lexer.rest;
            times++;
        }
    }
    return times == 1 ? resolve(lookup, found) : (struct value){0};
}

/* Names and ids need no escapes, so a string that has one counts as unclear. */
static struct slice plain_string(struct value value)
{
    struct slice string = value.is_json ? value.text : graphql_lex(value.text).token;

    if (string.length < 2 || string.data[0] != '"')
        return SLICE("");
    string = slice_skip(slice_take(string, string.length - 1), 1);
    return json_plain_length(string) == string.length ? string : SLICE("");
}

static void append_named(struct github_lookup *lookup, struct value arguments, struct buffer *out)
{
    struct slice owner = plain_string(member(lookup, arguments, "owner"));
    struct slice name = plain_string(member(lookup, arguments, "name"));

    if (owner.length && name.length && !memchr(owner.data, '/', owner.length) &&
        !memchr(name.data, '/', name.length))
        buffer_printf(out, "%.*s/%.*s", SLICE_ARGS(owner), SLICE_ARGS(name));
}

static void append_recalled(struct github_lookup *lookup, struct value id, struct buffer *out)
{
    const struct api_request *request = lookup->request;

    if (request->recall && plain_string(id).length)
        request->recall(request->context, plain_string(id), out);
}

/* As in `viewer { login }`, which clients ask to learn who they are. */
static bool selects_only_scalars(struct slice selection)
{
    struct graphql_lexer lexer = graphql_lex(selection);

    graphql_accept(&lexer, '{');
    while (graphql_accept(&lexer, GRAPHQL_NAME))
        continue;
    return lexer.kind == '}';
}

struct slice github_repository_of(struct github_lookup *lookup, const struct graphql_field *field,
                                  struct buffer *out)
{
    static const char *const general[] = {"__schema", "__type", "__typename", "rateLimit"};
    struct value arguments = {.text = field->arguments};

    if (is_among(field->name, general, COUNT_OF(general)) ||
        (slice_equals(field->name, SLICE("viewer")) && selects_only_scalars(field->selection)))
        return SLICE("");
    if (slice_equals(field->name, SLICE("repository")))
        append_named(lookup, arguments, out);
    else if (slice_equals(field->name, SLICE("node")))
        append_recalled(lookup, member(lookup, arguments, "id"), out);
    for (size_t i = 0; i < COUNT_OF(mutations); i++)
        if (slice_equals(field->name, slice_of(mutations[i].field)))
            append_recalled(
                lookup, member(lookup, member(lookup, arguments, "input"), mutations[i].subject),
                out);

    struct slice beyond = buffer_length(out) ? github_reach_first_beyond(field) : SLICE("");

    if (beyond.length)
        buffer_clear(out);
    if (!buffer_length(out))
        buffer_append(out, API_FACT_UNKNOWN);
    return beyond;
}

bool github_answer_is_plain(struct slice document)
{
    bool in_arguments = false;

    for (struct graphql_lexer lexer = graphql_lex(document); lexer.kind != GRAPHQL_END;) {
        struct slice word = lexer.token;
        in_arguments = lexer.kind == '(' || (in_arguments && lexer.kind != ')');
        graphql_advance(&lexer);
        if (!in_arguments && lexer.kind == ':' &&
            (slice_equals(word, SLICE("id")) || is_among(word, steps, COUNT_OF(steps))))
            return false;
    }
    return true;
}

/* The longest way is pullRequests, edges, an element, node. */
static void learn(struct api_answer *answer, struct slice node, struct slice repository,
                  unsigned steps_left)
{
    struct slice id = plain_string((struct value){json_text_member(node, "id"), true});

    if (id.length)
        answer->remember(answer->context, id, repository);
    if (!steps_left || !node.length)
        return;
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        learn(answer, json_text_member(node, steps[i]), repository, steps_left - 1);
    for (struct slice element; json_text_next_element(&node, &element);)
        learn(answer, element, repository, steps_left - 1);
}

/* The repository that the answer under this key is about, if all who share the key agree. */
static struct slice repository_under(const struct api_actions *asked, struct slice key)
{
    static const char *const revealing[] = {"repository", "createPullRequest"};
    struct slice repository = {0};

    for (const struct api_action *action = asked->at; action && action < asked->at + asked->count;
         action++) {
        struct slice own = action->facts[GRAPHQL_REPOSITORY];
        if (!json_text_equals(key, action->reply_key))
            continue;
        if (!is_among(action->facts[GRAPHQL_FIELD], revealing, COUNT_OF(revealing)) ||
            slice_equals(own, API_FACT_UNKNOWN) ||
            (repository.length && !slice_equals(own, repository)))
            return (struct slice){0};
        repository = own;
    }
    return repository;
}

void github_learn_ids(struct api_answer *answer)
{
    struct slice data = json_text_member(answer->text, "data"), key, value;

    if (!json_check(answer->text, 0, NULL))
        return;
    for (size_t i = 0; i < answer->asked->count && json_text_next_member(&data, &key, &value);
         i++) {
        struct slice repository = repository_under(answer->asked, key);
        if (repository.length)
            learn(answer, value, repository, 4);
    }
}
