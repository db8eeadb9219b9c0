#include "api/graphql_document.h"

#include "api/graphql_lexer.h"
#include "common/buffer.h"
#include "common/table.h"

struct definition {
    struct slice operation; /* empty for a fragment */
    struct slice name;
    size_t first, end; /* its selections */
    bool visited;
    bool walked[GRAPHQL_PLACES];
    struct slice stop[GRAPHQL_PLACES]; /* what a walk from that place gave */
};

struct graphql_document {
    struct graphql_lexer lexer;
    unsigned depth;
    bool keeps_inner;
    struct buffer definitions;
    struct buffer selections; /* of struct graphql_field; the spread of a fragment has no key */
    struct table operations, fragments;

    bool (*visit)(const struct graphql_field *field, void *context);
    void *context;
    struct diag *diag;
};

static bool fail(struct graphql_document *document, const char *error)
{
    if (!document->lexer.error)
        document->lexer.error = error;
    return false;
}

static inline bool take(struct graphql_document *document, char kind)
{
    return graphql_accept(&document->lexer, kind);
}

static inline bool expect(struct graphql_document *document, char kind)
{
    return take(document, kind) || fail(document, "the syntax is wrong");
}

static bool expect_name(struct graphql_document *document, struct slice *name)
{
    *name = document->lexer.token;
    return expect(document, GRAPHQL_NAME);
}

static bool accept_word(struct graphql_document *document, struct slice word)
{
    return slice_equals(document->lexer.token, word) && take(document, GRAPHQL_NAME);
}

/* Parses items up to `closer`, after the token that opened them. */
static bool parse_list(struct graphql_document *document,
                       bool (*parse_item)(struct graphql_document *), char closer,
                       bool may_be_empty)
{
    if (++document->depth > GRAPHQL_NESTING_MAX)
        return fail(document, "it is nested more than 128 deep");
    if (!may_be_empty && !parse_item(document))
        return false;
    while (!take(document, closer))
        if (!parse_item(document))
            return false;
    document->depth--;
    return true;
}

static bool parse_argument(struct graphql_document *document);

static bool parse_value(struct graphql_document *document)
{
    if (take(document, '['))
        return parse_list(document, parse_value, ']', true);
    if (take(document, '{'))
        return parse_list(document, parse_argument, '}', true);
    if (take(document, GRAPHQL_STRING) || take(document, GRAPHQL_NUMBER))
        return true;
    take(document, '$');
    return expect(document, GRAPHQL_NAME);
}

static bool parse_argument(struct graphql_document *document)
{
    return expect(document, GRAPHQL_NAME) && expect(document, ':') && parse_value(document);
}

static inline bool parse_arguments(struct graphql_document *document)
{
    return !take(document, '(') || parse_list(document, parse_argument, ')', false);
}

static inline bool parse_directives(struct graphql_document *document)
{
    while (take(document, '@'))
        if (!expect(document, GRAPHQL_NAME) || !parse_arguments(document))
            return false;
    return true;
}

static bool parse_variable(struct graphql_document *document)
{
    size_t lists = 0;

    if (!expect(document, '$') || !expect(document, GRAPHQL_NAME) || !expect(document, ':'))
        return false;
    while (take(document, '['))
        lists++;
    if (!expect(document, GRAPHQL_NAME))
        return false;
    for (take(document, '!'); lists > 0; lists--, take(document, '!'))
        if (!expect(document, ']'))
            return false;
    return (!take(document, '=') || parse_value(document)) && parse_directives(document);
}

static struct graphql_field *selections_of(const struct graphql_document *document)
{
    return (struct graphql_field *)(void *)document->selections.data;
}

static size_t selection_count(const struct graphql_document *document)
{
    return buffer_length(&document->selections) / sizeof(struct graphql_field);
}

static bool keep_selection(struct graphql_document *document, const struct graphql_field *field)
{
    buffer_append(&document->selections, (struct slice){(const char *)field, sizeof(*field)});
    return selection_count(document) <= GRAPHQL_SELECTIONS_MAX ||
           fail(document, "its definitions have more than 65536 selections");
}

/* The rest of the text, if the current token is of this kind. */
static struct slice from_here(const struct graphql_document *document, char kind)
{
    const struct graphql_lexer *lexer = &document->lexer;

    return (struct slice){lexer->token.data, lexer->kind == kind ? 1 + lexer->rest.length : 0};
}

static bool parse_selection_set(struct graphql_document *document, bool keeps);

/* From after its name. */
static bool parse_and_keep_field(struct graphql_document *document, struct slice key,
                                 struct slice name)
{
    struct graphql_field field = {.name = name, .key = key, .arguments = from_here(document, '(')};
    size_t index = selection_count(document);

    if (!parse_arguments(document) || !parse_directives(document))
        return false;
    field.selection = from_here(document, '{');
    if (!keep_selection(document, &field) ||
        (field.selection.length && !parse_selection_set(document, document->keeps_inner)))
        return false;
    selections_of(document)[index].inner_count = selection_count(document) - index - 1;
    return true;
}

static bool parse_selection(struct graphql_document *document, bool keeps)
{
    struct slice key, name;

    if (take(document, '.')) {
        bool typed = accept_word(document, SLICE("on"));
        if (typed || document->lexer.kind != GRAPHQL_NAME)
            return (!typed || expect(document, GRAPHQL_NAME)) && parse_directives(document) &&
                   parse_selection_set(document, keeps);
        return expect_name(document, &name) && parse_directives(document) &&
               (!keeps || keep_selection(document, &(struct graphql_field){.name = name}));
    }
    if (!expect_name(document, &key))
        return false;
    name = key;
    if (take(document, ':') && !expect_name(document, &name))
        return false;
    if (keeps)
        return parse_and_keep_field(document, key, name);
    return parse_arguments(document) && parse_directives(document) &&
           (document->lexer.kind != '{' || parse_selection_set(document, false));
}

static bool parse_and_keep_selection(struct graphql_document *document)
{
    return parse_selection(document, true);
}

static bool parse_and_drop_selection(struct graphql_document *document)
{
    return parse_selection(document, false);
}

static bool parse_selection_set(struct graphql_document *document, bool keeps)
{
    return expect(document, '{') &&
           parse_list(document, keeps ? parse_and_keep_selection : parse_and_drop_selection, '}',
                      false);
}

/* All of a definition that comes before its selections. */
static bool parse_signature(struct graphql_document *document, struct definition *definition)
{
    if (document->lexer.kind == '{') {
        definition->operation = SLICE("query");
        return true;
    }
    if (accept_word(document, SLICE("fragment")))
        return expect_name(document, &definition->name) &&
               (accept_word(document, SLICE("on")) || fail(document, "a fragment has no type")) &&
               expect(document, GRAPHQL_NAME) && parse_directives(document);
    definition->operation = document->lexer.token;
    if (!accept_word(document, SLICE("query")) && !accept_word(document, SLICE("mutation")) &&
        !accept_word(document, SLICE("subscription")))
        return fail(document, "a definition is neither an operation nor a fragment");
    if (document->lexer.kind == GRAPHQL_NAME)
        expect_name(document, &definition->name);
    return (!take(document, '(') || parse_list(document, parse_variable, ')', false)) &&
           parse_directives(document);
}

static size_t definition_count(const struct graphql_document *document)
{
    return buffer_length(&document->definitions) / sizeof(struct definition);
}

static bool parse_definition(struct graphql_document *document)
{
    struct definition definition = {.first = selection_count(document)};

    if (definition_count(document) == GRAPHQL_DEFINITIONS_MAX)
        return fail(document, "it has more than 4096 definitions");
    if (!parse_signature(document, &definition) || !parse_selection_set(document, true))
        return false;
    definition.end = selection_count(document);
    buffer_append(&document->definitions,
                  (struct slice){(const char *)&definition, sizeof(definition)});
    return true;
}

static bool parse(struct graphql_document *document, struct slice text)
{
    while (parse_definition(document) && document->lexer.kind != GRAPHQL_END)
        continue;
    return !document->lexer.error ||
           diag_set(document->diag, "bad GraphQL at byte %zu: %s",
                    text.length - document->lexer.rest.length - document->lexer.token.length,
                    document->lexer.error);
}

/* Also indexes the fragments. NULL if servers could choose differently. */
static struct definition *choose_operation(struct graphql_document *document, struct slice name)
{
    struct definition *all = (struct definition *)(void *)document->definitions.data,
                      *chosen = NULL;
    size_t count = definition_count(document), candidates = 0;

    for (struct definition *one = all; count && one < all + count; one++) {
        struct table *names = one->operation.length ? &document->operations : &document->fragments;
        if (count > 1 && one->name.length && table_put(names, one->name, one)) {
            diag_quote(document->diag, one->name, "is defined twice");
            return NULL;
        }
        if (one->operation.length && (!name.length || slice_equals(name, one->name))) {
            chosen = one;
            candidates++;
        }
    }
    if (candidates == 1)
        return chosen;
    if (name.length)
        diag_quote(document->diag, name, "is its operationName, but no operation has that name");
    else
        diag_set(document->diag, "it has %zu operations and no operationName", candidates);
    return NULL;
}

static bool visit_definition(struct graphql_document *document, struct definition *definition,
                             struct slice operation, unsigned depth)
{
    struct graphql_field *fields = selections_of(document);

    if (definition->visited)
        return true;
    if (depth > GRAPHQL_NESTING_MAX)
        return diag_set(document->diag, "its fragments are nested more than 128 deep");
    definition->visited = true;
    for (size_t i = definition->first; i < definition->end; i += 1 + fields[i].inner_count) {
        struct definition *fragment =
            fields[i].key.length ? NULL : table_get(&document->fragments, fields[i].name);
        if (!fields[i].key.length && !fragment)
            return diag_quote(document->diag, fields[i].name, "is a fragment that it lacks");
        fields[i].operation = operation;
        fields[i].document = document;
        if (fragment ? !visit_definition(document, fragment, operation, depth + 1)
                     : !document->visit(&fields[i], document->context))
            return false;
    }
    return true;
}

bool graphql_document_visit(struct slice text, struct slice operation_name, bool keeps_inner,
                            bool (*visit)(const struct graphql_field *field, void *context),
                            void *context, struct diag *diag)
{
    struct graphql_document document = {.lexer = graphql_lex(text),
                                        .keeps_inner = keeps_inner,
                                        .visit = visit,
                                        .context = context,
                                        .diag = diag};
    struct definition *chosen =
        parse(&document, text) ? choose_operation(&document, operation_name) : NULL;
    bool ok = chosen && visit_definition(&document, chosen, chosen->operation, 0);

    table_free(&document.operations, NULL);
    table_free(&document.fragments, NULL);
    buffer_free(&document.definitions);
    buffer_free(&document.selections);
    return ok;
}

struct walk {
    struct graphql_document *document;
    int (*step)(int place, const struct graphql_field *field);
};

static struct slice walk_fields(const struct walk *walk, const struct graphql_field *first,
                                size_t count, int place, unsigned depth);

/* Each is gone through once from each place. One that spreads itself stops the walk. */
static struct slice walk_fragment(const struct walk *walk, struct slice name, int place,
                                  unsigned depth)
{
    struct definition *fragment = table_get(&walk->document->fragments, name);

    if (!fragment || depth > GRAPHQL_NESTING_MAX)
        return name;
    if (!fragment->walked[place]) {
        fragment->walked[place] = true;
        fragment->stop[place] = name;
        fragment->stop[place] = walk_fields(walk, selections_of(walk->document) + fragment->first,
                                            fragment->end - fragment->first, place, depth);
    }
    return fragment->stop[place];
}

static struct slice walk_fields(const struct walk *walk, const struct graphql_field *first,
                                size_t count, int place, unsigned depth)
{
    struct slice stop = {0};

    for (size_t i = 0; !stop.length && i < count; i += 1 + first[i].inner_count) {
        const struct graphql_field *field = &first[i];
        int next;

        if (!field->key.length)
            stop = walk_fragment(walk, field->name, place, depth + 1);
        else if ((next = walk->step(place, field)) == GRAPHQL_NO_PLACE)
            stop = field->name;
        else
            stop = walk_fields(walk, field + 1, field->inner_count, next, depth + 1);
    }
    return stop;
}

struct slice graphql_field_walk(const struct graphql_field *root, int place,
                                int (*step)(int place, const struct graphql_field *field))
{
    return walk_fields(&(struct walk){root->document, step}, root + 1, root->inner_count, place, 0);
}
