/* What every parser of bytes from a peer returns. They all give the same result however their
 * input was split. */
#pragma once

enum parse { PARSE_ERROR, PARSE_MORE, PARSE_DONE };
