/* The tokens of a GraphQL document: section 2.1 of the specification of October 2021. */
#pragma once

#include "common/slice.h"

/* A punctuator is its own character, and '.' stands for three. */
enum { GRAPHQL_END = 0, GRAPHQL_NAME = 'a', GRAPHQL_NUMBER = '0', GRAPHQL_STRING = '"' };

/* Set `rest`, and advance to the first token. */
struct graphql_lexer {
    struct slice rest;
    char kind; /* of the current token; GRAPHQL_END after an error too */
    struct slice token;
    const char *error;
};

void graphql_advance(struct graphql_lexer *lexer);

static inline struct graphql_lexer graphql_lex(struct slice text)
{
    struct graphql_lexer lexer = {.rest = text};

    graphql_advance(&lexer);
    return lexer;
}

/* Moves past the current token if it is of this kind. */
static inline bool graphql_accept(struct graphql_lexer *lexer, char kind)
{
    if (lexer->kind != kind)
        return false;
    graphql_advance(lexer);
    return true;
}
